"""The input of an analysis: every trial, the rule to apply, and the choices of statistics.

`from_record` fills a Table from a record, and `importers` from results that were made elsewhere.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from fairtrial.analysis.costs import CostMetrics, compute_stand_ins
from fairtrial.analysis.result import Amendment, Finding, Rule, SeatAudit, Selection, Spend, Trial
from fairtrial.analysis.scaling import rescale_metric
from fairtrial.analysis.task_kinds import TaskKind, classify_tasks, expects_changed_files
from fairtrial.core.faults import FaultKind
from fairtrial.core.metrics import is_built_in
from fairtrial.model.experiment import Seat, Section, Task
from fairtrial.model.outcome import ENDED_EARLY_FLAG, TrialOutcome
from fairtrial.model.prices import PriceList
from fairtrial.model.registration import Registration
from fairtrial.stats.interval import AnalysisForm
from fairtrial.trees.blobs import BlobStore


@dataclass(frozen=True)
class AmendmentFacts:
    """An amendment as the result gives it, with what its findings say besides."""

    summary: Amendment
    post_hoc: tuple[str, ...]  # what changed in the rule once scores existed
    verdict_change: str  # for a regrade, the verdicts before and after, in words


@dataclass(frozen=True, kw_only=True)
class RunFacts:
    """What happened while the trials ran, apart from their scores. No verdict depends on it."""

    outcomes: dict[str, TrialOutcome] = field(default_factory=dict)  # of each graded trial, by its ID
    # Graded trial -> check -> the quotes that show its outcome. None are there if an export withholds them.
    check_quotes: dict[str, dict[str, tuple[str, ...]]] = field(default_factory=dict)
    faults: dict[str, list[FaultKind]] = field(default_factory=dict)  # of each trial's counted attempts
    # Graded trial -> the seats as registered when it ran. Empty unless an amendment could have changed an alias.
    seat_settings: dict[str, dict[str, Seat]] = field(default_factory=dict)
    # (arm, phase) -> the models that answered the main conversations of its graded trials.
    served_models: dict[tuple[str, str], list[str]] = field(default_factory=dict)
    prices: PriceList = field(default_factory=lambda: PriceList((), {}))
    unsandboxed_attempts: int = 0
    rebuilt_tasks: frozenset[str] = frozenset()  # whose image or dependencies are not those that were calibrated
    amendments: tuple[AmendmentFacts, ...] = ()
    spend: Spend = field(default_factory=Spend)
    seat_audits: tuple[SeatAudit, ...] = ()
    stop_reason: str | None = None
    replayable: bool = True
    blobs: BlobStore | None = None  # the record's, for the text of the treatments


@dataclass(frozen=True, kw_only=True)
class Table:
    """The trials, rule and choices of statistics that an analysis may use. The defaults are for imported results."""

    name: str
    question: str
    rule: Rule
    arms: tuple[str, ...]
    trials: tuple[Trial, ...]  # in launch order
    levels: dict[str, dict[str, str]] = field(default_factory=dict)  # of a factorial: arm -> factor -> level
    sections: tuple[Section, ...] = ()  # of an ablation, whose two arms are random halves of them
    # With `design.select`, `arms` and `trials` are only those that decide: the control's, and any chosen arm's.
    selection: Selection | None = None
    selection_table: "Table | None" = None  # the variants and their selection trials, with a look for each halving

    # The choices of statistics.
    # If set, each look takes exactly its planned trials, and waits for them. If not, one look takes all that pair up.
    waits_for_trials: bool = False
    # Whether work that kept a suite or a command from reporting a deciding metric gets the worst score.
    absent_is_worst: bool = False
    # Whether a cost of zero, which a ratio cannot take, gets a stand-in.
    replaces_zero_costs: bool = True
    # Trial -> its costs with missing token counts filled in. If None, an unknown cost gets no stand-in.
    cost_estimates: dict[str, CostMetrics] | None = None

    # For the findings and the summaries, and never for a verdict.
    registration: Registration | None = None
    import_findings: tuple[Finding, ...] = ()
    # A function, since a running experiment builds a Table for every look, and a look needs none of this.
    read_run: Callable[[], RunFacts] = RunFacts

    @cached_property
    def run_facts(self) -> RunFacts:
        """What happened while the trials ran. For imported results, every field is empty."""
        return self.read_run()

    @cached_property
    def graded(self) -> list[Trial]:
        """The trials that have a grade."""
        return [trial for trial in self.trials if trial.status == "graded"]

    @cached_property
    def tasks(self) -> list[str]:
        """The names of the tasks, sorted."""
        return sorted({trial.task for trial in self.trials})

    @cached_property
    def registered_tasks(self) -> dict[str, Task]:
        """Each task as it was registered, by name. Imported results have none."""
        return {task.name: task for task in self.registration.experiment.tasks} if self.registration else {}

    @cached_property
    def check_layers(self) -> tuple[str, ...]:
        """The layers that hold checks, and no test or score of any suite."""
        keys = [each.key for each in self.registration.calibrations.values()] if self.registration else []
        of_suites = {layer for key in keys for layer in (*key.tests, *key.scores)}
        return tuple(sorted({layer for key in keys for layer in key.checks} - of_suites))

    @cached_property
    def graded_layers(self) -> frozenset[str]:
        """The layers for which any graded trial has a count of passes."""
        return frozenset(layer for trial in self.graded for layer in trial.passed)

    @cached_property
    def tasks_that_end_early(self) -> frozenset[str]:
        """The tasks on which a trial's cost may be that of only a part of its work."""
        ended = {trial.task for trial in self.graded if ENDED_EARLY_FLAG in trial.flags}
        # Leaving out only those that did end early would choose tasks by how their trials went.
        could_end = (task.name for task in self.registered_tasks.values() if ended and task.tests_only_triggering)
        return frozenset({*ended, *could_end})

    def is_sign_of_trouble(self, trial: Trial, flag: str) -> bool:
        """Return whether a trial has a flag, other than one for changing no file where the work is not in files."""
        if flag not in trial.flags:
            return False
        return flag not in ("no-change", "question") or expects_changed_files(self.registered_tasks.get(trial.task))

    def classify_tasks(self, names: Iterable[str]) -> TaskKind:
        """Return the kind of work that these tasks ask for. Where checks alone decide, their suites are no matter."""
        kind = classify_tasks(self.registered_tasks[name] for name in names if name in self.registered_tasks)
        return "checks" if kind == "code" and self.rule.metric in self.check_layers else kind

    @cached_property
    def cells(self) -> dict[tuple[str, str], list[Trial]]:
        """The graded trials of each (arm, task)."""
        cells = defaultdict(list)
        for trial in self.graded:
            cells[trial.arm, trial.task].append(trial)
        return dict(cells)

    @property
    def treatment_arms(self) -> list[str]:
        """The arms to compare with the control. An imported factorial may name no control, and then has none."""
        if self.sections or (self.selection and self.selection.chosen is None):
            return []
        return [arm for arm in self.arms if arm != self.rule.control] if self.rule.control else []

    @property
    def is_of_selection(self) -> bool:
        """Whether this is another table's `selection_table`, whose trials choose an arm and decide nothing."""
        return bool(self.trials) and self.trials[0].stage == "selection"

    @property
    def all_trials(self) -> tuple[Trial, ...]:
        """The trials of any selection, and then those that decide."""
        return (*self.selection_table.trials, *self.trials) if self.selection_table else self.trials

    @cached_property
    def is_complete(self) -> bool:
        """Whether every trial is graded or no longer needed."""
        return all(trial.status in ("graded", "unneeded") for trial in self.trials)

    @property
    def analysis_form(self) -> AnalysisForm:
        """Whether the rule's scope calls for comparing repeats within tasks, or comparing across tasks."""
        return "within" if self.rule.scope == "these-tasks" else "across"

    def comparison_trials(self, arm: str) -> list[Trial]:
        """Return the trials of `arm` and of the control."""
        return [self.trials[position] for position in self._list_comparison_positions(arm)]

    def comparison_values(self, arm: str, metric: str) -> list[tuple[Trial, float | None]]:
        """Return the trials of `arm` and of the control, each with its `scaled_value` of a metric."""
        if metric not in self._scaled_columns:
            self._scaled_columns[metric] = [(trial, self.scaled_value(trial, metric)) for trial in self.trials]
        column = self._scaled_columns[metric]
        return [column[position] for position in self._list_comparison_positions(arm)]

    def graded_trials_of(self, arm: str) -> list[Trial]:
        """Return the graded trials of one arm."""
        trials = (self.trials[position] for position in self._positions_by_arm.get(arm, ()))
        return [trial for trial in trials if trial.status == "graded"]

    def smallest_look_size(self, trial: Trial) -> int:
        """Return the size that a look must have to hold this trial, in rounds or in tasks."""
        if not self.waits_for_trials:
            return 0
        return trial.repeat if self.analysis_form == "within" else self._task_positions[trial.task]

    def raw_values(self, arm: str, task: str, metric: str) -> list[float]:
        """Return the known values of a metric for one arm on one task, as they were reported."""
        values = (trial.metrics.get(metric) for trial in self.cells.get((arm, task), ()))
        return [value for value in values if value is not None]

    def scaled_value(self, trial: Trial, metric: str) -> float | None:
        """Return a trial's metric as the statistics take it: a score from 0 to 1, a positive cost, or None."""
        if self.stand_ins and (trial.id, metric) in self.stand_ins:
            return self.stand_ins[trial.id, metric]
        decides = metric == self.rule.metric or metric in self.rule.guards
        worst_if_absent = self.absent_is_worst and decides and not is_built_in(metric)
        return rescale_metric(trial, metric, self.rule.scales[metric], worst_if_absent=worst_if_absent)

    @cached_property
    def stand_ins(self) -> dict[tuple[str, str], float]:
        """The value that the statistics take for each (trial, metric) that is a zero or unknown cost."""
        return compute_stand_ins(
            self.graded, self.rule, self.smallest_look_size, self.replaces_zero_costs, self.cost_estimates
        )

    def _list_comparison_positions(self, arm: str) -> list[int]:
        return sorted(chain(*(self._positions_by_arm.get(name, ()) for name in {arm, self.rule.control})))

    @cached_property
    def _scaled_columns(self) -> dict[str, list[tuple[Trial, float | None]]]:
        """Each metric that `comparison_values` has scaled so far, since every comparison needs the control's values."""
        return {}

    @cached_property
    def _positions_by_arm(self) -> dict[str, list[int]]:
        positions = defaultdict(list)
        for position, trial in enumerate(self.trials):
            positions[trial.arm].append(position)
        return dict(positions)

    @cached_property
    def _task_positions(self) -> dict[str, int]:
        return {task: number for number, task in enumerate(dict.fromkeys(trial.task for trial in self.trials), 1)}
