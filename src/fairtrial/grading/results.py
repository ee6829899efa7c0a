"""Reads what a suite wrote: JUnit XML, metrics.json and recordings. Console text and exit codes count for nothing."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

from junitparser import TestCase

from fairtrial.core import limits
from fairtrial.core.files import read_untrusted
from fairtrial.core.globs import name_matches
from fairtrial.core.metrics import parse_metrics
from fairtrial.core.text import printable

PASSED, FAILED, SKIPPED, ABSENT = "passed", "failed", "skipped", "absent"
_CANARY = "::must_fail_canary"
_NOT_RUN = {"notrun", "disabled", "skipped", "ignored", "pending", "todo"}


@dataclass
class Results:
    tests: dict[str, str] = field(default_factory=dict)
    duplicates: set[str] = field(default_factory=set)
    metrics: dict[str, float] = field(default_factory=dict)
    unreadable: list[str] = field(default_factory=list)
    raw: dict[str, bytes] = field(default_factory=dict)
    canary: str | None = None


def read_results(folder: Path, ignore: tuple[str, ...] = ()) -> Results:
    results, room = Results(), limits.SUITE_REPORT_BYTES
    if folder.is_dir():
        folder.chmod(0o755)
    files = [Path(place, name) for place, name in _files(folder)]
    found = [path for path in files if path.name.endswith(".xml") or path == folder / "metrics.json"]
    for path in found[: limits.SUITE_REPORTS]:
        name = printable(str(path.relative_to(folder)))
        data = read_untrusted(path, min(room, limits.METRICS_BYTES) if name == "metrics.json" else room)
        if data is None:
            results.unreadable.append(f"{name} is not a plain file, or is past the limit on size")
            continue
        room -= len(data)
        results.raw[name] = data
        try:
            if name == "metrics.json":
                results.metrics = parse_metrics(data)
            else:
                _add_tests(results, data)
        except (ValueError, LookupError, ElementTree.ParseError, RecursionError) as error:
            results.unreadable.append(f"{name} cannot be read: {error}")
    if len(found) > limits.SUITE_REPORTS:
        results.unreadable.append(f"there are more than {limits.SUITE_REPORTS:,} reports")
    results.raw |= _recordings(folder, [path for path in files if path.name.endswith(".cast")])
    results.canary = results.tests.pop(_CANARY, None)
    results.tests = {test: status for test, status in results.tests.items() if not name_matches(ignore, test)}
    results.duplicates &= results.tests.keys()
    return results


def _recordings(folder: Path, paths: list[Path]) -> dict[str, bytes]:
    """They are only evidence, so one that is left out costs no score and takes no room from the reports."""
    kept, room = {}, limits.SUITE_RECORDING_BYTES
    for path in paths[: limits.SUITE_RECORDINGS]:
        if data := read_untrusted(path, room):
            kept[printable(str(path.relative_to(folder)))] = data
            room -= len(data)
    return kept


def _files(folder: Path) -> list[tuple[str, str]]:
    found = []
    for place, subfolders, names in os.walk(folder):
        if len(Path(place).relative_to(folder).parts) >= 4:
            subfolders.clear()
        found += [(place, name) for name in names if name.endswith((".xml", ".json", ".cast"))]
    return sorted(found)


class _NoDoctype(ElementTree.TreeBuilder):
    def doctype(self, name: str, pubid: str | None, system: str | None) -> None:
        raise ValueError("it has a DOCTYPE, which JUnit XML does not use")


def _add_tests(results: Results, data: bytes) -> None:
    if data.count(b"<") > limits.SUITE_REPORT_TAGS:  # a tag takes many times its bytes in memory
        raise ValueError(f"it has more than {limits.SUITE_REPORT_TAGS:,} tags")
    root = ElementTree.fromstring(data.lstrip(b" \t\r\n"), ElementTree.XMLParser(target=_NoDoctype()))
    for element in root.iter("testcase"):
        case = TestCase.fromelem(element)
        if not case.name:
            continue
        test = printable(f"{case.classname or ''}::{case.name}")
        claimed = {element.get("status", "").lower(), element.get("result", "").lower()}
        failed = case.is_failure or case.is_error or not claimed.isdisjoint({"fail", "failed", "failure"})
        status = FAILED if failed else SKIPPED if case.is_skipped or claimed & _NOT_RUN else PASSED
        if test in results.tests:
            results.duplicates.add(test)
            status = FAILED
        results.tests[test] = status
