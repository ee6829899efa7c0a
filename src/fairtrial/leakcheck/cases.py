"""Splits a test file into its cases, to find those that a change adds."""

import re
from typing import NamedTuple

from fairtrial.leakcheck.edits import FileEdit

_CASE_START = re.compile(
    r"""\bdef\ test_?(\w*)|\bfunc\ Test(\w*)|\#\[(?:\w+::)?test\](?:\s*\#\[.*)*\s*(?:async\ )?fn\ (\w+)
    |@(?:Parameterized)?Test\b[^;]{0,600}?\bvoid\ (\w+)
    |(?<![\w.])(?:it|test)(?:\.\w+(?:\([^\n]*?\))?)?\(\s*(?:"([^\n]*?)"|'([^\n]*?)'|`([^`]*)`)\s*,""",
    re.VERBOSE,
)


class Case(NamedTuple):
    """One test function."""

    title: str
    text: str  # up to the start of the next one


def list_new_cases(tests: list[FileEdit]) -> list[Case]:
    """Return the cases whose titles are new. A case that only moved to another file is not new."""
    old = {case.title for test in tests for case in _split_cases(test.old)}
    return [case for test in tests for case in _split_cases(test.new) if case.title not in old]


def _split_cases(text: str) -> list[Case]:
    starts = list(_CASE_START.finditer(text))
    ends = [*(found.start() for found in starts[1:]), len(text)]
    spans = zip(starts, ends, strict=False)
    return [Case("".join(filter(None, found.groups())), text[found.start() : end]) for found, end in spans]
