"""What the simulations share: the designs, the kinds of data, and how a run is decided and found wrong."""

import math
import zlib
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fairtrial.stats.decision import BoolArray, MetricGoal, choose_guard_question, plan_looks, share_alpha
from fairtrial.stats.interval import AnalysisForm, FloatArray
from fairtrial.stats.simulation import SimulationResult, simulate_runs

ALPHA = 0.05
ROUNDING = 1e-9
FIXED = [(1, 4), (2, 2), (1, 5), (2, 5), (10, 1), (5, 4), (10, 3), (30, 1), (1, 30)]
SEQUENTIAL = [(1, 10), (2, 5), (2, 15), (5, 10), (4, 30), (10, 30), (20, 1), (50, 1), (100, 1), (200, 1), (500, 1)]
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
    def is_pass_fail(self) -> bool:
        return not self.name.startswith(("fractions", "constant"))

    def swap_arms(self) -> "Data":
        """The same scores with the arm as the control, so that a gain becomes a loss."""
        return Data(self.name, lambda rng, shape: self.draw(rng, shape)[::-1], -self.truth)

    @property
    def goal(self) -> MetricGoal:
        """Wherever it can, the margin sits on the true difference: there *equivalent* is likeliest to be wrong."""
        return MetricGoal(False, False, abs(self.truth) if abs(self.truth) in (0.05, 0.1, 0.2) else 0.1)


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


def by_task(name: str, control: list[float], arm: list[float]) -> Data:
    """Pass rates that repeat over the tasks. Their means are equal if the number of tasks is a multiple of theirs."""

    def draw(rng: np.random.Generator, shape: Shape) -> Pair:
        first, second = (np.resize(each, shape[1])[:, None] for each in (control, arm))
        return (rng.random(shape) < first).astype(np.float64), (rng.random(shape) < second).astype(np.float64)

    return Data(name, draw, 0)


OPPOSED = [
    by_task("eight fall a little, two rise", [1] * 8 + [0.3] * 2, [0.9] * 8 + [0.7] * 2),
    by_task("nine fall a little, one rises", [1] * 9 + [0], [8 / 9] * 9 + [1]),
    by_task("tasks alternate", [0.2, 0.8], [0.8, 0.2]),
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
    alpha = share_alpha(ALPHA, arms * len(goals), goals[0].asks)
    looks = plan_looks(repeats if repeats > 1 else tasks, alpha, sequential=sequential)
    goals = [goals[0], *(replace(guard, asks=choose_guard_question(goals[0].asks)) for guard in goals[1:])]
    # The real p of costs takes 100,000 relabellings a run. Coverage does not depend on it.
    return simulate_runs(goals, looks, samples, form, False, exact=not any(goal.ratio for goal in goals))


def wrong(found: SimulationResult, data: Data) -> BoolArray:
    truth, margin = data.truth, data.goal.margin
    untrue = {"better": truth <= 0, "worse": truth >= 0, "equivalent": abs(truth) >= margin}
    untrue |= {"no-gain": truth >= margin, "no-loss": truth <= -margin}
    return np.isin(found.verdict, [verdict for verdict, is_untrue in untrue.items() if is_untrue])


def coverage(found: SimulationResult, truth: float) -> float:
    return float(((found.low - ROUNDING <= truth) & (truth <= found.high + ROUNDING)).mean())
