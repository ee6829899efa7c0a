"""Finds the exact texts, snapshots and numbers that tests compare with, and that an instruction does not give."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher

from fairtrial.leakcheck.edits import FileEdit, contains_whole_word, find_string_literals, is_auxiliary_path

_MARKUP = re.compile(r"</?[!A-Za-z][^<>]*>\s*<|</\w+>")
_PLACEHOLDER = re.compile(r"%[-+# \d.]*[a-zA-Z]|\$?\{[^{}]*\}")
_SNAPSHOT_PATH = re.compile(r"\.(?:snap|ambr|golden|stderr|stdout|out)$|(?:^|/)(?:__snapshots__|snapshots|golden)/")
_EXPECTATION = re.compile(r"(?i)expect|assert|want|equal|snapshot|contains")
_DRAWING = re.compile(r"\\(?:x1b|033|u001b|e)\[|[\x1b\u2500-\u259f]", re.IGNORECASE)  # colours and boxes
_LAYOUT_STRING = re.compile(r"^ {2,}\S|\\n.|.\\n|\n {2,}\{\{")
_NUMBER = re.compile(r"(?<![\w.])\d{4,}(?![\w.])")
_TOKEN = re.compile(r"\\[a-z]|\w+|\s+|.")
_MIN_REWORDED_LENGTH, _MIN_PAGE_LENGTH = 16, 200
_MIN_LIKENESS = 0.6
_MAX_STRINGS, _MAX_TOKENS = 60, 2000  # comparing each with each is slow


def find_unstated_outputs(
    instruction: str, fix: list[FileEdit], tests: list[FileEdit], data: list[FileEdit]
) -> Iterator[str]:
    """Yield each output that the tests need to the letter. `data` are the changed test files that are not code."""
    stated = _normalise(instruction)
    found = [*_find_markup(fix, tests), *_find_layouts(fix, tests), *_find_snapshot_lines(data, fix)]
    for test in tests:
        found += [*_find_changed_expectations(test, stated), *_find_changed_numbers(test)]
    return (text for text in dict.fromkeys(found) if not contains_whole_word(stated, _normalise(text)))


def is_markup(text: str) -> bool:
    """Return whether a text holds HTML or XML elements. To state it would be to write that part of the fix."""
    return bool(_MARKUP.search(text))


def _normalise(text: str) -> str:
    return " ".join(text.replace("\\n", " ").replace("\\", "").lower().split())


def _find_markup(fix: list[FileEdit], tests: list[FileEdit]) -> Iterator[str]:
    """Yield the markup that only the fix writes, and that the tests expect."""
    expected = "\n".join(text for test in tests for text in test.added_strings)
    for edit in (edit for edit in fix if not is_auxiliary_path(edit.path)):
        pieces = (piece.strip() for text in edit.added_strings for piece in _PLACEHOLDER.split(text))
        yield from (piece for piece in pieces if is_markup(piece) and piece in expected and piece not in edit.old)


def _find_layouts(fix: list[FileEdit], tests: list[FileEdit]) -> Iterator[str]:
    """Yield the expected texts of several indented lines, if the fix itself writes line breaks and indentation."""
    written = (text for edit in fix for text in edit.added_strings if text not in edit.old)
    if any(_LAYOUT_STRING.search(text) for text in written):
        for test in tests:
            expected = (text for text in _list_expected_strings(test) if text not in test.old.lower())
            yield from (text for text in expected if re.search(r"\\n {2,}\S", text))


def _find_snapshot_lines(data: list[FileEdit], fix: list[FileEdit]) -> Iterator[str]:
    """Yield the new lines of snapshot files that replace others, or that hold a text of the fix."""
    texts = [text for edit in fix for text in edit.added_strings if len(text) > 3 and text not in edit.old]
    for edit in (edit for edit in data if _SNAPSHOT_PATH.search(edit.path)):
        is_rewritten = bool(edit.reverse.added_line_indices)
        lines = (edit.code_lines[index].strip() for index in edit.added_line_indices)
        yield from (line for line in lines if is_rewritten or any(text in line for text in texts))


def _find_changed_expectations(test: FileEdit, stated: str) -> Iterator[str]:
    """Yield the expected texts that the change rewords or lays out anew, unless it only puts in what is given."""
    old, new = _list_expected_strings(test.reverse), _list_expected_strings(test)
    old, new = [text for text in old if text not in new], [text for text in new if text not in old]
    for text in new:
        tokens = _TOKEN.findall(text)[:_MAX_TOKENS]
        matchers = [SequenceMatcher(None, _TOKEN.findall(other)[:_MAX_TOKENS], tokens) for other in old]
        closest = max(matchers, key=SequenceMatcher.quick_ratio, default=None)
        if closest is None or closest.quick_ratio() < _MIN_LIKENESS:
            continue
        changes = [tokens[start:end] for tag, _, _, start, end in closest.get_opcodes() if tag != "equal"]
        # A word that is elsewhere in the file is an input, or an output that the project already gives.
        given = f"{stated} {test.new.lower().replace(text, '')} {test.old.lower()}"
        words = [token for change in changes for token in change if token.isalpha() and len(token) > 2]
        is_drawn = len(text) >= _MIN_PAGE_LENGTH and _DRAWING.search(text)
        if is_drawn or _is_laid_out_anew(text, old) or not all(contains_whole_word(given, word) for word in words):
            yield text


def _is_laid_out_anew(text: str, old: list[str]) -> bool:
    """Return whether a text differs from an old one only in its punctuation or its white space."""
    layout = re.compile(r"\\[nrt]|\W")
    alike = [other for other in old if layout.sub("", other) == layout.sub("", text)]
    return bool(alike) and all(other.replace("\\", "") != text.replace("\\", "") for other in alike)


def _list_expected_strings(test: FileEdit) -> list[str]:
    """Return, in lower case, the longer strings on added lines that compare something, or just below one."""
    added, lines, found = set(test.added_line_indices), test.bare_code.split("\n"), []
    for span, text in find_string_literals(test.path, test.new):
        if len(text) >= _MIN_REWORDED_LENGTH and not added.isdisjoint(span):
            above = lines[span.start - 1] if lines[span.start].lstrip().startswith('"') else ""
            if _EXPECTATION.search(above + lines[span.start]):
                found.append(text.lower())
    return found[:_MAX_STRINGS]


def _find_changed_numbers(test: FileEdit) -> Iterator[str]:
    """Yield each large number, such as a size, that is all that changes in a line of a test."""
    lines = test.bare_code.split("\n")
    before = {_NUMBER.sub("0", test.reverse.code_lines[index].strip()) for index in test.reverse.added_line_indices}
    for index in test.added_line_indices:
        if _NUMBER.sub("0", test.code_lines[index].strip()) in before:
            yield from (number for number in _NUMBER.findall(lines[index]) if not contains_whole_word(test.old, number))
