"""Runs a command in any sandbox with our own standard streams, terminal size and signals passed through to it.

The command never holds the user's terminal or files, so it cannot type into the one or reopen the others. It gets a
pseudo-terminal of its own or pipes, and we copy the bytes.
"""

import math
import os
import re
import select
import signal
import socket
import termios
import threading
import time
import tty
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from fairtrial.core.faults import FaultError, FaultKind
from fairtrial.core.text import output_tail
from fairtrial.sandbox.session import SandboxSession
from fairtrial.sandbox.sockets import listen_on_socket

_PROGRAM = Path(__file__).with_name("attached_program.py")
_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP)  # these end the sandbox even if the command ignores them
_GRACE_SECONDS = 2.0
_STDIN, _STDOUT, _STDERR = range(3)


class AttachedResult(NamedTuple):
    """How an attached command ended."""

    exit_code: int  # or minus the signal that ended it
    start_problem: str  # why the task's services did not start
    notice: str  # which of the task's limits it passed


def has_terminal() -> bool:
    """Return whether a person is at both our input and our output, so that a command should get a terminal."""
    return os.isatty(_STDIN) and os.isatty(_STDOUT) and not _is_in_background()


def _is_in_background() -> bool:
    """Return whether reading our input would suspend us, since it is a terminal that another job has."""
    try:
        return os.tcgetpgrp(_STDIN) != os.getpgrp()
    except OSError:
        return False


def run_attached(
    session: SandboxSession, argv: Sequence[str], env: Mapping[str, str], *, network: bool, gateway: Path | None
) -> AttachedResult:
    """Run a command with no timeout, and return once all that it started is gone. Call it from the main thread."""
    with listen_on_socket(session.folder) as (listener, path):
        path.chmod(0o666)  # a container's user may be another, and the folder keeps this machine's users out
        program = [*session.mount_script(_PROGRAM), session.mount(path, "/sandbox/attached.sock")]
        relay = _StreamRelay(listener)
        with relay.running():
            command = [*program, "terminal" if relay.has_terminal else "pipes", *argv]
            result = session.run(
                command, timeout=math.inf, env=env, network=network, gateway=gateway, abort=relay.is_overdue
            )
    if not (relay.has_started or result.start_problem):
        raise FaultError(FaultKind.SANDBOX, f"the command was not connected: {output_tail(result.stderr, lines=1)}")
    codes = (relay.exit_code, result.exit_code or None, -(relay.ending_signal or signal.SIGKILL))
    notice = output_tail(result.stderr, lines=1) if result.exceeded else ""
    return AttachedResult(next(code for code in codes if code is not None), result.start_problem, notice)


class _StreamRelay:
    """The host's side of attached_program.py. The sandbox is run by the main thread, so this works in others."""

    def __init__(self, listener: socket.socket) -> None:
        self.has_terminal, self.has_started = has_terminal(), False
        self.exit_code: int | None = None
        self.ending_signal, self._deadline = 0, math.inf
        self._listener, self._is_over = listener, threading.Event()
        self._connection: socket.socket | None = None
        self._master: int | None = None
        self._outputs: list[threading.Thread] = []
        self._earlier_handlers: dict[int, Any] = {}

    def is_overdue(self) -> bool:
        """Return whether we were told to end, and the command has had its time to do so."""
        return time.monotonic() > self._deadline

    @contextmanager
    def running(self) -> Iterator[None]:
        """Relay streams and signals during a `with` block, and then finish the output and restore the terminal."""
        settings = termios.tcgetattr(_STDIN) if self.has_terminal else None
        for number in (signal.SIGINT, signal.SIGQUIT, *_ENDING_SIGNALS):
            if signal.getsignal(number) != signal.SIG_IGN:
                self._earlier_handlers[number] = signal.signal(number, self._forward_signal)
        self._earlier_handlers[signal.SIGWINCH] = signal.signal(signal.SIGWINCH, lambda *_: self._copy_size())
        server = _start_thread(self._serve)
        try:
            yield
        finally:
            self._is_over.set()
            server.join()
            for thread in self._outputs:
                while thread.is_alive() and not self.is_overdue():  # our own reader may be slow, as a pager is
                    thread.join(0.1)
            for each, handler in self._earlier_handlers.items():
                signal.signal(each, handler)
            if settings:
                with suppress(termios.error):
                    # Unread input is dropped: it could be the terminal's answer to something that the command printed.
                    termios.tcsetattr(_STDIN, termios.TCSAFLUSH, settings)

    def _serve(self) -> None:
        while not select.select([self._listener], [], [], 0.05)[0]:
            if self._is_over.is_set():
                return
        with self._listener.accept()[0] as connection, suppress(OSError, termios.error):
            _, masters, _, _ = socket.recv_fds(connection, 1, 1)
            if self.has_terminal != bool(masters):
                return
            theirs = self._relay_terminal(masters[0]) if masters else self._relay_pipes()
            socket.send_fds(connection, [b"."], theirs)
            self._connection, self.has_started = connection, True
            for pipe in theirs:
                os.close(pipe)
            if re.fullmatch(rb"-?\d{1,3}", reported := connection.recv(8)):
                self.exit_code = int(reported)

    def _relay_terminal(self, master: int) -> list[int]:
        """Join our terminal to the sandbox's. Return a pipe for the command's errors if ours go elsewhere."""
        self._master = master
        termios.tcsetattr(master, termios.TCSANOW, termios.tcgetattr(_STDIN))
        self._copy_size()
        tty.setraw(_STDIN, termios.TCSANOW)  # Ctrl-C and Ctrl-Z are then keys, which the inner terminal acts on
        _start_thread(lambda: _copy(_STDIN, master))
        self._outputs.append(_start_thread(lambda: _copy(master, _STDOUT)))
        return [] if os.isatty(_STDERR) else [self._relay_output(_STDERR)]

    def _relay_pipes(self) -> list[int]:
        theirs, ours = os.pipe()
        if _is_in_background():
            os.close(ours)
        else:
            _start_thread(lambda: _copy(_STDIN, ours, then_close=ours))
        return [theirs, self._relay_output(_STDOUT), self._relay_output(_STDERR)]

    def _relay_output(self, stream: int) -> int:
        ours, theirs = os.pipe()
        self._outputs.append(_start_thread(lambda: _copy(ours, stream, then_close=ours)))
        return theirs

    def _copy_size(self) -> None:
        if self._master is not None:
            with suppress(termios.error):
                termios.tcsetwinsize(self._master, termios.tcgetwinsize(_STDIN))

    def _forward_signal(self, number: int, frame: object) -> None:
        if self._connection is None:
            if callable(earlier := self._earlier_handlers[number]):
                earlier(number, frame)
            return
        with suppress(OSError):
            self._connection.send(bytes([number]))
        if number in _ENDING_SIGNALS:
            self.ending_signal, self._deadline = number, min(self._deadline, time.monotonic() + _GRACE_SECONDS)


def _start_thread(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)  # one that reads our input may wait for ever
    thread.start()
    return thread


def _copy(source: int, sink: int, then_close: int | None = None) -> None:
    """Copy bytes until either end closes. Closing a pipe after that passes on the end of input, or the broken pipe."""
    with suppress(OSError):
        # Another program may have left our streams non-blocking.
        while select.select([source], [], []) and (data := os.read(source, 1 << 16)):
            while data:
                select.select([], [sink], [])
                with suppress(BlockingIOError):
                    data = data[os.write(sink, data) :]
    if then_close is not None:
        os.close(then_close)
