"""The checks that `mine --checks` gives a task."""

from dataclasses import replace

import pytest

from fairtrial.mining import miner, project_checks
from fairtrial.mining.change import is_changelog_path
from fairtrial.mining.command import mine_tasks
from fairtrial.mining.project_checks import NEEDS_A_CHANGE
from fairtrial.mining.results import MineOptions
from fairtrial.mining.toolchains.recipe import ProjectCommand
from support.commit_change import change_of
from support.lab import write_files
from support.mining import SHELL, keys_of, shell_project

COMMANDS = (
    ProjectCommand("lint", "grep -q apple stock.txt"),
    ProjectCommand("lint", "! grep -r TODO stock.txt tests"),
    ProjectCommand("lint", "true"),
    ProjectCommand("format", "! grep apple stock.txt"),
    ProjectCommand("types", "tsc-is-missing"),
)


def test_only_what_the_start_and_the_fix_both_pass_is_checked_and_sloppy_work_fails_it(lab, tmp_path, monkeypatch):
    def with_commands(*given, real=miner.find_recipes):
        return [replace(recipe, project_commands=COMMANDS) for recipe in real(*given)]

    monkeypatch.setattr(miner, "find_recipes", with_commands)
    history = shell_project(tmp_path / "shop", ())
    fix = {"stock.txt": "salt\napple\n", "tests/apple.sh": "grep -q apple stock.txt\n"}
    history.commit("Keep apples in stock", fix | {".changeset/red-fox.md": "Apples are stocked.\n"})
    options = MineOptions(test_command=SHELL, check_rules={"lint": "Leave no TODO."})
    (task,) = mine_tasks(history.root, lab.root / "tasks", options).kept
    checks = keys_of(lab, {"name": task.name})["checks"]
    assert list(checks) == ["lint", "adds-a-test", "updates-changelog"]
    assert checks["lint"] == {"rule": "Leave no TODO.", "command": NEEDS_A_CHANGE + COMMANDS[1].command}
    text = (task.folder / "task.toml").read_text()
    assert "fails on the real fix" in text and "fails on the starting tree: tsc-is-missing: " in text

    def failed(files):
        work = tmp_path / f"work{len(files)}"
        write_files(work, {"tests/salt.sh": history.read("tests/salt.sh")} | files)
        tests = lab.json("grade", task.folder, work)["tests"]
        return {test.removeprefix("check::") for test, status in tests.items() if status != "passed"}

    assert failed(fix | {".changeset/own-name.md": "Apples.\n"}) == set()
    assert failed({"stock.txt": fix["stock.txt"]}) == {"adds-a-test", "updates-changelog"}
    # The hidden test of that name must not hide what the agent wrote there.
    assert failed(fix | {"tests/apple.sh": "true # TODO\n"}) == {"lint", "updates-changelog"}


@pytest.mark.parametrize(
    "path", ["CHANGES.rst", "History.md", "pkg/CHANGELOG", "changelog.d/12.fix.md", "docs/news.md"]
)
def test_a_changelog_is_known_by_its_name(path):
    assert is_changelog_path(path)


@pytest.mark.parametrize("path", ["src/history.py", "src/changes/diff.ts", "tests/data/CHANGELOG.md", "README.md"])
def test_other_files_are_no_changelog(path):
    assert not is_changelog_path(path)


@pytest.mark.parametrize(
    ("makefile", "commands"),
    [
        ("lint:\r\n\t! grep -r print src\r\ntypecheck: ## types\n\tcheck\n", ["make lint", "make typecheck"]),
        ("lint:\n\ttidy --fix .\nfmt-check:\n\tblack .\n", []),
        ("lint: format\n\ttidy .\nformat-check:\n\tblack --check .\n", ["make format-check"]),
    ],
)
def test_a_makefiles_target_is_a_candidate_unless_it_may_rewrite_files(tmp_path, makefile, commands):
    found = project_checks._list_make_targets(change_of(tmp_path, {"Makefile": makefile}))
    assert [each.command for each in found] == commands
