"""Reads what a suite wrote: JUnit XML, metrics.json and recordings. Console text and exit codes count for nothing.

Retries and other unusual reports count as follows. The rules were checked on real reports from Maven Surefire 3.5,
Gradle with its retry plugin, cargo-nextest, gotestsum, pytest-xdist, Node.js 20 and jest-junit.

- A test with <flakyFailure> or <flakyError> passes, with the flag `flaky-test`.
- One ID that both fails and passes is a failure, with the flag `flaky-test`.
- Several tests that the runner gives one ID are one test, which passes if as many pass as on the reference.
- A failure of a whole class or package is a failure of each of its tests, unless its ID is in `suite.ignore`.
- A test in which the suite skips one subtest and another passes is a pass, but a skip under a task's own pytest
  command.

Names are kept as the runner writes them, so patterns must allow for suffixes such as Surefire's `(String)[1]` or
xdist's `@group`.
"""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from junitparser import TestCase

from fairtrial.core import limits
from fairtrial.core.files import read_untrusted_file
from fairtrial.core.globs import name_matches
from fairtrial.core.metrics import parse_metrics
from fairtrial.core.text import escape_unprintable

PASSED, FAILED, SKIPPED, ABSENT = "passed", "failed", "skipped", "absent"
_SKIPPED_STATUSES = {"notrun", "disabled", "skipped", "ignored", "pending", "todo"}
# Node's reporter and jest-junit write control characters as they are, and Surefire writes U+FFFF.
_ILLEGAL_XML_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff\ud800-\udfff]")
_XML_CHARACTER_REFERENCE = re.compile(r"&#(?:x([0-9a-fA-F]{1,6})|([0-9]{1,7}));")
# Gradle names a run of a JUnit 5 test by its arguments alone, with no method.
_GRADLE_RUN_NAME = re.compile(r"\[\d+\]( .*)?|repetition \d+ of \d+", re.DOTALL)
_CANARY_TEST_ID = "::must_fail_canary"
_STATUSES_WORST_FIRST = (FAILED, SKIPPED, PASSED)


@dataclass
class SuiteResults:
    """The test statuses and metrics that one run of a suite reported."""

    tests: dict[str, str] = field(default_factory=dict)  # the status of each test ID
    duplicates: set[str] = field(default_factory=set)
    metrics: dict[str, float] = field(default_factory=dict)
    unreadable: list[str] = field(default_factory=list)
    raw: dict[str, bytes] = field(default_factory=dict)  # the files as written
    canary: str | None = None  # the status of the test that must fail
    times_reported: Counter[str] = field(default_factory=Counter)
    flaky: set[str] = field(default_factory=set)  # tests that both failed and passed


class _JUnitCase(NamedTuple):
    id: str
    status: str
    group: str  # the class or the package
    was_rerun: bool  # it failed, and then passed
    is_group_failure: bool  # it is no test, but a failure in the group's own set-up or tear-down
    may_share_id: bool  # the runner gives different tests this one ID, however they are named


def read_suite_results(folder: Path, ignore: tuple[str, ...] = (), *, as_first_released: bool = False) -> SuiteResults:
    """Read every report in `folder`. `as_first_released` repeats that release's misreadings, to verify its records."""
    results, space = SuiteResults(), limits.SUITE_REPORT_BYTES
    if folder.is_dir():
        folder.chmod(0o755)
    files = _list_result_files(folder)
    found = [path for path in files if path.name.endswith(".xml") or path == folder / "metrics.json"]
    for path in found[: limits.SUITE_REPORTS]:
        name = escape_unprintable(str(path.relative_to(folder)))
        data = read_untrusted_file(path, min(space, limits.METRICS_BYTES) if name == "metrics.json" else space)
        if data is None:
            results.unreadable.append(f"{name} is not a plain file, or is past the limit on size")
            continue
        space -= len(data)
        results.raw[name] = data
        try:
            if name == "metrics.json":
                results.metrics = parse_metrics(data)
            elif as_first_released:
                _add_as_first_release(results, list(_read_junit_cases(data, repair=False)))
            else:
                _add_test_cases(results, list(_read_junit_cases(data)), ignore)
        except (ValueError, LookupError, ElementTree.ParseError, RecursionError) as error:
            results.unreadable.append(f"{name} cannot be read: {error}")
    if len(found) > limits.SUITE_REPORTS:
        results.unreadable.append(f"there are more than {limits.SUITE_REPORTS:,} reports")
    results.raw |= _read_recordings(folder, [path for path in files if path.name.endswith(".cast")])
    results.canary = results.tests.pop(_CANARY_TEST_ID, None)
    results.tests = {test: status for test, status in results.tests.items() if not name_matches(ignore, test)}
    results.duplicates &= results.tests.keys()
    return results


def _read_recordings(folder: Path, paths: list[Path]) -> dict[str, bytes]:
    """Read the terminal recordings that fit the limits. They are only evidence, so leaving one out costs no score."""
    kept, space = {}, limits.SUITE_RECORDING_BYTES
    for path in paths[: limits.SUITE_RECORDINGS]:
        if data := read_untrusted_file(path, space):
            kept[escape_unprintable(str(path.relative_to(folder)))] = data
            space -= len(data)
    return kept


def _list_result_files(folder: Path) -> list[Path]:
    found = []
    for parent, subfolders, names in os.walk(folder):
        if len(Path(parent).relative_to(folder).parts) >= 4:
            subfolders.clear()
        found += [(parent, name) for name in names if name.endswith((".xml", ".json", ".cast"))]
    return [Path(*each) for each in sorted(found)]


def _add_test_cases(results: SuiteResults, cases: list[_JUnitCase], ignore: tuple[str, ...]) -> None:
    """Add a report's cases to `results`, giving each ID the worst status that was reported for it."""
    # A pass after a failure cannot count, since it may be another test of the same name that the agent wrote. A
    # runner's own word that it ran one test again, in <flakyFailure>, does count.
    broken = {c.group for c in cases if c.is_group_failure and c.status == FAILED and not name_matches(ignore, c.id)}
    for case in cases:
        if case.id.endswith("::") and case.is_group_failure:
            continue
        status = FAILED if case.group and case.group in broken else case.status
        earlier = results.tests.get(case.id)
        if case.was_rerun or (not case.may_share_id and {earlier, status} == {PASSED, FAILED}):
            results.flaky.add(case.id)
        if earlier and not case.may_share_id:
            results.duplicates.add(case.id)
        results.tests[case.id] = min(status, earlier or status, key=_STATUSES_WORST_FIRST.index)
        results.times_reported[case.id] += 1


def _add_as_first_release(results: SuiteResults, cases: list[_JUnitCase]) -> None:
    for case in cases:
        if not (case.id.endswith("::") and case.is_group_failure):
            results.tests[case.id] = FAILED if case.id in results.tests else case.status


def _read_junit_cases(data: bytes, *, repair: bool = True) -> Iterator[_JUnitCase]:
    """Yield each <testcase> of a report, which is often not well-formed. Raise ValueError or ParseError on failure."""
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
        yield _JUnitCase(
            id=escape_unprintable(f"{group}::{name}"),
            status=status,
            group=suites.get(element, "") if is_of_package else group,
            was_rerun=status == PASSED and any(child.tag in ("flakyFailure", "flakyError") for child in element),
            is_group_failure=not name or (failed and (is_of_package or name == "executionError")),
            may_share_id=group == "test" or bool(_GRADLE_RUN_NAME.fullmatch(name)),  # Node's only class name is "test"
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
