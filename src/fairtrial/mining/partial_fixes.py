"""Parts of a real fix, one of which may pass the old tests and fail the new."""

import difflib
import re
from collections.abc import Iterator
from typing import NamedTuple

from fairtrial.leakcheck.lexing import detect_language, parse_python
from fairtrial.trees import tree
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import Tree

_MAX_FILE_BYTES = 512 * 1024
_MAX_HUNKS = 40
_LINE_WITHOUT_LOGIC = re.compile(r"""\s*(?:$|#|//|/?\*|import\b|from\s+\S+\s+import\b|[\w.]*\s*["'][^"']*["'],?\s*$)""")


class _FixHunk(NamedTuple):
    path: str
    start: int  # the lines that it replaces
    end: int
    lines: list[str]
    weight: int  # how many lines of code it touches


def generate_partial_fixes(repo: Tree, solved: Tree, blobs: BlobStore) -> Iterator[Tree]:
    """The fix less one part, the smallest part first, since that is the likeliest oversight; then single parts."""
    before = {
        path: _read_lines(repo, path, blobs) for path in tree.changed_files(repo, solved) if detect_language(path)
    }
    hunks = [
        hunk
        for path, old in before.items()
        if old is not None and (new := _read_lines(solved, path, blobs)) is not None
        for hunk in _find_hunks(path, old, new)
    ]
    active = sorted((hunk for hunk in hunks if hunk.weight), key=lambda hunk: hunk.weight)[:_MAX_HUNKS]
    files = [[hunk for hunk in active if hunk.path == path] for path in dict.fromkeys(h.path for h in active)]
    omissions = [[hunk] for hunk in active] + files
    omissions += [[other for other in active if other is not hunk] for hunk in reversed(active)]
    seen = set()
    for left_out in omissions:
        key = frozenset(hunk[:3] for hunk in left_out)
        if key in seen or not 0 < len(left_out) < len(active):
            continue
        seen.add(key)
        changes: dict[str, tree.TreeEntry | None] = {}
        for path in {hunk.path for hunk in left_out}:
            old = before[path] or []
            text = _apply_hunks(old, [hunk for hunk in hunks if hunk.path == path and hunk not in left_out])
            if not _has_valid_syntax(path, text, "".join(old)):
                break
            entry = repo.get(path) or solved[path]
            data = text.encode(errors="surrogateescape")
            changes[path] = entry._replace(blob=blobs.put(data)) if text or path in repo else None
        else:
            yield tree.apply_changes(solved, changes)


def _read_lines(tree: Tree, path: str, blobs: BlobStore) -> list[str] | None:
    if path not in tree:
        return []
    if tree[path].kind not in ("file", "exec") or blobs.path(tree[path].blob).stat().st_size > _MAX_FILE_BYTES:
        return None
    return blobs.read(tree[path].blob).decode(errors="surrogateescape").splitlines(keepends=True)


def _find_hunks(path: str, old: list[str], new: list[str]) -> Iterator[_FixHunk]:
    for tag, start, end, first, last in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if tag != "equal":
            weight = sum(not _LINE_WITHOUT_LOGIC.match(line) for line in (*old[start:end], *new[first:last]))
            yield _FixHunk(path, start, end, new[first:last], weight)


def _apply_hunks(old: list[str], hunks: list[_FixHunk]) -> str:
    lines = list(old)
    for hunk in reversed(hunks):
        lines[hunk.start : hunk.end] = hunk.lines
    return "".join(lines)


def _has_valid_syntax(path: str, text: str, original: str) -> bool:
    if path.endswith(".py"):
        return parse_python(text) is not None
    return all(
        text.count(pair[0]) - text.count(pair[1]) == original.count(pair[0]) - original.count(pair[1])
        for pair in ("{}", "()")
    )
