"""Runs the calibration grid through the product's own rule. Exits with 1 if any cell misses its bound."""

import argparse
import math
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fairtrial.stats.decision import BoolArray, MetricGoal, plan_looks
from fairtrial.stats.interval import AnalysisForm, FloatArray
from fairtrial.stats.published_rules import apply_noise_floor_rule, apply_pooled_margin_rule
from fairtrial.stats.simulation import SimulationResult, simulate_runs

ALPHA = 0.05
ROUNDING = 1e-9
FIXED = [(1, 4), (2, 2), (1, 5), (2, 5), (10, 1), (5, 4), (10, 3), (30, 1), (1, 30)]
SEQUENTIAL = [(1, 10), (2, 5), (2, 15), (5, 10), (4, 30), (10, 30), (20, 1), (50, 1), (100, 1), (200, 1), (500, 1)]
BESIDE_STUDIES = [(2, 5), (4, 30)]
FAMILIES = [(2, 15), (10, 30), (200, 1)]
SCORE, COST = MetricGoal(False, False, 0.1), MetricGoal(True, True, 0.1)

Shape = tuple[int, int, int]
Draw = Callable[[np.random.Generator, Shape], FloatArray]
Pair = tuple[FloatArray, FloatArray]


class Data(NamedTuple):
    name: str
    draw: Callable[[np.random.Generator, Shape], Pair]
    truth: float

    @property
    def goal(self) -> MetricGoal:
        """Wherever it can, the margin sits on the true difference: there *equivalent* is likeliest to be wrong."""
        return MetricGoal(False, False, self.truth if self.truth in (0.05, 0.1, 0.2) else 0.1)


class Cell(NamedTuple):
    """One measurement. Without a bound it is only shown."""

    table: str
    row: str
    column: str
    case: str
    value: float
    at_least: float | None = None
    at_most: float | None = None

    @property
    def passes(self) -> bool:
        return (self.at_least is None or self.value >= self.at_least) and (
            self.at_most is None or self.value <= self.at_most
        )


def binary(rate: float) -> Draw:
    return lambda rng, shape: (rng.random(shape) < rate).astype(np.float64)


def fraction(mean: float) -> Draw:
    """Ten tests a trial, with correlation .5."""
    return lambda rng, shape: rng.binomial(10, rng.beta(mean, 1 - mean, shape)) / 10


def cost(sigma: float, runaways: float = 0.0, times: float = 1.0) -> Draw:
    return lambda rng, shape: times * rng.lognormal(0, sigma, shape) * np.where(rng.random(shape) < runaways, 10, 1)


def pair(name: str, control: Draw, arm: Draw, truth: float) -> Data:
    return Data(name, lambda rng, shape: (control(rng, shape), arm(rng, shape)), truth)


def rates(control: float, arm: float) -> Data:
    return pair(f"binary {control}/{arm}", binary(control), binary(arm), round(arm - control, 9))


def uneven_tasks(rng: np.random.Generator, shape: Shape) -> Pair:
    rate = rng.beta(0.4, 0.4, (*shape[:2], 1))
    return (rng.random(shape) < rate).astype(np.float64), (rng.random(shape) < rate).astype(np.float64)


SCORES = [
    *(rates(rate, rate) for rate in (0.5, 0.8, 0.95)),
    *(rates(*both) for both in [(0.5, 0.55), (0.5, 0.6), (0.5, 0.7), (0.95, 1), (0.9, 1), (0.8, 1), (0.1, 0.9)]),
    pair("fractions 0.5/0.5", fraction(0.5), fraction(0.5), 0),
    pair("fractions 0.8/0.8", fraction(0.8), fraction(0.8), 0),
    pair("fractions 0.5/0.55", fraction(0.5), fraction(0.55), 0.05),
    pair("constant 0.9/binary 0.9", lambda _, shape: np.full(shape, 0.9), binary(0.9), 0),
    Data("difficulty Beta(.4, .4)", uneven_tasks, 0),
]
COSTS = [
    pair(f"σ {sigma}, runaways {a:.0%}/{b:.0%}", cost(sigma, a), cost(sigma, b), 10 ** (b - a))
    for sigma in (0.5, 1)
    for a, b in [(0, 0), (0.05, 0.05), (0.1, 0.1), (0, 0.05), (0, 0.1)]
]


def generator(*names: object) -> np.random.Generator:
    """A seed for each cell, so that adding a cell changes no other."""
    return np.random.default_rng(zlib.crc32(repr(names).encode()))


def slack(share: float, runs: int) -> float:
    return 3 * math.sqrt(share * (1 - share) / runs)


def run(goals: list[MetricGoal], samples: list[Pair], *, sequential: bool = True, arms: int = 1) -> SimulationResult:
    _, tasks, repeats = samples[0][0].shape
    form: AnalysisForm = "within" if repeats > 1 else "across"
    looks = plan_looks(repeats if repeats > 1 else tasks, ALPHA / (arms * len(goals)), sequential=sequential)
    # The real p of costs takes 100,000 relabellings a run. Coverage does not depend on it.
    return simulate_runs(goals, looks, samples, form, False, exact=not any(goal.ratio for goal in goals))


def wrong(found: SimulationResult, data: Data) -> BoolArray:
    untrue = {"better": data.truth <= 0, "worse": data.truth >= 0, "equivalent": abs(data.truth) >= data.goal.margin}
    return np.isin(found.verdict, [verdict for verdict, is_untrue in untrue.items() if is_untrue])


def coverage(found: SimulationResult, truth: float) -> float:
    return float(((found.low - ROUNDING <= truth) & (truth <= found.high + ROUNDING)).mean())


def studies_rules(control: FloatArray, arm: FloatArray) -> Iterator[tuple[str, float]]:
    """How often each study's rule claims a difference. The floor takes a round's mean score as one value."""
    shares = zip(control.mean(axis=(1, 2)).tolist(), arm.mean(axis=(1, 2)).tolist(), strict=True)
    yield "Pooled margin", float(np.mean([apply_pooled_margin_rule((a, 1), (b, 1), 0.1) != "tie" for a, b in shares]))
    rounds = zip(control.mean(axis=1).tolist(), arm.mean(axis=1).tolist(), strict=True)
    yield (
        "Noise floor",
        float(np.mean([apply_noise_floor_rule(*r).conclusion == "likely_real_difference" for r in rounds])),
    )


def score_cells(runs: int, *, sequential: bool) -> Iterator[Cell]:
    table = "Sequential" if sequential else "Fixed"
    for tasks, repeats in SEQUENTIAL if sequential else FIXED:
        row = f"{tasks} × {repeats}"
        for data in SCORES:
            sample = data.draw(generator(table, row, data.name), (runs, tasks, repeats))
            found = run([data.goal], [sample], sequential=sequential)
            if not sequential:
                yield Cell(table, row, "Coverage", data.name, coverage(found, data.truth), 0.95 - slack(0.95, runs))
                yield Cell(table, row, "Narrowest", data.name, (found.high - found.low).min(), ROUNDING)
            errors = float(wrong(found, data).mean())
            yield Cell(table, row, "Wrong verdicts", data.name, errors, at_most=ALPHA + slack(ALPHA, runs))
            if data.truth == 0 and sequential and (tasks, repeats) in BESIDE_STUDIES:
                for rule, share in [("fairtrial", found.better + found.worse), *studies_rules(*sample)]:
                    yield Cell("Equal means", data.name, f"{rule}, {row}", "", share)


def cost_cells(runs: int) -> Iterator[Cell]:
    for data in COSTS:
        for tasks, repeats in FIXED:
            design = f"{tasks} × {repeats}"
            found = run([COST], [data.draw(generator(design, data.name), (runs, tasks, repeats))], sequential=False)
            yield Cell("Costs", data.name, "Coverage", design, coverage(found, data.truth), 0.93 - slack(0.93, runs))


def efficiency_cells(runs: int) -> Iterator[Cell]:
    for data, most in [(rates(0.5, 0.7), 88), (rates(0.5, 0.9), 40)]:
        found = run([MetricGoal(False, False, 0.2)], [data.draw(generator("efficiency", data.name), (runs, 4, 29))])
        blocks = 4 * found.size
        yield Cell("Efficiency", data.name, "Power", "4 × 29", found.better, 0.8 - slack(0.8, runs))
        most_blocks = most + 3 * blocks.std() / math.sqrt(runs)
        yield Cell("Efficiency", data.name, "Mean blocks", "4 × 29", blocks.mean(), at_most=most_blocks)


def family_cells(runs: int) -> Iterator[Cell]:
    same, gain = rates(0.5, 0.5), rates(0.3, 0.7)
    cheaper = pair("cheaper", cost(0.5), cost(0.5, times=0.6), 0.6)
    level, dearer = pair("level", cost(0.5), cost(0.5), 1), pair("dearer", cost(0.5), cost(0.5, times=1.1), 1.1)
    winner, approval = ["better", "worse"], ["better", "equivalent"]
    guarded = [
        ("Score and score guard, no effects", [SCORE, SCORE], [same, same], winner),
        ("Cost and score guard, no effects", [COST, SCORE], [level, same], winner),
        ("Better score, score guard on its margin", [SCORE, SCORE], [gain, rates(0.5, 0.4)], approval),
        ("Better score, cost guard on its margin", [SCORE, COST], [gain, dearer], approval),
        ("40% cheaper, guard on its margin from 0.5", [COST, SCORE], [cheaper, rates(0.5, 0.4)], approval),
        ("40% cheaper, guard on its margin from 1", [COST, SCORE], [cheaper, rates(1, 0.9)], approval),
    ]
    most = ALPHA + slack(ALPHA, runs)
    for tasks, repeats in FAMILIES:
        design, shape = f"{tasks} × {repeats}", (runs, tasks, repeats)
        for name, goals, datas, untrue in guarded:
            rng = generator(design, name)
            found = run(goals, [data.draw(rng, shape) for data in datas])
            yield Cell("Families", name, design, "", np.isin(found.verdict, untrue).mean(), at_most=most)
        for arms, rate, label in [(2, 0.5, "no effects"), (4, 0.5, "no effects"), (4, 0.7, "all on the margin")]:
            rng, data = generator(design, arms, rate), rates(0.5, rate)
            control = binary(0.5)(rng, shape)
            each = [
                wrong(run([data.goal], [(control, binary(rate)(rng, shape))], arms=arms), data) for _ in range(arms)
            ]
            yield Cell("Families", f"{arms} arms, {label}", design, "", np.any(each, axis=0).mean(), at_most=most)


def show(cells: list[Cell]) -> None:
    """A Markdown table in which each entry is the worst of its cases."""
    columns = list(dict.fromkeys(cell.column for cell in cells))
    print(f"\n| {cells[0].table} | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
    for row in dict.fromkeys(cell.row for cell in cells):
        entries = []
        for column in columns:
            cases = [cell for cell in cells if (cell.row, cell.column) == (row, column)]
            worst = min if cases and cases[0].at_least is not None else max
            entries.append(f"{worst(cell.value for cell in cases):.3f}" if cases else "–")
        print(f"| {row} | {' | '.join(entries)} |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=6_000, help="simulated runs a cell")
    runs = parser.parse_args().runs
    if runs < 1:
        parser.error("--runs must be at least 1")
    scores = [score_cells(runs, sequential=sequential) for sequential in (False, True)]
    checked: list[Cell] = []
    for part in [*scores, efficiency_cells(runs), cost_cells(runs), family_cells(runs)]:
        cells = list(part)
        for table in dict.fromkeys(cell.table for cell in cells):
            show([cell for cell in cells if cell.table == table])
        checked += [cell for cell in cells if (cell.at_least, cell.at_most) != (None, None)]
    failed = [cell for cell in checked if not cell.passes]
    print(f"\n{len(checked) - len(failed)} of {len(checked)} checks pass, with {runs:,} runs a cell.")
    for cell in failed:
        print(f"FAILED: {cell.table}, {cell.row}, {cell.case}: {cell.column} is {cell.value:.4f}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
