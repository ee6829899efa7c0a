"""The gateway's limits on time, waited out on the real clock."""

import http.client
import time
from contextlib import closing, contextmanager
from itertools import pairwise

import pytest

from fairtrial.core.faults import FaultKind
from fairtrial.core.usage import Tokens
from support.caps import capped_here
from support.gateway_client import END, SSE, START, canned, raw_server, serving
from support.lab import wait_until

pytestmark = pytest.mark.slow
WHOLE = SSE + START + END


@contextmanager
def patiently(server, **changes):
    with capped_here(seconds=330), server as url, serving(url, **changes) as (client, gateway):
        client.connect = lambda: closing(http.client.HTTPConnection("127.0.0.1", client.port))
        yield client, gateway


def busy(seconds):
    return b"HTTP/1.1 429 Busy\r\nretry-after: %d\r\nconnection: close\r\n\r\n{}" % seconds


@pytest.mark.parametrize(("seconds", "status", "fault"), [(60, 200, None), (61, 429, FaultKind.RATE_LIMIT)])
def test_a_wait_that_the_provider_asks_for_is_kept_up_to_a_minute(seconds, status, fault):
    with patiently(canned(busy(seconds), WHOLE)) as (client, gateway):
        assert client.ask()[0] == status
    assert (gateway.fault and gateway.fault.kind) == fault


def test_retries_run_out():
    tries = []
    server = raw_server(lambda connection, *_: tries.append(time.monotonic()) or connection.sendall(busy(0)))
    with patiently(server, first_retry_seconds=1) as (client, gateway):
        client.ask()
    assert [after - before for before, after in pairwise(tries)] == pytest.approx([1, 2, 4, 8, 16, 32], abs=0.9)
    assert gateway.fault.kind is FaultKind.RATE_LIMIT


def test_a_silent_stream_is_tried_again():
    tries = []

    def answer(connection, *_):
        tries.append(time.monotonic())
        connection.recv(1) if len(tries) == 1 else connection.sendall(WHOLE)

    with patiently(raw_server(answer)) as (client, gateway):
        assert client.ask()[0] == 200
    assert tries[1] - tries[0] == pytest.approx(280, abs=4) and gateway.fault is None


def test_the_gap_before_an_agents_own_retry_is_free_for_two_minutes():
    with patiently(canned(SSE + START, WHOLE)) as (client, gateway):
        assert client.ask()[0] == "broken"
        time.sleep(125)
        assert client.ask()[0] == 200
    assert gateway.count_waited_seconds() == pytest.approx(120, abs=3) and gateway.fault is None


@pytest.mark.parametrize(("seconds", "tokens"), [(2, Tokens(input=7, output=9)), (4, None)])
def test_usage_is_awaited_for_three_seconds_after_a_hang_up(seconds, tokens):
    def answer(connection, *_):
        connection.sendall(SSE + START)
        time.sleep(seconds)
        connection.sendall(END)

    with patiently(raw_server(answer)) as (client, gateway):
        with client.connect() as connection:
            connection.request("POST", "/v1/messages", b'{"stream":true}', {"x-api-key": "stand-in"})
            with connection.getresponse() as reply:
                reply.read(1)
        wait_until(lambda: client.requests)
    assert ([request.tokens for request in client.requests], gateway.fault) == ([tokens], None)
