"""Carries many connections over one pair of streams. One end is the driver; the other runs this file in a container.

Usage: relay_program.py PORT
"""

import itertools
import os
import queue
import socket
import struct
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

READY = b"ready\n"
_HEADER = struct.Struct("!IBI")  # connection, kind, length
_OPEN, _DATA, _END, _BREAK, _TAKEN = range(5)
_CHUNK = 1 << 16
# The other end is within an agent's reach, so these bound what it can make us hold.
_WINDOW = 16  # chunks on their way, so that a slow reader holds up only its own connection
_MOST_CONNECTIONS = 256


class _RelayedConnection:
    def __init__(self, end: socket.socket) -> None:
        self.socket, self.is_broken = end, False
        self.inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.window = threading.Semaphore(_WINDOW)

    def abort(self) -> None:
        """Pass a broken connection on as broken, and wake both directions."""
        self.is_broken = True
        with suppress(OSError):
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.socket.shutdown(socket.SHUT_RDWR)
        self.inbox.put(b"")
        self.window.release()


class Relay:
    """One end of a tunnel that carries many socket connections over a single pair of streams."""

    def __init__(self, source: int, sink: int) -> None:
        self._source, self._sink = source, sink
        self._connections: dict[int, _RelayedConnection] = {}
        self._lock, self._is_closed = threading.Lock(), False

    @contextmanager
    def forward_to_socket(self, path: str, end_other: Callable[[], None]) -> Iterator[None]:
        """Forward the other end's connections to the Unix socket at `path` during a `with` block."""
        reader = threading.Thread(target=self.receive, args=(path,), daemon=True)
        reader.start()
        try:
            yield
        finally:
            end_other()
            reader.join()
            with self._lock:  # the descriptor may next be another file's
                self._is_closed = True

    def accept(self, listener: socket.socket) -> None:
        """Accept connections for ever, and open a channel to the other end for each."""
        for number in itertools.count():
            client = listener.accept()[0]
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._connections[number] = _RelayedConnection(client)
            self._send(number, _OPEN)
            threading.Thread(
                target=self._serve_connection, args=(number, self._connections[number]), daemon=True
            ).start()

    def receive(self, path: str | None) -> None:
        """Handle frames from the other end until the stream ends or is malformed."""
        with suppress(OSError, struct.error), open(self._source, "rb", closefd=False) as source:
            while (header := _HEADER.unpack(source.read(_HEADER.size)))[2] <= _CHUNK:
                self._take(header[0], header[1], source.read(header[2]), path)
        for connection in list(self._connections.values()):
            connection.abort()

    def _take(self, number: int, kind: int, data: bytes, path: str | None) -> None:
        connection = self._connections.get(number)
        if connection is None:
            if kind == _OPEN and path:
                self._open(number, path)
        elif kind == _TAKEN:
            connection.window.release()
        elif kind in (_DATA, _END) and connection.inbox.qsize() <= _WINDOW:
            connection.inbox.put(data)
        elif not connection.is_broken:
            connection.abort()

    def _open(self, number: int, path: str) -> None:
        if len(self._connections) >= _MOST_CONNECTIONS:
            self._send(number, _BREAK)
            return
        self._connections[number] = connection = _RelayedConnection(socket.socket(socket.AF_UNIX))
        try:
            connection.socket.connect(path)
        except OSError:
            connection.abort()
        threading.Thread(target=self._serve_connection, args=(number, connection), daemon=True).start()

    def _serve_connection(self, number: int, connection: _RelayedConnection) -> None:
        writer = threading.Thread(target=self._deliver, args=(number, connection), daemon=True)
        writer.start()
        try:
            while connection.window.acquire() and not connection.is_broken and (data := connection.socket.recv(_CHUNK)):
                self._send(number, _DATA, data)
        except OSError:
            connection.abort()
        self._send(number, _BREAK if connection.is_broken else _END)
        writer.join()
        if connection.is_broken:
            self._send(number, _BREAK)
        del self._connections[number]
        connection.socket.close()

    def _deliver(self, number: int, connection: _RelayedConnection) -> None:
        try:
            while data := connection.inbox.get():
                connection.socket.sendall(data)
                self._send(number, _TAKEN)
            connection.socket.shutdown(socket.SHUT_WR)
        except OSError:
            connection.abort()

    def _send(self, number: int, kind: int, data: bytes = b"") -> None:
        frame = _HEADER.pack(number, kind, len(data)) + data
        with self._lock, suppress(OSError):
            while frame and not self._is_closed:
                frame = frame[os.write(self._sink, frame) :]


def main(port: int) -> None:
    listener, relay = socket.create_server(("127.0.0.1", port), backlog=256), Relay(0, 1)
    os.write(1, READY)
    threading.Thread(target=relay.accept, args=(listener,), daemon=True).start()
    relay.receive(None)


if __name__ == "__main__":
    main(int(sys.argv[1]))
