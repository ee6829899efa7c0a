"""A program that runs inside a sandbox, and starts a command on streams that it exchanges with the host.

Usage: attached_program.py SOCKET terminal|pipes COMMAND...

It sends the master of a new pseudo-terminal, if one is wanted, and receives a pipe for each other stream. After that,
each byte from the host is a signal for the command, and its own last message is the command's exit code.
"""

import fcntl
import os
import signal
import socket
import sys
import termios
import threading
from contextlib import suppress
from typing import NoReturn


def become_command(command: list[str], streams: list[int], has_terminal: bool) -> NoReturn:
    os.setsid()
    if has_terminal:
        fcntl.ioctl(streams[0], termios.TIOCSCTTY, 0)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    # Python ignores some of these, and whoever started fairtrial may have ignored the others.
    for name in ("HUP", "INT", "QUIT", "TERM", "PIPE", "XFSZ", "TSTP", "TTIN", "TTOU"):
        signal.signal(signal.Signals[f"SIG{name}"], signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except (OSError, ValueError) as error:
        os.write(2, f"fairtrial: {command[0]!r} cannot be run: {getattr(error, 'strerror', error)}\n".encode())
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)


def forward_signals(host: socket.socket, child: int) -> None:
    while number := host.recv(1):
        with suppress(OSError):
            try:
                os.killpg(child, number[0])
            except ProcessLookupError:  # it has yet to make its group
                os.kill(child, number[0])


def main(path: str, has_terminal: bool, command: list[str]) -> None:
    host = socket.socket(socket.AF_UNIX)
    host.connect(path)
    master, terminal = os.openpty() if has_terminal else (-1, -1)
    socket.send_fds(host, [b"."], [master] if has_terminal else [])
    answer, pipes, _, _ = socket.recv_fds(host, 1, 3)
    if not answer:
        sys.exit(1)
    for pipe in pipes:
        os.set_inheritable(pipe, False)
    if not (child := os.fork()):
        become_command(command, [terminal] * (3 - len(pipes)) + pipes, has_terminal)
    for stream in (*pipes, *([master] if has_terminal else [])):
        os.close(stream)
    threading.Thread(target=forward_signals, args=(host, child), daemon=True).start()
    host.sendall(str(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])).encode())


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2] == "terminal", sys.argv[3:])
