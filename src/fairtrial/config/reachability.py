"""Computes which verdicts a design could reach with the most favourable data. It is exact, and cheap."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from fairtrial.core.limits import PLANNED_TRIALS
from fairtrial.core.text import format_count
from fairtrial.core.values import StoredFinding
from fairtrial.model.experiment import Experiment, is_ratio
from fairtrial.stats.ablation import estimate_sections
from fairtrial.stats.decision import VERDICTS_BY_QUESTION, PlannedLook, Question, plan_looks, share_alpha
from fairtrial.stats.distributions import normal_critical_value, t_critical_value
from fairtrial.stats.interval import AnalysisForm, TaskMoments, pass_fail_interval, sum_differences
from fairtrial.stats.selection import count_survivors

SEE_PLAN = " See what a likely gain needs with: fairtrial plan"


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
    asks: Question = "difference"
    pass_fail: bool = False
    sections: int = 0  # of an ablation
    selection_repeats: int = 0  # in each halving, if the best of the other arms is chosen first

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
            asks=decision.asks,
            pass_fail=decision.pass_fail,
            sections=len(experiment.ablation.sections) if experiment.ablation else 0,
            selection_repeats=design.selection_repeats if design.select else 0,
        )

    @property
    def compared_arms(self) -> int:
        """The number of arms that are compared with the control."""
        return 1 if self.selection_repeats else self.arms - 1

    @property
    def selection_trials(self) -> int:
        """The number of trials that choose an arm, before any that decide."""
        return self.selection_repeats * self.tasks * sum(count_survivors(self.arms - 1))

    @property
    def trials(self) -> int:
        """The most trials that would run, over all arms."""
        return self.selection_trials + (1 + self.compared_arms) * self.tasks * self.repeats

    @property
    def verdicts(self) -> tuple[str, ...]:
        """The answers that its question has, with the one that is hoped for first."""
        if self.sections:
            return ("helps", "hurts")
        answers = VERDICTS_BY_QUESTION[self.asks]
        return (*answers, "worse") if self.asks == "gain" and len(self.metrics) > 1 else answers

    @property
    def hoped_verdict(self) -> str:
        """The answer that approves of an arm, or of a section."""
        return self.verdicts[0]

    @property
    def verdict_if_equal(self) -> str:
        """The right answer when the arms are equal."""
        return {"difference": "equivalent", "gain": "no-gain", "no-loss": "no-loss"}[self.asks]

    @property
    def margin_as_gain(self) -> float:
        """The deciding margin in the units of a gain: a share of the range, or the log of a ratio."""
        main = self.metrics[0]
        return math.log1p(main.margin) if main.ratio else main.margin

    def uses_pass_fail_interval(self, metric: DecidingMetric) -> bool:
        """Return whether a metric gets the tighter interval for pass or fail."""
        return self.pass_fail and not (metric.ratio or self.sections) and (self.form == "within" or self.repeats == 1)

    def needs_significance(self, metric: DecidingMetric) -> bool:
        """Return whether a difference on a metric takes a small p, as well as an interval that excludes none."""
        return self.asks == "difference" and not self.sections and not self.uses_pass_fail_interval(metric)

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
        """The two-sided alpha of one test, once it is divided among all sections, or arms and deciding metrics."""
        return share_alpha(self.alpha, self.sections or max(self.compared_arms * len(self.metrics), 1), self.asks)

    @property
    def max_stages(self) -> int:
        """The most repeats or tasks that the limit on trials allows."""
        return self.count_stages_within(PLANNED_TRIALS)

    def count_stages_within(self, trials: int) -> int:
        """Return the most repeats or, for the scope "similar-tasks", tasks that fit in this many trials."""
        fixed = self.with_stages(0).trials
        return (trials - fixed) // (self.with_stages(1).trials - fixed)

    @property
    def looks(self) -> tuple[PlannedLook, ...]:
        """The points at which the data would be analysed, with the alpha of each."""
        return _plan_looks_cached(self.stages, self.shared_alpha, self.sequential)

    def with_stages(self, stages: int) -> "DesignShape":
        """Return the same design with this many repeats or, for the scope "similar-tasks", tasks."""
        return replace(self, repeats=stages) if self.form == "within" else replace(self, tasks=stages)

    def grow_until(self, enough: "Callable[[DesignShape], bool]") -> "DesignShape | None":
        """Return the smallest design from this size up that is `enough`, or None if it would pass the trial limit."""
        max_stages = self.max_stages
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
        if self.selection_repeats > 1:
            size += f" and design.selection_repeats = {self.selection_repeats}"
        return f"{size} ({format_count(self.trials, 'trial')})"


@lru_cache(maxsize=256)
def _plan_looks_cached(stages: int, alpha: float, sequential: bool) -> tuple[PlannedLook, ...]:
    return tuple(plan_looks(stages, alpha, sequential=sequential))


def critical_value(shape: DesignShape, alpha: float) -> float:
    """Return the normal or t quantile that multiplies the standard error in the padded interval."""
    if shape.form == "within":
        return normal_critical_value(alpha / 2)
    return float(t_critical_value(shape.tasks - 1, alpha / 2)) if shape.tasks > 1 else math.inf


def can_reach_significance(shape: DesignShape, alpha: float) -> bool:
    """Return whether there are enough relabellings for the most extreme of them to have p ≤ alpha."""
    each = math.comb(2 * (repeats := min(shape.repeats, 40)), repeats) if shape.form == "within" else 2
    return bool(2 / each ** min(shape.tasks, 100) <= alpha)


def reachable_verdicts(shape: DesignShape) -> set[str]:
    """Return the verdicts that some data could give this design, at any of its looks. One arm can have none."""
    if shape.arms == 1:
        return set()
    return {verdict for look in shape.looks for verdict in _verdicts_at_look(shape.with_stages(look.size), look.alpha)}


def underpowered_warnings(experiment: Experiment) -> Iterator[StoredFinding]:
    """Warn if no data could give the design a verdict or, for a one-sided question, the answer yes."""
    shape = DesignShape.from_experiment(experiment)
    possible = reachable_verdicts(shape)
    if shape.arms == 1 or shape.hoped_verdict in possible or (possible and shape.asks == "difference"):
        return
    enough = shape.grow_until(lambda size: shape.hoped_verdict in reachable_verdicts(size))
    remedy = f" Even the clearest gain needs {enough.describe_size()}." if enough else ""
    missing = f'the verdict "{shape.hoped_verdict}"' if possible else "any verdict"
    yield StoredFinding(
        code="underpowered",
        message=f"With {format_count(shape.trials, 'trial')}, this design cannot reach {missing}, whatever the "
        f"trials score.{remedy}{SEE_PLAN}",
    )


def smallest_usable_margin(shape: DesignShape) -> float:
    """Return the margin that equal arms cannot be shown to meet, even if every trial scores the same."""
    return min(-_lower_limit(shape.with_stages(look.size), look.alpha, gain=0) for look in shape.looks)


def _lower_limit(shape: DesignShape, alpha: float, gain: int) -> float:
    """Return the lower limit of a score's interval when the control always scores 0, and the arm always `gain`."""
    n = shape.observations
    if shape.uses_pass_fail_interval(DecidingMetric("", ratio=False, margin=0.0)):
        sizes, zeros = np.full(shape.tasks, shape.repeats), np.zeros(shape.tasks)
        control, arm = TaskMoments(sizes, zeros, zeros), TaskMoments(sizes, zeros + gain, zeros)
        return float(pass_fail_interval(control, arm, sum_differences(control, arm, shape.form), alpha)[0])
    padding = 2 if shape.form == "within" else 2 * (1 + gain) ** 2
    return (n * gain - 1 - critical_value(shape, alpha) * math.sqrt(padding)) / (n + 1)


def _verdicts_at_look(shape: DesignShape, alpha: float) -> Iterator[str]:
    n, (main, *guards) = shape.observations, shape.metrics
    if shape.sections:
        z = normal_critical_value(alpha / 2)
        if estimate_sections(np.ones(n), z, ratio=main.ratio).low > (1 if main.ratio else 0):
            yield from shape.verdicts
        return
    if n < 2:
        return
    low = _lower_limit(shape, alpha, gain=1)

    def can_differ(metric: DecidingMetric) -> bool:
        is_significant = not shape.needs_significance(metric) or can_reach_significance(shape, alpha)
        return is_significant and (metric.ratio or low > 0)

    def can_hold(metric: DecidingMetric) -> bool:
        return metric.ratio or low > -metric.margin

    if any(map(can_differ, guards if shape.asks == "gain" else shape.metrics)):
        yield "worse"
    if shape.asks == "gain" and can_hold(main):  # the clearest loss mirrors the clearest gain
        yield "no-gain"
    if not all(map(can_hold, guards)):
        return
    if shape.asks == "no-loss":
        if can_hold(main):
            yield "no-loss"
        return
    if can_differ(main):
        yield "better"
    if shape.asks == "difference" and (main.ratio or -_lower_limit(shape, alpha, gain=0) < main.margin):
        yield "equivalent"
