"""Computes which verdicts a design could reach with the most favourable data. It is exact, and cheap."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from scipy.special import ndtri, stdtrit

from fairtrial.core.limits import PLANNED_TRIALS
from fairtrial.core.text import format_count
from fairtrial.model.experiment import Experiment, is_ratio
from fairtrial.stats.decision import PlannedLook, plan_looks
from fairtrial.stats.interval import AnalysisForm


@dataclass(frozen=True)
class DecidingMetric:
    """A metric that the verdict rests on, with its margin and whether it is compared as a ratio."""

    metric: str
    ratio: bool
    margin: float


@dataclass(frozen=True)
class DesignShape:
    """The sizes and rules of a design that bear on its statistical power."""

    metrics: tuple[DecidingMetric, ...]  # the deciding metric, then the guards
    arms: int
    tasks: int
    repeats: int
    form: AnalysisForm
    alpha: float
    sequential: bool
    futility: bool = False

    @classmethod
    def from_experiment(cls, experiment: Experiment) -> "DesignShape":
        """Return the shape of an experiment's design."""
        design, decision = experiment.design, experiment.decision
        margins = {decision.metric: decision.margin, **decision.guards}
        return cls(
            metrics=tuple(DecidingMetric(name, is_ratio(name, experiment.metrics), m) for name, m in margins.items()),
            arms=len(experiment.arms),
            tasks=len(experiment.tasks),
            repeats=design.repeats,
            form="within" if design.scope == "these-tasks" else "across",
            alpha=decision.alpha,
            sequential=design.stopping == "sequential",
            futility=design.futility,
        )

    @property
    def trials(self) -> int:
        """The number of planned trials, over all arms."""
        return self.arms * self.tasks * self.repeats

    @property
    def stages(self) -> int:
        """The size in the unit in which looks are counted: repeats, or for the scope "similar-tasks", tasks."""
        return self.repeats if self.form == "within" else self.tasks

    @property
    def observations(self) -> int:
        """The number of paired observations behind one comparison."""
        return self.tasks * self.repeats if self.form == "within" else self.tasks

    @property
    def shared_alpha(self) -> float:
        """The alpha of one test, once it is divided among all arms and deciding metrics."""
        return self.alpha / max((self.arms - 1) * len(self.metrics), 1)

    @property
    def looks(self) -> tuple[PlannedLook, ...]:
        """The points at which the data would be analysed, with the alpha of each."""
        return _plan_looks_cached(self.stages, self.shared_alpha, self.sequential)

    def with_stages(self, stages: int) -> "DesignShape":
        """Return the same design with this many repeats or, for the scope "similar-tasks", tasks."""
        return replace(self, repeats=stages) if self.form == "within" else replace(self, tasks=stages)

    def grow_until(self, enough: "Callable[[DesignShape], bool]") -> "DesignShape | None":
        """Return the smallest design from this size up that is `enough`, or None if it would pass the trial limit."""
        max_stages = PLANNED_TRIALS // self.with_stages(1).trials
        low, high = self.stages - 1, self.stages
        while not enough(self.with_stages(high)):
            if high >= max_stages:
                return None
            low, high = high, min(2 * high, max_stages)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if enough(self.with_stages(middle)) else (middle, high)
        return self.with_stages(high)

    def describe_size(self) -> str:
        """Return the design's size in words, such as "design.repeats = 5 (40 trials)"."""
        size = f"design.repeats = {self.repeats}" if self.form == "within" else format_count(self.tasks, "task")
        return f"{size} ({format_count(self.trials, 'trial')})"


@lru_cache(maxsize=256)
def _plan_looks_cached(stages: int, alpha: float, sequential: bool) -> tuple[PlannedLook, ...]:
    return tuple(plan_looks(stages, alpha, sequential=sequential))


def critical_value(shape: DesignShape, alpha: float) -> float:
    """Return the normal or t quantile that multiplies the standard error in the padded interval."""
    if shape.form == "within":
        return float(-ndtri(alpha / 2))
    return float(-stdtrit(shape.tasks - 1, alpha / 2)) if shape.tasks > 1 else math.inf


def can_reach_significance(shape: DesignShape, alpha: float) -> bool:
    """Return whether there are enough relabellings for the most extreme of them to have p ≤ alpha."""
    each = math.comb(2 * (repeats := min(shape.repeats, 40)), repeats) if shape.form == "within" else 2
    return bool(2 / each ** min(shape.tasks, 100) <= alpha)


def reachable_verdicts(shape: DesignShape) -> set[str]:
    """Return the verdicts that some data could give this design, at any of its looks. One arm can have none."""
    if shape.arms == 1:
        return set()
    return {verdict for look in shape.looks for verdict in _verdicts_at_look(shape.with_stages(look.size), look.alpha)}


def smallest_usable_margin(shape: DesignShape) -> float:
    """Return the margin below which "equivalent" is out of reach, even if every trial scores the same."""
    return min(_half_width_without_variance(shape.with_stages(look.size), look.alpha) for look in shape.looks)


def _half_width_without_variance(shape: DesignShape, alpha: float) -> float:
    return (1 + critical_value(shape, alpha) * math.sqrt(2)) / (shape.observations + 1)


def _verdicts_at_look(shape: DesignShape, alpha: float) -> Iterator[str]:
    n, (main, *guards) = shape.observations, shape.metrics
    if n < 2:
        return
    # The interval's lower limit when the control always scores 0 and the arm 1.
    low = (n - 1 - critical_value(shape, alpha) * math.sqrt(2 if shape.form == "within" else 8)) / (n + 1)
    differs = [can_reach_significance(shape, alpha) and (metric.ratio or low > 0) for metric in shape.metrics]
    if any(differs):
        yield "worse"
    if all(guard.ratio or low > -guard.margin for guard in guards):
        if differs[0]:
            yield "better"
        if main.ratio or _half_width_without_variance(shape, alpha) < main.margin:
            yield "equivalent"
