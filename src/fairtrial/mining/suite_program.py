"""The steps of a mined task's suite command. Written by `fairtrial mine`; it needs only the standard library.

clear PATTERN...   remove the files that match, unless the hidden tests hold them
pytest ARGUMENT... run pytest, which is imported before the tree can stand in for it
go                 turn `go test -json`, on standard input, into JUnit XML
jest               the same for the JSON that Jest or Vitest wrote to $TMPDIR/report.json
junit              the same for $TMPDIR/tests.jsonl: a [group, name, "passed", "failure" or "skipped"] a line
status CODE        if no report was written, make one test of an exit status
"""

from __future__ import annotations

import gc
import json
import os
import re
import sys
import traceback
from fnmatch import fnmatchcase
from types import ModuleType
from typing import Any
from xml.etree import ElementTree

_STATUSES_WORST_FIRST = ("failure", "skipped", "passed")


def remove_matching_files(*patterns: str) -> None:
    """Delete the files that match a pattern, unless the hidden tests hold them."""
    for folder, subfolders, names in os.walk("."):
        subfolders[:] = [name for name in subfolders if name not in ("node_modules", ".venv")]
        for name in (*names, *subfolders):
            path = f"{folder}/{name}"
            matches = any(fnmatchcase(path if "/" in pattern else name, pattern) for pattern in patterns)
            is_hidden = os.path.lexists(os.path.join(os.environ["FAIRTRIAL_TESTS"], path))
            if matches and not is_hidden and (name in names or os.path.islink(path)):
                os.unlink(path)


def run_pytest(*arguments: str) -> None:
    """Run pytest with a JUnit report. It is imported first, so that the graded tree cannot replace it."""
    gc.disable()  # until the tests are collected
    import pytest

    notes = os.path.join(sys.prefix, "setup-notes.txt")
    if os.path.isfile(notes):
        with open(notes, encoding="utf-8", errors="replace") as file:
            print(*sorted(set(file)), sep="", flush=True)
    roots = [os.path.abspath(name) for name in ("src", "lib") if not os.path.exists(f"{name}/__init__.py")]
    sys.path[:0] = roots = [root for root in (*roots, os.getcwd()) if os.path.isdir(root)]
    os.environ["PYTHONPATH"] = os.pathsep.join(roots)
    report = f"--junitxml={os.environ['FAIRTRIAL_RESULTS']}/junit.xml"
    options = ["-q", "--tb=short", "--continue-on-collection-errors", "-o", f"cache_dir={os.environ['TMPDIR']}/pytest"]
    options += ["-p", "no:randomly", "-p", "no:sugar"]  # every run has the same order, and plain output
    plugins = [_make_subtest_plugin(pytest), _GarbageCollectionPlugin()]
    sys.exit(pytest.main([*options, "--rootdir=.", report, *arguments], plugins=plugins))


class _GarbageCollectionPlugin:
    """A pytest plugin that spares the garbage collector all that was loaded before the first test, to save time."""

    def pytest_collection_finish(self) -> None:
        gc.freeze()
        gc.enable()


def _make_subtest_plugin(pytest: Any) -> object:
    """Return a pytest plugin that passes a test in which the suite itself skipped only some subtests.

    pytest reports a whole test as skipped if one subtest is. That stands if the graded code skipped it, or none passed.
    """
    passed, skips, tree = set(), {}, os.getcwd() + "/"

    def is_work(file: str) -> bool:
        hidden = os.path.join(os.environ["FAIRTRIAL_TESTS"], file[len(tree) :])
        return file.startswith(tree) and "-packages/" not in file and not os.path.exists(hidden)

    def suite_skipped() -> bool:
        error, files = sys.exc_info()[1], []  # a subtest is reported while its exception is being handled
        for _ in range(10):
            if error:
                files += [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
                error = error.__context__
        return bool(files) and not any(map(is_work, files))

    def log(report: Any) -> None:
        test, is_subtest = report.nodeid, hasattr(report, "context")
        if is_subtest and report.passed:
            passed.add(test)
        elif is_subtest and report.skipped and not hasattr(report, "wasxfail") and suite_skipped():
            skips[test] = report.longrepr
            report.outcome, report.longrepr = "passed", None
        elif report.when == "call" and report.passed and test in skips and test not in passed:
            report.outcome, report.longrepr = "skipped", skips[test]

    plugin = ModuleType("subtest_skips")
    vars(plugin)["pytest_runtest_logreport"] = pytest.hookimpl(tryfirst=True)(log)
    return plugin


def convert_go_report() -> None:
    """Convert the output of `go test -json`, on standard input, to JUnit XML."""
    found = {}
    for line in sys.stdin.buffer:
        try:
            event = json.loads(line)
            action, test = event["Action"], event.get("Test")
        except (ValueError, TypeError, KeyError):
            sys.stdout.buffer.write(line)  # the compiler's
            continue
        sys.stdout.buffer.write(event.get("Output", "").encode(errors="replace"))
        if test and action in ("run", "pass", "fail", "skip"):  # one that starts and never ends has failed
            found[event["Package"], test] = {"pass": "passed", "skip": "skipped"}.get(action, "failure")
    _write_junit_xml([(*test, status) for test, status in found.items()])


def convert_jest_report() -> None:
    """Convert the JSON report of Jest or Vitest to JUnit XML."""
    try:
        with open(os.path.join(os.environ["TMPDIR"], "report.json"), "rb") as file:
            report = json.load(file)
    except OSError:
        return  # the runner has said why
    found = []
    for suite in report["testResults"]:
        path = os.path.relpath(os.path.realpath(suite["name"]))
        if not os.path.exists(os.path.join(os.environ["FAIRTRIAL_TESTS"], path)):
            continue  # Vitest also runs files whose names merely hold a chosen one's
        print(suite.get("message") or "", end="")
        for test in suite["assertionResults"]:
            name = " > ".join(filter(None, [*test["ancestorTitles"], test["title"]]))
            found.append((path, name, {"passed": "passed", "failed": "failure"}.get(test["status"], "skipped")))
            if test["status"] == "failed":
                print(f"FAILED {path}::{name}", *(test.get("failureMessages") or ()), sep="\n")
    _write_junit_xml(found)


def convert_listed_results() -> None:
    """Convert the results that another helper listed in $TMPDIR/tests.jsonl to JUnit XML."""
    try:
        with open(os.path.join(os.environ["TMPDIR"], "tests.jsonl"), "rb") as file:
            _write_junit_xml([tuple(json.loads(line)) for line in file if line.endswith(b"\n")])
    except FileNotFoundError:
        return  # the runner has said why


def report_exit_status(code: str) -> None:
    """If the command wrote no JUnit report, write one with a single test that passes if `code` is 0."""
    if not any(name.endswith(".xml") for _, _, names in os.walk(os.environ["FAIRTRIAL_RESULTS"]) for name in names):
        _write_junit_xml([("command", "exit status", "passed" if code == "0" else "failure")])


def _write_junit_xml(found: list[tuple[str, str, str]]) -> None:
    """Write (group, name, status) results as JUnit XML. Tests that share a name are one, with the worst status."""
    worst: dict[tuple[str, str], str] = {}
    for group, name, result in found:
        test = (_escape_for_xml(group), _escape_for_xml(name))
        worst[test] = min(result, worst.get(test, result), key=_STATUSES_WORST_FIRST.index)
    suite = ElementTree.Element("testsuite")
    for (group, name), result in worst.items():
        case = ElementTree.SubElement(suite, "testcase", classname=group, name=name)
        if result != "passed":
            ElementTree.SubElement(case, result)
    ElementTree.ElementTree(suite).write(os.path.join(os.environ["FAIRTRIAL_RESULTS"], "junit.xml"), "utf-8")


def _escape_for_xml(text: str) -> str:
    return re.sub("[\x00-\x1f\ud800-\udfff\ufffe\uffff]", lambda match: ascii(match[0])[1:-1], text)


if __name__ == "__main__":
    steps = {
        "clear": remove_matching_files,
        "pytest": run_pytest,
        "go": convert_go_report,
        "jest": convert_jest_report,
        "junit": convert_listed_results,
        "status": report_exit_status,
    }
    steps[sys.argv[1]](*sys.argv[2:])  # type: ignore[operator]
