"""What a trial learns from the gateway while a phase runs."""

import threading
import time

from fairtrial.core.faults import Fault


class Tap:
    """The gateway's thread writes it and the trial's thread reads it."""

    def __init__(self) -> None:
        self.fault: Fault | None = None  # once set, the phase should be ended and not scored
        self.refused_hosts: list[str] = []
        self.answered = 0  # whole answers
        self.too_long = False  # a request was refused for its size, which is the arm's own failure
        self.last_refusal = ""
        self.silence = 0.0  # the longest that the provider had said nothing when a request was abandoned
        self._lock = threading.Lock()
        self._waits: list[tuple[float, float]] = []
        self._open: dict[object, float] = {}

    def waited(self) -> float:
        """Seconds lost to failed tries and the pauses between them. Overlaps count once."""
        with self._lock:
            now = time.monotonic()
            spans = sorted([*self._waits, *((start, now) for start in self._open.values())])
        total, reached = 0.0, float("-inf")
        for start, end in spans:
            total += max(0.0, end - max(start, reached))
            reached = max(reached, end)
        return total

    def abort(self, fault: Fault) -> None:
        self.fault = self.fault or fault

    def begin_wait(self, owner: object, since: float) -> None:
        with self._lock:
            self._open.setdefault(owner, since)

    def end_wait(self, owner: object, until: float) -> None:
        with self._lock:
            if (start := self._open.pop(owner, None)) is not None and until > start:
                self._waits.append((start, until))
