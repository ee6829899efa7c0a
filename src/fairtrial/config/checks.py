"""Warns of content that git keeps outside a commit, and that a frozen folder therefore lacks."""

import re
from collections.abc import Iterator

from fairtrial.core.text import format_count, join_names
from fairtrial.core.values import StoredFinding
from fairtrial.model.experiment import Experiment, Task
from fairtrial.trees import tree as trees
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree__1_diff import read_entry_text

_LFS_POINTER = re.compile(r"version https://(git-lfs|hawser)\.github\.com/spec/v1\r?\n(.*\n)*?oid sha256:[0-9a-f]{64}")
_LFS_POINTER_BYTES = 1024  # Git LFS takes nothing longer for a pointer
_SUBMODULE_PATH = re.compile(r'^\s*path\s*=\s*"?(.+?)"?\s*$', re.MULTILINE)


def task_git_content_warnings(experiment: Experiment, task: Task, blobs: BlobStore) -> Iterator[StoredFinding]:
    yield from _git_content_warnings(experiment, f"{task.name}: the starting tree", task.repo, blobs)
    if task.suite and task.suite.tests:
        yield from _git_content_warnings(experiment, f"{task.name}: the suite", task.suite.tests, blobs)


def arm_git_content_warnings(experiment: Experiment, blobs: BlobStore) -> Iterator[StoredFinding]:
    for arm in experiment.arms:
        for stored in dict.fromkeys([*arm.files, *arm.skills.values()]):
            yield from _git_content_warnings(experiment, f"A folder of the arm {arm.name}", stored, blobs)


def _git_content_warnings(experiment: Experiment, what: str, stored: str, blobs: BlobStore) -> Iterator[StoredFinding]:
    tree = trees.load_tree(stored, blobs)
    texts = {path: read_entry_text(entry, blobs, _LFS_POINTER_BYTES) for path, entry in tree.items()}
    if pointers := sorted(path for path, text in texts.items() if text and _LFS_POINTER.match(text)):
        yield StoredFinding(
            code="lfs-pointers",
            message=f"{what} holds {format_count(len(pointers), 'Git LFS pointer')} ({join_names(pointers, 3)}), so trials will "
            "not have the content. If they need it, name a folder in which `git lfs pull` has run, and not a commit.",
        )
    empty = {path for path, entry in tree.items() if entry == trees.EMPTY_FOLDER}
    # A commit has no other kind of empty folder, and the .gitmodules that names one may lie above the exported path.
    if not any(re.search("@.+:", name) and found == stored for name, found in experiment.inputs.items()):
        modules = read_entry_text(tree[".gitmodules"], blobs) if ".gitmodules" in tree else None
        empty &= set(_SUBMODULE_PATH.findall(modules or ""))
    if empty:
        yield StoredFinding(
            code="empty-submodules",
            message=f"{what} has an empty folder in place of {format_count(len(empty), 'submodule')} "
            f"({join_names(sorted(empty), 3)}). If trials need the content, name a folder in which "
            "`git submodule update --init --recursive` has run, and not a commit.",
        )
