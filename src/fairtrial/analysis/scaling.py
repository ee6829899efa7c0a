"""Converts a metric between the user's units and those of the statistics: scores from 0 to 1, or positive costs."""

import math

from fairtrial.analysis.result import Comparison, Scale, Trial
from fairtrial.stats.paired import Contrast

# A mean score this near to an end of its range is at the ceiling or the floor.
SATURATION_TOLERANCE = 0.05 + 1e-9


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
