"""Measures what the gateway adds to the first byte of an answer, and shows that it does not buffer a stream."""

import http.client
import json
import socket
import statistics
import sys
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from fairtrial.gateway.interface import GatewayConfig
from fairtrial.gateway.server import Gateway

ROUNDS = 300
TARGET_MS = 5.0
FIRST = b'data: {"type":"message_start","message":{"model":"m","usage":{"input_tokens":7}}}\n\n'
REST = b'data: {"type":"message_delta","usage":{"output_tokens":9}}\n\ndata: {"type":"message_stop"}\n\n'

arrived = threading.Semaphore(0)
held_back = threading.Event()


class Model(BaseHTTPRequestHandler):
    """Sends the rest only once the client has the first event, which a proxy that buffers would never deliver."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
        self.wfile.write(head + b"%x\r\n%b\r\n" % (len(FIRST), FIRST))
        if not arrived.acquire(timeout=5):
            held_back.set()
        self.wfile.write(b"%x\r\n%b\r\n0\r\n\r\n" % (len(REST), REST))


def first_byte_ms(connection: http.client.HTTPConnection, body: bytes, key: str) -> float:
    start = time.perf_counter()
    connection.request("POST", "/v1/messages", body, {"x-api-key": key})
    reply = connection.getresponse()
    first = reply.read(len(FIRST))
    elapsed = time.perf_counter() - start
    arrived.release()
    if held_back.is_set() or first + reply.read() != FIRST + REST:
        sys.exit("The stream was buffered or changed.")
    return elapsed * 1000


def main() -> int:
    model = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=model.serve_forever, daemon=True).start()
    route = GatewayConfig(f"http://127.0.0.1:{model.server_port}", lambda fresh: "a-key-for-the-benchmark")
    listener = socket.create_server(("127.0.0.1", 0))
    ends = [http.client.HTTPConnection("127.0.0.1", port) for port in (model.server_port, listener.getsockname()[1])]
    worst = 0.0
    with closing(Gateway()) as gateway, gateway.serve_phase(route, listener):
        for kilobytes in (1, 100, 800):
            messages = [{"role": "user", "content": "some words\n" * 80}] * kilobytes
            body = json.dumps({"model": "m", "stream": True, "messages": messages}).encode()
            pairs = [[first_byte_ms(end, body, route.placeholder) for end in ends] for _ in range(ROUNDS)]
            added = [through - direct for direct, through in pairs]
            median, slow = statistics.median(added), statistics.quantiles(added, n=20)[-1]
            direct = statistics.median(pair[0] for pair in pairs)
            print(f"{kilobytes:4} kB: direct {direct:.2f} ms; added {median:.2f} ms, 95th percentile {slow:.2f} ms")
            worst = max(worst, median)
    print("Not buffered: each first event arrived before the rest was sent.")
    return int(worst >= TARGET_MS)


if __name__ == "__main__":
    sys.exit(main())
