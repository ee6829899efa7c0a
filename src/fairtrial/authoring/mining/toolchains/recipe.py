"""What a toolchain works out for one commit, and the choices that all of them make alike."""

import os
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from fairtrial.authoring.mining.split import Change, folder_of, is_test, name_of, under
from fairtrial.trees.tree import parents

HELPER = ".fairtrial/suite.py"  # in the hidden tests
_SUPPORT_BYTES = 20 << 20
_BENCHMARK = re.compile(r"(?i)(^|[/_.-])(bench(es|marks?|marking)?|perf|performance)[/_.-]")


@dataclass(frozen=True)
class Recipe:
    command: str
    hidden: frozenset[str]  # the files that the suite takes from the commit, whatever an agent does to them
    scope: str  # how much of the project's suite runs
    needs: tuple[str, ...] = ()  # programs
    keys: dict[str, Any] = field(default_factory=dict)  # of task.toml
    lacking: str = "(?!)"  # output that matches this calls for the next recipe
    clear: tuple[str, ...] = ()  # files that match these are removed before the command, unless they are hidden


def helper(*arguments: str) -> str:
    return f'python3 -I "$FAIRTRIAL_TESTS/{HELPER}" {shlex.join(arguments)}'


def within(folder: str, command: str) -> str:
    return f"cd {shlex.quote(f'./{folder}')} && {command}" if folder else command


def relative(path: str, folder: str) -> str:
    return "." if path == folder else "./" + os.path.relpath(f"/{path}", f"/{folder}")


def closeness(path: str, others: Iterable[str]) -> int:
    """How many folders it shares with the nearest of them."""
    own = set(parents(path))
    return max((len(own.intersection(parents(other))) for other in others), default=0)


def choose(change: Change, files: Sequence[str], most_files: int, most_bytes: int) -> list[str]:
    """The touched test files, and their nearest neighbours while there is room. Sizes decide, so no clock does."""
    chosen = [path for path in files if path in change.tests]
    data = [path for path in change.tests if path not in chosen]
    subjects = {_stem(path) for path in (*change.source, *data)}
    rest = [path for path in files if path not in chosen]
    # A benchmark is slow and tells no fix from another, unless it tests the very code that changed.
    plain = [path for path in rest if _stem(path) in subjects or not _BENCHMARK.search(path)]
    rest = plain if chosen or plain else rest
    rest.sort(key=lambda path: (_stem(path) not in subjects, -closeness(path, change.tests), path))
    # A fixture or a snapshot is a touched test, of the file that names it.
    for path in rest[:200] if data else ():
        named = any(name_of(d).startswith(name_of(path)) or name_of(d) in change.text(path) for d in data)
        if named and len(chosen) < most_files:
            chosen.append(path)
    room = most_bytes - sum(map(change.size, chosen))
    for path in rest[:200]:
        if not chosen or (path not in chosen and len(chosen) < most_files and change.size(path) <= room):
            chosen.append(path)
            room -= change.size(path)
    return sorted(chosen)


def support(change: Change, chosen: Sequence[str], files: Sequence[str]) -> set[str]:
    """Fixtures, snapshots and helpers: all that changed, and of the others the nearest."""
    runnable = set(files) - set(chosen)
    others = [path for path in under(change.path, change.after) if is_test(path) and path not in runnable]
    found, room = {*chosen, *change.tests}, _SUPPORT_BYTES
    near = {folder_of(path) + "/" for path in chosen}
    for path in sorted(others, key=lambda path: (-closeness(path, near), change.size(path), path)):
        if (room := room - max(change.size(path), 10_000)) < 0:
            break
        found.add(path)
    return found


def scope(chosen: int, whole: int, what: str) -> str:
    if chosen >= whole:
        return f"The suite runs all of the project's {what}."
    return f"The suite runs {chosen} of the project's {whole} {what}: those that the commit touched, and neighbours."


def _stem(path: str) -> str:
    return re.sub(r"^test_|_test$", "", name_of(path).partition(".")[0]).lower()
