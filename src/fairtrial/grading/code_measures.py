"""Measures of the source files that a trial added or changed. Each file counts whole."""

import threading
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from fairtrial.core.errors import CheckFailed
from fairtrial.core.globs import matching_paths
from fairtrial.core.metrics import CODE_MEASURES
from fairtrial.leakcheck.parser_pool import run_parser_job
from fairtrial.trees import tree
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.checkout import TreeCache
from fairtrial.trees.tree import Tree, read_entry_text

_PARSED_EXTENSIONS = "py c cc cpp cxx h hh hpp cs go java js cjs mjs jsx ts tsx kt lua php rb rs scala swift vue zig"
_UNPARSED_EXTENSIONS = (
    "sh bash zsh ps1 pl pm r dart erl ex exs hs ml fs clj jl nim m mm f90 groovy sol sql svelte mts cts"
)
_SOURCE_EXTENSIONS = frozenset(f"{_PARSED_EXTENSIONS} {_UNPARSED_EXTENSIONS}".split())
_MENTIONING_EXTENSIONS = frozenset(("py", "toml", "cfg", "ini", "yaml", "yml"))  # settings name entry points
_MAX_FILE_BYTES = 1_000_000
_MAX_TOTAL_CHARACTERS = 16_000_000


class NameMentions(NamedTuple):
    """Of some files. Both parts add up, so a tree's follow from another's and their difference."""

    names: Counter[str]  # how many files refer to each
    unreadable: int


class MentionsBaseline:
    """A tree that many trials start from, whose files are read for the names that they mention only once."""

    def __init__(self, tree: Tree, hidden: Sequence[str], blobs: BlobStore) -> None:
        self.tree, self._hidden, self._blobs = tree, hidden, blobs
        self._lock = threading.Lock()
        self._read = cache(self._count_in_whole_tree)

    def mentions(self) -> NameMentions | None:
        with self._lock:
            return self._read()

    def _count_in_whole_tree(self) -> NameMentions | None:
        try:
            return _count_mentions(self.tree, self.tree, self._hidden, self._blobs)
        except ValueError:
            return None


@lru_cache(16)
def get_shared_baseline(tree_cache: TreeCache, tree: str, hidden: tuple[str, ...]) -> MentionsBaseline:
    """Return the one Baseline that all trials from a starting tree share."""
    return MentionsBaseline(tree_cache.tree(tree), hidden, tree_cache.blobs)


def measure_changed_code(
    start: Tree, delivered: Tree, hidden: Sequence[str], blobs: BlobStore, baseline: MentionsBaseline | None = None
) -> dict[str, float | None]:
    """A measure is None unless it is known for every file: a partial sum would pass for a small one."""
    found: dict[str, float | None] = dict.fromkeys(CODE_MEASURES)
    try:
        changed = sorted(
            path
            for path in _visible_files(tree.diff_trees(start, delivered), delivered, hidden)
            if (path not in start or start[path].blob != delivered[path].blob)
            and _is_source_file(path, delivered, blobs)
        )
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
                found["code.unused"] = _count_unused_names(names, texts, delivered, baseline, hidden, blobs)
    except (CheckFailed, OSError, ValueError):
        pass  # a description of the work must not cost the trial its grade
    return found


def _count_unused_names(
    names: list[str],
    parsed: Container[str],
    delivered: Tree,
    baseline: MentionsBaseline,
    hidden: Sequence[str],
    blobs: BlobStore,
) -> int | None:
    """How many of `names`, to which the `parsed` files do not refer, no other file refers to."""
    if not names:
        return 0
    if (whole := baseline.mentions()) is None:
        return None
    changes = tree.diff_trees(baseline.tree, delivered)
    gone = _count_mentions(changes, baseline.tree, hidden, blobs, parsed=any(name in whole.names for name in names))
    come = _count_mentions([path for path in changes if path not in parsed], delivered, hidden, blobs)
    if whole.unreadable - gone.unreadable + come.unreadable:
        return None
    return sum(whole.names[name] - gone.names[name] + come.names[name] == 0 for name in names)


def _count_mentions(
    paths: Iterable[str], tree: Tree, hidden: Sequence[str], blobs: BlobStore, *, parsed: bool = True
) -> NameMentions:
    referring = _visible_files([path for path in paths if _extension(path) in _MENTIONING_EXTENSIONS], tree, hidden)
    texts = _read_texts(referring, tree, blobs)
    return NameMentions(
        Counter(run_parser_job("mentions", texts) if texts and parsed else {}), len(referring) - len(texts)
    )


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
    """Less those that are binary or large. Raises ValueError if there is too much in all."""
    texts, room = {}, _MAX_TOTAL_CHARACTERS
    for path in paths:
        if (text := read_entry_text(tree[path], blobs, _MAX_FILE_BYTES)) is not None:
            if (room := room - len(text)) < 0:
                raise ValueError("too much source")
            texts[path] = text.replace("\r\n", "\n").replace("\r", "\n")
    return texts
