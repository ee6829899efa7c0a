"""Stores, loads, combines and compares trees. A tree maps paths to content hashes, and a change set also to None."""

import json
import posixpath
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from fairtrial.core import limits
from fairtrial.core.errors import CheckFailed
from fairtrial.core.text import try_decode_text_file
from fairtrial.trees.blobs import BlobStore

_LARGEST_DOCUMENT = 2 << 20
_MAX_DIFF_LINES = 5000  # difflib is quadratic at worst
_MAX_DIFF_FILE_BYTES = 256 * 1024


class TreeEntry(NamedTuple):
    """One file, link or empty folder in a tree: its kind and the hash of its content."""

    kind: Literal["file", "exec", "link", "dir"]  # "dir" is an empty folder
    blob: str  # a file's content or a link's target


Tree = Mapping[str, TreeEntry]
ChangeSet = Mapping[str, TreeEntry | None]
EMPTY_FOLDER = TreeEntry("dir", "")


def store_tree(entries: ChangeSet, blobs: BlobStore) -> str:
    """Store a tree or change set as a blob, one path a line so that it diffs well, and return its hash."""
    rows = (f"{json.dumps(path)}:{_entry_json(entries[path])}" for path in sorted(entries))
    return blobs.put(("{\n" + ",\n".join(rows) + "\n}\n").encode())


def _entry_json(entry: TreeEntry | None) -> str:
    return "null" if entry is None else f'["{entry.kind}","{entry.blob}"]'


def load_changes(name: str, blobs: BlobStore) -> ChangeSet:
    """Load a stored change set by its hash. Raise CheckFailed if it is malformed or has an unsafe path."""
    try:
        rows = json.loads(blobs.read(name))
        changes = {path: None if row is None else TreeEntry(*row) for path, row in rows.items()}
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise CheckFailed(f"blobs/{name[:2]}/{name} is not a file tree, so the record is damaged.") from None
    for path, entry in changes.items():
        is_valid = entry is None or (entry.kind in ("file", "exec", "link", "dir") and type(entry.blob) is str)
        if not (is_valid and is_safe_relative_path(path)):
            raise CheckFailed(f"The stored tree {name[:12]} holds the unsafe entry {path[:200]!a}.")
    return changes


def load_tree(name: str, blobs: BlobStore) -> Tree:
    """Load a stored tree by its hash. Raise CheckFailed if it is malformed or has an unsafe path."""
    return {path: entry for path, entry in load_changes(name, blobs).items() if entry}


def is_safe_relative_path(path: str) -> bool:
    """Return whether a path stays inside its tree and within the limit on depth."""
    parts = path.split("/")
    return len(parts) <= limits.TREE_DEPTH + 1 and "\0" not in path and {"", ".", ".."}.isdisjoint(parts)


def parent_paths(path: str) -> Iterator[str]:
    """Yield the folders that contain a path, nearest first."""
    while path := path.rpartition("/")[0]:
        yield path


def implied_folders(paths: Iterable[str]) -> set[str]:
    """Return every folder that contains one of the paths, at any depth."""
    nearest = {path.rpartition("/")[0] for path in paths} - {""}
    return nearest | implied_folders(nearest) if nearest else nearest


def apply_changes(tree: Tree, changes: ChangeSet) -> Tree:
    """Return `tree` with `changes` applied. A file replaces a folder of its name, and a folder a file."""
    if not changes:
        return tree
    added = {path: entry for path, entry in changes.items() if entry}
    result = dict(tree)
    for path in (*changes, *implied_folders(added)):
        result.pop(path, None)
    # What was a file or a link has nothing below it.
    may_be_folders = {path for path in added if tree.get(path, EMPTY_FOLDER) == EMPTY_FOLDER}
    if may_be_folders:
        may_be_folders &= implied_folders(result)
    for path in may_be_folders:
        if added[path] == EMPTY_FOLDER:
            del added[path]
        else:
            result = {other: entry for other, entry in result.items() if not other.startswith(path + "/")}
    result.update(added)
    return result


def diff_trees(before: Tree, after: Tree) -> ChangeSet:
    """Return the change set that turns `before` into `after`, with None for each deleted path."""
    if before is after:
        return {}
    changes: dict[str, TreeEntry | None] = {path: entry for path, entry in after.items() if before.get(path) != entry}
    if len(after) - sum(path not in before for path in changes) == len(before):  # nothing was deleted
        return changes
    return dict.fromkeys(before.keys() - after.keys()) | changes


def changed_files(before: Tree, after: Tree) -> list[str]:
    """Return the sorted paths of the files and links that differ between two trees, ignoring empty folders."""
    changes = diff_trees(before, after)
    return sorted(path for path, entry in changes.items() if (entry or EMPTY_FOLDER) != before.get(path, EMPTY_FOLDER))


def referenced_blobs(name: str, blobs: BlobStore) -> Iterator[str]:
    """Yield the hash of a stored tree or change set, and then the hash of each file in it."""
    yield name
    yield from (entry.blob for entry in load_changes(name, blobs).values() if entry and entry.blob)


def render_unified_diff(before: Tree, after: Tree, blobs: BlobStore) -> bytes:
    """Return a unified diff of two trees, cut to a size limit. It is for people: grading uses the change set."""
    parts, bytes_left = [], limits.DIFF_BYTES
    paths = changed_files(before, after)
    for index, path in enumerate(paths):
        if bytes_left <= 0:
            parts.append(f"# {len(paths) - index} more files changed\n")
            break
        parts.append(_render_file_diff(path, before.get(path), after.get(path), blobs))
        bytes_left -= len(parts[-1])
    return "".join(parts).encode(errors="backslashreplace")


def _render_file_diff(path: str, old: TreeEntry | None, new: TreeEntry | None, blobs: BlobStore) -> str:
    import difflib

    kinds = [entry.kind if entry else "absent" for entry in (old, new)]
    head = f"# {path}: " + ("changed" if kinds[0] == kinds[1] else " -> ".join(kinds))
    before, after = _read_lines(old, blobs), _read_lines(new, blobs)
    if before is None or after is None:
        return f"{head} (binary or large)\n"
    names = (f"a/{path}" if old else "/dev/null", f"b/{path}" if new else "/dev/null")
    return "\n".join([head, *difflib.unified_diff(before, after, *names, lineterm="")]) + "\n"


def _read_lines(entry: TreeEntry | None, blobs: BlobStore) -> list[str] | None:
    if entry is None or not entry.blob:
        return []
    text = read_entry_text(entry, blobs, _MAX_DIFF_FILE_BYTES, keep_bom=True)
    return None if text is None or text.count("\n") > _MAX_DIFF_LINES else text.splitlines()


def read_entry_text(entry: TreeEntry, blobs: BlobStore, most: int = limits.MB, *, keep_bom: bool = False) -> str | None:
    """Return the text of a file in a tree, or None if it is binary or longer than `most` bytes."""
    if not entry.blob or blobs.size(entry.blob) > most:
        return None
    data = blobs.read(entry.blob)
    return None if b"\0" in data else data.decode("utf-8" if keep_bom else "utf-8-sig", errors="replace")


def read_tree_text(tree: Tree, path: str, blobs: BlobStore) -> str:
    """Return a file's text as its author meant it, or "" if there is no such file."""
    entry = tree.get(path)
    if entry and entry.kind == "link":  # CLAUDE.md is often a link to AGENTS.md
        target = blobs.read(entry.blob).decode(errors="replace")
        entry = tree.get(posixpath.normpath(posixpath.join(posixpath.dirname(path), target)))
    if not entry or entry.kind not in ("file", "exec") or blobs.size(entry.blob) > _LARGEST_DOCUMENT:
        return ""
    data = blobs.read(entry.blob)
    return try_decode_text_file(data) or data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
