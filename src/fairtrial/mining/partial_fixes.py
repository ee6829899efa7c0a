"""Makes trees that hold only a part of a commit's fix, as candidates for its task's naive reference."""

import difflib
import re
from collections.abc import Iterator
from typing import NamedTuple

from fairtrial.leakcheck.edits import detect_language, parse_python
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import Tree, TreeEntry, apply_changes, changed_files

_MAX_FILE_BYTES = 512 * 1024
_MAX_HUNKS = 40
_LINE_WITHOUT_LOGIC = re.compile(r"""\s*(?:$|#|//|/?\*|import\b|from\s+\S+\s+import\b|[\w.]*\s*["'][^"']*["'],?\s*$)""")


def is_logic(line: str) -> bool:
    """Return whether a line of source does something, unlike a comment, an import or a lone string."""
    return not _LINE_WITHOUT_LOGIC.match(line)


class _FixHunk(NamedTuple):
    path: str
    start: int  # the lines that it replaces
    end: int
    lines: list[str]
    weight: int  # how many lines of code it touches


def generate_partial_fixes(repo: Tree, solved: Tree, blobs: BlobStore) -> Iterator[Tree]:
    """Yield trees with only part of a fix applied, as candidates for a task's naive reference.

    First comes the fix less one hunk, from the middle size up: the smallest are the likeliest oversights, but the
    tests seldom notice them. Then the fix less one file, and then single hunks.
    """
    before = {path: _read_lines(repo, path, blobs) for path in changed_files(repo, solved) if detect_language(path)}
    hunks = [
        hunk
        for path, old in before.items()
        if old is not None and (new := _read_lines(solved, path, blobs)) is not None
        for hunk in _find_hunks(path, old, new)
    ]
    active = sorted((hunk for hunk in hunks if hunk.weight), key=lambda hunk: hunk.weight)[:_MAX_HUNKS]
    files = [[hunk for hunk in active if hunk.path == path] for path in dict.fromkeys(h.path for h in active)]
    middle = (len(active) - 1) // 2
    omissions = [[hunk] for hunk in (*active[middle:], *reversed(active[:middle]))] + files
    omissions += [[other for other in active if other is not hunk] for hunk in reversed(active)]
    seen = set()
    for left_out in omissions:
        key = frozenset(hunk[:3] for hunk in left_out)
        if key in seen or not 0 < len(left_out) < len(active):
            continue
        seen.add(key)
        changes: dict[str, TreeEntry | None] = {}
        for path in {hunk.path for hunk in left_out}:
            old = before[path] or []
            text = _apply_hunks(old, [hunk for hunk in hunks if hunk.path == path and hunk not in left_out])
            if not _has_valid_syntax(path, text, "".join(old)):
                break
            entry = repo.get(path) or solved[path]
            data = text.encode(errors="surrogateescape")
            changes[path] = entry._replace(blob=blobs.put(data)) if text or path in repo else None
        else:
            yield apply_changes(solved, changes)


def _read_lines(tree: Tree, path: str, blobs: BlobStore) -> list[str] | None:
    """Return a file's lines: none if it is absent, and None if it is too large or not a regular file."""
    if path not in tree:
        return []
    if tree[path].kind not in ("file", "exec") or blobs.path(tree[path].blob).stat().st_size > _MAX_FILE_BYTES:
        return None
    return blobs.read(tree[path].blob).decode(errors="surrogateescape").splitlines(keepends=True)


def _find_hunks(path: str, old: list[str], new: list[str]) -> Iterator[_FixHunk]:
    for tag, start, end, first, last in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if tag != "equal":
            weight = sum(map(is_logic, (*old[start:end], *new[first:last])))
            yield _FixHunk(path, start, end, new[first:last], weight)


def _apply_hunks(old: list[str], hunks: list[_FixHunk]) -> str:
    lines = list(old)
    for hunk in reversed(hunks):
        lines[hunk.start : hunk.end] = hunk.lines
    return "".join(lines)


def _has_valid_syntax(path: str, text: str, original: str) -> bool:
    """Return whether Python text parses, or other text balances its brackets as the original did."""
    if path.endswith(".py"):
        return parse_python(text) is not None
    brackets = ("{", "}"), ("(", ")")
    return all(text.count(a) - text.count(b) == original.count(a) - original.count(b) for a, b in brackets)
