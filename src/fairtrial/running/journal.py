"""Runs one attempt, and ledgers its start, its requests, its finished phases and its end."""

import threading
from collections.abc import Callable
from pathlib import Path

from fairtrial.core.events import Checkpoint, Metered
from fairtrial.core.faults import Fault, FaultKind
from fairtrial.core.outcome import TrialOutcome
from fairtrial.core.scratch import subfolder
from fairtrial.record import entries
from fairtrial.record.history import Spent
from fairtrial.record.record import Writer
from fairtrial.running.budget import Budget
from fairtrial.running.executor import Executor
from fairtrial.trees.blobs import Blobs
from fairtrial.trial.order import TrialOrder


class Journal:
    def __init__(
        self, record: Writer, executor: Executor, budget: Budget, scratch: Path, cancel: threading.Event
    ) -> None:
        self._record, self._execute, self._budget, self._scratch, self._cancel = (
            record,
            executor.execute,
            budget,
            scratch,
            cancel,
        )

    def close_lost(self) -> None:
        """End the attempts that a killed driver left open, keeping the phases that they finished."""
        fault = Fault(kind=FaultKind.INTERRUPTED, detail="the driver was killed")
        for attempt in self._record.history.all_attempts():
            if attempt.outcome is None:
                outcome = (attempt.checkpoint or TrialOutcome()).but(fault=fault)
                end = entries.End(trial=attempt.trial, attempt=attempt.number, outcome=outcome)
                self._record.keep_attempt(end, self._record.blobs)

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
                record.keep_attempt(entries.Checkpoint(trial=trial, attempt=number, outcome=event.outcome), blobs)
                return self._budget.refusal() is None
            record.append(entries.Usage(trial=trial, attempt=number, **dict(event)))
            return self._budget.charge(trial, Spent.of(event.seat, event.request))

        with subfolder(self._scratch) as folder:
            blobs = Blobs(folder, behind=record.blobs)
            basis = record.history.basis
            record.append(entries.Start(trial=trial, attempt=number, basis=basis, purpose=purpose, seats=order.seated))
            outcome = self._execute(order, blobs, emit, self._cancel)
            gave_up = outcome.fault is not None and gives_up(outcome.fault)
            record.keep_attempt(entries.End(trial=trial, attempt=number, outcome=outcome, gave_up=gave_up), blobs)
        return outcome
