"""Rehearses, then works through the schedule.

Judges a rehearsal: did the arm's machinery work? Its score plays no part.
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
from fairtrial.runner.recorder import AttemptRecorder, close_abandoned_attempts
from fairtrial.runner.retries import BROKEN_ARM_FAULTS, RetryingRunner
from fairtrial.runner.scheduler import LookTracker, PendingTrials, Scheduler
from fairtrial.runner.seats import SeatPool
from fairtrial.trial.audit import describe_undelivered


@dataclass(frozen=True)
class RunOptions:
    """What one run may choose, none of which can change a verdict."""

    jobs: int | None = None
    trials: int | None = None
    budget: float | None = None
    wait: bool = False
    cluster: str | None = None
    pilot: bool = False


def finish_killed_run(record: RecordWriter) -> None:
    """For a record that needs no more trials, though its driver did not live to say so."""
    close_abandoned_attempts(record)
    marks = (line.entry for line in reversed(record.history.events))
    if isinstance(
        next((mark for mark in marks if isinstance(mark, entries.RunEntry | entries.StopEntry)), None), entries.RunEntry
    ):
        record.append(entries.StopEntry(reason="", standings=current_verdicts(build_table(record.history))))


class Driver:
    def __init__(
        self,
        record: RecordWriter,
        host: Host,
        executor: Executor,
        control: StopSignal,
        progress: Progress,
        options: RunOptions,
        watch: DiskMonitor,
    ) -> None:
        self._record, self._host, self._control, self._progress = record, host, control, progress
        self._history, self._executor, self._options = record.history, executor, options
        self._experiment = experiment = record.history.registration.experiment
        self._budget_usd = experiment.limits.budget_usd if options.budget is None else options.budget
        self._budget = budget = Budget(record.history, self._budget_usd)
        self._seats = SeatPool(experiment.seats, experiment.limits.backoff, control.halted)
        disk = None if executor.is_cluster else watch  # a cluster's trials do their work on other disks
        recorder = AttemptRecorder(record, host, executor, budget, control, disk)
        attempts = RetryingRunner(record, recorder, self._seats, budget, control, progress)
        self._queue = Scheduler(attempts, self._seats, budget, control, progress, executor, options.wait)

    def run(self) -> None:
        """Run until every trial is settled, or something stops it."""
        close_abandoned_attempts(self._record)
        with self._executor.open() as rebuilt, self._record.reserve_space(self._halt_for_full_disk):
            self._run(rebuilt)

    def _halt_for_full_disk(self, text: str) -> None:
        self._control.halt(StopReason(StopKind.DISK, text))

    def _run(self, rebuilt: tuple[str, ...]) -> None:
        sandbox = self._host.sandbox
        machine = {"fairtrial": VERSION, "python": platform.python_version(), "sandbox": sandbox.version}
        machine |= {"system": platform.system(), "machine": platform.machine()}
        run = entries.RunEntry(
            sandbox=sandbox.name, jobs=self._executor.jobs(), host=machine, budget_usd=self._budget_usd
        )
        self._record.append(
            run.replace(rebuilt=rebuilt, cluster=self._executor.is_cluster, cost_rules=entries.COST_RULES_VERSION)
        )
        self._restore_seat_assignments()
        if self._options.pilot:
            planned = plan_pilot(self._experiment)
            ungraded = [slot for slot in planned if self._history.trial_status(slot.id) != "graded"]
            self._run_trials(planned, "pilot", PendingTrials(ungraded))
        else:
            if self._experiment.limits.rehearsal:
                self._rehearse()
            looks = LookTracker(self._record, self._control, self._progress)
            self._run_trials(plan_trials(self._experiment), "trial", looks)
        self._record.append(
            entries.StopEntry(
                reason=str(self._control.reason or ""), standings=current_verdicts(build_table(self._history))
            )
        )
        reason = self._budget.reason_to_stop()
        if self._control.reason and reason and reason.kind is StopKind.UNKNOWN_COST:
            raise BadInput(f"Stopped because {reason}. {reason.advice}")  # resuming would not help

    def _restore_seat_assignments(self) -> None:
        judging = [self._experiment.judge.phase] if self._experiment.judge else []
        for slot in plan_trials(self._experiment) if self._experiment.seats else ():
            if attempt := self._history.graded_attempt(slot.id):
                for phase in (*self._experiment.arm(slot.arm).phases, *judging):
                    if phase.name in attempt.seats:
                        self._seats.assign_to_block(slot, phase, attempt.seats[phase.name])

    def _rehearse(self) -> None:
        basis = self._history.registration.arm_fingerprint
        slots = [s for s in plan_rehearsal(self._experiment) if basis(s.arm) not in self._history.rehearsed]
        if not slots:
            return
        self._progress.say(f"Rehearsing {format_count(len(slots), 'arm')} on {slots[0].task}. This is not data.")
        passed, problems, faults = [], list[str](), []
        for slot, outcome in self._queue.run_trials(slots, "rehearsal", PendingTrials(slots)):
            evidence = self._record.attempt_folder(slot.id, len(self._history.attempts[slot.id]))
            if found := list(_find_rehearsal_problems(slot.arm, outcome, evidence)):
                problems += found
            elif outcome.fault:
                faults.append(f"the rehearsal of {slot.arm} met the fault {outcome.fault}")
            else:
                passed.append(basis(slot.arm))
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
            self._control.halt(StopReason(StopKind.FAULT, faults[0]))

    def _run_trials(self, planned: list[PlannedTrial], purpose: entries.AttemptPurpose, gate: PendingTrials) -> None:
        most, faults = self._options.trials, []
        done = sum(self._history.trial_status(slot.id) == "graded" for slot in planned)
        if not self._control.halted.is_set():
            self._progress.count("trials", done, done + len(gate.needed))
        for slot, outcome in self._queue.run_trials(gate.select(planned)[:most], purpose, gate):
            if outcome.fault:
                faults.append(outcome.fault)
            else:
                done += 1
                gate.mark_graded(slot)
                self._progress.count("trials", done, done + len(gate.needed))
        if not gate.needed:
            return
        if faults:
            text = f"{format_count(len(faults), 'trial')} ran out of attempts, the last with {faults[-1]}"
            self._control.halt(StopReason(StopKind.FAULT, text))
        else:
            text = f"it was asked to pause after {format_count(most or 0, 'trial')}"
            self._control.halt(StopReason(StopKind.TRIAL_LIMIT, text))


_COULD_NOT_START_EXIT_CODES = (126, 127)


def _find_rehearsal_problems(arm: str, outcome: TrialOutcome, evidence: Path) -> Iterator[str]:
    if outcome.fault:
        if outcome.fault.kind in BROKEN_ARM_FAULTS:
            yield f"{arm}: {outcome.fault.detail}"
        return
    yield from (f"{arm}: {problem}" for problem in describe_undelivered(outcome))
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
