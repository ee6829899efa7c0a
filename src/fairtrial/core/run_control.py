"""How a run is told to stop, and how it tells its operator what is happening."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

INTERRUPTED = "it was interrupted"


class Progress(Protocol):
    def say(self, message: str) -> None: ...

    def count(self, what: str, done: int, total: int) -> None: ...


class SilentProgress:
    def say(self, message: str) -> None:
        pass

    def count(self, what: str, done: int, total: int) -> None:
        pass


class StopSignal:
    """`halt` lets running attempts finish. `cancel` ends them too."""

    def __init__(self) -> None:
        self.halted, self.cancelled = threading.Event(), threading.Event()
        self.reason = ""

    def halt(self, reason: str) -> None:
        self.reason = self.reason or reason
        self.halted.set()

    def cancel(self, reason: str) -> None:
        self.halt(reason)
        self.cancelled.set()

    @contextmanager
    def cancel_on_signals(self) -> Iterator[None]:
        """Ctrl-C, SIGTERM and a closed terminal cancel the run, and leave it resumable."""
        earlier = {}
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                    earlier[number] = signal.signal(number, lambda *_: self.cancel(INTERRUPTED))
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)
