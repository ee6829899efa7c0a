"""`fairtrial plan`."""

import pytest

from fairtrial.planning.command import make_plan
from support.lab import FAIL, SOLVE


def plan(lab, earlier=None, trials=None):
    return make_plan(lab.root, None, earlier, trials).to_dict()


def at(found, effect):
    return next(row for row in found["power"] if row["effect"] == pytest.approx(effect))


def ten_tasks(lab):
    for number in range(10):
        lab.quick_task(f"task{number}")
    return lab


def test_every_difference_is_shown_before_anything_is_spent(lab):
    same_start = "Work with care, and check what you have written before you finish. " * 2
    lab.quick_task().write({"tasks/first/repo/AGENTS.md": "Not for this agent.\n", "notes/CLAUDE.md": "Be brief.\n"})
    treated = {"files": "notes", "args": ["--bare"], "network": "open", "prompt_suffix": same_start + "Twice."}
    lab.experiment(
        {"plain": {"prompt_suffix": same_start}, "treated": treated},
        defaults={"agent": "claude-code", "model": "sonnet"},
    )
    before = sorted(lab.root.rglob("*"))
    found = plan(lab)
    assert found["differences"].keys() == {"args", "network", "prompt_suffix", "file CLAUDE.md"}
    assert found["instruction_files"] == {"plain": {"AGENTS.md": ["first"]}, "treated": {"CLAUDE.md": ["first"]}}
    text = lab.cli("plan", env={"PATH": "", "ANTHROPIC_API_KEY": ""}).stdout
    assert all(part in text for part in ("Twice.", "--bare", "treated: CLAUDE.md"))
    assert sorted(lab.root.rglob("*")) == before


def test_a_design_that_cannot_decide_says_so_and_freeze_records_it(lab):
    found = plan(lab.experiment())
    assert (found["reachable"], found["detectable_effect"]) == ([], None)
    assert all(row["inconclusive"] == 1 for row in found["power"])
    assert "design.repeats = 37 (74 trials)" in " ".join(found["advice"])
    assert "design.repeats = 4 (8 trials)" in found["findings"][0]["message"]
    assert "Warning (underpowered)" in lab.cli("freeze").stderr
    assert "underpowered" in (lab.record / "PREREGISTRATION.md").read_text()
    assert plan(lab.change(design={"repeats": 4}))["findings"] == []


def test_what_sixty_trials_buy(lab):
    ten_tasks(lab).experiment(design={"repeats": 3})
    found = plan(lab)
    assert at(found, 0.2)["better"] == pytest.approx(1 / 3, abs=0.05)
    assert at(found, found["detectable_effect"])["better"] == pytest.approx(0.8, abs=0.03)
    assert found["cap"] == {"trials": 60, "hours": None, "usd": None}
    on_time = plan(lab.change(decision={"metric": "seconds", "margin": 0.35}))
    assert at(on_time, 1 / 1.35)["better"] == pytest.approx(0.62, abs=0.04)


def test_a_budget_is_never_overspent_and_fewer_arms_see_more(lab):
    ten_tasks(lab).experiment({"a": FAIL, "b": SOLVE, "c": "true"})
    options = {option["change"]: option for option in plan(lab, trials=60)["budget"]}
    assert {option["trials"] for option in options.values()} == {60}
    assert options["two arms"]["detectable_effect"] < options["as designed"]["detectable_effect"]
    assert options["decide on seconds alone"]["detectable_effect"] < 1
    assert plan(lab, trials=1)["budget"] == []


def test_it_learns_from_a_pilot_and_never_from_interim_scores(lab):
    lab.experiment({"plain": SOLVE, "treated": FAIL}, design={"repeats": 5})
    lab.cli("run", "--pilot")
    learnt = plan(lab)
    assert learnt["cap"]["hours"] > 0
    assert "harder tasks" in " ".join(learnt["advice"])
    lab.cli("run", "--trials", 4, code=3)
    assert plan(lab) == learnt
    assert plan(lab, earlier=lab.root)["power"] == learnt["power"]
    lab.change(arms={"plain": {"command": "true"}})
    assert plan(lab)["cap"]["hours"] is None
