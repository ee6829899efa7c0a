"""Requests and answers, from the wire to the ledger's entry and the transcript."""

import gzip
import json
import urllib.request

import pytest

from fairtrial.core import limits, untrusted_json
from fairtrial.core.usage import Tokens
from fairtrial.gateway.decoding import SseSplitter, parse_json
from fairtrial.gateway.response import ResponseParser
from fairtrial.gateway.upstream import classify_error
from fairtrial.transcripts.transcript import Transcript
from support.agent_loop import APIS, talk
from support.fuzzing import Raw, check_storable, check_tokens, damage, dump, fuzz, sometimes_damage, spoil
from support.gateway_client import END, SSE, START, raw_server, serving, through_gateway
from support.model_server import ModelServer

PATHS = {"anthropic": "/v1/messages", "responses": "/v1/responses", "chat": "/v1/chat/completions"}


@pytest.fixture(scope="module")
def samples():
    """(api, path, request, streamed, the answer's bytes) for both turns of a conversation in each API."""
    found = []
    with ModelServer() as server:
        for api in APIS:
            list(talk(server, Transcript(), api, "the task"))
        for seen in list(server.requests):
            for streamed, method in enumerate(["generateContent", "streamGenerateContent?alt=sse"]):
                path, body = PATHS.get(seen.api, f"/v1beta/models/m:{method}"), seen.body | {"stream": bool(streamed)}
                asked = dump(body | {"stream_options": {"include_usage": True}})
                with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(server.url + path, asked) as got:
                    found.append((seen.api, path, body, streamed, got.read()))
    return found


def read(api, streamed, data, cleanly=True):
    answer, splitter = ResponseParser(api), SseSplitter()
    if not streamed:
        answer.read_body(data)
        return answer
    for event in splitter.feed(data) + splitter.finish():
        answer.read_event(event.data)
    answer.end_stream(cleanly)
    return answer


def spoil_answer(rng, streamed, data):
    if not streamed:
        return sometimes_damage(rng, dump(spoil(rng, json.loads(data))))
    events = [json.loads(line[6:]) for line in data.splitlines() if line.startswith(b"data: {")]
    lines = [*map(dump, spoil(rng, events)), *[b"[DONE]"] * (b"[DONE]" in data)]
    return sometimes_damage(rng, b"".join(b"data: " + line + b"\n\n" for line in lines))


@fuzz(300, 15_000)
def test_a_corrupted_answer_has_valid_tokens_or_none(rng, samples):
    api, _, _, streamed, data = rng.choice(samples)
    tokens = read(api, streamed, spoil_answer(rng, streamed, data)).tokens
    check_tokens(tokens)
    assert tokens != Tokens()


@fuzz(150, 5_000)
def test_a_cut_answer_has_all_its_tokens_or_none(rng, samples):
    api, _, _, streamed, data = rng.choice(samples)
    whole = read(api, streamed, data)
    assert whole.is_complete and whole.tokens
    assert read(api, streamed, data[: rng.randrange(len(data))], rng.random() < 0.5).tokens in (None, whole.tokens)


@fuzz(150, 5_000)
def test_any_error_is_classified(rng):
    error = {"code": 429, "message": "Try again in 20s", "resets_at": 2e9, "details": [{"retryDelay": "3s"}]}
    date = rng.choice([b"Fri, 25 Dec 2026 %b:00:00 GMT", b"25 Dec 2026 10:00 +%b", b"%b Dec 2026 10:00", b"%b"])
    header = sometimes_damage(rng, date % (b"9" * rng.choice([1, 12, 30, 400]))).decode(errors="surrogateescape")
    body = sometimes_damage(rng, dump(spoil(rng, {"error": error})))
    classified = classify_error(rng.choice([200, 400, 402, 429, 500]), {"retry-after": header}, body)
    assert len(classified.message.encode()) < 2100 and 0 <= (classified.retry_after or 0) < 1e13
    if classified.kind:
        check_storable(classified.to_fault())


@fuzz(25, 1_000)
def test_nothing_on_the_wire_stops_the_gateway_or_corrupts_the_record(rng, samples):
    requests, answers = [], []
    for _, path, body, streamed, data in rng.choices(samples, k=1) * 3:
        asked = sometimes_damage(rng, dump(spoil(rng, body)))
        packed = rng.choice([gzip.compress(asked, mtime=0), damage(rng, gzip.compress(asked, mtime=0))])
        requests.append((path, *rng.choice([(asked, "identity")] * 3 + [(packed, "gzip")])))
        answers.append(
            (SSE if streamed else SSE.replace(b"text/event-stream", b"json")) + spoil_answer(rng, streamed, data)
        )
    for entry in through_gateway(requests, answers):
        check_tokens(entry.tokens)


@pytest.mark.parametrize("depth", [150, 600])
def test_a_deep_request_that_is_asked_again_does_not_stop_the_driver(depth):
    body = dump({"stream": True, "messages": [{"content": Raw('{"a":' * depth + "1" + "}" * depth)}]})
    answers = [SSE + START, SSE + START + END]
    assert [entry.ok for entry in through_gateway([("/v1/messages", body, "identity")] * 2, answers)] == [False, True]


@pytest.mark.parametrize("odd", ['"\\ud800"', "1e999", "[" * 190 + "]" * 190, '"' + "x" * 100_000 + '"'], ids=len)
def test_odd_usage_is_counted_and_can_be_stored(odd):
    end = END.replace(b'"output_tokens"', b'"odd":%b,"output_tokens"' % odd.encode())
    [entry] = through_gateway([("/v1/messages", b'{"stream":true}', "identity")], [SSE + START + end])
    assert entry.tokens == Tokens(input=7, output=9) and len(entry.model_dump_json()) < 20_000


@pytest.mark.parametrize("final", [b'"output_tokens":null', b'"output_tokens":NaN', b'"input_tokens":7'])
def test_a_running_figure_is_not_taken_for_the_final_one(final):
    assert read("anthropic", True, START + END.replace(b'"output_tokens":9', final)).tokens is None


def test_more_cached_for_an_hour_than_in_all_is_unknown():
    start = START.replace(b'"input_tokens"', b'"cache_creation":{"ephemeral_1h_input_tokens":5},"input_tokens"')
    assert read("anthropic", True, start + END).tokens is None


def test_a_flood_is_not_parsed():
    assert parse_json(b"[" + b"0," * untrusted_json.MAX_JSON_VALUES + b"0]") is None


def test_a_stream_has_the_size_limit_of_an_unstreamed_answer(monkeypatch):
    monkeypatch.setattr(limits, "REQUEST_BYTES", 1000)
    with (
        raw_server(lambda connection, *_: connection.sendall(SSE + START * 20)) as url,
        serving(url) as (client, gateway),
    ):
        assert client.ask()[0] == "broken"
    assert "the answer is over" in gateway.fault.detail


@pytest.mark.parametrize("hour", ["9" * 400, "9" * 30], ids=len)
def test_an_impossible_date_is_no_wait(hour):
    assert classify_error(429, {"retry-after": f"Fri, 25 Dec 2026 {hour}:00:00 GMT"}, b"").retry_after is None
    assert classify_error(429, {"retry-after": "Fri, 25 Dec 2226 10:00:00 GMT"}, b"").retry_after > 1e9
