"""One task under relabelling, in the form that every method of finding p works on."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln

from fairtrial.stats.interval import FloatArray

TIE_TOLERANCE = 1e-9
"""Statistics closer than this count as equal."""

Tails = tuple[float, float]
"""P(statistic ≤ observed) and P(statistic ≥ observed)."""


class Urn(NamedTuple):
    """Draw `take` of the sorted `values`, at most half, without replacement; `copies` tasks are alike.

    The task's difference of means is the sum of the drawn `centred()` values, and the statistic is the sum
    of that over tasks. Flipping the sign of d is drawing one of (0, |d|).
    """

    values: tuple[float, ...]
    take: int
    copies: int

    def centred(self) -> list[float]:
        size = len(self.values)
        mean, weight = math.fsum(self.values) / size, 1 / self.take + 1 / (size - self.take)
        return [weight * (value - mean) for value in self.values]


def log_choose(n: ArrayLike, k: ArrayLike) -> FloatArray:
    return np.asarray(gammaln(np.add(n, 1)) - gammaln(np.add(k, 1)) - gammaln(np.subtract(n, k) + 1))


def log_outcome_count_bound(values: Sequence[float], take: int) -> float:
    """The log of an upper bound on how many rows `enumerate_draws` makes."""
    runs = sorted(Counter(values).values())
    by_runs = math.fsum(math.log(min(run, take) + 1) for run in runs[:-1])
    return min(by_runs, float(log_choose(len(values), take)))


def enumerate_draws(values: Sequence[float], take: int) -> tuple[FloatArray, FloatArray]:
    """The sum and log probability of each way to draw, equal values being alike. Sums may repeat."""
    sums, logs, left = np.zeros(1), np.zeros(1), np.array([take])
    remaining = len(values)
    for value, run in Counter(values).items():
        remaining -= run
        least = np.maximum(left - remaining, 0)
        options = np.minimum(left, run) - least + 1
        row = np.repeat(np.arange(len(left)), options)
        drawn = np.arange(len(row)) - (options.cumsum() - options - least)[row]
        ways = log_choose(run, np.arange(min(run, take) + 1))
        sums, logs, left = sums[row] + drawn * value, logs[row] + ways[drawn], left[row] - drawn
    return sums, logs - log_choose(len(values), take)
