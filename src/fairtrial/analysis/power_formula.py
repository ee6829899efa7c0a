"""The chance of each verdict by the normal approximation: no random numbers, so the same everywhere."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

from scipy.special import stdtrit

from fairtrial.config.reachability import DecidingMetric, DesignShape, can_reach_significance, critical_value

TARGET_POWER = 0.8
VERDICTS = ("better", "worse", "equivalent")
# The last of ten looks tests at about 0.6 alpha. All ten find a difference about as often as one test at 0.8 alpha.
_LAST_LOOK, _ALL_LOOKS = 0.6, 0.8


@dataclass(frozen=True)
class TrueEffect:
    """One metric, in shares of its range or in logs."""

    gain: float  # positive when the arm is the better
    variance: float  # of one observation: a block's difference, or for tasks like these, a task's


def estimate_verdict_chances(layout: DesignShape, truths: Sequence[TrueEffect]) -> dict[str, float]:
    """Of each of VERDICTS, and of the first metric being held as a guard would be."""
    if layout.observations < 2:
        return dict.fromkeys((*VERDICTS, "held"), 0.0)
    main, *guards = (_chances_for_metric(layout, aim, truth) for aim, truth in zip(layout.aims, truths, strict=True))
    held = math.prod(guard["held"] for guard in guards)
    worse = 1 - math.prod(1 - odds["worse"] for odds in (main, *guards))
    return main | {"better": main["better"] * held, "worse": worse, "equivalent": main["equivalent"] * held}


def chance_of_any_verdict(layout: DesignShape, truths: Sequence[TrueEffect]) -> float:
    found = estimate_verdict_chances(layout, truths)
    return sum(found[verdict] for verdict in VERDICTS)


def _chances_for_metric(layout: DesignShape, aim: DecidingMetric, truth: TrueEffect) -> dict[str, float]:
    n, error = layout.observations, max(math.sqrt(truth.variance / layout.observations), 1e-9)

    def half_width(alpha: float) -> float:
        if aim.ratio:
            freedom = 2 * layout.tasks * (layout.repeats - 1) if layout.form == "within" else n - 1
            return float(-stdtrit(freedom, alpha / 2)) * error
        pad = 2 if layout.form == "within" else 2 * (1 + abs(truth.gain)) ** 2
        return (1 + critical_value(layout, alpha) * math.sqrt(n * truth.variance + pad)) / n

    last, overall = (layout.shared_alpha * (share if layout.sequential else 1) for share in (_LAST_LOOK, _ALL_LOOKS))
    half, shown = half_width(last), half_width(overall) if can_reach_significance(layout, last) else math.inf
    margin = math.log1p(aim.margin) if aim.ratio else aim.margin * (n + 1) / n
    below, inside = NormalDist(truth.gain, error).cdf, min(margin - half, shown)
    return {
        "better": 1 - below(shown),
        "worse": below(-shown),
        "equivalent": max(below(inside) - below(-inside), 0.0),
        "held": 1 - below(half - margin),
    }
