"""Computes a confidence interval for one arm's mean score or pass rate."""

import math
from collections.abc import Sequence
from statistics import fmean

from fairtrial.stats.interval import AnalysisForm, check_alpha


def rate_interval(by_task: Sequence[Sequence[float]], form: AnalysisForm, alpha: float) -> tuple[float, float]:
    """Return confidence limits for the mean of scores in [0, 1], given task by task.

    In the `within` form each trial is one observation, so every task needs the same number. In the `across` form each
    task is one, however often it was repeated. For pass-or-fail observations, this is the Clopper-Pearson interval.
    """
    check_alpha(alpha)
    if not by_task or not all(by_task):
        raise ValueError("there must be a task, and every task needs a value")
    if not all(0 <= value <= 1 for values in by_task for value in values):
        raise ValueError("a score must lie in [0, 1]")
    if form == "across":
        observations = [fmean(values) for values in by_task]
    elif len(set(map(len, by_task))) == 1:
        observations = [value for values in by_task for value in values]
    else:
        raise ValueError("the within-task form needs as many values on every task")
    return _lower_limit(observations, alpha / 2), 1 - _lower_limit([1 - value for value in observations], alpha / 2)


def _lower_limit(observations: Sequence[float], tail: float) -> float:
    """Return a low quantile of the mean of the observations and one unseen 0, under uniformly random weights.

    That mean lies between 0 and the largest observation. It is taken to follow the beta distribution on that range
    which has its mean and variance, as it does exactly if every observation is at an end of the range.
    """
    from scipy.special import betaincinv

    if (largest := max(observations)) == 0:
        return 0.0
    shares = [0.0, *(value / largest for value in observations)]
    mean = fmean(shares)
    variance = math.fsum((share - mean) ** 2 for share in shares) / (len(shares) * (len(shares) + 1))
    size = mean * (1 - mean) / variance - 1
    return largest * float(betaincinv(mean * size, (1 - mean) * size, tail))
