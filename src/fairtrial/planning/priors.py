"""What trials are assumed to look like: learnt from earlier ones, or else typical of agents on coding tasks."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, pvariance

from fairtrial.analysis.power_formula import TrueEffect
from fairtrial.analysis.result import Scale, Trial
from fairtrial.analysis.scaling import rescale_metric
from fairtrial.config.reachability import DesignShape
from fairtrial.model.experiment import Experiment
from fairtrial.model.scales import SCORE_SCALE, built_in_scale

_TYPICAL_LOG_SIGMA = 0.5
_MAX_LOG_RATIO = math.log(100)


@dataclass(frozen=True)
class PilotData:
    """Graded trials to learn from."""

    source: str = ""
    control: str = ""
    trials: tuple[Trial, ...] = ()


@dataclass(frozen=True)
class Prior:
    """One metric. A score is turned so that higher is better, and a ratio is in logs."""

    scale: Scale
    control_means: tuple[float, ...]  # the control's mean score on each task; none for a ratio
    noise: float  # a score's variance as a share of that of pass or fail; for a ratio, the variance of a log
    trial_count: int  # trials

    @cached_property
    def max_gain(self) -> float:
        """The largest gain there is."""
        return 1 - fmean(self.control_means) if self.control_means else _MAX_LOG_RATIO

    @cached_property
    def _between_task_variance(self) -> float:
        return pvariance(self.control_means)

    def true_effect(self, layout: DesignShape, gain: float) -> TrueEffect:
        """A gain closes the same share of each task's gap to the top."""
        within, between = 2 * self.noise, 0.0
        if self.control_means:
            gap, kept = self.max_gain, 1 - gain / self.max_gain
            squares = gap**2 + self._between_task_variance
            within = self.noise * (gap - squares + kept * gap - kept**2 * squares)
            between = (1 - kept) ** 2 * self._between_task_variance
        return TrueEffect(gain, within if layout.form == "within" else between + within / layout.repeats)

    def to_reported_effect(self, gain: float) -> float:
        """As a result would give it: arm minus control in the metric's units, or arm over control."""
        signed = gain if self.scale.better == "higher" else 0.0 - gain
        return signed * (self.scale.range[1] - self.scale.range[0]) if self.scale.range else math.exp(signed)


def estimate_prior(experiment: Experiment, metric: str, earlier: PilotData) -> Prior:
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
    known = {
        task: (sum(cell) + noise / 2) / (len(cell) + noise)
        for (arm, task), cell in cells.items()
        if arm == earlier.control
    }
    if not known:
        return Prior(scale, _typical_pass_rates(len(experiment.tasks)), 1.0, 0)
    pool, new = sorted(known.values()), [task.name for task in experiment.tasks if task.name not in known]
    known |= {task: pool[int((index + 0.5) * len(pool) / len(new))] for index, task in enumerate(new)}
    return Prior(scale, tuple(known[task.name] for task in experiment.tasks), noise, sum(map(len, cells.values())))


def _typical_pass_rates(tasks: int) -> tuple[float, ...]:
    """Evenly spaced quantiles of Beta(½, ½): most tasks are nearly always passed, or nearly always failed."""
    return tuple(math.sin(math.pi / 2 * (index + 0.5) / tasks) ** 2 for index in range(tasks))


def mean_cost_per_arm(experiment: Experiment, metric: str, earlier: PilotData) -> list[float] | None:
    """Of one trial of each arm, the control first. An arm not seen before counts as the control."""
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


def assume_true_effects(layout: DesignShape, beliefs: Sequence[Prior], gain: float) -> list[TrueEffect]:
    """The deciding metric gains, and no guarded one changes."""
    return [belief.true_effect(layout, 0.0 if index else gain) for index, belief in enumerate(beliefs)]
