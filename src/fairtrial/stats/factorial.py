"""Tests for crossed factors: a permutation p for a main effect, and a conservative p for an interaction."""

import math
from dataclasses import dataclass

import numpy as np

from fairtrial.stats.interval import NO_SPREAD, AnalysisForm, FloatArray, IntArray
from fairtrial.stats.monte_carlo import DRAWS
from fairtrial.stats.permutation import SMALLEST_P, TIE_TOLERANCE, round_p

# Work is counted and never timed, so that every machine makes the same choices.
_MAX_ENUMERATED = 2_000_000  # numbers held, over all steps
_MAX_RELABELLED_VALUES = 200
_DRAWS_PER_BATCH = 10_000


@dataclass(frozen=True)
class _CentredStratum:
    """The values to relabel, measured from the mean of the stratum's other values."""

    sizes: IntArray
    values: FloatArray


def main_effect_p(values: FloatArray, strata: IntArray, levels: IntArray, seed: int) -> float:
    """Return the permutation p for a factor's main effect, permuting its levels within equally weighted strata.

    The statistic is Σ(level mean − grand mean)². The arrays run in parallel. Strata and levels are numbered from 0,
    and every stratum holds every level.

    The p is exact, or comes from 100,000 draws. A large table relabels the 200 values that weigh most, and draws the
    rest from a normal distribution.
    """
    shape = (int(strata.max()) + 1, int(levels.max()) + 1)
    sizes = np.bincount(strata * shape[1] + levels, minlength=math.prod(shape)).reshape(shape)
    if not sizes.all():
        raise ValueError("every stratum needs at least one value of each level")
    order = np.lexsort((values, strata))
    values, strata, levels = values[order], strata[order], levels[order]
    totals = sizes.sum(axis=1)
    # A shift of one stratum changes nothing, and values at its median then need no relabelling.
    values = values - values[totals.cumsum() - totals + totals // 2][strata]
    level_sums = np.bincount(levels, values / sizes[strata, levels]).astype(np.float64)
    threshold = float(_spread_between_levels(level_sums)) - TIE_TOLERANCE
    if threshold <= 0:
        return 1.0

    weights = values**2 / (totals * sizes.min(axis=1))[strata]
    relabelled = np.zeros(len(values), dtype=bool)
    relabelled[np.argsort(-weights, kind="stable")[:_MAX_RELABELLED_VALUES]] = True
    relabelled &= values != 0
    rest = np.bincount(strata, values * ~relabelled) / np.bincount(strata, ~relabelled)
    values = values - rest[strata]
    parts = [_CentredStratum(sizes[s], values[relabelled & (strata == s)]) for s in np.unique(strata[relabelled])]
    squares = np.bincount(strata, values**2 * ~relabelled)
    variance = ((squares / (totals - 1))[:, None] / sizes).sum(axis=0)

    p = None if variance.any() else _enumerated_p(parts, threshold)
    if p is None:
        p = _sampled_p(parts, variance, threshold, seed)
    return round_p(p)


def _spread_between_levels(sums: FloatArray) -> FloatArray:
    """Return the statistic's root, so that ties have the same tolerance at any size. Levels are the first axis."""
    return np.asarray(np.sqrt(((sums - sums.mean(axis=0)) ** 2).sum(axis=0)))


def _enumerated_p(parts: list[_CentredStratum], threshold: float) -> float | None:
    """Return the exact p by assigning one value at a time and merging equal states, or None if they grow too many."""
    levels = len(parts[0].sizes)
    sums, chances, work = np.zeros((1, levels)), np.ones(1), 0
    for part in parts:
        slots = np.tile(part.sizes, (len(sums), 1))
        for done, value in enumerate(part.values):
            state, level = np.nonzero(slots)
            work += len(state) * levels
            if work > _MAX_ENUMERATED:
                return None
            chances = chances[state] * slots[state, level] / (part.sizes.sum() - done)
            sums, slots, rows = sums[state], slots[state], np.arange(len(state))
            sums[rows, level] += value / part.sizes[level]
            slots[rows, level] -= 1
            keys = np.hstack([sums.round(12), slots])
            order = np.lexsort(keys.T)
            first = np.flatnonzero(np.r_[True, np.diff(keys[order], axis=0).any(axis=1)])
            sums, slots, chances = sums[order[first]], slots[order[first]], np.add.reduceat(chances[order], first)
    return float(chances[_spread_between_levels(sums.T) >= threshold].sum())


def _sampled_p(parts: list[_CentredStratum], variance: FloatArray, threshold: float, seed: int) -> float:
    """Return a Monte Carlo p, relabelling the values that weigh most and drawing the rest as one normal term."""
    # That term has their exact variance. Its covariance between levels is a common shift, which the statistic ignores.
    rng, hits = np.random.default_rng(seed), 0
    for _ in range(DRAWS // _DRAWS_PER_BATCH):
        sums = np.sqrt(variance)[:, None] * rng.standard_normal((len(variance), _DRAWS_PER_BATCH))
        for part in parts:
            # Level k owns the free slots from edges[k - 1] up to edges[k].
            edges = np.repeat(part.sizes.cumsum()[:, None], _DRAWS_PER_BATCH, axis=1).astype(np.int32)
            running = np.zeros_like(sums)
            for done, value in enumerate(part.values):
                below = rng.integers(part.sizes.sum() - done, size=_DRAWS_PER_BATCH, dtype=np.int32) < edges
                edges -= below
                running += value * below
            sums += np.diff(running, axis=0, prepend=0) / part.sizes[:, None]
        hits += int((_spread_between_levels(sums) >= threshold).sum())
    return (1 + hits) / (1 + DRAWS)


def interaction_residuals(means: FloatArray) -> FloatArray:
    """Return what two factors' main effects leave unexplained in cell means. The factors are the last two axes."""
    centred = means - means.mean(axis=-1, keepdims=True)
    return np.asarray(centred - centred.mean(axis=-2, keepdims=True))


def interaction_p(
    means: FloatArray, variances: FloatArray, sizes: IntArray, form: AnalysisForm, *, bounded: bool
) -> float | None:
    """Return a conservative p for two factors' interaction, or None where the noise cannot be estimated.

    It is the smallest p of any residual, times their number.
    The cells have shape (tasks, other factors' cells, levels, levels), and hold scores in [0, 1] if `bounded`.
    Permuting residuals would assume equal variances, which pass/fail scores with main effects do not have.

    Each residual is tested against its own standard error, padded as the intervals are. In the `across` form, the error
    comes from the spread between tasks. There is no p if any cell has one trial.
    """
    tasks, _, rows, columns = means.shape
    if sizes.min() < 2 or (form == "across" and tasks < 2):
        return None
    by_task, ps = interaction_residuals(means.mean(axis=1)), []
    # A factor with two levels has mirror-image residuals, which are one test.
    for row, column in np.ndindex(rows if rows > 2 else 1, columns if columns > 2 else 1):
        weights = np.abs(np.outer(np.eye(rows)[row] - 1 / rows, np.eye(columns)[column] - 1 / columns))
        residuals = by_task[:, row, column]
        if form == "across":
            ps.append(_p_across_tasks(residuals / (weights.sum() / 2), bounded))
        else:
            ps.append(_p_within_tasks(abs(float(residuals.sum())), weights / means.shape[1], variances, sizes, bounded))
    known = [p for p in ps if p is not None]
    return min(1.0, max(SMALLEST_P, min(known) * len(ps))) if known else None


def _p_within_tasks(
    total: float, weights: FloatArray, variances: FloatArray, sizes: IntArray, bounded: bool
) -> float | None:
    from scipy.special import ndtr, stdtr

    terms = weights**2 * variances / sizes
    variance = float(terms.sum())
    if bounded:
        step = float((weights / sizes).max())  # the most that one trial can move the total
        return float(2 * ndtr((step - total) / math.sqrt(variance + 2 * step**2)))
    if math.sqrt(variance) <= NO_SPREAD * len(sizes):
        return None
    df = (sizes.min() - 1) * variance**2 / (terms**2).sum()
    return float(2 * stdtr(df, -total / math.sqrt(variance)))


def _p_across_tasks(residuals: FloatArray, bounded: bool) -> float | None:
    """Return the p for one residual from its value on each task, scaled to lie in [−1, 1] if `bounded`."""
    from scipy.special import stdtr

    tasks, total = len(residuals), abs(float(residuals.sum()))
    variance = tasks * float(residuals.var(ddof=1))
    if bounded:
        total, variance = total - 1, variance + 2 * (1 + total / tasks) ** 2
    elif math.sqrt(variance) <= NO_SPREAD * tasks:
        return None
    return float(2 * stdtr(tasks - 1, -total / math.sqrt(variance)))
