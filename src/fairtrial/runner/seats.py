"""Assigns seats to trials: one for all the arms of a block, another for the next, and none that is out of quota.

A trial holds the seats of all its phases until it ends. With `--wait`, a run that has no seat left sleeps until the
time that the provider named, or else looks again at least every 15 minutes.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from fairtrial.core.run_control import StopSignal
from fairtrial.model.experiment import Phase
from fairtrial.model.schedule import PlannedTrial, plan_trials
from fairtrial.record.history import History

SeatsByPhase = dict[str, str]
_MAX_QUOTA_WAIT_SECONDS = 900.0  # where the provider does not say, look again at least this often


class SeatPool:
    """Shares an experiment's seats among running trials, within each seat's job limit and quota."""

    def __init__(self, history: History, stop: StopSignal) -> None:
        experiment = history.registration.experiment
        self._seats, self._backoff, self._halted = experiment.seats, experiment.limits.backoff, stop.halted
        self._changed = threading.Condition()
        self._busy: Counter[str] = Counter()
        self._block_seats: dict[tuple[int, tuple[str, ...]], str] = {}  # by block and the seats on offer
        self._paused_until: dict[str, float] = {}  # seat -> when it may be used again
        self._quota_due: dict[str, float] = {}  # seat -> when its quota may be back
        self._times_out_of_quota: Counter[str] = Counter()
        self._expired: dict[str, str] = {}  # seat -> how to renew its login, or "" if it only lacks quota
        if experiment.seats:
            self._restore_block_seats(history)

    def _restore_block_seats(self, history: History) -> None:
        """Give each block that an earlier run began the seats that it had then."""
        experiment = history.registration.experiment
        judging = [experiment.judge.phase] if experiment.judge else []
        for trial in plan_trials(experiment):
            if attempt := history.graded_attempt(trial.id):
                for phase in (*experiment.arm(trial.arm).phases, *judging):
                    if phase.name in attempt.seats:
                        self._block_seats[trial.block, phase.seats] = attempt.seats[phase.name]

    @contextmanager
    def acquire(
        self, trial: PlannedTrial, phases: Sequence[Phase], on_wait: Callable[[str], None] = lambda reason: None
    ) -> Iterator[SeatsByPhase | None]:
        """Wait for a seat for each phase, and hold them. Yield None if one has no quota or the run is halted.

        `on_wait` is told what the trial is waiting for.
        """
        with self._changed:
            while (chosen := self._choose_seat(trial, phases)) and not all(map(self._is_available, chosen.values())):
                on_wait(self._describe_wait(chosen))
                self._changed.wait(0.1)
            held = set(chosen.values()) if chosen else set()
            self._busy.update(held)
        try:
            yield chosen
        finally:
            with self._changed:
                self._busy.subtract(held)
                self._changed.notify_all()

    def pause(self, seat: str, seconds: float) -> None:
        """Give the seat to no trial for this many seconds."""
        with self._changed:
            self._paused_until[seat] = max(self._paused_until.get(seat, 0), time.monotonic() + seconds)

    def mark_out_of_quota(self, seat: str, retry_after: float | None, expired: str = "") -> bool:
        """Mark the seat out of quota or, with a remedy in `expired`, signed out. Return False if it already was."""
        with self._changed:
            if seat in self._quota_due:
                return False
            guess = min(max(self._backoff, 1) * 2 ** min(self._times_out_of_quota[seat], 20), _MAX_QUOTA_WAIT_SECONDS)
            self._times_out_of_quota[seat] += 1
            self._expired[seat] = expired
            self._quota_due[seat] = time.monotonic() + (max(retry_after, 1) if retry_after else guess)
            return True

    def is_out_of_quota(self, seat: str) -> bool:
        """Return whether the seat is marked as out of quota or signed out."""
        return seat in self._quota_due

    @property
    def out_of_quota(self) -> list[str]:
        """The names of the seats that are out of quota or signed out."""
        return sorted(self._quota_due)

    def describe_expired_logins(self) -> str:
        """Return a message that names each seat whose login has expired and its remedy, or "" if there is none."""
        expired = [seat for seat in self.out_of_quota if self._expired[seat]]
        return "; ".join(f"the login of the seat {seat} has expired: {self._expired[seat]}" for seat in expired)

    def seconds_until_quota(self) -> float:
        """Return how long it is until the first seat that is out of quota may have some again."""
        return max(0.0, min(self._quota_due.values(), default=0) - time.monotonic())

    def restore_due_seats(self) -> None:
        """Put back into use the seats whose quota may have returned by now."""
        with self._changed:
            self._quota_due = {seat: due for seat, due in self._quota_due.items() if due > time.monotonic()}

    def _choose_seat(self, trial: PlannedTrial, phases: Sequence[Phase]) -> SeatsByPhase | None:
        chosen = {}
        for phase in phases:
            if not phase.seats:
                continue
            usable = [seat for seat in phase.seats if seat not in self._quota_due]
            if not usable:
                return None
            if self._block_seats.get((trial.block, phase.seats)) not in usable:
                self._block_seats[trial.block, phase.seats] = usable[trial.block % len(usable)]
            chosen[phase.name] = self._block_seats[trial.block, phase.seats]
        return None if self._halted.is_set() else chosen

    def _describe_wait(self, chosen: SeatsByPhase) -> str:
        if paused := [seat for seat in chosen.values() if self._paused_until.get(seat, 0) > time.monotonic()]:
            return f"for the seat {paused[0]}, which rests after a fault"
        return "for a seat"

    def _is_available(self, seat: str) -> bool:
        jobs = self._seats[seat].jobs
        return (jobs is None or self._busy[seat] < jobs) and self._paused_until.get(seat, 0) <= time.monotonic()
