"""From a contrast to a verdict. `alpha` must be the one that the contrast's interval was made with."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fairtrial.stats.interval import check_alpha, check_ratio_margin, check_share_margin
from fairtrial.stats.interval__1_interval import FloatArray
from fairtrial.stats.paired__1_paired import Contrast

Verdict = Literal["better", "worse", "equivalent", "inconclusive"]
BoolArray = NDArray[np.bool_]
CodeArray = NDArray[np.int64]

VERDICTS: tuple[Verdict, ...] = ("better", "worse", "equivalent", "inconclusive")
BETTER, WORSE, EQUIVALENT, INCONCLUSIVE = range(4)


@dataclass(frozen=True)
class MetricGoal:
    """How one metric is judged: as a ratio or a difference of scores, in which direction, and by what margin."""

    ratio: bool
    lower_is_better: bool
    margin: float

    def __post_init__(self) -> None:
        (check_ratio_margin if self.ratio else check_share_margin)(self.margin)

    @property
    def no_effect(self) -> float:
        return 1.0 if self.ratio else 0.0

    @property
    def equivalence_band(self) -> tuple[float, float]:
        return (1 / (1 + self.margin), 1 + self.margin) if self.ratio else (-self.margin, self.margin)


@dataclass(frozen=True)
class MetricEvidence:
    """One metric at one look, for one run or many: its interval (NaN if there is none) and whether p ≤ alpha."""

    low: FloatArray
    high: FloatArray
    significant: BoolArray

    @classmethod
    def from_contrast(cls, contrast: Contrast, alpha: float) -> "MetricEvidence":
        check_alpha(alpha)
        low, high = contrast.interval or (math.nan, math.nan)
        return cls(np.asarray(low), np.asarray(high), np.asarray(contrast.p <= alpha))


def classify_verdict(goal: MetricGoal, evidence: MetricEvidence) -> CodeArray:
    """Indices into `VERDICTS`. NaN fails every comparison, so no interval means inconclusive."""
    # The p alone also reacts to arms that differ in spread and not in mean.
    above = evidence.significant & (evidence.low > goal.no_effect)
    below = evidence.significant & (evidence.high < goal.no_effect)
    better, worse = (below, above) if goal.lower_is_better else (above, below)
    inside = (goal.equivalence_band[0] < evidence.low) & (evidence.high < goal.equivalence_band[1])
    return np.select([better, worse, inside], [BETTER, WORSE, EQUIVALENT], INCONCLUSIVE)
