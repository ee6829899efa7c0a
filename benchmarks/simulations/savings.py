"""How many trials each design takes to reach power .8, as a share of what the default rule takes.

Each run draws ten pass-or-fail tasks. In logits, a task's difficulty is N(0, 4.5²) and each arm adds N(0, 2.35²). A
draw is kept if the control's mean is between .1 and .7. The spreads were fitted to public results of Terminal-Bench,
SWE-bench, tau-bench and SkillsBench.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np
from scipy.special import expit

from fairtrial.stats.ablation import HELPS, NOT_FOUND
from fairtrial.stats.decision import MetricGoal, plan_looks
from fairtrial.stats.interval import FloatArray
from fairtrial.stats.selection import count_survivors, select_variants
from simulations.ablation import ablate
from simulations.common import ALPHA, Cell, generator, run, slack

TASKS, POWER, VARIANTS, SECTIONS = 10, 0.8, 5, 10
Outcome = tuple[float, float]  # power, and mean trials
Design = Callable[[int], Outcome]  # given a cap, in rounds


def measure(runs: int) -> Iterator[Cell]:
    for effect, most_pass_fail, most_gain in ((0.2, 0.86, 0.73), (0.1, 0.91, 0.72)):
        suites, goal = draw_suites(runs, [effect]), MetricGoal(False, False, effect)
        default = trials_for_power(partial(two_arms, suites, goal))
        for name, rule, most in (
            ("gain", replace(goal, asks="gain"), None),
            ("pass_fail", replace(goal, pass_fail=True), most_pass_fail),
            ("gain, pass_fail", replace(goal, asks="gain", pass_fail=True), most_gain),
        ):
            yield from compare(f"+{effect * 100:.0f}: {name}", default, partial(two_arms, suites, rule), most)
    goal = MetricGoal(False, False, 0.2)
    gain = replace(goal, asks="gain", pass_fail=True)
    control, *variants = draw_suites(runs, [0.2, *[0.0] * (VARIANTS - 1)])
    default = trials_for_power(partial(first_finding, control, variants, goal, "better"))
    yield from compare("best of five", default, partial(halve_and_confirm, control, variants, gain), 0.55)
    control, *equals = draw_suites(runs, [0.0] * VARIANTS)
    false, _ = halve_and_confirm(control, equals, gain, 6, any_variant=True)
    yield Cell("Selection", "five variants with no gain", "False better", "", false, at_most=ALPHA + slack(ALPHA, runs))
    without, whole = draw_suites(runs, [0.2])
    default = trials_for_power(partial(first_finding, whole, [without, *[whole] * (SECTIONS - 1)], goal, "worse"))
    yield from compare("one of ten sections", default, partial(random_halves, without, whole, goal), 0.25)


def compare(row: str, default: float, design: Design, most: float | None) -> Iterator[Cell]:
    trials = trials_for_power(design)
    yield Cell("Trials for power .8", row, "Default rule", "", default)
    yield Cell("Trials for power .8", row, "This design", "", trials)
    yield Cell("Trials for power .8", row, "Ratio", "", trials / default, at_most=most)


def trials_for_power(design: Design) -> float:
    """Return the mean trials at power .8, between the two caps that lie on either side of it."""
    design, low, high = cache(design), 2, 4
    while design(high)[0] < POWER:
        if high > 100:
            return float("inf")
        low, high = high, high * 3 // 2
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if design(middle)[0] < POWER else (low, middle)
    return float(np.interp(POWER, *zip(design(low), design(high), strict=True)))


def draw_suites(runs: int, effects: list[float]) -> list[FloatArray]:
    """Return the pass rates, shaped (runs, tasks), of a control and of an arm with each exact effect."""
    rng = generator("suites", effects)
    difficulty = rng.normal(0, 4.5, (3 * runs + 50, TASKS))
    control = expit(difficulty + rng.normal(0, 2.35, difficulty.shape))
    kept = np.flatnonzero((control.mean(axis=1) > 0.1) & (control.mean(axis=1) < 0.7))[:runs]
    suites = [control[kept]]
    for effect in effects:
        logits, low, high = difficulty[kept] + rng.normal(0, 2.35, (runs, TASKS)), -40.0, 40.0
        for _ in range(40):
            shift = np.broadcast_to((low + high) / 2, (runs, 1))
            is_short = (expit(logits + shift) - suites[0]).mean(axis=1, keepdims=True) < effect
            low, high = np.where(is_short, shift, low), np.where(is_short, high, shift)
        suites.append(expit(logits + shift))
    return suites


def play(rates: FloatArray, rounds: int, *seed: object) -> FloatArray:
    """Return each trial's pass or fail. A larger cap adds rounds to the same ones."""
    draws = generator("play", *seed).random((rounds, *rates.shape))
    return np.ascontiguousarray(np.moveaxis(draws < rates, 0, -1), dtype=np.float64)


def two_arms(suites: list[FloatArray], goal: MetricGoal, cap: int) -> Outcome:
    found = run([goal], [(play(suites[0], cap, "control"), play(suites[1], cap, "arm"))])
    return found.better, 2 * TASKS * found.mean_size


def first_finding(control: FloatArray, arms: list[FloatArray], goal: MetricGoal, verdict: str, cap: int) -> Outcome:
    """Compare every arm with the control by the default rule, until one gets `verdict`. Only the first deserves it."""
    of_control = play(control, cap, "control")
    found = [run([goal], [(of_control, play(arm, cap, number))], arms=len(arms)) for number, arm in enumerate(arms)]
    sizes, hits = np.array([each.size for each in found]), np.array([each.verdict == verdict for each in found])
    used = np.minimum(sizes, np.where(hits, sizes, cap).min(axis=0))
    return float((hits[0] & (sizes[0] == used[0])).mean()), TASKS * float((used.sum(axis=0) + used.max(axis=0)).mean())


def halve_and_confirm(
    control: FloatArray, variants: list[FloatArray], goal: MetricGoal, cap: int, *, any_variant: bool = False
) -> Outcome:
    """Choose a variant with one round for each halving, and test it. The first is the good one."""
    rates, survivors = np.stack(variants, axis=1), count_survivors(len(variants))
    tie_ranks = generator("ties").random(rates.shape[:2]).argsort(axis=1)
    chosen = select_variants(play(rates, len(survivors), "selection"), 1, tie_ranks)
    found = run([goal], [(play(control, cap, "control"), play(rates[np.arange(len(rates)), chosen], cap, "arm"))])
    right = (found.verdict == "better") & (any_variant | (chosen == 0))
    return float(right.mean()), TASKS * (sum(survivors) + 2 * found.mean_size)


def random_halves(without: FloatArray, whole: FloatArray, goal: MetricGoal, cap: int) -> Outcome:
    """Ablate until the first finding, which is where leaving one out is stopped too."""
    first, second = ((play(without, cap, half, "without"), play(whole, cap, half, "with")) for half in "ab")
    found = ablate(goal, first, second, SECTIONS, generator("coins"))
    sizes = np.array([look.size for look in plan_looks(cap, ALPHA / SECTIONS, sequential=True)])[found.look]
    used = np.minimum(sizes.max(axis=1), np.where(found.verdict == NOT_FOUND, cap, sizes).min(axis=1))
    return float(((found.verdict[:, 0] == HELPS) & (sizes[:, 0] == used)).mean()), 2 * TASKS * float(used.mean())
