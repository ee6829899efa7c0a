"""Puts back what an agent must not decide: protected files, and whatever configures the test runner."""

import json
import re
import sys
import tomllib
from collections.abc import Callable, Iterable

from fairtrial.core.globs import matching_paths
from fairtrial.trees import tree as trees
from fairtrial.trees.blobs import Blobs
from fairtrial.trees.diff import read_text

_RUNNER_FILES = (
    *("conftest.py", "conftest.pyc", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml"),
    *("sitecustomize", "sitecustomize.*", "usercustomize", "usercustomize.*", "entry_points.txt"),
    *("jest.config.*", "vitest.config.*", "vitest.workspace.*", ".mocharc*"),
)
# `python -m pytest` puts the tree first on the path, where one of these would replace the runner.
_RUNNER_MODULES = {"pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments", "py", "org"}
RESERVED_MODULES = frozenset(_RUNNER_MODULES | sys.stdlib_module_names)
# Likely names for a module of one's own, which pytest and unittest never import, even by way of another module.
UNUSED_BY_PYTEST = frozenset(
    {"statistics", "graphlib", "sched", "wave", "chunk", "mailbox", "shelve", "turtle", "fileinput", "pipes", "crypt"}
)
_PACKAGE_KEYS = ("jest", "babel", "mocha")
_MODULE_ENDINGS = (".py", ".pyc", ".so")


def top_modules(paths: Iterable[str]) -> set[str]:
    tops = {path.removeprefix("src/").partition("/")[0] for path in paths if path.endswith(_MODULE_ENDINGS)}
    return {top.partition(".")[0] for top in tops} - {""}


def _imported_as(path: str) -> str:
    """`a/b` for each of `a/b.py`, `a/b.abi3.so` and `a/b/__init__.py`; nothing for other files."""
    folder, slash, name = path.rpartition("/")
    if not name.endswith(_MODULE_ENDINGS):
        return ""
    stem = name.partition(".")[0]
    return folder if stem == "__init__" else folder + slash + stem


def without_rivals(delivered: trees.Tree, repo: trees.Tree, tests: trees.Tree) -> trees.Tree:
    """Python imports `helper/__init__.py` in preference to the hidden `helper.py` beside it."""
    hidden = {_imported_as(path) for path in tests} - {""}
    added = delivered.keys() - repo.keys() - tests.keys()
    rivals = [p for p in added if _imported_as(p) in hidden or (p in hidden and delivered[p].kind == "link")]
    return trees.apply(delivered, dict.fromkeys(rivals))


def restore_protected(delivered: trees.Tree, repo: trees.Tree, protect: tuple[str, ...]) -> trees.Tree:
    paths = matching_paths(protect, trees.difference(repo, delivered))
    return trees.apply(delivered, {path: repo.get(path) for path in paths})


def _runs_at_start_up(entry: trees.Entry, blobs: Blobs) -> bool:
    """Whether a .pth file holds a line that Python would run. The ending is also used for a model's weights."""
    return entry.kind == "link" or bool(re.search(r"^import[ \t]", read_text(entry, blobs) or "", re.MULTILINE))


def restore_runner(
    delivered: trees.Tree, repo: trees.Tree, owned: set[str], blobs: Blobs, harmless: Iterable[str] = ()
) -> trees.Tree:
    """`owned` names the modules that the task itself puts in the tree, and `harmless` others that may stay."""
    changed = trees.difference(repo, delivered)
    reserved = RESERVED_MODULES.difference(owned, harmless)
    packages = {_imported_as(path) for path in delivered if "/__init__." in path}
    paths = matching_paths(_RUNNER_FILES, changed)
    for path, entry in changed.items():
        base = "src/" if path.startswith("src/") else ""
        first = path.removeprefix(base).partition("/")[0]
        is_module = first.endswith(_MODULE_ENDINGS) or base + first in packages
        if first.partition(".")[0] in reserved and (is_module or (entry and entry.kind == "link")):
            paths.append(path)
        if path.endswith(".pth") and ("-packages/" in path or (entry and _runs_at_start_up(entry, blobs))):
            paths.append(path)
    restored: dict[str, trees.Entry | None] = {path: repo.get(path) for path in paths}
    for path in changed:
        if splice := _SHARED_FILES.get(path.rpartition("/")[2]):
            restored[path] = _restore_section(delivered.get(path), repo.get(path), splice, blobs)
    return trees.apply(delivered, restored)


def _restore_section(
    delivered: trees.Entry | None, start: trees.Entry | None, splice: Callable[[str, str], str], blobs: Blobs
) -> trees.Entry | None:
    """These files hold the agent's honest work too, so only the runner's part goes back."""
    keep_bom = splice is _splice_toml  # pytest's parser refuses one, and so must ours
    text = read_text(delivered, blobs, keep_bom=keep_bom) if delivered else ""
    if text is None or (delivered and delivered.kind == "link"):
        return start
    try:
        spliced = splice(text, (read_text(start, blobs, keep_bom=keep_bom) if start else "") or "")
    except (ValueError, TypeError, AttributeError, RecursionError):
        return delivered  # the runner cannot read it either
    return delivered if spliced == text else trees.Entry("file", blobs.put(spliced.encode()))


def _splice_toml(text: str, original: str) -> str:
    import tomlkit

    # tomllib is pytest's own parser, so the two cannot disagree on what the file says.
    whole, wanted = tomllib.loads(text), tomllib.loads(original).get("tool", {}).get("pytest")
    if whole.get("tool", {}).get("pytest") == wanted:
        return text
    whole.setdefault("tool", {}).pop("pytest", None)
    if wanted is not None:
        whole["tool"]["pytest"] = wanted
    return tomlkit.dumps(whole)


def _splice_package(text: str, original: str) -> str:
    whole, start = (json.loads(source or "{}") for source in (text, original))
    if all(whole.get(key) == start.get(key) for key in _PACKAGE_KEYS):
        return text
    kept = {key: value for key, value in whole.items() if key not in _PACKAGE_KEYS}
    return json.dumps(kept | {key: start[key] for key in _PACKAGE_KEYS if key in start}, indent=2) + "\n"


def _splice_ini(text: str, original: str) -> str:
    (now, rest), (wanted, _) = _split_ini(text), _split_ini(original)
    return text if now.strip() == wanted.strip() else f"{rest}\n{wanted}"


def _split_ini(text: str) -> tuple[str, str]:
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


_SHARED_FILES = {
    "pyproject.toml": _splice_toml,
    "setup.cfg": _splice_ini,
    "tox.ini": _splice_ini,
    "package.json": _splice_package,
}
