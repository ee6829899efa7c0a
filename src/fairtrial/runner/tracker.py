"""Keeps the status of a run as it goes: what each running trial is doing, the counts of trials, and the spend.

A judge's tool calls are left out of the status, since they could hold a score.
"""

import math
import threading
import time
from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from fairtrial.analysis.trial_states import read_trial_states
from fairtrial.core.faults import FaultKind
from fairtrial.core.run_status import RunningTrial, RunStatus, TrialCounts, WaitStatus, count_states
from fairtrial.model.events import Event, RequestEvent, StageEvent, WaitEvent
from fairtrial.record.history import Attempt, History, SpendTotal, SpentRequest, TrialStatus
from fairtrial.runner.budget import Budget

_WAITING = "waiting"


@dataclass(frozen=True)
class _Wait:
    """What is being waited for, and until when on the monotonic clock, if that is known."""

    reason: str | None = None
    until: float | None = None

    def describe(self, now: float) -> WaitStatus:
        if self.until is None:
            return WaitStatus(waiting=self.reason, wait_seconds=None)
        if self.until <= now:
            return WaitStatus(waiting=None, wait_seconds=None)
        return WaitStatus(waiting=self.reason, wait_seconds=math.ceil(self.until - now))


def _wait_to_retry(reason: FaultKind, seconds: float) -> _Wait:
    return _Wait(f"after {reason}", time.monotonic() + seconds)


@dataclass
class _TrialProgress:
    """What one running trial has done so far, and what it is doing."""

    began: float = field(default_factory=time.monotonic)
    has_started: bool = False
    phase: str = _WAITING
    is_judging: bool = False
    last_tool_call: str | None = None
    spend: SpendTotal = field(default_factory=SpendTotal)
    wait: _Wait = _Wait()

    def describe(self, trial: str, now: float) -> RunningTrial:
        return {
            "id": trial,
            "phase": self.phase,
            "seconds": int(now - self.began),
            "requests": self.spend.requests,
            "last_tool_call": self.last_tool_call,
            # An agent that calls its provider directly tells of its requests only at its end.
            **self.spend.describe(trusts_zero=False),
            **self.wait.describe(now),
        }


class RunTracker:
    """Follows a run's trials, and gives its status at any moment without reading the ledger. Any thread may call it."""

    def __init__(self, history: History, budget: Budget) -> None:
        self._history, self._budget, self._prices = history, budget, history.price_list()
        self._lock = threading.Lock()
        self._running: dict[str, _TrialProgress] = {}
        self._wait = _Wait()
        self._faults = history.count_faults()
        self._trusts_zero = history.would_show_any_spend()
        self._states: dict[str, TrialStatus] = {}
        self._unlisted = 0
        self._counts: TrialCounts | None = None  # None once the states have changed
        self.reload_states()

    def get_status(self) -> RunStatus:
        """Return the status of the run, as `fairtrial status` gives it."""
        with self._lock:
            now = time.monotonic()
            self._counts = self._counts or count_states(self._states.values(), self._unlisted)
            return {
                **self._counts,
                **self._budget.spend.describe(self._trusts_zero),
                "faults": dict(self._faults),
                "stopped": None,
                "frozen": True,
                "simulated": self._history.registration.experiment.simulated,
                "in_progress": True,
                **self._wait.describe(now),
                "running": [progress.describe(trial, now) for trial, progress in self._running.items()],
            }

    def reload_states(self) -> None:
        """Read the trials' states from the history again, as is needed after a halving. No trial may be running."""
        states = read_trial_states(self._history)
        with self._lock:
            (self._states, self._unlisted), self._counts = states, None

    def mark_unneeded(self, needed: Container[str]) -> None:
        """Count each ungraded trial that is not among `needed` as unneeded."""
        with self._lock:
            unneeded = [trial for trial, state in self._states.items() if state != "graded" and trial not in needed]
            self._states.update(dict.fromkeys(unneeded, "unneeded"))
            self._counts = None

    @contextmanager
    def track(self, trial: str) -> Iterator[None]:
        """List a trial, a rehearsal or a seat check as running during a `with` block."""
        with self._lock:
            self._running[trial] = _TrialProgress()
        try:
            yield
        finally:
            with self._lock:
                del self._running[trial]

    def note_wait(self, trial: str, reason: str) -> None:
        """Note what a trial waits for before its next attempt can start, such as "for a seat"."""
        with self._lock:
            if progress := self._running.get(trial):
                progress.phase, progress.wait = _WAITING, _Wait(reason)

    def note_backoff(self, trial: str, reason: FaultKind, seconds: float) -> None:
        """Note that a trial waits for this long after a fault."""
        with self._lock:
            if progress := self._running.get(trial):
                progress.phase, progress.wait = _WAITING, _wait_to_retry(reason, seconds)

    def note_run_wait(self, reason: str, seconds: float) -> None:
        """Note that the whole run waits for this long, as it does for quota."""
        self._wait = _Wait(reason, time.monotonic() + seconds)

    def note_event(self, trial: str, event: Event) -> None:
        """Note an event of a running attempt."""
        with self._lock:
            if (progress := self._running.get(trial)) is None:
                return
            match event:
                case StageEvent():
                    if not progress.has_started:  # its time in the queue is not its own
                        progress.began, progress.has_started = time.monotonic(), True
                    progress.phase, progress.wait = event.name, _Wait()
                    progress.is_judging = event.stage == "judging"
                case WaitEvent():
                    progress.wait = _wait_to_retry(event.reason, event.seconds)
                case RequestEvent(usage, answer):
                    progress.spend.add(SpentRequest.from_request(usage.seat, usage.request), self._prices)
                    if answer.calls and not progress.is_judging:  # a judge's tool call can hold its scores
                        progress.last_tool_call = str(answer.calls[-1])

    def note_start(self, attempt: Attempt) -> None:
        """Count an attempt that has been written to the ledger as started."""
        with self._lock:
            if progress := self._running.get(attempt.trial):
                progress.phase, progress.wait = "set-up", _Wait()
            self._update_state(attempt.trial)

    def note_end(self, attempt: Attempt) -> None:
        """Count an attempt whose end has been written to the ledger."""
        with self._lock:
            if attempt.outcome and attempt.outcome.fault:
                self._faults[attempt.outcome.fault.kind.value] += 1
            if attempt.is_graded and attempt.purpose == "trial":
                self._trusts_zero = False
            self._update_state(attempt.trial)

    def _update_state(self, trial: str) -> None:
        before, now = self._states.get(trial), self._history.trial_status(trial)
        if before not in (None, now) and (before != "unneeded" or now == "graded"):
            self._states[trial], self._counts = now, None
