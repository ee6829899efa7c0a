"""Prices, the cost of a trial, and the budget."""

import random

import pytest
from genai_prices import Usage, calc_price

from fairtrial.config.price_library import look_up_prices
from fairtrial.core.usage import Tokens
from fairtrial.model.prices import PriceList
from support.caller import REQUEST_USD, fault_kinds, with_caller
from support.lab import findings, scores, trials_of
from support.model_server import ModelServer


@pytest.mark.parametrize(
    "model", ["claude-sonnet-4-5-20250929", "claude-haiku-4-5", "gpt-5.5", "gpt-4o-mini", "gemini-2.5-pro"]
)
def test_frozen_prices_agree_with_the_library(model):
    prices, chance = (
        PriceList(list(look_up_prices(["claude-opus-4-5", "gpt-4o", "gemini-2.5-flash"], [])), {}),
        random.Random(1),
    )
    for _ in range(30):
        fresh, read, output = (chance.randrange(200_000) for _ in range(3))
        write = chance.randrange(50_000) if "claude" in model else 0
        usage = Usage(
            input_tokens=fresh + read + write, cache_read_tokens=read, cache_write_tokens=write, output_tokens=output
        )
        expected = float(calc_price(usage, model).total_price)
        assert prices.cost(model, Tokens(fresh, read, write, output)).billed == pytest.approx(expected)
    assert prices.cost("a-model-nobody-sells", Tokens(1)) is None


def test_tokens_are_disjoint_and_a_cache_neutral_cost_stands_beside_the_billed(lab):
    with ModelServer() as server:
        result = lab.run(env=with_caller(lab, server, limits={"rehearsal": True}))
    metrics = trials_of(result, "treated")[0]["metrics"]
    assert [metrics[f"{kind}_tokens"] for kind in ("input", "cache_read", "cache_write", "output")] == [200, 80, 20, 40]
    assert metrics["cost_usd"] == metrics["main.cost_usd"] == pytest.approx(2 * REQUEST_USD)
    assert metrics["cache_neutral_cost_usd"] == pytest.approx(2 * (0.15 + 0.2))
    assert [trial["arm"] for trial in result["trials"]] in (
        ["plain", "treated", "treated", "plain"],
        ["treated", "plain", "plain", "treated"],
    )
    assert lab.json("status")["spend_usd"] == pytest.approx(9 * REQUEST_USD)  # the rehearsal too


def test_an_unknown_price_is_null_and_cannot_have_a_budget(lab):
    with ModelServer() as server:
        env = with_caller(lab, server, prices=None)
        assert '[prices."lab-model"]' in lab.cli("run", "--budget", 5, env=env, code=2).stderr
        assert server.requests == []
        result = lab.run(env=env)
    assert (scores(result, "plain", "cost_usd"), scores(result, "plain", "output_tokens")) == ([None] * 2, [20] * 2)
    assert result["spend"]["usd"] is None
    lab.change(prices={"lab-model": {"input": 1000, "output": 0}}).cli("amend", "--reason", "priced", env=env)
    assert scores(lab.json("report"), "plain", "cost_usd") == [pytest.approx(0.15)] * 2


def test_discarded_attempts_count_toward_spend(lab):
    with ModelServer() as server:
        env = with_caller(lab, server, {"plain": "ask 1", "treated": "ask 1; exit 75"}, limits={"attempts": 2})
        assert lab.run(env=env, code=3)["spend"]["usd"] == pytest.approx(6 * REQUEST_USD)


def test_a_block_starts_only_if_it_fits_and_a_larger_budget_resumes(lab):
    with ModelServer() as server:
        env = with_caller(lab, server, design={"repeats": 4}, limits={"budget_usd": 2.5, "jobs": 8})
        paused = lab.run(env=env, code=3)
        assert [trial["status"] for trial in paused["trials"]] == ["graded"] * 4 + ["pending"] * 4
        assert "the next block would cost about $0.972" in paused["stopped"]
        assert lab.change(limits={"budget_usd": 10}).run(env=env)["complete"]
    assert (len(server.requests), fault_kinds(lab)) == (12, {})


def test_the_gateway_cuts_off_a_runaway_and_it_is_not_scored(lab):
    with ModelServer() as server:
        env = with_caller(lab, server, {"plain": "ask 500", "treated": "ask 501"})
        result = lab.run("--budget", 1, "--jobs", 1, env=env, code=3)
    assert (len(server.requests), fault_kinds(lab)) == (4, {"budget": 1})
    assert "budget of $1 is spent" in result["stopped"]
    assert "uneven-faults" not in findings(result)


def test_a_command_that_could_bypass_the_gateway_and_never_used_it_has_no_known_cost(lab):
    with ModelServer() as server:
        result = lab.run(env=with_caller(lab, server, {"shut": "true", "open": {"command": "true", "network": "open"}}))
    assert (scores(result, "shut", "cost_usd"), scores(result, "open", "cost_usd")) == ([0, 0], [None, None])
    assert lab.json("verify")["problems"] == []
