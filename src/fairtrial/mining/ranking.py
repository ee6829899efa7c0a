"""Guesses from a commit's patch and message how hard its task would be, without running anything."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from fairtrial.core.hashing import digest_json
from fairtrial.leakcheck.edits import detect_language
from fairtrial.leakcheck.instructions import find_meaningful_words
from fairtrial.mining.change import is_changelog_path, is_source_path, is_test_path
from fairtrial.mining.history import Commit
from fairtrial.mining.partial_fixes import is_logic

_FILE_HEADER = re.compile(r'^diff --git .* "?b/(.*?)"?$', re.MULTILINE)
_TEST_CASE = re.compile(
    r"\s*(?:(?:async )?def test|func Test|t\.Run\(|(?:it|test)(?:\.\w+)*\(|#\[(?:\w+::)?test|@(?:Parameterized)?Test\b)"
)
_ASSERTION = re.compile(r"\b(?:assert\w*|expect|raises|t\.(?:Error|Fatal)f?)\b")
_RUST_TEST_LINE = re.compile(r"^\+\s*(?:#\[(?:\w+::)?test\b|assert\w*!)", re.MULTILINE)
# These change how code is written, and seldom what it does. Their tests pin names, or pass without the fix.
_HOUSEKEEPING = re.compile(
    r"(?i)(?:refactor|chore|style|build|ci|docs?|tests?|deps|perf)\b|.*\b(?:deps|renam|refactor|bump|upgrad|typing|lint|typo)"
)
# Past these, a change is longer and not harder, and its message is ever less likely to describe all of it.
_ENOUGH_FILES, _ENOUGH_HUNKS, _ENOUGH_BEHAVIOURS, _ENOUGH_LINES = 4, 10, 8, 120
# Past these, it is several changes in one, with a suite that is slow to run.
_MANY_LINES, _MANY_BEHAVIOURS = 200, 16
_WORDS_FOR_A_LINE = 0.4
_TELLING_WORDS = 4  # a shorter subject can recur by chance
_HALF_LIFE_DAYS = 3 * 365  # an old commit is less like today's work, and less likely to build


@dataclass(frozen=True)
class PatchMeasures:
    """How far a commit's patch reaches in the source, and how much its tests and its changelog say."""

    files: int  # of source, with a change of logic
    hunks: int
    rewritten_hunks: int  # those that replace logic, and do not only add to it
    lines: int
    behaviours: int  # new test cases, or every third new assertion if that is more
    changelog_words: int
    has_inline_tests: bool


def measure_patch(patch: str) -> PatchMeasures:
    """Count what a patch with no lines of context changes."""
    files, hunks, rewritten, lines, cases, assertions, words, has_inline_tests = set[str](), 0, 0, 0, 0, 0, 0, False
    for path, hunk in _split_hunks(patch):
        added, removed = ([line[1:] for line in hunk.split("\n") if line.startswith(sign)] for sign in "+-")
        is_inline_test = path.endswith(".rs") and is_source_path(path) and bool(_RUST_TEST_LINE.search(hunk))
        has_inline_tests |= is_inline_test
        if is_test_path(path) or is_inline_test:
            cases += sum(1 for line in added if _TEST_CASE.match(line))
            assertions += sum(1 for line in added if _ASSERTION.search(line))
        elif is_changelog_path(path):
            words += len(find_meaningful_words(" ".join(added)))
        elif is_source_path(path) and detect_language(path) and (logic := sum(map(is_logic, added + removed))):
            files.add(path)
            hunks += 1
            rewritten += any(map(is_logic, removed))
            lines += logic
    return PatchMeasures(len(files), hunks, rewritten, lines, max(cases, assertions // 3), words, has_inline_tests)


def identify_fix(commit: Commit, patch: str) -> set[str]:
    """Return what a commit would share with its copy on another branch: its new logic, and a telling subject."""
    source = ((path, hunk) for path, hunk in _split_hunks(patch) if is_source_path(path) and detect_language(path))
    added = ((path, line[1:].strip()) for path, hunk in source for line in hunk.split("\n") if line.startswith("+"))
    logic = sorted((path, line) for path, line in added if is_logic(line))
    words = find_meaningful_words(commit.subject)
    return {*([digest_json(logic)] if logic else ()), *([commit.subject] if len(words) >= _TELLING_WORDS else ())}


def estimate_difficulty(commit: Commit, measures: PatchMeasures, newest_date: str) -> float:
    """Return a score that is higher for a commit that is likely to make a hard task and a fair one.

    A fix in several places is preferred for itself, and because a part of it can serve as the naive reference.
    """
    spread = (
        math.log2(1 + min(measures.files, _ENOUGH_FILES))
        + math.log2(1 + min(measures.hunks, _ENOUGH_HUNKS)) / 2
        + math.log2(1 + min(measures.rewritten_hunks, _ENOUGH_HUNKS)) / 2
        + math.log2(1 + min(measures.behaviours, _ENOUGH_BEHAVIOURS))
        + math.log2(1 + min(measures.lines, _ENOUGH_LINES)) / 2
    )
    # A large change with a short message is hard only because the instruction leaves most of it unsaid.
    words = len(find_meaningful_words(commit.message[:20_000])) + measures.changelog_words
    described = min(1.0, (1 + words) / (1 + _WORDS_FOR_A_LINE * measures.lines))
    size = max(measures.lines / _MANY_LINES, measures.behaviours / _MANY_BEHAVIOURS, 1.0)
    days = max((datetime.fromisoformat(newest_date) - datetime.fromisoformat(commit.date)).days, 0)
    housekeeping = 0.5 if _HOUSEKEEPING.match(commit.subject) or not measures.behaviours else 1.0
    return float(spread * math.sqrt(described / size) * housekeeping * 0.5 ** (days / _HALF_LIFE_DAYS))


def _split_hunks(patch: str) -> Iterator[tuple[str, str]]:
    """Yield each hunk's path and its changed lines."""
    parts = _FILE_HEADER.split(patch)
    for path, text in zip(parts[1::2], parts[2::2], strict=True):
        for hunk in re.split(r"(?m)^@@ .*$", text)[1:]:
            yield path, hunk
