"""Room held back on the record's disk, so that trials that end just as it fills can still be kept."""

import os
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

from fairtrial.core import disk__1_disk as disk
from fairtrial.core import limits

RESERVED_BYTES = 16 * limits.MB


class ReservedSpace:
    def __init__(self, folder: Path, on_release: Callable[[], None]) -> None:
        self._on_release, self._lock = on_release, threading.Lock()
        # It has no name, so not even kill -9 leaves it behind.
        self._file = tempfile.TemporaryFile(dir=folder, prefix=".draft-", buffering=0)  # noqa: SIM115
        try:
            self._allocate()
        except BaseException:
            self._file.close()
            raise

    def release(self) -> None:
        with self._lock:
            if not self._file.closed:
                disk.check_disk_before_deleting()
                self._on_release()
                self._file.close()

    def close(self) -> None:
        self._file.close()

    def _allocate(self) -> None:
        try:
            os.posix_fallocate(self._file.fileno(), 0, RESERVED_BYTES)
        except (AttributeError, OSError) as error:  # macOS and some file systems cannot
            if disk.is_disk_full_error(error):
                raise
            while self._file.tell() < RESERVED_BYTES:
                self._file.write(os.urandom(limits.MB))
