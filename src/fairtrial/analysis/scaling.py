"""Converts a metric between the user's units and those of the statistics: scores from 0 to 1, or positive costs."""

import math
from dataclasses import replace

from fairtrial.analysis.result import Comparison, Rule, Scale, Trial
from fairtrial.stats.decision import MetricGoal, choose_guard_question
from fairtrial.stats.paired import Contrast

# A mean score this near to an end of its range is at the ceiling or the floor.
SATURATION_TOLERANCE = 0.05 + 1e-9
_ROUNDING = 1e-9


def rescale_metric(trial: Trial, metric: str, scale: Scale, *, worst_if_absent: bool = False) -> float | None:
    """Return a trial's metric as a score from 0 to 1 or as a positive cost, or None if it is unknown or not graded."""
    value = trial.metrics.get(metric)
    if scale.range is None:
        value = None if value is None else max(value, scale.floor or value)
        return value if value and value > 0 else None
    if value is None:
        return float(scale.better == "lower") if worst_if_absent and trial.status == "graded" else None
    low, high = scale.range
    return min(max((value - low) / (high - low), 0.0), 1.0)


def apply_pass_fail(trial: Trial, rule: Rule) -> Trial:
    """Return a trial as `pass_fail` counts it: a deciding or guarded score that is short of the best is the worst."""
    if not rule.pass_fail:
        return trial
    changed = {}
    for metric in (rule.metric, *rule.guards):
        scale = rule.scales[metric]
        if scale.range and (share := rescale_metric(trial, metric, scale)) is not None:
            worst, best = scale.range if scale.better == "higher" else scale.range[::-1]
            changed[metric] = best if to_higher_is_better(share, scale) >= 1 - _ROUNDING else worst
    return replace(trial, metrics=trial.metrics | changed)


def build_goals(rule: Rule) -> dict[str, MetricGoal]:
    """Return how the statistics judge the deciding metric, and then each guard."""
    goals = {}
    for metric, margin in {rule.metric: rule.margin, **rule.guards}.items():
        scale = rule.scales[metric]
        asks = rule.asks if metric == rule.metric else choose_guard_question(rule.asks)
        is_ratio = scale.range is None
        goals[metric] = MetricGoal(is_ratio, scale.better == "lower", margin, asks, rule.pass_fail and not is_ratio)
    return {metric: goal.fit_to_looks(len(rule.looks)) for metric, goal in goals.items()}


def to_higher_is_better(value: float, scale: Scale) -> float:
    """Return a rescaled score, or the log of a cost, turned so that higher is better."""
    if scale.range is None:
        return math.log(value) if scale.better == "higher" else -math.log(value)
    return value if scale.better == "higher" else 1 - value


def to_metric_units(share: float, scale: Scale) -> float:
    """Return a difference of rescaled scores in the metric's own units. A ratio stays as it is."""
    return share * (scale.range[1] - scale.range[0]) if scale.range else share


def interval_in_metric_units(contrast: Contrast, scale: Scale) -> tuple[float, float] | None:
    """Return a contrast's interval, if it has one, in the metric's own units."""
    if contrast.interval is None:
        return None
    return to_metric_units(contrast.interval[0], scale), to_metric_units(contrast.interval[1], scale)


def build_comparison(arm: str, control: str, metric: str, scale: Scale, contrast: Contrast, alpha: float) -> Comparison:
    """Return a statistical contrast as a Comparison with no verdict, in the metric's own units."""
    return Comparison(
        arm=arm,
        control=control,
        metric=metric,
        scale="difference" if scale.range else "ratio",
        estimate=to_metric_units(contrast.estimate, scale),
        interval=interval_in_metric_units(contrast, scale),
        confidence=1 - alpha,
        p=contrast.p,
        blocks=contrast.blocks,
        verdict=None,
    )
