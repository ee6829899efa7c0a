"""Exact tails for any values, by listing the outcomes of two halves of the tasks and matching them up."""

import math
from collections.abc import Sequence

import numpy as np

from fairtrial.stats.interval__1_interval import FloatArray
from fairtrial.stats.urn import TIE_TOLERANCE, Tails, Urn, enumerate_draws, log_choose, log_outcome_count_bound

# Limits count work and never time, so that every machine picks the same method.
_MAX_ENUMERATION_ROWS = 2**19
_MAX_ENUMERATION_WORK = 4_000_000
_STEP_WORK = 1_000  # the fixed cost of a round of NumPy calls, in rows
_MERGE_TOLERANCE = 1e-14  # so far below TIE that thousands of merges cannot add up to it

_Distribution = tuple[FloatArray, FloatArray]  # ascending sums and their probabilities


def enumerated_tails(urns: Sequence[Urn], observed: float) -> Tails | None:
    """None if there are too many outcomes."""
    parts = _enumerate_distributions(urns)
    if parts is None:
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
        log_rows = log_outcome_count_bound(urn.values, urn.take)
        if log_rows > math.log(_MAX_ENUMERATION_ROWS):
            return None
        work += (math.exp(log_rows) / 4 + _STEP_WORK) * len(set(urn.values))
        if work > _MAX_ENUMERATION_WORK:
            return None
    parts = []
    for urn in urns:
        sums, logs = enumerate_draws(urn.centred(), urn.take)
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
