"""Computes confidence intervals for the difference between two arms. Leading array axes are simulated runs.

The arithmetic checks only shapes: `paired` is the entry for real data. NaN fails each argument check.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fairtrial.stats.distributions import normal_critical_value, t_critical_value

AnalysisForm = Literal["within", "across"]
FloatArray = NDArray[np.float64]
IntArray = NDArray[np.int64]

# A standard error of a log ratio below this is rounding error, as when every cost exactly doubles.
NO_SPREAD = 1e-12
MAX_LOG = 700.0  # exp() overflows soon after, and JSON cannot hold infinity


def check_alpha(alpha: float) -> None:
    """Raise ValueError unless the significance level lies strictly between 0 and 1."""
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must lie strictly between 0 and 1, not {alpha}")


def check_share_margin(margin: float) -> None:
    """Raise ValueError unless a margin on a score lies in [0, 1]."""
    if not 0 <= margin <= 1:
        raise ValueError(f"the margin must lie in [0, 1] (10 points is 0.1), not {margin}")


@dataclass(frozen=True)
class TaskMoments:
    """One arm's count, mean and variance on each task. `size` has shape (tasks,) and the others (..., tasks)."""

    size: IntArray
    mean: FloatArray
    variance: FloatArray

    @classmethod
    def from_values(cls, values: ArrayLike) -> "TaskMoments":
        """Return each task's count, mean and variance, from values of shape (..., tasks, repeats)."""
        array = np.asarray(values, dtype=np.float64)
        tasks, repeats = array.shape[-2:]
        mean = array.mean(axis=-1)
        variance = array.var(axis=-1, ddof=1) if repeats > 1 else np.zeros_like(mean)
        return cls(np.full(tasks, repeats, dtype=np.int64), mean, variance)


@dataclass(frozen=True)
class DifferenceSums:
    """The sums behind an interval for arm minus control: n, S (`total`), V (`variance`) and V's degrees of freedom."""

    form: AnalysisForm
    n: int
    total: FloatArray
    variance: FloatArray
    df: FloatArray

    @property
    def estimate(self) -> FloatArray:
        """The mean difference between the arm and the control."""
        return self.total / self.n

    @property
    def variance_padding(self) -> FloatArray:
        if self.form == "within":
            return np.full_like(self.total, 2.0)
        return np.asarray(2 * (1 + np.abs(self.estimate)) ** 2)


def sum_differences(control: TaskMoments, arm: TaskMoments, form: AnalysisForm) -> DifferenceSums:
    """Return the total and variance of arm minus control, with tasks weighing equally.

    A cell is one arm on one task. In the `within` form, r is the size of the smallest cell, and V = r² · Σ s²/size over
    all cells. V has (r − 1)(Σu)²/Σu² degrees of freedom, where u is each cell's s²/size.
    """
    if control.size.shape != arm.size.shape or not control.size.size:
        raise ValueError("both arms need the same tasks, and at least one")
    differences = arm.mean - control.mean
    tasks = differences.shape[-1]
    total = np.asarray(differences.sum(axis=-1))
    if form == "across":
        variance = tasks * differences.var(axis=-1, ddof=1) if tasks > 1 else np.zeros_like(total)
        return DifferenceSums(form, tasks, total, variance, np.full_like(total, tasks - 1))
    if form != "within":
        raise ValueError(f"form must be 'within' or 'across', not {form!r}")

    # A value in the smallest cell moves the estimate most, so that cell sets the size of the unseen block.
    repeats = int(min(control.size.min(), arm.size.min()))
    if repeats < 2:
        raise ValueError("the within-task form needs at least two values of each arm on every task")
    of_control, of_arm = control.variance / control.size, arm.variance / arm.size
    spread = (of_control + of_arm).sum(axis=-1)
    squares = (of_control**2 + of_arm**2).sum(axis=-1)
    # Welch's own df would trust a small cell that happens to look steady.
    df = (repeats - 1) * spread**2 / np.where(squares > 0, squares, np.inf)
    return DifferenceSums(form, tasks * repeats, repeats * total, repeats**2 * spread, df)


def padded_interval(sums: DifferenceSums, alpha: float) -> tuple[FloatArray, FloatArray]:
    """Return confidence limits for a difference of scores in [0, 1], widened for one extreme block not yet seen."""
    if sums.form == "within":
        q = normal_critical_value(alpha / 2)
    elif sums.n > 1:
        q = float(t_critical_value(sums.n - 1, alpha / 2))
    else:
        q = np.inf
    half = 1 + q * np.sqrt(sums.variance + sums.variance_padding)
    return (np.maximum((sums.total - half) / (sums.n + 1), -1.0), np.minimum((sums.total + half) / (sums.n + 1), 1.0))


def fits_pass_fail_interval(control: TaskMoments, arm: TaskMoments, form: AnalysisForm) -> bool:
    """Return whether pass-or-fail results have a shape for which their own interval is calibrated."""
    # With equal counts throughout, its estimate weighs tasks equally, as every other does.
    sizes = {*control.size.tolist(), *arm.size.tolist()}
    return len(sizes) == 1 and (form == "within" or sizes == {1})


def pass_fail_interval(
    control: TaskMoments, arm: TaskMoments, sums: DifferenceSums, alpha: float
) -> tuple[FloatArray, FloatArray]:
    """Return confidence limits for a difference of pass rates, which are tighter than the padded ones.

    Let a task have n blocks, and x passes over both arms. With N = Σn and the look's boundary z:

        V0 = Σ x(2n − x)/(2n − 1)        W = (V + V0 + 1)/2
        c = S + ½                        D = c(1 − c/N) + z²/4
        high(S) = min(1, max(c + z√W, (c + z²/2 + z√D)/(1 + z²/N)) / N)        low(S) = −high(−S)

    V0 is the variance if the arms were equal. The second term is Wilson's limit, and is left out if D < 0.

    For example, two tasks on which both arms pass 5 of 5 give ±.34 at 95%, and ±.28 at 90%. Four tasks of three blocks,
    on which the control passes 0, 1, 0 and 3 and the arm 3, 2, 2 and 3, give [.11, .89] and [.16, .84].
    """
    z, n = normal_critical_value(alpha / 2), control.size
    passes = n * (control.mean + arm.mean)
    variance_if_equal = (passes * (2 * n - passes) / (2 * n - 1)).sum(axis=-1)
    error = np.sqrt((sums.variance + variance_if_equal + 1) / 2)

    def upper_limit(total: FloatArray) -> FloatArray:
        limit = np.maximum(total + 0.5 + z * error, wilson_upper_count(total + 0.5, sums.n, z))
        return np.asarray(np.minimum(limit / sums.n, 1.0))

    return -upper_limit(-sums.total), upper_limit(sums.total)


def wilson_upper_count(count: FloatArray, n: int, z: float) -> FloatArray:
    """Return n times Wilson's upper limit for `count` successes of n, or minus infinity where it has none.

    A mean difference of d needs at least a share d of the blocks to differ, so it cannot vary less than such a count.
    """
    square = count * (1 - count / n) + z**2 / 4
    limit = (count + z**2 / 2 + z * np.sqrt(np.maximum(square, 0))) / (1 + z**2 / n)
    return np.where(square >= 0, limit, -np.inf)


def log_interval(sums: DifferenceSums, alpha: float | FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return t confidence limits for a difference of logs, or NaN where nothing varies."""
    error = np.sqrt(sums.variance) / sums.n
    half = np.where(error > NO_SPREAD, t_critical_value(sums.df, alpha / 2) * error, np.nan)
    return sums.estimate - half, sums.estimate + half


def ratio_interval(sums: DifferenceSums, alpha: float, *, widened: bool = False) -> tuple[FloatArray, FloatArray]:
    """Return confidence limits for a ratio of geometric means, or NaN where nothing varies.

    The limits are exp((S ± q·√V)/n), where q is a t quantile. A one-sided question with several looks is `widened`: its
    alpha is multiplied by df/(df + 2). Without that, ten tasks would give a wrong verdict in 5.8% of runs.
    """
    # A look's boundary is planned for a known variance. With few degrees of freedom, looks err more independently.
    level = alpha * sums.df / (sums.df + 2) if widened else alpha
    low, high = np.exp(np.clip(log_interval(sums, level), -MAX_LOG, MAX_LOG))
    return low, high


def z_score(sums: DifferenceSums, *, padded: bool) -> FloatArray:
    """Return the total difference over its standard error, or NaN where an unpadded variance is 0."""
    error = np.sqrt(sums.variance + sums.variance_padding if padded else sums.variance)
    return np.asarray(sums.total / np.where(error / sums.n > NO_SPREAD, error, np.nan))
