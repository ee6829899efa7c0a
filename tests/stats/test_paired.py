import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import stdtrit

from fairtrial.stats.paired import compare_ratios, compare_scores
from support.verdicts import score_verdict

FAIL, PASS = [0] * 5, [1] * 5
ACCEPTANCE = [
    ([([1, 0.9], [0.9, 0.9]), ([1, 1], [1, 1])], -0.025, 1, (-0.7757, 0.7357), "inconclusive", 4),
    ([(PASS, PASS)] * 2, 0, 1, (-0.3429, 0.3429), "inconclusive", 10),
    ([(FAIL, PASS)], 1, 2 / 252, (0.2047, 1), "better", 5),
    ([(FAIL, PASS)] * 2, 1, 2 / 63504, (0.5662, 1), "better", 10),
    ([([1, 0, 0, 0, 0], PASS)], 0.8, 12 / 252, (-0.0658, 1), "inconclusive", 5),
]

scores = st.one_of(st.integers(0, 7).map(lambda k: k / 7), st.floats(0, 1))
cells = st.lists(scores, min_size=2, max_size=4)
designs = st.lists(st.tuples(cells, cells), min_size=1, max_size=3)
forms = st.sampled_from(["within", "across"])
quick = settings(max_examples=40, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(("strata", "estimate", "p", "interval", "verdict", "blocks"), ACCEPTANCE)
def test_known_data_give_the_known_estimate_interval_and_p(strata, estimate, p, interval, verdict, blocks):
    contrast = compare_scores(strata, "within", 0.05, 0)
    assert contrast.estimate == pytest.approx(estimate)
    assert contrast.p == pytest.approx(p, rel=1e-10, abs=0)
    assert contrast.interval == pytest.approx(interval, abs=1e-4)
    assert contrast.blocks == blocks
    assert score_verdict(contrast, 0.05, 0.1) == verdict


@pytest.mark.parametrize("strata", [row[0] for row in ACCEPTANCE])
def test_one_or_two_tasks_say_nothing_about_tasks_like_these(strata):
    contrast = compare_scores(strata, "across", 0.05, 0)
    assert contrast.interval == (-1, 1)
    assert score_verdict(contrast, 0.05, 0.1) == "inconclusive"


def test_across_interval_by_hand():
    contrast = compare_scores([([0], [1])] * 8 + [([1], [1])] * 12, "across", 0.05, 0)
    half = 1 + 2.093024 * math.sqrt(20 * 4.8 / 19 + 2 * 1.4**2)
    assert contrast.interval == pytest.approx(((8 - half) / 21, (8 + half) / 21), abs=1e-6)


def test_unequal_repeats_weigh_tasks_equally_and_pad_by_the_smallest_cell():
    contrast = compare_scores([([0, 0], [1, 1, 1]), ([0, 1] * 5, [0, 1] * 4)], "within", 0.05, 0)
    half = 1 + 1.959964 * math.sqrt(4 * (2.5 / 9 / 10 + 2 / 7 / 8) + 2)
    assert (contrast.estimate, contrast.blocks) == (0.5, 10)
    assert contrast.interval == pytest.approx(((2 - half) / 5, 1), abs=1e-6)


@pytest.mark.parametrize("form", ["within", "across"])
def test_ratio_interval_by_hand(form):
    logs = np.random.default_rng(1).normal(size=(4, 2, 3))
    differences, cell = (logs[:, 1] - logs[:, 0]).mean(axis=1), logs.var(axis=2, ddof=1)
    if form == "within":
        half = stdtrit(2 * cell.sum() ** 2 / (cell**2).sum(), 0.975) * math.sqrt(3 * cell.sum()) / 12
    else:
        half = 3.182446 * differences.std(ddof=1) / 2
    contrast = compare_ratios(np.exp(logs).tolist(), form, 0.05, 0)
    assert contrast.estimate == pytest.approx(math.exp(differences.mean()))
    assert contrast.interval == pytest.approx(np.exp(differences.mean() + np.array([-half, half])))


@pytest.mark.parametrize(
    ("strata", "form"),
    [
        ([([0.1] * 3, [0.2] * 3), ([7] * 3, [14] * 3)], "within"),
        ([([cost], [2 * cost]) for cost in (0.1, 0.7, 3, 11, 1234.5)], "across"),
        ([([1, 4], [2, 8])], "across"),
    ],
)
def test_a_ratio_without_spread_has_no_interval(strata, form):
    contrast = compare_ratios(strata, form, 0.05, 0)
    assert contrast.estimate == pytest.approx(2)
    assert contrast.interval is None


def test_a_vast_ratio_interval_stays_finite():
    low, high = compare_ratios([([1], [1]), ([1], [100])], "across", 0.0001, 0).interval
    assert 0 < low < 1e-300 and 1e300 < high < math.inf


@pytest.mark.parametrize(
    ("compare", "strata", "form", "alpha", "seed", "message"),
    [
        (compare_scores, [], "across", 0.05, 0, "no tasks"),
        (compare_scores, [([], [1])], "across", 0.05, 0, "at least one value"),
        (compare_scores, [([1, 0], [1])], "within", 0.05, 0, "at least two values"),
        (compare_scores, [([1], [1])], "between", 0.05, 0, "form must"),
        (compare_scores, [([1], [1])], "across", 5, 0, "alpha"),
        (compare_scores, [([1], [1])], "across", 0.05, -1, "seed"),
        (compare_ratios, [([1e-300], [1e300])], "across", 0.05, 0, "too extreme"),
        *[(compare_scores, [([1], [x])], "across", 0.05, 0, "score") for x in (math.nan, -0.1, 1.1)],
        *[(compare_ratios, [([x], [1])], "across", 0.05, 0, "positive") for x in (math.nan, 0, -1, math.inf)],
    ],
)
def test_what_cannot_be_analysed_is_refused(compare, strata, form, alpha, seed, message):
    with pytest.raises(ValueError, match=message):
        compare(strata, form, alpha, seed)


@quick
@given(designs, forms)
def test_swapping_arms_mirrors_the_result(strata, form):
    one = compare_scores(strata, form, 0.05, 0)
    other = compare_scores([(arm, control) for control, arm in strata], form, 0.05, 0)
    assert other.estimate == pytest.approx(-one.estimate)
    assert other.interval == pytest.approx((-one.interval[1], -one.interval[0]))
    assert other.p == pytest.approx(one.p)


@quick
@given(designs, forms)
def test_the_interval_has_width_and_holds_the_estimate(strata, form):
    contrast = compare_scores(strata, form, 0.05, 0)
    low, high = contrast.interval
    assert -1 <= low <= contrast.estimate <= high <= 1
    assert high - low > 0.1
    assert 0 < contrast.p <= 1


@pytest.mark.parametrize("compare", [compare_scores, compare_ratios])
@pytest.mark.parametrize(("form", "tasks"), [("within", 2), ("within", 20), ("across", 8), ("across", 60)])
def test_order_changes_not_even_the_last_bit(compare, form, tasks):
    rng = np.random.default_rng(2)
    values = rng.random((tasks, 2, 3))
    shuffled = rng.permuted(rng.permutation(values), axis=2)
    assert compare(values.tolist(), form, 0.05, 7) == compare(shuffled.tolist(), form, 0.05, 7)


@pytest.mark.parametrize("repeats", [4, 5, 10, 30])
def test_a_steady_arm_and_an_erratic_one_with_the_same_mean_rarely_differ(repeats):
    wrong = 0
    for passed in range(repeats + 1):
        arm = [1] * passed + [0] * (repeats - passed)
        contrast = compare_scores([([0.9] * repeats, arm)], "within", 0.05, 0)
        if score_verdict(contrast, 0.05, 0.1) in ("better", "worse"):
            wrong += math.comb(repeats, passed) * 0.9**passed * 0.1 ** (repeats - passed)
    assert wrong <= 0.05
