"""A program that runs inside a sandbox with no network, and joins one loopback port to the gateway's socket.

Usage: bridge.py PORT SOCKET COMMAND...
"""

import os
import signal
import socket
import struct
import sys
import threading
from contextlib import suppress


def copy_stream(source: socket.socket, sink: socket.socket) -> None:
    try:
        while data := source.recv(1 << 16):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
    except OSError:
        # Pass a broken connection on as broken, and wake the other direction.
        for end in (source, sink):
            with suppress(OSError):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                end.shutdown(socket.SHUT_RDWR)


def forward_connection(client: socket.socket, path: str) -> None:
    with client, socket.socket(socket.AF_UNIX) as gateway, suppress(OSError):
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        gateway.connect(path)
        back = threading.Thread(target=copy_stream, args=(gateway, client))
        back.start()
        copy_stream(client, gateway)
        back.join()


def main(port: int, path: str, command: list[str]) -> None:
    # Listening before the command starts means that its first request cannot come too early.
    listener = socket.create_server(("127.0.0.1", port), backlog=256)
    if child := os.fork():
        os.waitpid(child, 0)
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execv("/bin/sh", ["sh", "-c", 'exec "$@"', "sh", *command])
    if os.fork():  # so that the command does not find a child that it never started
        os._exit(0)
    os.setsid()
    while True:
        threading.Thread(target=forward_connection, args=(listener.accept()[0], path), daemon=True).start()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], sys.argv[3:])
