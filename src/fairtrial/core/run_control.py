"""Defines the signal that stops a run, and the interface through which a run reports its progress."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

INTERRUPTED = "it was interrupted"


class Progress(Protocol):
    """Receives a running command's messages and counts, to show to the user."""

    def say(self, message: str) -> None:
        """Show the user one line of progress."""

    def count(self, what: str, done: int, total: int) -> None:
        """Show the user that `done` out of `total` items of `what` are finished."""


class SilentProgress:
    """A progress display that shows nothing."""

    def say(self, message: str) -> None:
        pass

    def count(self, what: str, done: int, total: int) -> None:
        pass


class StopSignal:
    """A thread-safe request to stop a run, gently or at once, with the first reason given."""

    def __init__(self) -> None:
        self.halted, self.cancelled = threading.Event(), threading.Event()
        self.reason = ""

    def halt(self, reason: str) -> None:
        """Ask the run to start nothing new, and let running attempts finish."""
        self.reason = self.reason or reason
        self.halted.set()

    def cancel(self, reason: str) -> None:
        """Ask the run to stop at once, ending its running attempts too."""
        self.halt(reason)
        self.cancelled.set()

    @contextmanager
    def cancel_on_signals(self) -> Iterator[None]:
        """Cancel the run, resumably, on Ctrl-C, SIGTERM or a closed terminal during a `with` block."""
        earlier = {}
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores it on purpose
                    earlier[number] = signal.signal(number, lambda *_: self.cancel(INTERRUPTED))
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)
