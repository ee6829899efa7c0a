"""What git can do to an experiment on its way to somebody else."""

import os
import subprocess

import pytest

from fairtrial.scaffold.templates import copy_template, list_template_names
from support.lab import Lab


def git(folder, *arguments, check=True):
    command = ["git", "-c", "user.name=T", "-c", "user.email=t@example.invalid", *map(str, arguments)]
    env = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
    return subprocess.run(command, cwd=folder, env=env, check=check, capture_output=True)


def commit(folder):
    git(folder, "init", "-b", "main")
    git(folder, "add", "--all")
    git(folder, "commit", "-m", "Experiment")


def clone(folder, tmp_path, autocrlf):
    other = Lab(tmp_path / f"clone-{autocrlf}")
    git(folder, "clone", "-c", f"core.autocrlf={autocrlf}", ".", other.root)
    return other


def test_converted_line_endings_are_one_problem_whose_remedy_works(copy, tmp_path):
    commit(copy.root)
    converted = clone(copy.root, tmp_path, "true")
    converted.write({"tasks/first/instruction.md": b"Something else.\r\n"})
    edit, endings = converted.json("verify", code=1)["problems"]
    assert edit.startswith("tasks/first/instruction.md, beside the record")
    assert "line endings" in endings
    assert "git clone -c core.autocrlf=false" in endings
    assert clone(copy.root, tmp_path, "false").json("verify")["ok"]


def test_a_run_in_a_converted_clone_is_not_told_to_amend(copy, tmp_path):
    commit(copy.root)
    stderr = clone(copy.root, tmp_path, "true").cli("run", code=1).stderr
    assert "line endings" in stderr
    assert "fairtrial amend" not in stderr


def test_a_record_that_lost_its_attributes_names_line_endings_too(copy, tmp_path):
    (copy.record / ".gitattributes").unlink()
    commit(copy.record)
    problems = clone(copy.record, tmp_path, "true").json("verify", code=1)["problems"]
    assert "line endings" in problems[0]


@pytest.mark.parametrize("template", list_template_names())
def test_git_leaves_every_template_as_it_is(template, tmp_path):
    copy_template(template, folder := tmp_path / "made")
    commit(folder)
    converted = clone(folder, tmp_path, "true").root
    files = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts]
    assert files
    assert [path for path in files if (converted / path).read_bytes() != (folder / path).read_bytes()] == []


@pytest.mark.slow
def test_a_ledger_with_merge_conflicts_is_named_and_the_remedy_works(lab):
    lab.experiment().cli("freeze")
    commit(lab.root)
    git(lab.root, "branch", "other")
    for branch, trials in (("other", 2), ("main", 1)):
        git(lab.root, "checkout", branch)
        lab.run("--trials", trials, code=3)
        commit(lab.root)
    assert git(lab.root, "merge", "other", check=False).returncode == 1
    assert "merge conflict" in lab.cli("run", code=1).stderr
    (problem,) = lab.json("verify", code=1)["problems"]
    assert "git restore --source=HEAD --staged --worktree ." in problem
    git(lab.record, "restore", "--source=HEAD", "--staged", "--worktree", ".")
    assert lab.json("verify")["ok"]
