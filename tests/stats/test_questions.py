"""The pass-or-fail interval, one-sided questions, ablation and selection, against worked values."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ndtr

from fairtrial.stats import ablation
from fairtrial.stats.decision import (
    VERDICTS,
    MetricEvidence,
    MetricGoal,
    PlannedLook,
    classify_verdict,
    decide_at_look,
    evaluate_looks,
    plan_looks,
    share_alpha,
)
from fairtrial.stats.paired import compare_scores
from fairtrial.stats.selection import count_survivors, keep_better_half, select_variants
from fairtrial.stats.simulation import simulate_runs


def strata(repeats, *passes):
    return [tuple([1] * count + [0] * (repeats - count) for count in pair) for pair in passes]


def evidence(low, high):
    return MetricEvidence(np.asarray(low), np.asarray(high), np.asarray(False))


@pytest.mark.parametrize(
    ("data", "at_95", "at_90"),
    [
        (strata(10, (0, 8)), (0.3622, 1), (0.4245, 1)),
        (strata(5, (5, 5), (5, 5)), (-0.3445, 0.3445), (-0.2847, 0.2847)),
        (strata(3, (0, 3), (1, 2), (0, 2), (3, 3)), (0.1080, 0.8920), (0.1643, 0.8357)),
    ],
)
def test_the_pass_or_fail_intervals_reference_values(data, at_95, at_90):
    for alpha, expected in ((0.05, at_95), (0.1, at_90)):
        assert compare_scores(data, "within", alpha, 0, pass_fail=True).interval == pytest.approx(expected, abs=1e-4)


def test_across_tasks_the_variance_is_that_of_their_differences():
    # S = 6 of N = 20, V0 = 8 and V = 20 · 6.2/19.
    data = strata(1, *[(0, 1)] * 7, (1, 0), *[(1, 1)] * 12)
    half = 0.5 + 1.959964 * math.sqrt((20 * 6.2 / 19 + 8 + 1) / 2)
    found = compare_scores(data, "across", 0.05, 0, pass_fail=True)
    assert found.interval == pytest.approx(((6 - half) / 20, (6 + half) / 20), abs=1e-6)


@pytest.mark.parametrize(
    ("data", "form"),
    [
        ([([0, 0, 0], [1, 1, 1, 1])], "within"),
        (strata(3, (0, 3)) + strata(4, (0, 4)), "within"),
        (strata(2, (0, 2), (0, 1), (1, 2)), "across"),
    ],
)
def test_other_shapes_keep_the_padded_interval(data, form):
    assert compare_scores(data, form, 0.05, 0, pass_fail=True) == compare_scores(data, form, 0.05, 0)


def test_a_fraction_never_gets_the_pass_or_fail_interval():
    with pytest.raises(ValueError, match="0 or 1"):
        compare_scores([([0, 0.5], [1, 1])], "within", 0.05, 0, pass_fail=True)


@pytest.mark.parametrize("blocks", [3, 8, 20])
def test_the_pass_or_fail_interval_covers_exactly_computed(blocks):
    counts, rates = range(blocks + 1), np.linspace(0, 1, 41)
    found = [
        compare_scores(strata(blocks, pair), "within", 0.05, 0, pass_fail=True).interval
        for pair in itertools.product(counts, counts)
    ]
    low, high = np.array(found).T
    chances = {p: np.array([math.comb(blocks, k) * p**k * (1 - p) ** (blocks - k) for k in counts]) for p in rates}
    misses = [
        np.outer(chances[a], chances[b]).ravel()[(low > b - a + 1e-9) | (high < b - a - 1e-9)].sum()
        for a, b in itertools.product(rates, rates)
    ]
    assert 0.005 < max(misses) <= 0.05


def test_the_pass_or_fail_interval_decides_without_p():
    goal, looks = MetricGoal(False, False, 0.1, pass_fail=True), plan_looks(2, 0.05, sequential=False)
    (step,) = evaluate_looks([goal], looks, lambda _: [strata(2, (0, 2), (0, 2))], "within", 0, False)
    assert (step.verdict, step.contrasts[0].p) == ("better", pytest.approx(2 / 36))


@pytest.mark.parametrize("asks", ["gain", "no-loss"])
def test_the_one_sided_boundaries_reference_values(asks):
    looks = plan_looks(4, share_alpha(0.05, 1, asks), sequential=True)
    assert [look.z for look in looks] == pytest.approx([2.241, 2.001, 1.766], abs=1e-3)


@pytest.mark.parametrize(
    ("low", "high", "gain", "no_loss"),
    [
        (0.01, 0.05, "better", "no-loss"),
        (-0.05, 0.3, "inconclusive", "no-loss"),
        (-0.05, -0.01, "no-gain", "no-loss"),
        (-0.3, 0.05, "no-gain", "inconclusive"),
        (-0.3, -0.01, "no-gain", "worse"),
        (-0.3, 0.3, "inconclusive", "inconclusive"),
        (math.nan, math.nan, "inconclusive", "inconclusive"),
    ],
)
def test_a_one_sided_verdict_is_the_first_that_matches_whichever_way_is_better(low, high, gain, no_loss):
    for ratio, lower_is_better in itertools.product((False, True), repeat=2):
        limits = (-high, -low) if lower_is_better else (low, high)
        seen = evidence(*(np.exp(limits) if ratio else limits))
        goals = (MetricGoal(ratio, lower_is_better, 0.1, asks) for asks in ("gain", "no-loss"))
        assert [VERDICTS[classify_verdict(goal, seen)] for goal in goals] == [gain, no_loss]


@pytest.mark.parametrize(
    ("asks", "primary", "guard", "verdict"),
    [
        ("gain", (0.1, 0.5), (-0.05, 0.2), "better"),
        ("gain", (0.1, 0.5), (-0.2, 0.2), "inconclusive"),
        ("gain", (0.1, 0.5), (-0.4, -0.1), "worse"),
        ("gain", (-0.2, 0.05), (-0.2, 0.2), "no-gain"),
        ("no-loss", (-0.05, 0.2), (-0.2, 0.2), "inconclusive"),
        ("no-loss", (-0.05, 0.2), (-0.05, -0.01), "no-loss"),
    ],
)
def test_only_an_approval_waits_for_a_guard(asks, primary, guard, verdict):
    goals, look = [MetricGoal(False, False, 0.1, each) for each in (asks, "no-loss")], PlannedLook(5, 2, 0.05)
    assert VERDICTS[decide_at_look(goals, [evidence(*primary), evidence(*guard)], look, look, None).verdict] == verdict


@pytest.mark.parametrize("asks", ["difference", "gain", "no-loss"])
@pytest.mark.parametrize("pass_fail", [False, True])
def test_a_simulated_run_ends_as_a_real_one_would(asks, pass_fail):
    rng, goals = np.random.default_rng(1), [MetricGoal(False, False, 0.25, asks, pass_fail)]
    control, arm = ((rng.random((25, 3, 8)) < rng.random((25, 1, 1))) * 1.0 for _ in range(2))
    looks = plan_looks(8, share_alpha(0.05, 1, asks), sequential=True)
    found = simulate_runs(goals, looks, [(control, arm)], "within", False, exact=True)
    assert len(set(found.verdict)) > 2
    for run, (a, b) in enumerate(zip(control, arm, strict=True)):
        last = evaluate_looks(
            goals, looks, lambda n, a=a, b=b: [list(zip(a[:, :n], b[:, :n], strict=True))], "within", 0, False
        )[-1]
        assert (last.verdict, last.look.size) == (found.verdict[run], found.size[run])
        assert last.contrasts[0].interval == pytest.approx((found.low[run], found.high[run]))


@pytest.mark.parametrize(("asks", "untrue"), [("gain", "better"), ("no-loss", "worse")])
def test_many_looks_at_a_few_costs_keep_wrong_verdicts_rare(asks, untrue):
    costs = np.random.default_rng(0).lognormal(0, 0.5, (2, 40_000, 10, 1))
    goals, looks = [MetricGoal(True, True, 1e-9, asks)], plan_looks(10, share_alpha(0.05, 1, asks), sequential=True)
    assert 0.03 < simulate_runs(goals, looks, [tuple(costs)], "across", False, exact=False).share(untrue) <= 0.053
    strata = list(zip(costs[0, 0].tolist(), costs[1, 0].tolist(), strict=True))
    plain = goals[0].compare(strata, "across", looks[-1].alpha, 0).interval
    (alone,) = evaluate_looks(goals, looks[-1:], lambda _: [strata], "across", 0, False)
    first, *_ = evaluate_looks(goals, [looks[-1], looks[-1]._replace(size=11)], lambda _: [strata], "across", 0, False)
    assert first.contrasts[0].interval[0] < plain[0] == alone.contrasts[0].interval[0]


def test_ablations_reference_value():
    signed = np.array([[1.0] * 17 + [-1.0] * 3 + [0.0] * 20])  # S = 14 and ΣD² = 20
    assert ablation.section_z(signed, ratio=False) == pytest.approx([3.019], abs=1e-3)
    assert ablation.section_z(signed, ratio=True) == pytest.approx([14 / 20**0.5])
    found = ablation.estimate_sections(signed, 3.0, ratio=False)
    assert found.estimate == 0.35 and found.low > 0 > ablation.estimate_sections(signed, 3.04, ratio=False).low


def test_a_run_of_small_gains_is_not_enough_since_a_rare_zero_could_undo_it():
    # A constant .9 against passing nine times in ten looks like this in one run of eight.
    assert ablation.estimate_sections(np.full((1, 20), 0.1), 2.3, ratio=False).low < 0
    assert ablation.estimate_sections(np.full((1, 60), 0.1), 2.3, ratio=False).low > 0


def test_a_difference_is_signed_by_the_trial_that_had_the_section():
    first, second, in_first = np.array([4.0, 1.0]), np.array([1.0, 1.0]), np.array([[True, True], [False, True]])
    assert ablation.sign_differences(first, second, in_first, ratio=False).tolist() == [[3, 0], [-3, 0]]
    assert np.exp(ablation.sign_differences(first, second, in_first, ratio=True)[:, 0]) == pytest.approx([4, 0.25])


@given(st.integers(6, 40), st.integers(0, 3), st.integers(0, 40), st.sampled_from([1, -1]), st.booleans())
def test_a_sections_interval_excludes_no_effect_exactly_when_its_z_passes_the_boundary(wins, losses, ties, sign, ratio):
    signed = sign * np.array([[1.0] * wins + [-1.0] * losses + [0.0] * ties])
    (score,) = ablation.section_z(signed, ratio=ratio)
    for z in (score - 0.01, score + 0.01):
        (estimate,), (low,), (high,) = ablation.estimate_sections(signed, z, ratio=ratio)
        assert (low > ratio or high < ratio) == (score > z)
        assert not (low > estimate + 1e-12 or high < estimate - 1e-12)


def test_a_settled_section_keeps_the_figures_of_its_look():
    looks = [PlannedLook(size, 2.5, 2 * ndtr(-2.5)) for size in (2, 4, 6)]
    signed = np.array([[1.0] * 20 + [-1.0] * 40, [0.0] * 60, [1.0, -1.0] * 30, [-1.0] * 60])
    goal = MetricGoal(False, False, 0.2)
    assert ablation.decide_sections(goal, looks, signed[:, :19], 10) is None
    assert ablation.decide_sections(goal, looks, signed[:, :59], 10).settled.tolist() == [True, True, False, True]
    found = ablation.decide_sections(goal, looks, signed, 10)
    assert [ablation.SECTION_VERDICTS[code] for code in found.verdict] == ["helps", "not-found", "not-found", "hurts"]
    assert (found.look.tolist(), found.effects.estimate.tolist()) == ([0, 1, 2, 0], [1, 0, 0, -1])
    cheaper = ablation.decide_sections(MetricGoal(True, True, 0.2), looks, signed, 10)
    assert ablation.SECTION_VERDICTS[cheaper.verdict[3]] == "helps"


def test_halving_keeps_the_better_half_rounded_up_and_breaks_ties_by_rank():
    assert (count_survivors(5), count_survivors(8), count_survivors(1)) == ([5, 3, 2], [8, 4, 2], [])
    totals, running = np.array([9.0, 0.3, 0.1 + 0.2, 0.3, 1.0, 0.0]), np.array([False, *[True] * 5])
    kept = keep_better_half(totals, running, np.array([0, 3, 5, 1, 4, 2]))
    assert np.flatnonzero(kept).tolist() == [1, 3, 4]


def test_a_variant_that_was_dropped_cannot_come_back():
    scores = np.array([[0.0, 9.0], [1.0, 0.0], [2.0, 0.0], [0.5, 0.0]])[None, :, None, :]
    assert select_variants(scores, 1, np.arange(4)).tolist() == [2]
