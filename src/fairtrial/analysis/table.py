"""Every planned trial and the rule to apply: all that an analysis may use."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

from fairtrial.analysis.costs import compute_substitute_costs
from fairtrial.analysis.result import Finding, Rule, Trial
from fairtrial.analysis.scaling import rescale_metric
from fairtrial.core.metrics import is_built_in
from fairtrial.record.history import History
from fairtrial.stats.interval import AnalysisForm


@dataclass(frozen=True)
class Table:
    name: str
    question: str
    rule: Rule
    arms: tuple[str, ...]
    trials: tuple[Trial, ...]  # in launch order
    history: History | None = None  # absent for results from elsewhere
    levels: dict[str, dict[str, str]] = field(default_factory=dict)  # of a factorial: arm -> factor -> level
    notes: tuple[Finding, ...] = ()  # what the reader of outside results found
    estimates: dict[str, dict[str, float | None]] | None = None  # trial -> its costs, with missing tokens filled in

    @cached_property
    def graded(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.status == "graded"]

    @cached_property
    def tasks(self) -> list[str]:
        return sorted({trial.task for trial in self.trials})

    @cached_property
    def cells(self) -> dict[tuple[str, str], list[Trial]]:
        """The graded trials of each (arm, task)."""
        cells = defaultdict(list)
        for trial in self.graded:
            cells[trial.arm, trial.task].append(trial)
        return dict(cells)

    @property
    def treatment_arms(self) -> list[str]:
        return [arm for arm in self.arms if arm != self.rule.control]

    @cached_property
    def complete(self) -> bool:
        return all(trial.status in ("graded", "unneeded") for trial in self.trials)

    def values(self, arm: str, task: str, metric: str) -> list[float]:
        found = (trial.metrics.get(metric) for trial in self.cells.get((arm, task), ()))
        return [value for value in found if value is not None]

    @property
    def form(self) -> AnalysisForm:
        return "within" if self.rule.scope == "these-tasks" else "across"

    @property
    def hypothesis_count(self) -> int:
        """How many tests share alpha."""
        return len(self.treatment_arms) * (1 + len(self.rule.guards))

    def comparison_trials(self, arm: str) -> list[Trial]:
        return [trial for trial in self.trials if trial.arm in (arm, self.rule.control)]

    def smallest_look_size(self, trial: Trial) -> int:
        """The smallest look that holds this trial. Results from elsewhere have one look, which holds all."""
        if self.history is None:
            return 0
        return trial.repeat if self.form == "within" else self._task_order[trial.task]

    def value(self, trial: Trial, metric: str) -> float | None:
        """As the statistics take it. Work that kept a suite or a command from reporting scores the worst."""
        if self.stand_ins and (trial.id, metric) in self.stand_ins:
            return self.stand_ins[trial.id, metric]
        decides = self.history is not None and (metric == self.rule.metric or metric in self.rule.guards)
        return rescale_metric(
            trial, metric, self.rule.scales[metric], worst_if_absent=decides and not is_built_in(metric)
        )

    @cached_property
    def stand_ins(self) -> dict[tuple[str, str], float]:
        """What the statistics take for each (trial, metric) that is a cost of zero, or an unknown one."""
        if self.history and self.history.cost_rules == 1:
            return {}
        return compute_substitute_costs(self.graded, self.rule, self.smallest_look_size, self.estimates)

    @cached_property
    def _task_order(self) -> dict[str, int]:
        return {task: number for number, task in enumerate(dict.fromkeys(trial.task for trial in self.trials), 1)}
