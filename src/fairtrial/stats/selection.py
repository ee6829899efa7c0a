"""Chooses the best of several variants by halving. Leading array axes are simulated runs."""

import math

import numpy as np

from fairtrial.stats.decision import BoolArray
from fairtrial.stats.interval import FloatArray, IntArray

_TIE_DECIMALS = 9  # totals that differ only by rounding are tied


def count_survivors(variants: int) -> list[int]:
    """Return how many variants run in each halving, such as [5, 3, 2] for five. One variant needs none."""
    return [variants, *count_survivors(math.ceil(variants / 2))] if variants > 1 else []


def keep_better_half(totals: FloatArray, running: BoolArray, tie_ranks: IntArray) -> BoolArray:
    """Return which of the `running` variants go on: the half, rounded up, with the highest totals.

    Of tied variants, those with the lowest of the seeded `tie_ranks` go on. Variants are the last axis.
    """
    scores = np.where(running, totals.round(_TIE_DECIMALS), -np.inf)
    order = np.lexsort((np.broadcast_to(tie_ranks, scores.shape), -scores))
    return np.asarray(order.argsort(axis=-1) < (running.sum(axis=-1, keepdims=True) + 1) // 2)


def select_variants(scores: FloatArray, rounds: int, tie_ranks: IntArray) -> IntArray:
    """Return the survivor of each simulated run, from scores shaped (runs, variants, tasks, rounds of all halvings)."""
    running = np.ones(scores.shape[:2], dtype=np.bool_)
    for halving in range(1, len(count_survivors(scores.shape[1])) + 1):
        running = keep_better_half(scores[..., : halving * rounds].sum(axis=(2, 3)), running, tie_ranks)
    return np.asarray(running.argmax(axis=-1))
