"""How often a design reaches each verdict, and how soon."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairtrial.analysis.power.beliefs import Belief, truths
from fairtrial.analysis.power.formula import LIKELY, VERDICTS, chance_of_verdict, chances
from fairtrial.design.reach import Layout, reachable
from fairtrial.stats.interval import Floats
from fairtrial.stats.simulation import simulate
from fairtrial.stats.verdict import Goal

# Past this many values in a run, simulating is slow and the normal approximation is close.
_MOST_SIMULATED = 1000
_VALUES = 400_000
_RUNS = (600, 4000)


@dataclass(frozen=True)
class Forecast:
    shares: dict[str, float]  # of better, worse and equivalent
    stages: float  # the mean, when a comparison stops
    control_stages: float  # the control runs until the last of the other arms has stopped


def runs_for(layout: Layout) -> int:
    """How many runs are simulated: none for a large design."""
    values = layout.tasks * layout.repeats * len(layout.aims)
    return 0 if values > _MOST_SIMULATED else min(max(_VALUES // values, _RUNS[0]), _RUNS[1])


def forecast(layout: Layout, beliefs: Sequence[Belief], gain: float) -> Forecast:
    if not (runs := runs_for(layout)):
        return _by_formula(layout, beliefs, gain)
    random = np.random.default_rng(0)
    samples = [_draw(layout, belief, 0.0 if index else gain, runs, random) for index, belief in enumerate(beliefs)]
    goals = [
        Goal(aim.ratio, b.scale.better == "lower", aim.margin) for aim, b in zip(layout.aims, beliefs, strict=True)
    ]
    found = simulate(goals, layout.looks, samples, layout.form, layout.futility, exact=False)
    shares = {"better": found.better, "worse": found.worse, "equivalent": found.equivalent}
    # The simulation approximates the permutation test, which in a tiny design can never reject.
    possible = reachable(layout)
    going = [float((found.size > look.size).mean()) for look in layout.looks]
    return _with_sizes(layout, {name: share * (name in possible) for name, share in shares.items()}, going)


def detectable_gain(layout: Layout, beliefs: Sequence[Belief]) -> float | None:
    """The least gain that is probably called better."""
    return _least(lambda gain: forecast(layout, beliefs, gain).shares["better"] >= LIKELY, beliefs[0].headroom)


def showable_margin(layout: Layout, beliefs: Sequence[Belief]) -> float | None:
    """The least margin at which equal arms are probably called equivalent, by the normal approximation."""
    main, *guards = layout.aims

    def enough(margin: float) -> bool:
        wider = replace(layout, aims=(replace(main, margin=margin), *guards))
        return chances(wider, truths(wider, beliefs, 0.0))["equivalent"] >= LIKELY

    return _least(enough, 4.99 if main.ratio else 0.99)


def _least(enough: Callable[[float], bool], high: float) -> float | None:
    if not enough(high):
        return None
    low = 0.0
    while high - low > max(high / 50, 1e-5):
        middle = (low + high) / 2
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high


def _draw(layout: Layout, belief: Belief, gain: float, runs: int, random: np.random.Generator) -> tuple[Floats, Floats]:
    shape, higher = (runs, layout.tasks, layout.repeats), belief.scale.better == "higher"
    if not belief.rates:
        logs = random.normal(0, math.sqrt(belief.noise), (2, *shape))
        return np.exp(logs[0]), np.exp(logs[1] + (gain if higher else -gain))
    rates = np.array(belief.rates)
    same_tasks = layout.form == "within" and layout.tasks == len(rates)
    control = (rates if same_tasks else random.choice(rates, shape[:2]))[..., None]

    def scores(mean: Floats) -> Floats:
        mean = mean if higher else 1 - mean
        passes = random.random(shape) < mean
        # Shrunk towards its mean, a pass or a fail has the variance of a partial score.
        return np.asarray(passes + (1 - math.sqrt(belief.noise)) * (mean - passes), dtype=np.float64)

    return scores(control), scores(control + (1 - control) * gain / belief.headroom)


def _by_formula(layout: Layout, beliefs: Sequence[Belief], gain: float) -> Forecast:
    expected, going = truths(layout, beliefs, gain), [1.0]
    for look in layout.looks:
        alone = replace(
            layout.sized(look.size), sequential=False, alpha=layout.alpha * look.alpha / layout.shared_alpha
        )
        going.append(min(going[-1], max(1 - chance_of_verdict(alone, expected), 0.0)))
    found = chances(layout, expected)
    return _with_sizes(layout, {verdict: found[verdict] for verdict in VERDICTS}, going[1:])


def _with_sizes(layout: Layout, shares: dict[str, float], going: Sequence[float]) -> Forecast:
    """`going` is the chance that a comparison goes on after each look."""
    steps = np.diff([0, *(look.size for look in layout.looks)])
    reached = np.array([1.0, *going[:-1]])
    return Forecast(shares, float(steps @ reached), float(steps @ (1 - (1 - reached) ** (layout.arms - 1))))
