"""A ceiling or a floor: tasks on which no arm could have shown a difference. Each comes with its cause."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean

from fairtrial.analysis.phrases import choose_bounded_metric
from fairtrial.analysis.result import Comparison, Finding
from fairtrial.analysis.scaling import SATURATION_TOLERANCE
from fairtrial.analysis.table import Table
from fairtrial.core.text import join_names

_FAILURES = {
    "timeout": "timed out",
    "exit": "exited with an error",
    "missing-product": "missed what a phase had to produce",
    "no-change": "changed nothing",
    "suite-timeout": "hung the suite",
    "no-result": "ended the suite before it reported",
}


def find(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    metric = choose_bounded_metric(table.rule)
    if metric is None or (table.waits_for_trials and not table.is_complete):
        return
    cells = {task: [_goodness(table, arm, task, metric) for arm in table.arms] for task in table.tasks}
    means = {task: [fmean(values) for values in arms] for task, arms in cells.items() if all(arms)}
    for code, edge, words, cause in (
        ("ceiling", 1.0, "at least 95%", _ceiling_cause),
        ("floor", 0.0, "at most 5%", _floor_cause),
    ):
        tasks = [task for task, arms in means.items() if all(abs(mean - edge) <= SATURATION_TOLERANCE for mean in arms)]
        overall = [fmean(arm) for arm in zip(*means.values(), strict=True)]
        if overall and all(abs(mean - edge) <= SATURATION_TOLERANCE for mean in overall):
            yield Finding(
                code=code,
                message=f"Every arm scored {words} on {metric}, so these tasks could not have told "
                f"the arms apart on it, and a tie says little. Likely cause: {cause(table, list(means))}",
            )
        elif tasks and table.rule.scope == "these-tasks":
            yield Finding(
                code=f"task-{code}",
                message=f"On {join_names(tasks)}, every arm scored {words}, which dilutes any difference. "
                f"Likely cause: {cause(table, tasks)}",
            )


def _goodness(table: Table, arm: str, task: str, metric: str) -> list[float]:
    values = (table.scaled_value(trial, metric) for trial in table.cells.get((arm, task), ()))
    is_higher = table.rule.scales[metric].better == "higher"
    return [value if is_higher else 1 - value for value in values if value is not None]


def _ceiling_cause(table: Table, tasks: list[str]) -> str:
    if table.registration is None:
        return "the tasks are too easy for these agents, or their tests pass plausible but wrong work."
    calibrations = table.registration.calibrations
    warned = {code: [t for t in tasks if any(w.code == code for w in calibrations[t].warnings)] for code in _WARNED}
    causes = [_WARNED[code].format(join_names(found)) for code, found in warned.items() if found]
    return "; and ".join(causes) + "." if causes else _TOO_EASY


_WARNED = {
    "answer-in-output": "on {}, a visible test prints the expected value, so the fix was never hard to find",
    "no-naive-reference": "on {}, no naive reference shows that the suite fails plausible work",
}
_TOO_EASY = "the suites do fail naive work, so the tasks are too easy for these agents. Use harder tasks."


def _floor_cause(table: Table, tasks: list[str]) -> str:
    wanted = set(tasks)
    trials = [trial for trial in table.graded if trial.task in wanted]
    flags = Counter(flag for trial in trials for flag in trial.flags if flag in _FAILURES)
    for flag, number in flags.most_common(1):
        if 2 * number >= len(trials):
            return f"{number} of {len(trials)} trials {_FAILURES[flag]}. Read their output in the record."
    return "the tasks are too hard for these agents, or the tests ask for something that the instruction omits."
