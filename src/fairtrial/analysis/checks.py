"""Compares the arms check by check, and gives each check a reading. A reading is secondary, and is no verdict.

A check is compared on the blocks of the look that decided. Its interval has the last look's alpha, or all of alpha
after an early stop. A check that is in no score gets only counts. With 25 checks of one task each, "helps" takes 7
repeats even if the arms always differ.

"followed-anyway" and "ignored" need the interval of both arms' pass rate to clear 70% or 30%. A check that only some
tasks have is read on those alone. At the default alpha and scope, these are the most trials that may go the other way:

    Tasks with the check   2 repeats      3 repeats      4 repeats      5 repeats
    1                      out of reach   out of reach   out of reach   out of reach
    2                      out of reach   0 of 12        0 of 16        1 of 20
    3                      0 of 12        1 of 18        2 of 24        3 of 30
    6                      2 of 24        5 of 36        7 of 48        10 of 60
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from fairtrial.analysis.result import CheckResult, Comparison, Reading, Trial
from fairtrial.analysis.statements import describe_shared_check
from fairtrial.analysis.table import Table
from fairtrial.analysis.verdicts import is_finished, list_two_sided_alphas, select_trials_at_last_look
from fairtrial.model.experiment import Check
from fairtrial.stats.interval import AnalysisForm
from fairtrial.stats.paired import Contrast, adjust_holm, compare_scores
from fairtrial.stats.rates import rate_interval

FOLLOWED_ABOVE, _IGNORED_BELOW = 0.7, 0.3
_Outcomes = dict[str, dict[int, bool]]  # of one arm on one check: task -> repeat -> whether it passed
_Pair = tuple[tuple[bool, ...], tuple[bool, ...]]  # one task: the control's outcomes, then the arm's


class _UnadjustedRow(NamedTuple):
    """A check's result as it reads if the arms do not differ, and the test of whether they do."""

    result: CheckResult
    contrast: Contrast | None = None


def summarise_checks(table: Table, comparisons: Sequence[Comparison]) -> tuple[CheckResult, ...]:
    """Return a result for each check and each arm besides the control, or for the only arm.

    An unfinished experiment gets only the counts, since whoever stopped it may have seen them.
    """
    if not (definitions := collect_definitions(table)):
        return ()
    finished, rows = is_finished(table, comparisons), list[_UnadjustedRow]()
    if len(table.arms) == 1:
        rows += _measure_only_arm(table, definitions, finished)
    for comparison in comparisons:
        rows += _compare_with_control(table, comparison, definitions, finished)
    adjusted = iter(adjust_holm([row.contrast.p for row in rows if row.contrast]))
    return tuple(
        _read_difference(result, contrast, next(adjusted), table.rule.alpha) if contrast else result
        for result, contrast in rows
    )


def collect_definitions(table: Table) -> dict[str, dict[str, Check]]:
    """Return the registered checks by name, and then by task."""
    definitions: dict[str, dict[str, Check]] = defaultdict(dict)
    for task in table.registered_tasks.values():
        for check in task.checks:
            definitions[check.name][task.name] = check
    return definitions


def get_shared_rule(checks: Iterable[Check]) -> str:
    """Return the rule for which all of these checks stand, or "" if they differ in that."""
    rules = {check.rule for check in checks}
    return rules.pop() if len(rules) == 1 else ""


def _measure_only_arm(
    table: Table, definitions: dict[str, dict[str, Check]], finished: bool
) -> Iterator[_UnadjustedRow]:
    (arm,), outcomes = table.arms, _collect_outcomes(table.graded)
    for name, checks in definitions.items():
        if by_task := [tuple(repeats.values()) for repeats in outcomes[arm, name].values()]:
            result = _count_passes(table, arm, checks, by_task, finished)
            # One arm cannot show that a rule would be followed anyway, without whatever that arm has.
            is_ignored = result.interval is not None and result.interval[1] < _IGNORED_BELOW
            yield _UnadjustedRow(replace(result, reading="ignored") if is_ignored else result)


def _compare_with_control(
    table: Table, comparison: Comparison, definitions: dict[str, dict[str, Check]], finished: bool
) -> Iterator[_UnadjustedRow]:
    rule, arm = table.rule, comparison.arm
    outcomes = _collect_outcomes(select_trials_at_last_look(table, comparison))
    # A run that reaches its last look has spent some of alpha on the earlier ones, which could have stopped it.
    interval_alpha = rule.alpha if comparison.stopped_early else list_two_sided_alphas(table)[-1]
    for name, checks in definitions.items():
        if not (pairs := _pair_by_block(outcomes[rule.control, name], outcomes[arm, name])):
            continue
        result = _count_passes(table, arm, checks, [treated for _, treated in pairs.values()], finished)
        result = replace(result, control_passed=_add_up(control for control, _ in pairs.values()))
        # Where some arm could not pass, a difference is certain and says nothing.
        scored = [pair for task, pair in pairs.items() if checks[task].layers]
        if not (finished and _is_balanced(table, [treated for _, treated in scored])):
            yield _UnadjustedRow(result)
            continue
        pooled = rate_interval([control + treated for control, treated in scored], table.analysis_form, rule.alpha)
        strata = tuple(sorted((tuple(sorted(control)), tuple(sorted(treated))) for control, treated in scored))
        contrast = _test_difference(strata, table.analysis_form, interval_alpha, rule.seed)
        yield _UnadjustedRow(replace(result, reading=_read_pooled_rate(pooled)), contrast)


def _collect_outcomes(trials: Iterable[Trial]) -> dict[tuple[str, str], _Outcomes]:
    """Return the outcomes of each (arm, check). One that was not observed is left out, and is no failure."""
    outcomes: dict[tuple[str, str], _Outcomes] = defaultdict(lambda: defaultdict(dict))
    for trial in trials:
        for check in trial.checks:
            outcomes[trial.arm, check.name][trial.task][trial.repeat] = check.passed
    return outcomes


def _pair_by_block(of_control: _Outcomes, of_arm: _Outcomes) -> dict[str, _Pair]:
    """Return, by task, the outcomes of the blocks in which both arms have one."""
    pairs = {}
    for task, treated in of_arm.items():
        control = of_control.get(task, {})
        if repeats := [repeat for repeat in treated if repeat in control]:
            pairs[task] = tuple(control[repeat] for repeat in repeats), tuple(treated[repeat] for repeat in repeats)
    return pairs


def _count_passes(
    table: Table, arm: str, checks: dict[str, Check], by_task: Sequence[Sequence[bool]], finished: bool
) -> CheckResult:
    """Return one arm's passes of a check and what the check is, with nothing compared or read."""
    same_name, has_interval = list(checks.values()), finished and _is_balanced(table, by_task)
    return CheckResult(
        name=same_name[0].name,
        arm=arm,
        passed=_add_up(by_task),
        control_passed=None,
        p_adjusted=None,
        reading="unclear",
        interval=rate_interval(by_task, table.analysis_form, table.rule.alpha) if has_interval else None,
        statement=describe_shared_check(same_name),
        rule=get_shared_rule(same_name),
        tasks=tuple(checks),
        scored=any(check.layers for check in same_name),
        model_judged=any(check.kind == "judge" for check in same_name),
    )


def _add_up(by_task: Iterable[Sequence[bool]]) -> tuple[int, int]:
    outcomes = [passed for repeats in by_task for passed in repeats]
    return sum(outcomes), len(outcomes)


def _is_balanced(table: Table, by_task: Sequence[Sequence[bool]]) -> bool:
    """Return whether there are outcomes and, for the scope "these-tasks", as many on each task and at least two."""
    sizes = set(map(len, by_task))
    return bool(sizes) and (table.analysis_form == "across" or (len(sizes) == 1 and min(sizes) > 1))


@lru_cache(maxsize=1024)  # most checks belong to one task, and so have one of only a few outcomes
def _test_difference(strata: tuple[_Pair, ...], form: AnalysisForm, alpha: float, seed: int) -> Contrast:
    return compare_scores(strata, form, alpha, seed)


def _read_pooled_rate(interval: tuple[float, float]) -> Reading:
    if interval[0] > FOLLOWED_ABOVE:
        return "followed-anyway"
    return "ignored" if interval[1] < _IGNORED_BELOW else "unclear"


def _read_difference(result: CheckResult, contrast: Contrast, p_adjusted: float, alpha: float) -> CheckResult:
    """Add the adjusted p and, if the interval shows a difference too as it must for a verdict, the direction."""
    (low, high), reading = contrast.interval or (0.0, 0.0), result.reading
    if p_adjusted <= alpha and low > 0:
        reading = "helps"
    elif p_adjusted <= alpha and high < 0:
        reading = "hurts"
    return replace(result, p_adjusted=p_adjusted, reading=reading)
