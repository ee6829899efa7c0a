"""Reaches a Dask scheduler, and tells which of its addresses are safe for a key."""

import ipaddress
import logging
import threading
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from distributed import Client

from fairtrial.core.errors import BadInput
from fairtrial.core.faults import FaultError, FaultKind

_CONNECT_SECONDS = 10
_ANSWER_SECONDS = 20


@contextmanager
def connect_to_scheduler(address: str, cancelled: threading.Event) -> Iterator[Client]:
    """`address` may also be the file that `dask scheduler --scheduler-file` wrote."""
    if address.endswith(".json") and not Path(address).is_file():  # Dask would wait for it for ever
        raise BadInput(f"--cluster: there is no scheduler file {address}. Start the scheduler first.")
    # When a connection breaks, Dask logs tracebacks, and the run says what happened in its own words.
    log = logging.getLogger("distributed")
    level = log.level
    log.setLevel(logging.CRITICAL + 1)
    try:
        with _client(address, cancelled) as client:
            yield client
    finally:
        log.setLevel(level)


def _client(address: str, cancelled: threading.Event) -> Client:
    """On a thread of its own, since Dask waits for ever on a port where something else listens."""
    made = Future[Client]()

    def make() -> None:
        place = {"scheduler_file" if address.endswith(".json") else "address": address}
        try:
            made.set_result(Client(**place, timeout=_CONNECT_SECONDS, name="fairtrial", direct_to_workers=False))
        except Exception as error:
            made.set_exception(error)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Mismatched versions")  # those that matter are checked for each worker
        threading.Thread(target=make, daemon=True).start()
        deadline = time.monotonic() + _ANSWER_SECONDS
        while not wait([made], 0.1).done:
            if cancelled.is_set():
                raise FaultError(FaultKind.INTERRUPTED)
            if time.monotonic() > deadline:
                raise _unreachable(address, "what listens there does not answer like one")
    if error := made.exception():
        raise _unreachable(address, str(error.__cause__ or error).rpartition(">: ")[2])
    return made.result()


def _unreachable(address: str, why: str) -> BadInput:
    return BadInput(
        f"--cluster: cannot reach a Dask scheduler at {address} ({why}). Check that it runs, that this is its port "
        "and not its dashboard's, and for a tls:// address that Dask's certificates are set."
    )


def is_tls_or_loopback(address: str) -> bool:
    parts = urlsplit(address)
    try:
        return parts.scheme in ("tls", "wss", "inproc") or ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        return parts.hostname == "localhost"
