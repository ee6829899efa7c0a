"""The two-sided permutation p, by the most exact method that fits."""

import math
from collections import Counter
from collections.abc import Sequence

from fairtrial.stats.exact_tails import enumerated_tails
from fairtrial.stats.exact_tails__1_lattice import lattice_tails
from fairtrial.stats.interval__1_interval import AnalysisForm
from fairtrial.stats.monte_carlo import sampled_tails
from fairtrial.stats.urn import Urn

SMALLEST_P = 1e-300
"""Anything smaller is reported as this bound, since a float would soon round it to zero."""

SortedStratum = tuple[tuple[float, ...], tuple[float, ...]]


def permutation_p(tasks: Sequence[SortedStratum], differences: Sequence[float], form: AnalysisForm, seed: int) -> float:
    """`differences` holds each task's arm mean minus its control mean."""
    observed = math.fsum(differences)
    if observed < 0:  # Face one way, so that swapping the arms gives the same Monte Carlo draws.
        observed, tasks = -observed, [(arm, control) for control, arm in tasks]
    draws: Counter[tuple[tuple[float, ...], int]]
    if form == "across":
        draws = Counter(((0.0, abs(difference)), 1) for difference in differences)
    else:
        draws = Counter(_to_urn_draw(control, arm) for control, arm in tasks)
    urns = sorted(Urn(values, take, n) for (values, take), n in draws.items() if values[0] != values[-1])
    if not urns:
        return 1.0
    tails = lattice_tails(urns, observed) or enumerated_tails(urns, observed) or sampled_tails(urns, observed, seed)
    # Rounding drops float noise, which would decide p <= alpha when the two are equal.
    return min(1.0, max(SMALLEST_P, float(f"{2 * min(tails):.12g}")))


def _to_urn_draw(control: tuple[float, ...], arm: tuple[float, ...]) -> tuple[tuple[float, ...], int]:
    """Relabel by drawing the smaller cell. What the control gains, the difference loses."""
    if len(arm) <= len(control):
        return tuple(sorted(control + arm)), len(arm)
    return tuple(sorted(-value for value in control + arm)), len(control)
