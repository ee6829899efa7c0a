"""Estimates the tails of the permutation distribution from seeded random relabellings.

When relabelling everything would take too long, the units that weigh most are still relabelled, since a
few outliers can make the distribution lumpy. The rest is a sum of many small terms, and is drawn from a
smooth distribution with its exact mean, variance and skewness.

With 100,000 draws, a two-sided p is at least 2 × 10⁻⁵, and has a standard error of .001 at p = .05. The same data, seed
and version of NumPy always give the same p.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import lru_cache
from itertools import combinations, takewhile
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairtrial.stats.interval import FloatArray, IntArray
from fairtrial.stats.permutation import TIE_TOLERANCE, Tails, Urn

if TYPE_CHECKING:
    from numpy.random import Generator

DRAWS = 100_000

# Work is counted in passes over the draws and never in time, so that every machine makes the same choices.
_MAX_WORK = 1_200
_COUNT_WORK = 20  # a binomial or hypergeometric variate
_INDEX_WORK = 4  # one index in `_sample_by_index`
_REST_WORK = 4  # setting up a task that is drawn run by run
_MAX_SUBSETS = 1_000
_MAX_INDICES = 200


class _RelabellingUnit(NamedTuple):
    """What can be relabelled on its own: `copies` whole tasks, or one run of equal values in one task."""

    variance: float
    work: int
    urn: int
    copies: int
    run: float | None = None
    task: int = 0


def sampled_tails(urns: Sequence[Urn], observed: float, seed: int) -> Tails:
    """Estimate the lower and upper permutation tails at `observed` by seeded Monte Carlo."""
    centred = [urn.centred() for urn in urns]
    whole, runs = _choose_units_to_relabel(urns, centred)
    coins = list(takewhile(lambda unit: unit.copies == 1 and len(centred[unit.urn]) == 2, whole))
    statistic, rng = _sample_coins([centred[unit.urn] for unit in coins], seed)
    rest = np.zeros((2, DRAWS))  # the variance and third cumulant of what is not relabelled
    untouched = [urn.copies for urn in urns]
    for unit in whole[len(coins) :]:
        statistic += _sample_whole_tasks(centred[unit.urn], urns[unit.urn].take, unit.copies, rng)
    for unit in whole:
        untouched[unit.urn] -= unit.copies
    for (index, _), chosen in runs.items():
        statistic += _sample_by_runs(centred[index], urns[index].take, chosen, rest, rng)
        untouched[index] -= 1

    variance = third = 0.0
    for urn, values, copies in zip(urns, centred, untouched, strict=True):
        variance += copies * _variance(values) * _variance_factor(len(values), urn.take)
        if 2 * urn.take != len(values):
            third += copies * _third_moment(values) * _third_cumulant_factor(len(values), urn.take)
    statistic += _sample_skewed_normal(rest[0] + variance, rest[1] + third, rng)

    lower = int((statistic <= observed + TIE_TOLERANCE).sum())
    upper = int((statistic >= observed - TIE_TOLERANCE).sum())
    return (1 + lower) / (1 + DRAWS), (1 + upper) / (1 + DRAWS)


def _choose_units_to_relabel(
    urns: Sequence[Urn], centred: Sequence[list[float]]
) -> tuple[list[_RelabellingUnit], dict[tuple[int, int], list[float]]]:
    """Return the whole tasks, and the runs of other tasks, whose relabelling covers most variance for the work."""
    units = [unit for index, urn in enumerate(urns) for unit in _split_into_units(index, urn, centred[index])]
    units.sort(key=lambda unit: -unit.variance / unit.work)
    whole = []
    runs: dict[tuple[int, int], list[float]] = defaultdict(list)
    spare = _MAX_WORK
    for unit in units:
        opens_task = unit.run is not None and (unit.urn, unit.task) not in runs
        work = unit.work + _REST_WORK if opens_task else unit.work
        if work > spare:
            continue
        spare -= work
        if unit.run is None:
            whole.append(unit)
        else:
            runs[unit.urn, unit.task].append(unit.run)
    return whole, runs


def _split_into_units(index: int, urn: Urn, values: list[float]) -> Iterator[_RelabellingUnit]:
    size = len(values)
    factor = _variance_factor(size, urn.take)
    variance = _variance(values) * factor
    if _has_few_subsets(size, urn.take):
        together = _COUNT_WORK * (math.comb(size, urn.take) - 1)
        if together < urn.copies:
            yield _RelabellingUnit(variance * urn.copies, together, index, urn.copies)
        else:
            yield from [_RelabellingUnit(variance, 1, index, 1)] * urn.copies
        return
    runs, by_index = Counter(values), _INDEX_WORK * urn.take
    by_runs = sum(min(run, _COUNT_WORK) for run in runs.values())
    if urn.take <= min(size // 8, _MAX_INDICES) and by_index < by_runs:
        yield from [_RelabellingUnit(variance, by_index, index, 1)] * urn.copies
    else:
        for value, run in runs.items():
            for task in range(urn.copies):
                yield _RelabellingUnit(run * value**2 * factor / size, min(run, _COUNT_WORK), index, 1, value, task)


def _has_few_subsets(size: int, take: int) -> bool:
    return take < 10 and math.comb(size, take) <= _MAX_SUBSETS


def _sample_coins(coins: Sequence[list[float]], seed: int) -> tuple[FloatArray, "Generator"]:
    """Sample the sum of one of each pair of values. Also return the generator, as it stands after those draws."""
    flips, rng = _flip_coins(len(coins), seed)
    total = np.zeros(DRAWS)
    for start, byte in zip(range(0, len(coins), 8), flips, strict=True):
        sums = np.zeros(1)  # of these eight coins, for each value of the byte
        for tails, heads in coins[start : start + 8]:
            sums = np.concatenate([sums + tails, sums + heads])
        total += sums.take(byte, mode="wrap")  # nothing wraps, but it skips the check of bounds
    return total, deepcopy(rng)


@lru_cache(maxsize=2)
def _flip_coins(count: int, seed: int) -> tuple[NDArray[np.uint8], "Generator"]:
    """Return the first flips that a seed gives, eight coins to a byte, and the generator after them.

    They depend on no data, so the arms of a large table share them. Drawing them is most of the work.
    """
    rng = np.random.default_rng(seed)
    flips = np.zeros((-(-count // 8), DRAWS), dtype=np.uint8)
    for coin in range(count):
        flips[coin // 8] |= rng.integers(2, size=DRAWS).astype(np.uint8) << (coin % 8)
    return flips, rng


def _sample_whole_tasks(values: list[float], take: int, copies: int, rng: "Generator") -> FloatArray:
    if not _has_few_subsets(len(values), take):
        return _sample_by_index(np.array(values), take, rng)
    sums = np.array([math.fsum(subset) for subset in combinations(values, take)])
    if copies == 1:
        return sums[rng.integers(len(sums), size=DRAWS)]
    total, left = np.zeros(DRAWS), np.full(DRAWS, copies)
    for index, value in enumerate(sums[:-1]):
        drawn = rng.binomial(left, 1 / (len(sums) - index))
        total += drawn * value
        left -= drawn
    total += left * sums[-1]
    return total


def _sample_by_index(values: FloatArray, take: int, rng: "Generator") -> FloatArray:
    """Sample sums for a small cell against a large one, by drawing positions and redrawing any that repeat."""
    sums, batch = np.empty(DRAWS), DRAWS // 20
    for start in range(0, DRAWS, batch):
        rows = np.arange(start, start + batch)
        picks = rng.integers(len(values), size=(batch, take), dtype=np.int32)
        while len(rows):
            picks.sort(axis=1)
            repeated = picks[:, 1:] == picks[:, :-1]
            picks[:, 1:][repeated] = rng.integers(len(values), size=int(repeated.sum()))
            again = repeated.any(axis=1)
            sums[rows[~again]] = values[picks[~again]].sum(axis=1)
            rows, picks = rows[again], picks[again]
    return sums


def _sample_by_runs(
    values: list[float], take: int, chosen: list[float], rest: FloatArray, rng: "Generator"
) -> FloatArray:
    """Relabel the `chosen` runs. The others add their mean to the result and their cumulants to `rest`."""
    runs, size = Counter(values), len(values)
    total, left = np.zeros(DRAWS), np.full(DRAWS, take)
    for value in chosen:
        run = runs.pop(value)
        drawn = _sample_hypergeometric(run, size, left, rng)
        total += drawn * value
        left -= drawn
        size -= run
    if size:
        mean = math.fsum(runs.elements()) / size
        total += left * mean
        if len(runs) > 1:
            others, lefts = [value - mean for value in runs.elements()], range(min(take, size) + 1)
            rest[0] += (_variance(others) * np.array([_variance_factor(size, k) for k in lefts]))[left]
            rest[1] += (_third_moment(others) * np.array([_third_cumulant_factor(size, k) for k in lefts]))[left]
    return total


def _sample_hypergeometric(run: int, size: int, left: IntArray, rng: "Generator") -> IntArray:
    """Sample how many of `run` equal values are among `left` drawn from `size`."""
    if run >= _COUNT_WORK:
        return np.asarray(rng.hypergeometric(run, size - run, left))
    still = left.copy()
    for passed in range(run):
        still -= rng.random(DRAWS) * (size - passed) < still
    return left - still


def _sample_skewed_normal(variance: FloatArray, third: FloatArray, rng: "Generator") -> FloatArray:
    """Sample normal variates with a Cornish-Fisher term for skewness, and zero where there is no variance."""
    z = rng.standard_normal(DRAWS)
    return np.asarray(np.sqrt(variance) * z + third / np.where(variance > 0, 6 * variance, np.inf) * (z**2 - 1))


def _variance(centred: Sequence[float]) -> float:
    return math.fsum([value * value for value in centred]) / len(centred)


def _third_moment(centred: Sequence[float]) -> float:
    return math.fsum([value**3 for value in centred]) / len(centred)


def _variance_factor(size: int, take: int) -> float:
    """Return what to multiply the values' variance by, for that of a sum drawn without replacement."""
    return take * (size - take) / (size - 1)


def _third_cumulant_factor(size: int, take: int) -> float:
    """Return what to multiply the values' third moment by, for the third cumulant of a sum drawn likewise."""
    return _variance_factor(size, take) * (size - 2 * take) / max(size - 2, 1)
