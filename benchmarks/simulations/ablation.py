"""Ablation: how often any section gets a wrong verdict, and how often all the sections' intervals cover."""

from collections.abc import Iterator

import numpy as np

from fairtrial.stats.ablation import HELPS, HURTS, SectionDecisions, decide_sections, sign_differences
from fairtrial.stats.decision import MetricGoal, plan_looks
from simulations.common import ALPHA, COST, OPPOSED, ROUNDING, SCORES, Cell, Data, Pair, cost, generator, pair, slack

DESIGNS = [(2, 10), (5, 6), (10, 3), (10, 10), (10, 20), (100, 1)]
SECTIONS = (2, 10)
COSTS = [
    pair(f"cost, σ {sigma}, runaways {runaways:.0%}", cost(sigma, runaways), cost(sigma, runaways, times), times)
    for sigma, runaways, times in [(0.5, 0, 1), (0.5, 0, 0.75), (1, 0.1, 0.75)]
]
_RUNS_AT_A_TIME = 1_000  # which keeps the arrays in the processor's cache


def measure(runs: int) -> Iterator[Cell]:
    for design in DESIGNS:
        row = "{} × {}".format(*design)
        for data in [*SCORES, *COSTS, *(OPPOSED if design[0] == 10 else ())]:
            for sections in SECTIONS:
                errors, covered = count_errors(data, design, sections, runs)
                most, least = ALPHA + slack(ALPHA, runs), 1 - ALPHA - slack(ALPHA, runs)
                yield Cell("Ablation", row, f"Any wrong, of {sections}", data.name, errors, at_most=most)
                yield Cell("Ablation", row, f"All {sections} cover", data.name, covered, least)


def count_errors(data: Data, design: tuple[int, int], sections: int, runs: int) -> tuple[float, float]:
    """Return the shares of runs with any wrong verdict, and with every interval right. One section is the arm."""
    goal, rng = COST if data in COSTS else data.goal, generator("ablation", data.name, design, sections)
    truth = np.array([data.truth, *[goal.no_effect] * (sections - 1)])
    gain = goal.no_effect - truth if goal.lower_is_better else truth
    errors = covered = 0
    for done in range(0, runs, _RUNS_AT_A_TIME):
        shape = (min(_RUNS_AT_A_TIME, runs - done), *design)
        found = ablate(goal, data.draw(rng, shape), data.draw(rng, shape), sections, rng)
        errors += (((found.verdict == HELPS) & (gain <= 0)) | ((found.verdict == HURTS) & (gain >= 0))).any(1).sum()
        covered += (~((found.effects.low > truth + ROUNDING) | (found.effects.high < truth - ROUNDING))).all(1).sum()
    return errors / runs, covered / runs


def ablate(goal: MetricGoal, first: Pair, second: Pair, sections: int, rng: np.random.Generator) -> SectionDecisions:
    """Run ablations in which only the first section matters. A pair is a trial's score without it and with it."""
    runs, tasks, repeats = first[0].shape
    in_first = rng.integers(2, size=(runs, sections, tasks * repeats), dtype=np.bool_)
    without_a, with_a, without_b, with_b = (each.transpose(0, 2, 1).reshape(runs, -1) for each in (*first, *second))
    values = np.where(in_first[:, 0], with_a, without_a), np.where(in_first[:, 0], without_b, with_b)
    stages, blocks_per_stage = (repeats, tasks) if repeats > 1 else (tasks, 1)
    looks = plan_looks(stages, ALPHA / sections, sequential=True)
    found = decide_sections(goal, looks, sign_differences(*values, in_first, ratio=goal.ratio), blocks_per_stage)
    assert found
    return found
