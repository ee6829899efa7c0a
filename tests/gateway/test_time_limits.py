"""The gateway's limits on time, waited out on the real clock."""

import http.client
import time
from contextlib import closing, contextmanager
from itertools import pairwise

import pytest
from gateway.test_serving import END, SSE, START, canned, raw_server, serving

from fairtrial.core.faults import FaultKind
from fairtrial.core.usage import Tokens
from support.caps import capped_here
from support.lab import wait_until

pytestmark = pytest.mark.slow
WHOLE = SSE + START + END


@contextmanager
def patiently(server, **changes):
    with capped_here(seconds=330), server as url, serving(url, **changes) as (client, tap):
        client.connect = lambda: closing(http.client.HTTPConnection("127.0.0.1", client.port))
        yield client, tap


def busy(seconds):
    return b"HTTP/1.1 429 Busy\r\nretry-after: %d\r\nconnection: close\r\n\r\n{}" % seconds


@pytest.mark.parametrize(("seconds", "status", "fault"), [(60, 200, None), (61, 429, FaultKind.RATE_LIMIT)])
def test_a_wait_that_the_provider_asks_for(seconds, status, fault):
    with patiently(canned(busy(seconds), WHOLE)) as (client, tap):
        assert client.ask()[0] == status
    assert (tap.fault and tap.fault.kind) == fault


def test_retries_run_out():
    tries = []
    server = raw_server(lambda connection, *_: tries.append(time.monotonic()) or connection.sendall(busy(0)))
    with patiently(server, first_wait=1) as (client, tap):
        client.ask()
    assert [after - before for before, after in pairwise(tries)] == pytest.approx([1, 2, 4, 8, 16, 32], abs=0.9)
    assert tap.fault.kind is FaultKind.RATE_LIMIT


def test_a_silent_stream_is_tried_again():
    tries = []

    def answer(connection, *_):
        tries.append(time.monotonic())
        connection.recv(1) if len(tries) == 1 else connection.sendall(WHOLE)

    with patiently(raw_server(answer)) as (client, tap):
        assert client.ask()[0] == 200
    assert tries[1] - tries[0] == pytest.approx(280, abs=4) and tap.fault is None


def test_the_gap_before_an_agents_own_retry():
    with patiently(canned(SSE + START, WHOLE)) as (client, tap):
        assert client.ask()[0] == "broken"
        time.sleep(125)
        assert client.ask()[0] == 200
    assert tap.count_waited_seconds() == pytest.approx(120, abs=3) and tap.fault is None


@pytest.mark.parametrize(("seconds", "tokens"), [(2, Tokens(input=7, output=9)), (4, None)])
def test_usage_that_comes_after_a_hang_up(seconds, tokens):
    def answer(connection, *_):
        connection.sendall(SSE + START)
        time.sleep(seconds)
        connection.sendall(END)

    with patiently(raw_server(answer)) as (client, tap):
        with client.connect() as connection:
            connection.request("POST", "/v1/messages", b'{"stream":true}', {"x-api-key": "stand-in"})
            with connection.getresponse() as reply:
                reply.read(1)
        wait_until(lambda: client.requests)
    assert ([request.tokens for request in client.requests], tap.fault) == ([tokens], None)
