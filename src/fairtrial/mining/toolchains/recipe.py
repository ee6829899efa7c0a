"""Defines a mined suite's recipe, and the choice of test files and the shell helpers that all toolchains share."""

import os
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from posixpath import basename, dirname
from typing import Any, Literal, NamedTuple

from fairtrial.mining.change import CommitChange, filter_under, is_test_path
from fairtrial.trees.tree import parent_paths

HELPERS_FOLDER = ".fairtrial"  # in the hidden tests
SUITE_PROGRAM_NAME = "suite.py"
_MAX_SUPPORT_BYTES = 20 << 20
_BENCHMARK_PATH = re.compile(r"(?i)(^|[/_.-])(bench(es|marks?|marking)?|perf|performance)[/_.-]")


class ProjectCommand(NamedTuple):
    """A shell command, run at the top of the tree, that exits 0 if the work passes one of the project's own tools."""

    kind: Literal["lint", "format", "types"]
    command: str


@dataclass(frozen=True)
class SuiteRecipe:
    """One way to install and run a commit's tests as a task's hidden suite."""

    command: str
    hidden_files: frozenset[str]  # the files that the suite takes from the commit, whatever an agent does to them
    scope_note: str  # how much of the project's suite runs
    programs: tuple[str, ...] = ()  # that must be on PATH
    task_keys: dict[str, Any] = field(default_factory=dict)  # of task.toml
    missing_dependency: str = "(?!)"  # a regex: if the output matches it, the next recipe is tried
    remove_patterns: tuple[str, ...] = ()  # matching files that are not hidden are removed before the command
    extra_files: dict[str, bytes] = field(default_factory=dict)  # more hidden files, by their names in .fairtrial/
    extra_files_before: dict[str, bytes] = field(default_factory=dict)  # any that hold tests, as the parent had them
    # Each kind's first command that passes both before and after the commit becomes a check.
    project_commands: tuple[ProjectCommand, ...] = ()


def format_suite_step(*arguments: str) -> str:
    """Return the shell command that runs one step of `suite_program.py` from a mined task's hidden tests."""
    return format_helper_command(SUITE_PROGRAM_NAME, *arguments)


def format_helper_command(name: str, *arguments: str) -> str:
    """Return the shell command that runs a Python program among a recipe's `extra_files`."""
    return f'python3 -I "$FAIRTRIAL_TESTS/{HELPERS_FOLDER}/{name}" {shlex.join(arguments)}'


def prefix_with_cd(folder: str, command: str) -> str:
    """Return a shell command that runs `command` in `folder`."""
    return f"cd {shlex.quote(f'./{folder}')} && {command}" if folder else command


def make_relative_path(path: str, folder: str) -> str:
    """Return `path` relative to `folder`, starting with "." so that it cannot be read as an option."""
    return "." if path == folder else "./" + os.path.relpath(f"/{path}", f"/{folder}")


def count_shared_folders(path: str, others: Iterable[str]) -> int:
    """Return how many parent folders `path` shares with the nearest of `others`."""
    own = set(parent_paths(path))
    return max((len(own.intersection(parent_paths(other))) for other in others), default=0)


def choose_test_files(change: CommitChange, files: Sequence[str], max_files: int, max_bytes: int) -> list[str]:
    """Choose the test files for a mined suite: those that the commit changed, then neighbours up to the limits."""
    # The limits are sizes and not times, so that the choice is reproducible.
    changed = change.changed_tests
    chosen = [path for path in files if path in changed]
    fixtures = [path for path in changed if path not in chosen]
    subjects = {_get_subject_name(path) for path in (*change.changed_source, *fixtures)}
    rest = [path for path in files if path not in chosen]
    # A benchmark is slow and tells no fix from another, unless it tests the very code that changed.
    plain = [path for path in rest if _get_subject_name(path) in subjects or not _BENCHMARK_PATH.search(path)]
    rest = plain if chosen or plain else rest
    rest.sort(key=lambda path: (_get_subject_name(path) not in subjects, -count_shared_folders(path, changed), path))
    # A changed fixture or snapshot counts as a change to the test file that names it.
    for path in rest[:200]:
        names = map(basename, fixtures)
        if len(chosen) < max_files and any(n.startswith(basename(path)) or n in change.read_text(path) for n in names):
            chosen.append(path)
    bytes_left = max_bytes - sum(map(change.get_file_size, chosen))
    for path in rest[:200]:
        if not chosen or (path not in chosen and len(chosen) < max_files and change.get_file_size(path) <= bytes_left):
            chosen.append(path)
            bytes_left -= change.get_file_size(path)
    return sorted(chosen)


def choose_support_files(change: CommitChange, chosen: Sequence[str], files: Sequence[str]) -> set[str]:
    """Return the chosen test files, the changed ones, and the nearest fixtures and helpers up to a size limit."""
    runnable = set(files) - set(chosen)
    others = [path for path in filter_under(change.path, change.after) if is_test_path(path) and path not in runnable]
    # A source file that holds tests must stay the agent's.
    found, bytes_left = {*chosen, *change.changed_tests} - {*change.changed_inline_tests}, _MAX_SUPPORT_BYTES
    near = {dirname(path) + "/" for path in chosen}
    for path in sorted(others, key=lambda path: (-count_shared_folders(path, near), change.get_file_size(path), path)):
        if (bytes_left := bytes_left - max(change.get_file_size(path), 10_000)) < 0:
            break
        found.add(path)
    return found


def describe_suite_scope(chosen: int, whole: int, what: str) -> str:
    """Return a sentence that says how many of the project's test files or packages a mined suite runs."""
    if chosen >= whole:
        return f"The suite runs all of the project's {what}."
    return f"The suite runs {chosen} of the project's {whole} {what}: those that the commit touched, and neighbours."


def _get_subject_name(path: str) -> str:
    """Return the name that a source file shares with its test file: "cart" for cart.py and test_cart.py."""
    return re.sub(r"^test_|_test$|(?<=.)Tests?$", "", basename(path).partition(".")[0]).lower()
