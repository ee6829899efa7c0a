"""Connects to a Dask scheduler, and carries messages and blobs through it between the driver and one task."""

import asyncio
import ipaddress
import logging
import pickle
import tempfile
import threading
import time
import traceback
import warnings
from collections import deque
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from distributed import Client, Queue
from distributed.protocol.serialize import to_serialize
from distributed.utils import silence_logging_cmgr

from fairtrial.core import limits
from fairtrial.core.errors import BadInput, CheckFailed, FairtrialError
from fairtrial.core.faults import Fault, FaultError, FaultKind
from fairtrial.model.outcome import TrialOutcome
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import referenced_blobs

_CONNECT_SECONDS = 10
_HANDSHAKE_SECONDS = 20
_MAX_MESSAGE_BYTES = 8 * limits.MB
_MAX_MESSAGE_BLOBS = 2000

_BlobPiece = tuple[bytes, bool]  # and whether it ends its blob


@contextmanager
def connect_to_scheduler(address: str, cancelled: threading.Event) -> Iterator[Client]:
    """Open a Dask client for a scheduler's address, or for the file that `dask scheduler --scheduler-file` wrote."""
    if address.endswith(".json") and not Path(address).is_file():  # Dask would wait for it for ever
        raise BadInput(f"--cluster: there is no scheduler file {address}. Start the scheduler first.")
    # When a connection breaks, Dask logs tracebacks, and the run says what happened in its own words.
    with silence_logging_cmgr(logging.CRITICAL + 1), _create_client(address, cancelled) as client:
        yield client


def _create_client(address: str, cancelled: threading.Event) -> Client:
    """Create the client on another thread, since Dask waits for ever on a port where something else listens."""
    created = Future[Client]()
    options: dict[str, Any] = {"scheduler_file" if address.endswith(".json") else "address": address}
    options["connection_limit"] = 2 * limits.JOBS  # each attempt holds one open while it waits for a message

    def create() -> None:
        try:
            created.set_result(Client(**options, timeout=_CONNECT_SECONDS, name="fairtrial", direct_to_workers=False))
        except Exception as error:
            created.set_exception(error)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Mismatched versions")  # those that matter are checked for each worker
        threading.Thread(target=create, daemon=True).start()
        deadline = time.monotonic() + _HANDSHAKE_SECONDS
        while not wait([created], 0.1).done:
            if cancelled.is_set():
                raise FaultError(FaultKind.INTERRUPTED)
            if time.monotonic() > deadline:
                raise _unreachable_error(address, "what listens there does not answer like one")
    if error := created.exception():
        raise _unreachable_error(address, str(error.__cause__ or error).rpartition(">: ")[2])
    return created.result()


def _unreachable_error(address: str, why: str) -> BadInput:
    return BadInput(
        f"--cluster: cannot reach a Dask scheduler at {address} ({why}). Check that it runs, that this is its port "
        "and not its dashboard's, and for a tls:// address that Dask's certificates are set."
    )


def is_tls_or_loopback(address: str) -> bool:
    """Return whether traffic to a Dask address is encrypted or stays on one machine, and so may carry a key."""
    parts = urlsplit(address)
    try:
        return parts.scheme in ("tls", "wss", "inproc") or ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        return parts.hostname == "localhost"


class ChannelClosed(Exception):
    """The scheduler, or the other end of a channel, no longer answers."""


@contextmanager
def catch_dask_errors() -> Iterator[None]:
    """Raise ChannelClosed in place of whatever Dask raises in the block, which varies with how the scheduler went."""
    try:
        yield
    except Exception as error:
        raise ChannelClosed from error


def make_error_sendable(error: Exception) -> Fault | FairtrialError:
    """Return the form in which an exception is sent to the other end of a channel."""
    if isinstance(error, FaultError):
        return error.fault
    if isinstance(error, OSError):
        return Fault.from_os_error(error)
    if isinstance(error, FairtrialError):
        return error
    frame = traceback.extract_tb(error.__traceback__)[-1]  # and not its message, which could quote a key
    return Fault(kind=FaultKind.SANDBOX, detail=f"{type(error).__name__} in {frame.name}, line {frame.lineno}")


class _BlobRequest(NamedTuple):
    names: list[str]
    offset: int  # in the first of them


class TaskChannel:
    """One end of the conversation between the driver and one Dask task, held in queues on the scheduler.

    The ends take turns, so every message is acknowledged by the next. `while_waiting` is called ten times a second
    with the seconds waited so far, and raises to give up. Any failure closes the channel for good.
    """

    def __init__(self, client: Client, key: str, while_waiting: Callable[[float], None], *, is_driver: bool) -> None:
        self._loop: asyncio.AbstractEventLoop = client.loop.asyncio_loop  # type: ignore[union-attr]
        self._while_waiting = while_waiting
        with catch_dask_errors():
            self._token, self._to_task, to_driver = (Queue(f"{key}/{n}", client) for n in ("token", "down", "up"))
        self._inbox, self._outbox = (to_driver, self._to_task) if is_driver else (self._to_task, to_driver)
        self._turn = threading.Lock()
        self.is_broken = False
        self.blobs: BlobStore | None = None  # what the other end may fetch

    def issue_token(self) -> None:
        """Put up the one token, without which a run of the task may not use the channel."""
        self._wait_for(self._token.put(True, asynchronous=True))

    def claim_token(self) -> bool:
        """Take the token. Return False if an earlier run of the task took it, or the driver has withdrawn it."""
        return bool(self._wait_for(self._token.get(batch=True, asynchronous=True)))

    def send(self, message: object) -> None:
        """Send a message, wrapped so that the scheduler passes it on unread and never logs what it holds."""
        self._wait_for(self._outbox.put(to_serialize(pickle.dumps(message)), asynchronous=True))

    def receive(self) -> Any:
        """Return the next message, first answering any requests for blobs."""
        while True:
            message = pickle.loads(self._wait_for(self._inbox.get(asynchronous=True)))
            if not (self.blobs and isinstance(message, _BlobRequest)):
                return message
            self.send(_read_blob_pieces(self.blobs, *message))

    def ask(self, message: object) -> Any:
        """Send a message and return the answer. Several threads may ask at once."""
        with self._turn:
            if self.is_broken:
                raise ChannelClosed
            self.is_broken = True  # unless the answer comes, since a late one would be taken for the next one's
            self.send(message)
            answer = self.receive()
            self.is_broken = False
            return answer

    def fetch_blobs(self, names: Iterable[str], into: BlobStore) -> None:
        """Copy from the other end those of the blobs that `into` lacks."""
        _copy_missing_blobs(names, into, self.ask)

    def fetch_outcome(self, outcome: TrialOutcome, into: BlobStore) -> None:
        """Copy from the other end an outcome's evidence, its change sets and the files that those name."""
        self.fetch_blobs([*outcome.change_sets(), *outcome.files.values()], into)
        self.fetch_blobs([name for changes in outcome.change_sets() for name in referenced_blobs(changes, into)], into)

    def close(self, *, clear: bool) -> None:
        """Release the queues. With `clear`, first leave no token, no unread key and no waiting reader in them."""
        with suppress(Exception):  # the scheduler may be gone
            if clear:
                self._token.get(batch=True, callback_timeout=5)
                self._inbox.put(None, callback_timeout=5)
                self._to_task.get(batch=True, callback_timeout=5)
            for queue in (self._token, self._inbox, self._outbox):
                queue.close()

    def _wait_for(self, call: Coroutine[Any, Any, Any]) -> Any:
        began = time.monotonic()
        with catch_dask_errors():
            future = asyncio.run_coroutine_threadsafe(call, self._loop)
        while not wait([future], 0.1).done:
            self._while_waiting(time.monotonic() - began)
        with catch_dask_errors():
            return future.result()


def _read_blob_pieces(blobs: BlobStore, names: Sequence[str], offset: int) -> list[_BlobPiece]:
    """Return as much of the blobs as fits in a message, the first from `offset` on."""
    pieces, space = [], _MAX_MESSAGE_BYTES
    for name in names:
        with blobs.path(name).open("rb") as file:
            file.seek(offset)
            data = file.read(space)
            pieces.append((data, not file.read(1)))
        offset, space = 0, space - len(data)
        if not space:
            break
    return pieces


def _copy_missing_blobs(names: Iterable[str], into: BlobStore, ask: Callable[[_BlobRequest], list[_BlobPiece]]) -> None:
    missing = deque(name for name in dict.fromkeys(names) if name not in into)
    if not missing:
        return
    into.root.mkdir(parents=True, exist_ok=True)
    with tempfile.SpooledTemporaryFile(_MAX_MESSAGE_BYTES, dir=str(into.root)) as draft:
        while missing:
            for data, is_last in ask(_BlobRequest(list(islice(missing, _MAX_MESSAGE_BLOBS)), draft.tell())):
                draft.write(data)
                if is_last:
                    draft.seek(0)
                    if into.put_stream(draft) != (name := missing.popleft()):  # type: ignore[arg-type]
                        raise CheckFailed(f"The content {name} changed on its way between driver and worker.")
                    draft.seek(0)
                    draft.truncate()
