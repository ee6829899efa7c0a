"""The driver's side of one worker."""

import itertools
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from distributed import Client

from fairtrial.core.errors import BadInput, FairtrialError
from fairtrial.core.faults import Fault, FaultError, FaultKind
from fairtrial.host.key_forwarding import CredentialForwarder
from fairtrial.model.outcome import CheckpointEvent, EventCallback, MeteredRequest, TrialOutcome
from fairtrial.runner.cluster.greeting import WorkerConfig, code_version
from fairtrial.runner.cluster.mailbox import SILENCE_SECONDS, Mailbox
from fairtrial.runner.cluster.peer import Lost, Peer, Sealed
from fairtrial.runner.cluster.transfer import Piece, pull_outcome, read_pieces
from fairtrial.trees.blobs import BlobStore
from fairtrial.trial.spec import TrialSpec

_GLANCE_SECONDS = 0.25


@dataclass
class _Attempt:
    blobs: BlobStore
    emit: EventCallback
    outcome: TrialOutcome | None = None
    failure: BaseException | None = None  # the driver's own, such as a full disk
    is_over: bool = False
    lock: threading.Lock = field(default_factory=threading.Lock)


class Worker:
    def __init__(
        self, address: str, threads: int, inputs: BlobStore, lender: CredentialForwarder, say: Callable[[str], None]
    ) -> None:
        self.address, self.threads, self.busy = address, threads, 0
        self.is_ready = False
        self.refusal = ""
        self.peer = Peer(self, self._post)
        self._inputs, self._lender, self._say = inputs, lender, say
        self._attempts: dict[int, _Attempt] = {}
        self._numbers = itertools.count()
        self._prepared: set[str] = set()
        self._preparing: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def enlist(self, client: Client, greeting: WorkerConfig) -> None:
        """Raises FairtrialError if it is not fit for this experiment."""
        key = f"fairtrial-{uuid.uuid4().hex}"
        self._actor = client.submit(Mailbox, actor=True, key=key, workers=[self.address], allow_other_workers=False)
        try:
            self._mailbox = self._wait(self._actor)
        except Lost:
            raise
        except Exception as error:
            raise BadInput(
                f"It cannot load fairtrial ({type(error).__name__}). Install {code_version()} there."
            ) from None
        threading.Thread(target=self._collect, daemon=True).start()
        if (theirs := self.peer.call("edition")) != code_version():
            raise BadInput(f"It has {theirs}, and the driver has {code_version()}. Install the same on both.")
        self.peer.call("greet", greeting)

    def prepare(self, task: str, content: Callable[[str], Sequence[str]]) -> bool:
        """False if it was lost or refused meanwhile. Nothing has been spent, so another may take its place."""
        with self._preparing[task], suppress(Lost):
            if task not in self._prepared and not self.refusal:
                try:
                    self.peer.call("prepare", task, content(task))
                    self._prepared.add(task)
                except FairtrialError as error:
                    self.refusal = str(error)
        return task in self._prepared and not self.refusal

    def attempt(self, order: TrialSpec, blobs: BlobStore, emit: EventCallback) -> TrialOutcome:
        number = next(self._numbers)
        attempt = self._attempts[number] = _Attempt(blobs, emit)
        fault = Fault(kind=FaultKind.LOST_WORKER)
        try:
            self.peer.call("attempt", number, order)
        except Lost as error:
            fault = fault.replace(detail=str(error))
        except FaultError as error:
            fault = error.fault
        except FairtrialError as error:
            self.refusal, fault = str(error), Fault(kind=FaultKind.SANDBOX, detail="its worker was refused")
        with attempt.lock:  # from here on, nothing more may be ledgered for it
            attempt.is_over = True
        del self._attempts[number]
        if attempt.failure:
            raise attempt.failure
        if attempt.outcome is None:
            raise FaultError(**dict(fault))
        return attempt.outcome

    # What the worker may ask.

    def read(self, names: list[str], offset: int) -> list[Piece]:
        return read_pieces(self._inputs, names, offset)

    def key(self, access: int, fresh: bool) -> str | None:
        return self._lender.key(access, fresh)

    def say(self, message: str) -> None:
        self._say(f"{self.address}: {message}")

    def emit(self, number: int, event: MeteredRequest | CheckpointEvent) -> bool:
        with self._during(number) as attempt:
            if isinstance(event, MeteredRequest):
                return attempt.emit(event)
            pull_outcome(event.outcome, attempt.blobs, partial(self.peer.call, "read", number))
            return attempt.emit(event)

    def finish(self, number: int, outcome: TrialOutcome) -> None:
        with self._during(number) as attempt:
            pull_outcome(outcome, attempt.blobs, partial(self.peer.call, "read", number))
            attempt.outcome = outcome

    @contextmanager
    def _during(self, number: int) -> Iterator[_Attempt]:
        if (attempt := self._attempts.get(number)) is None:
            raise Lost
        with attempt.lock:
            if attempt.is_over:
                raise Lost
            try:
                yield attempt
            except (Lost, FaultError):
                raise
            except Exception as error:
                attempt.failure = error
                raise

    def _post(self, message: Sealed) -> None:
        try:
            self._wait(self._mailbox.post(message))
        except Exception:
            self.peer.close("it stopped answering")

    def _collect(self) -> None:
        try:
            for turn in itertools.count():
                for message in self._wait(self._mailbox.collect(turn)):
                    self.peer.receive(message)
        except Exception:
            self.peer.close("it stopped answering")
        self._actor.release()

    def _wait(self, future: Any) -> Any:
        """Dask can wait for ever on a worker that has died."""
        for _ in range(int(SILENCE_SECONDS / _GLANCE_SECONDS)):
            if self.peer.closed.is_set():
                break
            if future.done():  # fetching it may take longer than a glance
                return future.result(timeout=SILENCE_SECONDS)
            with suppress(TimeoutError):
                return future.result(timeout=_GLANCE_SECONDS)
        raise Lost("it stopped answering")
