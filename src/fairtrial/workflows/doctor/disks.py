"""Checks the free space on each disk that a run writes to."""

import shutil
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fairtrial.core import limits
from fairtrial.core.cache import ensure_cache_folder
from fairtrial.core.disk import is_disk_full
from fairtrial.core.text import join_names
from fairtrial.record.folder import RESERVED_BYTES
from fairtrial.workflows.doctor.check import ExperimentCheck

_GB = 1024 * limits.MB  # with less, one agent's copy or one task's dependencies may not fit


class _Place(NamedTuple):
    use: str
    folder: Path
    setting: str  # which moves it
    needed_bytes: int = 0


def check_disks(record: Path, scratch: Path) -> Iterator[ExperimentCheck]:
    """Yield one check for each disk that holds the record, the temporary files or the cache."""
    by_disk = defaultdict(list)
    for place in (
        _Place("the record", find_existing_folder(record), "--record", RESERVED_BYTES),
        _Place("temporary files", scratch, "TMPDIR"),
        _Place("the cache", ensure_cache_folder(), "FAIRTRIAL_CACHE"),
    ):
        by_disk[place.folder.stat().st_dev].append(place)
    return map(_check_disk, by_disk.values())


def _check_disk(places: list[_Place]) -> ExperimentCheck:
    folder, uses = places[0].folder, join_names([place.use for place in places])
    total, _, free = shutil.disk_usage(folder)
    if not total:
        return ExperimentCheck("disk", True, f"The disk for {uses} has no limit.")
    is_full = is_disk_full(folder) or any(free <= place.needed_bytes for place in places)
    if free >= _GB and not is_full:
        return ExperimentCheck("disk", True, f"{free / _GB:,.1f} GB is free for {uses}.")
    state = "has too little room for a run" if is_full else f"has only {limits.format_megabytes(free)} free"
    remedy = f"Free some space in {folder}, or choose another disk with {join_names([p.setting for p in places])}."
    return ExperimentCheck("disk", False, f"The disk for {uses} {state}. {remedy}", required=is_full)


def find_existing_folder(path: Path) -> Path:
    """Return `path` if it exists, or else the nearest folder above it that does."""
    return next(folder for folder in (path, *path.parents) if folder.exists())
