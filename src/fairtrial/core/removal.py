"""Deletes a tree of folders, and leaves the wait for the disk to another thread.

A disk that discards freed blocks can make the deletion of each folder wait for it. The block of a folder that is still
open is freed only when it is closed, so that is done in the background. Every name and file is gone before then.
"""

import os
import threading
from contextlib import suppress
from functools import cache
from queue import SimpleQueue

# Together these bound the descriptors that are held open.
_MAX_FOLDERS_HELD, _MAX_TREES_WAITING = 24, 2

_to_close: SimpleQueue[list[int]] = SimpleQueue()


def remove_tree(folder: str) -> None:
    """Remove a folder and all that is in it, following no link. Raise OSError or RecursionError if that fails."""
    held: list[int] = []
    try:
        _remove(folder, None, held)
    except BaseException:
        _close_all(held)
        raise
    if _to_close.qsize() < _MAX_TREES_WAITING and _start_closing_thread():
        _to_close.put(held)
    else:
        _close_all(held)


def _remove(name: str, parent: int | None, held: list[int]) -> None:
    """Remove the folder `name` of the open folder `parent`, and add its descriptor to `held` if there is room."""
    descriptor = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        with suppress(OSError):  # many are empty, and need not be listed
            os.rmdir(name, dir_fd=parent)
            return
        for item in list(os.scandir(descriptor)):
            if item.is_dir(follow_symlinks=False):
                _remove(item.name, descriptor, held)
            else:
                os.unlink(item.name, dir_fd=descriptor)
        os.rmdir(name, dir_fd=parent)
    finally:
        if len(held) < _MAX_FOLDERS_HELD:
            held.append(descriptor)
        else:
            os.close(descriptor)


def _close_all(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        with suppress(OSError):
            os.close(descriptor)


@cache
def _start_closing_thread() -> bool:
    """Start the thread, once, and return whether that could be done."""

    def close_forever() -> None:
        while True:
            _close_all(_to_close.get())

    try:
        threading.Thread(target=close_forever, name="close-folders", daemon=True).start()
    except RuntimeError:  # Python is exiting, or the machine has no thread to spare
        return False
    return True
