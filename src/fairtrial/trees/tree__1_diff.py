"""A readable diff of two trees. It is for people: grading uses the change set, never this."""

import difflib

from fairtrial.core import limits
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import Tree, TreeEntry, changed_files

_MAX_DIFF_LINES = 5000  # difflib is quadratic at worst
_MAX_DIFF_FILE_BYTES = 256 * 1024


def render_unified_diff(before: Tree, after: Tree, blobs: BlobStore) -> bytes:
    parts, room = [], limits.DIFF_BYTES
    paths = changed_files(before, after)
    for index, path in enumerate(paths):
        if room <= 0:
            parts.append(f"# {len(paths) - index} more files changed\n")
            break
        parts.append(_render_file_diff(path, before.get(path), after.get(path), blobs))
        room -= len(parts[-1])
    return "".join(parts).encode(errors="backslashreplace")


def _render_file_diff(path: str, old: TreeEntry | None, new: TreeEntry | None, blobs: BlobStore) -> str:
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
    """A file's text, or None if it is binary or longer than `most` bytes."""
    if not entry.blob or blobs.path(entry.blob).stat().st_size > most:
        return None
    data = blobs.read(entry.blob)
    return None if b"\0" in data else data.decode("utf-8" if keep_bom else "utf-8-sig", errors="replace")
