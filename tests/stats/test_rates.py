"""The interval of one arm's rate. With `-m slow -s`, the whole grid runs and prints its coverage."""

from functools import cache

import numpy as np
import pytest
from scipy.stats import binomtest

from fairtrial.stats.rates import rate_interval


@pytest.mark.parametrize(("passes", "trials"), [(0, 1), (1, 1), (0, 10), (3, 10), (12, 12), (1, 500), (250, 500)])
def test_passes_and_fails_get_the_clopper_pearson_interval(passes, trials):
    exact = binomtest(passes, trials).proportion_ci(0.9, "exact")
    assert rate_interval([[1] * passes + [0] * (trials - passes)], "within", 0.1) == pytest.approx(tuple(exact))


def test_a_steady_score_allows_for_trials_not_seen_at_either_end():
    unseen = 1 - 0.025 ** (1 / 20)
    assert rate_interval([[0.8] * 20], "within", 0.05) == pytest.approx((0.8 * (1 - unseen), 0.8 + 0.2 * unseen))


def test_repeating_a_task_that_never_varies_tells_nothing_of_tasks_like_it():
    once, often = (rate_interval([[1] * n, [0] * n, [0] * n], "across", 0.05) for n in (1, 50))
    assert once == often
    assert rate_interval([[1] * 50, [0] * 50, [0] * 50], "within", 0.05)[1] < 0.42 < 0.9 < often[1]


@pytest.mark.parametrize("by_task", [[], [[]], [[2.0]], [[float("nan")]], [[1], [1, 0]]])
def test_values_that_give_no_rate_are_refused(by_task):
    with pytest.raises(ValueError, match=r"task|score"):
        rate_interval(by_task, "within", 0.05)


def test_any_scores_give_an_interval_around_their_mean():
    rng = np.random.default_rng(0)
    for _ in range(500):
        values = rng.choice([0, 1, 1e-12, 1 - 1e-12, *rng.random(2)], rng.integers(1, 40))
        low, high = rate_interval([values.tolist()], "within", 0.05)
        assert 0 <= low <= values.mean() <= high <= 1 and low < high


# Each gives the tasks' true rates, and the mean of all tasks like them.
TASKS = {
    "even .5": (lambda rng, shape: np.full(shape, 0.5), 0.5),
    "even .05": (lambda rng, shape: np.full(shape, 0.05), 0.05),
    "always or never, .1": (lambda rng, shape: 1.0 * (rng.random(shape) < 0.1), 0.1),
    "always or never, .4": (lambda rng, shape: 1.0 * (rng.random(shape) < 0.4), 0.4),
    "Beta(.4, .4)": (lambda rng, shape: rng.beta(0.4, 0.4, shape), 0.5),
    "Beta(.2, 1.8)": (lambda rng, shape: rng.beta(0.2, 1.8, shape), 0.1),
    ".8, or rarely 0": (lambda rng, shape: 0.8 * (rng.random(shape) < 0.9), 0.72),
}
QUICK = [(1, 10, 1, 300), (5, 3, 5, 300), (10, 10, 1, 300)]
WHOLE = [
    (t, r, c, 4000) for t, r in [(1, 5), (1, 30), (3, 3), (5, 10), (10, 1), (10, 3), (30, 3), (100, 2)] for c in (1, 5)
]


@pytest.mark.parametrize(
    ("tasks", "repeats", "checks", "runs"), [*QUICK, *(pytest.param(*each, marks=pytest.mark.slow) for each in WHOLE)]
)
def test_intervals_cover_the_rate_of_these_tasks_and_of_tasks_like_them(tasks, repeats, checks, runs):
    rng, coverage = np.random.default_rng(0), {"within": [], "across": [], "trials as if independent": []}
    interval = cache(lambda values: rate_interval([values], "within", 0.05))
    for draw, mean in TASKS.values():
        rates = draw(rng, (runs, tasks, 1))
        scores = rng.binomial(checks, rates, (runs, tasks, repeats)) / checks
        within = np.array([interval(tuple(run)) for run in np.sort(scores.reshape(runs, -1)).tolist()])
        across = np.array([rate_interval(run, "across", 0.05) for run in scores.tolist()])
        for found, limits, truth in zip(
            coverage.values(), (within, across, within), (rates.mean(axis=(1, 2)), mean, mean), strict=True
        ):
            found.append(((limits[:, 0] <= truth) & (truth <= limits[:, 1])).mean())
    print(f"\n{tasks} × {repeats}, {checks} checks:", {form: f"{min(found):.3f}" for form, found in coverage.items()})
    assert min(coverage["within"] + coverage["across"]) >= 0.95 - 3 * (0.05 * 0.95 / runs) ** 0.5
