"""What each agent says of its own run."""

import pytest

from fairtrial.agents import output_parsing
from fairtrial.agents.base import Agent
from fairtrial.agents.registry import AGENTS
from fairtrial.core import untrusted_json
from fairtrial.core.usage import Tokens
from support.fuzzing import check_storable, check_tokens, dump, fuzz, sometimes_damage, spoil


def samples(fresh=100, cached=40, output=20, requests=2, models=("m",)):
    """Each agent's output, and the files that it leaves, cut down to the fields that are read."""
    whole = fresh + cached
    claude = {"inputTokens": fresh, "cacheReadInputTokens": cached, "cacheCreationInputTokens": 0}
    acp = {"inputTokens": fresh, "cachedInputTokens": cached, "cachedWriteTokens": 0, "outputTokens": output}
    copilot = {"inputTokens": whole, "cacheReadTokens": cached, "cacheWriteTokens": 0, "outputTokens": output}
    gemini = {"input_tokens": whole, "cached": cached, "total_tokens": whole + output}
    step = {"input": fresh, "output": output, "reasoning": 0, "cache": {"read": cached, "write": 0}}
    chat = {"prompt_tokens": whole, "prompt_tokens_details": {"cached_tokens": cached}, "completion_tokens": output}
    codex = {"input_tokens": whole, "cached_input_tokens": cached, "output_tokens": output}
    quota = {"model_usage": [{"model": model, "token_count": acp} for model in models]}
    return {
        "claude-code": {
            "stdout": [
                {"type": "system", "subtype": "init", "mcp_servers": [{"name": "docs", "status": "failed"}]},
                {"type": "result", "subtype": "success", "is_error": False, "result": "Done.", "num_turns": requests}
                | {"modelUsage": dict.fromkeys(models, claude | {"outputTokens": output})},
            ]
        },
        "codex": {
            "stdout": [
                {"type": "item.completed", "item": {"type": "agent_message", "text": "Done."}},
                {"type": "turn.completed", "usage": codex},
            ]
        },
        "gemini": {
            "stdout": [
                {"type": "tool_result", "status": "success"},
                {"type": "message", "role": "assistant", "content": "Done."},
                {"type": "result", "status": "success", "stats": {"models": dict.fromkeys(models, gemini)}},
            ]
        },
        "opencode": {
            "stdout": [
                {"type": "tool_use", "part": {"tool": "bash"}},
                {"type": "text", "part": {"text": "Done."}},
                {"type": "step_finish", "part": {"reason": "stop", "tokens": step}},
            ]
        },
        "copilot": {
            "stdout": [
                {"type": "session.mcp_servers_loaded", "data": {"servers": [{"name": "docs", "status": "failed"}]}},
                {"type": "assistant.message", "data": {"content": "Done."}},
            ],
            "copilot-usage.json": {
                "modelMetrics": dict.fromkeys(models, {"usage": copilot, "requests": {"count": requests}})  # noqa: RUF024
            },
        },
        "mini-swe-agent": {
            "mini-trajectory.json": {
                "info": {"exit_status": "Submitted", "submission": "Done."},
                "messages": [{"content": "ls", "extra": {"response": {"model": "m", "usage": chat}}}],
            }
        },
        "acp": {
            "stdout": [
                {"type": "end", "claude": True, "message": "Done.", "tool_calls": requests - 1}
                | {"results": [{"_meta": {"quota": quota}}], "mcp_failed": [{"name": "docs"}]}
            ]
        },
    }


SAMPLES = samples()
ENDINGS = {
    "claude-code": {"type": "result", "subtype": "success", "is_error": True, "api_error_status": 429, "result": "No"},
    "codex": {"type": "turn.failed", "error": {"message": "unexpected status 429"}},
    "gemini": {"type": "result", "status": "error", "error": {"message": "rate limit"}},
    "opencode": {"type": "error", "error": {"name": "APIError", "data": {"statusCode": 429, "message": "No"}}},
    "copilot": {"type": "session.error", "data": {"statusCode": 429, "errorType": "rate_limit", "message": "No"}},
    "acp": {"type": "end", "error": "session/prompt: no", "refusal": {"code": 429, "data": {"errorKind": "x"}}},
}
AIDER = b"Repo-map: disabled\nDone.\nTokens: 1k sent, 20 received.\nlitellm.RateLimitError: slow\nThe API provider\n"


def parse_sample(name, sample, out, change=lambda data: data):
    for path in out.iterdir():
        path.unlink()
    for file in SAMPLES[name].keys() & sample.keys() - {"stdout"}:
        (out / file).write_bytes(change(dump(sample[file])))
    events = sample.get("stdout")
    return AGENTS[name].parse_output(
        change(b"\n".join(map(dump, events if isinstance(events, list) else [events]))), out
    )


def total(found):
    counts = [request.tokens for request in found.requests or ()]
    return None if found.requests is None or None in counts else Tokens(*map(sum, zip(*counts, strict=True)))


def test_every_agent_that_gives_a_self_report_has_a_valid_sample(tmp_path):
    assert {name for name, agent in AGENTS.items() if type(agent).parse_output is not Agent.parse_output} == {
        *SAMPLES,
        "aider",
    }
    for name, sample in SAMPLES.items():
        found = parse_sample(name, sample, tmp_path)
        assert (total(found), found.final_message, found.failed) == (Tokens(100, 40, 0, 20), "Done.", False)
    for name, ending in ENDINGS.items():
        assert parse_sample(name, {"stdout": [ending]}, tmp_path).fault


@fuzz(300, 15_000)
def test_any_output_gives_a_valid_self_report(rng, tmp_path):
    name = rng.choice([*SAMPLES, "aider"])
    if name == "aider":
        found = AGENTS[name].parse_output(
            sometimes_damage(rng, b"\n".join(rng.choices(AIDER.splitlines(), k=6))), tmp_path
        )
    else:
        sample = SAMPLES[name]
        if name in ENDINGS and rng.random() < 0.3:
            sample = sample | {"stdout": [*sample["stdout"], ENDINGS[name]]}
        found = parse_sample(name, spoil(rng, sample), tmp_path, lambda data: sometimes_damage(rng, data))
    "".join([found.final_message, *found.mcp_failed]).encode()
    assert total(found) != Tokens()
    for request in (found.requests or ())[:5]:
        check_tokens(request.tokens)
        check_storable(request)
    if found.fault:
        check_storable(found.fault)


@pytest.mark.parametrize("name", SAMPLES)
def test_the_zeros_of_a_server_that_does_not_count_are_unknown(tmp_path, name):
    assert total(parse_sample(name, samples(0, 0, 0)[name], tmp_path)) is None


def test_a_result_that_lists_no_model_is_unknown(tmp_path):
    assert total(parse_sample("claude-code", samples(models=())["claude-code"], tmp_path)) is None


@pytest.mark.parametrize("name", ["claude-code", "copilot", "acp"])
def test_a_few_lines_cannot_claim_requests_without_end(tmp_path, name):
    found = parse_sample(name, samples(requests=10**9, models=[f"m{n}" for n in range(20)])[name], tmp_path)
    assert len(found.requests) <= 10_000 and total(found) == Tokens(2000, 800, 0, 400)


def test_steps_are_not_added_up_when_one_is_lost_or_they_are_too_many(tmp_path):
    step, read = dump(SAMPLES["opencode"]["stdout"][-1]) + b"\n", AGENTS["opencode"].parse_output
    assert total(read(b"a notice\n" + step * 2, tmp_path)) == Tokens(200, 80, 0, 40)
    for stdout in (step + step[:30] + b"\n" + step, step * (output_parsing.MAX_REQUESTS + 1)):
        assert read(stdout, tmp_path).requests is None


def test_a_flood_is_not_parsed(tmp_path):
    flood = b'{"a":[' + b"0," * untrusted_json.MAX_JSON_VALUES + b"0]}"
    (tmp_path / "flood").write_bytes(flood)
    assert output_parsing.read_json_file(tmp_path / "flood") is None
    assert output_parsing.parse_events(b"{}\n" + flood) == output_parsing.parse_events(b"{}\n" * 500_001) == []
