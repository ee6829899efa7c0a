"""Calls between the driver and one worker, in both directions, over anything that carries messages."""

import itertools
import pickle
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from fairtrial.core.errors import FairtrialError
from fairtrial.core.faults import Fault, FaultError, FaultKind


class Lost(Exception):
    """The other side is gone, or cannot be heard."""


@dataclass(frozen=True, repr=False)
class Sealed:
    """Dask logs and shows the repr of what it carries, and a message may hold a key."""

    data: bytes


class Peer:
    """Each call from the other side runs on a thread of its own, so it may take hours, and may call back."""

    def __init__(self, served: object, send: Callable[[Sealed], None]) -> None:
        self._served, self._send = served, send
        self._numbers = itertools.count()
        self._waiting: dict[int, Future[Any]] = {}
        self._lock = threading.Lock()
        self._why = ""
        self.closed = threading.Event()

    def call(self, method: str, *arguments: object) -> Any:
        with self._lock:
            if self.closed.is_set():
                raise Lost(self._why)
            number = next(self._numbers)
            answer = self._waiting[number] = Future[Any]()
        self._send(Sealed(pickle.dumps((number, method, arguments))))
        return answer.result()

    def receive(self, message: Sealed) -> None:
        number, method, content = pickle.loads(message.data)
        if method:
            threading.Thread(target=self._serve, args=(number, method, content), daemon=True).start()
            return
        with self._lock:
            answer = self._waiting.pop(number, None)
        value, failure = content
        if answer and failure:
            answer.set_exception(_exception(failure))
        elif answer:
            answer.set_result(value)

    def close(self, why: str) -> None:
        with self._lock:
            self._why = self._why or why
            self.closed.set()
            waiting, self._waiting = self._waiting, {}
        for answer in waiting.values():
            answer.set_exception(Lost(self._why))

    def _serve(self, number: int, method: str, arguments: tuple[object, ...]) -> None:
        try:
            reply = pickle.dumps((number, "", (getattr(self._served, method)(*arguments), None)))
        except Exception as error:  # raised here, it would only reach a log
            reply = pickle.dumps((number, "", (None, _failure(error))))
        self._send(Sealed(reply))


def _failure(error: Exception) -> Fault | Exception:
    if isinstance(error, FaultError):
        return error.fault
    if isinstance(error, OSError):
        return Fault.from_os_error(error)
    if isinstance(error, FairtrialError | Lost):
        return error
    # With no message, which could quote a key.
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return Fault(kind=FaultKind.SANDBOX, detail=f"{type(error).__name__} in {frame.name}, line {frame.lineno}")


def _exception(failure: Fault | Exception) -> Exception:
    if isinstance(failure, Fault):
        return FaultError(failure.kind, failure.detail, failure.seat, failure.retry_after)
    return failure
