"""A quick part of the grid that benchmarks/calibration.py runs in full."""

import numpy as np
import pytest

from fairtrial.stats.decision import MetricGoal, plan_looks
from fairtrial.stats.simulation import simulate_runs

RUNS = 6_000
SLACK = 3 * (0.05 * 0.95 / RUNS) ** 0.5


def run(control, arm, tasks, repeats, *, margin=0.1, sequential=True):
    rng, form = np.random.default_rng(0), "within" if repeats > 1 else "across"
    samples = [tuple((rng.random((RUNS, tasks, repeats)) < rate) * 1.0 for rate in (control, arm))]
    looks = plan_looks(repeats if repeats > 1 else tasks, 0.05, sequential=sequential)
    return simulate_runs([MetricGoal(False, False, margin)], looks, samples, form, False, exact=True)


@pytest.mark.parametrize(("tasks", "repeats"), [(1, 4), (2, 5), (10, 3), (30, 1), (1, 30)])
@pytest.mark.parametrize(("control", "arm"), [(0.5, 0.5), (0.95, 0.95), (0.9, 1), (0.1, 0.9)])
def test_fixed_intervals_cover(control, arm, tasks, repeats):
    found = run(control, arm, tasks, repeats, sequential=False)
    assert ((found.low <= arm - control) & (arm - control <= found.high)).mean() >= 0.95 - SLACK
    assert (found.high > found.low).all()


@pytest.mark.parametrize(("tasks", "repeats"), [(2, 15), (10, 30), (200, 1)])
def test_early_stopping_keeps_wrong_verdicts_rare(tasks, repeats):
    same = run(0.5, 0.5, tasks, repeats)
    assert same.better + same.worse <= 0.05 + SLACK
    on_the_margin = run(0.8, 1, tasks, repeats, margin=0.2)
    assert on_the_margin.equivalent + on_the_margin.worse <= 0.05 + SLACK


def test_early_stopping_saves_trials():
    planned, large = run(0.5, 0.7, 4, 29, margin=0.2), run(0.5, 0.9, 4, 29, margin=0.2)
    assert planned.better >= 0.8 - 3 * (0.8 * 0.2 / RUNS) ** 0.5
    assert 4 * planned.mean_size <= 88
    assert 4 * large.mean_size <= 40
