"""The rule of `decision.walk`, applied to many simulated runs at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fairtrial.stats.decision import VERDICTS, BoolArray, MetricEvidence, MetricGoal
from fairtrial.stats.decision__1_decision import check_plan, decide_at_look
from fairtrial.stats.interval__1_interval import (
    AnalysisForm,
    DifferenceSums,
    FloatArray,
    TaskMoments,
    padded_interval,
    ratio_interval,
    sum_differences,
)
from fairtrial.stats.looks import PlannedLook
from fairtrial.stats.paired__1_paired import compare_ratios, compare_scores
from fairtrial.stats.simulation import P_ROUNDING_ERROR, approximate_p, exact_p_values


@dataclass(frozen=True, eq=False)
class SimulationResult:
    """Each verdict's share of the runs, and then each run at the look where it stopped.

    `verdict` holds the verdicts' names. `estimate`, `low` and `high` are the primary goal's, as a ratio if it
    is one; the limits are NaN where there is no interval.
    """

    better: float
    worse: float
    equivalent: float
    inconclusive: float
    mean_size: float
    verdict: NDArray[np.str_]
    size: NDArray[np.int64]
    estimate: FloatArray
    low: FloatArray
    high: FloatArray


def simulate_runs(
    goals: Sequence[MetricGoal],
    looks: Sequence[PlannedLook],
    samples: Sequence[tuple[FloatArray, FloatArray]],
    form: AnalysisForm,
    futility: bool,
    *,
    exact: bool,
    seed: int = 0,
) -> SimulationResult:
    """`samples` holds each goal's control and arm, shaped (runs, tasks, repeats) at the cap.

    With `exact`, every run ends as `walk` would end it with this seed. Without, p may be approximate.
    """
    check_plan(goals, looks)
    samples = [(np.asarray(control, np.float64), np.asarray(arm, np.float64)) for control, arm in samples]
    _check_samples(goals, samples, looks[-1].size, form)
    runs = len(samples[0][0])
    codes, size = np.zeros(runs, dtype=np.int64), np.zeros(runs, dtype=np.int64)
    estimate, low, high = np.zeros((3, runs))
    going = np.arange(runs)
    for look in looks:
        so_far = np.s_[going, :, : look.size] if form == "within" else np.s_[going, : look.size, :]
        seen = [
            _compute_evidence(
                goal, control[so_far], arm[so_far], form, look.alpha, seed if exact else None, guard=index > 0
            )
            for index, (goal, (control, arm)) in enumerate(zip(goals, samples, strict=True))
        ]
        primary, sums = seen[0]
        ruling = decide_at_look(goals, [evidence for evidence, _ in seen], look, looks[-1], sums if futility else None)
        codes[going], size[going], low[going], high[going] = ruling.verdict, look.size, primary.low, primary.high
        estimate[going] = np.exp(sums.estimate) if goals[0].ratio else sums.estimate
        going = going[~ruling.final]
        if not going.size:
            break
    better, worse, equivalent, inconclusive = (np.bincount(codes, minlength=len(VERDICTS)) / runs).tolist()
    verdict = np.array(VERDICTS)[codes]
    return SimulationResult(
        better, worse, equivalent, inconclusive, float(size.mean()), verdict, size, estimate, low, high
    )


def _check_samples(
    goals: Sequence[MetricGoal], samples: Sequence[tuple[FloatArray, FloatArray]], cap: int, form: AnalysisForm
) -> None:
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


def _compute_evidence(
    goal: MetricGoal,
    control: FloatArray,
    arm: FloatArray,
    form: AnalysisForm,
    alpha: float,
    seed: int | None,
    *,
    guard: bool,
) -> tuple[MetricEvidence, DifferenceSums]:
    """One goal at one look. Without a seed, p may be approximate."""
    first, second = (np.log(control), np.log(arm)) if goal.ratio else (control, arm)
    sums = sum_differences(TaskMoments.from_values(first), TaskMoments.from_values(second), form)
    low, high = (ratio_interval if goal.ratio else padded_interval)(sums, alpha)
    above, below = low > goal.no_effect, high < goal.no_effect
    # p matters only once the interval excludes no effect, and for a guard only on the side of a loss.
    needed = np.flatnonzero((above if goal.lower_is_better else below) if guard else above | below)
    significant: BoolArray = np.zeros(len(arm), dtype=np.bool_)
    if needed.size:
        p = exact_p_values(first[needed], second[needed], form)
        unsure = needed if p is None else needed[np.abs(p - alpha) <= P_ROUNDING_ERROR]
        if p is None:
            p = approximate_p(first[needed], second[needed], form)
        significant[needed] = p <= alpha * (1 + P_ROUNDING_ERROR)
        if seed is not None:
            compare = compare_ratios if goal.ratio else compare_scores
            for run in unsure:
                strata = list(zip(control[run].tolist(), arm[run].tolist(), strict=True))
                significant[run] = compare(strata, form, alpha, seed).p <= alpha
    return MetricEvidence(low, high, significant), sums
