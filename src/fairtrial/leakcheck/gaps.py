"""Finds what a mined task's tests ask for and its instruction leaves unsaid."""

import math
import re
from collections.abc import Container, Iterator

from fairtrial.leakcheck.cases import list_new_cases
from fairtrial.leakcheck.edits import IDENTIFIER, FileEdit, contains_whole_word, detect_language, is_auxiliary_path
from fairtrial.leakcheck.required_names import RequiredName, is_phrase
from fairtrial.leakcheck.words import find_stems

INTERFACE_HEADING = "The work is checked by tests that rely on the following."
NOTES_HEADING = "Once it is done, users should find the following."
LONE_NOTES_HEADING = "Change the project so that its users find the following."
_MAX_COUNTED_CASES = 25
_MAX_UNSAID_TITLE_WORDS = 12
_MAX_LINES_IN_OUTLINE = 150  # a larger fix is a design, whose tests pin details that a summary leaves out
_NO_LOGIC = re.compile(r"\W*$|\s*(?:import|from|use|package)\b|\s*(?:try|else|finally)\W*$")
_ADDED_KEY = re.compile(r"(?m)(?:^|[{,])\s*([A-Za-z_]\w{2,})\??:(?!:)")


def _extract_prose(instruction: str) -> str:
    """Return an instruction without its headings, and without the bare signatures and texts that describe nothing."""
    wanted, _, needed = instruction.partition(INTERFACE_HEADING)
    lines = [wanted.replace(NOTES_HEADING, "").replace(LONE_NOTES_HEADING, "")]
    for line in needed.split("\n"):
        if not re.match(r"\s*- (?:`|In |A new file|An option named|The exact text)", line):
            lines.append(line)  # the user's own
        elif line.partition("`. ")[2]:
            lines.append(line.partition("`. ")[2])
    return "\n".join(lines)


def is_too_short(instruction: str, fix: list[FileEdit], tests: list[FileEdit]) -> bool:
    """Return whether an instruction has too few distinct telling words for the size of its fix and its tests."""
    lines, cases = _count_logic_lines(fix), min(len(list_new_cases(tests)), _MAX_COUNTED_CASES)
    needed = 1 + 2 * math.sqrt(lines) + cases + 2 * max(lines - _MAX_LINES_IN_OUTLINE, 0)
    return len(find_stems(_extract_prose(instruction))) < int(needed)


def _count_logic_lines(fix: list[FileEdit]) -> int:
    """Count the distinct lines of code that a fix adds to the product."""
    lines = (line for edit in fix if not is_auxiliary_path(edit.path) for line in edit.added_bare_code.split("\n"))
    return len({line.strip() for line in lines if not _NO_LOGIC.match(line)})


def find_private_names(instruction: str, required: list[RequiredName]) -> list[str]:
    """Return the private parts of the fix that the tests use, unless the instruction itself asks for them."""
    wanted = instruction.partition(INTERFACE_HEADING)[0]
    private = [item.definition.name for item in required if item.definition and item.definition.is_private]
    private += [item.name for item in required if item.kind == "module" and item.name.startswith("_")]
    return [name for name in dict.fromkeys(private) if not contains_whole_word(wanted, name)]


def find_unexplained_names(instruction: str, required: list[RequiredName], new_texts: Container[str]) -> list[str]:
    """Return the new names, options and keywords that the tests need, of which the instruction says nothing.

    `new_texts` are the required texts that the starting tree lacks.
    """
    prose = _extract_prose(instruction)
    stems, found = find_stems(prose), []
    for item in required:
        is_keyword = item.kind == "text" and item.name in new_texts and not is_phrase(item.name)
        if not (is_keyword or item.kind in ("name", "option")) or (item.definition and item.definition.is_private):
            continue
        is_documented = item.definition and item.definition.doc and f"{item.definition.signature}`" in instruction
        if not (is_documented or contains_whole_word(prose, item.name) or find_stems(item.name) <= stems):
            found.append(item.name)
    return list(dict.fromkeys(found))


def find_unmentioned_keys(instruction: str, fix: list[FileEdit], tests: list[FileEdit]) -> Iterator[str]:
    """Yield the properties that a JavaScript fix adds to some object, and that only the new tests look at."""
    looked_at = set()
    for test in tests:
        names = {*_ADDED_KEY.findall(test.added_bare_code), *re.findall(r"\.(\w+)\b(?!\()", test.added_bare_code)}
        looked_at |= names - set(IDENTIFIER.findall(test.old))
    stems = find_stems(instruction)
    for edit in (edit for edit in fix if detect_language(edit.path) == "js" and not is_auxiliary_path(edit.path)):
        added = set(_ADDED_KEY.findall(edit.added_bare_code)) - set(_ADDED_KEY.findall(edit.reverse.bare_code))
        yield from (key for key in sorted(added & looked_at) if not find_stems(key) <= stems)


def find_unmentioned_cases(instruction: str, tests: list[FileEdit]) -> list[str]:
    """Return the titles of the new tests that share no telling word with the instruction.

    If the titles as a whole say much that it does not, return those of which it holds under half.
    """
    stated, titles = find_stems(instruction), {case.title: find_stems(case.title) for case in list_new_cases(tests)}
    every = {stem for stems in titles.values() for stem in stems}
    if len(every - stated) > max(_MAX_UNSAID_TITLE_WORDS, len(every) / 2):
        return [title for title, stems in titles.items() if len(stems & stated) < len(stems) / 2]
    return [title for title, stems in titles.items() if len(stems) > 1 and stated.isdisjoint(stems)]
