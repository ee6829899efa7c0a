"""The size of a follow-up, and `init --from`."""

import subprocess
import tomllib
from dataclasses import replace

import pytest

from fairtrial.analysis.follow_up import size_follow_up
from fairtrial.analysis.result import Scale
from fairtrial.analysis.verdicts import compare_arms
from fairtrial.config.load import load_experiment
from fairtrial.config.reachability import DecidingMetric, DesignShape
from fairtrial.planning.forecast import forecast_verdicts
from fairtrial.planning.priors import Prior
from fairtrial.scaffold.follow_up import copy_experiment
from fairtrial.trees.blobs import BlobStore
from support.lab import FAIL, SOLVE, write_files
from support.tables import table


def sized(scores, **rule):
    made = table(scores, **rule)
    return size_follow_up(made, compare_arms(made))


def test_the_advised_size_probably_settles_it():
    size = sized({"a": [[0, 1] * 5] * 2, "b": [[1] * 7 + [0] * 3] * 2})
    assert (size.tasks, size.trials, size.usd) == (2, 4 * size.repeats, None)
    design = DesignShape((DecidingMetric("primary", False, 0.1),), 2, 2, size.repeats, "within", 0.05, sequential=False)
    shares = forecast_verdicts(design, [Prior(Scale(), (0.5, 0.5), 1.0, 0)], 0.2).shares
    assert shares["better"] == pytest.approx(0.82, abs=0.05)
    assert "init" not in size.advice


def test_the_remedy_fits_the_result():
    assert sized({"a": [[0] * 9], "b": [[1] * 9]}) is None
    assert "harder tasks" in sized({"a": [[1] * 5], "b": [[1] * 5]}).advice
    general = sized({"a": [[0, 1], [0, 0], [1, 1]], "b": [[1, 1], [0, 0], [1, 1]]}, scope="similar-tasks")
    assert (general.repeats, general.tasks > 10) == (2, True)


def test_the_cost_is_that_of_each_arm():
    made = table({"a": [[0, 1]], "b": [[1, 1]]})
    priced = (replace(t, metrics=t.metrics | {"cost_usd": 1.0 if t.arm == "a" else 3.0}) for t in made.trials)
    made = replace(made, trials=tuple(priced))
    size = size_follow_up(made, compare_arms(made))
    assert size.usd == 4 * size.repeats


def test_init_from_copies_what_was_registered_wherever_it_was(lab, tmp_path):
    write_files(tmp_path, {"notes/NOTES.md": "Be brief.\n", "project/main.py": "pass\n", "data/x": "x"})
    git = ["git", "-C", tmp_path / "project", "-c", "user.name=t", "-c", "user.email=t@example.com"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
        subprocess.run([*git, *command], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    lab.quick_task("../../far")
    arms = {
        "plain": {"command": FAIL, "files": {"git": "../project", "commit": commit}, "mounts": ["../data"]},
        "treated": {"command": SOLVE, "files": "../notes"},
        "third": {"command": SOLVE, "files": {"git": "../project"}},
    }
    file = lab.experiment(arms, tasks=["../far"]).root / "experiment.toml"
    file.write_text(file.read_text().replace("repeats = 2", "repeats = 2  # my own note"))
    advised = lab.run()["follow_up"]
    assert advised["advice"].endswith(": fairtrial init follow-up --from ./")
    old = load_experiment(lab.root, lab.record, BlobStore(tmp_path / "blobs"))
    write_files(tmp_path, {"notes/NOTES.md": "Edited since.\n"})

    folder = tmp_path / "deeper/down/next"
    lab.cli("init", folder, "--from", ".")
    new = load_experiment(folder, folder / "record", BlobStore(tmp_path / "blobs"))
    assert [arm.replace(mounts=()) for arm in new.arms] == [arm.replace(mounts=()) for arm in old.arms]
    assert new.tasks[0].replace(folder="") == old.tasks[0].replace(folder="")
    assert new.design.repeats == advised["repeats"] > 2
    assert new.design.seed != old.design.seed
    text = (folder / "experiment.toml").read_text()
    assert "# my own note" in text
    assert tomllib.loads(text)["arms"]["plain"]["files"]["commit"] == commit
    assert not (folder / "record").exists()
    assert "Nothing was changed" in lab.cli("init", folder, "--from", ".", code=2).stderr
    assert (folder / "experiment.toml").read_text() == text


def test_a_one_sided_question_needs_fewer_trials_and_no_loss_needs_no_harder_tasks():
    scores = {"a": [[0, 1] * 5] * 2, "b": [[1] * 7 + [0] * 3] * 2}
    rule = {"asks": "gain", "pass_fail": True}
    assert sized(scores, **rule).trials < 0.8 * sized(scores).trials
    size = sized({"a": [[1] * 5], "b": [[1] * 5]}, **rule | {"asks": "no-loss"})
    assert "harder" not in size.advice
    assert sized({"a": [[1] * size.repeats], "b": [[1] * size.repeats]}, **rule | {"asks": "no-loss"}) is None


def test_after_a_selection_the_pasted_command_tests_the_chosen_arm_alone(lab):
    arms = {"plain": SOLVE, "poor": FAIL, "good": f"{SOLVE}; true", "bad": "true"}
    lab.experiment(arms, design={"select": "best", "selection_repeats": 2}, decision={"asks": "no-loss"})
    advised = lab.run()["follow_up"]
    assert "on good alone" in advised["advice"]
    lab.cli(*advised["advice"].rpartition(": fairtrial ")[2].split())
    file = tomllib.loads((lab.root / "follow-up/experiment.toml").read_text())
    assert (list(file["arms"]), file["decision"]["asks"]) == (["plain", "good"], "no-loss")
    assert lab.json("plan", "follow-up")["cap"]["trials"] == advised["trials"] == 2 * advised["repeats"]


def test_after_an_ablation_it_is_sized_for_the_open_sections(lab, tmp_path):
    write_files(tmp_path, {"notes/AGENTS.md": "# One\nmagic\n# Two {}\nNo.\n"})
    command = f"if grep -q magic AGENTS.md; then {SOLVE}; fi"
    keys = {"ablation": {"file": "../notes/AGENTS.md"}, "design": {"repeats": 10}, "decision": {"margin": 0.3}}
    result = lab.experiment({}, defaults={"command": command}, **keys).run()
    assert [section["verdict"] for section in result["sections"]] == ["helps", "not-found"]
    assert result["follow_up"]["advice"].startswith("The section Two {} is not settled.")
    (tmp_path / "notes/AGENTS.md").write_text("Edited since.\n")
    lab.cli("init", tmp_path / "deeper/next", "--from", ".")
    assert lab.json("plan", tmp_path / "deeper/next")["cap"]["trials"] == result["follow_up"]["trials"] > 20


def test_a_copy_keeps_an_ablated_skill_with_its_folder(lab, tmp_path):
    skill = "---\nname: ferry\ndescription: F.\n---\n# One\nYes.\n# Two\nNo.\n"
    write_files(tmp_path, {"ferry/SKILL.md": skill, "ferry/times.txt": "9:00\n"})
    lab.experiment({}, defaults={"agent": "claude-code"}, ablation={"file": "../ferry/SKILL.md"})
    blobs, folder = BlobStore(tmp_path / "blobs"), tmp_path / "deeper/next"
    old = load_experiment(lab.root, lab.record, blobs)
    copy_experiment(old, lab.root, folder, {}, blobs)
    new = load_experiment(folder, folder / "record", blobs)
    assert (new.arms, new.ablation.text) == (old.arms, old.ablation.text)
