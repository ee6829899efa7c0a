"""Lists the rates that a report shows with their intervals: one arm's scores, and how often skills trigger."""

from dataclasses import dataclass

from fairtrial.analysis.phrases import describe_scope, label_score, name_arm
from fairtrial.analysis.result import Result
from fairtrial.core.text import format_count
from fairtrial.report import wording

TRIGGER_NOTE = (
    "A miss is a trial that should have loaded the skill and did not. A false trigger is one that loaded it and "
    "should not have. An interval is for prompts like these, and counts each once: to narrow it, add prompts."
)


@dataclass(frozen=True)
class Rate:
    """A share from 0 to 1 in one arm, with its interval."""

    title: str
    arm: str
    value: float
    interval: tuple[float, float] | None
    counts: str = ""  # such as "3 of 20 trials"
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
        for title, meaning, rows in (
            ("Miss rate", "It was missed in {} that should load it.", misses),
            ("False-trigger rate", "It was loaded in {} that should not load it.", false),
        ):
            for arm, value, interval, (count, trials) in rows:
                if value is not None:
                    counts = f"{count:,} of {format_count(trials, 'trial')}"
                    found.append(Rate(f"{title} of {skill}", arm, value, interval, counts, meaning.format(counts)))
    return found


def list_rates_below_headline(result: Result) -> list[Rate]:
    """Return the trigger rates that need a section of their own. Those of a finished single arm lead its report."""
    return [] if len(result.arms) == 1 and result.complete else list_trigger_rates(result)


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
    text = f"There is one arm, {name_arm(arm.name)}, so nothing is compared and there is no verdict."
    if not result.complete:
        return f"Incomplete: {arm.trials:,} of {format_count(len(result.trials), 'trial')} graded so far. {text}"
    text = f"{text} The rates are from {format_count(arm.trials, 'trial')} {describe_scope(result)}."
    if rule.scales[rule.metric].range != (0, 1):
        text += f" Its mean {rule.metric} is {wording.format_number(arm.means.get(rule.metric))}."
    return text
