"""A freeze reuses the calibration that `mine` cached. In one process, so that the runs of the suite can be counted."""

import os
import shutil
import time
from dataclasses import replace

import pytest

from fairtrial.core.run_control import SilentProgress
from fairtrial.grading import calibration
from fairtrial.grading.grader import Grader
from fairtrial.mining.command import mine_tasks
from fairtrial.mining.results import MineOptions
from fairtrial.workflows.calibrate import calibrate_all, calibrate_tasks
from fairtrial.workflows.freeze import build_registration
from fairtrial.workflows.project import ExperimentPaths, open_project
from support.history import History
from support.lab import Lab, write_files

ONCE, IN_FULL = 2, 6  # runs, of the reference and the untouched tree


class RecordedProgress(SilentProgress):
    said = ""

    def say(self, text):
        self.said += text


@pytest.fixture(scope="module")
def mined(tmp_path_factory):
    root = tmp_path_factory.mktemp("proofs")
    history, lab = History(root / "shop"), Lab(root / "experiment")
    history.commit("Start", {"shop.py": "", "note.txt": str(root)})
    fix = "if apples < 3:\n    order(apples + 10)\n"
    history.commit("Keep enough apples in stock", {"shop.py": fix, "tests/apple.sh": "grep -q apples shop.py\n"})
    (task,) = mine_tasks(history.root, lab.root / "tasks", MineOptions(limit=1, test_command="sh tests/apple.sh")).kept
    with open_project(ExperimentPaths.from_folder(lab.experiment().root)) as project:
        cache_file = calibration._cache_path(Grader(project.experiment.tasks[0], project.blobs, project.host))
    return task.folder, cache_file, cache_file.read_bytes()


@pytest.fixture
def task(mined):
    """A copy under another name, in another experiment, with the proof as `mine` left it."""
    folder, cache_file, content = mined
    cache_file.write_bytes(content)
    lab = Lab(folder.parents[2] / f"copy-{time.monotonic_ns()}")
    shutil.copytree(folder, lab.root / "tasks/renamed")
    return lab.experiment().root / "tasks/renamed"


@pytest.fixture
def calibrated(task, monkeypatch):
    def calibrated(how=lambda project: calibrate_tasks(project, project.experiment.tasks), spoil=lambda n, run: run):
        runs, progress = [], RecordedProgress()

        def counted(grader, work, real=Grader.run_work):
            runs.append(work.after)
            return spoil(runs.count(work.after), real(grader, work))

        with (
            monkeypatch.context() as patch,
            open_project(ExperimentPaths.from_folder(task.parents[1]), progress) as project,
        ):
            patch.setattr(Grader, "run_work", counted)
            found = how(project)["renamed"]
        assert ("Reused" in progress.said) == (len(runs) == ONCE)
        return len(runs), found

    return calibrated


def test_a_freeze_runs_each_tree_once_and_registers_what_calibrate_finds_in_full(task, calibrated):
    write_files(task, {"instruction.md": "Write `order(apples + 10)` in shop.py.\n"})
    runs, frozen = calibrated(lambda project: build_registration(project, None).calibrations)
    assert runs == ONCE and "instruction-leaks" in [warning.code for warning in frozen.warnings]
    assert calibrated(calibrate_all) == (IN_FULL, frozen)


@pytest.mark.parametrize("change", ["suite", "code", "age", "damage"])
def test_a_cached_calibration_of_anything_else_is_not_used(change, mined, task, calibrated, monkeypatch):
    cache_file = mined[1]
    if change == "suite":
        write_files(task, {"tests/tests/apple.sh": "grep -q order shop.py\n"})
    elif change == "code":
        monkeypatch.setattr(calibration, "code_hash", lambda: "other")
    elif change == "age":
        os.utime(cache_file, (time.time() - 25 * 3600,) * 2)
    else:
        cache_file.write_bytes(b"\xff{")
    runs, found = calibrated()
    assert (runs, found.problems) == (IN_FULL, ())


@pytest.mark.parametrize(("status", "expected"), [("failed", "reference 'careful'"), ("passed", "untouched tree")])
def test_a_run_that_disagrees_with_the_cache_counts_and_fails(status, expected, calibrated):
    runs, found = calibrated(spoil=lambda number, run: as_all(status, run) if number == 1 else run)
    assert runs == IN_FULL and f"{expected} flickers" in found.problems[0]


def test_a_flaky_test_that_calibrate_saw_clears_the_cache(calibrated):
    assert calibrated(calibrate_all, lambda number, run: as_all("failed", run) if number == 3 else run)[1].problems
    assert calibrated()[0] == IN_FULL


def as_all(status, run):
    return replace(run, results=replace(run.results, tests=dict.fromkeys(run.results.tests, status)))
