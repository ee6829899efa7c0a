"""Tells a commit's tests from its source, and turns away those that cannot make a task before anything runs."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from fairtrial.authoring.mining.history import Commit
from fairtrial.authoring.mining.outcome import Rejected
from fairtrial.core.text import count
from fairtrial.trees.blobs import Blobs
from fairtrial.trees.diff import read_text
from fairtrial.trees.tree import Tree

MOST_SOURCE_FILES = 20
MOST_SOURCE_LINES = 1000
MOST_FILES = 200

_TEST = re.compile(
    r"(^|/)(tests?|specs?|e2e|test[-_]?data|test[-_]?utils?|__(tests?|mocks|snapshots|fixtures)__)/"
    r"|(^|/)(test_[^/]*\.py|tests?\.[cm]?(py|[jt]s)|conftest\.py|[^/]*[._](test|spec)(-d)?\.\w+|[^/]*\.snap)$"
)
_DOCS = re.compile(
    r"\.(md|mdx|rst|adoc)$|^(docs?|\.github|\.changeset|changelog\.d|news)/"
    r"|(^|/)(CHANGE(LOG|S)|NEWS|HISTORY|AUTHORS|CONTRIBUTORS|README|LICEN[CS]E)(\.txt)?$"
)
_LOCK = re.compile(r"(\.lock|-lock\.(json|yaml)|(^|/)go\.sum)$")


@dataclass(frozen=True)
class Change:
    """A commit's two trees, of which only `path` is mined."""

    before: Tree
    after: Tree
    touched: tuple[str, ...]
    path: str
    blobs: Blobs

    @property
    def tests(self) -> list[str]:
        """The test files that it added or changed."""
        return [path for path in under(self.path, self.touched) if is_test(path) and path in self.after]

    @property
    def source(self) -> list[str]:
        return [path for path in self.touched if is_source(path)]

    def text(self, path: str, *, old: bool = False) -> str:
        entry = (self.before if old else self.after).get(path)
        return (entry and read_text(entry, self.blobs, 16 << 20)) or ""

    def size(self, path: str) -> int:
        blob = self.after[path].blob
        return self.blobs.path(blob).stat().st_size if blob else 0


def is_test(path: str) -> bool:
    """Also true of fixtures, snapshots and helpers."""
    return _TEST.search(path) is not None


def is_source(path: str) -> bool:
    return not (is_test(path) or _DOCS.search(path) or _LOCK.search(path))


def under(folder: str, paths: Iterable[str]) -> list[str]:
    return [path for path in paths if not folder or path.startswith(f"{folder}/")]


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


def inside(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def reverts(commit: Commit) -> list[str]:
    return re.findall(r"This reverts commit ([0-9a-f]{40,64})", commit.message)


def screen(commit: Commit, lines: Mapping[str, int], path: str) -> None:
    if re.match(r"revert\b", commit.subject, re.IGNORECASE):
        raise Rejected("it reverts another commit")
    own = under(path, lines)
    has_tests, has_source = any(map(is_test, own)), any(map(is_source, own))
    if not (has_tests or has_source):
        raise Rejected("it changes only documents or lock files" if own else "it changes no file")
    if not (has_tests and has_source):
        raise Rejected("it changes tests but no source" if has_tests else "it changes no test")
    source = [lines[name] for name in lines if is_source(name)]
    if len(source) > MOST_SOURCE_FILES or sum(source) > MOST_SOURCE_LINES or len(lines) > MOST_FILES:
        raise Rejected(f"it is too large: {count(len(lines), 'file')}, and {count(sum(source), 'line')} of source")
