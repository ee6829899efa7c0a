import numpy as np
import pytest

from fairtrial.stats.decision import MetricGoal, evaluate_looks, plan_looks
from fairtrial.stats.paired import compare_scores
from fairtrial.stats.simulation import P_ROUNDING_ERROR, exact_p_values, simulate_runs

SCORE, COST = MetricGoal(False, False, 0.3), MetricGoal(True, True, 0.3)


def draw(kind, rng, shape):
    """Every run has its own true effect, so that all verdicts turn up."""
    effect = rng.uniform(-0.5, 0.5, (shape[0], 1, 1))
    if kind == "cost":
        return rng.lognormal(0, 0.3, shape), rng.lognormal(effect * 1.5, 0.3, shape)
    tests = {"binary": 1, "fraction": 4}[kind]
    return rng.binomial(tests, 0.5, shape) / tests, rng.binomial(tests, 0.5 + effect, shape) / tests


def strata(pair, run, size, form):
    prefix = np.s_[run, :, :size] if form == "within" else np.s_[run, :size]
    return list(zip(pair[0][prefix].tolist(), pair[1][prefix].tolist(), strict=True))


@pytest.mark.parametrize(
    ("kinds", "form", "tasks", "repeats", "futility"),
    [
        (["binary"], "within", 3, 12, False),
        (["fraction"], "within", 2, 8, True),
        (["binary"], "across", 40, 1, True),
        (["binary"], "across", 20, 3, False),
        (["cost"], "across", 9, 2, True),
        (["cost", "binary"], "within", 2, 5, True),
        (["fraction", "cost"], "within", 2, 5, False),
    ],
)
def test_exact_simulation_agrees_with_the_real_rule_run_by_run(kinds, form, tasks, repeats, futility):
    rng, runs = np.random.default_rng(1), 50
    goals = [COST if kind == "cost" else SCORE for kind in kinds]
    samples = [draw(kind, rng, (runs, tasks, repeats)) for kind in kinds]
    looks = plan_looks(repeats if form == "within" else tasks, 0.05, sequential=True)
    found = simulate_runs(goals, looks, samples, form, futility, exact=True)
    assert len(set(found.verdict)) > 1
    for run in range(runs):
        last = evaluate_looks(
            goals, looks, lambda n, run=run: [strata(s, run, n, form) for s in samples], form, 0, futility
        )[-1]
        assert (found.verdict[run], found.size[run]) == (last.verdict, last.look.size)
        contrast = last.contrasts[0]
        numbers = found.estimate[run], found.low[run], found.high[run]
        assert numbers == pytest.approx((contrast.estimate, *contrast.interval))


@pytest.mark.parametrize(
    ("kind", "form", "shape"),
    [
        ("binary", "within", (1, 3)),
        ("binary", "within", (7, 9)),
        ("binary", "across", (30, 1)),
        ("fraction", "within", (2, 3)),
        ("fraction", "across", (9, 3)),
    ],
)
def test_the_batched_exact_p_is_the_permutation_p(kind, form, shape):
    pair = draw(kind, np.random.default_rng(2), (40, *shape))
    real = [compare_scores(strata(pair, run, 99, form), form, 0.05, 0).p for run in range(40)]
    assert exact_p_values(*pair, form) == pytest.approx(real, abs=P_ROUNDING_ERROR)


@pytest.mark.parametrize(
    ("kind", "form", "shape"),
    [("cost", "within", (1, 4)), ("cost", "across", (8, 1)), ("cost", "within", (2, 5)), ("cost", "across", (15, 1))],
)
def test_the_quick_p_rarely_changes_a_verdict(kind, form, shape):
    samples = [draw(kind, np.random.default_rng(3), (300, *shape))]
    looks = plan_looks(max(shape), 0.05, sequential=True)
    quick, exact = (simulate_runs([COST], looks, samples, form, False, exact=flag) for flag in (False, True))
    assert exact.better > 0.05
    assert (quick.verdict != exact.verdict).mean() < 0.05


def test_exact_simulation_does_not_lean_on_the_approximation(monkeypatch):
    samples = [draw("cost", np.random.default_rng(4), (20, 3, 4))]
    arguments = [COST], plan_looks(4, 0.05, sequential=False), samples, "within", False
    monkeypatch.setattr("fairtrial.stats.simulation.approximate_p", lambda control, arm, form: np.ones(len(arm)))
    assert simulate_runs(*arguments, exact=False).better == 0
    assert simulate_runs(*arguments, exact=True).better > 0


@pytest.mark.parametrize(("goal", "value", "repeats"), [(SCORE, 2, 5), (SCORE, np.nan, 5), (COST, 0, 5), (SCORE, 1, 4)])
def test_unfit_samples_are_refused(goal, value, repeats):
    values = np.full((3, 2, repeats), value)
    with pytest.raises(ValueError, match=r"score must|ratio needs|last look"):
        simulate_runs([goal], plan_looks(5, 0.05, sequential=True), [(values, values)], "within", False, exact=False)
