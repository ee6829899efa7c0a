"""Reads the checks as the rules of a treatment: what became of each rule, and what to do about it."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from fairtrial.analysis.checks import FOLLOWED_ABOVE
from fairtrial.analysis.result import CheckResult, Comparison, Reading, RuleReading, TreatmentResult
from fairtrial.analysis.table import Table
from fairtrial.analysis.treatment_costs import measure_cost_differences
from fairtrial.analysis.treatment_text import read_treatment_text
from fairtrial.analysis.verdicts import is_finished, select_trials_at_last_look
from fairtrial.core.text import format_count, join_names

_ADVICE: dict[Reading, str] = {
    "helps": "Keep it.",
    "hurts": "Read the trials that failed, and then reword it or take it out.",
    "followed-anyway": "It may be cut, though that was not tested.",
    "ignored": "Reword it, or enforce it with a hook.",
    "unclear": "Leave it as it is until there are more trials.",
}
# Where both arms were told the rule, nothing shows what the agent does without it.
_ADVICE_IF_IN_CONTROL: dict[Reading, str] = _ADVICE | {
    "helps": "The control has this rule too, so the gain is from something else that changed. Keep it.",
    "hurts": "The control has this rule too, so the loss is from something else that changed. Read the failures.",
    "followed-anyway": "The control has this rule too, so these trials cannot say whether it is needed.",
}
_NOTABLE_GAP = 0.1


def summarise_treatments(
    table: Table, comparisons: Sequence[Comparison], checks: Sequence[CheckResult]
) -> Iterator[TreatmentResult]:
    """Yield the size, the costs and the rules of each arm besides the control, if any check stands for a rule."""
    registration, finished = table.registration, is_finished(table, comparisons)
    if not registration or not any(check.rule for task in registration.experiment.tasks for check in task.checks):
        return
    for comparison in comparisons:
        text = read_treatment_text(registration, comparison.arm, table.run_facts.blobs)
        by_rule = defaultdict(list)
        for check in checks:
            if check.arm == comparison.arm and text and text.has_rule(check.rule):
                by_rule[check.rule].append(check)
        rules = tuple(
            _read_rule(rule, own, in_control=text is not None and text.control_has_rule(rule), finished=finished)
            for rule, own in by_rule.items()
        )
        yield TreatmentResult(
            arm=comparison.arm,
            files=text.files if text else None,
            control_files=text.control_files if text else None,
            costs=tuple(measure_cost_differences(table, comparison)),
            rules=rules,
            next_steps=tuple(_list_next_steps(table, comparison, rules)) if finished else (),
        )


def _read_rule(rule: str, checks: Sequence[CheckResult], *, in_control: bool, finished: bool) -> RuleReading:
    tested = [check for check in checks if check.p_adjusted is not None]
    reading = _combine_readings({check.reading for check in tested})
    return RuleReading(
        rule=rule,
        checks=tuple(check.name for check in checks),
        reading=reading,
        advice=_advise(reading, tested, in_control=in_control) if finished else "",
        in_control=in_control,
    )


def _combine_readings(readings: set[Reading]) -> Reading:
    """Return a rule's reading from those of its checks. One may show a difference, and the other two need all."""
    if differences := readings & {"helps", "hurts"}:
        readings = differences
    return next(iter(readings)) if len(readings) == 1 else "unclear"


def _advise(reading: Reading, checks: Sequence[CheckResult], *, in_control: bool) -> str:
    if not checks:
        return "Its checks are in no score, so the arms were not compared on it."
    readings = {check.reading for check in checks}
    ignored = join_names([check.name for check in checks if check.reading == "ignored"])
    if {"helps", "hurts"} <= readings:
        return "Its checks disagree. Read the trials that failed before you change it."
    if reading == "unclear" and ignored:
        return (
            f"Its checks disagree. Reword the part behind {ignored}, or enforce it with a hook, if that part matters."
        )
    if reading == "followed-anyway" and not in_control and any(map(_has_notable_gain, checks)):
        return "The control mostly passed, but less often, so it may yet help. Do not cut it on this evidence."
    advice = (_ADVICE_IF_IN_CONTROL if in_control else _ADVICE)[reading]
    if reading == "helps" and ignored:
        advice += f" Reword the part behind {ignored}, or enforce it with a hook."
    return advice


def _has_notable_gain(check: CheckResult) -> bool:
    """Return whether the arm is well ahead by the bare counts, which a high pooled rate can hide."""
    assert check.control_passed
    return check.passed[0] - check.control_passed[0] > _NOTABLE_GAP * check.passed[1]


def _list_next_steps(table: Table, comparison: Comparison, rules: Sequence[RuleReading]) -> Iterator[str]:
    if any(rule.reading == "unclear" for rule in rules):
        yield _describe_more_trials(table, comparison)
    if any(rule.reading == "followed-anyway" and not rule.in_control for rule in rules):
        yield (
            "To test a cut, start an experiment with `fairtrial init --compare SHORTER --against FILE` and the same "
            "tasks. Another model, or other tasks, may need a rule that these trials did not."
        )


def _describe_more_trials(table: Table, comparison: Comparison) -> str:
    """Return how to settle unclear rules. To add trials to this experiment would be a change made post hoc."""
    # The fewest observations whose interval can clear the threshold, which it does only if all of them agree.
    fewest = math.floor(math.log(table.rule.alpha / 2) / math.log(FOLLOWED_ABOVE)) + 1
    start = "For more trials, run `fairtrial init follow-up --from ./` in the experiment's folder, and in the new one"
    if table.analysis_form == "across":
        return (
            f"A rule needs at least {fewest} tasks with its check to read followed-anyway or ignored, since a task "
            f'counts once. {start} add tasks, or set scope = "these-tasks" and several repeats under [design].'
        )
    need = f"A check needs at least {fewest} trials over both arms to read followed-anyway or ignored, and often more."
    if comparison.stopped_early:
        used, planned = len(select_trials_at_last_look(table, comparison)), len(table.comparison_trials(comparison.arm))
        return (
            f"The run stopped early, after {used:,} of {format_count(planned, 'trial')}, and a rule needs more trials "
            f'than a verdict does. {need} {start} set stopping = "fixed" under [design], so that every trial runs.'
        )
    return f'{need} {start} raise repeats and set stopping = "fixed" under [design].'
