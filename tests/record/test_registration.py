"""The frozen design, amendments to it, and the record's life in git."""

import copy
import hashlib
import shutil
import subprocess

import pytest

from support.lab import FAIL, SOLVE, Lab, findings, scores, write_files


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("finished") / "experiment").quick_task().quick_task("second")
    lab.experiment({"plain": FAIL, "treated": f"{SOLVE}; printf 'a\\r\\nb\\n' | tee mixed.txt; pwd"})
    lab.result = lab.run()
    return lab


@pytest.fixture
def lab(finished, lab):
    shutil.copytree(finished.root, lab.root, dirs_exist_ok=True)
    lab.config = copy.deepcopy(finished.config)
    return lab


def test_the_preregistration_states_the_design(finished):
    text = (finished.record / "PREREGISTRATION.md").read_text()
    checksum = hashlib.sha256((finished.root / "experiment.toml").read_bytes()).hexdigest()
    wanted = ["Does it help?", "The control is plain", "echo wrong", "second", "careful", "naive", "Alpha: 0.05"]
    assert [part for part in [*wanted, "8 trials in 4 blocks", "seed 1", checksum] if part not in text] == []


def test_a_changed_task_is_refused_until_amended_and_then_run_again(lab):
    lab.write({"tasks/second/instruction.md": "Another question.\n", "tasks/second/repo/new.txt": "new"})
    said = lab.cli("run", code=1).stderr
    assert "tasks/second/instruction.md" in said
    assert "tasks/second/repo/new.txt" in said
    amendment = lab.json("amend", "--reason", "Clearer wording.")
    touched = [f"second.{repeat}.{arm}" for repeat in (1, 2) for arm in ("plain", "treated")]
    assert sorted(amendment["set_aside"]) == touched
    result = lab.run()
    assert sorted(start["trial"] for start in lab.ledger("start")[8:]) == touched
    assert lab.evidence(touched[0], "1-main.prompt.txt", attempt=2) == "Another question.\n"
    assert lab.evidence(touched[0], "1-main.prompt.txt").startswith("Write the answer")
    assert [(a["reason"], a["after_data"]) for a in result["amendments"]] == [("Clearer wording.", True)]
    assert "post-hoc" not in findings(result)
    assert "Clearer wording." in (lab.record / "PREREGISTRATION.md").read_text()


def test_a_changed_arm_keeps_none_of_its_old_scores(lab):
    lab.change(arms={"treated": {"command": "touch other"}})
    assert len(lab.json("amend", "--reason", "Another agent.")["set_aside"]) == 8
    assert scores(lab.run(), "treated") == [0] * 4


def test_limits_change_with_no_reason_and_no_trial_set_aside(lab, finished):
    lab.change(limits={"attempts": 9, "jobs": 1})
    result = lab.run()
    assert result["trials"] == finished.result["trials"]
    assert len(result["amendments"]) == 1
    assert len(lab.ledger("start")) == 8


@pytest.mark.parametrize(
    "change", [{"limits": {"timeout": "3m"}}, {"arms": {"plain": {"env": {"seats": "4"}}}}], ids=["timeout", "env"]
)
def test_what_only_looks_operational_changes_the_arms(lab, change):
    lab.change(**change)
    assert "experiment.toml" in lab.cli("freeze", code=1).stderr
    assert len(lab.json("amend", "--reason", "Needed.")["set_aside"]) == 8


def test_moving_the_rule_after_data_is_post_hoc(lab):
    lab.change(decision={"margin": 0.3})
    assert lab.json("amend", "--reason", "Wider.")["set_aside"] == []
    assert "decision.margin" in findings(lab.json("report"))["post-hoc"]


def test_the_record_survives_git_and_names_no_host_path(lab, finished, tmp_path):
    def files(folder):
        paths = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
        return {path.relative_to(folder): path.read_bytes() for path in paths}

    ignored = "*.jsonl\n*.txt\n*.diff\n*.md\n*.head\nblobs/\ntrials/\n.*\n"
    write_files(lab.root, {".gitignore": ignored, ".gitattributes": "* text eol=crlf\n"})
    git = ["git", "-c", "core.autocrlf=true", "-c", "user.name=t", "-c", "user.email=t@example.invalid"]
    for arguments in (["init"], ["add", "-A"], ["commit", "-m", "record"], ["clone", ".", tmp_path / "clone"]):
        subprocess.run([*git, *arguments], cwd=lab.root, check=True, capture_output=True)
    cloned = files(tmp_path / "clone/record")
    assert cloned == files(lab.record)
    assert lab.json("report", tmp_path / "clone") == finished.result
    for place in (bytes(finished.root.parent), b"/fairtrial-", b"site-packages"):
        assert not [name for name, data in cloned.items() if place in data]
