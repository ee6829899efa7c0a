"""Forecasts how often a design reaches each verdict, and how soon.

Its priors are learnt from earlier trials, or else are typical of agents on coding tasks.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean, pvariance

import numpy as np

from fairtrial.analysis import follow_up
from fairtrial.analysis.follow_up import TARGET_POWER, TrueEffect, verdict_chances
from fairtrial.analysis.result import Scale, Trial
from fairtrial.analysis.scaling import rescale_metric
from fairtrial.config.reachability import DesignShape, reachable_verdicts
from fairtrial.model.experiment import SCORE_SCALE, Experiment, built_in_scale
from fairtrial.stats.decision import MetricGoal
from fairtrial.stats.interval import FloatArray
from fairtrial.stats.simulation import simulate_runs

_TYPICAL_LOG_SIGMA = 0.5
_MAX_LOG_RATIO = math.log(100)
# Past this many values in a run, simulating is slow and the normal approximation is close.
_MAX_VALUES_TO_SIMULATE = 1000
_SIMULATED_VALUE_BUDGET = 400_000
_MIN_RUNS, _MAX_RUNS = 600, 4000


@dataclass(frozen=True)
class PilotData:
    """Graded trials of a pilot or an earlier experiment, from which a plan learns rates and costs."""

    source: str = ""
    control: str = ""
    trials: tuple[Trial, ...] = ()
    usd_per_judge_request: float | None = None


@dataclass(frozen=True)
class Prior:
    """The assumed level and noise of one metric. A score is turned so that higher is better, and a cost is in logs."""

    scale: Scale
    control_means: tuple[float, ...]  # the control's mean score on each task; none for a ratio
    noise: float  # a score's variance as a share of that of pass or fail; for a ratio, the variance of a log
    trial_count: int  # how many trials it was learnt from

    @cached_property
    def max_gain(self) -> float:
        """The largest gain that the control leaves room for."""
        return 1 - fmean(self.control_means) if self.control_means else _MAX_LOG_RATIO

    @cached_property
    def _between_task_variance(self) -> float:
        return pvariance(self.control_means)

    def true_effect(self, design: DesignShape, gain: float) -> TrueEffect:
        """Return a gain with its variance in a design. A gain closes the same share of each task's gap to the top."""
        within, between = 2 * self.noise, 0.0
        if self.control_means:
            gap, kept = self.max_gain, 1 - gain / self.max_gain
            squares = gap**2 + self._between_task_variance
            within = self.noise * (gap - squares + kept * gap - kept**2 * squares)
            between = (1 - kept) ** 2 * self._between_task_variance
        return TrueEffect(gain, within if design.form == "within" else between + within / design.repeats)

    def to_reported_effect(self, gain: float) -> float:
        """Return a gain as a result would give it: arm minus control in the metric's units, or arm over control."""
        signed = gain if self.scale.better == "higher" else 0.0 - gain
        return signed * (self.scale.range[1] - self.scale.range[0]) if self.scale.range else math.exp(signed)


def estimate_prior(experiment: Experiment, metric: str, earlier: PilotData) -> Prior:
    """Estimate a metric's level and noise from earlier trials, or assume typical ones where there are none."""
    scale = Scale(**dict(experiment.metrics.get(metric) or built_in_scale(metric) or SCORE_SCALE))
    cells: dict[tuple[str, str], list[float]] = defaultdict(list)
    for trial in earlier.trials:
        if (value := rescale_metric(trial, metric, scale)) is not None:
            good = value if scale.better == "higher" else 1 - value
            cells[trial.arm, trial.task].append(good if scale.range else math.log(value))
    repeated = [(cell, fmean(cell)) for cell in cells.values() if len(cell) > 1]
    squares = math.fsum((value - mean) ** 2 for cell, mean in repeated for value in cell)
    # A few trials often agree by luck, so each estimate has one typical trial mixed in.
    if scale.range is None:
        freedom = sum(len(cell) - 1 for cell, _ in repeated)
        return Prior(scale, (), (squares + _TYPICAL_LOG_SIGMA**2) / (freedom + 1), freedom + len(repeated))
    noise = min((squares + 0.25) / (math.fsum(len(cell) * mean * (1 - mean) for cell, mean in repeated) + 0.25), 1.0)
    of_control = {task: cell for (arm, task), cell in cells.items() if arm == earlier.control}
    known = {task: (sum(cell) + noise / 2) / (len(cell) + noise) for task, cell in of_control.items()}
    if not known:
        return Prior(scale, _typical_pass_rates(len(experiment.tasks)), 1.0, 0)
    pool, new = sorted(known.values()), [task.name for task in experiment.tasks if task.name not in known]
    known |= {task: pool[int((index + 0.5) * len(pool) / len(new))] for index, task in enumerate(new)}
    return Prior(scale, tuple(known[task.name] for task in experiment.tasks), noise, sum(map(len, cells.values())))


def _typical_pass_rates(tasks: int) -> tuple[float, ...]:
    """Return evenly spaced quantiles of Beta(½, ½), since most tasks are nearly always passed or always failed."""
    return tuple(math.sin(math.pi / 2 * (index + 0.5) / tasks) ** 2 for index in range(tasks))


def mean_cost_per_arm(experiment: Experiment, metric: str, earlier: PilotData) -> list[float] | None:
    """Return the mean cost of one trial of each arm, the control first. An arm with no data counts as the control."""
    by_arm: dict[str, list[Trial]] = defaultdict(list)
    for trial in earlier.trials:
        by_arm[trial.arm].append(trial)
    others = (arm.name for arm in experiment.arms if arm.name != experiment.design.control)
    names = [earlier.control, *(name if name in by_arm else earlier.control for name in others)]
    means = {name: _mean_over_tasks(by_arm[name], metric) for name in set(names)}
    return None if None in means.values() else [means[name] or 0.0 for name in names]


def _mean_over_tasks(trials: Iterable[Trial], metric: str) -> float | None:
    by_task: dict[str, list[float]] = defaultdict(list)
    for trial in trials:
        if (value := trial.metrics.get(metric)) is None:
            return None
        by_task[trial.task].append(value)
    return fmean(map(fmean, by_task.values())) if by_task else None


def true_effects(design: DesignShape, priors: Sequence[Prior], gain: float) -> list[TrueEffect]:
    """Return the effect on each metric if the deciding one gains `gain`, and no guarded one changes."""
    return [prior.true_effect(design, 0.0 if index else gain) for index, prior in enumerate(priors)]


@dataclass(frozen=True)
class Forecast:
    """The share of runs that reach each verdict, and their mean length in rounds or tasks."""

    shares: dict[str, float]  # of better, worse and equivalent
    stages: float  # the mean, when a comparison stops
    control_stages: float  # the control runs until the last of the other arms has stopped


def count_simulated_runs(design: DesignShape) -> int:
    """Return how many runs to simulate for a design, or 0 if it is large enough for the formula."""
    values = design.tasks * design.repeats * len(design.metrics)
    if values > _MAX_VALUES_TO_SIMULATE:
        return 0
    return min(max(_SIMULATED_VALUE_BUDGET // values, _MIN_RUNS), _MAX_RUNS)


def forecast_verdicts(design: DesignShape, priors: Sequence[Prior], gain: float) -> Forecast:
    """Forecast how often and how soon a design reaches each verdict, if the true gain is `gain`."""
    if not (runs := count_simulated_runs(design)):
        return _forecast_by_formula(design, priors, gain)
    random = np.random.default_rng(0)
    samples, goals = [], []
    for index, (deciding, prior) in enumerate(zip(design.metrics, priors, strict=True)):
        samples.append(_draw_samples(design, prior, 0.0 if index else gain, runs, random))
        goals.append(MetricGoal(deciding.ratio, prior.scale.better == "lower", deciding.margin))
    found = simulate_runs(goals, design.looks, samples, design.form, design.futility, exact=False)
    shares = {"better": found.better, "worse": found.worse, "equivalent": found.equivalent}
    # The simulation approximates the permutation test, which in a tiny design can never reject.
    possible = reachable_verdicts(design)
    continues = [float((found.size > look.size).mean()) for look in design.looks]
    shares = {name: share if name in possible else 0.0 for name, share in shares.items()}
    return _build_forecast(design, shares, continues)


def smallest_detectable_gain(design: DesignShape, priors: Sequence[Prior]) -> float | None:
    """Return the least true gain that is called better four times in five, or None if none is."""

    def is_enough(gain: float) -> bool:
        return forecast_verdicts(design, priors, gain).shares["better"] >= TARGET_POWER

    return _bisect_smallest(is_enough, priors[0].max_gain)


def smallest_equivalence_margin(design: DesignShape, priors: Sequence[Prior]) -> float | None:
    """Return the least margin at which equal arms are called equivalent four times in five, by the formula."""
    main, *guards = design.metrics

    def is_enough(margin: float) -> bool:
        wider = replace(design, metrics=(replace(main, margin=margin), *guards))
        return verdict_chances(wider, true_effects(wider, priors, 0.0))["equivalent"] >= TARGET_POWER

    return _bisect_smallest(is_enough, 4.99 if main.ratio else 0.99)


def _bisect_smallest(is_enough: Callable[[float], bool], high: float) -> float | None:
    if not is_enough(high):
        return None
    low = 0.0
    while high - low > max(high / 50, 1e-5):
        middle = (low + high) / 2
        low, high = (low, middle) if is_enough(middle) else (middle, high)
    return high


def _draw_samples(
    design: DesignShape, prior: Prior, gain: float, runs: int, random: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    shape, higher = (runs, design.tasks, design.repeats), prior.scale.better == "higher"
    if not prior.control_means:
        logs = random.normal(0, math.sqrt(prior.noise), (2, *shape))
        return np.exp(logs[0]), np.exp(logs[1] + (gain if higher else -gain))
    rates = np.array(prior.control_means)
    same_tasks = design.form == "within" and design.tasks == len(rates)
    control = (rates if same_tasks else random.choice(rates, shape[:2]))[..., None]

    def scores(mean: FloatArray) -> FloatArray:
        mean = mean if higher else 1 - mean
        passes = random.random(shape) < mean
        # Shrunk towards its mean, a pass or a fail has the variance of a partial score.
        return np.asarray(passes + (1 - math.sqrt(prior.noise)) * (mean - passes), dtype=np.float64)

    return scores(control), scores(control + (1 - control) * gain / prior.max_gain)


def _forecast_by_formula(design: DesignShape, priors: Sequence[Prior], gain: float) -> Forecast:
    expected, continues = true_effects(design, priors, gain), [1.0]
    for look in design.looks:
        alpha = design.alpha * look.alpha / design.shared_alpha
        alone = replace(design.with_stages(look.size), sequential=False, alpha=alpha)
        continues.append(min(continues[-1], max(1 - follow_up.chance_of_any_verdict(alone, expected), 0.0)))
    found = verdict_chances(design, expected)
    return _build_forecast(design, {verdict: found[verdict] for verdict in design.verdicts}, continues[1:])


def _build_forecast(design: DesignShape, shares: dict[str, float], continues: Sequence[float]) -> Forecast:
    """Return a Forecast from the chance that a comparison goes on after each look."""
    steps = np.diff([0, *(look.size for look in design.looks)])
    reached = np.array([1.0, *continues[:-1]])
    return Forecast(shares, float(steps @ reached), float(steps @ (1 - (1 - reached) ** (design.arms - 1))))
