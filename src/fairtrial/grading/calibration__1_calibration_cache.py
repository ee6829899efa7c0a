"""Remembers for a day that `mine` found a suite steady, so that a freeze need not repeat every run."""

import os
import platform
import sys
import time
from contextlib import suppress
from pathlib import Path

from fairtrial.core.cache import ensure_cache_folder
from fairtrial.core.files import write_atomically
from fairtrial.core.hashing import digest_json
from fairtrial.core.values import Value
from fairtrial.core.version import code_hash
from fairtrial.grading.grader import Grader

_MAX_AGE_SECONDS = 24 * 3600


class CachedCalibration(Value):
    """A summary of a passed calibration. It is never frozen: it only has to agree with a new run of each tree."""

    results: str  # a digest of the key, and of what each tree passed and missed
    printed_answer: str | None = None


def save_cached_calibration(grader: Grader, cached: CachedCalibration) -> None:
    """Store a passed calibration in this machine's cache, and delete the expired ones."""
    with suppress(OSError):  # it only saves time
        (path := _cache_path(grader)).parent.mkdir(exist_ok=True)
        write_atomically(path, cached.model_dump_json().encode())
        for old in filter(_is_expired, list(path.parent.iterdir())):
            old.unlink()


def load_cached_calibration(grader: Grader) -> CachedCalibration | None:
    """Return the cached calibration of this task on this machine, or None if there is no fresh one."""
    with suppress(OSError, ValueError):
        if not _is_expired(path := _cache_path(grader)):
            return CachedCalibration.model_validate_json(path.read_bytes())
    return None


def delete_cached_calibration(grader: Grader) -> None:
    """Remove this task's calibration from the cache, if it is there."""
    with suppress(OSError):
        _cache_path(grader).unlink()


def _is_expired(path: Path) -> bool:
    return abs(time.time() - path.stat().st_mtime) > _MAX_AGE_SECONDS


def _cache_path(grader: Grader) -> Path:
    env = grader.host.prepare_environment(grader.task)
    task = {key: value for key, value in grader.task.to_json().items() if key not in ("name", "folder", "instruction")}
    # The Python's folder is named for its packages, which include pytest.
    sandbox = [env.sandbox.name, env.sandbox.version, env.sandbox.python.folder.name, env.build_id]
    programs = {name: [str(path), path.stat().st_mtime_ns] for name, path in env.programs.items()}
    machine = [sys.version, *os.uname(), *platform.libc_ver(), os.cpu_count(), os.getuid()]
    return ensure_cache_folder() / "proofs" / f"{digest_json([task, sandbox, programs, machine, code_hash()])}.json"
