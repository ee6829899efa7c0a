"""Compares each arm with the control: look by look for a verdict, and then on the secondary metrics."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from fairtrial.analysis.ablation import assess_sections
from fairtrial.analysis.result import Comparison, LookResult, Scale, Trial
from fairtrial.analysis.scaling import build_comparison, build_goals, interval_in_metric_units, to_metric_units
from fairtrial.analysis.table import Table
from fairtrial.stats.decision import LookDecision, PlannedLook, evaluate_looks, plan_looks
from fairtrial.stats.paired import Stratum, adjust_holm, compare_ratios, compare_scores


def compare_arms(table: Table) -> tuple[Comparison, ...]:
    """Compare each treatment arm with the control by the table's rule, and return the verdicts."""
    return tuple(_compare_with_control(table, arm) for arm in table.treatment_arms)


def is_finished(table: Table, comparisons: Sequence[Comparison]) -> bool:
    """Return whether no more trials are needed: every comparison or section has its verdict, or all have run."""
    if table.sections:
        return assess_sections(table).is_settled
    if not comparisons:
        return table.is_complete
    return all(comparison.verdict != "incomplete" for comparison in comparisons)


def mark_unneeded_trials(table: Table, comparisons: Sequence[Comparison]) -> Table:
    """Return the table with the status "unneeded" on each ungraded trial that no comparison is waiting for."""
    needed: dict[str, float]  # arm -> the size of the last look that needs it
    if table.sections and (state := assess_sections(table)).is_settled:
        needed = dict.fromkeys(table.arms, table.rule.looks[state.looks - 1][0])
    elif table.waits_for_trials and comparisons:
        needed = {c.arm: float("inf") if c.verdict == "incomplete" else c.looks[-1].size for c in comparisons}
        needed[table.rule.control] = max(needed.values())
    else:  # one arm needs all of its trials
        return table
    trials = (
        replace(trial, status="unneeded")
        if trial.status != "graded" and table.smallest_look_size(trial) > needed[trial.arm]
        else trial
        for trial in table.trials
    )
    return replace(table, trials=tuple(trials))


def list_two_sided_alphas(table: Table) -> list[float]:
    """Return each look's alpha for what may be read in either direction, such as a check or a main effect."""
    rule = table.rule
    if rule.asks == "difference":
        return [look[2] for look in rule.looks]
    if len(rule.looks) == 1:
        return [rule.looks[0][2] / 2]
    # A one-sided question's own looks spend twice alpha.
    tests = len(table.treatment_arms) * (1 + len(rule.guards))
    return [look.alpha for look in plan_looks(rule.looks[-1][0], rule.alpha / tests, sequential=True)]


def select_trials_at_last_look(table: Table, comparison: Comparison) -> list[Trial]:
    """Return the graded trials of both arms on which a verdict rests or, while there is none, all so far."""
    size = float("inf") if comparison.verdict == "incomplete" else comparison.looks[-1].size
    trials = table.comparison_trials(comparison.arm)
    return [trial for trial in trials if trial.status == "graded" and table.smallest_look_size(trial) <= size]


def paired_values_at_look(
    table: Table, arm: str, metric: str, size: int, left_out: Container[str] = ()
) -> list[Stratum]:
    """Return the control's and the arm's values of a metric at a look of this size, for each task not `left_out`.

    Where the table waits for its trials, that is nothing while any is missing. Otherwise it is whatever can be paired.
    """
    values = [(trial, value) for trial, value in table.comparison_values(arm, metric) if trial.task not in left_out]
    if table.waits_for_trials:
        values = [(trial, value) for trial, value in values if table.smallest_look_size(trial) <= size]
        if any(value is None for _, value in values):
            return []
    min_repeats = 2 if table.analysis_form == "within" else 1
    pairs = _pair_by_task(values, table.rule.control)
    return [(control, treated) for control, treated in pairs if min(len(control), len(treated)) >= min_repeats]


def _pair_by_task(values: Iterable[tuple[Trial, float | None]], control: str) -> list[Stratum]:
    """Return the known values of the control and of the one other arm, for every task."""
    pairs: dict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    for trial, value in values:
        of_control, of_arm = pairs[trial.task]
        if value is not None:
            (of_control if trial.arm == control else of_arm).append(value)
    return list(pairs.values())


def _compare_with_control(table: Table, arm: str) -> Comparison:
    rule = table.rule
    goal_by_metric = build_goals(rule)
    goals = list(goal_by_metric.values())

    def values_at(size: int) -> list[list[Stratum]] | None:
        by_metric = [paired_values_at_look(table, arm, metric, size) for metric in goal_by_metric]
        return by_metric if all(by_metric) else None

    planned = [PlannedLook(*look) for look in rule.looks]
    steps = evaluate_looks(goals, planned, values_at, table.analysis_form, rule.seed, rule.futility)
    looks = tuple(_build_look_result(table, step) for step in steps)
    decided = bool(steps) and steps[-1].final
    comparison = Comparison(
        arm=arm,
        control=rule.control,
        metric=rule.metric,
        scale="ratio" if goals[0].ratio else "difference",
        guards=dict.fromkeys(rule.guards, "undecided"),
        looks=looks,
        bounds=None if decided and table.waits_for_trials else _bound_estimate(table, arm),
    )
    if not steps:
        return comparison
    last, tests = steps[-1], len(table.treatment_arms) * (1 + len(rule.guards))  # the tests share alpha
    if decided and len(steps) < len(rule.looks):
        comparison = replace(comparison, stopped_early="futile" if last.futile else "decided")
    return replace(
        comparison,
        estimate=looks[-1].estimate,
        interval=looks[-1].interval,
        confidence=looks[-1].confidence,
        p=last.contrasts[0].p,
        p_adjusted=min(1.0, last.contrasts[0].p * tests),
        blocks=last.contrasts[0].blocks,
        verdict=last.verdict if decided else "incomplete",
        guards=dict(zip(rule.guards, last.guards, strict=True)),
    )


def _build_look_result(table: Table, step: LookDecision) -> LookResult:
    contrast, scale = step.contrasts[0], table.rule.scales[table.rule.metric]
    return LookResult(
        size=step.look.size,
        blocks=contrast.blocks,
        estimate=to_metric_units(contrast.estimate, scale),
        interval=interval_in_metric_units(contrast, scale),
        confidence=1 - step.look.alpha,
        p=contrast.p,
    )


def _bound_estimate(table: Table, arm: str) -> tuple[float, float] | None:
    """Return the estimate if every missing trial went as badly for the arm as it could, and if it went as well."""
    rule, scale = table.rule, table.rule.scales[table.rule.metric]
    values = table.comparison_values(arm, rule.metric)
    if scale.range is None or all(value is not None for _, value in values):
        return None

    def estimate(arm_score: float) -> float | None:
        if_missing = {arm: arm_score, rule.control: 1 - arm_score}
        filled = ((trial, if_missing[trial.arm] if value is None else value) for trial, value in values)
        cells = _pair_by_task(filled, rule.control)
        differences = [fmean(treated) - fmean(control) for control, treated in cells if control and treated]
        return to_metric_units(fmean(differences), scale) if differences else None

    low, high = estimate(0.0), estimate(1.0)
    return None if low is None or high is None else (low, high)


def compare_secondary_metrics(table: Table, comparisons: Sequence[Comparison]) -> tuple[Comparison, ...]:
    """Compare the other metrics at the look where each comparison stands, with adjusted p-values and no verdict."""
    found = [other for primary in comparisons if primary.looks for other in _compare_other_metrics(table, primary)]
    adjusted = adjust_holm([other.p or 0.0 for other in found])
    return tuple(replace(other, p_adjusted=p) for other, p in zip(found, adjusted, strict=True))


def _compare_other_metrics(table: Table, primary: Comparison) -> Iterator[Comparison]:
    rule, look, goals = table.rule, primary.looks[-1], build_goals(table.rule)
    # An arm that loads its skill more often would look cheaper, since those trials are ended.
    settled_early = {"uptake", *rule.guards, *table.graded_layers}
    for metric, scale in rule.scales.items():
        if metric == rule.metric:
            continue
        left_out = frozenset() if metric in settled_early else table.tasks_that_end_early
        cells = paired_values_at_look(table, primary.arm, metric, look.size, left_out)
        if not cells or all(_is_always_zero(cells, side, scale) for side in (0, 1)):
            continue
        # A guard shows the interval that decided it.
        alpha = rule.looks[len(primary.looks) - 1][2] if metric in rule.guards else rule.alpha
        compare = goals[metric].compare if metric in goals else compare_scores if scale.range else compare_ratios
        contrast = compare(cells, table.analysis_form, alpha, rule.seed)
        comparison = build_comparison(primary.arm, rule.control, metric, scale, contrast, alpha)
        if metric not in rule.guards and any(_is_always_zero(cells, side, scale) for side in (0, 1)):
            comparison = replace(comparison, estimate=None, interval=None)  # they would only measure the floor
        yield comparison


def _is_always_zero(cells: Sequence[Stratum], side: int, scale: Scale) -> bool:
    """Return whether the control (side 0) or the arm (1) had none of a cost in any trial."""
    return scale.floor is not None and all(value <= scale.floor for pair in cells for value in pair[side])
