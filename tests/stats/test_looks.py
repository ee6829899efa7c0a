import numpy as np
import pytest
from scipy.special import ndtr, ndtri

from fairtrial.stats.decision import find_stopping_boundaries, plan_looks


def test_t_squared_spending_gives_the_known_boundaries():
    five = plan_looks(5, 0.05, sequential=True)
    assert [look.size for look in five] == [2, 3, 4, 5]
    times = [0.2, 0.4, 0.6, 0.8, 1]
    found = find_stopping_boundaries(times, [0.025 * t**2 for t in times])
    assert found == pytest.approx([3.090, 2.714, 2.473, 2.280, 2.114], abs=0.002)
    ten = plan_looks(100, 0.05, sequential=True)
    assert (ten[0].z, ten[-1].z) == pytest.approx((3.481, 2.174), abs=0.002)


def test_the_integrator_gives_textbook_obrien_fleming_boundaries():
    times = [0.2, 0.4, 0.6, 0.8, 1]
    found = find_stopping_boundaries(times, [2 * ndtr(ndtri(0.0125) / t**0.5) for t in times])
    assert found == pytest.approx([4.877, 3.357, 2.680, 2.290, 2.031], abs=0.002)


def test_uneven_looks_spend_alpha_on_random_walks():
    looks = plan_looks(13, 0.2, sequential=True)
    assert [look.size for look in looks] == [2, 3, 4, 6, 7, 8, 10, 11, 12, 13]
    paths = np.random.default_rng(0).standard_normal((200_000, 13)).cumsum(axis=1)
    crossed = np.zeros(len(paths), dtype=bool)
    for look in looks:
        crossed |= paths[:, look.size - 1] >= look.z * look.size**0.5
        assert crossed.mean() == pytest.approx(0.1 * (look.size / 13) ** 2, abs=0.002)
        assert look.alpha == pytest.approx(2 * ndtr(-look.z))
        assert [type(field) for field in look] == [int, float, float]


@pytest.mark.parametrize(("cap", "sequential"), [(30, False), (2, True), (1, True)])
def test_a_single_look_spends_exactly_alpha(cap, sequential):
    assert plan_looks(cap, 0.05, sequential=sequential) == ((cap, pytest.approx(1.959964), 0.05),)


@pytest.mark.parametrize(("cap", "alpha"), [(0, 0.05), (5, 0), (5, float("nan"))])
def test_impossible_plans_are_refused(cap, alpha):
    with pytest.raises(ValueError, match="must"):
        plan_looks(cap, alpha, sequential=True)
