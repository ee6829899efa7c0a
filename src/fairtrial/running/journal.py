"""Runs one attempt, and ledgers its start, its requests, its finished phases and its end."""

import threading
from collections.abc import Callable
from pathlib import Path

from fairtrial.core import disk
from fairtrial.core.events import Checkpoint, Metered
from fairtrial.core.faults import Fault, Faulted, FaultKind
from fairtrial.core.outcome import TrialOutcome
from fairtrial.core.scratch import subfolder
from fairtrial.record import entries
from fairtrial.record.history import Attempt, Spent
from fairtrial.record.record import Writer
from fairtrial.running.budget import Budget
from fairtrial.running.executor import Executor
from fairtrial.trees.blobs import Blobs
from fairtrial.trial.order import TrialOrder

_KILLED = Fault(kind=FaultKind.INTERRUPTED, detail="the driver was killed")
_TOUCHED = Fault(kind=FaultKind.DISK_FULL, detail="the temporary folder's disk was full while it ran")
_TOO_LARGE = Fault(kind=FaultKind.DISK_FULL, detail="the record's disk had no room for its evidence")


def close_lost(record: Writer) -> None:
    """End the attempts that a killed driver left open."""
    for attempt in record.history.all_attempts():
        if attempt.outcome is None:
            _close(record, attempt, _KILLED)


def _close(record: Writer, attempt: Attempt, fault: Fault) -> TrialOutcome:
    """End an attempt with only the phases that the ledger already holds."""
    outcome = (attempt.checkpoint or TrialOutcome()).but(fault=fault)
    record.keep_attempt(entries.End(trial=attempt.trial, attempt=attempt.number, outcome=outcome), record.blobs)
    return outcome


class Journal:
    def __init__(
        self,
        record: Writer,
        executor: Executor,
        budget: Budget,
        scratch: Path,
        cancel: threading.Event,
        was_full: Callable[[], bool],
    ) -> None:
        self._record, self._execute, self._budget = record, executor.execute, budget
        self._scratch, self._cancel, self._was_full = scratch, cancel, was_full

    def attempt(
        self,
        trial: str,
        purpose: entries.Purpose,
        order: TrialOrder,
        gives_up: Callable[[Fault], bool] = lambda _: False,
    ) -> TrialOutcome:
        record = self._record
        number = len(record.history.attempts.get(trial, ())) + 1

        def emit(event: Metered | Checkpoint) -> bool:
            if isinstance(event, Checkpoint):
                if self._was_full():
                    raise Faulted(_TOUCHED.kind, _TOUCHED.detail)
                record.keep_attempt(entries.Checkpoint(trial=trial, attempt=number, outcome=event.outcome), blobs)
                return self._budget.refusal() is None
            record.append(entries.Usage(trial=trial, attempt=number, **dict(event)))
            return self._budget.charge(trial, Spent.of(event.seat, event.request))

        with subfolder(self._scratch) as folder:
            blobs = Blobs(folder, behind=record.blobs)
            basis = record.history.basis
            record.append(entries.Start(trial=trial, attempt=number, basis=basis, purpose=purpose, seats=order.seated))
            outcome = self._execute(order, blobs, emit, self._cancel)
            if self._was_full():
                return _close(record, record.history.attempts[trial][number - 1], _TOUCHED)
            gave_up = outcome.fault is not None and gives_up(outcome.fault)
            try:
                record.keep_attempt(entries.End(trial=trial, attempt=number, outcome=outcome, gave_up=gave_up), blobs)
            except OSError as error:
                if not disk.lacks_room(error):
                    raise
                return _close(record, record.history.attempts[trial][number - 1], _TOO_LARGE)
        return outcome
