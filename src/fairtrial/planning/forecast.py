"""How often a design reaches each verdict, and how soon."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairtrial.analysis.power_formula import TARGET_POWER, VERDICTS, chance_of_any_verdict, estimate_verdict_chances
from fairtrial.config.reachability import DesignShape, reachable_verdicts
from fairtrial.planning.priors import Prior, assume_true_effects
from fairtrial.stats.decision import MetricGoal
from fairtrial.stats.interval import FloatArray
from fairtrial.stats.simulation import simulate_runs

# Past this many values in a run, simulating is slow and the normal approximation is close.
_MOST_SIMULATED = 1000
_SIMULATED_VALUE_BUDGET = 400_000
_RUN_COUNT_RANGE = (600, 4000)


@dataclass(frozen=True)
class Forecast:
    shares: dict[str, float]  # of better, worse and equivalent
    stages: float  # the mean, when a comparison stops
    control_stages: float  # the control runs until the last of the other arms has stopped


def count_simulated_runs(layout: DesignShape) -> int:
    """How many runs are simulated: none for a large design."""
    values = layout.tasks * layout.repeats * len(layout.aims)
    return (
        0
        if values > _MOST_SIMULATED
        else min(max(_SIMULATED_VALUE_BUDGET // values, _RUN_COUNT_RANGE[0]), _RUN_COUNT_RANGE[1])
    )


def forecast_verdicts(layout: DesignShape, beliefs: Sequence[Prior], gain: float) -> Forecast:
    if not (runs := count_simulated_runs(layout)):
        return _forecast_by_formula(layout, beliefs, gain)
    random = np.random.default_rng(0)
    samples = [
        _draw_samples(layout, belief, 0.0 if index else gain, runs, random) for index, belief in enumerate(beliefs)
    ]
    goals = [
        MetricGoal(aim.ratio, b.scale.better == "lower", aim.margin)
        for aim, b in zip(layout.aims, beliefs, strict=True)
    ]
    found = simulate_runs(goals, layout.looks, samples, layout.form, layout.futility, exact=False)
    shares = {"better": found.better, "worse": found.worse, "equivalent": found.equivalent}
    # The simulation approximates the permutation test, which in a tiny design can never reject.
    possible = reachable_verdicts(layout)
    going = [float((found.size > look.size).mean()) for look in layout.looks]
    return _build_forecast(layout, {name: share * (name in possible) for name, share in shares.items()}, going)


def smallest_detectable_gain(layout: DesignShape, beliefs: Sequence[Prior]) -> float | None:
    """The least gain that is probably called better."""
    return _bisect_smallest(
        lambda gain: forecast_verdicts(layout, beliefs, gain).shares["better"] >= TARGET_POWER, beliefs[0].max_gain
    )


def smallest_equivalence_margin(layout: DesignShape, beliefs: Sequence[Prior]) -> float | None:
    """The least margin at which equal arms are probably called equivalent, by the normal approximation."""
    main, *guards = layout.aims

    def enough(margin: float) -> bool:
        wider = replace(layout, aims=(replace(main, margin=margin), *guards))
        return estimate_verdict_chances(wider, assume_true_effects(wider, beliefs, 0.0))["equivalent"] >= TARGET_POWER

    return _bisect_smallest(enough, 4.99 if main.ratio else 0.99)


def _bisect_smallest(enough: Callable[[float], bool], high: float) -> float | None:
    if not enough(high):
        return None
    low = 0.0
    while high - low > max(high / 50, 1e-5):
        middle = (low + high) / 2
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high


def _draw_samples(
    layout: DesignShape, belief: Prior, gain: float, runs: int, random: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    shape, higher = (runs, layout.tasks, layout.repeats), belief.scale.better == "higher"
    if not belief.control_means:
        logs = random.normal(0, math.sqrt(belief.noise), (2, *shape))
        return np.exp(logs[0]), np.exp(logs[1] + (gain if higher else -gain))
    rates = np.array(belief.control_means)
    same_tasks = layout.form == "within" and layout.tasks == len(rates)
    control = (rates if same_tasks else random.choice(rates, shape[:2]))[..., None]

    def scores(mean: FloatArray) -> FloatArray:
        mean = mean if higher else 1 - mean
        passes = random.random(shape) < mean
        # Shrunk towards its mean, a pass or a fail has the variance of a partial score.
        return np.asarray(passes + (1 - math.sqrt(belief.noise)) * (mean - passes), dtype=np.float64)

    return scores(control), scores(control + (1 - control) * gain / belief.max_gain)


def _forecast_by_formula(layout: DesignShape, beliefs: Sequence[Prior], gain: float) -> Forecast:
    expected, going = assume_true_effects(layout, beliefs, gain), [1.0]
    for look in layout.looks:
        alone = replace(
            layout.with_stages(look.size), sequential=False, alpha=layout.alpha * look.alpha / layout.shared_alpha
        )
        going.append(min(going[-1], max(1 - chance_of_any_verdict(alone, expected), 0.0)))
    found = estimate_verdict_chances(layout, expected)
    return _build_forecast(layout, {verdict: found[verdict] for verdict in VERDICTS}, going[1:])


def _build_forecast(layout: DesignShape, shares: dict[str, float], going: Sequence[float]) -> Forecast:
    """`going` is the chance that a comparison goes on after each look."""
    steps = np.diff([0, *(look.size for look in layout.looks)])
    reached = np.array([1.0, *going[:-1]])
    return Forecast(shares, float(steps @ reached), float(steps @ (1 - (1 - reached) ** (layout.arms - 1))))
