"""All that may be billed is spend, and no paid experiment is left with no way to a verdict."""

import itertools
import json
import os
import re
from datetime import UTC, datetime

import pytest

from fairtrial.agents.installation import install_on_host
from fairtrial.agents.registry import AGENTS
from fairtrial.config import price_library
from fairtrial.core.usage import Tokens
from fairtrial.model.prices import PriceList
from support.agents import KEY, TESTED, VERSIONS, installed, operator
from support.caller import REQUEST_USD, with_caller
from support.gateway_client import END, SSE, START, raw_server
from support.lab import SOLVE, findings, scores, trials_of
from support.model_server import ModelServer

GUARD = {"guards": {"cost_usd": 0.5}}


def cost_ratio(result):
    return next(other["estimate"] for other in result["secondary"] if other["metric"] == "cost_usd")


@pytest.mark.parametrize("requests", [1, 3])
def test_one_answer_with_no_usage_leaves_a_verdict(lab, requests):
    numbers = itertools.count(1)
    arms = {"plain": f"ask {requests}", "treated": f"ask {requests}; true"}
    with ModelServer(fail=lambda seen: "no-usage" if next(numbers) == 2 else None) as server:
        result = lab.run(env=with_caller(lab, server, arms, decision=GUARD, design={"repeats": 3}))
    assert result["complete"] and cost_ratio(result) == pytest.approx(1, abs=0.01)
    assert [trial["metrics"]["cost_usd"] for trial in result["trials"]].count(None) == 1
    assert "cost_usd is unknown in 1 of 3 trials of" in findings(result)["cost-estimated"]
    assert lab.json("verify")["problems"] == []


def test_a_large_answer_with_no_usage_is_not_taken_for_a_small_one(lab):
    with ModelServer(fail=lambda seen: "no-usage" if len(seen.text) > 10_000 else None) as server:
        arms = {"plain": "ask 2", "treated": "ask 1; FAIRTRIAL_SEED=$(seq -s '' 9000) ask 1"}
        result = lab.run(env=with_caller(lab, server, arms, decision=GUARD))
    assert cost_ratio(result) > 10 and "2 of 2 trials of treated" in findings(result)["cost-estimated"]


def test_a_price_under_a_short_name_covers_the_model_that_it_stands_for(lab):
    with ModelServer() as server:
        arms = {"plain": "FAIRTRIAL_MODEL=claude-sonnet-4-6 ask 1", "treated": "true"}
        keys = {"defaults": {"model": "sonnet"}, "prices": {"sonnet": {"input": 1000, "output": 0}}}
        result = lab.run(env=with_caller(lab, server, arms, **keys))
    assert scores(result, "plain", "cost_usd") == [pytest.approx(0.15)] * 2


def test_a_model_that_is_asked_for_by_its_own_name_takes_no_others_price(lab):
    arms = {"plain": "ask 1", "treated": {"command": "ask 1", "model": "our-name"}}
    with ModelServer() as server:
        env = with_caller(lab, server, arms, design={"a_a": True})
        result = lab.change(seats={"one": {"models": {"lab-model": "our-name"}}}).run(env=env)
    assert scores(result, "treated", "cost_usd") == [None] * 2 and "our-name" in findings(result)["unpriced"]


def test_a_seat_that_never_gives_usage_is_found_out_before_the_spend(lab):
    with ModelServer(fail=lambda seen: "no-usage") as server:
        env = with_caller(lab, server, decision=GUARD, design={"repeats": 10}, limits={"jobs": 1})
        assert "none of the 3 answers on the seat one had a token count" in lab.cli("run", env=env, code=2).stderr
    assert len(server.requests) == 3


ABANDON = """#!/usr/bin/env python3
import os, urllib.request
body, headers = b'{"model": "lab-model", "stream": true, "abandon": 1}', {"x-api-key": os.environ["FAIRTRIAL_API_KEY"]}
urllib.request.urlopen(urllib.request.Request(os.environ["FAIRTRIAL_BASE_URL"] + "/v1/messages", body, headers)).close()
"""


def test_an_abandoned_request_counts_the_same_whether_it_came_first_or_second(lab):
    lab.write({"tools/abandon": ABANDON})
    arms = {"first": "abandon; sleep 3.5; ask 1", "second": "ask 1; abandon"}
    with ModelServer(fail=lambda seen: "stall" if "abandon" in seen.body else None) as server:
        result = lab.run("--jobs", 4, env=with_caller(lab, server, arms, decision=GUARD))
    found = {(trial["metrics"]["cost_usd"], tuple(trial["flags"])) for trial in result["trials"]}
    assert found == {(REQUEST_USD, ("cost-at-least",))}
    assert lab.json("verify")["problems"] == []


def test_a_trial_with_no_request_does_not_swamp_a_ratio(lab):
    with ModelServer() as server:
        arms = {"plain": "ask 1", "treated": f"[ $((FAIRTRIAL_SEED % 9)) = 0 ] && {SOLVE} || ask 1"}
        result = lab.run(env=with_caller(lab, server, arms, design={"repeats": 10}))
    idle = scores(result, "treated", "cost_usd").count(0)
    assert 1 <= idle <= 2 and cost_ratio(result) == pytest.approx(1 - idle / 10, abs=0.04)
    assert f"cost_usd is 0 in {idle} trial" in findings(result)["zero-cost"]


def test_a_guard_on_a_phase_that_one_trial_never_reached_leaves_a_verdict(lab):
    phases = {"plan": {"command": "[ $((FAIRTRIAL_SEED % 3)) != 0 ]"}, "build": {"command": "ask 1"}}
    arms = {"plain": {"phases": list(phases)}, "treated": {"phases": list(phases), "env": {"X": "1"}}}
    keys = {"phases": phases, "decision": {"guards": {"build.cost_usd": 0.5}}, "design": {"repeats": 4}}
    with ModelServer() as server:
        result = lab.run(env=with_caller(lab, server, arms, **keys))
    assert result["complete"] and "build.cost_usd is 0 in" in findings(result)["zero-cost"]


class Raw:
    def __init__(self, url):
        self.url = url


def test_every_try_that_the_provider_counted_is_spend_and_the_budget_ends_the_tries(lab):
    tries = []
    opening = {"type": "message_start", "message": {"usage": {"input_tokens": 4000, "output_tokens": 10}}}
    broken = (
        SSE
        + b'data: %b\n\ndata: {"type":"error","error":{"type":"overloaded_error"}}\n\n' % json.dumps(opening).encode()
    )

    def answer(connection, *_):
        tries.append(1)
        connection.sendall(broken if len(tries) < 4 else SSE + START + END)

    with raw_server(answer) as url:
        result = lab.run("--budget", 6, "--jobs", 1, env=with_caller(lab, Raw(url)), code=3)
    assert (len(tries), result["spend"]["known_usd"]) == (2, pytest.approx(8.2))
    assert "budget of $6 is spent" in result["stopped"]


def test_an_advisor_is_part_of_the_arms_cost_at_its_own_price(lab):
    advice = {"type": "advisor_message", "model": "wise-model", "input_tokens": 1000, "output_tokens": 0}
    ending = {"type": "message_delta", "usage": {"output_tokens": 10, "iterations": [advice]}}
    answer = SSE + START + b'data: %b\n\ndata: {"type":"message_stop"}\n\n' % json.dumps(ending).encode()
    with raw_server(lambda connection, *_: connection.sendall(answer)) as url:
        result = lab.run(env=with_caller(lab, Raw(url), prices={"wise-model": {"input": 5000, "output": 0}}))
    usage = trials_of(result, "plain")[0]["usage"]
    assert {each["model"]: each["cost_usd"] for each in usage} == pytest.approx({"lab-model": 0.107, "wise-model": 5})
    assert result["spend"]["usd"] == pytest.approx(6 * 5.107)
    assert lab.json("verify")["problems"] == []


def test_a_model_that_answers_under_another_spelling_has_the_price_of_the_one_declared(lab):
    asked, served = "anthropic/claude-sonnet-4.6", "anthropic/claude-4.6-sonnet-20260217"
    with ModelServer(served=lambda seen: served) as server:
        env = with_caller(lab, server, defaults={"model": asked}, limits={"budget_usd": 5})
        listed = lab.run(env=env)
        own = lab.change(prices={asked: {"input": 1000, "output": 0}}).cli("freeze", env=env) and lab.json("report")
    assert scores(listed, "plain", "cost_usd")[0] == pytest.approx((100 * 3 + 40 * 0.3 + 10 * 3.75 + 20 * 15) / 1e6)
    assert scores(own, "plain", "cost_usd")[0] == pytest.approx(0.15)


def test_the_hour_of_the_freeze_does_not_change_a_price(monkeypatch):
    costs = set()
    for hour in (2, 5, 20):
        moment = datetime(2026, 12, 1, hour, tzinfo=UTC)
        monkeypatch.setattr(price_library, "datetime", type("At", (), {"now": staticmethod(lambda _, at=moment: at)}))
        prices = PriceList(list(price_library.look_up_prices(["deepseek-v4-flash"], [])), {})
        costs.add(prices.cost("deepseek-v4-flash", Tokens(input=1_000_000)).billed)
    assert costs == {0.3}


def agents(lab, server, arms, **keys):
    for arm in arms.values():
        installed(arm["agent"])
        arm["agent_version"] = VERSIONS[arm["agent"]]
    lab.experiment(arms, defaults={"base_url": server.url, "api_key_env": "WORK_KEY"}, **keys)
    return operator(lab.root.parent / "home", WORK_KEY=KEY)


def test_the_agents_default_models_have_a_price(lab):
    arms = {
        "sonnet": {"agent": "claude-code", "model": "sonnet"},
        "none": {"agent": "claude-code"},
        "codex": {"agent": "codex"},
    }
    with ModelServer() as server:
        result = lab.run("--budget", 5, "--trials", 3, env=agents(lab, server, arms), code=3)
    costs = {arm: scores(result, arm, "cost_usd")[0] for arm in arms}
    # The first two are what Claude Code itself reports for these two answers.
    assert costs == pytest.approx({"sonnet": 0.000858, "none": 0.001716, "codex": 0.003232})


@pytest.mark.slow
def test_geminis_default_models_have_a_price(lab):
    version, _ = TESTED["gemini"]
    install_on_host(AGENTS["gemini"], (), version, os.environ, print)
    with ModelServer() as server:
        gemini = {"agent": "gemini", "agent_version": version, "base_url": server.url, "api_key_env": "WORK_KEY"}
        lab.experiment({"default": gemini, "flash": gemini | {"model": "flash"}}, limits={"budget_usd": 5})
        result = lab.run(env=operator(lab.root.parent / "home", WORK_KEY=KEY))
    assert all(trial["metrics"]["cost_usd"] > 0 for trial in result["trials"]) and result["spend"]["usd"] > 0


def test_a_model_with_no_price_stops_the_run_after_the_seat_checks_with_the_lines_to_paste(lab):
    def newer(family):
        variable = f"ANTHROPIC_DEFAULT_{family.upper()}_MODEL"
        return {"agent": "claude-code", "model": family, "env": {variable: f"claude-{family}-9-9"}}

    with ModelServer() as server:
        env = agents(lab, server, {"small": newer("sonnet"), "big": newer("opus")}, decision=GUARD)
        said = lab.cli("run", env=env, code=2).stderr
        assert {start["purpose"] for start in lab.ledger("start")} == {"check"}
        lines = said[said.index("[prices.") :]
        assert sorted(re.findall(r'\[prices\."(.*)"\]', lines)) == ["claude-opus-9-9", "claude-sonnet-9-9"]
        with (lab.root / "experiment.toml").open("a") as file:
            file.write("\n" + lines.replace("?", "1000"))
        result = lab.run("--trials", 1, env=env, code=3)
    assert [trial["metrics"]["cost_usd"] for trial in result["trials"] if trial["metrics"]] == [pytest.approx(0.34)]


def test_amending_the_treatment_keeps_the_controls_pilot(lab):
    lab.experiment().cli("run", "--pilot")
    lab.change(arms={"treated": {"command": f"{SOLVE}; true"}}).cli("amend", "--reason", "A better treatment.")
    lab.cli("run", "--pilot")
    assert len(lab.ledger("start")) == 4
    lab.change(arms={"plain": {"command": "true"}}).cli("amend", "--reason", "Another control.")
    lab.cli("run", "--pilot")
    assert len(lab.ledger("start")) == 8 and lab.json("verify")["problems"] == []
