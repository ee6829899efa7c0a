"""A gateway to test, a client for it, and providers on loopback that answer with raw bytes."""

import http.client
import json
import socket
import socketserver
import threading
from contextlib import closing, contextmanager, suppress

from fairtrial.gateway.interface import GatewayConfig
from fairtrial.gateway.server import Gateway
from fairtrial.transcripts.transcript import Transcript
from support.fuzzing import check_storable

KEY = "sk-the-real-key-0123456789"
PATHS = {"anthropic": "/v1/messages", "responses": "/v1/responses", "chat": "/v1/chat/completions", "gemini": ""}
HELLO = [{"role": "user", "content": "hello"}]
SSE = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n"
START = b'data: {"type":"message_start","message":{"usage":{"input_tokens":7,"output_tokens":1}}}\n\n'
END = b'data: {"type":"message_delta","usage":{"output_tokens":9}}\n\ndata: {"type":"message_stop"}\n\n'


class Client:
    """Sends requests to the gateway as an agent would. `requests` holds what the gateway recorded."""

    def __init__(self, port):
        self.port, self.requests = port, []

    def connect(self):
        return closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=20))

    def send(self, path, data=b"{}", method="POST", headers=None):
        with self.connect() as connection:
            connection.request(method, path, data, {"x-api-key": "stand-in"} if headers is None else headers)
            reply = connection.getresponse()
            try:
                return reply.status, reply.read()
            except http.client.IncompleteRead as error:
                return "broken", error.partial

    def ask(self, api="anthropic", stream=True, **changes):
        body = {"model": "m-1", "stream": stream, "messages": HELLO, "tools": [{"name": "bash"}]} | changes
        path = PATHS[api] or f"/v1beta/models/{body.pop('model')}:{'streamG' if stream else 'g'}enerateContent"
        return self.send(path, json.dumps(body).encode())


@contextmanager
def serving(url, **changes):
    """Serve a phase whose provider is at `url`, and yield a client and the gateway's status."""
    with closing(Gateway()) as gateway, socket.create_server(("127.0.0.1", 0)) as listener:
        client = Client(listener.getsockname()[1])
        usual = {"get_key": lambda fresh: KEY, "first_retry_seconds": 0, "placeholder": "stand-in"}
        usual["on_exchange"] = lambda exchange: client.requests.append(exchange.request)
        with gateway.serve_phase(GatewayConfig(url, **usual | changes), listener) as status:
            yield client, status


@contextmanager
def raw_server(answer):
    """Yield the URL of a server that calls `answer(connection, request line, headers)` for each request."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            line, headers = self.rfile.readline(), http.client.parse_headers(self.rfile)
            self.rfile.read(int(headers.get("content-length", 0)))
            with suppress(OSError):
                answer(self.connection, line, headers)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def in_turn(*items):
    """Return a function that gives the next of `items` at each call, and then None."""
    left = iter(items)
    return lambda *_: next(left, None)


def canned(*answers):
    """Serve the raw `answers`, one for each request."""
    following = in_turn(*answers)
    return raw_server(lambda connection, *_: connection.sendall(following()))


def through_gateway(requests, answers):
    """Send `requests`, answer with the raw `answers`, and return the entries. Raise what the gateway raises."""
    transcript, entries, left = Transcript(), [], iter(answers)

    def note(exchange):
        entries.append(exchange.request)
        transcript.add_exchange(exchange)

    with (
        raw_server(lambda connection, *_: connection.sendall(next(left, answers[-1]))) as url,
        serving(url, on_exchange=note, model_aliases={"m": "m-2026-01-01"}) as (client, status),
    ):
        for path, data, encoding in requests:
            assert client.send(path, data, headers={"x-api-key": "stand-in", "content-encoding": encoding})[0] != 500
    for value in filter(None, [*entries, status.fault]):
        check_storable(value)
    json.dumps(transcript.to_atif("agent", "1"), allow_nan=False, ensure_ascii=False).encode()
    return entries
