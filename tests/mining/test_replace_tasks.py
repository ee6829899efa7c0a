"""`replace-tasks`, after a real pilot."""

import pytest

from fairtrial.core.run_control import SilentProgress
from fairtrial.mining import replace
from fairtrial.workflows.project import ExperimentPaths
from support.mining import SHELL, add_to_stock, keys_of, mine, shell_project

# It can stock every fruit but a fig.
AGENT = "printf 'apple\\nbanana\\ncherry\\n' >> stock.txt"


def fruits(folder):
    return sorted(path.name.split("-")[1] for path in folder.glob("keep-*"))


@pytest.fixture
def history(lab, tmp_path):
    history = shell_project(tmp_path / "shop", ("apple", "banana", "fig", "cherry"))
    mine(lab, history, "--test-command", SHELL, "--limit", 2)
    lab.experiment({"control": AGENT, "other": "true"}, tasks=["tasks/*"], design={"repeats": 2, "control": "control"})
    return history


def test_a_task_at_the_ceiling_gives_way_to_the_next_candidate_until_trials_are_graded(lab, history):
    assert "run --pilot" in lab.cli("replace-tasks", code=2).stderr
    lab.cli("run", "--pilot")
    done = lab.json("replace-tasks")
    ((old, new),) = [(each["old"], each["new"]) for each in done["replaced"]]
    assert (fruits(lab.root / "tasks"), fruits(lab.root / "tasks/.replaced")) == (["banana", "fig"], ["cherry"])
    assert keys_of(lab, {"name": new})["origin"] == {
        "order": "difficulty",
        "rank": 3,
        "candidates": 4,
        "replaces": [old],
    }
    review = (lab.root / "tasks/REVIEW.md").read_text()
    assert old not in review and review.count("fig") == 1
    assert "has not run on every task" in lab.cli("replace-tasks", code=2).stderr
    result = lab.run()
    assert sorted({trial["task"].split("-")[1] for trial in result["trials"]}) == ["banana", "fig"]
    assert not any(trial["id"].startswith("pilot") for trial in result["trials"])
    assert [each["after_data"] for each in result["amendments"]] == [False]
    assert "choose the result" in lab.cli("replace-tasks", code=1).stderr
    lab.cli("verify")


@pytest.mark.slow
def test_it_resumes_after_a_crash_and_never_brings_a_task_back(lab, history, monkeypatch):
    lab.cli("run", "--pilot")
    monkeypatch.setattr(replace, "amend", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        replace.replace_easy_tasks(ExperimentPaths.from_folder(lab.root), None, SilentProgress())
    (first,) = lab.json("replace-tasks")["replaced"]
    assert fruits(lab.root / "tasks") == ["banana", "fig"]
    lab.cli("run", "--pilot")
    assert "Did you mean" in lab.cli("replace-tasks", "--metric", "primry", code=2).stderr
    (second,) = lab.json("replace-tasks")["replaced"]
    assert keys_of(lab, {"name": second["new"]})["origin"]["replaces"] == [first["old"], first["new"]]
    lab.cli("run", "--pilot")
    done = lab.json("replace-tasks")
    assert (done["replaced"], done["left"]) == ([], [second["new"]])
    add_to_stock(history, "lime")
    assert "lime" in lab.json("replace-tasks")["replaced"][0]["new"]
