"""Defines the signal that stops a run, and the interface through which a run reports its progress."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from fairtrial.core.run_status import RunStatus


class StopKind(Enum):
    """The kinds of reason for which a command stops before its work is done."""

    INTERRUPTED = auto()
    ERROR = auto()
    DISK = auto()  # it is full, or a working folder was deleted
    FAULT = auto()
    BUDGET = auto()
    UNKNOWN_COST = auto()
    UNKNOWN_METRIC = auto()
    NO_QUOTA = auto()
    NO_WORKER = auto()
    TRIAL_LIMIT = auto()


@dataclass(frozen=True)
class StopReason:
    """Why a command stopped. As a string, it is the words that are stored and printed."""

    kind: StopKind
    text: str  # completes "Stopped because ..."
    advice: str = ""  # what to change first, where resuming alone would not help

    def __str__(self) -> str:
        return self.text


class Progress(Protocol):
    """Receives a running command's messages and counts, to show to the user."""

    def say(self, message: str) -> None:
        """Show the user one line of progress."""

    def count(self, what: str, done: int, total: int) -> None:
        """Show the user that `done` out of `total` items of `what` are finished."""

    def step(self, job: str, doing: str | None) -> None:
        """Show the user what one of several jobs is doing now, or with None that it has ended."""

    def follow(self, get_status: Callable[[], RunStatus]) -> None:
        """From now on, show the user a run's spend and running trials. Any thread may call `get_status`."""


class SilentProgress:
    """A progress display that shows nothing."""

    def say(self, message: str) -> None:
        pass

    def count(self, what: str, done: int, total: int) -> None:
        pass

    def step(self, job: str, doing: str | None) -> None:
        pass

    def follow(self, get_status: Callable[[], RunStatus]) -> None:
        pass


class StopSignal:
    """A thread-safe request to stop a run, gently or at once, with the first reason given."""

    def __init__(self) -> None:
        self.halted, self.cancelled = threading.Event(), threading.Event()
        self.reason: StopReason | None = None

    def halt(self, reason: StopReason) -> None:
        """Ask the run to start nothing new, and let running attempts finish."""
        self.reason = self.reason or reason
        self.halted.set()

    def cancel(self, reason: StopReason) -> None:
        """Ask the run to stop at once, ending its running attempts too."""
        self.halt(reason)
        self.cancelled.set()

    @contextmanager
    def cancel_on_signals(self) -> Iterator[None]:
        """Cancel the run, resumably, on Ctrl-C, SIGTERM or a closed terminal during a `with` block."""
        interrupted, earlier = StopReason(StopKind.INTERRUPTED, "it was interrupted"), {}
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores it on purpose
                    earlier[number] = signal.signal(number, lambda *_: self.cancel(interrupted))
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)
