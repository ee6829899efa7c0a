"""The decision rules of two published studies. They describe a result, and control no error rate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from fairtrial.stats.interval import check_share_margin

_ROUNDING = 1e-12  # in floats 1 - 0.9 < 0.1, and the mean of three 0.1s exceeds 0.1


@dataclass(frozen=True)
class NoiseFloor:
    """The noise-floor rule's result: the control's range (None under two values), the arm's mean and a label."""

    floor: tuple[float, float] | None
    mean: float | None
    conclusion: Literal["likely_real_difference", "indistinguishable_from_noise", "insufficient_data"]


def apply_pooled_margin_rule(
    control: tuple[float, float], arm: tuple[float, float], margin: float
) -> Literal["tie", "better", "worse"]:
    """Compare two (passed, total) shares as jillesmc/spec-method-ab does: a gap under the margin is a tie."""
    check_share_margin(margin)
    for passed, total in (control, arm):
        if not (0 <= passed <= total and 0 < total < math.inf):
            raise ValueError(f"{passed} passed of {total} is not a share")
    difference = arm[0] / arm[1] - control[0] / control[1]
    if abs(difference) < max(margin - _ROUNDING, _ROUNDING):
        return "tie"
    return "better" if difference > 0 else "worse"


def apply_noise_floor_rule(control: Sequence[float], arm: Sequence[float]) -> NoiseFloor:
    """Test whether the arm's mean lies outside the control's [min, max], as Juanpacol/VerityAI does.

    The label is "likely_real_difference" if it does, and otherwise "indistinguishable_from_noise". With under two
    values of the control, or none of the arm, it is "insufficient_data".
    """
    values = [*control, *arm]
    if not all(map(math.isfinite, values)):
        raise ValueError("the noise floor needs finite values")
    floor = (float(min(control)), float(max(control))) if len(control) > 1 else None
    mean = math.fsum(arm) / len(arm) if len(arm) else None
    if floor is None or mean is None:
        return NoiseFloor(floor, mean, "insufficient_data")
    slack = _ROUNDING * max(map(abs, arm))  # relative, since values come in any unit
    inside = floor[0] - slack <= mean <= floor[1] + slack
    return NoiseFloor(floor, mean, "indistinguishable_from_noise" if inside else "likely_real_difference")
