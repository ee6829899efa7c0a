"""The model that an arm declares is the one that does its work, and a change is never silent."""

import json

import pytest

from support.agents import KEY, VERSIONS, installed, operator
from support.caller import PRICES, REQUEST_USD, fault_kinds, with_caller
from support.lab import findings, scores
from support.model_server import ModelServer

BIG = {"big-model": {name: 10 * rate for name, rate in PRICES["lab-model"].items()}}
OWN_SEATS = {"plain": {"command": "ask 1", "seats": ["one"]}, "treated": {"command": "ask 2", "seats": ["two"]}}


def graded(result):
    return sum(trial["status"] == "graded" for trial in result["trials"])


@pytest.mark.parametrize("trials_before", [pytest.param(1, marks=pytest.mark.slow), 2])
def test_an_alias_that_swaps_the_model_mid_run_stops_it(lab, trials_before):
    with ModelServer() as server:
        env = with_caller(lab, server, OWN_SEATS, ("one", "two"), prices=BIG, limits={"jobs": 1})
        paused = lab.run("--trials", trials_before, env=env, code=3)
        seat = "two" if scores(paused, "plain")[0] is not None else "one"
        stopped = lab.change(seats={seat: {"models": {"lab-model": "big-model"}}}).run(env=env, code=3)
        assert "lab-model was answered by lab-model until now, and then by big-model" in stopped["stopped"]
        big = sum(seen.model == "big-model" for seen in server.requests)
        assert stopped["spend"]["usd"] == pytest.approx((len(server.requests) + 9 * big) * REQUEST_USD)
        result = lab.change(seats={seat: {"models": None}}).run(env=env)
    assert [arm["models"] for arm in result["arms"]] == [["lab-model"]] * 2
    assert {usage["model"] for trial in result["trials"] for usage in trial["usage"]} == {"lab-model"}
    assert fault_kinds(lab) == {"wrong-model": 1}
    assert lab.json("verify")["problems"] == []


@pytest.mark.parametrize(("alias", "price", "note"), [("big-model", 10, ""), ("our-name", 1, ", priced as lab-model")])
def test_an_alias_is_priced_and_reported_as_what_it_is(lab, alias, price, note):
    with ModelServer() as server:
        env = with_caller(lab, server, prices=BIG, limits={"budget_usd": 100})
        result = lab.change(seats={"one": {"models": {"lab-model": alias}}}).run(env=env)
    assert scores(result, "plain", "cost_usd") == [pytest.approx(price * REQUEST_USD)] * 2
    assert f"{alias} for lab-model on the seat one{note}." in findings(result)["model-alias"]
    request = lab.ledger("usage")[0]["request"]
    assert [request[name] for name in ("declared", "requested", "served")] == ["lab-model", "lab-model", alias]


def test_a_providers_own_alias_that_moves_mid_run_stops_it(lab):
    with ModelServer(served=lambda seen: f"deepseek-v4-{'flash' if len(server.requests) < 4 else 'pro'}") as server:
        env = with_caller(lab, server, defaults={"model": "deepseek-chat"}, limits={"jobs": 1})
        result = lab.run(env=env, code=3)
    assert (graded(result), fault_kinds(lab)) == (2, {"wrong-model": 1})
    assert "by deepseek-v4-flash until now, and then by deepseek-v4-pro" in result["stopped"]


def test_a_judges_model_is_held_too(lab):
    lab.write({"rubric.toml": '[dimensions.care]\ndescription = "Care."\n'})
    care = {"score": 4, "reason": "Fine.", "citations": ["answer.txt:1"]}
    verdict = json.dumps({"dimensions": {"care": care}, "architecture": "None."})
    judge = {
        "command": f"grep -q right && n=4 || n=1; ask 1; echo '{verdict}' | sed s/4/$n/",
        "model": "judge-model",
        "seats": ["two"],
        "rubric": "rubric.toml",
    }
    with ModelServer() as server:
        env = with_caller(lab, server, seats=("one", "two"), judge=judge | {"repeats": 1}, limits={"jobs": 1})
        lab.change(defaults={"seats": ["one"]}).run("--trials", 2, env=env, code=3)
        result = lab.change(seats={"two": {"models": {"judge-model": "big-model"}}}).run(env=env, code=3)
    assert graded(result) == 2 and "judge-model was answered by" in result["stopped"]
    assert lab.json("verify")["problems"] == []


def test_arms_that_declare_two_models_and_get_one_stop_unless_that_is_meant(lab):
    arms = {"plain": "ask 1", "treated": {"command": "ask 1", "model": "big-model"}}
    with ModelServer() as server:
        env = with_caller(lab, server, arms, limits={"rehearsal": True, "jobs": 1})
        result = lab.change(seats={"one": {"models": {"big-model": "lab-model"}}}).run(env=env, code=3)
        assert graded(result) == 0 and "meant to differ in model, but lab-model answered both" in result["stopped"]
        lab.change(design={"a_a": True}).cli("amend", "--reason", "One model is meant.", env=env)
        assert "both were served by lab-model" in findings(lab.run(env=env))["same-model"]


def test_arms_that_differ_only_in_the_spelling_of_one_model_stop(lab):
    arms = {"plain": "ask 1", "treated": {"command": "ask 1", "model": "lab-model-20260101"}}
    with ModelServer(served=lambda seen: "lab-model-20260101") as server:
        result = lab.run(env=with_caller(lab, server, arms, limits={"jobs": 1}), code=3)
    assert "meant to differ in model" in result["stopped"] and "fairtrial amend" in result["stopped"]


def test_a_command_that_asks_for_another_model_than_its_arms_is_not_scored(lab):
    with ModelServer() as server:
        env = with_caller(lab, server, {"plain": "ask 1", "treated": "FAIRTRIAL_MODEL=big-model ask 1"})
        result = lab.run(env=env, code=3)
    assert set(scores(result, "treated")) == {None}
    assert "was given lab-model, and asked for big-model instead" in result["stopped"]


def claude(lab, server, arms, **keys):
    installed("claude-code")
    defaults = {"agent": "claude-code", "agent_version": VERSIONS["claude-code"], "base_url": server.url}
    lab.experiment(arms, defaults=defaults, **keys)
    return operator(lab.root.parent / "home", ANTHROPIC_API_KEY=KEY)


def test_an_agent_that_asks_for_another_model_is_stopped_at_its_seat_check(lab):
    swapped = {"model": "sonnet", "env": {"ANTHROPIC_DEFAULT_SONNET_MODEL": "claude-haiku-4-5"}}
    with ModelServer() as server:
        result = lab.run(env=claude(lab, server, {"big": {"model": "opus"}, "small": swapped}), code=3)
    assert "claude-code was given sonnet, and asked for claude-haiku-4-5 instead" in result["stopped"]
    assert {start["purpose"] for start in lab.ledger("start")} == {"check"}


def test_an_agents_default_against_the_same_model_by_name_is_stopped_at_the_seat_checks(lab):
    with ModelServer() as server:
        result = lab.run(env=claude(lab, server, {"default": {}, "named": {"model": "opus"}}), code=3)
    assert "meant to differ in model, but claude-opus-5-6 answered both" in result["stopped"]
    assert {start["purpose"] for start in lab.ledger("start")} == {"check"}


SWITCHER = """#!/usr/bin/env python3
import json, os, sys, urllib.request
messages = [{"role": "user", "content": "Work."}]
for model in sys.argv[1:]:
    body = json.dumps({"model": model, "messages": messages, "tools": [{"name": "bash"}]}).encode()
    request = urllib.request.Request(
        os.environ["FAIRTRIAL_BASE_URL"] + "/v1/messages", body, {"x-api-key": os.environ["FAIRTRIAL_API_KEY"]}
    )
    messages.append({"role": "assistant", "content": json.load(urllib.request.urlopen(request))["content"]})
    messages.append({"role": "user", "content": "Go on."})
"""


def test_a_main_conversation_that_goes_on_with_another_model_is_a_finding(lab):
    lab.write({"tools/talk": SWITCHER})
    with ModelServer() as server:
        env = with_caller(lab, server, {"plain": "talk lab-model lab-model", "treated": "talk lab-model big-model"})
        assert "in 2 of 2 trials of treated." in findings(lab.run(env=env))["model-switched"]
