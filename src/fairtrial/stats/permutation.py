"""Models each task as an urn of values to relabel, and computes exact tails of the permutation distribution."""

import heapq
import math
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fairtrial.stats.distributions import log_factorial
from fairtrial.stats.interval import FloatArray

TIE_TOLERANCE = 1e-9  # statistics closer than this count as equal
SMALLEST_P = 1e-300  # anything smaller is reported as this bound, since a float would soon round it to zero

# Limits count work and never time, so that every machine picks the same method.
_MAX_ENUMERATION_ROWS = 2**19
_MAX_ENUMERATION_WORK = 4_000_000
_STEP_WORK = 1_000  # the fixed cost of a round of NumPy calls, in rows
_MERGE_TOLERANCE = 1e-14  # so far below TIE_TOLERANCE that thousands of merges cannot add up to it
_MAX_LATTICE_POINTS = 1_000_000
_MAX_LATTICE_URNS = 3_000
_MAX_LATTICE_WORK = 500_000_000  # additions in `_distribution_by_counting`
_CALL_WORK = 5_000  # the fixed cost of a NumPy call
_ROW_WORK = 20  # the cost of a row of `_enumerate_draws`
_MAX_LATTICE_ROWS = 2**19
_MAX_DENOMINATOR = 100_000
_ROUNDING = 1e-14  # how far a float may be from the fraction that it stands for
_MIN_RELIABLE_TAIL = 1e-7  # a tilted tail below this may owe digits to noise

Tails = tuple[float, float]  # P(statistic ≤ observed) and P(statistic ≥ observed)
_Distribution = tuple[FloatArray, FloatArray]  # ascending sums and their probabilities


class Urn(NamedTuple):
    """A task in a permutation test: draw `take` of the sorted `values`, at most half, without replacement.

    `copies` tasks are alike. A task's difference of means is the sum of the drawn `centred()` values, and the
    statistic is the sum of that over tasks. Flipping the sign of d is drawing one of (0, |d|).
    """

    values: tuple[float, ...]
    take: int
    copies: int

    def centred(self) -> list[float]:
        """Return the values centred and scaled so that the drawn ones sum to the task's difference of means."""
        size = len(self.values)
        mean, weight = math.fsum(self.values) / size, 1 / self.take + 1 / (size - self.take)
        return [weight * (value - mean) for value in self.values]


def round_p(p: float) -> float:
    """Round and clamp a p-value, so that float noise cannot decide p <= alpha when the two are equal."""
    return min(1.0, max(SMALLEST_P, float(f"{p:.12g}")))


def log_choose(n: ArrayLike, k: ArrayLike) -> FloatArray:
    """Return the natural log of the binomial coefficient "n choose k", element by element."""
    return np.asarray(log_factorial(n) - log_factorial(k) - log_factorial(np.subtract(n, k)))


def _log_max_draw_count(values: Sequence[float], take: int) -> float:
    """Return the log of an upper bound on the rows that `_enumerate_draws` makes."""
    runs = sorted(Counter(values).values())
    by_runs = math.fsum(math.log(min(run, take) + 1) for run in runs[:-1])
    return min(by_runs, float(log_choose(len(values), take)))


def _enumerate_draws(values: Sequence[float], take: int) -> tuple[FloatArray, FloatArray]:
    """Return the sum and log probability of each way to draw, equal values being alike. Sums may repeat."""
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


def enumerated_tails(urns: Sequence[Urn], observed: float) -> Tails | None:
    """Return exact permutation tails by listing the outcomes of two halves of the tasks, or None if too many."""
    if (parts := _enumerate_distributions(urns)) is None:
        return None
    halves = [(np.zeros(1), np.ones(1))] * 2
    work = 0
    for sums, chances in sorted(parts, key=lambda part: -len(part[0])):
        so_far, weights = halves[0]
        rows = len(so_far) * len(sums)
        work += rows + _STEP_WORK
        if rows > _MAX_ENUMERATION_ROWS or work > _MAX_ENUMERATION_WORK:
            return None
        halves[0] = _merge_equal_sums(np.add.outer(sums, so_far).ravel(), np.outer(chances, weights).ravel())
        halves.sort(key=lambda half: len(half[0]))

    (first, weights), (second, chances) = halves
    # Each tail is summed from its own end: one minus the other would lose a tiny one.
    below = np.concatenate([[0.0], chances.cumsum()])
    above = np.concatenate([chances[::-1].cumsum()[::-1], [0.0]])
    lower = weights * below[np.searchsorted(second, observed - first + TIE_TOLERANCE, side="right")]
    upper = weights * above[np.searchsorted(second, observed - first - TIE_TOLERANCE, side="left")]
    return float(lower.sum()), float(upper.sum())


def _enumerate_distributions(urns: Sequence[Urn]) -> list[_Distribution] | None:
    if len(urns) * _STEP_WORK > _MAX_ENUMERATION_WORK:
        return None
    work = 0.0
    for urn in urns:
        log_rows = _log_max_draw_count(urn.values, urn.take)
        if log_rows > math.log(_MAX_ENUMERATION_ROWS):
            return None
        work += (math.exp(log_rows) / 4 + _STEP_WORK) * len(set(urn.values))
        if work > _MAX_ENUMERATION_WORK:
            return None
    parts = []
    for urn in urns:
        sums, logs = _enumerate_draws(urn.centred(), urn.take)
        if len(sums) == 2:  # Copies of a coin make one binomial.
            heads = np.arange(urn.copies + 1)
            logs = log_choose(urn.copies, heads) + heads * logs[1] + heads[::-1] * logs[0]
            parts.append(_merge_equal_sums(heads * sums[1] + heads[::-1] * sums[0], np.exp(logs)))
        else:
            parts += [_merge_equal_sums(sums, np.exp(logs))] * urn.copies
    return parts


def _merge_equal_sums(sums: FloatArray, chances: FloatArray) -> _Distribution:
    order = np.argsort(sums, kind="stable")
    sums = sums[order]
    starts = np.flatnonzero(np.diff(sums, prepend=-np.inf) > _MERGE_TOLERANCE)
    return sums[starts], np.add.reduceat(chances[order], starts)


class _LatticeUrn(NamedTuple):
    """An urn whose values lie `gaps` units below its largest; one unit moves the statistic by `step`."""

    gaps: list[int]
    take: int
    copies: int
    step: Fraction

    @property
    def span(self) -> int:
        return sum(self.gaps[-self.take :]) - sum(self.gaps[: self.take])


class _LatticeDistribution(NamedTuple):
    positions: FloatArray
    logs: FloatArray
    copies: int


def lattice_tails(urns: Sequence[Urn], observed: float) -> Tails | None:
    """Return exact permutation tails at `observed` ≥ 0 by convolution, or None without a small enough lattice.

    It applies when the statistic moves in whole steps, as for scores k/total. Positions count steps *below* the
    largest possible statistic, so the upper tail starts at index 0.
    """
    if (found := _find_common_lattice(urns)) is None:
        return None
    grids, step = found
    plans = [_choose_cheaper_method(grid) for grid in grids]
    if sum(work for work, _ in plans) > _MAX_LATTICE_WORK:
        return None
    parts = []
    for grid, (_, by_table) in zip(grids, plans, strict=True):
        sums, logs = _distribution_by_counting(grid) if by_table else _distribution_by_listing(grid)
        parts.append(_LatticeDistribution((sums - sums.min()) * int(grid.step / step), logs, grid.copies))
    largest = math.fsum(urn.copies * math.fsum(urn.centred()[-urn.take :]) for urn in urns)
    return _convolved_tails(parts, round((largest - observed) / float(step)))


def _find_common_lattice(urns: Sequence[Urn]) -> tuple[list[_LatticeUrn], Fraction] | None:
    if len(urns) > _MAX_LATTICE_URNS:
        return None
    grids, step, span = [], Fraction(0), Fraction(0)
    for urn in urns:
        if (grid := _to_lattice_urn(urn)) is None:
            return None
        if not grid.step:  # Its values differ only by rounding.
            continue
        grids.append(grid)
        numerator = math.gcd(step.numerator, grid.step.numerator)
        step = Fraction(numerator, math.lcm(step.denominator, grid.step.denominator))
        span += grid.copies * grid.span * grid.step
        if span > _MAX_LATTICE_POINTS * step:
            return None
    # Neighbouring points must not be ties, nor be confused through the rounding of all the values.
    if step <= 2 * TIE_TOLERANCE + 10 * _ROUNDING * sum(urn.copies for urn in urns):
        return None
    return grids, step


def _to_lattice_urn(urn: Urn) -> _LatticeUrn | None:
    fractions, denominator = {}, 1
    for value in dict.fromkeys(urn.values):
        if (fraction := _as_small_fraction(urn.values[-1] - value)) is None:
            return None
        fractions[value] = fraction
        denominator = math.lcm(denominator, fraction.denominator)
        if denominator > _MAX_LATTICE_POINTS * _MAX_DENOMINATOR:
            return None
    whole = {value: f.numerator * (denominator // f.denominator) for value, f in fractions.items()}
    unit, size = math.gcd(*whole.values()), len(urn.values)
    gaps = [whole[value] // (unit or 1) for value in reversed(urn.values)]
    return _LatticeUrn(gaps, urn.take, urn.copies, Fraction(unit * size, denominator * urn.take * (size - urn.take)))


@lru_cache(maxsize=4096)
def _as_small_fraction(value: float) -> Fraction | None:
    fraction = Fraction(value).limit_denominator(_MAX_DENOMINATOR)
    return fraction if abs(float(fraction) - value) <= _ROUNDING else None


def _choose_cheaper_method(grid: _LatticeUrn) -> tuple[float, bool]:
    """Return the work of finding one urn's distribution, and whether counting is cheaper than listing."""
    size, log_rows = len(grid.gaps), _log_max_draw_count(grid.gaps, grid.take)
    cells = (grid.take + 1) * (sum(grid.gaps[-grid.take :]) + 1)
    fits = cells <= 4 * _MAX_LATTICE_POINTS and log_choose(size, grid.take) < 700  # or the counts overflow
    by_table = size * (cells + _CALL_WORK) if fits else math.inf
    by_rows = math.inf
    if log_rows <= math.log(_MAX_LATTICE_ROWS):
        by_rows = len(set(grid.gaps)) * (_ROW_WORK * math.exp(log_rows) + 15 * _CALL_WORK)
    return min(by_table, by_rows), by_table < by_rows


def _distribution_by_listing(grid: _LatticeUrn) -> tuple[FloatArray, FloatArray]:
    """Return each possible sum of gaps and its log probability, by listing every draw."""
    sums, logs = _enumerate_draws(grid.gaps, grid.take)
    order = np.argsort(sums, kind="stable")
    starts = np.flatnonzero(np.diff(sums[order], prepend=-1))
    return sums[order][starts], np.logaddexp.reduceat(logs[order], starts)


def _distribution_by_counting(grid: _LatticeUrn) -> tuple[FloatArray, FloatArray]:
    """Return each possible sum of gaps and its log probability, by counting subsets of each size and sum."""
    width = sum(grid.gaps[-grid.take :]) + 1
    ways = np.zeros((grid.take + 1, width))
    ways[0, 0] = 1
    for gap in grid.gaps:
        ways[1:, gap:] += ways[:-1, : width - gap]  # NumPy buffers the overlap.
    sums = np.flatnonzero(ways[-1])
    return sums.astype(np.float64), np.log(ways[-1, sums] / ways[-1].sum())


def _convolved_tails(parts: Sequence[_LatticeDistribution], at: int) -> Tails | None:
    """Return the tails at position `at` by FFT. That is accurate only near the peak, so tilt the peak there first."""
    tilt = _find_exponential_tilt(parts, at)
    log_scales, heap = [tilt * at], []
    for index, part in enumerate(parts):
        logs = part.logs - tilt * part.positions
        chances = np.bincount(part.positions.astype(np.int64), np.exp(logs - logs.max()))
        log_scales.append(part.copies * (logs.max() + math.log(chances.sum())))
        # Positions only add, so whatever lies beyond `at` can never come back into the tail.
        power = _convolve_with_itself((chances / chances.sum())[: at + 1], part.copies)[: at + 1]
        heap.append((len(power), index, power))
    heapq.heapify(heap)
    while len(heap) > 1:
        (_, index, first), (_, _, second) = heapq.heappop(heap), heapq.heappop(heap)
        product = _convolve(first, second)[: at + 1]
        heapq.heappush(heap, (len(product), index, product))
    tilted = heap[0][2]
    tail = float((tilted * np.exp(tilt * (np.arange(len(tilted)) - at))).sum())
    if tail < _MIN_RELIABLE_TAIL:
        return None
    log_scale = math.fsum(log_scales)
    upper = math.exp(log_scale + math.log(tail))
    return 1 - upper + math.exp(log_scale) * float(tilted[at]), upper


def _find_exponential_tilt(parts: Sequence[_LatticeDistribution], at: int) -> float:
    """Return a t ≥ 0 such that weighting by exp(−t · position) brings the mean to about `at`."""
    positions = np.concatenate([part.positions for part in parts])
    logs = np.concatenate([part.logs for part in parts])
    copies = np.array([part.copies for part in parts])
    sizes = np.array([len(part.logs) for part in parts])
    starts = sizes.cumsum() - sizes
    low, high = 1e-13, 1e3
    for _ in range(40):
        tilt = math.sqrt(low * high)
        tilted = logs - tilt * positions
        weights = np.exp(tilted - np.repeat(np.maximum.reduceat(tilted, starts), sizes))
        means = np.add.reduceat(weights * positions, starts) / np.add.reduceat(weights, starts)
        excess = float((copies * means).sum()) - at
        if abs(excess) < 0.25:
            break
        low, high = (tilt, high) if excess > 0 else (low, tilt)
    return tilt


def _convolve_with_itself(chances: FloatArray, copies: int) -> FloatArray:
    if copies == 1:
        return chances
    length = copies * (len(chances) - 1) + 1
    padded = 1 << length.bit_length()
    return np.fft.irfft(np.fft.rfft(chances, padded) ** copies, padded)[:length]


def _convolve(first: FloatArray, second: FloatArray) -> FloatArray:
    length = len(first) + len(second) - 1
    padded = 1 << length.bit_length()
    return np.fft.irfft(np.fft.rfft(first, padded) * np.fft.rfft(second, padded), padded)[:length]
