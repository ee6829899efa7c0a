"""Remembers for a day that `mine` found a suite steady, so that a freeze need not repeat every run."""

import os
import platform
import sys
import time
from contextlib import suppress
from pathlib import Path

from fairtrial.core.files import cache_folder, replace_file
from fairtrial.core.hashing import digest_json
from fairtrial.core.values import Value
from fairtrial.core.version import code_hash
from fairtrial.grading.suite import Grader

_LIFE = 24 * 3600


class Proof(Value):
    """Nothing in it is frozen as a key: it only has to agree with a new run of each tree."""

    results: str  # a digest of the key, and of what each tree passed and missed
    printed_answer: str | None = None


def keep_proof(grader: Grader, proof: Proof) -> None:
    with suppress(OSError):  # it only saves time
        (path := _path(grader)).parent.mkdir(exist_ok=True)
        replace_file(path, proof.model_dump_json().encode())
        for old in filter(_is_stale, list(path.parent.iterdir())):
            old.unlink()


def find_proof(grader: Grader) -> Proof | None:
    with suppress(OSError, ValueError):
        if not _is_stale(path := _path(grader)):
            return Proof.model_validate_json(path.read_bytes())
    return None


def forget_proof(grader: Grader) -> None:
    with suppress(OSError):
        _path(grader).unlink()


def _is_stale(path: Path) -> bool:
    return abs(time.time() - path.stat().st_mtime) > _LIFE


def _path(grader: Grader) -> Path:
    ready = grader.bench.prepare(grader.task)
    task = {key: value for key, value in grader.task.plain().items() if key not in ("name", "folder", "instruction")}
    # The Python's folder is named for its packages, which include pytest.
    sandbox = [ready.sandbox.name, ready.sandbox.version, ready.sandbox.python.folder.name, ready.build]
    programs = {name: [str(path), path.stat().st_mtime_ns] for name, path in ready.programs.items()}
    machine = [sys.version, *os.uname(), *platform.libc_ver(), os.cpu_count(), os.getuid()]
    return cache_folder() / "proofs" / f"{digest_json([task, sandbox, programs, machine, code_hash()])}.json"
