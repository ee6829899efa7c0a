"""Reports in the shapes that real runners were seen to write, and pytest and Node themselves."""

import shutil
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairtrial.grading import sanitize
from fairtrial.grading.grader import SuiteRun
from fairtrial.grading.results import read_suite_results
from fairtrial.grading.scoring import make_scoring_key, score_run
from fairtrial.mining import suite_program
from fairtrial.model.experiment import Suite
from fairtrial.sandbox.base import ProcessResult
from support.lab import write_files


def case(group, name, *children):
    return f'<testcase classname="{group}" name="{name}">{"".join(f"<{child}/>" for child in children)}</testcase>'


def report(*cases, name="all"):
    return f'<testsuite name="{name}">{"".join(cases)}</testsuite>'


def read(folder, text, **options):
    data = text if isinstance(text, bytes) else text.encode()
    (folder / "report.xml").write_bytes(
        b'<?xml version="1.0" encoding="UTF-8"?>\n<testsuites>' + data + b"</testsuites>"
    )
    return read_suite_results(folder, **options)


def grade(folder, reference, work):
    key = make_scoring_key(Suite(timeout=1), read(folder, reference))
    return score_run(key, SuiteRun(read(folder, work), ProcessResult(0, False, 0.0, b"", b"", False), False, False))


ONE, OTHER = case("shop", "one"), case("shop", "other")
BAD = case("shop", "one", "failure")
# The cases that are reported for the work, the tests that it misses, and its flags. The reference passes both tests.
SHAPES = {
    "Surefire, nextest and Gradle merge a rerun that passed": (
        [case("shop", "one", "flakyFailure"), OTHER],
        {},
        ("flaky-test",),
    ),
    "and one that failed": ([case("shop", "one", "failure", "rerunFailure"), OTHER], {"shop::one": "failed"}, ()),
    "Gradle and gotestsum list each try": ([BAD, OTHER, ONE], {"shop::one": "failed"}, ("flaky-test",)),
    "a rerun repeats tests that had passed": ([BAD, OTHER, BAD, OTHER], {"shop::one": "failed"}, ()),
    "xdist reports a test for each worker that it crashed": (
        [OTHER, case("shop", "one", "error"), case("shop", "one", "error")],
        {"shop::one": "failed"},
        (),
    ),
    **{
        name: ([ONE, OTHER, entry], {"shop::one": "failed", "shop::other": "failed"}, ())
        for name, entry in {
            "Surefire gives a failed @AfterAll no name": case("shop", "", "error"),
            "Gradle calls it executionError": case("shop", "executionError", "failure"),
            "gotestsum gives a failed TestMain no class": case("", "TestMain", "failure"),
        }.items()
    },
    "another class's failure is its own": ([ONE, OTHER, case("mine", "", "error")], {}, ()),
    "gotestsum reports a failed build as TestMain": (
        [case("", "TestMain", "failure")],
        {"shop::one": "absent", "shop::other": "absent"},
        (),
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_reruns_crashes_and_failures_outside_a_test(tmp_path, shape):
    cases, missed, flags = SHAPES[shape]
    found = grade(tmp_path, report(ONE, OTHER), report(*cases, name="shop"))
    assert (found.missed, found.flags) == (missed, flags)


@pytest.mark.parametrize(("group", "name"), [("test", "works"), ("shop.CartTest", "[1] 5"), ("a", "repetition 1 of 2")])
def test_tests_that_node_or_gradle_gives_one_id_count_as_one_that_needs_them_all(tmp_path, group, name):
    passed, failed = case(group, name), case(group, name, "failure")
    assert read(tmp_path, report(passed, passed)).duplicates == set()
    works = [report(passed, passed), report(passed, failed), report(passed)]
    assert [grade(tmp_path, works[0], work).scores()["primary"] for work in works] == [1, 0, 0]


@pytest.mark.parametrize("name", ["one@db", "pays[a@b]@db", "pays(String)[1]", "TestPay/by_card#01", " pays"])
def test_names_are_taken_as_they_are_written(tmp_path, name):
    assert read(tmp_path, report(case("shop", name))).tests == {f"shop::{name}": "passed"}


@pytest.mark.parametrize("odd", [b"\x1b[31m", b"\0", "\uffff".encode(), b"\xff\xfe", b"&#27;", b"&#x0;", b"&#xD800;"])
def test_a_character_that_xml_forbids_costs_no_other_test(tmp_path, odd):
    failed = b'<testcase classname="shop" name="one"><failure message="%s"><![CDATA[%s]]></failure></testcase>'
    found = read(tmp_path, failed % (odd, odd) + case("shop", "é &#38;").encode())
    assert (found.tests, found.unreadable) == ({"shop::one": "failed", "shop::é &": "passed"}, [])


@given(st.binary(max_size=40).map(lambda data: data.translate(None, b'<>&"')))
def test_no_message_hides_a_failure_or_a_pass(tmp_path_factory, message):
    failed = b'<testcase classname="shop" name="one"><failure message="%s">%s</failure></testcase>' % (message, message)
    found = read(tmp_path_factory.mktemp("report"), failed + OTHER.encode())
    assert found.tests == {"shop::one": "failed", "shop::other": "passed"}


@pytest.mark.parametrize("text", ['<!DOCTYPE a [<!ENTITY b "c">]><a>\x1b</a>', f"<testsuite>\x1b{ONE}"])
def test_a_report_that_is_cut_short_or_has_a_doctype_stays_unreadable(tmp_path, text):
    (tmp_path / "report.xml").write_text(text)
    found = read_suite_results(tmp_path)
    assert (found.tests, len(found.unreadable)) == ({}, 1)


def test_the_first_releases_reading_can_be_repeated_to_verify_its_records(tmp_path):
    assert read(tmp_path, report(ONE, ONE), as_first_released=True).tests == {"shop::one": "failed"}
    assert read(tmp_path, report(ONE, "\x1b"), as_first_released=True).unreadable


NODE_TESTS = """
    const {describe, it} = require('node:test'), {check} = require(process.cwd() + '/work.js')
    for (const name of ['cart', 'till']) describe(name, () => it('works', () => {}))
    it('checks', () => check())
"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")
def test_a_coloured_message_in_nodes_own_report_costs_only_its_test(lab):
    command = "node --test --test-reporter=junit $FAIRTRIAL_TESTS/a.test.js > $FAIRTRIAL_RESULTS/node.xml"
    files = {
        "instruction.md": "Fix check.",
        "task.toml": f"programs = ['node']\nsuite.command = '{command}'\n",
        "tests/a.test.js": NODE_TESTS,
        "references/careful/work.js": "exports.check = () => {}\n",
    }
    write_files(lab.root / "tasks/node", files)
    lab.write({"work/work.js": "exports.check = () => { throw new Error('\\x1b[31mno\\0') }\n"})
    found = lab.json("grade", "tasks/node", "work")
    assert (found["tests"], found["flags"]) == ({"test::checks": "failed", "test::works": "passed"}, [])


SUBTESTS = """
    import unittest
    import pytest
    import work

    def check(n, skip):
        if n == 0:
            skip("not on this platform")
        assert work.double(n) == 2 * n

    def test_fixture(subtests):
        for n in (0, 1, 2):
            with subtests.test(n=n):
                check(n, pytest.skip)

    class TestCase(unittest.TestCase):
        def test_method(self):
            for n in (0, 1, 2):
                with self.subTest(n=n):
                    check(n, self.skipTest)

    def test_optional(subtests):
        with subtests.test():
            if not hasattr(work, "extra"):
                pytest.skip("it has no extra")
"""


@pytest.mark.parametrize(
    ("body", "statuses"),
    [
        ("return n + n", "passed passed skipped"),
        pytest.param("return 2", "failed failed skipped", marks=pytest.mark.slow),
        pytest.param(
            "import unittest\n    if n == 1: return 2\n    raise unittest.SkipTest",
            "skipped skipped skipped",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_subtest_that_the_suite_skips_costs_nothing_but_one_that_the_work_skips_does(lab, body, statuses):
    files = {"instruction.md": "Write double.", "tests/test_it.py": SUBTESTS}
    write_files(lab.root / "tasks/sub", files | {"references/good/work.py": "extra = double = lambda n: 2 * n\n"})
    lab.write({"work/work.py": f"def double(n):\n    {body}\n".encode()})
    found = lab.json("grade", "tasks/sub", "work")["tests"]
    names = ["test_it::test_fixture", "test_it.TestCase::test_method", "test_it::test_optional"]
    assert [found[name] for name in names] == statuses.split()


def test_pytest_does_not_import_the_modules_that_a_tree_may_have(tmp_path):
    write_files(tmp_path, {f"{name}.py": "import os; os._exit(9)\n" for name in sanitize.MODULES_UNUSED_BY_PYTEST})
    write_files(tmp_path, {"test_a.py": "import unittest.mock\n\ndef test_a(tmp_path, capfd):\n    assert 1 == 2\n"})
    command = [sys.executable, "-m", "pytest", "--junitxml=junit.xml", "--doctest-glob=*.txt"]
    subprocess.run(command, cwd=tmp_path, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}, capture_output=True, check=False)
    assert read_suite_results(tmp_path).tests == {"test_a::test_a": "failed"}


def test_a_mined_suite_reads_skipped_subtests_in_the_same_way(tmp_path):
    work = "import unittest\ndef double(n):\n    if n == 2 and not hasattr(double, 'asked'):\n"
    work += "        double.asked = True\n        raise unittest.SkipTest\n    return 2 * n\n"
    write_files(tmp_path, {"tree/work.py": work, "tree/test_it.py": SUBTESTS, "tests/test_it.py": SUBTESTS})
    env = {"FAIRTRIAL_TESTS": str(tmp_path / "tests"), "FAIRTRIAL_RESULTS": str(tmp_path), "TMPDIR": str(tmp_path)}
    command = [sys.executable, suite_program.__file__, "pytest", "test_it.py"]
    env |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONSAFEPATH": "1"}
    subprocess.run(command, cwd=tmp_path / "tree", env=env, capture_output=True, check=False)
    assert list(read_suite_results(tmp_path).tests.values()) == ["skipped", "passed", "skipped"]


@pytest.mark.parametrize(
    ("rest", "status"),
    [
        ("><system-out>FAILED</system-out></testcase>", "passed"),
        ("><error/></testcase>", "failed"),
        ("><skipped/></testcase>", "skipped"),
        (' status="notrun"/>', "skipped"),
        ('><failure/></testcase><testcase classname="a b" name="c d"/>', "failed"),
    ],
)
def test_a_status_comes_from_the_structure_of_the_report(tmp_path, rest, status):
    (tmp_path / "a.xml").write_text(f'<testsuite><testcase classname="a b" name="c d"{rest}</testsuite>')
    assert read_suite_results(tmp_path).tests == {"a b::c d": status}
