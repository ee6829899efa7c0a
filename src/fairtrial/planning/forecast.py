"""Forecasts how often a design reaches each verdict, and how soon, by applying its own rule to simulated trials.

A normal approximation takes over past 1,000 blocks, divided by the number of metrics in the decision. It also gives
most of the advised margins, and sizes of over 20 repeats or tasks.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from fairtrial.analysis.follow_up import TARGET_POWER, chance_of_any_verdict, verdict_chances
from fairtrial.config.reachability import DesignShape, reachable_verdicts
from fairtrial.planning.priors import Prior, true_effects
from fairtrial.stats.ablation import HELPS, HURTS, decide_sections, sign_differences
from fairtrial.stats.decision import MetricGoal, choose_guard_question
from fairtrial.stats.interval import IntArray
from fairtrial.stats.selection import count_survivors, select_variants
from fairtrial.stats.simulation import simulate_runs

# Past this many values in a run, simulating is slow and the normal approximation is close.
_MAX_VALUES_TO_SIMULATE = 1000
_SIMULATED_VALUE_BUDGET = 400_000
_MIN_RUNS, _MAX_RUNS = 600, 4000
_RUNS_FOR_ALL_SECTIONS = 200  # they give only a mean length
# Up to this many repeats or tasks, one more or fewer matters, and the formula's size is corrected by simulation.
_MAX_STAGES_TO_CORRECT = 20
_MIN_CHANCE_OF_CHOOSING = 0.85  # with less, the target would rest on the error of the simulation


@dataclass(frozen=True)
class Forecast:
    """The share of runs that reach each verdict, and their mean length in rounds or tasks."""

    shares: dict[str, float]  # of each of the design's verdicts
    stages: float  # the mean, when a comparison stops
    control_stages: float  # the control runs until the last of the other arms has stopped


def count_simulated_runs(design: DesignShape) -> int:
    """Return how many runs to simulate for a design, or 0 if it is large enough for the formula."""
    values = design.tasks * design.repeats * len(design.metrics)
    if values > _MAX_VALUES_TO_SIMULATE:
        return 0
    return min(max(_SIMULATED_VALUE_BUDGET // values, _MIN_RUNS), _MAX_RUNS)


def build_goals(design: DesignShape, priors: Sequence[Prior]) -> list[MetricGoal]:
    """Return how the statistics would judge the deciding metric, and then each guard."""
    goals = []
    for index, (metric, prior) in enumerate(zip(design.metrics, priors, strict=True)):
        asks = choose_guard_question(design.asks) if index else design.asks
        pass_fail = design.pass_fail and not metric.ratio
        goals.append(MetricGoal(metric.ratio, prior.scale.better == "lower", metric.margin, asks, pass_fail))
    return goals


def forecast_verdicts(design: DesignShape, priors: Sequence[Prior], gain: float) -> Forecast:
    """Forecast how often and how soon a design reaches each verdict, if the true gain is `gain`.

    With selection, one variant has a gain and the others equal the control, but all of them have a loss.
    In an ablation, one section is worth `gain` and the others nothing.
    """
    found = _forecast_comparison(design, priors, gain)
    if design.sections and count_simulated_runs(design):
        _, sizes = _simulate_sections(design, priors[0], gain, design.sections, _RUNS_FOR_ALL_SECTIONS)
        return replace(found, stages=float(sizes.mean()), control_stages=float(sizes.mean()))
    if design.sections:  # it goes on until the slowest section is settled
        idle = _forecast_comparison(replace(design, arms=design.sections), priors, 0.0)
        stages = max(found.stages, idle.control_stages)
        return replace(found, stages=stages, control_stages=stages)
    if (chosen := chance_of_choosing(design, priors[0], gain)) == 1:
        return found
    other = _forecast_comparison(design, priors, 0.0)
    shares = {name: chosen * share + (1 - chosen) * other.shares[name] for name, share in found.shares.items()}
    stages = chosen * found.stages + (1 - chosen) * other.stages
    return Forecast(shares, stages, stages)


def chance_of_verdict(design: DesignShape, priors: Sequence[Prior], gain: float, verdict: str) -> float:
    """Return the chance that the arm or section with this gain gets a verdict. With selection, it must be chosen."""
    return chance_of_choosing(design, priors[0], gain) * _forecast_comparison(design, priors, gain).shares[verdict]


def chance_of_choosing(design: DesignShape, prior: Prior, gain: float) -> float:
    """Return the chance that selection keeps the one variant that has a gain. It is 1 with nothing to choose."""
    if not design.selection_trials or gain <= 0:
        return 1.0
    # The choice does not depend on the number of deciding repeats, so designs that differ only in that share it.
    return _simulate_selection(replace(design, repeats=design.selection_repeats), prior, gain)


@lru_cache(maxsize=256)
def _simulate_selection(design: DesignShape, prior: Prior, gain: float) -> float:
    random, variants, rounds = np.random.default_rng(1), design.arms - 1, design.selection_repeats
    gains, halvings = [gain] + [0.0] * (variants - 1), len(count_survivors(variants))
    values = variants * design.tasks * rounds * halvings
    runs = min(max(_SIMULATED_VALUE_BUDGET // values, _MIN_RUNS), _MAX_RUNS)
    if values > _MAX_VALUES_TO_SIMULATE:  # draw each halving's mean
        errors = np.sqrt([prior.trial_variance(each) / (design.tasks * rounds) for each in gains])
        scores, rounds = random.normal(gains, errors, (runs, halvings, 1, variants)).swapaxes(1, 3), 1
    else:
        drawn = np.stack(prior.draw_arms(replace(design, repeats=rounds * halvings), gains, runs, random), axis=1)
        scores = (drawn if prior.control_means else np.log(drawn)) * (1 if prior.scale.better == "higher" else -1)
    tie_ranks = random.random((runs, variants)).argsort(axis=1)
    return float((select_variants(scores, rounds, tie_ranks) == 0).mean())


def _forecast_comparison(design: DesignShape, priors: Sequence[Prior], gain: float) -> Forecast:
    """Forecast one arm against the control, or one section."""
    if runs := count_simulated_runs(design):
        return _simulate_comparison(design, tuple(priors), gain, runs)
    expected, continues, at_looks = true_effects(design, priors, gain), [1.0], []
    for look in design.looks:
        alpha = design.alpha * look.alpha / design.shared_alpha
        alone = replace(design.with_stages(look.size), sequential=False, alpha=alpha)
        continues.append(min(continues[-1], max(1 - chance_of_any_verdict(alone, expected), 0.0)))
        at_looks.append(verdict_chances(alone, expected))
    found = verdict_chances(design, expected)
    if design.sections or design.asks != "difference":
        # A look that shows the effect to be within the margin stops the run, though a later one would have found it.
        inside = design.verdict_if_equal
        stopped = max(chances[inside] for chances in (*at_looks, found))
        found = {verdict: min(chance, 1 - stopped) for verdict, chance in found.items()} | {inside: stopped}
    return _build_forecast(design, {verdict: found[verdict] for verdict in design.verdicts}, continues[1:])


@lru_cache(maxsize=256)
def _simulate_comparison(design: DesignShape, priors: tuple[Prior, ...], gain: float, runs: int) -> Forecast:
    if design.sections:
        verdicts, sizes = _simulate_sections(design, priors[0], gain, 1, runs)
        shares = {"helps": float((verdicts == HELPS).mean()), "hurts": float((verdicts == HURTS).mean())}
    else:
        random, samples = np.random.default_rng(0), []
        for index, prior in enumerate(priors):
            control, arm = prior.draw_arms(design, (0.0, 0.0 if index else gain), runs, random)
            samples.append((control, arm))
        goals = build_goals(design, priors)
        found = simulate_runs(goals, design.looks, samples, design.form, design.futility, exact=False)
        # The simulation approximates the permutation test, which in a tiny design can never reject.
        possible, sizes = reachable_verdicts(design), found.size
        shares = {name: found.share(name) if name in possible else 0.0 for name in design.verdicts}
    return _build_forecast(design, shares, [float((sizes > look.size).mean()) for look in design.looks])


def _simulate_sections(
    design: DesignShape, prior: Prior, gain: float, count: int, runs: int
) -> tuple[IntArray, IntArray]:
    """Return each run's verdict on the section worth `gain`, and its size once the first `count` are all settled."""
    random, (goal,) = np.random.default_rng(0), build_goals(design, [prior])
    with_it, without = prior.draw_arms(design, (0.0, -gain), runs, random)
    # Name a block's trials so that the first has that section. Each other section is then in either, by its coin.
    in_first = random.random((runs, count, design.tasks * design.repeats)) < 0.5
    in_first[:, 0] = True
    first, second = (trials.swapaxes(1, 2).reshape(runs, -1) for trials in (with_it, without))  # round after round
    signed = sign_differences(first, second, in_first, ratio=goal.ratio)
    if design.form == "across":
        signed = signed.reshape(runs, count, design.repeats, design.tasks).mean(axis=2)
    found = decide_sections(goal, design.looks, signed, design.tasks if design.form == "within" else 1)
    assert found is not None  # there are blocks for every look
    return found.verdict[:, 0], np.array([look.size for look in design.looks])[found.look.max(axis=1)]


def _build_forecast(design: DesignShape, shares: dict[str, float], continues: Sequence[float]) -> Forecast:
    """Return a Forecast from the chance that a comparison goes on after each look."""
    steps = np.diff([0, *(look.size for look in design.looks)])
    reached = np.array([1.0, *continues[:-1]])
    return Forecast(shares, float(steps @ reached), float(steps @ (1 - (1 - reached) ** design.compared_arms)))


def find_needed_size(design: DesignShape, priors: Sequence[Prior], gain: float, verdict: str) -> DesignShape | None:
    """Return the smallest size of a design that gives `verdict` four times in five, or None if there is none.

    With selection, `selection_repeats` is raised too, for as long as that saves trials.
    """
    best: DesignShape | None = None
    while design.max_stages >= 2:
        chosen = chance_of_choosing(design, priors[0], gain)
        if chosen >= _MIN_CHANCE_OF_CHOOSING:
            found = _find_deciding_size(design, priors, gain, verdict, chosen)
            if found is None or (best and best.trials <= found.trials):
                break
            best = found
        if chosen == 1:
            break
        design = replace(design, selection_repeats=math.ceil(1.3 * design.selection_repeats))
    return best


def _find_deciding_size(
    design: DesignShape, priors: Sequence[Prior], gain: float, verdict: str, chosen: float
) -> DesignShape | None:
    def is_enough_by_formula(size: DesignShape) -> bool:
        return chosen * verdict_chances(size, true_effects(size, priors, gain))[verdict] >= TARGET_POWER

    def is_enough(stages: int) -> bool:
        return chance_of_verdict(design.with_stages(stages), priors, gain, verdict) >= TARGET_POWER

    found = design.with_stages(2).grow_until(is_enough_by_formula)
    if found is None or found.stages > _MAX_STAGES_TO_CORRECT or not count_simulated_runs(found):
        return found
    stages = found.stages
    while stages > 2 and is_enough(stages) and is_enough(stages - 1):
        stages -= 1
    while stages < 2 * found.stages and not is_enough(stages):
        stages += 1
    return design.with_stages(stages)


def smallest_detectable_gain(design: DesignShape, priors: Sequence[Prior]) -> float | None:
    """Return the least true gain that is found four times in five, or None if none is."""
    if design.asks == "no-loss":  # it never says "better"
        return None

    def is_enough(gain: float) -> bool:
        return chance_of_verdict(design, priors, gain, design.hoped_verdict) >= TARGET_POWER

    return _bisect_smallest(is_enough, priors[0].largest_effect(design))


def smallest_equivalence_margin(design: DesignShape, priors: Sequence[Prior]) -> float | None:
    """Return the least margin at which equal arms get their question's right answer four times in five."""
    main, *guards = design.metrics
    # The formula is quicker, but it smooths over the large steps in which the tighter intervals move.
    by_formula = design.sections > 0 or (design.asks == "difference" and not design.pass_fail)

    def is_enough(margin: float) -> bool:
        wider = replace(design, metrics=(replace(main, margin=margin), *guards))
        if by_formula:
            return verdict_chances(wider, true_effects(wider, priors, 0.0))["equivalent"] >= TARGET_POWER
        return chance_of_verdict(wider, priors, 0.0, design.verdict_if_equal) >= TARGET_POWER

    return _bisect_smallest(is_enough, 4.99 if main.ratio else 0.99)


def _bisect_smallest(is_enough: Callable[[float], bool], high: float) -> float | None:
    if not is_enough(high):
        return None
    low = 0.0
    while high - low > max(high / 50, 1e-5):
        middle = (low + high) / 2
        low, high = (low, middle) if is_enough(middle) else (middle, high)
    return high
