"""Forecasts how often a factorial finds each factor's main effect.

With three or more levels, the contrast's p stands in for the factor's. Past 2,000 trials, the chances come from a
normal approximation.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairtrial.analysis.follow_up import verdict_chances
from fairtrial.config.reachability import DesignShape
from fairtrial.model.experiment import Experiment
from fairtrial.planning.forecast import build_goals, count_simulated_runs
from fairtrial.planning.priors import Prior
from fairtrial.stats.decision import plan_looks
from fairtrial.stats.interval import FloatArray, IntArray
from fairtrial.stats.simulation import approximate_p, exact_p_values, simulate_runs

_MIN_RUNS = 400
_MAX_VALUES_TO_SIMULATE = 2000  # in one run, over all cells


@dataclass(frozen=True)
class MainEffectPower:
    """The chance that a factor `differs`, if one of its levels has this effect and nothing else has any."""

    factor: str
    effect: float
    differs: float


def forecast_main_effects(
    experiment: Experiment, design: DesignShape, priors: Sequence[Prior]
) -> Iterator[MainEffectPower]:
    """Yield the chance of finding each factor at some gains, or nothing unless the arms are a full cross."""
    counts = {name: len({arm.levels.get(name) for arm in experiment.arms}) for name in experiment.arms[0].levels}
    levels = {name: count for name, count in counts.items() if count > 1}
    if not levels or math.prod(levels.values()) != design.arms or design.selection_repeats:
        return
    sizes = list(levels.values())
    gains = sorted({min(times * design.margin_as_gain, priors[0].max_gain) for times in (1, 2, 4)} - {0.0})
    chances = {
        (size, gain): chance_of_main_effect(design, priors, sizes, size, gain) for size in set(sizes) for gain in gains
    }
    for factor, size in levels.items():
        for gain in gains:
            yield MainEffectPower(factor, priors[0].to_reported_effect(gain), round(chances[size, gain], 3))


def chance_of_main_effect(
    design: DesignShape, priors: Sequence[Prior], level_counts: Sequence[int], levels: int, gain: float
) -> float:
    """Return the chance that a factor of `levels` levels is found, when one that is not the control's has a gain."""
    others = design.arms // levels  # the cells of the other factors
    runs = count_simulated_runs(design)
    if not runs or design.trials > _MAX_VALUES_TO_SIMULATE:
        _, alpha = _choose_alphas(design, level_counts, -1)
        pooled = DesignShape(design.metrics[:1], 2, design.tasks, design.repeats * others, design.form, alpha, False)
        effect = priors[0].true_effect(pooled, gain)
        return verdict_chances(pooled, [effect])["better"]
    runs, random = max(runs // others, _MIN_RUNS), np.random.default_rng(0)
    # The control's level comes first, and then the one with the gain.
    gains = [gain if cell // others == 1 else 0.0 for cell in range(design.arms)]
    cells = priors[0].draw_arms(design, gains, runs, random)
    stops = _simulate_first_stops(design, priors, cells, random)
    goal = replace(build_goals(design, priors)[0], asks="difference", pass_fail=False)
    found = 0
    for number, look in enumerate(design.looks):
        if not (stops == look.size).any():
            continue
        control, treated = (
            _pool_cells([cell[stops == look.size] for cell in group], design, look.size, goal.ratio)
            for group in (cells[:others], cells[others : 2 * others])
        )
        alpha, contrast_alpha = _choose_alphas(design, level_counts, number)
        one_look = plan_looks(look.size, contrast_alpha, sequential=False)
        contrast = simulate_runs([goal], one_look, [(control, treated)], design.form, False, exact=False)
        # The contrast's p stands in for that of all levels, which with two levels it is.
        first, second = (np.log(control), np.log(treated)) if goal.ratio else (control, treated)
        p = exact_p_values(first, second, design.form)
        passes_holm = (approximate_p(first, second, design.form) if p is None else p) * len(level_counts) <= alpha
        found += int((np.isin(contrast.verdict, ("better", "worse")) & passes_holm).sum())
    return found / runs


def _choose_alphas(design: DesignShape, level_counts: Sequence[int], look: int) -> tuple[float, float]:
    """Return the bars for a factor's adjusted p and for each contrast, as `analysis.factorial` sets them."""
    contrast_alpha = design.alpha / sum(count - 1 for count in level_counts)
    if len(design.looks) == 1:
        return design.alpha, contrast_alpha
    alpha = replace(design, asks="difference").looks[look].alpha  # a main effect is read in both directions
    return alpha, min(contrast_alpha, alpha)


def _simulate_first_stops(
    design: DesignShape, priors: Sequence[Prior], cells: Sequence[FloatArray], random: np.random.Generator
) -> IntArray:
    """Return the size at which each run's first comparison stops, which is where its main effects are taken."""
    runs = len(cells[0])
    if len(design.looks) == 1:
        return np.full(runs, design.stages)
    metrics = [cells, *(prior.draw_arms(design, [0.0] * len(cells), runs, random) for prior in priors[1:])]
    goals, sizes = build_goals(design, priors), []
    for arm in range(1, len(cells)):
        samples = [(values[0], values[arm]) for values in metrics]
        sizes.append(simulate_runs(goals, design.looks, samples, design.form, design.futility, exact=False).size)
    return np.asarray(np.min(sizes, axis=0))


def _pool_cells(cells: Sequence[FloatArray], design: DesignShape, size: int, ratio: bool) -> FloatArray:
    """Return one level's values at a look: a stratum for each task and cell or, across tasks, one value a task."""
    if design.form == "within":
        return np.concatenate([cell[:, :, :size] for cell in cells], axis=1)
    values = np.concatenate([cell[:, :size] for cell in cells], axis=2)
    return np.asarray(
        np.exp(np.log(values).mean(axis=2, keepdims=True)) if ratio else values.mean(axis=2, keepdims=True)
    )
