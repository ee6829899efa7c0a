"""The stopping rule: plans the looks, and at each turns a primary metric and its guards into a verdict."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairtrial.stats import interval
from fairtrial.stats.distributions import normal_critical_value
from fairtrial.stats.interval import AnalysisForm, DifferenceSums, FloatArray, IntArray, check_alpha
from fairtrial.stats.paired import Contrast, Stratum, compare_ratios, compare_scores, sum_strata_differences

_MAX_LOOKS = 10
_INTEGRATION_POINTS = 401  # odd, for Simpson's rule
_INTEGRATION_RANGE = 8.0  # standard deviations below zero that the integral covers
_FUTILITY_START = 0.4  # share of the cap
_FUTILE_POWER = 0.1

Question = Literal["difference", "gain", "no-loss"]
Verdict = Literal["better", "worse", "equivalent", "inconclusive", "no-gain", "no-loss"]
BoolArray = NDArray[np.bool_]

VERDICTS: tuple[Verdict, ...] = ("better", "worse", "equivalent", "inconclusive", "no-gain", "no-loss")
BETTER, WORSE, EQUIVALENT, INCONCLUSIVE, NO_GAIN, NO_LOSS = range(6)
# What each question can answer, with the answer that is hoped for first. A broken guard makes any of them "worse".
VERDICTS_BY_QUESTION: dict[Question, tuple[Verdict, ...]] = {
    "difference": ("better", "worse", "equivalent"),
    "gain": ("better", "no-gain"),
    "no-loss": ("no-loss", "worse"),
}
GuardStatus = Literal["held", "broken", "undecided"]
_GUARD_STATUSES: tuple[GuardStatus, ...] = ("held", "broken", "undecided")
_HELD, _BROKEN, _UNDECIDED = range(3)


class PlannedLook(NamedTuple):
    """A planned analysis after `size` rounds (tasks in the across form), with its two-sided `alpha` and its `z`."""

    size: int
    z: float
    alpha: float


def share_alpha(alpha: float, tests: int, asks: Question) -> float:
    """Return the two-sided level of each of the `tests` that share `alpha`, from which their looks are planned.

    A one-sided question shares alpha with its guards too, because a false "no-gain" and a falsely broken guard can
    happen at the same true effects.
    """
    # Whatever the truth, only one of a one-sided question's two verdicts can be wrong, so each may use all of alpha.
    return (alpha if asks == "difference" else 2 * alpha) / tests


@lru_cache(maxsize=1024)
def plan_looks(cap: int, alpha: float, *, sequential: bool) -> tuple[PlannedLook, ...]:
    """Plan up to ten looks that spend alpha · t² by the share t of the cap, or one look that spends it all.

    A round is one block of every task. With a cap of R rounds, look k comes after max(2, ⌈kR/10⌉) of them. The `across`
    form counts tasks instead. A look with the boundary z uses 2(1 − Φ(z)) in place of alpha. For ten equal steps and an
    alpha of .05:

        z      3.481  3.152  2.951  2.794  2.661  2.545  2.441  2.345  2.257  2.174
        alpha  .0005  .0016  .0032  .0052  .0078  .0109  .0147  .0190  .0240  .0297
    """
    check_alpha(alpha)
    if cap < 1:
        raise ValueError(f"the cap must be at least 1, not {cap}")
    if not sequential or cap <= 2:
        return (PlannedLook(int(cap), normal_critical_value(alpha / 2), float(alpha)),)
    from scipy.special import ndtr

    sizes = sorted({max(2, -(-k * int(cap) // _MAX_LOOKS)) for k in range(1, _MAX_LOOKS + 1)})
    times = [size / cap for size in sizes]
    found = find_stopping_boundaries(times, [alpha / 2 * time**2 for time in times])
    return tuple(PlannedLook(size, z, float(2 * ndtr(-z))) for size, z in zip(sizes, found, strict=True))


def find_stopping_boundaries(times: Sequence[float], spent: Sequence[float]) -> list[float]:
    """Return the z at each time such that a driftless Brownian motion has crossed by then with chance `spent`."""
    from scipy.special import ndtr

    simpson = np.where(np.arange(_INTEGRATION_POINTS) % 2, 4.0, 2.0)
    simpson[[0, -1]] = 1.0
    # The paths that have not crossed yet: where they are, and with what probability.
    points, mass = np.zeros(1), np.ones(1)
    found, time_before, spent_before = [], 0.0, 0.0
    for time, total in zip(times, spent, strict=True):
        root, spread = math.sqrt(time), math.sqrt(time - time_before)
        low, high = -_INTEGRATION_RANGE, 40.0
        for _ in range(45):
            z = (low + high) / 2
            crossing = (mass * ndtr((points - z * root) / spread)).sum()
            low, high = (z, high) if crossing > total - spent_before else (low, z)
        found.append(high)
        grid = np.linspace(-_INTEGRATION_RANGE * root, high * root, _INTEGRATION_POINTS)
        kernel = np.exp(-0.5 * (np.subtract.outer(grid, points) / spread) ** 2) / (spread * math.sqrt(2 * math.pi))
        mass = (kernel * mass).sum(axis=1) * simpson * (grid[1] - grid[0]) / 3
        points, time_before, spent_before = grid, time, total
    return found


@dataclass(frozen=True)
class MetricGoal:
    """How one metric is judged: as a ratio or a difference of scores, in which direction, and by what margin.

    Where the deciding metric asks a one-sided question, each guard asks "no-loss".
    """

    ratio: bool
    lower_is_better: bool
    margin: float
    asks: Question = "difference"
    pass_fail: bool = False  # its scores are declared to be 0 or 1
    widened: bool = False  # whether a ratio's interval allows for several looks. `fit_to_looks` sets it

    def __post_init__(self) -> None:
        if not self.ratio:
            interval.check_share_margin(self.margin)
        elif not 0 <= self.margin < math.inf:
            raise ValueError(f"the margin must be finite and not negative, not {self.margin}")

    def fit_to_looks(self, count: int) -> "MetricGoal":
        """Return the goal for a design with this many looks. A one-sided question has no spare alpha, and no p."""
        return replace(self, widened=self.ratio and self.asks != "difference" and count > 1)

    def compare(self, strata: Sequence[Stratum], form: AnalysisForm, alpha: float, seed: int) -> Contrast:
        """Compare an arm with the control on this metric."""
        if self.ratio:
            return compare_ratios(strata, form, alpha, seed, widened=self.widened)
        return compare_scores(strata, form, alpha, seed, pass_fail=self.pass_fail)

    @property
    def no_effect(self) -> float:
        """The estimate at which the arms are equal: 1 for a ratio, and 0 for a difference."""
        return 1.0 if self.ratio else 0.0

    @property
    def equivalence_band(self) -> tuple[float, float]:
        return (1 / (1 + self.margin), 1 + self.margin) if self.ratio else (-self.margin, self.margin)


@dataclass(frozen=True)
class MetricEvidence:
    """One metric at one look, for one run or many: its interval (NaN if there is none) and whether p ≤ alpha.

    `significant` is simply true for the pass-or-fail interval, which decides alone.
    """

    low: FloatArray
    high: FloatArray
    significant: BoolArray

    @classmethod
    def from_contrast(cls, contrast: Contrast, alpha: float) -> "MetricEvidence":
        """Return the evidence in a contrast. `alpha` must be the one that its interval was made with."""
        check_alpha(alpha)
        low, high = contrast.interval or (math.nan, math.nan)
        return cls(np.asarray(low), np.asarray(high), np.asarray(contrast.is_pass_fail or contrast.p <= alpha))


def classify_verdict(goal: MetricGoal, evidence: MetricEvidence) -> IntArray:
    """Return one metric's verdict as an index into `VERDICTS`. With no interval (NaN), it is inconclusive.

    A winner needs both the p and the interval. Suppose that the control always scores .9, and the arm scores 1 nine
    times in ten and otherwise 0. Their means are equal, yet five trials give p = .008 in 59% of runs. The interval
    rejects that claim. In a tiny design the reverse can happen: two tasks with two repeats cannot give a p under .056,
    whatever the interval shows.
    """
    if goal.asks != "difference":
        return _classify_one_sided(goal, evidence)
    # The p alone also reacts to arms that differ in spread and not in mean.
    above = evidence.significant & (evidence.low > goal.no_effect)
    below = evidence.significant & (evidence.high < goal.no_effect)
    better, worse = (below, above) if goal.lower_is_better else (above, below)
    inside = (goal.equivalence_band[0] < evidence.low) & (evidence.high < goal.equivalence_band[1])
    return np.select([better, worse, inside], [BETTER, WORSE, EQUIVALENT], INCONCLUSIVE)


def _classify_one_sided(goal: MetricGoal, evidence: MetricEvidence) -> IntArray:
    """Return the verdict on a question of gain or of no loss, which the interval alone decides."""
    # Turned so that higher is better.
    sign = -1 if goal.lower_is_better else 1
    worst, best = (-evidence.high, -evidence.low) if goal.lower_is_better else (evidence.low, evidence.high)
    loss, gain = sorted(sign * edge for edge in goal.equivalence_band)
    equal = sign * goal.no_effect
    if goal.asks == "gain":
        return np.select([worst > equal, best < gain], [BETTER, NO_GAIN], INCONCLUSIVE)
    return np.select([worst > loss, best < equal], [NO_LOSS, WORSE], INCONCLUSIVE)


@dataclass(frozen=True)
class LookDecision:
    """The decision at one look: a contrast for each goal, the verdict after the guards, and whether to stop."""

    look: PlannedLook
    contrasts: tuple[Contrast, ...]
    guards: tuple[GuardStatus, ...]
    verdict: Verdict
    futile: bool
    final: bool


class DecisionArrays(NamedTuple):
    """The verdict, guard statuses and stopping decisions at one look, as arrays over one run or many."""

    verdict: IntArray
    guards: list[IntArray]
    futile: BoolArray
    final: BoolArray


def evaluate_looks(
    goals: Sequence[MetricGoal],
    looks: Sequence[PlannedLook],
    data: Callable[[int], Sequence[Sequence[Stratum]] | None],
    form: AnalysisForm,
    seed: int,
    futility: bool,
) -> list[LookDecision]:
    """Return the decision at each look in turn, until one is final or `data(size)`, each goal's strata, is None.

    `goals[0]` decides and the rest are guards.
    """
    check_plan(goals, looks)
    goals, decisions = [goal.fit_to_looks(len(looks)) for goal in goals], []
    for look in looks:
        if (strata_by_goal := data(look.size)) is None:
            break
        by_goal = zip(goals, strata_by_goal, strict=True)
        contrasts = [goal.compare(strata, form, look.alpha, seed) for goal, strata in by_goal]
        evidence = [MetricEvidence.from_contrast(contrast, look.alpha) for contrast in contrasts]
        sums = sum_strata_differences(strata_by_goal[0], form, logs=goals[0].ratio) if futility else None
        decided = decide_at_look(goals, evidence, look, looks[-1], sums)
        guards = tuple(_GUARD_STATUSES[int(code)] for code in decided.guards)
        verdict, futile, final = VERDICTS[int(decided.verdict)], bool(decided.futile), bool(decided.final)
        decisions.append(LookDecision(look, tuple(contrasts), guards, verdict, futile, final))
        if final:
            break
    return decisions


def choose_guard_question(asks: Question) -> Question:
    """Return what a guard asks, given what the deciding metric does."""
    return "difference" if asks == "difference" else "no-loss"


def check_plan(goals: Sequence[MetricGoal], looks: Sequence[PlannedLook]) -> None:
    """Raise ValueError unless there is at least one goal, and looks of rising, positive sizes."""
    if not goals or not looks:
        raise ValueError("a plan needs at least one goal and one look")
    if any(guard.asks != choose_guard_question(goals[0].asks) for guard in goals[1:]):
        raise ValueError("a guard must be one-sided exactly if the deciding metric is")
    sizes = [look.size for look in looks]
    if sizes[0] < 1 or sizes != sorted(set(sizes)):
        raise ValueError(f"the looks' sizes must be positive and rise, not {sizes}")


def decide_at_look(
    goals: Sequence[MetricGoal],
    evidence: Sequence[MetricEvidence],
    look: PlannedLook,
    last: PlannedLook,
    sums: DifferenceSums | None,
) -> DecisionArrays:
    """Apply the stopping rule at one look, to real or simulated runs. The primary's `sums` turn futility on.

    From the share t = .4 of the cap, a run is futile if Φ((|Z|/√t − z_last)/√(1 − t)) < .1. Z is S/√(V + pad), or S/√V
    for a ratio.
    """
    primary = classify_verdict(goals[0], evidence[0])
    guards = [_classify_guard(goal, seen) for goal, seen in zip(goals[1:], evidence[1:], strict=True)]
    verdict = primary
    for guard in guards:
        is_worse = (guard == _BROKEN) | (verdict == WORSE)
        stands = (guard == _HELD) | (verdict == NO_GAIN)  # only a verdict that approves of the arm waits for a guard
        verdict = np.where(is_worse, WORSE, np.where(stands, verdict, INCONCLUSIVE))
    time = look.size / last.size
    futile = np.zeros(primary.shape, dtype=np.bool_)
    if sums is not None and _FUTILITY_START <= time < 1:
        from scipy.special import ndtr

        z = np.abs(interval.z_score(sums, padded=not goals[0].ratio))
        power = ndtr((z / math.sqrt(time) - last.z) / math.sqrt(1 - time))
        # A run that waits only for a guard is not futile, however small its primary effect.
        futile = (primary == INCONCLUSIVE) & (verdict == INCONCLUSIVE) & (power < _FUTILE_POWER)
    return DecisionArrays(verdict, guards, futile, (verdict != INCONCLUSIVE) | futile | (time == 1))


def _classify_guard(goal: MetricGoal, evidence: MetricEvidence) -> IntArray:
    held = evidence.high < goal.equivalence_band[1] if goal.lower_is_better else evidence.low > goal.equivalence_band[0]
    return np.select([held, classify_verdict(goal, evidence) == WORSE], [_HELD, _BROKEN], _UNDECIDED)
