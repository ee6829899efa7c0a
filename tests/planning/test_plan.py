"""`fairtrial plan`."""

from statistics import fmean

import numpy as np
import pytest

from fairtrial.analysis.result import Trial
from fairtrial.config.load import load_experiment
from fairtrial.core.errors import BadInput
from fairtrial.planning.command import make_plan
from fairtrial.planning.document import build_plan_document
from fairtrial.planning.priors import PilotData, estimate_prior
from fairtrial.report.document import render_text
from fairtrial.trees.blobs import BlobStore
from support.lab import FAIL, SOLVE
from support.model_server import ModelServer, Say


def plan(lab, earlier=None, trials=None, usd=None):
    return make_plan(lab.root, None, earlier, trials, usd).to_dict()


def text_of(lab, trials=None):
    return render_text(build_plan_document(make_plan(lab.root, None, None, trials)))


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
    assert "fairtrial plan" not in text_of(lab)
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


@pytest.mark.parametrize(
    ("decision", "verdict"),
    [({"margin": 0.4}, "equivalent"), ({"margin": 0.3, "asks": "no-loss", "pass_fail": True}, "no-loss")],
)
def test_after_a_pilot_at_the_ceiling_its_chances_are_those_of_the_run(lab, decision, verdict):
    design = {"repeats": 16, "stopping": "sequential"}
    lab.experiment({"plain": SOLVE, "treated": f"{SOLVE}; true"}, decision=decision, design=design)
    lab.cli("run", "--pilot")
    found, (comparison,) = plan(lab), lab.run()["comparisons"]
    assert (comparison["verdict"], at(found, 0)[verdict.replace("-", "_")]) == (verdict, 1)
    assert at(found, 0)["expected"]["trials"] == 2 * comparison["looks"][-1]["size"] < 32
    assert found["detectable_effect"] is None
    assert at(found, -decision["margin"])["worse"] > 0.1
    assert "If one trial in 6 went the other way" in " ".join(found["assumptions"])


@pytest.mark.parametrize("rates", [[0.97] * 10, [0.5] * 10, [1, 1, 1, 1, 1, 1, 0.9, 0.6, 0, 0]])
def test_pilots_give_the_true_level_and_noise_on_average(lab, tmp_path, rates):
    experiment = load_experiment(ten_tasks(lab).experiment().root, lab.record, BlobStore(tmp_path / "blobs"))
    random, priors = np.random.default_rng(1), []
    for _ in range(300):
        passes = [(task, repeat, float(random.random() < rates[task])) for task in range(10) for repeat in (1, 2)]
        trials = tuple(
            Trial(id="", arm="plain", task=f"task{t}", repeat=r, status="graded", attempts=1, metrics={"primary": p})
            for t, r, p in passes
        )
        priors.append(estimate_prior(experiment, "primary", PilotData("a pilot", "plain", trials)))
    assert fmean(prior.max_loss for prior in priors) == pytest.approx(fmean(rates), abs=0.015)
    noise = fmean(rate * (1 - rate) for rate in rates)
    assert fmean(prior.trial_variance(0) for prior in priors) == pytest.approx(noise, rel=0.2)


def test_it_names_the_cheapest_question_and_that_question_then_has_the_power(lab):
    ten_tasks(lab).experiment(decision={"margin": 0.2})
    found = plan(lab, trials=110)
    cheapest = min(found["questions"], key=lambda question: question["trials"])
    assert (cheapest["asks"], cheapest["pass_fail"], cheapest["trials"] <= 110) == ("no-loss", True, True)
    keys = f'decision.asks = "no-loss", decision.pass_fail = true, design.repeats = {cheapest["repeats"]}'
    assert keys in found["advice"][0]
    assert "No question at a margin of 20 points" in plan(lab, trials=40)["advice"][0]
    lab.change(decision={"asks": "no-loss", "pass_fail": True}, design={"repeats": cheapest["repeats"]})
    asked = plan(lab)
    assert (asked["reachable"], asked["findings"]) == (["no-loss", "worse"], [])
    assert (
        at(asked, 0)["no_loss"] >= 0.8 > at(plan(lab.change(design={"repeats": cheapest["repeats"] - 1})), 0)["no_loss"]
    )
    assert at(asked, -0.2)["no_loss"] < 0.06


def test_a_question_whose_yes_is_out_of_reach_is_underpowered(lab):
    found = plan(lab.experiment(decision={"asks": "gain", "margin": 0.5}))
    assert found["reachable"] == ["no-gain"]
    assert 'cannot reach the verdict "better"' in found["findings"][0]["message"]


def test_dollars_are_guessed_from_prices_and_then_measured(lab):
    prices = {"big": {"input": 100, "output": 1000}, "small": {"input": 10, "output": 100}}
    with ModelServer(lambda seen: Say("Done.")) as server:
        agent = {"agent": "chat", "base_url": server.url, "api_key_env": "LAB_KEY"}
        lab.experiment({"big": {"model": "big"}, "small": {"model": "small"}}, defaults=agent, prices=prices)
        guessed = plan(lab, usd=100)
        lab.cli("run", "--pilot", env={"LAB_KEY": "made-up-key-for-a-test"})
    # One request of 1,000 to 10,000 tokens in and 200 to 2,000 out, twice for each model.
    assert (guessed["guessed_usd"], guessed["cap"]["usd"]) == (pytest.approx([0.66, 6.6]), None)
    assert guessed["budget_trials"] == int(100 / ((0.66 * 6.6) ** 0.5 / 4))
    assert "1,000 to 10,000 tokens in" in guessed["assumptions"][-1]
    of_big = plan(lab)["cap"]["usd"] / 4
    measured = plan(lab, usd=of_big * 11)
    assert (measured["guessed_usd"], measured["budget_trials"]) == (None, 20)  # the small model costs a tenth
    assert max(option["trials"] for option in measured["budget"]) == 20
    assert plan(lab, trials=8, usd=of_big * 11)["budget_trials"] == 8


def test_a_budget_below_one_trial_says_so_and_a_question_of_gain_has_a_row_for_a_loss(lab):
    arms = {"plain": {}, "treated": {"prompt_suffix": "Take care."}}
    lab.experiment(arms, defaults={"agent": "claude-code", "model": "sonnet"}, decision={"asks": "gain"})
    found = plan(lab, usd=0.001)
    assert "is not enough for one trial" in found["advice"][0] and " 0 trials" not in " ".join(found["advice"])
    assert at(found, -0.1)["better"] <= at(found, 0)["better"]


def test_a_script_does_not_show_the_model_that_it_inherits(lab):
    phases = {"main": {"agent": "claude-code"}, "tidy": {"command": "true", "seats": []}}
    phases["review"] = {"agent": "claude-code", "model": "haiku"}
    arms = {model: {"model": model, "phases": list(phases)} for model in ("sonnet", "opus")}
    assert list(plan(lab.experiment(arms, phases=phases))["differences"]) == ["main.model"]


def test_a_budget_needs_a_price_and_a_family_has_its_newest_members(lab):
    assert "Or use --trials" in lab.experiment().cli("plan", "--budget", 5, code=2).stderr
    lab.experiment({"a": {"model": "opus"}, "b": {"model": "haiku"}}, defaults={"agent": "claude-code"})
    found = lab.json("plan", "--budget", 0.001)
    assert 0 < found["guessed_usd"][0] < found["guessed_usd"][1] < 50
    assert (found["budget_trials"], found["budget"]) == (0, [])
    for usd in (0, -1, float("nan"), float("inf")):
        with pytest.raises(BadInput, match="above 0"):
            plan(lab, usd=usd)
    assert plan(lab.change(arms={"b": {"model": "unheard-of-9"}}))["guessed_usd"] is None


def test_selection_counts_its_own_trials_and_the_chance_of_a_wrong_choice(lab):
    arms = {"plain": FAIL} | {f"v{number}": f"{SOLVE} # {number}" for number in range(5)}
    ten_tasks(lab).experiment(arms, design={"select": "best", "repeats": 3})
    found = plan(lab, trials=200)
    assert found["cap"]["trials"] == at(found, 0)["expected"]["trials"] == 10 * (5 + 3 + 2) + 60
    assert at(found, 0.2)["confirmed"] <= at(found, 0.2)["better"] < at(found, 0.2)["chosen"] < 1
    assert all(180 < option["trials"] <= 200 for option in found["budget"])


def test_an_ablation_gets_the_chance_of_finding_a_section(lab):
    ten_tasks(lab).write({"treatment/AGENTS.md": "".join(f"# Rule {n}\nDo {n}.\n" for n in range(8))})
    lab.experiment({}, defaults={"command": SOLVE}, ablation={"file": "treatment/AGENTS.md"}, design={"repeats": 6})
    found = plan(lab)
    assert (found["reachable"], found["power"], found["questions"]) == (["helps", "hurts"], [], [])
    chances = {row["effect"]: row["helps"] for row in found["section_power"]}
    assert (chances[0] < 0.01, chances[found["detectable_effect"]]) == (True, pytest.approx(0.8, abs=0.03))
    text = text_of(lab)
    assert "Rule 7" in text and "Nothing differs" not in text


def test_a_main_effect_is_easier_to_find_than_one_cells(lab):
    factors = {name: {"off": {}, "on": {"env": {name: "1"}}} for name in ("A", "B")}
    ten_tasks(lab).experiment({}, defaults={"command": SOLVE}, factors=factors, design={"repeats": 3})
    found = plan(lab)
    chances = {row["factor"]: row["differs"] for row in found["main_effects"] if row["effect"] == 0.2}
    assert chances["A"] == chances["B"] > 2 * at(found, 0.2)["better"] > 0
