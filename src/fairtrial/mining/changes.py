"""Tells a commit's tests from its source, and turns away those that cannot make a task before anything runs.

Cuts a Python or Go file into its top-level definitions, to see which of them a commit changed.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from fairtrial.core.text import format_count
from fairtrial.mining.history import Commit
from fairtrial.mining.results import CommitRejectedError
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import Tree, read_entry_text

MAX_SOURCE_FILES = 20
MAX_SOURCE_LINES = 1000
MAX_CHANGED_FILES = 200

_TEST_PATH = re.compile(
    r"(^|/)(tests?|specs?|e2e|test[-_]?data|test[-_]?utils?|__(tests?|mocks|snapshots|fixtures)__)/"
    r"|(^|/)(test_[^/]*\.py|tests?\.[cm]?(py|[jt]s)|conftest\.py|[^/]*[._](test|spec)(-d)?\.\w+|[^/]*\.snap)$"
)
_DOCS_PATH = re.compile(
    r"\.(md|mdx|rst|adoc)$|^(docs?|\.github|\.changeset|changelog\.d|news)/"
    r"|(^|/)(CHANGE(LOG|S)|NEWS|HISTORY|AUTHORS|CONTRIBUTORS|README|LICEN[CS]E)(\.txt)?$"
)
_LOCK_FILE_PATH = re.compile(r"(\.lock|-lock\.(json|yaml)|(^|/)go\.sum)$")


@dataclass(frozen=True)
class CommitChange:
    """A commit's two trees, of which only `path` is mined."""

    before: Tree
    after: Tree
    touched: tuple[str, ...]
    path: str
    blobs: BlobStore

    @property
    def changed_tests(self) -> list[str]:
        """The test files that it added or changed."""
        return [
            path for path in filter_paths_under(self.path, self.touched) if is_test_path(path) and path in self.after
        ]

    @property
    def changed_source(self) -> list[str]:
        return [path for path in self.touched if is_source_path(path)]

    def read_text(self, path: str, *, old: bool = False) -> str:
        entry = (self.before if old else self.after).get(path)
        return (entry and read_entry_text(entry, self.blobs, 16 << 20)) or ""

    def get_file_size(self, path: str) -> int:
        blob = self.after[path].blob
        return self.blobs.path(blob).stat().st_size if blob else 0


def is_test_path(path: str) -> bool:
    """Also true of fixtures, snapshots and helpers."""
    return _TEST_PATH.search(path) is not None


def is_source_path(path: str) -> bool:
    return not (is_test_path(path) or _DOCS_PATH.search(path) or _LOCK_FILE_PATH.search(path))


def filter_paths_under(folder: str, paths: Iterable[str]) -> list[str]:
    return [path for path in paths if not folder or path.startswith(f"{folder}/")]


def get_folder(path: str) -> str:
    return path.rpartition("/")[0]


def get_file_name(path: str) -> str:
    return path.rpartition("/")[2]


def join_path(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def find_reverted_hashes(commit: Commit) -> list[str]:
    return re.findall(r"This reverts commit ([0-9a-f]{40,64})", commit.message)


def reject_unsuitable_commit(commit: Commit, lines: Mapping[str, int], path: str) -> None:
    if re.match(r"revert\b", commit.subject, re.IGNORECASE):
        raise CommitRejectedError("it reverts another commit")
    own = filter_paths_under(path, lines)
    has_tests, has_source = any(map(is_test_path, own)), any(map(is_source_path, own))
    if not (has_tests or has_source):
        raise CommitRejectedError("it changes only documents or lock files" if own else "it changes no file")
    if not (has_tests and has_source):
        raise CommitRejectedError("it changes tests but no source" if has_tests else "it changes no test")
    source = [lines[name] for name in lines if is_source_path(name)]
    if len(source) > MAX_SOURCE_FILES or sum(source) > MAX_SOURCE_LINES or len(lines) > MAX_CHANGED_FILES:
        raise CommitRejectedError(
            f"it is too large: {format_count(len(lines), 'file')}, and {format_count(sum(source), 'line')} of source"
        )


_DEFINITION_START = re.compile(r"^(?:@.*\n(?:[\s)\]].*\n)*)*(?:class|def|async def|func)\s+(\w+)", re.MULTILINE)


def split_top_level_definitions(text: str) -> dict[str, str]:
    starts = list(_DEFINITION_START.finditer(text))
    ends = [*(start.start() for start in starts[1:]), len(text)]
    return {
        start[1]: _strip_trailing_comments(text[start.start() : end]) for start, end in zip(starts, ends, strict=False)
    }


def _strip_trailing_comments(block: str) -> str:
    """Less the comment that introduces the next one."""
    lines = block.splitlines()
    while lines and (not lines[-1].strip() or lines[-1].startswith(("#", "//"))):
        lines.pop()
    return "\n".join(lines)
