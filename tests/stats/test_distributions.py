"""The functions that stand in for SciPy's must agree with them."""

import math

import numpy as np
import pytest
from scipy.special import gammaln, ndtri, stdtr, stdtrit

from fairtrial.stats.distributions import log_factorial, normal_critical_value, t_critical_value

TAILS = [*np.geomspace(1e-12, 0.4, 40), 0.025, 0.05]


@pytest.mark.parametrize("df", [1, 1.01, 1.5, 2, 3, 4.7, 9, 30, 59.25, 400, 1000])
def test_a_t_critical_value_leaves_its_tail(df):
    # Older releases of SciPy invert this to only about eight digits.
    assert [stdtr(df, -t_critical_value(df, tail)) for tail in TAILS] == pytest.approx(TAILS, rel=1e-10, abs=0)


@pytest.mark.parametrize(
    ("df", "tail"), [(0, 0.025), (0.5, 0.025), (math.nan, 0.025), (1e6, 0.025), (5, 0), (5, 1e-40), (5, 0.5), (5, 0.9)]
)
def test_an_unusual_t_critical_value_is_scipys(df, tail):
    np.testing.assert_equal(float(t_critical_value(df, tail)), -stdtrit(df, tail))


def test_t_critical_values_of_many_runs_are_those_of_each():
    dfs = [2.0, 7.5, 40.0]
    assert list(t_critical_value(dfs, 0.01)) == pytest.approx([float(t_critical_value(df, 0.01)) for df in dfs])


def test_a_normal_critical_value_is_scipys():
    tails = [0, 1e-300, *TAILS, 0.5, 0.9, 1, math.nan]
    np.testing.assert_allclose([normal_critical_value(tail) for tail in tails], -ndtri(tails), rtol=1e-14)


@pytest.mark.parametrize("n", [0, 5, 100_000, [[0, 1], [2, 170]], [3, -1], range(2000), []])
def test_a_log_factorial_is_scipys(n):
    np.testing.assert_allclose(log_factorial(n), gammaln(np.add(n, 1)), rtol=1e-14, strict=True)
