"""Reaches a Dask scheduler, and tells which of its addresses are safe for a key."""

import ipaddress
import warnings
from pathlib import Path
from urllib.parse import urlsplit

from distributed import Client

from fairtrial.core.errors import BadInput

_CONNECT_SECONDS = 15


def connect(address: str) -> Client:
    """`address` may also be the file that `dask scheduler --scheduler-file` wrote."""
    is_file = address.endswith(".json")
    if is_file and not Path(address).is_file():  # Dask would wait for it for ever
        raise BadInput(f"--cluster: there is no scheduler file {address}. Start the scheduler first.")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Mismatched versions")  # those that matter are checked for each worker
            place = {"scheduler_file" if is_file else "address": address}
            return Client(**place, timeout=_CONNECT_SECONDS, name="fairtrial", direct_to_workers=False)
    except Exception as error:
        raise BadInput(
            f"--cluster: cannot reach a Dask scheduler at {address} ({error.__cause__ or error}). Check that it runs, "
            "and for a tls:// address that Dask's certificates are set."
        ) from None


def is_private(address: str) -> bool:
    parts = urlsplit(address)
    try:
        return parts.scheme in ("tls", "wss", "inproc") or ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        return parts.hostname == "localhost"
