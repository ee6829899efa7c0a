"""What passes through the gateway, and what an agent says of its tokens, at and just past each limit's real value."""

import json

import pytest

from fairtrial.agents.registry import AGENTS
from fairtrial.core.limits import MB
from fairtrial.core.usage import Tokens
from support.caller import fault_kinds, with_caller
from support.caps import GB, capped
from support.gateway_client import END, SSE, START, serving, through_gateway
from support.model_server import ModelServer, Say

slow = pytest.mark.slow
ASK = """
    #!/usr/bin/env python3
    import json, os, sys, urllib.request
    body = {"model": "lab-model", "messages": [{"role": "user", "content": "BYTES"}], "stream": sys.argv[1] == "stream"}
    headers = {"x-api-key": os.environ["FAIRTRIAL_API_KEY"]}
    url = os.environ["FAIRTRIAL_BASE_URL"] + "/v1/messages"
    answer = urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers))
    while answer.read(1 << 20):
        pass
    open("answer.txt", "w").write("right\\n")
"""


def run_with_an_answer(lab, form, size, code):
    with ModelServer(lambda seen: Say("x" * size if "BYTES" in seen.text else "Yes.")) as server:
        arms = {"small": "ask 1", "large": f"ask-much {form}"}
        env = with_caller(lab, server, arms, design={"repeats": 1}, limits={"attempts": 1})
        lab.write({"tools/ask-much": ASK})
        return capped(lab, "run", "--format", "json", code=code, memory=2 * GB, seconds=120, env=env)


@slow
@pytest.mark.parametrize("form", ["plain", "stream"])
def test_an_answer_within_the_limit_is_delivered_and_counted(lab, form):
    trials = json.loads(run_with_an_answer(lab, form, 128 * MB - 2000, code=0).stdout)["trials"]
    (metrics,) = (trial["metrics"] for trial in trials if trial["arm"] == "large")
    assert (metrics["primary"], metrics["output_tokens"]) == (1, 20)


@slow
@pytest.mark.parametrize("form", ["plain", "stream"])
def test_an_answer_past_the_limit_is_a_broken_stream(lab, form):
    """A stream that ends in the very read that passes the limit is whole, and is let through."""
    run_with_an_answer(lab, form, 128 * MB + (MB if form == "stream" else 1), code=3)
    assert fault_kinds(lab) == {"broken-stream": 1}
    assert "the answer is over 128 MB" in json.dumps(lab.ledger("end"))


def nested(depth):
    return "[" * (depth - 1) + "0" + "]" * (depth - 1)


def values(count):  # the request around them has three
    return "[0" + ",0" * (count - 4) + "]"


@pytest.mark.parametrize(
    ("make", "most"), [(nested, 200), pytest.param(values, 4_000_000, marks=slow)], ids=["depth", "values"]
)
def test_a_request_too_large_to_read_is_passed_on_as_it_is(caps, make, most):
    with ModelServer() as server, serving(server.url, model_aliases={"m": "m-1"}) as (client, _):
        for size in (most, most + 1):
            body = f'{{"model":"m","messages":"","more":{make(size)}}}'
            assert client.send("/v1/messages", body.encode())[0] == 200
    assert [seen.model for seen in server.requests] == ["m-1", "m"]
    assert server.requests[1].text == body
    assert [request.tokens.output for request in client.requests] == [20, 20]


def usage_of(size):
    rest = len(json.dumps({"input_tokens": 7, "output_tokens": 9, "odd": ""}))
    return "x" * (size - rest)


@pytest.mark.parametrize(
    ("make", "most"), [(usage_of, 16_384), (lambda parts: [[]] * (parts - 2), 100)], ids=["bytes", "parts"]
)
def test_a_usage_object_past_its_limit_is_counted_but_not_stored(caps, make, most):
    odd = (json.dumps(make(size)).encode() for size in (most, most + 1))
    answers = [SSE + START + END.replace(b'"output_tokens"', b'"odd":%b,"output_tokens"' % part) for part in odd]
    entries = through_gateway([("/v1/messages", b'{"stream":true}', "identity")] * 2, answers)
    assert [bool(entry.raw) for entry in entries] == [True, False]
    assert [entry.tokens for entry in entries] == [Tokens(input=7, output=9)] * 2


TOKENS = {"input": 1, "output": 1, "reasoning": 0, "cache": {"read": 0, "write": 0}}
STEP = json.dumps({"type": "step_finish", "part": {"reason": "stop", "tokens": TOKENS}}) + "\n"
ACCOUNTS = {
    "entries": (lambda count: STEP * count, 10_000),
    "events": (lambda count: STEP + "{}\n" * (count - 1), 500_000),
    "values": (lambda count: STEP + '{"a":[0' + ",0" * (count - 2 - sum(map(STEP.count, ",[{"))) + "]}", 4_000_000),
}


@slow
@pytest.mark.parametrize("name", ACCOUNTS)
def test_a_self_report_past_its_limit_gives_no_requests(caps, tmp_path, name):
    make, most = ACCOUNTS[name]
    within, past = (AGENTS["opencode"].parse_output(make(size).encode(), tmp_path) for size in (most, most + 1))
    assert within.requests[0].tokens == Tokens(input=1, output=1)
    assert past.requests is None
