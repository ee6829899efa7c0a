"""Runs one attempt, and writes its start, its requests, its checkpoints and its end to the ledger."""

import traceback
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property, partial

from fairtrial.core.disk import DiskMonitor, temporary_subfolder
from fairtrial.core.errors import FairtrialError, is_disk_full_error
from fairtrial.core.faults import Fault, FaultError, FaultKind
from fairtrial.core.run_control import StopSignal
from fairtrial.core.text import shorten_to_line
from fairtrial.host.host import Host
from fairtrial.model.events import Event, RequestEvent, StageEvent, WaitEvent
from fairtrial.model.outcome import TrialOutcome
from fairtrial.model.schedule import plan_trials
from fairtrial.record import entries
from fairtrial.record.folder import RecordWriter
from fairtrial.record.history import Attempt, SpentRequest
from fairtrial.runner.budget import Budget
from fairtrial.runner.executor import Executor
from fairtrial.runner.model_pins import ModelPins
from fairtrial.runner.tracker import RunTracker
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.buffered_blobs import BufferedBlobStore
from fairtrial.trial.spec import TrialSpec

_DRIVER_KILLED_FAULT = Fault(kind=FaultKind.INTERRUPTED, detail="the driver was killed")
_EVIDENCE_TOO_LARGE_FAULT = Fault(kind=FaultKind.DISK_FULL, detail="the record's disk had no room for its evidence")


def close_abandoned_attempts(record: RecordWriter) -> None:
    """End the attempts that a killed driver left open."""
    for attempt in record.history.all_attempts():
        if attempt.outcome is None:
            _end_at_last_checkpoint(record, attempt, _DRIVER_KILLED_FAULT)


def _last_checkpoint(attempt: Attempt, fault: Fault) -> TrialOutcome:
    """Return an outcome with this fault and only the phases that the ledger already holds."""
    return (attempt.checkpoint or TrialOutcome()).replace(fault=fault)


def _end_at_last_checkpoint(record: RecordWriter, attempt: Attempt, fault: Fault) -> TrialOutcome:
    outcome = _last_checkpoint(attempt, fault)
    record.save_attempt(entries.EndEntry(trial=attempt.trial, attempt=attempt.number, outcome=outcome), record.blobs)
    return outcome


@dataclass(frozen=True)
class AttemptRecorder:
    """Hands attempts to the executor, and writes all that they report to the ledger."""

    record: RecordWriter
    host: Host
    executor: Executor
    budget: Budget
    stop: StopSignal
    disk: DiskMonitor | None
    pins: ModelPins
    tracker: RunTracker

    def run_attempt(
        self, trial: str, purpose: entries.AttemptPurpose, spec: TrialSpec, final_faults: Collection[FaultKind] = ()
    ) -> TrialOutcome:
        """Run and record one attempt. If it meets one of `final_faults`, the ledger marks the trial as given up."""
        outcome = self._run_and_record(trial, purpose, spec, final_faults)
        self.tracker.note_end(self.record.history.attempts[trial][-1])
        return outcome

    def _run_and_record(
        self, trial: str, purpose: entries.AttemptPurpose, spec: TrialSpec, final_faults: Collection[FaultKind]
    ) -> TrialOutcome:
        record, seats = self.record, spec.seat_by_phase
        number = len(record.history.attempts.get(trial, ())) + 1
        with temporary_subfolder(self.host.scratch) as folder:
            blobs = BufferedBlobStore(folder, behind=record.blobs)
            basis = record.history.registration_fingerprint
            start = entries.StartEntry(trial=trial, attempt=number, basis=basis, purpose=purpose, seats=seats)
            record.append(start.replace(sections=self._sections_by_trial.get(trial)))
            attempt = record.history.attempts[trial][number - 1]
            self.tracker.note_start(attempt)
            if self.executor.is_cluster:
                self.tracker.note_wait(trial, "for a worker")
            emit = partial(self._record_event, attempt, spec, blobs)
            try:
                outcome = self.executor.execute(f"{number}-of-{trial}", spec, blobs, emit, self.stop.cancelled)
            except FaultError as error:
                outcome = _last_checkpoint(attempt, error.fault)
            except (FairtrialError, OSError):
                raise
            except Exception as error:
                outcome = self._internal_error_outcome(attempt, error, blobs)
            if fault := self._disk_fault():
                return _end_at_last_checkpoint(record, attempt, fault)
            outcome = self._check_against_history(outcome, attempt, spec)
            gave_up = outcome.fault is not None and outcome.fault.kind in final_faults
            end = entries.EndEntry(trial=trial, attempt=number, outcome=outcome, gave_up=gave_up)
            try:
                record.save_attempt(end, blobs)
            except OSError as error:
                if not is_disk_full_error(error):
                    raise
                return _end_at_last_checkpoint(record, attempt, _EVIDENCE_TOO_LARGE_FAULT)
        return outcome

    @cached_property
    def _sections_by_trial(self) -> dict[str, tuple[int, ...] | None]:
        experiment = self.record.history.registration.experiment
        return {trial.id: trial.sections for trial in plan_trials(experiment)} if experiment.ablation else {}

    def _disk_fault(self) -> Fault | None:
        return self.disk.current_fault() if self.disk else None

    def _record_event(self, attempt: Attempt, spec: TrialSpec, blobs: BlobStore, event: Event) -> bool:
        """Show an event, record any request or checkpoint, and return whether the attempt may spend more."""
        record, trial, number = self.record, attempt.trial, attempt.number
        self.tracker.note_event(trial, event)
        if isinstance(event, StageEvent | WaitEvent):
            return True
        if isinstance(event, RequestEvent):
            usage = event.usage
            record.append(entries.UsageEntry(trial=trial, attempt=number, **dict(usage)))
            self.budget.charge(trial, usage.phase, SpentRequest.from_request(usage.seat, usage.request))
        elif fault := self._disk_fault() or self.pins.check_and_pin(spec.arm.name, event.outcome, spec.seat_by_phase):
            raise FaultError(**dict(fault))
        else:
            record.save_attempt(entries.CheckpointEntry(trial=trial, attempt=number, outcome=event.outcome), blobs)
        # Seat checks go on past a missing price, so that one message can ask for all of them.
        return not self.budget.is_spent if spec.check_only else self.budget.reason_to_stop() is None

    def _internal_error_outcome(self, attempt: Attempt, error: Exception, blobs: BlobStore) -> TrialOutcome:
        """Turn an unexpected exception into a fault of this attempt alone, with its traceback as evidence."""
        report = self.host.scrub("".join(traceback.format_exception(error)).encode(errors="replace"))
        where = self.record.attempt_folder(attempt.trial, attempt.number).relative_to(self.record.folder)
        summary = shorten_to_line(self.host.scrub.scrub_text(repr(error)), 200)
        detail = f"{summary}; the traceback is in the record's {where}/error.txt"
        outcome = _last_checkpoint(attempt, Fault(kind=FaultKind.INTERNAL_ERROR, detail=detail))
        return outcome.replace(files=outcome.files | {"error.txt": blobs.put(report)})

    def _check_against_history(self, outcome: TrialOutcome, attempt: Attempt, spec: TrialSpec) -> TrialOutcome:
        """Return the outcome, with its fault corrected by what earlier attempts show about its models and seat."""
        if fault := self.pins.check_and_pin(spec.arm.name, outcome, spec.seat_by_phase):
            # Only the phases that were checkpointed may be resumed, since the wrong model did the others.
            return _last_checkpoint(attempt, fault).replace(files=outcome.files)
        fault = outcome.fault
        if fault and fault.kind is FaultKind.WRONG_ADDRESS and self.record.history.has_seat_answered(fault.seat or ""):
            return outcome.replace(fault=fault.replace(kind=FaultKind.OVERLOAD))
        return outcome
