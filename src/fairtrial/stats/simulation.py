"""The permutation p of many simulated runs at once. Values have shape (runs, tasks, repeats)."""

import math
from itertools import combinations, product

import numpy as np
from scipy.special import bdtr, stdtr

from fairtrial.stats.interval__1_interval import AnalysisForm, FloatArray
from fairtrial.stats.urn import TIE_TOLERANCE, log_choose

_MAX_BLOCKS = 1_000  # the transform needs memory for runs × blocks
_MAX_RELABELLINGS = 5_000
_RUNS_PER_CHUNK = 200  # runs relabelled at a time

P_ROUNDING_ERROR = 1e-10
"""A bound on the rounding error of `exact_p_values`."""


def exact_p_values(control: FloatArray, arm: FloatArray, form: AnalysisForm) -> FloatArray | None:
    """The exact p for pass-or-fail results and for very small designs, or else None."""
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
    """Pitman's t approximation, from the statistic's exact variance under relabelling."""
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
    """Tries every relabelling. Each has its mirror image, so the two tails are alike."""
    runs, tasks, repeats = arm.shape
    places = range(2 * repeats)
    of_task = [[1 if place in chosen else -1 for place in places] for chosen in combinations(places, repeats)]
    weights = np.array(list(product(of_task, repeat=tasks))).reshape(len(of_task) ** tasks, -1).T / repeats
    values = np.concatenate([control, arm], axis=-1).reshape(runs, -1)
    observed = np.abs((arm - control).sum(axis=(1, 2)))[:, None] / repeats
    chunks = [slice(start, start + _RUNS_PER_CHUNK) for start in range(0, runs, _RUNS_PER_CHUNK)]
    tails = [(values[chunk] @ weights >= observed[chunk] - TIE_TOLERANCE).mean(axis=1) for chunk in chunks]
    return np.asarray(np.minimum(1.0, 2 * np.concatenate(tails)))


def _hypergeometric_p_values(control: FloatArray, arm: FloatArray) -> FloatArray:
    """Given each task's passes, the arm's total is a sum of hypergeometric counts: multiply their transforms."""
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
