"""A metric's values in the form that the statistics take: scores from 0 to 1, or positive costs."""

import math

from fairtrial.analysis.result import Comparison, Scale, Trial
from fairtrial.stats.paired import Contrast

# A mean score this near to an end of its range is at the ceiling or the floor.
SATURATION_TOLERANCE = 0.05 + 1e-9


def rescale_metric(trial: Trial, metric: str, scale: Scale, *, worst_if_absent: bool = False) -> float | None:
    """None if the trial is not graded, or the value is unknown."""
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
    """A difference of rescaled scores, or a ratio, as the user counts it."""
    return share * (scale.range[1] - scale.range[0]) if scale.range else share


def contrast_to_comparison(
    arm: str, control: str, metric: str, scale: Scale, contrast: Contrast, alpha: float
) -> Comparison:
    """A contrast that decides nothing, in the metric's own units."""
    low, high = contrast.interval or (0, 0)
    return Comparison(
        arm=arm,
        control=control,
        metric=metric,
        scale="difference" if scale.range else "ratio",
        estimate=to_metric_units(contrast.estimate, scale),
        interval=contrast.interval and (to_metric_units(low, scale), to_metric_units(high, scale)),
        confidence=1 - alpha,
        p=contrast.p,
        blocks=contrast.blocks,
        verdict=None,
    )
