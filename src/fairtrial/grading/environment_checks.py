"""Checks a task's environment during calibration: its services, its limits, and installed copies of its code."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from fairtrial.core import limits
from fairtrial.core.files import read_untrusted_file
from fairtrial.core.text import join_names
from fairtrial.core.values import StoredFinding
from fairtrial.grading.grader import Grader
from fairtrial.trees.tree import load_changes, read_entry_text

_SOURCE_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".tsx", ".go", ".rs", ".rb", ".php")
_MIN_DISTINCTIVE_LINE_LENGTH = 24  # characters; shorter lines recur by chance
_MIN_SHARE_OF_FIX = 0.8
_HOLDS_THE_FIX = "is installed and already holds the reference's change, so an agent could read the answer."
_PYTHON_PREFIXES = (sys.base_prefix, "/usr", "/usr/local")


def find_environment_problems(grader: Grader) -> Iterator[str]:
    """Yield why a task's environment is unusable: its services fail, or a copy of its own code is installed."""
    if grader.task.environment.start and (problem := grader.find_services_problem()):
        yield f"{problem}\n    Fix `start` in task.toml."
    if on_host := find_answer_on_host(grader):
        yield on_host
    elif copy := _find_installed_copy_with_fix(grader, roots=_environment_folders(grader)):
        yield f"{copy} {_HOLDS_THE_FIX} Have `setup` leave out or remove that release of the project."
    elif copy := _find_installed_copy_of_start(grader):
        yield (
            f"`setup` installed a copy of the task's own code ({copy}), and what imports it would miss the agent's "
            "edits. Install the project as editable (pip install -e .), or install only what it depends on."
        )


def find_answer_on_host(grader: Grader) -> str | None:
    """Return the problem that this machine's Python has a release which holds the fix, or None. It builds nothing."""
    if copy := _find_installed_copy_with_fix(grader, packages=_host_package_folders(grader)):
        return f'{copy} {_HOLDS_THE_FIX} Uninstall that release of the project, or set sandbox = "podman" or "docker".'
    return None


def find_environment_warnings(grader: Grader) -> Iterator[StoredFinding]:
    """Warn if the sandbox is not a container, and so ignores the task's image or its limits on CPUs and memory."""
    sandbox, environment = grader.host.sandbox, grader.task.environment
    memory = sys.platform != "linux" and environment.memory  # the watchdog reads /proc
    unused = {"image": environment.image, "limit on CPUs": environment.cpus, "limit on memory": memory}
    if not sandbox.has_images and (named := [name for name, value in unused.items() if value]):
        yield StoredFinding(
            code="no-container",
            message=f"{grader.task.name}: the sandbox is {sandbox.name}, which does not apply the task's "
            f'{join_names(named)}. For that, set sandbox = "podman" or "docker".',
        )


def _find_installed_copy_with_fix(
    grader: Grader, roots: Sequence[Path] = (), packages: Sequence[Path] = ()
) -> str | None:
    """Return an installed file that already holds a correct reference's change, as a later release would."""
    for before, after, location, text in _find_same_named_files(grader, roots, packages):
        added, installed = _distinctive_lines(after) - _distinctive_lines(before), _distinctive_lines(text)
        is_same_file = len(_distinctive_lines(after) & installed) * 2 > len(_distinctive_lines(after))
        if added and is_same_file and len(added & installed) >= _MIN_SHARE_OF_FIX * len(added):
            return location
    return None


def _find_installed_copy_of_start(grader: Grader) -> str | None:
    """Return an installed copy of a file that the task changes. Whatever imports it would miss the agent's edits."""
    for before, _, location, text in _find_same_named_files(grader, _environment_folders(grader)):
        if before.strip() and text == before and "site-packages/" in location:
            return location
    return None


def _find_same_named_files(
    grader: Grader, roots: Sequence[Path], packages: Sequence[Path] = ()
) -> Iterator[tuple[str, str, str, str]]:
    """Yield each installed file named as one that a fix changes: (text before, text after, its path, its text)."""
    for reference in (each for each in grader.task.references if each.kind == "correct"):
        for path, entry in load_changes(reference.changes, grader.blobs).items():
            if entry is None or not path.endswith(_SOURCE_SUFFIXES):
                continue
            before = (read_entry_text(grader.repo[path], grader.blobs) or "") if path in grader.repo else ""
            after = read_entry_text(entry, grader.blobs) or ""
            for root in roots:
                for location in _index_source_files(root).get(_module_file_name(path), ()):
                    text = (read_untrusted_file(root / location, limits.MB) or b"").decode(errors="replace")
                    yield before, after, location.removeprefix("work/"), text
            parts = path.split("/")
            for file in (folder.joinpath(*parts[start:]) for folder in packages for start in range(len(parts))):
                if data := read_untrusted_file(file, limits.MB):
                    yield before, after, str(file), data.decode(errors="replace")


def _environment_folders(grader: Grader) -> list[Path]:
    environment = grader.host.prepare_environment(grader.task)
    return [environment.sandbox.python.folder, *([environment.dependencies.folder] if environment.dependencies else ())]


def _host_package_folders(grader: Grader) -> list[Path]:
    """Return the folders of the machine's Python packages, which a trial can read though it cannot import them."""
    if grader.host.sandbox.has_images:
        return []
    return [folder for prefix in _PYTHON_PREFIXES for folder in sorted(Path(prefix).glob("lib*/python3*/*-packages"))]


@lru_cache(maxsize=4)
def _index_source_files(root: Path) -> dict[str, list[str]]:
    found = defaultdict(list)
    for folder, _, names in os.walk(root):
        inner = os.path.relpath(folder, root)
        for path in (f"{inner}/{name}" for name in names if name.endswith(_SOURCE_SUFFIXES)):
            found[_module_file_name(path)].append(path)
    return found


def _module_file_name(path: str) -> str:
    """Return a file's name, with its folder's if it is an `__init__.py`."""
    *folders, name = path.split("/")
    return "/".join([*folders[-1:], name]) if name == "__init__.py" else name


def _distinctive_lines(text: str) -> set[str]:
    return {line for line in map(str.strip, text.splitlines()) if len(line) >= _MIN_DISTINCTIVE_LINE_LENGTH}
