"""Gives the suite the packages that an agent installed, less whatever in them could take over the test runner."""

import re

from fairtrial.core.globs import matching_paths
from fairtrial.grading.sanitize import RESERVED_MODULES
from fairtrial.host.added_packages import NODE_PACKAGE, PYTHON_PACKAGE
from fairtrial.host.host import Host
from fairtrial.model.experiment import Task
from fairtrial.sandbox.session__1_room import SandboxSession
from fairtrial.trees import tree as trees
from fairtrial.trees.blobs import BlobStore

# The usual folders of programs come first on PATH, where a new one could replace `node` or `grep`. This one is last.
_ADDED_PROGRAMS_FOLDER = ".added-bin"
# Jest and Vitest look for their own parts in the project before they look beside themselves.
_NODE_RUNNER_PACKAGE = re.compile(r"(jest|vitest)(-.*)?|@(jest|vitest)/.*|babel-jest|mocha")


def remove_unsafe_packages(
    packages: trees.Tree, tree: trees.Tree, task: Task, blobs: BlobStore
) -> tuple[trees.Tree, bool]:
    """Return the files to lay beside `tree`, and whether any that the work may need was removed for safety."""
    assert task.suite
    environment = task.environment
    may_use_node_runner = environment.setup or environment.image or _NODE_RUNNER_PACKAGE.search(str(task.suite.command))
    protected = set(matching_paths(task.suite.protect, packages))
    safe, removed = {}, bool(protected)
    for path, entry in packages.items():
        # The hidden files win, and nothing is written through a link.
        if path in protected or any(
            tree.get(p, trees.EMPTY_FOLDER).kind != "dir" for p in (path, *trees.parent_paths(path))
        ):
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


def mount_agent_packages(
    session: SandboxSession, task: Task, packages: trees.Tree, blobs: BlobStore, host: Host
) -> None:
    """Lay what `remove_unsafe_packages` returned in the suite's room."""
    if packages:
        host.add_packages(session, task, packages, blobs)
        session.path += [f"{session.cwd}/{folder}/{_ADDED_PROGRAMS_FOLDER}" for folder in ("node_modules", ".venv")]


def _is_plain_pth_file(entry: trees.TreeEntry, blobs: BlobStore) -> bool:
    """Whether a .pth file is the plain kind that an editable install leaves."""
    return entry.kind == "file" and not re.search(rb"import[ \t]", blobs.read(entry.blob))
