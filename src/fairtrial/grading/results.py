"""Reads JUnit XML as real test runners write it, which is often not well-formed and may repeat a test."""

import re
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree import ElementTree

from junitparser import TestCase

from fairtrial.core import limits
from fairtrial.core.text import escape_unprintable

PASSED, FAILED, SKIPPED, ABSENT = "passed", "failed", "skipped", "absent"
_SKIPPED_STATUSES = {"notrun", "disabled", "skipped", "ignored", "pending", "todo"}
# Node's reporter and jest-junit write control characters as they are, and Surefire writes U+FFFF.
_ILLEGAL_XML_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff\ud800-\udfff]")
_XML_CHARACTER_REFERENCE = re.compile(r"&#(?:x([0-9a-fA-F]{1,6})|([0-9]{1,7}));")
# Gradle names a run of a JUnit 5 test by its arguments alone, with no method.
_GRADLE_INVOCATION_NAME = re.compile(r"\[\d+\]( .*)?|repetition \d+ of \d+", re.DOTALL)


class JUnitCase(NamedTuple):
    id: str
    status: str
    group: str  # the class or the package
    was_rerun: bool  # it failed, and then passed
    is_group_failure: bool  # it is no test, but a failure in the group's own set-up or tear-down
    may_share_id: bool  # the runner gives different tests this one ID, however they are named


def read_junit_cases(data: bytes, *, repair: bool = True) -> Iterator[JUnitCase]:
    """Yield each <testcase>. Raises ValueError or ParseError if `data` is not a report."""
    if data.count(b"<") > limits.SUITE_REPORT_TAGS:  # a tag takes many times its bytes in memory
        raise ValueError(f"it has more than {limits.SUITE_REPORT_TAGS:,} tags")
    data = data.lstrip(b" \t\r\n")
    try:
        root = _parse_xml(data)
    except ElementTree.ParseError:
        if not repair:
            raise
        root = _parse_xml(_escape_illegal_characters(data))
    # gotestsum names the package only on the <testsuite> when the package itself fails.
    suites = {case: suite.get("name", "") for suite in root.iter("testsuite") for case in suite.iterfind("testcase")}
    for element in root.iter("testcase"):
        case = TestCase.fromelem(element)
        group, name = case.classname or "", case.name or ""
        claimed = {element.get("status", "").lower(), element.get("result", "").lower()}
        failed = case.is_failure or case.is_error or not claimed.isdisjoint({"fail", "failed", "failure"})
        status = FAILED if failed else SKIPPED if case.is_skipped or claimed & _SKIPPED_STATUSES else PASSED
        is_of_package = (group, name) == ("", "TestMain")
        yield JUnitCase(
            id=escape_unprintable(f"{group}::{name}"),
            status=status,
            group=suites.get(element, "") if is_of_package else group,
            was_rerun=status == PASSED and any(child.tag in ("flakyFailure", "flakyError") for child in element),
            is_group_failure=not name or (failed and (is_of_package or name == "executionError")),
            may_share_id=group == "test"
            or bool(_GRADLE_INVOCATION_NAME.fullmatch(name)),  # Node's only class name is "test"
        )


class _DoctypeRejectingBuilder(ElementTree.TreeBuilder):
    def doctype(self, name: str, pubid: str | None, system: str | None) -> None:
        raise ValueError("it has a DOCTYPE, which JUnit XML does not use")


def _parse_xml(data: bytes | str) -> ElementTree.Element:
    return ElementTree.fromstring(data, ElementTree.XMLParser(target=_DoctypeRejectingBuilder()))


def _escape_illegal_characters(data: bytes) -> str:
    r"""Spell out, as in \x1b, each character that XML forbids and each byte that is not UTF-8."""

    def spell_reference(match: re.Match[str]) -> str:
        code = int(match[1], 16) if match[1] else int(match[2])
        return ascii(chr(code))[1:-1] if code <= 0xFFFF and _ILLEGAL_XML_CHARACTER.match(chr(code)) else match[0]

    text = _ILLEGAL_XML_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], data.decode("utf-8-sig", "backslashreplace"))
    return _XML_CHARACTER_REFERENCE.sub(spell_reference, text)
