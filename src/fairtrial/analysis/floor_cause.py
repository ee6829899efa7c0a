"""Tells when scores are at the floor for another reason than that the tasks are hard, so that the advice fits."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from fairtrial.analysis.phrases import choose_bounded_metric
from fairtrial.analysis.table import Table

_FLOOR_CAUSE_BY_FLAG = {
    "timeout": "timed out",
    "exit": "exited with an error",
    "missing-product": "missed what a phase had to produce",
    "no-change": "changed nothing",
    "suite-timeout": "hung the suite",
    "no-result": "ended the suite before it reported",
}


class FloorCause(NamedTuple):
    """What put most trials at the floor, and what a follow-up needs because of it."""

    explanation: str
    remedy: str  # completes "a follow-up needs ..."


def find_floor_cause(table: Table, tasks: Sequence[str]) -> FloorCause | None:
    """Return what at least half of these tasks' trials share that explains a floor, or None if there is nothing."""
    wanted = set(tasks)
    trials = [trial for trial in table.graded if trial.task in wanted]
    flags = Counter(
        flag
        for trial in trials
        for flag in trial.flags
        if flag in _FLOOR_CAUSE_BY_FLAG and table.is_sign_of_trouble(trial, flag)
    )
    for flag, number in flags.most_common(1):
        if 2 * number >= len(trials):
            what = f"{number} of {len(trials)} trials {_FLOOR_CAUSE_BY_FLAG[flag]}"
            return FloorCause(f"{what}. Read their output in the record.", f"a remedy for why {what}")
    layer = choose_bounded_metric(table.rule) or ""
    partly = sum(0 < passed < total for passed, total in (trial.passed.get(layer, (0, 0)) for trial in trials))
    if table.rule.pass_fail and partly and 2 * partly >= len(trials):
        explanation = f"{partly} of {len(trials)} trials passed a part of {layer}, which pass_fail counts as failing."
        return FloorCause(explanation, "to count partial credit, without pass_fail")
    return None
