"""What one commit changed, with its files sorted into tests and source."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from fairtrial.core.rust_tests import split_inline_tests
from fairtrial.mining import rust_changes
from fairtrial.mining.java_methods import JVM_ENDINGS, read_methods
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import Tree, TreeEntry, apply_changes, read_entry_text

_TEST_PATH = re.compile(
    r"(^|/)(tests?|specs?|e2e|test[-_]?data|test[-_]?utils?|__(tests?|mocks|snapshots|fixtures)__)/"
    r"|(^|/)(test_[^/]*\.py|tests?\.[cm]?(py|[jt]s)|conftest\.py|[^/]*[._](test|spec)(-d)?\.\w+|[^/]*\.snap)$"
)
# The same, as near as a .gitignore can say it.
TEST_FILE_GLOBS = (
    *("test/", "tests/", "spec/", "specs/", "__tests__/", "testdata/"),
    *("test_*", "*_test.*", "*.test.*", "*.spec.*", "*.test-d.*", "test.*", "tests.*"),
)
_CHANGELOG_PATH = re.compile(
    r"(?i)(^|/)(change(log|s)|news|history|releases|release[-_]notes)(\.(md|rst|txt|adoc))?$"
    r"|(^|/)(\.changeset|changelog\.d|newsfragments|changes|news|changelog)/[^/]+\.(md|rst|txt|adoc)$"
)
_DOCS_PATH = re.compile(
    r"\.(md|mdx|rst|adoc)$|^(docs?|\.github|\.changeset|changelog\.d|news)/"
    r"|(^|/)(CHANGE(LOG|S)|NEWS|HISTORY|AUTHORS|CONTRIBUTORS|README|LICEN[CS]E)(\.txt)?$"
)
_LOCK_FILE_PATH = re.compile(r"(\.lock|-lock\.(json|yaml)|(^|/)go\.sum)$")
_DEFINITION_START = re.compile(r"^(?:@.*\n(?:[\s)\]].*\n)*)*(?:class|def|async def|func)\s+(\w+)", re.MULTILINE)


@dataclass(frozen=True)
class CommitChange:
    """The file trees before and after one commit. Only the folder `path` is mined."""

    before: Tree
    after: Tree
    touched: tuple[str, ...]
    path: str
    blobs: BlobStore
    date: str  # of the commit, in ISO 8601 with its offset

    @property
    def changed_tests(self) -> list[str]:
        """The files in the mined folder whose tests the commit added or changed, Rust source files among them."""
        inline = self.changed_inline_tests
        own = (path for path in filter_under(self.path, self.touched) if path in self.after)
        return [path for path in own if path in self._touched_test_files or path in inline]

    @property
    def changed_inline_tests(self) -> list[str]:
        """The Rust source files in the mined folder whose own tests the commit added or changed.

        A new file is not one, since an agent cannot know what to call it.
        """
        changed = [
            path for path, (old, new) in self._rust_sources.items() if new[1].split() not in ([], old[1].split())
        ]
        return [path for path in filter_under(self.path, changed) if path in self.before]

    @property
    def changed_source(self) -> list[str]:
        """The source files whose code the commit added, changed or deleted."""
        only_tests = {path for path, (old, new) in self._rust_sources.items() if old[0] == new[0] and old[1] != new[1]}
        only_tests |= self._touched_test_files
        return [path for path in self.touched if is_source_path(path) and path not in only_tests]

    @cached_property
    def solved_tree(self) -> Tree:
        """The parent commit's tree with the fix applied, but not the commit's changes to tests."""
        fix = {path: self.after.get(path) for path in self.touched if path not in self._touched_test_files}
        for path, (old, new) in self._rust_sources.items():
            if old[1] != new[1] and path in self.after:
                text = rust_changes.keep_old_tests(self.read_text(path, old=True), self.read_text(path))
                fix[path] = self.after[path]._replace(blob=self.blobs.put(text.encode()))
        return apply_changes(self.before, fix)

    @property
    def changed_test_files(self) -> Tree:
        """The tests that the commit added or changed, at their paths in the tree. A source file has only its tests."""
        inline = {path: self._rust_sources[path][1][1].encode() for path in self.changed_inline_tests}
        tests = {path: self.after[path] for path in self.changed_tests}
        return tests | {path: TreeEntry("file", self.blobs.put(data)) for path, data in inline.items()}

    @cached_property
    def _touched_test_files(self) -> set[str]:
        return set(filter(self.is_test_file, self.touched))

    @cached_property
    def _rust_sources(self) -> dict[str, tuple[tuple[str, str], tuple[str, str]]]:
        """The code and the tests of each Rust source file that the commit touched, before and after it."""
        paths = [path for path in self.touched if path.endswith(".rs") and path not in self._touched_test_files]
        texts = {path: (self.read_text(path, old=True), self.read_text(path)) for path in paths}
        return {path: (split_inline_tests(old), split_inline_tests(new)) for path, (old, new) in texts.items()}

    def is_test_file(self, path: str) -> bool:
        """Return whether a whole file is for tests, by its name or as a Rust module that only tests compile."""
        old = path not in self.after
        is_module = path.endswith(".rs") and rust_changes.is_test_module(path, lambda p: self.read_text(p, old=old))
        return is_module or is_test_path(path)

    def read_text(self, path: str, *, old: bool = False) -> str:
        """Return a file's text after the commit, or before it if `old`. A missing or unreadable file gives ""."""
        entry = (self.before if old else self.after).get(path)
        return (read_entry_text(entry, self.blobs, 16 << 20) or "") if entry else ""

    def read_definitions(self, path: str, *, old: bool = False) -> dict[str, str]:
        """Return the text of each top-level definition in a Python or Go file, or of each Rust or Java test."""
        text = self.read_text(path, old=old)
        if path.endswith(".rs"):
            return rust_changes.read_functions(text if self.is_test_file(path) else split_inline_tests(text)[1])
        if path.endswith(JVM_ENDINGS):  # whose tests are methods
            return read_methods(text)
        starts = list(_DEFINITION_START.finditer(text))
        ends = [*(match.start() for match in starts[1:]), len(text)]
        spans = zip(starts, ends, strict=False)
        return {match[1]: _drop_last_comment_lines(text[match.start() : end]) for match, end in spans}

    def get_file_size(self, path: str) -> int:
        """Return a file's size in bytes after the commit."""
        blob = self.after[path].blob
        return self.blobs.path(blob).stat().st_size if blob else 0


def is_test_path(path: str) -> bool:
    """Return whether `path` is named like a test, or like a test's fixture, snapshot or helper."""
    return _TEST_PATH.search(path) is not None


def is_changelog_path(path: str) -> bool:
    """Return whether `path` is named like a changelog, or like one entry in a folder of them."""
    return _CHANGELOG_PATH.search(path) is not None and not is_test_path(path)


def is_source_path(path: str) -> bool:
    """Return whether `path` is neither a test, nor a document, nor a lock file."""
    return not (is_test_path(path) or _DOCS_PATH.search(path) or _LOCK_FILE_PATH.search(path))


def filter_under(folder: str, paths: Iterable[str]) -> list[str]:
    """Return the paths that lie inside `folder`, or all of them if `folder` is ""."""
    return [path for path in paths if not folder or path.startswith(f"{folder}/")]


def _drop_last_comment_lines(block: str) -> str:
    """Return a definition's text without the trailing comments, which belong to the next definition."""
    lines = block.splitlines()
    while lines and (not lines[-1].strip() or lines[-1].startswith(("#", "//"))):
        lines.pop()
    return "\n".join(lines)
