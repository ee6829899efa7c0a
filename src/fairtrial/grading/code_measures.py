"""Measures the size and complexity of the source files that a trial added or changed. Each file counts whole.

Files that are hidden from the judge are left out. A source file has one of the extensions below, or none and a `#!`
line. Lines include comments. Functions and complexity need every file to have one of the parsed extensions.

Python that does not parse, or parsing that takes over 60 seconds, leaves only files and lines. A source file that is
binary or over 1 MB, or 16 MB of source in all, leaves only files.

`code.unused` goes by name alone. A reference is a name, attribute, import or whole string in any Python file, or a word
in a TOML, INI, CFG or YAML file. It skips what a framework may call: special methods, tests, the methods of a class
with a base, and what has a decorator other than the likes of `property`. It misses a dead function that shares a live
name or that only dead code calls, and it counts a library's public function that nothing in the tree uses.

`verify` computes a deciding measure again, and `verify --replay` all of them.
"""

import threading
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from typing import NamedTuple

from fairtrial.core.errors import CheckFailed
from fairtrial.core.globs import matching_paths
from fairtrial.core.metrics import CODE_MEASURES
from fairtrial.host.parser_pool import run_parser_job
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.checkout import TreeCache
from fairtrial.trees.tree import Tree, diff_trees, read_entry_text

_PARSED_EXTENSIONS = "py c cc cpp cxx h hh hpp cs go java js cjs mjs jsx ts tsx kt lua php rb rs scala swift vue zig"
_OTHER_EXTENSIONS = "sh bash zsh ps1 pl pm r dart erl ex exs hs ml fs clj jl nim m mm f90 groovy sol sql svelte mts cts"
_SOURCE_EXTENSIONS = frozenset(f"{_PARSED_EXTENSIONS} {_OTHER_EXTENSIONS}".split())
_MENTIONING_EXTENSIONS = frozenset(("py", "toml", "cfg", "ini", "yaml", "yml"))  # settings name entry points
_MAX_FILE_BYTES = 1_000_000
_MAX_TOTAL_CHARACTERS = 16_000_000


class _Mentions(NamedTuple):
    """The names that some files mention. Both fields add up, so a tree's follow from another's and their diff."""

    names: Counter[str]  # how many files refer to each
    unreadable: int


class MentionsBaseline:
    """Counts, only once, the names mentioned in a tree that many trials start from, to find their unused code."""

    def __init__(self, tree: Tree, hidden: Sequence[str], blobs: BlobStore) -> None:
        self._tree, self._hidden, self._blobs = tree, hidden, blobs
        self._lock = threading.Lock()
        self._count_once = cache(self._count_in_whole_tree)

    def count_unused(self, names: list[str], measured: Container[str], delivered: Tree) -> int | None:
        """Count the `names` that no file of `delivered` outside `measured` mentions. Return None if that is unknown."""
        if not names:
            return 0
        with self._lock:
            whole = self._count_once()
        if whole is None:
            return None
        changes = diff_trees(self._tree, delivered)
        before = self._count_mentions(changes, self._tree, parse=any(name in whole.names for name in names))
        after = self._count_mentions([path for path in changes if path not in measured], delivered)
        if whole.unreadable - before.unreadable + after.unreadable:
            return None
        return sum(whole.names[name] - before.names[name] + after.names[name] == 0 for name in names)

    def _count_in_whole_tree(self) -> _Mentions | None:
        try:
            return self._count_mentions(self._tree, self._tree)
        except ValueError:
            return None

    def _count_mentions(self, paths: Iterable[str], tree: Tree, *, parse: bool = True) -> _Mentions:
        files = _visible_files((p for p in paths if _extension(p) in _MENTIONING_EXTENSIONS), tree, self._hidden)
        texts = _read_texts(files, tree, self._blobs)
        return _Mentions(Counter(run_parser_job("mentions", texts) if texts and parse else {}), len(files) - len(texts))


@lru_cache(16)
def get_shared_baseline(tree_cache: TreeCache, tree: str, hidden: tuple[str, ...]) -> MentionsBaseline:
    """Return the one MentionsBaseline that all trials from a starting tree share."""
    return MentionsBaseline(tree_cache.tree(tree), hidden, tree_cache.blobs)


def measure_changed_code(
    start: Tree, delivered: Tree, hidden: Sequence[str], blobs: BlobStore, baseline: MentionsBaseline | None = None
) -> dict[str, float | None]:
    """Return the `code.*` metrics, such as lines and complexity, of the source files that differ from `start`."""
    # A measure is None unless it is known for every file: a partial sum would pass for a small one.
    found: dict[str, float | None] = dict.fromkeys(CODE_MEASURES)
    with suppress(CheckFailed, OSError, ValueError):  # a description of the work must not cost the trial its grade
        files = _visible_files(diff_trees(start, delivered), delivered, hidden)
        edited = (path for path in files if path not in start or start[path].blob != delivered[path].blob)
        changed = sorted(path for path in edited if _is_source_file(path, delivered, blobs))
        found["code.files"] = len(changed)
        if not changed:
            return dict.fromkeys(CODE_MEASURES, 0) | {"code.complexity": None}
        if len(texts := _read_texts(changed, delivered, blobs)) < len(changed):
            return found
        found["code.lines"] = sum(bool(line.strip()) for text in texts.values() for line in text.split("\n"))
        if set(map(_extension, changed)) <= set(_PARSED_EXTENSIONS.split()):
            parsed = run_parser_job("measure", texts)
            names = parsed.pop("unreferenced", None)
            found |= parsed
            if names is not None:
                baseline = baseline or MentionsBaseline(start, hidden, blobs)
                found["code.unused"] = baseline.count_unused(names, texts, delivered)
    return found


def _visible_files(paths: Iterable[str], tree: Tree, hidden: Sequence[str]) -> list[str]:
    files = [path for path in paths if path in tree and tree[path].kind in ("file", "exec")]
    left_out = set(matching_paths(hidden, files))
    return [path for path in files if path not in left_out]


def _extension(path: str) -> str:
    stem, _, extension = path.rpartition("/")[2].rpartition(".")
    return extension.lower() if stem else ""


def _is_source_file(path: str, tree: Tree, blobs: BlobStore) -> bool:
    if extension := _extension(path):
        return extension in _SOURCE_EXTENSIONS
    with blobs.path(tree[path].blob).open("rb") as file:
        return file.read(2) == b"#!"


def _read_texts(paths: Sequence[str], tree: Tree, blobs: BlobStore) -> dict[str, str]:
    """Return each file's text, skipping binary and large ones. Raise ValueError if there is too much in all."""
    texts, space = {}, _MAX_TOTAL_CHARACTERS
    for path in paths:
        if (text := read_entry_text(tree[path], blobs, _MAX_FILE_BYTES)) is not None:
            if (space := space - len(text)) < 0:
                raise ValueError("too much source")
            texts[path] = text.replace("\r\n", "\n").replace("\r", "\n")
    return texts
