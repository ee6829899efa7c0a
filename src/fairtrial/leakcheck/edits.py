"""Reads the source files that a change touches, using Pygments to tell their code from comments and strings."""

import ast
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

from fairtrial.core import limits
from fairtrial.core.rust_tests import split_inline_tests
from fairtrial.host.parser_pool import run_parser_job
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import Tree, read_entry_text

IDENTIFIER = re.compile(r"[A-Za-z_$][\w$]*")
# The name of Pygments' lexer for each suffix. TypeScript has the comments and strings of JavaScript.
_LEXERS = {
    "py": "python",
    "rs": "rust",
    "rb": "ruby",
    "kt": "kotlin",
    "h": "cpp",
    "cc": "cpp",
    **dict.fromkeys(("js", "jsx", "mjs", "cjs", "ts", "tsx", "mts", "cts"), "js"),
    **{name: name for name in ("go", "java", "c", "cpp", "cs", "php", "swift", "scala", "sh")},
}
_STRING_LITERAL = re.compile(r"""[\w$@#]*("{3}|'{3}|["'`/])(.*)\1[a-z#]*""", re.DOTALL)  # with prefix or flags
_BASE_SECONDS, _CHARACTERS_PER_SECOND = 5, 20_000  # the time allowed: about ten times what real code takes
_MAX_FILES = 500


def detect_language(path: str) -> str | None:
    """Return the name of a source file's language, such as "python", "go" or "js", or None for any other file."""
    return _LEXERS.get(path.rpartition(".")[2]) if "." in path else None


@lru_cache(maxsize=64)  # drafting, judging and reviewing an instruction each read the same files
def blank_comments(path: str, text: str, *, and_strings: bool = False) -> str:
    """Replace comments and docstrings, and strings if asked, with spaces. All else keeps its position."""
    pieces, position = [], 0
    for kind, start, end in _find_comments_and_strings(path, text):
        if kind == "comment" or and_strings:
            blank = re.sub(r"[^\n]", " ", text[start:end])
            pieces += [text[position:start], blank if kind == "comment" else re.sub(r"\A | \Z", '"', blank)]
            position = end
    return "".join(pieces) + text[position:]


def find_string_literals(path: str, text: str) -> list[tuple[range, str]]:
    """Return the line indices and the content, as it is spelt, of each string. Concatenated strings count as one."""
    joint = re.compile(r"\s*(?:\+\s*)?[rRfF]{0,2}" if detect_language(path) == "python" else r"\s*\+\s*")
    joined: list[tuple[int, int, list[str]]] = []
    line = last_start = last_end = 0
    for kind, start, end in _find_comments_and_strings(path, text):
        if kind == "string":
            line += text.count("\n", last_start, start)
            first, _, parts = joined.pop() if joined and joint.fullmatch(text, last_end, start) else (line, line, [])
            quoted = _STRING_LITERAL.fullmatch(text, start, end)
            parts.append(quoted[2] if quoted else text[start:end].strip("\"'"))
            joined.append((first, line + text.count("\n", start, end), parts))
            last_start, last_end = start, end
    return [(range(first, last + 1), "".join(parts)) for first, last, parts in joined]


@lru_cache(maxsize=256)
def _find_comments_and_strings(path: str, text: str) -> list[tuple[Literal["comment", "string"], int, int]]:
    """Locate each comment and string with Pygments. A file that stalls the lexer counts as all code."""
    language, seconds = detect_language(path), _BASE_SECONDS + len(text) / _CHARACTERS_PER_SECOND
    try:
        spans = run_parser_job("spans", {language: text}, seconds)["spans"] if language and text else []
    except ValueError:
        return []
    for span in spans:
        if span[0] == "doc":  # Pygments says so of any triple quote that starts a line, even of an argument or bytes
            before = text[max(span[1] - 200, 0) : span[1]]
            is_value = language == "python" and re.search(r"(?:[(,\[]\s*|[bB])[rRuU]*\Z", before)
            span[0] = "string" if is_value else "comment"
    return [tuple(span) for span in spans]


@lru_cache(maxsize=8)
def parse_python(text: str) -> ast.Module | None:
    """Return the syntax tree of Python source, or None if it does not parse. It is shared, so do not change it."""
    try:
        with warnings.catch_warnings(action="ignore"):  # of old code's escapes, which are not the user's concern here
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def is_auxiliary_path(path: str) -> bool:
    """Return whether a source file is an example, a benchmark or a script, and so no part of the product."""
    return bool(re.search(r"(?:^|/)(?:examples|bench|benches|benchmarks?|fuzz|docs?|scripts)/", path))


def is_code_like_name(word: str) -> bool:
    """Return whether a word is snake_case, camelCase or _private, so that no sentence holds it by chance."""
    return len(word) > 3 and bool(re.search(r"_[A-Za-z]|[a-z][A-Z][a-z]", word))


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
    def removed_bare_code(self) -> str:
        """The lines that the change removes, with comments and the content of strings blanked."""
        return self.reverse.added_bare_code

    @cached_property
    def reverse(self) -> "FileEdit":
        """The edit that undoes this one."""
        return FileEdit(self.path, self.new, self.old, False)

    @cached_property
    def added_strings(self) -> list[str]:
        """The content of each string literal on an added line."""
        added = set(self.added_line_indices)
        return [text for lines, text in find_string_literals(self.path, self.new) if not added.isdisjoint(lines)]


def list_source_edits(before: Tree, after: Tree, blobs: BlobStore) -> list[FileEdit]:
    """Return a FileEdit for each source file that is new or changed in `after`."""

    return list_edits(before, {path: after[path] for path in after if detect_language(path)}, blobs)


def list_edits(before: Tree, after: Tree, blobs: BlobStore) -> list[FileEdit]:
    """Return a FileEdit for each file that is new or changed in `after`. A binary file's text is ""."""

    def text(tree: Tree, path: str) -> str:
        found = read_entry_text(tree[path], blobs) if path in tree else ""
        return (found or "").replace("\r\n", "\n")

    paths = sorted(path for path, entry in after.items() if before.get(path) != entry)
    return [FileEdit(path, text(before, path), text(after, path), path not in before) for path in paths[:_MAX_FILES]]


def list_fix_edits(repo: Tree, solved: Tree, blobs: BlobStore) -> list[FileEdit]:
    """Return the edits of a fix's source files, without the tests that Rust keeps inside them."""
    edits = (_keep_rust_part(edit, tests=False) for edit in list_source_edits(repo, solved, blobs))
    return [edit for edit in edits if edit.old != edit.new or (edit.is_new and not edit.path.endswith(".rs"))]


def list_test_edits(repo: Tree, tests: Tree, blobs: BlobStore) -> list[FileEdit]:
    """Return the edits of test files. Of a Rust source file, only the tests inside it count."""
    edits = list_source_edits(repo, tests, blobs)
    edits = [_keep_rust_part(edit, tests=True) if holds_inline_tests(edit.path) else edit for edit in edits]
    return [edit for edit in edits if edit.old != edit.new]


def holds_inline_tests(path: str) -> bool:
    """Return whether a path among a suite's files is that of Rust source, and so stands only for its tests."""
    return path.endswith(".rs") and not re.search(r"(?:^|/)tests?(?:/|\.rs$)|_tests?\.rs$", path)


def _keep_rust_part(edit: FileEdit, *, tests: bool) -> FileEdit:
    if not edit.path.endswith(".rs"):
        return edit
    old, new = (split_inline_tests(text)[tests] for text in (edit.old, edit.new))
    return FileEdit(edit.path, old, new, edit.is_new)


def contains_whole_word(text: str, name: str) -> bool:
    """Return whether `name` is in `text`, and not merely as a part of a longer word."""
    if name not in text:
        return False
    # The look-behind comes after the name, since a pattern that starts with plain text is found many times faster.
    start = rf"(?<!\w{re.escape(name)})" if name[0].isalnum() else ""
    return re.search(re.escape(name) + start + (r"(?!\w)" if name[-1].isalnum() else ""), text) is not None


def find_names_not_in_tree(names: Collection[str], tree: Tree, blobs: BlobStore, first: Iterable[str] = ()) -> set[str]:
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
