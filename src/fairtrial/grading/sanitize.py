"""Puts back what an agent must not decide: protected files, and whatever configures the test runner.

Gives the suite the packages that an agent installed, less whatever in them could take over the test runner.
"""

import json
import re
import sys
import tomllib
from collections.abc import Callable, Iterable

from fairtrial.core.globs import matching_paths
from fairtrial.host.added_packages import NODE_PACKAGE, PYTHON_PACKAGE
from fairtrial.host.host import Host
from fairtrial.model.experiment import Task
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


def top_level_modules(paths: Iterable[str]) -> set[str]:
    tops = {path.removeprefix("src/").partition("/")[0] for path in paths if path.endswith(_MODULE_SUFFIXES)}
    return {top.partition(".")[0] for top in tops} - {""}


def _import_path(path: str) -> str:
    """`a/b` for each of `a/b.py`, `a/b.abi3.so` and `a/b/__init__.py`; nothing for other files."""
    folder, slash, name = path.rpartition("/")
    if not name.endswith(_MODULE_SUFFIXES):
        return ""
    stem = name.partition(".")[0]
    return folder if stem == "__init__" else folder + slash + stem


def remove_modules_shadowing_tests(delivered: Tree, repo: Tree, tests: Tree) -> Tree:
    """Python imports `helper/__init__.py` in preference to the hidden `helper.py` beside it."""
    hidden = {_import_path(path) for path in tests} - {""}
    added = delivered.keys() - repo.keys() - tests.keys()
    rivals = [p for p in added if _import_path(p) in hidden or (p in hidden and delivered[p].kind == "link")]
    return apply_changes(delivered, dict.fromkeys(rivals))


def restore_protected_files(delivered: Tree, repo: Tree, protect: tuple[str, ...]) -> Tree:
    paths = matching_paths(protect, diff_trees(repo, delivered))
    return apply_changes(delivered, {path: repo.get(path) for path in paths})


def _is_executable_pth_file(entry: TreeEntry, blobs: BlobStore) -> bool:
    """Whether a .pth file holds a line that Python would run. The ending is also used for a model's weights."""
    return entry.kind == "link" or bool(re.search(r"^import[ \t]", read_entry_text(entry, blobs) or "", re.MULTILINE))


def restore_runner_config(
    delivered: Tree, repo: Tree, owned: set[str], blobs: BlobStore, harmless: Iterable[str] = ()
) -> Tree:
    """`owned` names the modules that the task itself puts in the tree, and `harmless` others that may stay."""
    changed = diff_trees(repo, delivered)
    reserved = RESERVED_MODULES.difference(owned, harmless)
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
        if splice := _SECTION_RESTORERS.get(path.rpartition("/")[2]):
            restored[path] = _restore_runner_section(delivered.get(path), repo.get(path), splice, blobs)
    return apply_changes(delivered, restored)


def _restore_runner_section(
    delivered: TreeEntry | None,
    start: TreeEntry | None,
    splice: Callable[[str, str], str],
    blobs: BlobStore,
) -> TreeEntry | None:
    """These files hold the agent's honest work too, so only the runner's part goes back."""
    keep_bom = splice is _restore_pyproject_section  # pytest's parser refuses one, and so must ours
    text = read_entry_text(delivered, blobs, keep_bom=keep_bom) if delivered else ""
    if text is None or (delivered and delivered.kind == "link"):
        return start
    try:
        spliced = splice(text, (read_entry_text(start, blobs, keep_bom=keep_bom) if start else "") or "")
    except (ValueError, TypeError, AttributeError, RecursionError):
        return delivered  # the runner cannot read it either
    return delivered if spliced == text else TreeEntry("file", blobs.put(spliced.encode()))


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
    """pytest's sections and the rest. Headers are found as pytest finds them, which configparser does not do."""
    ours: list[str] = []
    rest: list[str] = []
    current = rest
    for line in text.splitlines(keepends=True):
        header = re.split("[#;]", line)[0].rstrip()
        if header.startswith("[") and header.endswith("]"):
            current = ours if header[1:-1] in ("pytest", "tool:pytest") else rest
        current.append(line)
    return "".join(ours), "".join(rest)


_SECTION_RESTORERS = {
    "pyproject.toml": _restore_pyproject_section,
    "setup.cfg": _restore_ini_sections,
    "tox.ini": _restore_ini_sections,
    "package.json": _restore_package_json_keys,
}


# The usual folders of programs come first on PATH, where a new one could replace `node` or `grep`. This one is last.
_ADDED_PROGRAMS_FOLDER = ".added-bin"
# Jest and Vitest look for their own parts in the project before they look beside themselves.
_NODE_RUNNER_PACKAGE = re.compile(r"(jest|vitest)(-.*)?|@(jest|vitest)/.*|babel-jest|mocha")


def remove_unsafe_packages(packages: Tree, tree: Tree, task: Task, blobs: BlobStore) -> tuple[Tree, bool]:
    """Return the files to lay beside `tree`, and whether any that the work may need was removed for safety."""
    assert task.suite
    environment = task.environment
    may_use_node_runner = environment.setup or environment.image or _NODE_RUNNER_PACKAGE.search(str(task.suite.command))
    protected = set(matching_paths(task.suite.protect, packages))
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
    """Lay what `remove_unsafe_packages` returned in the suite's room."""
    if packages:
        host.add_packages(session, task, packages, blobs)
        session.path += [f"{session.cwd}/{folder}/{_ADDED_PROGRAMS_FOLDER}" for folder in ("node_modules", ".venv")]


def _is_plain_pth_file(entry: TreeEntry, blobs: BlobStore) -> bool:
    """Whether a .pth file is the plain kind that an editable install leaves."""
    return entry.kind == "file" and not re.search(rb"import[ \t]", blobs.read(entry.blob))
