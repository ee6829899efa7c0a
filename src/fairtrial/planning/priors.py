"""The assumed level and noise of each metric, from which a plan draws its simulated trials.

They are learnt from earlier trials, or else are typical of agents on coding tasks.

With no earlier trials, a trial passes or fails, and tasks' pass rates are spread as Beta(½, ½). The checks of mined
tasks each pass half the time, independently. Costs are lognormal with σ = 0.5.

With earlier trials, each task's rate is pulled toward the overall mean by as much as chance explains of their spread. A
control that always passed is taken always to pass.

A gain closes the same share of each task's gap to the top, and a loss takes the same share of its score. Guarded
metrics do not change. Only one section, variant or factor level has the effect, and the others have none.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean, pvariance, variance

import numpy as np

from fairtrial.analysis.follow_up import TrueEffect
from fairtrial.analysis.result import Scale, Trial
from fairtrial.analysis.scaling import rescale_metric
from fairtrial.config.reachability import DesignShape
from fairtrial.model.experiment import SCORE_SCALE, Experiment, built_in_scale
from fairtrial.stats.interval import FloatArray

_TYPICAL_LOG_SIGMA = 0.5
_MAX_LOG_RATIO = math.log(100)
_ROUNDING = 1e-9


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
    def max_loss(self) -> float:
        """The largest loss that the control leaves room for."""
        return fmean(self.control_means) if self.control_means else _MAX_LOG_RATIO

    @cached_property
    def _between_task_variance(self) -> float:
        return pvariance(self.control_means)

    @property
    def never_varies(self) -> bool:
        """Whether the control is taken to pass always or to fail always, on each task."""
        return bool(self.control_means) and set(self.control_means) <= {0.0, 1.0}

    def largest_effect(self, design: DesignShape) -> float:
        """Return the most that an arm could gain, or that a section of the control's whole file could be worth."""
        return self.max_loss if design.sections else self.max_gain

    def with_surprises(self, share: float) -> "Prior":
        """Return the prior of a control whose result is the opposite of the usual one in this share of trials."""
        return replace(self, control_means=tuple(mean + share * (1 - 2 * mean) for mean in self.control_means))

    def _share_moved(self, gain: float) -> float:
        """Return the share of each task's gap to the top that a gain closes, or of its score that a loss takes."""
        return min(abs(gain) / (self.max_gain if gain > 0 else self.max_loss), 1.0) if gain else 0.0

    def trial_variance(self, gain: float) -> float:
        """Return the variance between repeats of an arm with this gain, as a mean over tasks."""
        if not self.control_means:
            return self.noise
        room, kept = self.max_gain if gain > 0 else self.max_loss, 1 - self._share_moved(gain)
        return self.noise * max(kept * room - kept**2 * (room**2 + self._between_task_variance), 0.0)

    def true_effect(self, design: DesignShape, gain: float) -> TrueEffect:
        """Return a gain with the variance of one of the design's observations."""
        change = -gain if design.sections else gain  # the control has every section
        within = self.trial_variance(0.0) + self.trial_variance(change)
        between = self._share_moved(change) ** 2 * self._between_task_variance if self.control_means else 0.0
        if design.form == "within":
            return TrueEffect(gain, within, fractional=self.noise < 1)
        return TrueEffect(gain, between + within / design.repeats, fractional=self.noise < 1 or design.repeats > 1)

    def draw_arms(
        self, design: DesignShape, gains: Sequence[float], runs: int, random: np.random.Generator
    ) -> list[FloatArray]:
        """Draw the scores or costs of an arm with each of `gains`, shaped (runs, tasks, repeats)."""
        shape, higher = (runs, design.tasks, design.repeats), self.scale.better == "higher"
        if not self.control_means:
            sigma = math.sqrt(self.noise)
            return [np.exp(random.normal(gain if higher else -gain, sigma, shape)) for gain in gains]
        rates = np.array(self.control_means)
        same_tasks = design.form == "within" and design.tasks == len(rates)
        control = (rates if same_tasks else random.choice(rates, shape[:2]))[..., None]
        arms = []
        for gain in gains:
            mean = control + (1 - control if gain > 0 else -control) * self._share_moved(gain)
            mean = mean if higher else 1 - mean
            passes = random.random(shape) < mean
            # Shrunk towards its mean, a pass or a fail has the variance of a partial score.
            arms.append(np.asarray(passes + (1 - math.sqrt(self.noise)) * (mean - passes), dtype=np.float64))
        return arms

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
            if experiment.decision.pass_fail and scale.range:  # which the earlier trials may not have had
                good = float(good >= 1 - _ROUNDING)
            cells[trial.arm, trial.task].append(good if scale.range else math.log(value))
    repeated = [(cell, fmean(cell)) for cell in cells.values() if len(cell) > 1]
    squares = math.fsum((value - mean) ** 2 for cell, mean in repeated for value in cell)
    # A few trials often agree by luck, so the noise has one typical trial mixed in.
    if scale.range is None:
        freedom = sum(len(cell) - 1 for cell, _ in repeated)
        return Prior(scale, (), (squares + _TYPICAL_LOG_SIGMA**2) / (freedom + 1), freedom + len(repeated))
    noise = min((squares + 0.25) / (math.fsum(len(cell) * mean * (1 - mean) for cell, mean in repeated) + 0.25), 1.0)
    noise = 1.0 if experiment.decision.pass_fail or noise > 1 - _ROUNDING else noise
    of_control = {task: cell for (arm, task), cell in cells.items() if arm == earlier.control}
    if not of_control:
        return _guess_score_prior(experiment, metric, scale)
    known = _estimate_task_means(of_control, noise)
    pool, new = sorted(known.values()), [task.name for task in experiment.tasks if task.name not in known]
    known |= {task: pool[int((index + 0.5) * len(pool) / len(new))] for index, task in enumerate(new)}
    return Prior(scale, tuple(known[task.name] for task in experiment.tasks), noise, sum(map(len, cells.values())))


def _guess_score_prior(experiment: Experiment, metric: str, scale: Scale) -> Prior:
    """Return the prior of a score that no trial has shown: a pass or a fail, unless it is mined tasks' own checks."""
    tasks = experiment.tasks
    counts = [sum(metric in check.layers for check in task.checks) for task in tasks]
    are_habits = all(task.origin and task.suite and metric not in task.suite.layers for task in tasks) and all(counts)
    if experiment.decision.pass_fail or not are_habits:
        return Prior(scale, _typical_pass_rates(len(tasks)), 1.0, 0)
    # An agent has much the same habits on every task. Independent checks vary most when each passes half the time.
    return Prior(scale, (0.5,) * len(tasks), fmean(1 / count for count in counts), 0)


def _estimate_task_means(scores: Mapping[str, Sequence[float]], noise: float) -> dict[str, float]:
    """Return each task's mean, pulled toward the mean of all tasks by as much as chance explains of their spread.

    This keeps the overall mean and the variance between repeats that were seen. Pulling each task toward a half would
    not: it would give a control that always passed room to gain, and noise that it never showed.
    """
    means = {task: fmean(cell) for task, cell in scores.items()}
    overall, spread = fmean(means.values()), pvariance(means.values())
    if not spread:
        return means
    typical = noise * overall * (1 - overall) / 2  # for a task with one trial, as in `_typical_pass_rates`
    errors = [variance(cell) / len(cell) if len(cell) > 1 else typical for cell in scores.values()]
    kept = math.sqrt(max(1 - fmean(errors) / spread, 0.0))
    return {task: mean + (1 - kept) * (overall - mean) for task, mean in means.items()}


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
