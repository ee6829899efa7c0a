"""Lists the rates that a report shows with their intervals: one arm's scores, and how often skills trigger."""

from dataclasses import dataclass

from fairtrial.analysis.phrases import describe_scope, label_score
from fairtrial.analysis.result import Result
from fairtrial.core.text import format_count
from fairtrial.report import wording

TRIGGER_NOTE = (
    "A miss is a prompt that should have loaded the skill and did not. "
    "A false trigger is one that loaded it and should not have. Lower is better for both."
)


@dataclass(frozen=True)
class Rate:
    """A share from 0 to 1 in one arm, with its interval."""

    title: str
    arm: str
    value: float
    interval: tuple[float, float] | None
    counts: str = ""  # such as "3 of 20"
    meaning: str = ""  # a sentence on what was counted

    @property
    def span(self) -> str:
        """The interval in words, or nothing if there is none."""
        return wording.format_span(self.interval)


def list_trigger_rates(result: Result) -> list[Rate]:
    """Return the miss rates and then the false-trigger rates of each skill, for the arms that have such trials."""
    found = []
    skills = list(dict.fromkeys(each.skill for each in result.triggers))
    for skill in skills:
        arms = sorted((t for t in result.triggers if t.skill == skill), key=lambda t: t.arm != result.decision.control)
        misses = [(t.arm, t.miss_rate, t.miss_interval, t.missed) for t in arms]
        false = [(t.arm, t.false_trigger_rate, t.false_trigger_interval, t.false_triggers) for t in arms]
        for title, did, should, rows in (
            ("Miss rate", "did not load", "should", misses),
            ("False-trigger rate", "loaded", "should not", false),
        ):
            for arm, value, interval, (count, trials) in rows:
                if value is not None:
                    meaning = (
                        f"{skill} {did} in {count:,} of the {format_count(trials, 'trial')} where it {should} have."
                    )
                    found.append(Rate(f"{title} of {skill}", arm, value, interval, f"{count:,} of {trials:,}", meaning))
    return found


def list_headline_rates(result: Result) -> list[Rate]:
    """Return what leads the report of a single arm: its mean in each layer, and its trigger rates."""
    if not result.complete:  # a rate so far would invite stopping when it looks good
        return []
    (arm,), rule = result.arms, result.decision
    names = dict.fromkeys((rule.metric, *sorted({*arm.intervals, *arm.passed})))
    scores = [
        Rate(f"Mean {label_score(name, result.model_judged)}", arm.name, mean, arm.intervals.get(name))
        for name in names
        if (mean := arm.means.get(name)) is not None and name in rule.scales and rule.scales[name].range == (0, 1)
    ]
    return [*list_trigger_rates(result), *scores]


def describe_single_arm(result: Result) -> str:
    """Return the sentences that say what a single arm's rates are of, and that they are no verdict."""
    (arm,), rule = result.arms, result.decision
    text = f"{arm.name} is the only arm, so nothing is compared and there is no verdict."
    if not result.complete:
        return f"Incomplete: {arm.trials:,} of {format_count(len(result.trials), 'trial')} graded so far. {text}"
    text = f"{text} The rates are from {format_count(arm.trials, 'trial')} {describe_scope(result)}."
    if rule.scales[rule.metric].range != (0, 1):
        text += f" Its mean {rule.metric} is {wording.format_number(arm.means.get(rule.metric))}."
    return text
