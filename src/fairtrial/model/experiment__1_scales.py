from collections.abc import Mapping

from fairtrial.core.metrics import COST_METRICS, JUDGE
from fairtrial.model.experiment import Experiment, MetricScale
from fairtrial.model.registration import TaskCalibration

SCORE_SCALE = MetricScale(better="higher", range=(0.0, 1.0))
# A ratio needs a positive value, so a lower one counts as this. For a count it is a half.
_RATIO_FLOORS = {"seconds": 0.001, "cost_usd": 1e-6, "cache_neutral_cost_usd": 1e-6}


def built_in_scale(name: str) -> MetricScale | None:
    """Return the scale of a cost metric or of uptake, or None for any other metric."""
    kind = name.rpartition(".")[2]
    if kind in COST_METRICS:
        return MetricScale(better="lower", floor=_RATIO_FLOORS.get(kind, 0.5))
    return SCORE_SCALE if kind == "uptake" else None


def comparable_scales(experiment: Experiment, calibrations: Mapping[str, TaskCalibration]) -> dict[str, MetricScale]:
    """Return the scale of every metric that this experiment can compare, by name."""
    layers = {layer for calibration in calibrations.values() for layer in calibration.key.layers}
    decided = [experiment.decision.metric, *experiment.decision.guards]
    built_in = {name: scale for name in (*decided, *COST_METRICS, "uptake") if (scale := built_in_scale(name))}
    scores = sorted(layers)
    if experiment.judge:
        scores += [JUDGE, *(f"{JUDGE}.{name}" for name in experiment.judge.rubric.dimensions)]
    return dict.fromkeys(scores, SCORE_SCALE) | built_in | experiment.metrics


def is_ratio(name: str, declared: Mapping[str, MetricScale]) -> bool:
    """Return whether a metric is compared as a ratio, as one with no range is, and not as a difference."""
    return (declared.get(name) or built_in_scale(name) or SCORE_SCALE).range is None
