"""Ablation in whole runs: the looks, each section's effect and cost, and the coins in the ledger."""

import shutil

import pytest

from support.caller import with_caller
from support.forger import data_of, lines_of, problems, rewrite
from support.lab import FAIL, SOLVE, Lab, findings, wait_until
from support.model_server import ModelServer

NAMES = ["Layout", "Style", "Tests", "Commits", "Answers", "Reviews", "Logging", "Releases"]
OBEYS = f"if grep -q 'rule on Answers' AGENTS.md; then {SOLVE}; else {FAIL}; fi"


def write_guide(lab, names):
    text = "".join(f"## {name}\n\nThis is the rule on {name}.\n\n" for name in names)
    return lab.write({"treatment/AGENTS.md": text})


def ablation(lab, command, names=NAMES, tasks=("one", "two"), **keys):
    for task in tasks:
        lab.quick_task(task)
    write_guide(lab, names).experiment({}, defaults={"command": command}, ablation={"file": "treatment/AGENTS.md"})
    return lab.change(**keys)


def eight_sections(root):
    return ablation(Lab(root), OBEYS, design={"repeats": 8, "stopping": "sequential"})


def effects(result):
    """Each section without its cost, which is in seconds and so differs from run to run."""
    return [section | {"cost": None} for section in result["sections"]]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    lab = eight_sections(tmp_path_factory.mktemp("ablation") / "lab")
    return lab, lab.run("--jobs", 1)


@pytest.fixture
def copied(finished, tmp_path):
    lab = Lab(tmp_path / "copy")
    shutil.copytree(finished[0].root, lab.root, dirs_exist_ok=True)
    lab.config = finished[0].config
    return lab


def test_the_one_section_of_eight_that_the_agent_obeys_is_found_and_no_other(finished):
    lab, result = finished
    verdicts = {section["name"]: section["verdict"] for section in result["sections"]}
    assert verdicts == dict.fromkeys(NAMES, "not-found") | {"Answers": "helps"}
    assert (result["comparisons"], result["complete"]) == ([], True)
    trials = result["trials"]
    assert all(trial["metrics"]["primary"] == ("Answers" in trial["sections"]) for trial in trials)
    assert all(
        sorted(a["sections"] + b["sections"]) == sorted(NAMES) for a, b in zip(trials[::2], trials[1::2], strict=True)
    )
    for section in result["sections"]:
        used = trials[: 2 * section["blocks"]]
        total = sum(t["metrics"]["primary"] * (1 if section["name"] in t["sections"] else -1) for t in used)
        assert section["estimate"] == pytest.approx(total / section["blocks"])
        assert section["cost"]["metric"] == "seconds"
    assert not [message for message in findings(result).values() if "half-" in message]
    assert lab.json("verify")["checked"]["verdicts"] == 8 and not problems(lab.root)


def test_eight_jobs_and_a_killed_run_give_what_one_job_gives(finished, tmp_path):
    assert effects(eight_sections(tmp_path / "eight").run("--jobs", 8)) == effects(finished[1])
    killed = eight_sections(tmp_path / "killed")
    with killed.start("run", "--jobs", 2) as process:
        try:
            wait_until(lambda: len(killed.ledger("end")) >= 13)
        finally:
            process.kill()
    midway = killed.json("report")
    assert not midway["complete"] and "incomplete" in {section["verdict"] for section in midway["sections"]}
    assert effects(killed.run()) == effects(finished[1]) and not problems(killed.root)


@pytest.mark.parametrize(
    ("forge", "expected"),
    [
        (lambda lines: data_of(lines, "start").update(sections=list(range(8))), "the sections that the seed's coins"),
        (lambda lines: data_of(lines, "start").pop("sections"), "the sections that the seed's coins"),
        (lambda lines: data_of(lines, "stop")["standings"][0].update(verdict="hurts"), "says that Layout is hurts"),
    ],
)
def test_verify_catches_forged_coins_and_verdicts(copied, forge, expected):
    forge(lines := lines_of(copied))
    rewrite(copied, lines)
    assert expected in problems(copied.root)


@pytest.mark.slow
def test_another_seed_or_file_sets_every_trial_aside_and_a_regrade_recomputes_the_sections(copied):
    task = copied.root / "tasks/one/task.toml"
    task.write_text(task.read_text().replace("-qx right", "-qxE 'right|wrong'"))
    shutil.rmtree(copied.root / "tasks/one/references/naive")
    (amendment,) = copied.json("regrade", "--reason", "Both will do.")["amendments"]
    assert (amendment["verdict_before"]["Answers"], amendment["verdict_after"]["Answers"]) == ("helps", "not-found")
    assert len(copied.change(design={"seed": 2}).json("amend", "--reason", "New coins.")["set_aside"]) == 32
    assert write_guide(copied, NAMES[1:]).json("amend", "--reason", "Fewer.")["post_hoc"] == ["the set of sections"]
    assert not problems(copied.root)


def test_a_run_stops_once_every_section_is_settled_and_a_section_can_hurt(lab):
    size = "$(( (100 + FAIRTRIAL_SEED % 5) * $(grep -q Style AGENTS.md && echo 2 || echo 1) ))"
    command = f'echo "{{\\"size\\": {size}}}" > "$FAIRTRIAL_METRICS_FILE"; exit 1'
    decision, metrics = {"metric": "size", "margin": 0.9}, {"size": {"better": "lower"}}
    ablation(lab, command, NAMES[:2], design={"repeats": 20, "stopping": None}, decision=decision, metrics=metrics)
    result = lab.run()
    assert [section["verdict"] for section in result["sections"]] == ["not-found", "hurts"]
    assert result["sections"][1]["estimate"] == pytest.approx(2, abs=0.05)
    status = lab.json("status")
    assert status["graded"] < 60 and status["unneeded"] == result["saved"]["trials"] == 80 - status["graded"]
    assert lab.ledger("look")[-1]["ends"] and lab.run() == result
    assert f"{status['graded']} of {status['graded']}. They are all counted." in findings(result)["exit"]
    assert "whichever sections they had" in findings(result)["floor"]


@pytest.mark.slow
def test_a_sections_cost_is_in_dollars_if_they_are_known_and_else_in_tokens(lab):
    command = "ask 1; if grep -q Style AGENTS.md; then ask 2; fi"
    with ModelServer() as server:
        env = with_caller(write_guide(lab, NAMES[:2]), server, {"any": command})
        keys = {"defaults": {"command": command}, "ablation": {"file": "treatment/AGENTS.md"}}
        lab.change(arms=None, design={"control": None, "repeats": 4}, **keys)
        cost = lab.run(env=env)["sections"][1]["cost"]
        assert (cost["metric"], cost["estimate"]) == ("cost_usd", pytest.approx(3))
        lab.change(prices=None).cli("amend", "--reason", "No prices.", env=env)
    cost = lab.json("report")["sections"][1]["cost"]
    assert (cost["metric"], cost["estimate"]) == ("tokens", pytest.approx(3))
