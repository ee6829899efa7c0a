"""The gateway between a real client and servers on loopback."""

import gzip
import http.client
import select
import shutil
import socket
import ssl
import subprocess
import threading
from contextlib import closing

import pytest

from fairtrial.core.faults import FaultKind as Kind
from fairtrial.core.usage import Tokens
from fairtrial.gateway import completion, upstream
from fairtrial.gateway.interface import GatewayConfig
from fairtrial.gateway.server import Gateway
from support.gateway_client import END, HELLO, KEY, PATHS, SSE, START, canned, in_turn, raw_server, serving
from support.model_server import ModelServer, Say

OVERLOADED = b'data: {"type":"error","error":{"type":"overloaded_error"}}\n\n'


def bad_request(message):
    return b'HTTP/1.1 400 Bad\r\nconnection: close\r\n\r\n{"error":{"message":"%b"}}' % message


@pytest.mark.parametrize("api", PATHS)
def test_tokens_equal_what_the_server_sent(api):
    with ModelServer() as server, serving(server.url + "/v1") as (client, gateway):
        for stream in (True, False):
            status, data = client.ask(api, stream)
            assert status == 200
            assert b'"choices": []' not in data
        assert client.send("/v1/messages/count_tokens")[0] == 200
    assert [2 * count for count in client.requests[0].tokens[:4]] == [
        server.sent[name] for name in ("input", "cache_read", "cache_write", "output")
    ]
    assert [request.tokens for request in client.requests] == [client.requests[0].tokens] * 2
    assert all(request.ok and request.raw and request.served == "m-1" for request in client.requests)
    assert (gateway.fault, gateway.answer_count, gateway.count_waited_seconds(), server.requests[0].key) == (
        None,
        2,
        0,
        KEY,
    )


@pytest.mark.parametrize("api", PATHS)
@pytest.mark.parametrize(
    ("failure", "kind", "tries"),
    [
        ("401", Kind.REVOKED_KEY, 2),
        ("quota", Kind.NO_QUOTA, 1),
        ("rate", Kind.RATE_LIMIT, 7),
        ("529", Kind.OVERLOAD, 7),
    ],
)
def test_a_lasting_failure_is_a_fault_at_once(api, failure, kind, tries):
    with ModelServer(fail=lambda seen: failure) as server, serving(server.url) as (client, gateway):
        _, data = client.ask(api)
        assert gateway.fault.kind == kind
        assert KEY not in f"{data}{gateway.fault}"
    assert len(server.requests) == tries
    assert [(r.ok, r.tokens, r.failures) for r in client.requests] == [(False, Tokens(), (kind,) * tries)]


def test_transient_failures_are_retried_unseen_and_a_refused_key_is_fetched_afresh():
    fail = in_turn("rate", "500", "drop", "eof", "401")
    with (
        ModelServer(fail=fail) as server,
        serving(server.url, get_key=lambda fresh: f"{KEY}{fresh}") as (client, gateway),
    ):
        assert client.ask(stream=False)[0] == 200
    broken = Kind.BROKEN_STREAM
    # The provider may bill the two answers that broke off, so each is a request of its own.
    assert [(request.ok, request.failures) for request in client.requests] == [
        (False, (Kind.RATE_LIMIT, Kind.OVERLOAD, broken)),
        (False, (broken,)),
        (True, (Kind.REVOKED_KEY,)),
    ]
    assert (gateway.fault, server.requests[-1].key) == (None, f"{KEY}True")
    assert gateway.count_waited_seconds() > 0


@pytest.mark.parametrize("api", PATHS)
@pytest.mark.parametrize("repeated", [True, False])
def test_a_broken_stream_has_unknown_tokens_and_is_a_fault_unless_repeated(api, repeated):
    with ModelServer(fail=in_turn("eof")) as server, serving(server.url) as (client, gateway):
        assert client.ask(api)[0] == "broken"
        marked = [{"role": "user", "content": [{"type": "text", "text": "hello", "cache_control": {"ttl": "1h"}}]}]
        assert client.ask(api, stream=False, messages=marked if repeated else HELLO * 2)[0] == 200
        assert gateway.fault is None
    assert (client.requests[0].ok, client.requests[0].tokens) == (False, None)
    assert (gateway.fault and gateway.fault.kind) == (None if repeated else Kind.BROKEN_STREAM)


def test_an_agent_that_loops_on_broken_streams_is_stopped():
    with ModelServer(fail=lambda seen: "eof") as server, serving(server.url) as (client, gateway):
        for _ in range(8):
            client.ask()
        assert (gateway.fault.kind, len(server.requests)) == (Kind.BROKEN_STREAM, 5)
    assert len(client.requests) == len(server.requests)  # those that the gateway turned away were never requests


def test_a_failed_title_is_no_fault():
    with ModelServer(fail=in_turn("drop", None, *["500"] * 7)) as server, serving(server.url) as (client, gateway):
        assert [client.ask(tools=[])[0], client.ask()[0], client.ask(tools=[])[0]] == ["broken", 200, 500]
    assert (gateway.fault, [request.ok for request in client.requests]) == (None, [False, True, False])


def test_an_error_that_opens_a_stream_is_retried_unseen():
    with canned(SSE + OVERLOADED, SSE + START + END) as url, serving(url) as (client, gateway):
        assert client.ask() == (200, START + END)
    assert (gateway.fault, client.requests[0].failures) == (None, (Kind.OVERLOAD,))


@pytest.mark.parametrize("api", ["chat", "gemini"])
def test_another_model_is_a_fault_and_a_seats_alias_is_not(api):
    served = in_turn("ours", "m-1-mini")
    with ModelServer(served=served) as server, serving(server.url, model_aliases={"m-1": "ours"}) as (client, gateway):
        client.ask(api)
        assert (gateway.fault, server.requests[0].model) == (None, "ours")
        client.ask(api)
        assert gateway.fault.kind == Kind.WRONG_MODEL
    assert [(r.requested, r.served, r.tokens.output) for r in client.requests] == [
        ("m-1", "ours", 20),
        ("m-1", "m-1-mini", 20),
    ]


def test_a_stream_is_not_held_back_and_usage_is_learned_after_a_hang_up():
    left = threading.Event()

    def answer(connection, *_):
        connection.sendall(SSE + START)
        left.wait(30)
        connection.sendall(END)

    with raw_server(answer) as url, serving(url) as (client, gateway):
        with client.connect() as connection:
            connection.request("POST", "/v1/messages", b'{"stream": true}', {"x-api-key": "stand-in"})
            with connection.getresponse() as reply:
                assert reply.read(len(START)) == START
        threading.Timer(0.05, left.set).start()
    assert (gateway.fault, client.requests[0].tokens) == (None, Tokens(input=7, output=9))


def test_an_answer_abandoned_by_the_agent_is_unknown_and_no_fault(monkeypatch):
    monkeypatch.setattr(completion, "_READ_AFTER_HANG_UP_SECONDS", 0)
    with (
        raw_server(lambda connection, *_: (connection.sendall(SSE + START), connection.recv(1))) as url,
        serving(url) as (client, gateway),
        client.connect() as connection,
    ):
        connection.request("POST", "/v1/messages", b"{}", {"x-api-key": "stand-in"})
        connection.getresponse().close()
    assert (gateway.fault, [(r.ok, r.tokens) for r in client.requests]) == (None, [(False, None)])


def test_a_silent_provider_is_an_overload(monkeypatch):
    monkeypatch.setattr(upstream, "STREAM_TIMEOUT", 0.02)
    with raw_server(lambda connection, *_: connection.recv(1)) as url, serving(url) as (client, gateway):
        client.ask()
    assert (gateway.fault.kind, client.requests[0].tokens) == (Kind.OVERLOAD, None)


def test_a_refusal_passes_through_but_not_one_of_our_own_making():
    with canned(bad_request(b"no stream_options"), bad_request(b"prompt is too long")) as url, serving(url) as ends:
        client, gateway = ends
        assert client.ask("chat")[0] == 400
    assert (gateway.fault, gateway.request_too_long, gateway.last_refusal) == (
        None,
        True,
        "HTTP 400: prompt is too long",
    )


def test_the_budget_sees_every_earlier_exchange():
    spent = []

    def slowly(exchange):
        threading.Event().wait(0.05)
        spent.append(exchange)

    with (
        ModelServer() as server,
        serving(server.url, on_exchange=slowly, may_spend=lambda: not spent) as (client, gateway),
    ):
        assert [client.ask()[0], client.ask()[0]] == [200, 400]
    assert (gateway.fault.kind, len(server.requests), len(spent)) == (Kind.BUDGET, 1, 1)


def test_waiting_for_a_suspended_driver_is_not_the_arms_time():
    with ModelServer() as server, serving(server.url, may_spend=lambda: not threading.Event().wait(1.2)) as ends:
        client, gateway = ends
        assert client.ask()[0] == 200
    assert gateway.count_waited_seconds() >= 1.2


def test_an_error_in_recording_is_raised():
    with ModelServer() as server, pytest.raises(ZeroDivisionError):  # noqa: SIM117
        with serving(server.url, on_exchange=lambda exchange: 1 / 0) as (client, _):
            client.ask()


def test_the_key_goes_only_to_model_endpoints_and_never_comes_back():
    with ModelServer(script=lambda seen: Say(seen.key)) as server, serving(server.url) as (client, _):
        for path in ("/v1/files", "/v1/messages/batches", "/v1/models/../files", "/v1/models/%2e%2e/files"):
            assert client.send(path)[0] == client.send(path, method="GET")[0] == 404
        assert client.send("/v1/messages", headers={})[0] == 401
        assert client.send("/v1/responses", None, "GET", {"upgrade": "websocket", "connection": "upgrade"})[0] == 426
        assert (server.requests, server.others) == ([], [])
        by_query = client.send("/v1beta/models/m:generateContent?key=stand-in", headers={})
        assert b"[secret:key]" in by_query[1]
        assert b"[secret:key]" in client.ask()[1]


def test_a_key_that_is_a_word_stays_in_an_answer_but_not_in_an_error():
    server = ModelServer(lambda seen: Say("Enjoy the sunshine"), in_turn(None, "401", "401"))
    with server, serving(server.url, get_key=lambda fresh: "sunshine") as (client, gateway):
        assert [b"sunshine" in client.ask()[1] for _ in range(2)] == [True, False]
    assert "[secret:key]" in gateway.fault.detail


def test_a_compressed_request_is_read():
    with ModelServer() as server, serving(server.url, headers={"X-Team": "a"}) as (client, _):
        headers = {"authorization": "Bearer stand-in", "content-encoding": "gzip"}
        assert client.send("/v1/responses", gzip.compress(b'{"model": "m"}'), headers=headers)[0] == 200
    assert (client.requests[0].requested, server.requests[0].headers["x-team"]) == ("m", "a")


def test_only_listed_hosts_are_reached():
    with (
        ModelServer() as server,
        serving(None, allowed_hosts=(server.url.removeprefix("http://"),)) as (client, gateway),
    ):
        assert client.send(server.url + "/v1/messages", headers={})[0] == 200
        assert client.send("http://one.invalid/", headers={})[0] == 403
        with client.connect() as connection:
            connection.set_tunnel(server.url.removeprefix("http://"))
            connection.request("GET", "/v1/models")
            assert connection.getresponse().status == 200
        with client.connect() as connection, pytest.raises(OSError, match="403"):
            connection.set_tunnel("two.invalid", 443)
            connection.connect()
    assert (gateway.refused_hosts, server.requests[0].key) == (["one.invalid", "two.invalid"], None)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_tls_through_a_company_proxy(tmp_path):
    certificate, secret, logins = tmp_path / "certificate", tmp_path / "secret", []
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=model.invalid"
    names = ["-addext", "subjectAltName=DNS:model.invalid", "-keyout", secret, "-out", certificate]
    subprocess.run([*command.split(), *names], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, secret)

    def proxy(near, line, headers):
        logins.append((line.split()[1], headers["proxy-authorization"]))
        with socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2]))) as far:
            near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            while data := (ready := select.select([near, far], [], [])[0][0]).recv(65536):
                (far if ready is near else near).sendall(data)

    with ModelServer(tls=tls) as server, raw_server(proxy) as url:
        environ = {"HTTPS_PROXY": url.replace("//", "//me:pw@"), "SSL_CERT_FILE": str(certificate)}
        with serving("https://model.invalid", environ=environ, allowed_hosts=("model.invalid",)) as (client, gateway):
            assert [client.ask(stream=False)[0], client.ask(stream=False)[0]] == [200, 200]
            trusting = ssl.create_default_context(cafile=certificate)
            with closing(http.client.HTTPSConnection("127.0.0.1", client.port, context=trusting)) as connection:
                connection.set_tunnel("model.invalid", 443)
                connection.request("GET", "/v1/models")
                assert connection.getresponse().status == 200
        assert logins == [(b"model.invalid:443", "Basic bWU6cHc=")] * 2  # both requests shared one connection
        with serving("https://model.invalid", environ={"HTTPS_PROXY": url}) as (client, gateway):
            client.ask()
        assert "certificate" in gateway.fault.detail


def test_a_unix_socket_serves_as_the_listener(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a socket's path must be short
    listener = socket.create_server("socket", family=socket.AF_UNIX)
    with (
        closing(Gateway()) as gateway,
        gateway.serve_phase(GatewayConfig(None), listener),
        socket.socket(socket.AF_UNIX) as client,
    ):
        client.connect("socket")
        client.sendall(b"CONNECT one.invalid:443 HTTP/1.1\r\n\r\n")
        assert client.recv(100).startswith(b"HTTP/1.1 403")
