"""Reads what a suite wrote: JUnit XML, metrics.json and recordings. Console text and exit codes count for nothing."""

import os
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

from fairtrial.core import limits
from fairtrial.core.files import read_untrusted_file
from fairtrial.core.globs import name_matches
from fairtrial.core.metrics import parse_metrics
from fairtrial.core.text import escape_unprintable
from fairtrial.grading.results import ABSENT, FAILED, PASSED, SKIPPED, JUnitCase, read_junit_cases

__all__ = ["ABSENT", "FAILED", "PASSED", "SKIPPED", "SuiteResults", "read_suite_results"]

_CANARY_TEST_ID = "::must_fail_canary"
_STATUSES_WORST_FIRST = (FAILED, SKIPPED, PASSED)


@dataclass
class SuiteResults:
    tests: dict[str, str] = field(default_factory=dict)
    duplicates: set[str] = field(default_factory=set)
    metrics: dict[str, float] = field(default_factory=dict)
    unreadable: list[str] = field(default_factory=list)
    raw: dict[str, bytes] = field(default_factory=dict)
    canary: str | None = None
    times_reported: Counter[str] = field(default_factory=Counter)
    flaky: set[str] = field(default_factory=set)  # tests that both failed and passed


def read_suite_results(folder: Path, ignore: tuple[str, ...] = (), *, as_first_released: bool = False) -> SuiteResults:
    """Read every report in `folder`. `as_first_released` repeats that release's misreadings, to verify its records."""
    results, room = SuiteResults(), limits.SUITE_REPORT_BYTES
    if folder.is_dir():
        folder.chmod(0o755)
    files = [Path(place, name) for place, name in _list_result_files(folder)]
    found = [path for path in files if path.name.endswith(".xml") or path == folder / "metrics.json"]
    for path in found[: limits.SUITE_REPORTS]:
        name = escape_unprintable(str(path.relative_to(folder)))
        data = read_untrusted_file(path, min(room, limits.METRICS_BYTES) if name == "metrics.json" else room)
        if data is None:
            results.unreadable.append(f"{name} is not a plain file, or is past the limit on size")
            continue
        room -= len(data)
        results.raw[name] = data
        try:
            if name == "metrics.json":
                results.metrics = parse_metrics(data)
            elif as_first_released:
                _add_test_cases_as_first_release(results, list(read_junit_cases(data, repair=False)))
            else:
                _add_test_cases(results, list(read_junit_cases(data)), ignore)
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
    """They are only evidence, so one that is left out costs no score and takes no room from the reports."""
    kept, room = {}, limits.SUITE_RECORDING_BYTES
    for path in paths[: limits.SUITE_RECORDINGS]:
        if data := read_untrusted_file(path, room):
            kept[escape_unprintable(str(path.relative_to(folder)))] = data
            room -= len(data)
    return kept


def _list_result_files(folder: Path) -> list[tuple[str, str]]:
    found = []
    for place, subfolders, names in os.walk(folder):
        if len(Path(place).relative_to(folder).parts) >= 4:
            subfolders.clear()
        found += [(place, name) for name in names if name.endswith((".xml", ".json", ".cast"))]
    return sorted(found)


def _add_test_cases(results: SuiteResults, cases: list[JUnitCase], ignore: tuple[str, ...]) -> None:
    """Give each ID the worst status that was reported for it.

    A pass after a failure cannot count, since it may be another test of the same name that the agent wrote. A
    runner's own word that it ran one test again, in <flakyFailure>, does count.
    """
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


def _add_test_cases_as_first_release(results: SuiteResults, cases: list[JUnitCase]) -> None:
    for case in cases:
        if not (case.id.endswith("::") and case.is_group_failure):
            results.tests[case.id] = FAILED if case.id in results.tests else case.status
