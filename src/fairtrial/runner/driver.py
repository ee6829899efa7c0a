"""Drives one `fairtrial run`: rehearses the arms, runs the planned trials and records why it stopped.

A rehearsal is not data, and a low score never fails it. It fails in these cases:
- The arm's set-up fails, or a command cannot start.
- A phase misses one of its `produces`.
- The arm's treatment does not reach the model, or another arm's does.
- The arm exits with an error and has changed nothing.
"""

import platform
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fairtrial.analysis.from_record import build_table, current_verdicts
from fairtrial.core.disk import DiskMonitor
from fairtrial.core.errors import BadInput, CheckFailed
from fairtrial.core.run_control import Progress, StopKind, StopReason, StopSignal
from fairtrial.core.text import format_count, join_names, output_tail
from fairtrial.core.version import VERSION
from fairtrial.host.host import Host
from fairtrial.model.outcome import TrialOutcome
from fairtrial.model.schedule import PlannedTrial, plan_pilot, plan_rehearsal, plan_trials
from fairtrial.record import entries
from fairtrial.record.folder import RecordWriter
from fairtrial.runner.budget import Budget
from fairtrial.runner.executor import Executor
from fairtrial.runner.halvings import take_due_halvings
from fairtrial.runner.model_pins import ModelPins
from fairtrial.runner.recorder import AttemptRecorder, close_abandoned_attempts
from fairtrial.runner.retries import BROKEN_ARM_FAULTS, RetryingRunner
from fairtrial.runner.scheduler import LookTracker, PendingTrials, Scheduler
from fairtrial.runner.seats import SeatPool
from fairtrial.runner.tracker import RunTracker
from fairtrial.trial.audit import describe_undelivered

_COULD_NOT_START_EXIT_CODES = (126, 127)


@dataclass(frozen=True)
class RunOptions:
    """The options of one `fairtrial run`, none of which can change a verdict."""

    jobs: int | None = None
    trials: int | None = None
    budget: float | None = None
    wait: bool = False
    cluster: str | None = None
    pilot: bool = False


class Driver:
    """Runs a frozen experiment's rehearsal and trials, or its pilot, and writes them to the record."""

    def __init__(
        self,
        record: RecordWriter,
        host: Host,
        executor: Executor,
        stop: StopSignal,
        progress: Progress,
        options: RunOptions,
        disk: DiskMonitor,
    ) -> None:
        close_abandoned_attempts(record)
        self._record, self._host, self._stop, self._progress = record, host, stop, progress
        self._history, self._executor, self._options = record.history, executor, options
        self._experiment = experiment = record.history.registration.experiment
        limit = experiment.limits.budget_usd if options.budget is None else options.budget
        self._budget = budget = Budget(record.history, limit)
        self.tracker = tracker = RunTracker(record.history, budget)
        seats = SeatPool(record.history, stop)
        local_disk = None if executor.is_cluster else disk  # a cluster's trials do their work on other disks
        recorder = AttemptRecorder(record, host, executor, budget, stop, local_disk, ModelPins(record.history), tracker)
        runner = RetryingRunner(recorder, seats, progress)
        self._scheduler = Scheduler(runner, executor, seats, budget, stop, progress, tracker, options.wait)
        self._trials_left = options.trials  # before it is to pause

    def run(self) -> None:
        """Run until every needed trial is graded, or something stops the run."""
        with self._executor.open() as rebuilt, self._record.reserve_space(self._halt_for_full_disk):
            self._record_start(rebuilt)
            if self._options.pilot:
                planned = plan_pilot(self._experiment)
                ungraded = [trial for trial in planned if self._history.trial_status(trial.id) != "graded"]
                self._run_trials(planned, "pilot", PendingTrials(ungraded))
            else:
                if self._experiment.limits.rehearsal:
                    self._rehearse()
                self._run_experiment()
            _record_stop(self._record, self._stop.reason)
            reason = self._budget.reason_to_stop()
            if self._stop.reason and reason and reason.kind is StopKind.UNKNOWN_COST:
                raise BadInput(f"Stopped because {reason}. {reason.advice}")  # resuming would not help

    def _halt_for_full_disk(self, text: str) -> None:
        self._stop.halt(StopReason(StopKind.DISK, text))

    def _record_start(self, rebuilt: tuple[str, ...]) -> None:
        sandbox = self._host.sandbox
        machine = {"fairtrial": VERSION, "python": platform.python_version(), "sandbox": sandbox.version}
        entry = entries.RunEntry(
            sandbox=sandbox.name,
            jobs=self._executor.jobs(),
            host=machine | {"system": platform.system(), "machine": platform.machine()},
            budget_usd=self._budget.limit,
            rebuilt=rebuilt,
            cluster=self._executor.is_cluster,
            cost_rules=entries.COST_RULES_VERSION,
        )
        self._record.append(entry)

    def _rehearse(self) -> None:
        """Run one unscored trial of each arm that has not yet passed one. Raise CheckFailed if an arm is broken."""
        fingerprint = self._history.registration.arm_fingerprint
        trials = [t for t in plan_rehearsal(self._experiment) if fingerprint(t.arm) not in self._history.rehearsed]
        if not trials:
            return
        self._progress.say(f"Rehearsing {format_count(len(trials), 'arm')} on {trials[0].task}. This is not data.")
        passed, problems, faults = [], list[str](), []
        for trial, outcome in self._scheduler.run_trials(trials, "rehearsal", PendingTrials(trials)):
            evidence = self._record.attempt_folder(trial.id, len(self._history.attempts[trial.id]))
            if found := list(_find_rehearsal_problems(trial.arm, outcome, evidence)):
                problems += found
            elif outcome.fault:
                faults.append(f"the rehearsal of {trial.arm} met the fault {outcome.fault}")
            else:
                passed.append(fingerprint(trial.arm))
        self._record.append(entries.RehearsalEntry(passed=tuple(passed), problems=tuple(problems)))
        if problems:
            self._record.append(entries.StopEntry(reason="the rehearsal failed"))
            raise CheckFailed(
                "The rehearsal failed, so no trial was started.\n"
                + "".join(f"  {problem}\n" for problem in problems)
                + f"The evidence is in {self._record.folder / 'trials'}/rehearsal.*. "
                'Fix the arm, log the fix with `fairtrial amend --reason "..."`, and run again.'
            )
        if faults:
            self._stop.halt(StopReason(StopKind.FAULT, faults[0]))

    def _run_experiment(self) -> None:
        """Run each halving of any selection to its end, and then the trials that decide."""
        planned = plan_trials(self._experiment)
        # No trial starts ahead of a halving, since it could be one of an arm that is about to be dropped.
        while waiting := take_due_halvings(self._record, self._stop, self._progress):
            self.tracker.reload_states()
            pending = PendingTrials(waiting)
            later = self._history.count_trials_after_halving()
            self._run_trials(planned, "trial", pending, later)
            if pending.needed:
                return
        if self._history.halvings:
            self.tracker.reload_states()
        if not self._history.is_selecting:
            self._run_trials(planned, "trial", LookTracker(self._record, self._stop, self._progress))

    def _run_trials(
        self, planned: list[PlannedTrial], purpose: entries.AttemptPurpose, pending: PendingTrials, later: int = 0
    ) -> None:
        """Run the planned trials that are still needed, and halt the run with a reason if any is left.

        `later` is the number of trials to follow these, for the count of progress.
        """
        faults = []
        done = sum(self._history.trial_status(trial.id) == "graded" for trial in planned)
        if not self._stop.halted.is_set():
            self._progress.count("trials", done, done + len(pending.needed) + later)
        trials = pending.select_needed(planned)[: self._trials_left]
        if self._trials_left is not None:
            self._trials_left -= len(trials)
        for trial, outcome in self._scheduler.run_trials(trials, purpose, pending):
            if outcome.fault:
                faults.append(outcome.fault)
            else:
                done += 1
                others = len(pending.needed) - (trial.id in pending.needed)
                pending.mark_graded(trial)
                if len(pending.needed) < others:  # a look has settled a verdict
                    self.tracker.mark_unneeded(pending.needed)
                self._progress.count("trials", done, done + len(pending.needed) + later)
        if pending.needed and faults:
            text = f"{format_count(len(faults), 'trial')} ran out of attempts, the last with {faults[-1]}"
            self._stop.halt(StopReason(StopKind.FAULT, text))
        elif pending.needed:
            text = f"it was asked to pause after {format_count(self._options.trials or 0, 'trial')}"
            self._stop.halt(StopReason(StopKind.TRIAL_LIMIT, text))


def finish_killed_run(record: RecordWriter) -> None:
    """Write the closing ledger entries of a run that was killed when it needed no more trials."""
    close_abandoned_attempts(record)
    run_or_stop = (entries.RunEntry, entries.StopEntry)
    marks = [line.entry for line in record.history.events if isinstance(line.entry, run_or_stop)]
    if marks and isinstance(marks[-1], entries.RunEntry):
        _record_stop(record, None)


def _record_stop(record: RecordWriter, reason: StopReason | None) -> None:
    verdicts = current_verdicts(build_table(record.history))
    record.append(entries.StopEntry(reason=reason.text if reason else "", standings=verdicts))


def _find_rehearsal_problems(arm: str, outcome: TrialOutcome, evidence: Path) -> Iterator[str]:
    """Yield each sign that an arm's set-up did not work in its rehearsal. The score plays no part."""
    if outcome.fault:
        if outcome.fault.kind in BROKEN_ARM_FAULTS:
            yield f"{arm}: {outcome.fault.detail}"
        return
    yield from (f"{arm}: {problem}" for problem in describe_undelivered(outcome.phases))
    if foreign := list(dict.fromkeys(name for phase in outcome.phases for name in phase.audit.foreign_loaded)):
        yield (
            f"{arm}: its model was given {join_names(foreign)}. If the task's tree holds a copy, take it out with "
            "`remove` under [defaults]. Otherwise look in the task's image, and in this arm's setup and mounts."
        )
    for number, phase in enumerate(outcome.phases, 1):
        if phase.missing:
            problem = f"did not produce {join_names(phase.missing)}"
        elif "start-failed" in phase.flags:
            problem = "had no services: the task's start must also work a second time, on what the first left in /tmp"
        elif phase.exit_code and "no-change" in outcome.flags:
            problem = f"exited {phase.exit_code} having changed nothing"
        elif phase.exit_code in _COULD_NOT_START_EXIT_CODES and not phase.changed:
            problem = f"could not start its command (exit {phase.exit_code})"
        else:
            continue
        outputs = (evidence / f"{number}-{phase.name}.{stream}.txt" for stream in ("stdout", "stderr"))
        said = output_tail(*(path.read_bytes() for path in outputs if path.exists()))
        yield f"{arm}: phase {phase.name} {problem}." + "".join(f"\n    | {line}" for line in said.splitlines())
