"""Passes a run's status from the driver to `fairtrial status`, in a file that is no part of the record.

The driver holds a lock on the file, which the system drops however the driver ends. A file with no lock, such as one
that `kill -9` left or one in a copy of the folder, is ignored.
"""

import fcntl
import json
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from fairtrial.core.run_status import RunStatus

# As a draft it is ignored by git, `export` and `verify`, and the record's next writer deletes it.
STATUS_FILE = ".draft-status"
_SECONDS_BETWEEN_UPDATES = 0.25


class LiveRun(NamedTuple):
    """A run that is under way. It has no status while it is still calibrating or freezing."""

    status: RunStatus | None


class StatusFile:
    """Keeps the status file up to date during a `with` block. A failure to write it never disturbs the run."""

    def __init__(self, folder: Path) -> None:
        self._path, self._next_path = folder / STATUS_FILE, folder / f"{STATUS_FILE}-next"
        self._get_status: Callable[[], RunStatus | None] = lambda: None
        self._file: BinaryIO | None = None
        self._written = b""
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._keep_updating, name="status-file", daemon=True)

    def __enter__(self) -> Self:
        self._update()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._thread.join()
        self._remove()

    def follow(self, get_status: Callable[[], RunStatus]) -> None:
        """From now on, write what `get_status` returns. It is called from another thread."""
        self._get_status = get_status

    def _keep_updating(self) -> None:
        while not self._ended.wait(_SECONDS_BETWEEN_UPDATES):
            self._update()

    def _update(self) -> None:
        data = json.dumps(self._get_status()).encode()
        if data != self._written:
            try:
                self._replace(data)
            except OSError:
                self._remove()  # with no file, `status` reads the ledger, which is better than old figures

    def _replace(self, data: bytes) -> None:
        """Put a new file in place, locked from the start, and only then let go of the last one."""
        file = self._next_path.open("xb")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            file.write(data)
            file.flush()
            self._next_path.replace(self._path)
        except OSError:
            file.close()
            raise
        last, self._file, self._written = self._file, file, data
        if last:
            last.close()

    def _remove(self) -> None:
        for path in (self._path, self._next_path):
            with suppress(OSError):
                path.unlink()
        if self._file:
            self._file.close()
        self._file, self._written = None, b""


def find_live_run(folder: Path) -> LiveRun | None:
    """Return what the driver that is at work on a record says of its run, or None if there is no such driver."""
    path = folder / STATUS_FILE
    with suppress(OSError, ValueError):
        while True:
            with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    return LiveRun(json.load(file))
                # Otherwise the driver has put a newer file in its place since this one was opened.
                if os.path.samestat(os.fstat(file.fileno()), path.lstat()):
                    break
    return None
