"""`fairtrial try`."""

import json
import os
import signal
import threading
from types import SimpleNamespace

import pytest

from fairtrial.agents.installation import install_on_host
from fairtrial.agents.registry import AGENTS
from fairtrial.core.errors import BadInput, CheckFailed, Unfinished
from fairtrial.inspection.try_trial import try_trial
from fairtrial.record.folder import open_record_writer
from fairtrial.workflows.project import ExperimentPaths
from support.ablation import ablation
from support.agents import KEY, MODELS, VERSIONS, operator
from support.caller import PRICES, REQUEST_USD, seat_of, with_caller
from support.checks import checked_task, with_judge
from support.harbor import harbor_experiment, harbor_task
from support.lab import FAIL, SOLVE, wait_until
from support.model_server import ModelServer, Say, Shell


def tried(lab, task=None, arm=None, say=lambda line: None):
    return try_trial(ExperimentPaths.from_folder(lab.root), task, arm, SimpleNamespace(say=say))


def export(monkeypatch, env):
    for name, value in env.items():
        monkeypatch.setenv(name, value)


def test_it_needs_no_freeze_makes_no_record_and_streams_a_command(lab, tmp_path, monkeypatch):
    gate, lines = tmp_path / "gate", []
    gate.mkdir()
    # The command goes on only once its first line has been shown.
    script = rf"printf 'ready \033[2J%s\n' $TOKEN; until [ -e {gate}/go ]; do sleep 0.02; done; seq 400; {SOLVE}"
    arm = {"command": script, "mounts": [str(gate)], "env": {"TOKEN": "${LAB_TOKEN}"}}
    lab.experiment({"plain": FAIL, "treated": arm}, limits={"timeout": "30s"})
    monkeypatch.setenv("LAB_TOKEN", "x7Kq93ZpLm20vBn4")

    def say(line):
        lines.append(line)
        if "ready" in line:
            (gate / "go").touch()

    found, said = tried(lab, say=say), "\n".join(lines)
    assert (found.error, found.details.trial.passed, lab.record.exists()) == (None, {"primary": (1, 1)}, False)
    assert "the arm treated on the task first. This is not data, and the experiment is simulated" in said
    assert r"| ready \x1b[2J[secret:LAB_TOKEN]" in said and "| 400" not in said and "not streamed" in said


def test_it_is_ledgered_as_spend_and_changes_nothing_else(finished):
    lab, before, _, env = finished
    trial = lab.json("try", env=env)
    assert trial.keys() == before["trials"][0].keys()
    assert (trial["arm"], trial["status"], trial["passed"]["primary"]) == ("treated", "graded", [2, 2])
    assert trial["metrics"]["cost_usd"] == pytest.approx(2 * REQUEST_USD)
    assert lab.ledger("try") == [{"task": "first", "arm": "treated"}]
    after = lab.run(env=env)
    assert after["spend"]["usd"] == pytest.approx(before["spend"]["usd"] + 2 * REQUEST_USD)
    assert [key for key in before if before[key] != after[key] and key not in ("spend", "seats")] == []


@pytest.mark.slow
def test_it_uses_the_changed_folder_and_its_prices_and_is_no_data_for_an_amendment(lab):
    with ModelServer() as server:
        env = with_caller(lab, server, design={"repeats": 1})
        lab.cli("freeze", env=env)
        lab.change(arms={"treated": {"model": "new-model"}}, prices={"new-model": PRICES["lab-model"]})
        done = lab.cli("try", env=env)
        assert "differs from the frozen design in experiment.toml" in done.stderr
        assert "Spent $0.65 at list prices, on 2 requests. That is in the ledger" in done.stdout
        lab.change(arms={"treated": {"model": None}}, prices={"new-model": None}, question="Does it?")
        assert not lab.json("amend", "--reason", "Shorter.", env=env)["after_data"]
        result = lab.run(env=env)
    assert (len(result["trials"]), result["spend"]["usd"]) == (2, pytest.approx(5 * REQUEST_USD))
    verified = lab.json("verify")
    assert verified["ok"] and any("`try` ran 1 time after the freeze" in note for note in verified["notes"])


@pytest.mark.slow
def test_its_spend_does_not_pass_for_that_of_trials_that_no_gateway_saw(lab, monkeypatch):
    lab.experiment(design={"repeats": 1}).run()
    with ModelServer() as server:
        export(monkeypatch, with_caller(lab, server))
        tried(lab)
    spend = lab.json("report")["spend"]
    assert (spend["usd"], spend["known_usd"]) == (None, pytest.approx(2 * REQUEST_USD))


def test_the_records_budget_cuts_it_off_and_then_refuses_it(finished, monkeypatch):
    lab, _, server, env = finished
    export(monkeypatch, env)
    lab.change(limits={"budget_usd": 3.5 * REQUEST_USD})
    sent, found = len(server.requests), tried(lab)
    assert (found.details.trial.status, found.details.trial.metrics) == ("faulted", {})
    assert isinstance(found.error, Unfinished) and "Raise limits.budget_usd" in str(found.error)
    with pytest.raises(Unfinished, match="is spent"):
        tried(lab)
    assert len(server.requests) - sent == len(lab.ledger("try-usage")) == 1


def test_nothing_is_spent_beside_a_run_without_a_key_or_on_a_wrong_name(finished):
    lab = finished[0]
    with open_record_writer(lab.record), pytest.raises(Unfinished, match="Nothing was tried"):
        tried(lab)
    with pytest.raises(BadInput, match="KEY_ONE, which is not set"):
        tried(lab)
    with pytest.raises(BadInput, match=r"--arm: .* Did you mean 'treated'"):
        tried(lab, arm="treted")
    assert lab.ledger("try") == []


@pytest.mark.slow
def test_ctrl_c_keeps_the_spend_and_gives_no_score(finished):
    lab, _, server, env = finished
    sent = len(server.requests)
    server.fail = lambda seen: "stall" if "step 1" in seen.text else None
    with lab.start("try", env=env) as process:
        wait_until(lambda: len(server.requests) == sent + 2)
        process.send_signal(signal.SIGINT)
        stdout, stderr = process.communicate(timeout=60)
    assert process.returncode == 3 and "interrupted" in stderr
    assert "No score" in stdout and "Spent at least $" in stdout and "primary" not in stdout
    status = lab.json("status")
    assert (len(lab.ledger("try-usage")), status["unpriced_requests"], status["faults"]) == (2, 1, {})
    assert status["known_usd"] >= 4 * REQUEST_USD - 1e-9


def test_a_broken_set_up_is_a_fault_and_no_score(lab):
    found = tried(lab.experiment({"plain": FAIL, "treated": {"command": SOLVE, "setup": "echo no-such-kit; exit 4"}}))
    assert isinstance(found.error, CheckFailed) and "no-such-kit" in str(found.error)
    assert (found.details.trial.status, found.details.trial.passed) == ("faulted", {})


@pytest.mark.slow
def test_it_moves_to_a_seat_with_quota_and_needs_no_other_arms_key(lab, monkeypatch):
    with ModelServer(fail=lambda seen: "quota" if seat_of(seen) == "one" else None) as server:
        arms = {
            "plain": {"command": "ask 1", "seats": ["three"]},
            "treated": {"command": "ask 1", "seats": ["one", "two"]},
        }
        env = with_caller(lab, server, arms, seats=("one", "two", "three"))
        export(monkeypatch, {name: key for name, key in env.items() if name != "KEY_THREE"})
        found = tried(lab)
    assert (found.error, found.details.trial.seats) == (None, {"main": "two"})
    assert "no-quota" in found.details.faults[0] and "in no ledger" in found.spend


@pytest.mark.slow
@pytest.mark.parametrize("design", ["ablation", "harbor", "judge", "factorial"])
def test_other_designs_and_tasks(lab, design):
    if design == "ablation":
        ablation(lab)
    elif design == "harbor":
        harbor_task(lab)
        harbor_experiment(lab)
    elif design == "judge":
        checked_task(lab, {"warns": {"judge": "It says 'careful'."}})
        with_judge(lab.experiment({"plain": "echo no", "treated": "echo careful"}))
    else:
        factors = {"work": {"bad": {"command": FAIL}, "good": {"command": SOLVE}}}
        factors["mood"] = {"calm": {}, "loud": {"prompt_suffix": "Hurry."}}
        lab.experiment({}, factors=factors, design={"control": "bad+calm"})
    found = tried(lab, arm="good+loud" if design == "factorial" else None)
    assert (found.error, found.details.trial.metrics["primary"]) == (None, 1)


@pytest.mark.slow
def test_a_real_agents_call_is_shown_before_the_trial_ends(lab):
    name, was_shown, answered_after = "claude-code", threading.Event(), []
    install_on_host(AGENTS[name], (), VERSIONS[name], os.environ, print)

    def script(seen):
        if not seen.has_tools:
            return Say("A title")
        if seen.turn == 0:
            return Shell(SOLVE)
        answered_after.append(was_shown.wait(60))  # the trial cannot end until this returns
        return Say("I wrote it.")

    lab.write({"skills/tidy/SKILL.md": "---\nname: tidy\ndescription: Tidies.\n---\nBe tidy.\n"})
    with ModelServer(script) as server:
        agent = {"agent": name, "agent_version": VERSIONS[name], "model": MODELS[name]}
        defaults = agent | {"base_url": server.url, "api_key_env": "LAB_KEY"}
        lab.experiment({"plain": {}, "treated": {"skills": ["skills/tidy"]}}, defaults=defaults, design={"repeats": 1})
        env, lines = operator(lab.root.parent / "home", LAB_KEY=KEY), []
        with lab.start("try", "--format", "json", env=env) as process:
            for line in process.stderr:
                lines.append(line)
                if f"> Bash {SOLVE}" in line:
                    was_shown.set()
            trial = json.load(process.stdout)
        assert (process.returncode, answered_after, trial["metrics"]["primary"]) == (0, [True], 1), lines
        assert any("| I wrote it." in line for line in lines)
        sent = len(server.requests)
        inside = lab.cli("shell", "--", "sh", "-c", "cat ~/.claude/skills/tidy/SKILL.md; env", env=env).stdout
        assert "Be tidy." in inside and KEY not in inside and len(server.requests) == sent
