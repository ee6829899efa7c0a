"""Estimates the chance of each verdict by formula, and uses that to size a follow-up to an inconclusive result.

The formula is the normal approximation. It draws no random numbers, so it gives the same figures everywhere.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean

from scipy.special import stdtrit

from fairtrial.analysis.result import Comparison, FollowUp
from fairtrial.analysis.scaling import SATURATION_TOLERANCE, to_higher_is_better
from fairtrial.analysis.table import Table
from fairtrial.analysis.task_kinds import TaskKind, name_remedy
from fairtrial.config.reachability import DecidingMetric, DesignShape, can_reach_significance, critical_value
from fairtrial.core.limits import PLANNED_TRIALS
from fairtrial.core.text import format_count, join_names

TARGET_POWER = 0.8
DECISIVE_VERDICTS = ("better", "worse", "equivalent")
# The last of ten looks tests at about 0.6 alpha. All ten find a difference about as often as one test at 0.8 alpha.
_LAST_LOOK, _ALL_LOOKS = 0.6, 0.8
# A spread is known well enough from this many trials of an arm, and every report pays for reading them.
_MAX_SAMPLED_TRIALS = 2000


@dataclass(frozen=True)
class TrueEffect:
    """An assumed true effect on one metric, and its variance, in shares of the metric's range or in logs."""

    gain: float  # positive when the arm is the better
    variance: float  # of one observation: a block's difference, or for tasks like these, a task's


def verdict_chances(design: DesignShape, effects: Sequence[TrueEffect]) -> dict[str, float]:
    """Return the chance of each decisive verdict, and under "held", that the first metric would hold as a guard."""
    if design.observations < 2:
        return dict.fromkeys((*DECISIVE_VERDICTS, "held"), 0.0)
    main, *guards = (_chances_for_metric(design, *pair) for pair in zip(design.metrics, effects, strict=True))
    held = math.prod(guard["held"] for guard in guards)
    worse = 1 - math.prod(1 - odds["worse"] for odds in (main, *guards))
    return main | {"better": main["better"] * held, "worse": worse, "equivalent": main["equivalent"] * held}


def chance_of_any_verdict(design: DesignShape, effects: Sequence[TrueEffect]) -> float:
    """Return the chance that a design ends better, worse or equivalent, and not inconclusive."""
    found = verdict_chances(design, effects)
    return sum(found[verdict] for verdict in DECISIVE_VERDICTS)


def _chances_for_metric(design: DesignShape, deciding: DecidingMetric, effect: TrueEffect) -> dict[str, float]:
    n, error = design.observations, max(math.sqrt(effect.variance / design.observations), 1e-9)

    def half_width(alpha: float) -> float:
        if deciding.ratio:
            freedom = 2 * design.tasks * (design.repeats - 1) if design.form == "within" else n - 1
            return float(-stdtrit(freedom, alpha / 2)) * error
        pad = 2 if design.form == "within" else 2 * (1 + abs(effect.gain)) ** 2
        return (1 + critical_value(design, alpha) * math.sqrt(n * effect.variance + pad)) / n

    last, overall = (design.shared_alpha * (share if design.sequential else 1) for share in (_LAST_LOOK, _ALL_LOOKS))
    half, shown = half_width(last), half_width(overall) if can_reach_significance(design, last) else math.inf
    margin = math.log1p(deciding.margin) if deciding.ratio else deciding.margin * (n + 1) / n
    cdf, inside = NormalDist(effect.gain, error).cdf, min(margin - half, shown)
    return {
        "better": 1 - cdf(shown),
        "worse": cdf(-shown),
        "equivalent": max(cdf(inside) - cdf(-inside), 0.0),
        "held": 1 - cdf(half - margin),
    }


@dataclass(frozen=True)
class _ObservedEffect:
    """The effect that one arm had on one metric, with the two means that it lies between."""

    effect: TrueEffect
    levels: tuple[float, float]  # the control's mean and the arm's, higher being better


def size_follow_up(table: Table, comparisons: Sequence[Comparison]) -> FollowUp | None:
    """Size a new experiment that would probably settle any inconclusive comparisons, if their estimates are true."""
    unsettled = [comparison for comparison in comparisons if comparison.verdict == "inconclusive"]
    if not unsettled:
        return None
    design = _design_of_table(table)
    measured = [[_measure_effect(table, design, each, deciding) for deciding in design.metrics] for each in unsettled]
    if any(None in arm for arm in measured):
        return None
    known = [[metric for metric in arm if metric] for arm in measured]
    effects = [[metric.effect for metric in arm] for arm in known]
    # The same size again has just failed, so a follow-up is always larger.
    start = design.with_stages(design.stages + 1)
    found = start.grow_until(lambda size: all(chance_of_any_verdict(size, arm) >= TARGET_POWER for arm in effects))
    size = found or design.with_stages(max(design.stages, PLANNED_TRIALS // design.with_stages(1).trials))
    usd = _estimate_cost(table, size)
    levels = [] if design.metrics[0].ratio else [level for arm in known for level in arm[0].levels]
    arms = [unsettled[0].control, *(comparison.arm for comparison in unsettled)]
    advice = _write_advice(found, usd, levels, arms, table.classify_tasks(table.tasks))
    if table.registration:
        advice += " Start one with: fairtrial init follow-up --from DIR (this experiment's folder)"
    return FollowUp(repeats=size.repeats, tasks=size.tasks, trials=size.trials, usd=usd, advice=advice)


def _design_of_table(table: Table) -> DesignShape:
    rule, tasks = table.rule, len(table.tasks)
    margins = {rule.metric: rule.margin, **rule.guards}
    metrics = tuple(DecidingMetric(name, rule.scales[name].range is None, margin) for name, margin in margins.items())
    return DesignShape(
        metrics=metrics,
        arms=len(table.arms),
        tasks=tasks,
        repeats=max(1, round(len(table.trials) / (tasks * len(table.arms)))),
        form=table.analysis_form,
        alpha=rule.alpha,
        sequential=rule.stopping == "sequential",
    )


def _measure_effect(
    table: Table, design: DesignShape, comparison: Comparison, deciding: DecidingMetric
) -> _ObservedEffect | None:
    tasks = table.tasks[:: math.ceil(len(table.tasks) / (_MAX_SAMPLED_TRIALS / 2))]  # evenly spaced
    scale, depth = table.rule.scales[deciding.metric], _MAX_SAMPLED_TRIALS // len(tasks)

    def cell(arm: str, task: str) -> list[float]:
        values = (table.scaled_value(trial, deciding.metric) for trial in table.cells.get((arm, task), [])[:depth])
        return [to_higher_is_better(value, scale) for value in values if value is not None]

    pairs = [pair for task in tasks if all(pair := (cell(comparison.control, task), cell(comparison.arm, task)))]
    if not pairs:
        return None
    differences = [fmean(arm) - fmean(control) for control, arm in pairs]
    if design.form == "within":
        variance = fmean([_sample_variance(control) + _sample_variance(arm) for control, arm in pairs])
        freedom = sum(min(map(len, pair)) - 1 for pair in pairs)
    else:
        variance, freedom = _sample_variance(differences), len(pairs) - 1
    # A few trials often agree by luck, so one observation as noisy as two coins is mixed in.
    variance = (variance * freedom + 0.5) / (freedom + 1)
    gain = fmean(differences)
    if deciding.metric == comparison.metric and (estimate := comparison.estimate) is not None:
        gain = estimate / (scale.range[1] - scale.range[0]) if scale.range else math.log(estimate)
        gain *= 1 if scale.better == "higher" else -1
    levels = fmean([fmean(control) for control, _ in pairs]), fmean([fmean(arm) for _, arm in pairs])
    return _ObservedEffect(TrueEffect(gain, variance), levels)


def _sample_variance(values: Sequence[float]) -> float:
    mean = fmean(values)
    return math.fsum((value - mean) ** 2 for value in values) / max(len(values) - 1, 1)


def _estimate_cost(table: Table, size: DesignShape) -> float | None:
    costs: dict[str, list[float]] = {arm: [] for arm in table.arms}
    for trial in table.graded:
        if (cost := trial.metrics.get("cost_usd")) is None:
            return None
        costs[trial.arm].append(cost)
    return math.fsum(map(fmean, costs.values())) * size.tasks * size.repeats if all(costs.values()) else None


def _write_advice(
    size: DesignShape | None, usd: float | None, levels: Sequence[float], arms: Sequence[str], kind: TaskKind
) -> str:
    if size is None:
        return f"Even {PLANNED_TRIALS:,} trials would probably not settle this, so a follow-up needs a wider margin."
    price = "" if usd is None else f", about ${usd:,.2f}"
    total = f"{'at most ' if size.sequential else ''}{format_count(size.trials, 'trial')}{price}"
    shape = f"{format_count(size.repeats, 'repeat')} of {format_count(size.tasks, 'task')} ({total})"
    if levels and (min(levels) >= 1 - SATURATION_TOLERANCE or max(levels) <= SATURATION_TOLERANCE):
        end, limit = ("top", "ceiling") if levels[0] > 0.5 else ("bottom", "floor")
        return (
            f"The arms {join_names(arms)} score at the {end}, so a follow-up needs {name_remedy(kind, limit)}. "
            f"On the present ones, even {shape} could show little but equivalence."
        )
    return f"If the true difference is near this estimate, a new experiment with {shape} would probably settle it."
