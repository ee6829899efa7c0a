"""Parts of a real fix, one of which may pass the old tests and fail the new."""

import difflib
import re
from collections.abc import Iterator
from typing import NamedTuple

from fairtrial.grading.reading.lexing import language, parse_python
from fairtrial.trees import tree as trees
from fairtrial.trees.blobs import Blobs
from fairtrial.trees.tree import Tree

_MOST_BYTES = 512 * 1024
_MOST_HUNKS = 40
_IDLE = re.compile(r"""\s*(?:$|#|//|/?\*|import\b|from\s+\S+\s+import\b|[\w.]*\s*["'][^"']*["'],?\s*$)""")


class _Hunk(NamedTuple):
    path: str
    start: int  # the lines that it replaces
    end: int
    lines: list[str]
    weight: int  # how many lines of code it touches


def naive_candidates(repo: Tree, solved: Tree, blobs: Blobs) -> Iterator[Tree]:
    """The fix less one part, the smallest part first, since that is the likeliest oversight; then single parts."""
    before = {path: _lines(repo, path, blobs) for path in trees.changed_files(repo, solved) if language(path)}
    hunks = [
        hunk
        for path, old in before.items()
        if old is not None and (new := _lines(solved, path, blobs)) is not None
        for hunk in _hunks(path, old, new)
    ]
    active = sorted((hunk for hunk in hunks if hunk.weight), key=lambda hunk: hunk.weight)[:_MOST_HUNKS]
    files = [[hunk for hunk in active if hunk.path == path] for path in dict.fromkeys(h.path for h in active)]
    omissions = [[hunk] for hunk in active] + files
    omissions += [[other for other in active if other is not hunk] for hunk in reversed(active)]
    seen = set()
    for left_out in omissions:
        key = frozenset(hunk[:3] for hunk in left_out)
        if key in seen or not 0 < len(left_out) < len(active):
            continue
        seen.add(key)
        changes: dict[str, trees.Entry | None] = {}
        for path in {hunk.path for hunk in left_out}:
            old = before[path] or []
            text = _patched(old, [hunk for hunk in hunks if hunk.path == path and hunk not in left_out])
            if not _parses(path, text, "".join(old)):
                break
            entry = repo.get(path) or solved[path]
            data = text.encode(errors="surrogateescape")
            changes[path] = entry._replace(blob=blobs.put(data)) if text or path in repo else None
        else:
            yield trees.apply(solved, changes)


def _lines(tree: Tree, path: str, blobs: Blobs) -> list[str] | None:
    if path not in tree:
        return []
    if tree[path].kind not in ("file", "exec") or blobs.path(tree[path].blob).stat().st_size > _MOST_BYTES:
        return None
    return blobs.read(tree[path].blob).decode(errors="surrogateescape").splitlines(keepends=True)


def _hunks(path: str, old: list[str], new: list[str]) -> Iterator[_Hunk]:
    for tag, start, end, first, last in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if tag != "equal":
            weight = sum(not _IDLE.match(line) for line in (*old[start:end], *new[first:last]))
            yield _Hunk(path, start, end, new[first:last], weight)


def _patched(old: list[str], hunks: list[_Hunk]) -> str:
    lines = list(old)
    for hunk in reversed(hunks):
        lines[hunk.start : hunk.end] = hunk.lines
    return "".join(lines)


def _parses(path: str, text: str, original: str) -> bool:
    if path.endswith(".py"):
        return parse_python(text) is not None
    return all(
        text.count(pair[0]) - text.count(pair[1]) == original.count(pair[0]) - original.count(pair[1])
        for pair in ("{}", "()")
    )
