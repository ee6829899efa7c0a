"""The stopping rule: plans the looks, and at each turns a primary metric and its guards into a verdict."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from fairtrial.stats.interval import check_alpha

_MAX_LOOKS = 10
_INTEGRATION_POINTS = 401  # odd, for Simpson's rule
_INTEGRATION_RANGE = 8.0  # standard deviations below zero that the integral covers


class PlannedLook(NamedTuple):
    """A planned analysis after `size` rounds (tasks in the across form), with its two-sided `alpha` and its `z`."""

    size: int
    z: float
    alpha: float


@lru_cache(maxsize=1024)
def plan_looks(cap: int, alpha: float, *, sequential: bool) -> tuple[PlannedLook, ...]:
    """Plan up to ten looks that spend alpha · t² by the share t of the cap, or one look that spends it all."""
    check_alpha(alpha)
    if cap < 1:
        raise ValueError(f"the cap must be at least 1, not {cap}")
    if not sequential or cap <= 2:
        return (PlannedLook(int(cap), float(-ndtri(alpha / 2)), float(alpha)),)
    sizes = sorted({max(2, -(-k * int(cap) // _MAX_LOOKS)) for k in range(1, _MAX_LOOKS + 1)})
    times = [size / cap for size in sizes]
    found = find_stopping_boundaries(times, [alpha / 2 * time**2 for time in times])
    return tuple(PlannedLook(size, z, float(2 * ndtr(-z))) for size, z in zip(sizes, found, strict=True))


def find_stopping_boundaries(times: Sequence[float], spent: Sequence[float]) -> list[float]:
    """Return the z at each time such that a driftless Brownian motion has crossed by then with chance `spent`."""
    simpson = np.where(np.arange(_INTEGRATION_POINTS) % 2, 4.0, 2.0)
    simpson[[0, -1]] = 1.0
    # The paths that have not crossed yet: where they are, and with what probability.
    points, mass = np.zeros(1), np.ones(1)
    found, time_before, spent_before = [], 0.0, 0.0
    for time, total in zip(times, spent, strict=True):
        root, spread = math.sqrt(time), math.sqrt(time - time_before)
        low, high = -_INTEGRATION_RANGE, 40.0
        for _ in range(45):
            z = (low + high) / 2
            crossing = (mass * ndtr((points - z * root) / spread)).sum()
            low, high = (z, high) if crossing > total - spent_before else (low, z)
        found.append(high)
        grid = np.linspace(-_INTEGRATION_RANGE * root, high * root, _INTEGRATION_POINTS)
        kernel = np.exp(-0.5 * (np.subtract.outer(grid, points) / spread) ** 2) / (spread * math.sqrt(2 * math.pi))
        mass = (kernel * mass).sum(axis=1) * simpson * (grid[1] - grid[0]) / 3
        points, time_before, spent_before = grid, time, total
    return found
