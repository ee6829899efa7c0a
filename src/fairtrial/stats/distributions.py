"""The few functions of distributions that nearly every result needs.

Importing SciPy takes several times as long as computing a usual result. So single values in the usual range come from
the standard library, and SciPy is imported only for the rest. The two agree to about twelve digits.
"""

import math
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike, NDArray

# The range in which `_solve_t_quantile` is used. With more degrees of freedom, its log-gammas would cancel.
_MAX_DF = 1_000
_MIN_TAIL, _MAX_TAIL = 1e-12, 0.4
_MAX_STEPS = 500
_MAX_LOOP = 1_000  # the most elements that are worth a loop in Python


def normal_critical_value(tail: float) -> float:
    """Return the z that a standard normal variate exceeds with chance `tail`."""
    if 0 < tail < 1:
        return -NormalDist().inv_cdf(tail)
    return {0.0: math.inf, 1.0: -math.inf}.get(tail, math.nan)


def t_critical_value(df: ArrayLike, tail: ArrayLike) -> NDArray[np.float64]:
    """Return the value that Student's t exceeds with chance `tail`, element by element, for any real `df`."""
    dfs, tails = np.asarray(df, dtype=np.float64), np.asarray(tail, dtype=np.float64)
    if dfs.ndim == tails.ndim == 0 and 1 <= dfs <= _MAX_DF and _MIN_TAIL <= tails <= _MAX_TAIL:
        return np.asarray(_solve_t_quantile(float(dfs), float(tails)))
    from scipy.special import stdtrit

    return np.asarray(-stdtrit(dfs, tails))


def _solve_t_quantile(df: float, tail: float) -> float:
    """Return the t with this upper tail, by Newton's method on the logs of both."""
    log_beta = math.lgamma(df / 2) + math.lgamma(0.5) - math.lgamma(df / 2 + 0.5)
    t = normal_critical_value(tail)
    for _ in range(_MAX_STEPS):
        square = t * t
        x, rest = df / (df + square), square / (df + square)
        slope = math.exp(-df / 2 * math.log1p(square / df) - log_beta) * math.sqrt(rest)  # the density, times t
        # The tail is half the incomplete beta function of x. Each form of that converges on its own side.
        if x < (df / 2 + 1) / (df / 2 + 2.5):
            found = slope * _beta_continued_fraction(df / 2, 0.5, x) / df
        else:
            found = 0.5 - slope * _beta_continued_fraction(0.5, df / 2, rest)
        step = math.log(found / tail) * found / slope
        t *= math.exp(step)
        if abs(step) < 1e-9:  # the error that is left is about the square of this
            return t
    raise ArithmeticError(f"no t was found for {df} degrees of freedom and a tail of {tail}")


def _beta_continued_fraction(a: float, b: float, x: float) -> float:
    """Return the regularised incomplete beta function over x^a (1 − x)^b / (a B(a, b)), by Lentz's method."""
    numerator, denominator, value = 1.0, 0.0, 1.0
    for n in range(1, _MAX_STEPS):
        m = n // 2
        term = (-(a + m) * (a + b + m) if n % 2 else m * (b - m)) * x / ((a + n - 1) * (a + n))
        numerator, denominator = 1 + term / numerator, 1 / (1 + term * denominator)
        value *= numerator * denominator
        if n % 2 and abs(numerator * denominator - 1) < 1e-15:
            return 1 / value
    raise ArithmeticError(f"the incomplete beta function of {a}, {b} and {x} did not converge")


def log_factorial(n: ArrayLike) -> NDArray[np.float64]:
    """Return the natural log of the factorial of each whole number in `n`, or infinity for a negative one."""
    numbers = np.asarray(n)
    if numbers.size <= _MAX_LOOP and numbers.min(initial=0) >= 0:
        return np.array([math.lgamma(number + 1) for number in numbers.ravel().tolist()]).reshape(numbers.shape)
    from scipy.special import gammaln

    return np.asarray(gammaln(numbers + 1))
