"""Measures how long this process has been suspended, as by Ctrl-Z or a virtual machine that sleeps."""

import threading
import time
from collections.abc import Callable

_TICK_SECONDS = 0.25
_MIN_PAUSE_SECONDS = 1.0  # a busy machine delays a thread, but hardly ever by this much


class _PauseClock:
    """Looks at the time often. A long gap in which the process used no CPU time is a pause."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._total = 0.0
        self._idle_at_last_sample: float | None = None

    def total_seconds(self) -> float:
        with self._lock:
            # CPU time is left out because a long call that holds the GIL also keeps every thread from looking.
            idle = time.monotonic() - time.process_time()
            if self._idle_at_last_sample is None:
                threading.Thread(target=self._sample_forever, name="pause-clock", daemon=True).start()
            elif (gap := idle - self._idle_at_last_sample) > _MIN_PAUSE_SECONDS + _TICK_SECONDS:
                self._total += gap
            self._idle_at_last_sample = idle
            return self._total

    def _sample_forever(self) -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            self.total_seconds()


_PAUSE_CLOCK = _PauseClock()


def start_pause_timer() -> Callable[[], float]:
    """Return a function that gives the seconds for which this process has been suspended since now."""
    before = _PAUSE_CLOCK.total_seconds()
    return lambda: _PAUSE_CLOCK.total_seconds() - before
