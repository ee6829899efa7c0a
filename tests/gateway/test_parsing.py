"""The parts of the gateway that need no socket."""

import json
import random

import pytest
from yarl import URL

from fairtrial.core.faults import FaultKind as Kind
from fairtrial.core.usage import Tokens
from fairtrial.gateway import interface
from fairtrial.gateway.decoding import SseSplitter
from fairtrial.gateway.model_names import is_requested_model
from fairtrial.gateway.proxy import choose_outbound_proxy, is_host_allowed
from fairtrial.gateway.request import list_candidate_urls
from fairtrial.gateway.response import ResponseParser, count_tokens
from fairtrial.gateway.upstream import classify_error

APIS = ("anthropic", "responses", "chat", "gemini")
EVENTS = [
    {"type": "message_start", "message": {"model": "é", "usage": {"input_tokens": 7, "output_tokens": 1}}},
    {"type": "message_delta", "usage": {"input_tokens": None, "output_tokens": 9}},
    {"type": "message_stop"},
]


def read(api, data, rng):
    splitter, answer, found, at = SseSplitter(), ResponseParser(api), [], 0
    while at < len(data):
        size = rng.choice((1, 1, 2, 3, 50)) if rng else len(data)
        found += splitter.feed(data[at : at + size])
        at += size
    found += splitter.finish()
    assert b"".join(event.raw for event in found) == data
    for event in found:
        answer.read_event(event.data)
    answer.end_stream(cleanly=True)
    return answer.is_complete, answer.tokens, answer.model, answer.events


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_any_chunking_gives_the_same_answer(newline):
    stream = "".join(f": ping\n\nevent: x\ndata: {json.dumps(event, ensure_ascii=False)}\n\n" for event in EVENTS)
    for seed in range(100):
        got = read("anthropic", stream.replace("\n", newline).encode(), random.Random(seed))
        assert got == (True, Tokens(input=7, output=9), "é", EVENTS)


def test_nonsense_never_raises_and_reads_the_same_in_any_chunking():
    names = ["type", "message", "response", "usage", "usageMetadata", "choices", "candidates", "error", "model", "code"]
    names += ["input_tokens", "output_tokens", "promptTokenCount", "finishReason", "iterations"]

    def junk(depth):
        if depth and rng.random() < 0.6:
            return {name: junk(depth - 1) for name in rng.sample(names, 5)}
        return rng.choice([None, -1, 5, 1e999, True, "\ud800", "message_delta", "message_stop", [], [{}], [1]])

    for seed in range(200):
        rng = random.Random(seed)
        body = json.dumps(junk(3)).encode()
        pieces = [b"data: " + body + b"\n\n", b"\r", b"\n", b"\r\n", b"data: [DONE]", rng.randbytes(5)]
        data, api = b"".join(rng.choices(pieces, k=8)), rng.choice(APIS)
        assert read(api, data, rng) == read(api, data, None)
        ResponseParser(api).read_body(body)
        classify_error(rng.choice((200, 400, 429)), {"retry-after": "soon"}, body)


def test_each_providers_usage_becomes_disjoint_counts():
    plain = {"input_tokens": 50, "output_tokens": 5}
    hour = {"cache_creation_input_tokens": 9, "cache_creation": {"ephemeral_1h_input_tokens": 4}}
    assert count_tokens("anthropic", plain | hour) == (50, 0, 9, 5, 4)
    steps = [plain | {"type": "compaction"}, plain | {"type": "message"}]
    assert count_tokens("anthropic", plain | {"iterations": steps}) == (100, 0, 0, 10, 0)
    details = {"input_tokens_details": {"cached_tokens": 20, "cache_write_tokens": 10}}
    assert count_tokens("responses", plain | details) == (20, 20, 10, 5, 0)
    assert count_tokens("chat", {"prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 20}) == (9, 0, 0, 11, 0)


def test_missing_or_impossible_usage_is_unknown():
    for rest in ({}, {"completion_tokens": 1, "prompt_cache_hit_tokens": 6}, {"completion_tokens": "1"}):
        assert count_tokens("chat", {"prompt_tokens": 5} | rest) is None
    assert count_tokens("chat", {"prompt_tokens": 0, "completion_tokens": 0}) is None


def test_spellings_of_one_model_pass_and_other_models_do_not():
    same = """gpt-4o gpt-4o-2024-08-06, openai/gpt-4o gpt-4o, claude-3-5-haiku-latest claude-3-5-haiku-20241022,
        claude-sonnet-4-0 claude-sonnet-4-20250514, claude-sonnet-4-5 us.anthropic.claude-sonnet-4-5-20250929-v1:0,
        sonnet claude-sonnet-4-6, llama3 llama3:8b, qwen2.5-coder /m/Qwen2.5-Coder-7B-Q4_K_M.gguf,
        gemini-flash-latest gemini-2.5-flash, gemini-2.5-pro models/gemini-2.5-pro-preview-05-06"""
    other = """gpt-4o gpt-4o-mini, gpt-4o-mini gpt-4o, gpt-4o gpt-4o-mini-2024-07-18, gpt-5 gpt-5.1,
        claude-sonnet-4 claude-sonnet-4-5, gpt-4o-2024-05-13 gpt-4o-2024-08-06, llama3:70b llama3:8b,
        opus claude-sonnet-4-6, gemini-flash-latest gemini-2.5-flash-lite, qwen3 llama.gguf"""
    assert [pair for pair in same.split(",") if not is_requested_model(*pair.split())] == []
    assert [pair for pair in other.split(",") if is_requested_model(*pair.split())] == []


GOOGLE = {"message": "You exceeded your current quota", "retryDelay": "36s"}


@pytest.mark.parametrize(
    ("status", "error", "kind", "wait"),
    [
        (400, {"type": "invalid_request_error", "message": "Your credit balance is too low"}, Kind.NO_QUOTA, None),
        (429, {"type": "usage_limit_reached", "resets_in_seconds": 13872}, Kind.NO_QUOTA, 13872),
        (429, GOOGLE | {"quotaId": "GenerateRequestsPerDayPerProject"}, Kind.NO_QUOTA, None),
        (429, GOOGLE | {"quotaId": "GenerateRequestsPerMinutePerProject"}, Kind.RATE_LIMIT, 36),
        (400, {"message": "API key not valid. Please pass a valid API key."}, Kind.REVOKED_KEY, None),
        (403, {"type": "permission_error"}, Kind.REVOKED_KEY, None),
        (404, {"type": "not_found_error", "message": "model: claude-nope"}, Kind.WRONG_MODEL, None),
        (200, {"type": "overloaded_error"}, Kind.OVERLOAD, None),
        (200, {"code": "rate_limit_exceeded", "message": "Please try again in 250ms."}, Kind.RATE_LIMIT, 0.25),
        (200, {"code": "context_length_exceeded"}, None, None),
        (400, {"message": "Unsupported parameter: 'top_p' is not supported with this model."}, None, None),
    ],
)
def test_errors_are_classified(status, error, kind, wait):
    classified = classify_error(status, {}, json.dumps({"error": error}).encode())
    assert (classified.kind, classified.retry_after) == (kind, wait)


def test_a_subscriptions_limit_shows_only_in_its_headers():
    classified = classify_error(429, {"anthropic-ratelimit-unified-status": "rejected", "retry-after": "300"}, b"{}")
    assert (classified.kind, classified.retry_after) == (Kind.NO_QUOTA, 300)


def test_a_version_is_not_doubled():
    for base, path in (("", "/v1"), ("/v1/", "/v1"), ("/x", "/x/v1"), ("/backend-api/codex", "/backend-api/codex")):
        first, *_ = list_candidate_urls(f"https://a.invalid{base}", "/v1/responses", "b=1")
        assert first == f"https://a.invalid{path}/responses?b=1"


def test_host_lists_and_proxy_settings():
    hosts = ("a.invalid", "b.invalid:443", "*.c.invalid")
    names = ("A.invalid", "x.a.invalid", "b.invalid", "x.c.invalid", "xc.invalid", "c.invalid")
    assert [name for name in names if is_host_allowed(name, 80, hosts)] == ["A.invalid", "x.c.invalid"]
    environ = {"HTTPS_PROXY": "proxy.invalid:3128", "NO_PROXY": "a.invalid, .b.invalid"}
    names = ("127.0.0.1", "localhost", "x.a.invalid", "b.invalid", "xa.invalid")
    assert [name for name in names if choose_outbound_proxy(URL(f"https://{name}"), environ)] == ["xa.invalid"]


def test_waits_that_overlap_count_once_and_one_under_way_counts(monkeypatch):
    waits = interface.GatewayStatus()
    for owner, start, end in (("a", 0, 4), ("b", 1, 2), ("c", 3, 5)):
        waits.begin_wait(owner, start)
        waits.end_wait(owner, end)
    waits.begin_wait("d", 8)
    monkeypatch.setattr(interface.time, "monotonic", lambda: 10)
    assert waits.count_waited_seconds() == 7
