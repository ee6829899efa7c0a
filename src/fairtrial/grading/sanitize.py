"""Undoes the parts of an agent's work that could tamper with grading, in its files and in packages it installed.

Protected paths are restored, and new files under them are removed. A task with `suite.overlay` or `suite.command` also
has its test runner's settings, conftest.py and modules that would replace a library's put back. A task with `setup` has
pytest's settings restored too.
"""

import json
import re
import sys
import tomllib
from collections.abc import Callable, Iterable

from fairtrial.core.globs import matching_paths
from fairtrial.host.added_packages import NODE_PACKAGE, PYTHON_PACKAGE
from fairtrial.host.host import Host
from fairtrial.model.experiment import Suite, Task
from fairtrial.sandbox.session import SandboxSession
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import EMPTY_FOLDER, Tree, TreeEntry, apply_changes, diff_trees, parent_paths, read_entry_text

_RUNNER_CONFIG_GLOBS = (
    *("conftest.py", "conftest.pyc", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml"),
    *("sitecustomize", "sitecustomize.*", "usercustomize", "usercustomize.*", "entry_points.txt"),
    *("jest.config.*", "vitest.config.*", "vitest.workspace.*", ".mocharc*"),
)
# `python -m pytest` puts the tree first on the path, where one of these would replace the runner.
_RUNNER_MODULES = {"pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments", "py", "org"}
RESERVED_MODULES = frozenset(_RUNNER_MODULES | sys.stdlib_module_names)
# Likely names for a module of one's own, which pytest and unittest never import, even by way of another module.
MODULES_UNUSED_BY_PYTEST = frozenset(
    {"statistics", "graphlib", "sched", "wave", "chunk", "mailbox", "shelve", "turtle", "fileinput", "pipes", "crypt"}
)
_PACKAGE_JSON_RUNNER_KEYS = ("jest", "babel", "mocha")
_MODULE_SUFFIXES = (".py", ".pyc", ".so")
# The usual folders of programs come first on PATH, where a new one could replace `node` or `grep`. This one is last.
_ADDED_PROGRAMS_FOLDER = ".added-bin"
# Jest and Vitest look for their own parts in the project before they look beside themselves.
_NODE_RUNNER_PACKAGE = re.compile(r"(jest|vitest)(-.*)?|@(jest|vitest)/.*|babel-jest|mocha")


def top_level_modules(paths: Iterable[str]) -> set[str]:
    """Return the names of the Python modules and packages at the top of a tree, or of its src/."""
    tops = {path.removeprefix("src/").partition("/")[0] for path in paths if path.endswith(_MODULE_SUFFIXES)}
    return {top.partition(".")[0] for top in tops} - {""}


def _import_path(path: str) -> str:
    """Return `a/b` for each of `a/b.py`, `a/b.abi3.so` and `a/b/__init__.py`, and "" for other files."""
    folder, slash, name = path.rpartition("/")
    if not name.endswith(_MODULE_SUFFIXES):
        return ""
    stem = name.partition(".")[0]
    return folder if stem == "__init__" else folder + slash + stem


def remove_modules_shadowing_tests(delivered: Tree, repo: Tree, tests: Tree) -> Tree:
    """Remove added modules that Python would import in place of a hidden one, as `a/__init__.py` hides `a.py`."""
    hidden = {_import_path(path) for path in tests} - {""}
    added = delivered.keys() - repo.keys() - tests.keys()
    shadowing = [p for p in added if _import_path(p) in hidden or (p in hidden and delivered[p].kind == "link")]
    return apply_changes(delivered, dict.fromkeys(shadowing))


def restore_protected_files(delivered: Tree, repo: Tree, protect: tuple[str, ...]) -> Tree:
    """Return the delivered tree with every path that matches `protect` as it was at the start."""
    paths = matching_paths(protect, diff_trees(repo, delivered))
    return apply_changes(delivered, {path: repo.get(path) for path in paths})


def _is_executable_pth_file(entry: TreeEntry, blobs: BlobStore) -> bool:
    """Return whether a .pth file holds a line that Python would run. The suffix is also used for a model's weights."""
    return entry.kind == "link" or bool(re.search(r"^import[ \t]", read_entry_text(entry, blobs) or "", re.MULTILINE))


def restore_runner_config(
    delivered: Tree, repo: Tree, task_modules: set[str], blobs: BlobStore, allowed: Iterable[str] = ()
) -> Tree:
    """Undo changes to the test runner's configuration, and remove added modules that would replace a library's.

    The modules that the task itself puts in the tree stay, as do those in `allowed`.
    """
    changed = diff_trees(repo, delivered)
    reserved = RESERVED_MODULES.difference(task_modules, allowed)
    packages = {_import_path(path) for path in delivered if "/__init__." in path}
    paths = matching_paths(_RUNNER_CONFIG_GLOBS, changed)
    for path, entry in changed.items():
        base = "src/" if path.startswith("src/") else ""
        first = path.removeprefix(base).partition("/")[0]
        is_module = first.endswith(_MODULE_SUFFIXES) or base + first in packages
        if first.partition(".")[0] in reserved and (is_module or (entry and entry.kind == "link")):
            paths.append(path)
        if path.endswith(".pth") and ("-packages/" in path or (entry and _is_executable_pth_file(entry, blobs))):
            paths.append(path)
    restored: dict[str, TreeEntry | None] = {path: repo.get(path) for path in paths}
    for path in changed:
        if restore := _SECTION_RESTORERS.get(path.rpartition("/")[2]):
            restored[path] = _restore_runner_section(delivered.get(path), repo.get(path), restore, blobs)
    return apply_changes(delivered, restored)


def _restore_runner_section(
    delivered: TreeEntry | None, start: TreeEntry | None, restore: Callable[[str, str], str], blobs: BlobStore
) -> TreeEntry | None:
    """Restore only the test runner's part of a settings file, since the rest may be the agent's honest work."""
    keep_bom = restore is _restore_pyproject_section  # pytest's parser refuses one, and so must ours
    text = read_entry_text(delivered, blobs, keep_bom=keep_bom) if delivered else ""
    if text is None or (delivered and delivered.kind == "link"):
        return start
    try:
        restored = restore(text, (read_entry_text(start, blobs, keep_bom=keep_bom) if start else "") or "")
    except (ValueError, TypeError, AttributeError, RecursionError):
        return delivered  # the runner cannot read it either
    return delivered if restored == text else TreeEntry("file", blobs.put(restored.encode()))


def _restore_pyproject_section(text: str, original: str) -> str:
    import tomlkit

    # tomllib is pytest's own parser, so the two cannot disagree on what the file says.
    whole, wanted = tomllib.loads(text), tomllib.loads(original).get("tool", {}).get("pytest")
    if whole.get("tool", {}).get("pytest") == wanted:
        return text
    whole.setdefault("tool", {}).pop("pytest", None)
    if wanted is not None:
        whole["tool"]["pytest"] = wanted
    return tomlkit.dumps(whole)


def _restore_package_json_keys(text: str, original: str) -> str:
    whole, start = (json.loads(source or "{}") for source in (text, original))
    if all(whole.get(key) == start.get(key) for key in _PACKAGE_JSON_RUNNER_KEYS):
        return text
    kept = {key: value for key, value in whole.items() if key not in _PACKAGE_JSON_RUNNER_KEYS}
    return json.dumps(kept | {key: start[key] for key in _PACKAGE_JSON_RUNNER_KEYS if key in start}, indent=2) + "\n"


def _restore_ini_sections(text: str, original: str) -> str:
    (now, rest), (wanted, _) = _split_pytest_sections(text), _split_pytest_sections(original)
    return text if now.strip() == wanted.strip() else f"{rest}\n{wanted}"


def _split_pytest_sections(text: str) -> tuple[str, str]:
    """Split an INI file into pytest's sections and the rest, finding headers as pytest does and configparser won't."""
    pytest_lines: list[str] = []
    rest: list[str] = []
    current = rest
    for line in text.splitlines(keepends=True):
        header = re.split("[#;]", line)[0].rstrip()
        if header.startswith("[") and header.endswith("]"):
            current = pytest_lines if header[1:-1] in ("pytest", "tool:pytest") else rest
        current.append(line)
    return "".join(pytest_lines), "".join(rest)


_SECTION_RESTORERS = {
    "pyproject.toml": _restore_pyproject_section,
    "setup.cfg": _restore_ini_sections,
    "tox.ini": _restore_ini_sections,
    "package.json": _restore_package_json_keys,
}


def remove_unsafe_packages(packages: Tree, tree: Tree, task: Task, blobs: BlobStore) -> tuple[Tree, bool]:
    """Drop the installed files that could take over the test runner. Also return whether the work may need any."""
    environment, suite = task.environment, task.suite or Suite(timeout=0)
    may_use_node_runner = environment.setup or environment.image or _NODE_RUNNER_PACKAGE.search(str(suite.command))
    protected = set(matching_paths(suite.protect, packages))
    safe, removed = {}, bool(protected)
    for path, entry in packages.items():
        # The hidden files win, and nothing is written through a link.
        if path in protected or any(tree.get(p, EMPTY_FOLDER).kind != "dir" for p in (path, *parent_paths(path))):
            continue
        folder, _, name = path.rpartition("/")
        if python := PYTHON_PACKAGE.match(path):
            if name == "entry_points.txt" and (entry.kind != "file" or b"pytest11" in blobs.read(entry.blob)):
                continue  # pytest would load it as a plugin, and the work has no use for that
            module = python[2].partition(".")[0]
            is_unsafe = module in RESERVED_MODULES or module in ("sitecustomize", "usercustomize")
            is_unsafe |= python[0] == path and name.endswith(".pth") and not _is_plain_pth_file(entry, blobs)
        elif (node := NODE_PACKAGE.match(path)) and not node[2].startswith(".bin/"):
            is_unsafe = bool(may_use_node_runner and _NODE_RUNNER_PACKAGE.fullmatch(node[2]))
        else:
            safe[f"{folder.rpartition('/')[0]}/{_ADDED_PROGRAMS_FOLDER}/{name}"] = entry
            continue
        if is_unsafe:
            removed = True
        else:
            safe[path] = entry
    return safe, removed


def mount_agent_packages(session: SandboxSession, task: Task, packages: Tree, blobs: BlobStore, host: Host) -> None:
    """Add to the suite's sandbox the packages that `remove_unsafe_packages` kept."""
    if packages:
        host.add_packages(session, task, packages, blobs)
        session.path += [f"{session.cwd}/{folder}/{_ADDED_PROGRAMS_FOLDER}" for folder in ("node_modules", ".venv")]


def _is_plain_pth_file(entry: TreeEntry, blobs: BlobStore) -> bool:
    """Return whether a .pth file only names folders, as one from an editable install does."""
    return entry.kind == "file" and not re.search(rb"import[ \t]", blobs.read(entry.blob))
