"""Applies the stopping rule to many simulated runs at once, for power studies."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr, stdtr

from fairtrial.stats import decision, interval
from fairtrial.stats.decision import VERDICTS, BoolArray, MetricEvidence, MetricGoal, PlannedLook, decide_at_look
from fairtrial.stats.interval import AnalysisForm, DifferenceSums, FloatArray, IntArray, TaskMoments
from fairtrial.stats.permutation import TIE_TOLERANCE, log_choose

_MAX_BLOCKS = 1_000  # the transform needs memory for runs × blocks
_MAX_RELABELLINGS = 5_000
_RUNS_PER_CHUNK = 200  # runs relabelled at a time
P_ROUNDING_ERROR = 1e-10  # a bound on the rounding error of `exact_p_values`

_Samples = tuple[FloatArray, FloatArray]  # the control's and the arm's, each shaped (runs, tasks, repeats)


@dataclass(frozen=True, eq=False)
class SimulationResult:
    """The outcome of simulated runs: each verdict's share of them, and each run's figures where it stopped.

    `verdict` holds the verdicts' names. `estimate`, `low` and `high` are the primary goal's, as a ratio if it
    is one; the limits are NaN where there is no interval.
    """

    better: float
    worse: float
    equivalent: float
    inconclusive: float
    mean_size: float
    verdict: NDArray[np.str_]
    size: IntArray
    estimate: FloatArray
    low: FloatArray
    high: FloatArray

    def share(self, verdict: str) -> float:
        """Return the share of the runs that ended with this verdict."""
        return float((self.verdict == verdict).mean())


def simulate_runs(
    goals: Sequence[MetricGoal],
    looks: Sequence[PlannedLook],
    samples: Sequence[_Samples],
    form: AnalysisForm,
    futility: bool,
    *,
    exact: bool,
    seed: int = 0,
) -> SimulationResult:
    """Apply the stopping rule to simulated runs. `samples` holds each goal's control and arm, up to the cap.

    With `exact`, every run ends as `evaluate_looks` would end it with this seed. Without, p may be approximate.
    """
    decision.check_plan(goals, looks)
    goals = [goal.fit_to_looks(len(looks)) for goal in goals]
    samples = [(np.asarray(control, np.float64), np.asarray(arm, np.float64)) for control, arm in samples]
    _check_samples(goals, samples, looks[-1].size, form)
    runs = len(samples[0][0])
    codes, size = np.zeros(runs, dtype=np.int64), np.zeros(runs, dtype=np.int64)
    estimate, low, high = np.zeros((3, runs))
    active, exact_seed = np.arange(runs), seed if exact else None
    for look in looks:
        so_far = np.s_[active, :, : look.size] if form == "within" else np.s_[active, : look.size, :]
        seen = [
            _compute_evidence(goal, (control[so_far], arm[so_far]), form, look.alpha, exact_seed, guard=index > 0)
            for index, (goal, (control, arm)) in enumerate(zip(goals, samples, strict=True))
        ]
        primary, sums = seen[0]
        decided = decide_at_look(goals, [evidence for evidence, _ in seen], look, looks[-1], sums if futility else None)
        codes[active], size[active], low[active], high[active] = decided.verdict, look.size, primary.low, primary.high
        estimate[active] = np.exp(sums.estimate) if goals[0].ratio else sums.estimate
        active = active[~decided.final]
        if not active.size:
            break
    better, worse, equivalent, inconclusive = (np.bincount(codes, minlength=len(VERDICTS)) / runs).tolist()[:4]
    verdict = np.array(VERDICTS)[codes]
    return SimulationResult(
        better, worse, equivalent, inconclusive, float(size.mean()), verdict, size, estimate, low, high
    )


def _check_samples(goals: Sequence[MetricGoal], samples: Sequence[_Samples], cap: int, form: AnalysisForm) -> None:
    if len(samples) != len(goals):
        raise ValueError(f"there are {len(goals)} goals but samples for {len(samples)}")
    shape = samples[0][0].shape
    if len(shape) != 3 or 0 in shape or any(values.shape != shape for pair in samples for values in pair):
        raise ValueError("all samples need the same shape, (runs, tasks, repeats), and must not be empty")
    if shape[2 if form == "within" else 1] != cap:
        raise ValueError(f"samples of shape {shape} do not end at the last look, of size {cap}")
    for goal, pair in zip(goals, samples, strict=True):
        for values in pair:
            if goal.ratio and not (values.min() > 0 and values.max() < np.inf):
                raise ValueError("a ratio needs positive, finite values")
            if not goal.ratio and not (values.min() >= 0 and values.max() <= 1):
                raise ValueError("a score must lie in [0, 1]")
            if goal.pass_fail and not goal.ratio and not ((values == 0) | (values == 1)).all():
                raise ValueError("a pass-or-fail score must be 0 or 1")


def _compute_evidence(
    goal: MetricGoal, pair: _Samples, form: AnalysisForm, alpha: float, seed: int | None, *, guard: bool
) -> tuple[MetricEvidence, DifferenceSums]:
    """Return one goal's interval, significance and sums at one look. Without a seed, p may be approximate."""
    control, arm = pair
    first, second = (np.log(control), np.log(arm)) if goal.ratio else (control, arm)
    moments = TaskMoments.from_values(first), TaskMoments.from_values(second)
    sums = interval.sum_differences(*moments, form)
    is_pass_fail = goal.pass_fail and not goal.ratio and interval.fits_pass_fail_interval(*moments, form)
    if is_pass_fail:
        low, high = interval.pass_fail_interval(*moments, sums, alpha)
    elif goal.ratio:
        low, high = interval.ratio_interval(sums, alpha, widened=goal.widened)
    else:
        low, high = interval.padded_interval(sums, alpha)
    if is_pass_fail or goal.asks != "difference":  # the interval alone decides
        return MetricEvidence(low, high, np.ones(len(arm), dtype=np.bool_)), sums
    above, below = low > goal.no_effect, high < goal.no_effect
    # p matters only once the interval excludes no effect, and for a guard only on the side of a loss.
    loss = above if goal.lower_is_better else below
    needed = np.flatnonzero(loss if guard else above | below)
    significant: BoolArray = np.zeros(len(arm), dtype=np.bool_)
    if needed.size:
        p = exact_p_values(first[needed], second[needed], form)
        unsure = needed if p is None else needed[np.abs(p - alpha) <= P_ROUNDING_ERROR]
        if p is None:
            p = approximate_p(first[needed], second[needed], form)
        significant[needed] = p <= alpha * (1 + P_ROUNDING_ERROR)
        if seed is not None:
            for run in unsure:
                strata = list(zip(control[run].tolist(), arm[run].tolist(), strict=True))
                significant[run] = goal.compare(strata, form, alpha, seed).p <= alpha
    return MetricEvidence(low, high, significant), sums


def exact_p_values(control: FloatArray, arm: FloatArray, form: AnalysisForm) -> FloatArray | None:
    """Return each simulated run's exact permutation p for pass-or-fail results or a tiny design, or else None."""
    _, tasks, repeats = arm.shape
    binary = all(((values == 0) | (values == 1)).all() for values in (control, arm))
    if binary and form == "across" and repeats == 1:
        wins, losses = (arm > control).sum(axis=(1, 2)), (arm < control).sum(axis=(1, 2))
        return np.asarray(np.minimum(1.0, 2 * bdtr(np.minimum(wins, losses), wins + losses, 0.5)))
    if binary and form == "within" and tasks * repeats <= _MAX_BLOCKS:
        return _hypergeometric_p_values(control, arm)
    if form == "across":  # Flipping a sign swaps the two means.
        control, arm, repeats = control.mean(axis=-1, keepdims=True), arm.mean(axis=-1, keepdims=True), 1
    if tasks * log_choose(2 * repeats, repeats) <= math.log(_MAX_RELABELLINGS):
        return _enumerated_p_values(control, arm)
    return None


def approximate_p(control: FloatArray, arm: FloatArray, form: AnalysisForm) -> FloatArray:
    """Return each simulated run's permutation p by Pitman's t approximation, from the statistic's exact variance."""
    _, tasks, repeats = arm.shape
    differences = arm.mean(axis=-1) - control.mean(axis=-1)
    if form == "across":
        variances, freedom, log_ways = differences**2, tasks, math.log(2)
    else:
        variances = np.concatenate([control, arm], axis=-1).var(axis=-1, ddof=1) * 2 / repeats
        freedom, log_ways = tasks * (2 * repeats - 1), float(log_choose(2 * repeats, repeats))
    if freedom < 2:
        return np.ones(len(arm))
    square = differences.sum(axis=-1) ** 2 / np.maximum(variances.sum(axis=-1), TIE_TOLERANCE**2)
    t = np.sqrt(square * (freedom - 1) / np.maximum(freedom - square, TIE_TOLERANCE))
    # No result is rarer than one relabelling of the tasks that vary.
    least = 2 * np.exp(-log_ways * (variances > TIE_TOLERANCE**2).sum(axis=-1))
    return np.asarray(np.minimum(1.0, np.maximum(2 * stdtr(freedom - 1, -t), least)))


def _enumerated_p_values(control: FloatArray, arm: FloatArray) -> FloatArray:
    """Return each run's p by trying every relabelling. Each has its mirror image, so the two tails are alike."""
    runs, tasks, repeats = arm.shape
    positions = range(2 * repeats)
    of_task = [[1 if i in chosen else -1 for i in positions] for chosen in combinations(positions, repeats)]
    weights = np.array(list(product(of_task, repeat=tasks))).reshape(len(of_task) ** tasks, -1).T / repeats
    values = np.concatenate([control, arm], axis=-1).reshape(runs, -1)
    observed = np.abs((arm - control).sum(axis=(1, 2)))[:, None] / repeats
    chunks = [slice(start, start + _RUNS_PER_CHUNK) for start in range(0, runs, _RUNS_PER_CHUNK)]
    tails = [(values[chunk] @ weights >= observed[chunk] - TIE_TOLERANCE).mean(axis=1) for chunk in chunks]
    return np.asarray(np.minimum(1.0, 2 * np.concatenate(tails)))


def _hypergeometric_p_values(control: FloatArray, arm: FloatArray) -> FloatArray:
    """Return each pass-or-fail run's p, by convolving the hypergeometric counts of the arm's passes on each task."""
    runs, tasks, repeats = arm.shape
    points = tasks * repeats + 1
    passes, drawn = np.arange(2 * repeats + 1)[:, None], np.arange(repeats + 1)
    left = np.clip(passes - drawn, 0, repeats)
    logs = log_choose(repeats, drawn) + log_choose(repeats, left) - log_choose(2 * repeats, passes)
    chances = np.where(left == passes - drawn, np.exp(logs), 0.0)
    transforms = np.fft.rfft(chances / chances.sum(axis=1, keepdims=True), points)
    counts = np.zeros((runs, 2 * repeats + 1))
    np.add.at(counts, (np.arange(runs)[:, None], (control + arm).sum(axis=-1).astype(np.int64)), 1)
    totals = np.fft.irfft(np.exp(counts @ np.log(np.where(transforms == 0, 1e-300, transforms))), points)
    # With equal repeats the distribution is symmetric, so the smaller tail ends at the smaller arm's total.
    smaller = np.minimum(control.sum(axis=(1, 2)), arm.sum(axis=(1, 2)))
    return np.asarray(np.clip(2 * (totals * (np.arange(points) <= smaller[:, None])).sum(axis=1), 0.0, 1.0))
