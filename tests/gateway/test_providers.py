"""Shapes that real providers send, each written afresh after a recorded exchange or the provider's docs."""

import json

import pytest

from fairtrial.core.faults import FaultKind as Kind
from fairtrial.core.usage import Tokens
from support.gateway_client import END, SSE, START, canned, raw_server, serving
from support.model_server import ModelServer

USAGE = {"prompt_tokens": 30, "completion_tokens": 4}


def plain(body, status=200, kind="application/json"):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    return b"HTTP/1.1 %d X\r\ncontent-type: %b\r\nconnection: close\r\n\r\n%b" % (status, kind.encode(), data)


def stream(*events):
    return SSE + b"".join(b"data: %b\n\n" % json.dumps(event).encode() for event in events) + b"data: [DONE]\n\n"


def chat(finish="stop", **more):
    return {"choices": [{"message": {"content": "Hi"}, "finish_reason": finish}], "usage": USAGE} | more


@pytest.mark.parametrize(
    ("asked", "served", "is_same"),
    [
        ("gpt-5.6", "gpt-5.6-sol", True),
        ("anthropic/claude-sonnet-4.6", "anthropic/claude-4.6-sonnet-20260217", True),
        ("anthropic/claude-sonnet-4-5", "anthropic/claude-4.5-sonnet-20250929", True),
        ("llama3.3-70b", "llama-3.3-70b", True),
        ("deepseek-reasoner", "deepseek-v4-flash", True),
        ("compound-beta", "groq/compound", True),
        ("gpt-4-vision-preview", "gpt-4-1106-vision-preview", True),
        ("gpt-4-0125-preview", "gpt-4-1106-preview", False),
        ("gpt-4o-2024-08-06", "gpt-4o-2024-08-06-mini", False),
        ("team-chat", "gpt-4.1-mini", False),
        ("google/gemini-2.0-flash-exp:free", "x-ai/grok-4", False),
        ("gpt-5.6", "gpt-5.6-luna", False),
        ("gpt-5.6-luna", "gpt-5.6-sol", False),
        ("gpt-5.5", "gpt-5.6-sol", False),
        ("anthropic/claude-sonnet-4.5", "anthropic/claude-5.4-sonnet", False),
        ("anthropic/claude-sonnet-4.6", "anthropic/claude-4.6-opus-20260205", False),
        ("deepseek-v4-pro", "deepseek-v4-flash", False),
        ("compound-beta", "groq/compound-mini", False),
        ("qwen3-30b-a3b", "qwen3-3b-a30b", False),
    ],
)
def test_only_another_model_stops_a_phase(asked, served, is_same):
    with ModelServer(served=lambda seen: served) as server, serving(server.url) as (client, gateway):
        client.ask("chat", model=asked)
    assert (gateway.fault and gateway.fault.kind) == (None if is_same else Kind.WRONG_MODEL)
    assert (client.requests[0].requested, client.requests[0].served) == (asked, served)


@pytest.mark.parametrize(
    ("answer", "tokens"),
    [
        pytest.param(
            stream({"choices": [{"delta": {}, "finish_reason": "stop"}], "x_groq": {"usage": USAGE}}),
            Tokens(30, 0, 0, 4),
            id="groq keeps it under a key of its own",
        ),
        pytest.param(
            stream({"choices": [{"delta": {}, "finish_reason": "stop", "usage": USAGE | {"cached_tokens": 8}}]}),
            Tokens(22, 8, 0, 4),
            id="moonshot keeps it in the choice",
        ),
        pytest.param(
            plain(chat(usage=USAGE | {"prompt_tokens_details": {"cached_tokens": 25, "cache_write_tokens": 25}})),
            Tokens(5, 0, 25, 4),
            id="openrouter counts gemini's cache twice",
        ),
        pytest.param(plain(chat(usage=USAGE | {"num_cached_tokens": 20})), Tokens(10, 20, 0, 4), id="mistral's cache"),
        pytest.param(
            plain(chat(usage=USAGE | {"prompt_tokens_details": {"cached_tokens": 90, "text_tokens": 30}})),
            Tokens(30, 90, 0, 4),
            id="grok on azure counts its cache apart",
        ),
        pytest.param(
            stream({"choices": [{"delta": {"content": "Hi"}}]}, {"error": {"code": 400}, "usage": USAGE}),
            Tokens(30, 0, 0, 4),
            id="an error that comes with usage",
        ),
    ],
)
def test_usage_is_found_wherever_a_provider_puts_it(answer, tokens):
    with canned(answer) as url, serving(url) as (client, _):
        client.ask("chat", stream=answer.startswith(SSE))
    assert [request.tokens for request in client.requests] == [tokens]


@pytest.mark.parametrize(("deployment", "fault"), [("team-chat", None), ("gpt-4.1", Kind.WRONG_MODEL)])
def test_an_azure_deployment_answers_with_any_model_unless_it_is_named_for_one(deployment, fault):
    with (
        ModelServer(served=lambda seen: "gpt-4.1-mini") as server,
        serving(f"{server.url}/openai/deployments/{deployment}") as (client, gateway),
    ):
        client.ask("chat", model=deployment)
    assert (gateway.fault and gateway.fault.kind) == fault


def test_an_advisors_tokens_are_kept_under_its_own_model():
    own = {"input_tokens": 50, "output_tokens": 5}
    advice = {"type": "advisor_message", "model": "wise-1", "input_tokens": 700, "output_tokens": 60}
    usage = own | {"iterations": [own | {"type": "message"}, advice, advice]}
    with canned(plain({"model": "m-1", "content": [], "usage": usage})) as url, serving(url) as (client, _):
        client.ask(stream=False)
    assert (client.requests[0].tokens, client.requests[0].others) == (
        Tokens(50, 0, 0, 5),
        {"wise-1": (1400, 0, 0, 120, 0)},
    )


def test_a_stream_that_is_handed_to_a_fallback_model_is_that_models():
    handover = {"type": "content_block_start", "content_block": {"type": "fallback", "to": {"model": "older-1"}}}
    answer = SSE + START + b"data: %b\n\n" % json.dumps(handover).encode() + END
    with canned(answer) as url, serving(url) as (client, gateway):
        client.ask()
    assert (gateway.fault.kind, client.requests[0].served) == (Kind.WRONG_MODEL, "older-1")


def error(status, message, /, **more):
    return plain({"error": {"message": message, **more}}, status)


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        (plain(chat("insufficient_system_resource")), Kind.OVERLOAD),
        (stream({"choices": [{"delta": {}, "finish_reason": "insufficient_system_resource"}]}), Kind.OVERLOAD),
        (error(413, "Request too large on tokens per minute (TPM)", code="rate_limit_exceeded"), Kind.RATE_LIMIT),
        (error(429, "Your prepayment credits are depleted.", status="RESOURCE_EXHAUSTED"), Kind.NO_QUOTA),
        (plain({"code": "invalid-argument", "error": "Incorrect API key provided."}, 400), Kind.REVOKED_KEY),
        (plain(b"<h1>Not Found</h1>", 404, "text/html"), Kind.OVERLOAD),
        (error(413, "Request Entity Too Large", code="request_too_large"), None),
        (plain(chat("length")), None),
    ],
)
def test_a_providers_failure_is_a_fault_and_not_the_arms(answer, kind):
    with raw_server(lambda connection, *_: connection.sendall(answer)) as url, serving(url) as (client, gateway):
        client.ask("chat", stream=answer.startswith(SSE))
    assert (gateway.fault and gateway.fault.kind) == kind


@pytest.mark.parametrize(
    ("base", "path", "wrong_guesses"),
    [
        ("/v1/openai", "/v1/openai/chat/completions", 0),
        (
            "/openai/deployments/d?api-version=2024-10-21",
            "/openai/deployments/d/chat/completions?api-version=2024-10-21",
            0,
        ),
        ("", "/chat/completions", 1),
        ("", "/v1/chat/completions", 0),
        ("/openai", "/openai/v1/chat/completions", 0),
        ("/v1/team/groq", "/v1/team/groq/v1/chat/completions", 1),
    ],
)
def test_a_base_url_gets_a_version_only_where_it_takes_one(base, path, wrong_guesses):
    asked = []

    def answer(connection, line, _):
        asked.append(line.split()[1].decode())
        connection.sendall(plain(chat()) if asked[-1] == path else plain(b"404 page not found", 404, "text/plain"))

    with raw_server(answer) as url, serving(url + base) as (client, gateway):
        assert [client.ask("chat", stream=False)[0] for _ in range(2)] == [200, 200]
    assert (gateway.fault, asked[wrong_guesses:]) == (None, [path, path])
    assert [request.failures for request in client.requests] == [(), ()]


def test_an_apis_own_404_is_not_hidden_by_that_of_the_other_path():
    answers = error(404, "No endpoints support tool use"), plain(b"<h1>Not Found</h1>", 404, "text/html")
    with canned(*answers) as url, serving(url) as (client, gateway):
        assert b"No endpoints" in client.ask("chat")[1]
    assert gateway.fault is None and "No endpoints" in gateway.wrong_address_error


@pytest.mark.parametrize(
    ("api", "tool"),
    [
        ("anthropic", {"type": "web_search_20250305", "name": "web_search"}),
        ("anthropic", {"type": "web_fetch_20250910", "name": "web_fetch"}),
        ("responses", {"type": "web_search_preview"}),
        ("responses", {"type": "mcp", "server_url": "https://a.invalid"}),
        ("gemini", {"googleSearch": {}}),
        ("gemini", {"urlContext": {}}),
    ],
)
def test_a_tool_that_reaches_the_web_from_the_provider_needs_an_open_network(api, tool):
    own = {"type": "function", "name": "web_search"}
    with ModelServer() as server:
        with serving(server.url) as (client, gateway):
            assert [client.ask(api, tools=[own, tool])[0], client.ask(api, tools=[tool])[0]] == [200, 200]
        with serving(server.url, allows_web_tools=True) as (client, open_gateway):
            client.ask(api, tools=[own, tool])
    assert [seen.body.get("tools") for seen in server.requests] == [[own], None, [own, tool]]
    assert (len(gateway.removed_tools), open_gateway.removed_tools) == (1, set())
