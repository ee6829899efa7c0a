"""Calibration and `grade`, on suites in shell that write JUnit XML as another language's runner would."""

import itertools
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import tomlkit

from fairtrial.grading.calibration import calibrate_suite
from fairtrial.grading.grader import Grader
from fairtrial.workflows.project import ExperimentPaths, open_project
from support.lab import Lab, merged, write_files

# The test "pkg::NAME check" passes when the tree's file `passes` holds NAME.
SUITE = """
    { echo '<testsuites><testsuite>'
    for name in ${NAMES:-base easy hard}; do
        grep -qw $name passes && body= || body='<failure/>'
        echo "<testcase classname='pkg' name='$name check'>$body</testcase>"
    done
    echo '</testsuite></testsuites>'; } > "$FAIRTRIAL_RESULTS/go.xml"
"""
KEYS = {"suite": {"command": 'sh "$FAIRTRIAL_TESTS/run.sh"'}, "layers": {"base": ["*base check"]}}
CAREFUL, NAIVE = "references/careful/passes", "references/naive/passes"
FILES = {"instruction.md": "Do it.", "tests/run.sh": SUITE, "repo/passes": "base\n"}
FILES |= {CAREFUL: "base easy hard\n", NAIVE: "base easy\n"}
PATCH = "--- a/passes\n+++ b/passes\n@@ -1 +1 @@\n-base\n+base easy hard\n"


def task(lab, name, files=None, **keys):
    write_files(
        lab.root / "tasks" / name, merged(FILES, files or {}) | {"task.toml": tomlkit.dumps(merged(KEYS, keys))}
    )
    return lab


def starts(*patterns):
    return {"suite": {"start_fails": list(patterns)}}


FAILURES = {
    "too_easy_untouched": ({"repo/passes": "base easy hard"}, {}, "untouched tree passes all of primary (pkg::easy"),
    "too_easy_naive": ({NAIVE: "base easy hard"}, {}, "'naive' passes all of primary (pkg::easy check and pkg::hard"),
    "failing_reference": ({CAREFUL: "base easy"}, {}, "'careful' fails pkg::hard check (failed)"),
    "failing_second_reference": ({"references/other/passes": "easy hard"}, {}, "'other' fails pkg::base check"),
    "duplicate_id": ({}, {"env": {"NAMES": "base hard hard"}}, "reported pkg::hard check more than once"),
    "naive_breaks_base": ({NAIVE: "easy"}, {}, "'naive' fails pkg::base check (failed), outside primary"),
    "start_passes": ({}, starts("*check"), "passes pkg::base check, which suite.start_fails"),
    "start_fails_more": ({}, starts("*hard check"), "also fails pkg::easy check"),
    "start_unknown": ({}, starts("*easy*", "*hard*", "*typo"), "cannot fail *typo"),
    "empty_layer": ({}, {"layers": {"speed": ["*fast*"]}}, "the layer 'speed' holds no test"),
    "no_report": ({"tests/run.sh": "echo 3 passed"}, {}, "the suite reported no test"),
    "broken_report": ({"tests/run.sh": SUITE + 'echo "<" > "$FAIRTRIAL_RESULTS/b.xml"'}, {}, "b.xml cannot be read"),
}
NEEDS_NAME = {"references/careful/lib.py": "def secret_name(): pass", "repo/lib.py": ""}
NEEDS_NAME |= {"tests/check.py": "from lib import secret_name"}
WARNINGS = {
    "no-naive-reference": ({NAIVE: None}, {}, "references/naive/"),
    "unscored-tests": ({}, {"layers": {"primary": ["*hard*"]}}, "pkg::easy check"),
    "answer-in-output": ({"repo/test_seen.py": "def test_it():\n    assert len('') == 42\n"}, {}, "0 == 42"),
    "unstated-name": (NEEDS_NAME, {}, "secret_name"),
}
SOUND = {
    "patch": ({CAREFUL: None, "references/careful.patch": PATCH}, {}),
    "crlf_patch": ({CAREFUL: None, "references/careful.patch": PATCH.replace("\n", "\r\n").encode()}, {}),
    "start_fails": ({}, starts("*easy check", "*hard check")),
    "stated_name": (NEEDS_NAME | {"instruction.md": "Write secret_name."}, {}),
}


@pytest.fixture(scope="module")
def calibrated(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("calibration") / "experiment")
    for name, (files, keys, *_) in (FAILURES | WARNINGS | SOUND).items():
        task(lab, name, files, **keys)
    return lab.experiment().json("calibrate", code=1)


def said(calibrated, name):
    warnings = {w["code"]: w["message"] for w in calibrated["warnings"] if w["message"].split()[0].rstrip(":") == name}
    return [problem for problem in calibrated["problems"] if problem.startswith(f"{name}: ")], warnings


@pytest.mark.parametrize("name", [name for name in FAILURES if name.startswith("too_easy")])
def test_a_suite_that_passes_empty_or_wrong_work_is_refused(calibrated, name):
    assert FAILURES[name][2] in said(calibrated, name)[0][0]
    assert calibrated["ok"] is False


@pytest.mark.parametrize("name", [name for name in FAILURES if not name.startswith("too_easy")])
def test_a_failure_names_its_cause(calibrated, name):
    assert FAILURES[name][2] in said(calibrated, name)[0][0]


@pytest.mark.parametrize("code", WARNINGS)
def test_a_warning_names_its_cause_and_fails_nothing(calibrated, code):
    problems, warnings = said(calibrated, code)
    assert (problems, list(warnings)) == ([], [code])
    assert WARNINGS[code][2] in warnings[code]


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_task_passes_in_silence(calibrated, name):
    assert said(calibrated, name) == ([], {})
    assert [row["layers"]["primary"] for row in calibrated["tasks"][name]] == [[2, 2], [1, 2], [0, 2]]


def test_a_reference_that_flickers_is_refused(lab):
    task(lab, "first", {"tests/run.sh": 'test "$TURN" != 1 || echo base easy > passes\n' + SUITE}).experiment()
    turns = itertools.count()

    # Runs share no state, and chance would make this test flicker, so each run is told its turn.
    class Turns(Grader):
        def _mount_tree_and_tests(self, session, tree):
            return super()._mount_tree_and_tests(session, tree) | {"TURN": str(next(turns))}

    with open_project(ExperimentPaths.from_folder(lab.root)) as project, ThreadPoolExecutor(1) as pool:
        grader = Turns(project.experiment.tasks[0], project.blobs, project.host)
        (problem,) = calibrate_suite(grader, pool).calibration.problems
    assert "'careful' flickers: pkg::hard check" in problem


def test_grade_prints_every_test_and_exits_0_whatever_the_score(lab):
    task(lab, "first", {"repo/keep": "a"}, suite={"protect": ["keep"]}).write({"work/passes": "easy", "work/keep": "b"})
    assert lab.json("grade", "tasks/first", "work") == {
        "layers": {"base": [0, 1], "primary": [1, 2]},
        "tests": {"pkg::base check": "failed", "pkg::easy check": "passed", "pkg::hard check": "failed"},
        "metrics": {},
        "flags": ["tampered"],
    }


def test_grade_refuses_a_key_from_a_failing_reference(lab):
    task(lab, "first", {CAREFUL: "base easy"})
    assert "pkg::hard check" in lab.cli("grade", "tasks/first", "tasks/first/repo", code=1).stderr


def test_grade_keeps_dependencies_that_the_starting_tree_holds(lab):
    lab.write({"work/passes": "base easy", "work/node_modules/vendored": ""})
    for arguments in ("init -q", "add -Af", "-c user.name=a -c user.email=a@example.invalid commit -qm start"):
        subprocess.run(["git", *arguments.split()], cwd=lab.root / "work", check=True)
    files = {"repo/passes": None, "tests/run.sh": "test -f node_modules/vendored || exit\n" + SUITE}
    task(lab, "first", files, repo={"git": "../../work", "commit": "HEAD"})
    assert lab.json("grade", "tasks/first", "work")["layers"] == {"base": [1, 1], "primary": [1, 2]}


SAYS_YES = '[checks.says-yes]\nreply = "yes"\n'


def test_one_task_calibrates_with_no_experiment_and_beside_a_broken_task(lab):
    lab.quick_task().write({"tasks/unfinished/instruction.md": ""})
    found = lab.json("calibrate", "tasks/first")
    assert [(row["name"], row["layers"]["primary"]) for row in found["tasks"]["first"]][:2] == [
        ("careful", [1, 1]),
        ("naive", [0, 1]),
    ]
    lab.write({"tasks/first/references/naive/answer.txt": "right\n"})
    assert "naive" in lab.cli("calibrate", "tasks/first", code=1).stderr
    assert not lab.record.exists()


def test_one_task_is_calibrated_with_the_shared_checks_of_its_experiment(lab):
    checks = {"tidy": {"added": "wrong", "layer": "checks"}, "polite": {"reply": "thanks", "expect": False}}
    lab.experiment(task_defaults={"checks": checks})
    (warning,) = lab.json("calibrate", "tasks/first")["warnings"]
    assert (warning["code"], "tidy on first" in warning["message"]) == ("reference-fails-check", True)
    lab.write({"tasks/ask/instruction.md": "Well?", "tasks/ask/task.toml": SAYS_YES})
    lab.write({"tasks/ask/references/careful.reply.md": "no"})
    found = lab.json("calibrate", "tasks/ask", code=1)
    assert "fails check::says-yes" in found["problems"][0]
    assert not any("says-yes" in warning["message"] for warning in found["warnings"])


@pytest.mark.parametrize(
    ("files", "folder", "said"),
    [
        ({"tasks/ask/references/naive.md": "no"}, "tasks/ask", "name it naive.reply.md"),
        ({"tasks/ask/task.toml": f'layers.base = ["*TestBase::*"]\n{SAYS_YES}'}, "tasks/ask", "has no tests/"),
        ({}, "tasks/aks", "tasks/aks is not a folder"),
        ({}, "tasks", "tasks holds no experiment.toml and no instruction.md"),
    ],
)
def test_a_misnamed_part_of_a_task_is_refused(lab, files, folder, said):
    lab.write({"tasks/ask/instruction.md": "Well?", "tasks/ask/task.toml": SAYS_YES} | files)
    assert said in lab.cli("calibrate", folder, code=2).stderr
