import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

from fairtrial.core import limits
from fairtrial.leakcheck.edits import blank_comments, detect_language, find_string_literals
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import Tree, read_entry_text

_MAX_FILES = 500


@dataclass(frozen=True)
class FileEdit:
    """One source file before and after a change."""

    path: str
    old: str
    new: str
    is_new: bool

    @cached_property
    def code_lines(self) -> list[str]:
        """The new file's lines, with comments blanked."""
        return blank_comments(self.path, self.new).split("\n")

    @cached_property
    def bare_code(self) -> str:
        """The new file's text, with comments and the content of strings blanked."""
        return blank_comments(self.path, self.new, and_strings=True)

    @cached_property
    def added_line_indices(self) -> list[int]:
        """The indices of the lines of code that the change adds. A line that only moved is not added."""
        before = Counter(line.strip() for line in blank_comments(self.path, self.old).split("\n"))
        more = Counter(line.strip() for line in self.code_lines) - before
        return [index for index, line in enumerate(self.code_lines) if line.strip() and line.strip() in more]

    @cached_property
    def added_bare_code(self) -> str:
        """The added lines, with comments and the content of strings blanked."""
        lines = self.bare_code.split("\n")
        return "\n".join(lines[index] for index in self.added_line_indices)

    @cached_property
    def added_strings(self) -> list[str]:
        """The content of each string literal on an added line."""
        added = set(self.added_line_indices)
        return [text for lines, text in find_string_literals(self.path, self.new) if not added.isdisjoint(lines)]


def list_source_edits(before: Tree, after: Tree, blobs: BlobStore) -> list[FileEdit]:
    """Return a FileEdit for each source file that is new or changed in `after`."""

    def text(tree: Tree, path: str) -> str:
        found = read_entry_text(tree[path], blobs) if path in tree else ""
        return (found or "").replace("\r\n", "\n")

    paths = sorted(path for path, entry in after.items() if before.get(path) != entry and detect_language(path))
    return [FileEdit(path, text(before, path), text(after, path), path not in before) for path in paths[:_MAX_FILES]]


def contains_whole_word(text: str, name: str) -> bool:
    """Return whether `name` is in `text`, and not merely as a part of a longer word."""
    if name not in text:
        return False
    start, end = (r"(?<!\w)" if name[0].isalnum() else ""), (r"(?!\w)" if name[-1].isalnum() else "")
    return re.search(start + re.escape(name) + end, text) is not None


def find_names_missing_from_tree(
    names: Collection[str], tree: Tree, blobs: BlobStore, first: Iterable[str] = ()
) -> set[str]:
    """Return the names that are in no path or file of `tree`. To finish sooner, give the likeliest paths as `first`."""
    left, seen = {name: name.encode(errors="replace") for name in names}, set()
    for path in (*(path for path in first if path in tree), *tree):
        if not left:
            break
        blob, data = tree[path].blob, path.encode(errors="replace")
        if blob and blob not in seen:
            seen.add(blob)
            with blobs.path(blob).open("rb") as file:
                data += b" " + file.read(limits.MB)
        for name in [name for name, spelt in left.items() if spelt in data]:
            if contains_whole_word(data.decode(errors="replace"), name):
                del left[name]
    return set(left)
