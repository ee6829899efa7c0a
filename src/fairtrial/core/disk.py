"""Notices a full disk. Work done on one is not an arm's or a suite's work, though no process may have said so."""

import errno
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from fairtrial.core.errors import Unfinished
from fairtrial.core.suspects import one_took_too_much

_LOW_BYTES, _LOW_FILES = 1 << 20, 16
_POLL_SECONDS = 0.1
_watches: list["Watch"] = []


def is_full(folder: Path | str) -> bool:
    """A file system that counts no blocks or no files has no limit on them."""
    try:
        disk = os.statvfs(folder)
    except OSError:
        return False
    lacks_bytes = disk.f_blocks > 0 and disk.f_bavail * disk.f_frsize < _LOW_BYTES
    return lacks_bytes or (disk.f_files > 0 and disk.f_favail < _LOW_FILES)


def lacks_room(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def full_temporary(folder: Path) -> str:
    return f"the disk that holds the temporary folder {folder} is full. Free some space, or set TMPDIR to another disk"


def stopped(reason: str) -> Unfinished:
    return Unfinished(f"Stopped because {reason}. Run the same command to resume.")


class Watch:
    """Remembers that a disk was full, since cleaning up after one trial makes room again while another runs."""

    def __init__(self, folder: Path, on_full: Callable[[str], None]) -> None:
        self._folder, self._on_full, self._seen = folder, on_full, False
        self.reason = full_temporary(folder.parent)

    def was_full(self) -> bool:
        # A command that filled it is ended and cleared, which may happen while we ask. The run can then go on.
        if not self._seen and is_full(self._folder) and not one_took_too_much() and is_full(self._folder):
            self._seen = True
            self._on_full(self.reason)
        return self._seen


def before_freeing() -> None:
    """Call it before making room, which would hide from every watch that there was none."""
    for watch in tuple(_watches):
        watch.was_full()


@contextmanager
def watching(scratch: Path, on_full: Callable[[str], None] = lambda _: None) -> Iterator[Watch]:
    """Whatever fails in the block once the disk was full is put down to that."""
    watch, ended = Watch(scratch, on_full), threading.Event()

    def poll() -> None:
        while not (ended.wait(_POLL_SECONDS) or watch.was_full()):
            pass

    thread = threading.Thread(target=poll, name="disk-watch", daemon=True)
    thread.start()
    _watches.append(watch)
    try:
        yield watch
    except Exception as error:
        if not isinstance(error, Unfinished) and watch.was_full():
            raise stopped(watch.reason) from None
        raise
    finally:
        _watches.remove(watch)
        ended.set()
        thread.join()


@contextmanager
def needing_room(scratch: Path) -> Iterator[None]:
    """For work that must be thrown away whole if the disk was ever full."""
    with watching(scratch) as watch:
        yield
        if watch.was_full():
            raise stopped(watch.reason)
