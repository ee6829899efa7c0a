"""How often a check gets a wrong reading. With `-m slow -s`, the whole grid runs and prints its rates."""

import numpy as np
import pytest

from fairtrial.analysis.checks import summarise_checks
from fairtrial.analysis.verdicts import compare_arms
from support.check_tables import check, fill, register

ARMS = ("without", "with")


def independent(rng, shape):
    return rng.random(shape) < 0.5


def blocks_drift(rng, shape):
    """Both arms of a block, and all of their checks, share good and bad hours."""
    return rng.random(shape) < rng.beta(0.5, 0.5, (1, *shape[1:3], 1))


def tasks_differ(rng, shape):
    """Each arm has its own rate on each task, and over all tasks like these they are equal."""
    return rng.random(shape) < rng.beta(0.4, 0.4, (*shape[:2], 1, shape[3]))


def skewed(rng, shape):
    """Nine tasks in ten fall from 1 to 8/9, and the tenth rises from 0 to 1."""
    rises = rng.random((shape[1], 1, shape[3])) < 0.1
    return rng.random(shape) < np.stack([np.where(rises, 0, 1), np.where(rises, 1, 8 / 9)])


def on_the_threshold(rng, shape):
    return rng.random(shape) < 0.7


def count_readings(draw, tasks, repeats, checks, scope, stopping, runs):
    """Return the share of runs in which any check helps or hurts, and the share of checks followed anyway."""
    rng, names = np.random.default_rng(0), [str(number) for number in range(checks)]
    registration = register(ARMS, {str(t): [*map(check, names)] for t in range(tasks)}, repeats, scope, stopping)
    differs = followed = 0
    for _ in range(runs):
        data = draw(rng, (2, tasks, repeats, checks)).tolist()
        table = fill(registration, lambda a, t, r, c, data=data: data[ARMS.index(a)][int(t)][r - 1][int(c)])
        readings = [each.reading for each in summarise_checks(table, compare_arms(table))]
        differs += "helps" in readings or "hurts" in readings
        followed += readings.count("followed-anyway") / checks
    return differs / runs, followed / runs


QUICK = [
    (independent, 2, 10, 6, "these-tasks", "fixed", 120),
    (tasks_differ, 6, 10, 2, "similar-tasks", "fixed", 120),
]
WHOLE = [
    (independent, 1, 10, 5, "these-tasks", "fixed", 2000),
    (independent, 10, 3, 10, "these-tasks", "fixed", 2000),
    (blocks_drift, 10, 3, 5, "these-tasks", "fixed", 2000),
    (tasks_differ, 30, 3, 3, "similar-tasks", "fixed", 2000),
    (skewed, 20, 9, 1, "similar-tasks", "fixed", 2000),
    (independent, 5, 10, 5, "these-tasks", "sequential", 2000),
    (independent, 10, 30, 1, "these-tasks", "sequential", 2000),
    (independent, 200, 1, 1, "similar-tasks", "sequential", 2000),
    (on_the_threshold, 5, 10, 2, "these-tasks", "sequential", 2000),
]


@pytest.mark.parametrize("case", [*QUICK, *(pytest.param(each, marks=pytest.mark.slow) for each in WHOLE)])
def test_equal_arms_rarely_have_a_check_that_helps_or_hurts(case):
    differs, followed = count_readings(*case)
    print(f"\n{case[0].__name__} {case[1:]}: helps or hurts {differs:.3f}, followed anyway {followed:.3f}")
    slack = 3 * (0.05 * 0.95 / case[-1]) ** 0.5
    assert differs <= 0.05 + slack
    assert case[0] is skewed or followed <= 0.025 + slack
