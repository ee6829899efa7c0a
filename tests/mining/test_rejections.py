"""What `mine` says while it works, and what it keeps of a commit that it rejects."""

import pytest

from fairtrial.grading.grader import Grader
from fairtrial.mining.command import mine_tasks
from fairtrial.mining.diagnosis import find_error_line
from fairtrial.mining.results import MineOptions
from support.mining import SHELL, add_to_stock, mine, shell_project


def test_each_step_is_shown_and_a_rejection_names_its_cause_and_keeps_its_output(lab, tmp_path):
    history = shell_project(tmp_path / "shop", ())
    broken = "echo \"ImportError: cannot import name 'Till' from 'tills'\" >&2; exit 1\n"
    commit = history.commit("Open a second till", {"till.txt": "2\n", "tests/till.sh": broken})
    idle = history.commit("Tidy the shelves", {"shelf.txt": "tidy\n", "tests/till.sh": None, "tests/more.sh": "true\n"})
    done = lab.cli("mine", history.root, "--out", "tasks", "--test-command", SHELL, code=1)
    assert f"{commit[:8]} (Open a second till): running its tests without the fix." in done.stderr
    again = lab.cli("mine", history.root, "--out", "tasks", "--test-command", SHELL, code=1).stderr
    assert commit[:8] in again and idle[:8] not in again  # what is installed may have changed meanwhile
    found = {each["commit"]: each for each in mine(lab, history, "--test-command", SHELL, code=1)["rejected"]}
    assert found[idle]["reason"].endswith("they pass without the fix too")
    assert found[commit]["reason"].endswith("even with the fix: ImportError: cannot import name 'Till' from 'tills'")
    assert "cannot import name" in (lab.root / "tasks" / found[commit]["log"]).read_text()
    assert found[commit]["log"] in (lab.root / "tasks/REVIEW.md").read_text()


@pytest.mark.parametrize(("slow_run", "reason"), [(1, "time out"), (2, "hang without the fix")])
def test_a_commit_that_timed_out_is_tried_again(tmp_path, monkeypatch, slow_run, reason):
    history, runs = shell_project(tmp_path / "shop", ["apple"]), []
    history.commit("Tidy the shelves", {"shelf.txt": "tidy\n", "tests/more.sh": "true\n"})

    def run_on_a_busy_machine(grader, work, real=Grader.run_work):
        if "tests/apple.sh" in grader.tests and "tests/more.sh" not in grader.tests:
            runs.append(work)
            if len(runs) == slow_run:
                slow = grader.task.suite.replace(command="sleep 60", timeout=0.1)
                grader = Grader(grader.task.replace(suite=slow), grader.blobs, grader.host)
        return real(grader, work)

    monkeypatch.setattr(Grader, "run_work", run_on_a_busy_machine)
    first, second = (mine_tasks(history.root, tmp_path / "tasks", MineOptions(test_command=SHELL)) for _ in range(2))
    assert not first.kept and reason in first.rejected[1].reason
    assert len(second.kept) == 1 and not any(each.log for each in second.rejected if "apple" in each.subject)


def test_a_steady_suite_is_run_twice_on_each_tree(tmp_path, monkeypatch):
    history, runs = shell_project(tmp_path / "shop", ()), []
    add_to_stock(history, "apple")
    monkeypatch.setattr(Grader, "run_work", lambda *given, real=Grader.run_work: runs.append(1) or real(*given))
    assert len(mine_tasks(history.root, tmp_path / "tasks", MineOptions(test_command=SHELL)).kept) == 1
    assert len(runs) == 4


@pytest.mark.parametrize(
    ("output", "line"),
    [
        (
            "E   assert 1 == 2\nE   ModuleNotFoundError: No module named 'a'\n",
            "ModuleNotFoundError: No module named 'a'",
        ),
        ("AssertionError: no\n\x1b[31mTypeError: x is not a function\x1b[0m", "TypeError: x is not a function"),
        ("error[E0425]: cannot find `a`\nerror: could not compile `b`", "error[E0425]: cannot find `a`"),
        ("# shop\n./a_test.go:3:9: undefined: Two\n", "./a_test.go:3:9: undefined: Two"),
        ("[INFO] Building\n[ERROR] Failed to execute goal\n", "Failed to execute goal"),
        ("Caused by:\nfailed to resolve address for a.test\n", "failed to resolve address for a.test"),
        ("sh: 1: mocha: not found\n", "mocha: not found"),
        ("12 passed in 0.1s\n" + "x" * 200_000, ""),
    ],
    ids=range(8),
)
def test_the_line_that_says_most_is_quoted(output, line):
    assert find_error_line(output) == line
