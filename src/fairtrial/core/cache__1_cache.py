"""Builds a cached folder once, however many threads and processes ask for it."""

import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from fairtrial.core.files import remove_folder

T = TypeVar("T")


def lock_cache_entry(entry: Path) -> AbstractContextManager[object]:
    """Lock one file or folder of a cache against other threads and processes, for the length of a `with` block."""
    entry.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(f"{entry}.lock").acquire(poll_interval=0.01)


def load_or_build(
    folder: Path, load: Callable[[Path], T], build: Callable[[Path], object], *, in_place: bool = False
) -> T:
    """Return `load(folder)`, after replacing the folder under its lock if that gives None or False.

    `build` fills an empty draft, which is then renamed, so the folder is whole or absent. With `in_place` it makes
    the folder itself, for content that holds its own path.
    """
    if found := load(folder):
        return found
    with lock_cache_entry(folder):
        if found := load(folder):  # another thread or process has just built it
            return found
        remove_folder(folder)
        if in_place:
            build(folder)
        else:
            draft = folder.with_name(f".draft-{uuid.uuid4().hex}")
            draft.mkdir()
            try:
                build(draft)
                draft.rename(folder)
            finally:
                remove_folder(draft)
        return load(folder)
