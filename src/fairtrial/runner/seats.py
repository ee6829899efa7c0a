"""Hands out seats: one for all the arms of a block, a different one for the next, and none that is spent."""

import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from fairtrial.model.experiment import Phase, Seat
from fairtrial.model.schedule import PlannedTrial

SeatsByPhase = dict[str, str]  # phase -> seat

_MAX_QUOTA_WAIT_SECONDS = 900.0  # where the provider does not say, look again at least this often


class SeatPool:
    def __init__(self, seats: Mapping[str, Seat], backoff: float, halted: threading.Event) -> None:
        self._seats, self._backoff, self._halted = seats, backoff, halted
        self._changed = threading.Condition()
        self._busy: Counter[str] = Counter()
        self._chosen: dict[tuple[int, tuple[str, ...]], str] = {}
        self._resting: dict[str, float] = {}  # seat -> when it may be used again
        self._spent: dict[str, float] = {}  # seat -> when its quota may be back
        self._times_spent: Counter[str] = Counter()
        self._expired: dict[str, str] = {}

    def assign_to_block(self, slot: PlannedTrial, phase: Phase, seat: str) -> None:
        """A block that an earlier run began keeps its seat."""
        self._chosen[slot.block, phase.seats] = seat

    @contextmanager
    def acquire(self, slot: PlannedTrial, phases: Sequence[Phase]) -> Iterator[SeatsByPhase | None]:
        """Waits for room. None if some phase has no seat with quota, or the run is stopping."""
        with self._changed:
            while (seated := self._choose(slot, phases)) and not all(map(self._is_available, seated.values())):
                self._changed.wait(0.1)
            held = set(seated.values()) if seated else set()
            self._busy.update(held)
        try:
            yield seated
        finally:
            with self._changed:
                self._busy.subtract(held)
                self._changed.notify_all()

    def pause(self, seat: str, seconds: float) -> None:
        with self._changed:
            self._resting[seat] = max(self._resting.get(seat, 0), time.monotonic() + seconds)

    def mark_out_of_quota(self, seat: str, retry_after: float | None, expired: str = "") -> bool:
        """Mark the seat out of quota or, with a remedy in `expired`, signed out. Return False if it already was."""
        with self._changed:
            if seat in self._spent:
                return False
            guess = min(max(self._backoff, 1) * 2 ** min(self._times_spent[seat], 20), _MAX_QUOTA_WAIT_SECONDS)
            self._times_spent[seat] += 1
            self._expired[seat] = expired
            self._spent[seat] = time.monotonic() + (max(retry_after, 1) if retry_after else guess)
            return True

    def is_out_of_quota(self, seat: str) -> bool:
        return seat in self._spent

    @property
    def out_of_quota(self) -> list[str]:
        return sorted(self._spent)

    def describe_expired_logins(self) -> str:
        """Say which of the spent seats have an expired login, and what to do. Empty if none has."""
        return "; ".join(
            f"the login of the seat {s} has expired: {self._expired[s]}" for s in self.out_of_quota if self._expired[s]
        )

    def seconds_until_quota(self) -> float:
        return max(0.0, min(self._spent.values(), default=0) - time.monotonic())

    def restore_due_seats(self) -> None:
        """Between passes, give seats whose time has come another try."""
        with self._changed:
            self._spent = {seat: time_back for seat, time_back in self._spent.items() if time_back > time.monotonic()}

    def _choose(self, slot: PlannedTrial, phases: Sequence[Phase]) -> SeatsByPhase | None:
        seated = {}
        for phase in (phase for phase in phases if phase.seats):
            live = [seat for seat in phase.seats if seat not in self._spent]
            if not live:
                return None
            if self._chosen.get((slot.block, phase.seats)) not in live:
                self.assign_to_block(slot, phase, live[slot.block % len(live)])
            seated[phase.name] = self._chosen[slot.block, phase.seats]
        return None if self._halted.is_set() else seated

    def _is_available(self, seat: str) -> bool:
        jobs = self._seats[seat].jobs
        return (jobs is None or self._busy[seat] < jobs) and self._resting.get(seat, 0) <= time.monotonic()
