"""One-sided questions and the pass-or-fail interval: their coverage and their wrong verdicts."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fairtrial.stats.decision import MetricGoal, Question
from simulations.common import (
    ALPHA,
    COST,
    FAMILIES,
    FIXED,
    OPPOSED,
    SCORE,
    SCORES,
    SEQUENTIAL,
    Cell,
    Data,
    binary,
    cost,
    coverage,
    generator,
    pair,
    rates,
    run,
    slack,
    wrong,
)

RULES: dict[str, tuple[Question, bool]] = {
    "gain": ("gain", False),
    "no-loss": ("no-loss", False),
    "pass_fail": ("difference", True),
    "gain, pass_fail": ("gain", True),
    "no-loss, pass_fail": ("no-loss", True),
}
OPPOSED_DESIGNS = [(10, 3), (10, 6), (10, 10), (10, 30), (30, 4)]


def measure(runs: int) -> Iterator[Cell]:
    for table, designs, sequential in (("Fixed", FIXED, False), ("Sequential", SEQUENTIAL, True)):
        for design in designs:
            for data in SCORES:
                yield from score_cells(table, design, data, runs, sequential=sequential)
    for design in OPPOSED_DESIGNS:
        for data in (each for suite in OPPOSED for each in (suite, suite.swap_arms())):
            for sequential in (False, True):
                yield from score_cells("Opposed tasks", design, data, runs, sequential=sequential)
    yield from cost_cells(runs)
    yield from guard_cells(runs)
    yield from arm_cells(runs)


def ask(goal: MetricGoal, rule: str) -> MetricGoal:
    asks, pass_fail = RULES[rule]
    return replace(goal, asks=asks, pass_fail=pass_fail and not goal.ratio)


def error_cell(table: str, row: str, column: str, case: str, errors: np.ndarray) -> Cell:
    return Cell(table, row, column, case, float(errors.mean()), at_most=ALPHA + slack(ALPHA, len(errors)))


def score_cells(table: str, design: tuple[int, int], data: Data, runs: int, *, sequential: bool) -> Iterator[Cell]:
    row = "{} × {}".format(*design)
    sample = data.draw(generator("questions", table, row, data.name, sequential), (runs, *design))
    for rule, (asks, pass_fail) in RULES.items():
        if pass_fail and not data.is_pass_fail:
            continue
        # The data have gains on the margin, and no-loss is likeliest to be wrong of a loss there.
        case, seen = (data.swap_arms(), sample[::-1]) if asks == "no-loss" else (data, sample)
        found = run([ask(case.goal, rule)], [seen], sequential=sequential)
        yield error_cell(table, row, rule, data.name, wrong(found, case))
        if asks == "difference" and table == "Fixed":
            yield Cell(table, row, "its coverage", data.name, coverage(found, case.truth), 0.95 - slack(0.95, runs))


def cost_cells(runs: int) -> Iterator[Cell]:
    cases: list[tuple[Question, float, str]] = [
        ("gain", 1, "better"),
        ("gain", 1 / 1.1, "no-gain"),
        ("no-loss", 1.1, "no-loss"),
        ("no-loss", 1, "worse"),
    ]
    for sigma, runaways in ((0.5, 0.0), (0.5, 0.05), (1, 0.1)):
        for design in [(1, 10), (2, 5), (5, 6), (10, 10), (10, 1), (30, 1)]:
            row = f"σ {sigma}, runaways {runaways:.0%}"
            control, arm = (cost(sigma, runaways)(generator(row, design, side), (runs, *design)) for side in "ab")
            for asks, times, untrue in cases:
                found = run([replace(COST, asks=asks)], [(control, arm * times)])
                yield error_cell("One-sided costs", row, asks, f"{design} {untrue}", found.verdict == untrue)


def guard_cells(runs: int) -> Iterator[Cell]:
    same, loss, gain = rates(0.5, 0.5), rates(0.5, 0.4), rates(0.5, 0.6)
    costs = {times: pair("cost", cost(0.5), cost(0.5, times=times), times) for times in (0.6, 1 / 1.1, 1, 1.1)}
    # Wherever it can, each metric sits where one of its verdicts is likeliest to be wrong.
    cases = [
        ("No effects", [SCORE, SCORE], [same, same], ["better", "worse"]),
        ("No effects, deciding on cost", [COST, SCORE], [costs[1], same], ["better", "worse"]),
        ("Gain on the margin, no loss on the guard", [SCORE, SCORE], [gain, same], ["no-gain", "worse"]),
        ("The same, deciding on cost", [COST, SCORE], [costs[1 / 1.1], same], ["no-gain", "worse"]),
        ("Gain and guard on their margins", [SCORE, COST], [gain, costs[1.1]], ["no-gain", "better", "no-loss"]),
        ("40% cheaper, guard on its margin", [COST, SCORE], [costs[0.6], loss], ["better", "no-loss", "no-gain"]),
        ("The same, from a score of 1", [COST, SCORE], [costs[0.6], rates(1, 0.9)], ["better", "no-loss", "no-gain"]),
    ]
    for design in FAMILIES:
        for name, goals, datas, untrue in cases:
            rng = generator("guards", design, name)
            samples = [data.draw(rng, (runs, *design)) for data in datas]
            for rule in RULES:
                found = run([ask(goal, rule) for goal in goals], samples)
                # Equivalence is true only where neither metric has an effect.
                also = [] if name.startswith("No effects") else ["equivalent"]
                yield error_cell("Guards and arms", name, rule, str(design), np.isin(found.verdict, untrue + also))


def arm_cells(runs: int) -> Iterator[Cell]:
    for design in FAMILIES:
        for name, rate in (("no effects", 0.5), ("gains on the margin", 0.7), ("losses on the margin", 0.3)):
            rng, data, errors = generator("arms", design, rate), rates(0.5, rate), dict.fromkeys(RULES, False)
            control = binary(0.5)(rng, (runs, *design))
            for _ in range(4):
                sample = control, binary(rate)(rng, (runs, *design))
                errors = {
                    rule: errors[rule] | wrong(run([ask(data.goal, rule)], [sample], arms=4), data) for rule in RULES
                }
            for rule in RULES:
                yield error_cell("Guards and arms", f"4 arms, {name}", rule, str(design), errors[rule])
