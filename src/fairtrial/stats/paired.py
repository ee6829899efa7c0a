"""Compares two arms that ran the same tasks, giving an estimate, an interval and a permutation p."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairtrial.stats import interval
from fairtrial.stats.interval import AnalysisForm, DifferenceSums, TaskMoments, check_alpha, sum_differences
from fairtrial.stats.monte_carlo import sampled_tails
from fairtrial.stats.permutation import Urn, enumerated_tails, lattice_tails, round_p

Stratum = tuple[Sequence[float], Sequence[float]]  # one task: the control's values, then the arm's
_SortedStratum = tuple[tuple[float, ...], tuple[float, ...]]


@dataclass(frozen=True)
class Contrast:
    """The estimate, interval and p of an arm against the control. `blocks` counts complete pairs of trials."""

    estimate: float
    interval: tuple[float, float] | None
    p: float
    blocks: int
    is_pass_fail: bool = False  # whether the interval is the tighter one for pass or fail


def compare_scores(
    strata: Sequence[Stratum], form: AnalysisForm, alpha: float, seed: int, *, pass_fail: bool = False
) -> Contrast:
    """Compare scores in [0, 1] as arm minus control, with an interval at level 1 − alpha.

    It is the padded interval, unless `pass_fail` declares the scores to be 0 or 1 and their counts allow a tighter one.
    """
    check_alpha(alpha)
    for value in _flatten_values(strata):
        if not (value in (0, 1) if pass_fail else 0 <= value <= 1):
            raise ValueError(f"a score must {'be 0 or 1' if pass_fail else 'lie in [0, 1]'}, not {value}")
    sums, p, blocks = _compute_sums_and_p(strata, form, seed)
    low, high = interval.padded_interval(sums, alpha)
    if pass_fail:
        control, arm = (_task_moments(cells) for cells in zip(*_sort_strata(strata), strict=True))
        if pass_fail := interval.fits_pass_fail_interval(control, arm, form):
            low, high = interval.pass_fail_interval(control, arm, sums, alpha)
    return Contrast(float(sums.estimate), (float(low), float(high)), p, blocks, pass_fail)


def compare_ratios(
    strata: Sequence[Stratum], form: AnalysisForm, alpha: float, seed: int, *, widened: bool = False
) -> Contrast:
    """Compare positive values as the arm's geometric mean over the control's, with no interval if nothing varies."""
    check_alpha(alpha)
    for value in _flatten_values(strata):
        if not 0 < value < math.inf:
            raise ValueError(f"a ratio needs positive, finite values, not {value}")
    sums, p, blocks = _compute_sums_and_p(_take_logs(strata), form, seed)
    if abs(sums.estimate) > interval.MAX_LOG:
        raise ValueError("the ratio is too extreme to represent")
    low, high = interval.ratio_interval(sums, alpha, widened=widened)
    bounds = None if math.isnan(low) else (float(low), float(high))
    return Contrast(math.exp(sums.estimate), bounds, p, blocks)


def sum_strata_differences(strata: Sequence[Stratum], form: AnalysisForm, *, logs: bool) -> DifferenceSums:
    """Return the total and variance of arm minus control, for strata that a comparison has already accepted."""
    tasks = _sort_strata(_take_logs(strata) if logs else strata)
    return sum_differences(_task_moments([a for a, _ in tasks]), _task_moments([b for _, b in tasks]), form)


def _take_logs(strata: Sequence[Stratum]) -> list[Stratum]:
    return [(tuple(map(math.log, control)), tuple(map(math.log, arm))) for control, arm in strata]


def _sort_strata(strata: Sequence[Stratum]) -> list[_SortedStratum]:
    """Put strata in one canonical order, so that not even the last bit depends on the order given."""
    return sorted((tuple(sorted(map(float, a))), tuple(sorted(map(float, b)))) for a, b in strata)


def _flatten_values(strata: Sequence[Stratum]) -> list[float]:
    if len(strata) == 0:
        raise ValueError("there are no tasks to compare")
    if any(len(control) == 0 or len(arm) == 0 for control, arm in strata):
        raise ValueError("every task needs at least one value of each arm")
    return [value for control, arm in strata for value in (*control, *arm)]


def _compute_sums_and_p(strata: Sequence[Stratum], form: AnalysisForm, seed: int) -> tuple[DifferenceSums, float, int]:
    if seed < 0:  # NumPy would object only when the data happen to need Monte Carlo
        raise ValueError(f"the seed must not be negative, not {seed}")
    tasks = _sort_strata(strata)
    control, arm = _task_moments([a for a, _ in tasks]), _task_moments([b for _, b in tasks])
    sums = sum_differences(control, arm, form)
    p = _permutation_p(tasks, (arm.mean - control.mean).tolist(), form, seed)
    return sums, p, int(np.minimum(control.size, arm.size).sum())


def _task_moments(cells: Sequence[Sequence[float]]) -> TaskMoments:
    size = np.array([len(cell) for cell in cells], dtype=np.int64)
    # A constant cell's mean is its value, where sum / size could be off in the last bit.
    mean = np.array([cell[0] if cell[0] == cell[-1] else math.fsum(cell) / len(cell) for cell in cells])
    deviations = np.array([value for cell in cells for value in cell]) - np.repeat(mean, size)
    return TaskMoments(size, mean, np.add.reduceat(deviations**2, size.cumsum() - size) / np.maximum(size - 1, 1))


def _permutation_p(tasks: list[_SortedStratum], differences: list[float], form: AnalysisForm, seed: int) -> float:
    """Return the two-sided p by the most exact method that fits. `differences` are arm minus control, by task."""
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
    return round_p(2 * min(tails))


def _to_urn_draw(control: tuple[float, ...], arm: tuple[float, ...]) -> tuple[tuple[float, ...], int]:
    """Return a task's pooled values and the size of its smaller cell, negating them if that is the control's."""
    if len(arm) <= len(control):
        return tuple(sorted(control + arm)), len(arm)
    return tuple(sorted(-value for value in control + arm)), len(control)


def adjust_holm(ps: Sequence[float]) -> list[float]:
    """Return p-values adjusted for multiple comparisons by Holm's step-down method, in the order given."""
    for p in ps:
        if not 0 <= p <= 1:
            raise ValueError(f"a p-value must lie in [0, 1], not {p}")
    adjusted = [0.0] * len(ps)
    highest = 0.0
    for rank, index in enumerate(sorted(range(len(ps)), key=lambda index: ps[index])):
        highest = max(highest, min(1.0, (len(ps) - rank) * float(ps[index])))
        adjusted[index] = highest
    return adjusted
