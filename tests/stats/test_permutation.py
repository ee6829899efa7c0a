import math
from fractions import Fraction
from itertools import combinations, product

import numpy as np
import pytest
from scipy.special import ndtr

from fairtrial.stats import monte_carlo, paired, permutation
from fairtrial.stats.paired import compare_ratios, compare_scores


def p_of(strata, form="within", seed=0):
    return compare_scores(strata, form, 0.05, seed).p


def brute_force(strata, form):
    differences = [np.mean(arm) - np.mean(control) for control, arm in strata]
    if form == "across":
        options = [(d, -d) for d in differences]
    else:
        options = [
            [sum(b) / len(arm) - (sum(control + arm) - sum(b)) / len(control) for b in subsets]
            for control, arm in strata
            for subsets in [combinations(control + arm, len(arm))]
        ]
    shifts = np.array([sum(choice) for choice in product(*options)]) - sum(differences)
    return min(1, 2 * min(np.mean(shifts >= -1e-9), np.mean(shifts <= 1e-9)))


@pytest.fixture
def only(monkeypatch):
    """Leave one method of finding the tails, so that a test cannot pass by falling back."""

    def keep(method):
        for name in {"lattice_tails", "enumerated_tails", "sampled_tails"} - {method}:
            monkeypatch.setattr(paired, name, lambda *_: None)

    return keep


def near(p):
    """Within four Monte Carlo standard errors."""
    return pytest.approx(p, abs=4 * math.sqrt(p * (2 - p) / monte_carlo.DRAWS) + 2 / monte_carlo.DRAWS)


@pytest.mark.parametrize("form", ["within", "across"])
@pytest.mark.parametrize("method", ["lattice_tails", "enumerated_tails", "sampled_tails"])
def test_each_method_agrees_with_brute_force(only, method, form):
    only(method)
    rng = np.random.default_rng(0)
    for _ in range(10 if method == "sampled_tails" else 40):
        totals = rng.choice([1, 2, 3, 10], size=rng.integers(1, 3 if form == "within" else 9))
        strata = [
            tuple((rng.binomial(total, rate, rng.integers(2, 5)) / total).tolist() for rate in (0.4, 0.6))
            for total in totals
        ]
        strata += strata[:1] if form == "across" or len(strata) == 1 else []
        p = brute_force(strata, form)
        assert p_of(strata, form) == (near(p) if method == "sampled_tails" else pytest.approx(p, rel=1e-9))


@pytest.mark.parametrize(("form", "tasks"), [("within", 2), ("across", 10)])
def test_ratios_are_tested_on_logs(form, tasks):
    logs = np.random.default_rng(1).normal(size=(tasks, 2, 4))
    p = compare_ratios(np.exp(logs).tolist(), form, 0.05, 0).p
    assert p == pytest.approx(brute_force(logs.tolist(), form), rel=1e-9)


@pytest.mark.parametrize("method", ["lattice_tails", "enumerated_tails", "sampled_tails"])
def test_the_lower_tail_can_be_the_smaller_one_above_the_mean(only, method):
    only(method)
    strata = [([0, 0.9, 0.9, 0.9, 1, 1, 1, 1, 1, 1, 1, 1], [0.9, 0.9])]
    assert brute_force(strata, "within") < 1
    assert p_of(strata) == near(brute_force(strata, "within"))


@pytest.mark.parametrize(
    ("strata", "form", "exact"),
    [
        ([([0] * 200, [1] * 200)], "within", Fraction(2, math.comb(400, 200))),
        ([([0] * 5, [1 / total] * 5) for total in range(1, 9)] * 5, "within", Fraction(2, 252**40)),
        ([([0], [1])] * 500 + [([1], [0])] * 2, "across", Fraction(2 * (1 + 502 + 502 * 501 // 2), 2**502)),
        ([([0], [1])] + [([0], [0.0001])] * 300, "across", Fraction(2, 2**301)),
        ([([0], [1 / math.pi])] * 900, "across", Fraction(2, 2**900)),
        ([([0], [1])] * 5000, "across", permutation.SMALLEST_P),
    ],
)
def test_a_tiny_p_keeps_its_digits(strata, form, exact):
    assert p_of(strata, form) == pytest.approx(float(exact), rel=1e-9, abs=0)


def test_convolution_alone_finds_a_tail_far_below_fft_noise(only):
    only("lattice_tails")
    exact = Fraction(2 * sum(math.comb(1000, k) for k in range(101)), 2**1000)
    strata = [([0], [1])] * 900 + [([1], [0])] * 100
    assert p_of(strata, "across") == pytest.approx(float(exact), rel=1e-9, abs=0)


def test_p_equal_to_a_round_level_is_not_pushed_over_it():
    assert p_of([([0] * 3, [1] * 3)]) == 0.1


def test_large_binary_data_are_exact():
    ways = sum(math.comb(2100, k) * math.comb(1900, 2000 - k) for k in range(1080, 1400))
    strata = [([1] * 1020 + [0] * 980, [1] * 1080 + [0] * 920)]
    assert p_of(strata) == pytest.approx(2 * ways / math.comb(4000, 2000), rel=1e-9)


@pytest.mark.parametrize(
    ("form", "tasks", "control", "arm", "total"),
    [("within", 2, 12, 9, 10), ("within", 1, 60, 40, 2), ("within", 2, 4, 60, 10), ("across", 300, 1, 1, 2)],
)
def test_each_way_of_sampling_agrees_with_the_exact_p(only, form, tasks, control, arm, total):
    rng = np.random.default_rng(3)
    strata = [(rng.binomial(total, 0.7, control) / total, rng.binomial(total, 0.75, arm) / total) for _ in range(tasks)]
    exact = p_of(strata, form)
    only("sampled_tails")
    assert p_of(strata, form) == near(exact)


def test_monte_carlo_follows_the_seed_and_not_the_direction():
    strata = np.random.default_rng(4).random((20, 2, 3))
    assert p_of(strata, seed=1) == p_of(strata[:, ::-1], seed=1) != p_of(strata, seed=2)


def test_monte_carlo_never_gives_zero():
    strata = [([0], [value]) for value in np.random.default_rng(5).random(60)]
    assert p_of(strata, "across") == pytest.approx(2 / 100_001)


def test_the_smooth_remainder_has_the_right_variance(monkeypatch):
    monkeypatch.setattr(monte_carlo, "_MAX_WORK", 50)
    control, arm = np.random.default_rng(6).random((2, 5, 400)) * 0.9 + [[[0]], [[0.015]]]
    variance = (np.hstack([control, arm]).var(axis=1, ddof=1) * 2 / 400).sum()
    z = (arm - control).mean(axis=1).sum() / math.sqrt(variance)
    assert p_of(list(zip(control, arm, strict=True))) == near(2 * ndtr(-abs(z)))


@pytest.mark.parametrize("work", [0, 30])
def test_the_smooth_remainder_is_skewed_when_cells_are_unequal(only, monkeypatch, work):
    rng = np.random.default_rng(7)
    values = np.minimum(rng.exponential(20, (6, 60)).round(), 100) / 100
    strata = [(task[:50], np.minimum(task[50:] + 0.06, 1)) for task in values]
    exact = p_of(strata)
    only("sampled_tails")
    monkeypatch.setattr(monte_carlo, "_MAX_WORK", work)
    assert p_of(strata) == near(exact)


def test_outliers_are_relabelled_even_when_most_values_are_not(monkeypatch):
    # All three outliers fall in one arm a quarter of the time, and the jitter halves that.
    monkeypatch.setattr(monte_carlo, "_MAX_WORK", 50)
    jitter = (np.random.default_rng(8).random(1000) * 1e-4).tolist()
    assert p_of([([*jitter, 5e-5, 5e-5, 5e-5], [*jitter, 1, 1, 1])]) == near(0.125)


def test_monte_carlo_gives_the_first_releases_p_whatever_was_compared_before():
    def strata(tasks, power):
        return [([(n * 0.618034) ** 2 % 1], [(n * 0.414214) ** power % 1]) for n in range(1, tasks + 1)]

    # Some tasks are alike, so that other draws follow the coins that comparisons share.
    tables = [strata(61, 2), strata(61, 3), strata(61, 2) + [([0.3], [0.31])] * 40]
    released = [0.762772372276, 0.445295547045, 0.674493255067]
    assert [p_of(table, "across") for table in tables * 2] == released * 2
