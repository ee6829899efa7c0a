"""Runs a program in a pseudo-terminal, emulates its screen and records its output."""

import codecs
import contextlib
import json
import os
import re
import selectors
import signal
import subprocess
import sys
import termios
import time
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pyte

_APPLICATION_CURSOR = 1 << 5  # pyte shifts private modes
_ARROWS = {"up": "A", "down": "B", "right": "C", "left": "D"}
_NAMED_KEYS = {"enter": "\r", "escape": "\x1b", "tab": "\t", "backspace": "\x7f"}
_CONTROL_SEQUENCE = re.compile(r"(\x1b\[[0-?]*[ -/]*[@-~])")
# The Linux console's way to set a colour, whose digits pyte would draw as text.
_PALETTE = re.compile(r"\x1b\]P[0-9a-fA-F]{7}")
_PARTIAL_PALETTE = re.compile(r"\x1b(\](P[0-9a-fA-F]{0,6})?)?\Z")
_MAX_CAST_BYTES = 2 * 1024 * 1024
# A session's leader gains a controlling terminal by opening one. preexec_fn could do it too, but is unsafe in threads.
_OPEN_TERMINAL = ("/bin/sh", "-c", 'exec "$@" <>"$0"')
# A background job passes on that it ignores Ctrl-C, and a shell cannot undo that.
_RESET_SIGNALS = """import os, signal, sys
for name in "HUP", "INT", "QUIT", "TERM", "PIPE", "XFSZ":
    signal.signal(signal.Signals["SIG" + name], signal.SIG_DFL)
os.execv(sys.argv[1], sys.argv[1:])"""
_LAUNCH_PREFIX = (sys.executable, "-I", "-S", "-c", _RESET_SIGNALS, *_OPEN_TERMINAL)


@dataclass(frozen=True)
class Screen:
    """What a terminal showed, `time` seconds after it was opened. Each line has one character for each column."""

    lines: tuple[str, ...]
    time: float

    @property
    def text(self) -> str:
        """The screen as one string, without trailing spaces on its lines."""
        return "\n".join(line.rstrip() for line in self.lines)


class _LinuxConsoleScreen(pyte.Screen):
    def resize(self, lines: int | None = None, columns: int | None = None) -> None:
        """Ignore a request for 132 columns, as the Linux console and our pseudo-terminal do."""

    def delete_lines(self, count: int | None = None) -> None:
        # pyte leaves a line standing when the one that should replace it was never written.
        for row in range(self.lines):
            self.buffer.setdefault(row, self.buffer[row])
        super().delete_lines(count)


class Emulator:
    """Emulates a Linux console: turns a program's output into screen lines, and key names into input."""

    def __init__(self, columns: int, rows: int) -> None:
        self._grid = _LinuxConsoleScreen(columns, rows)
        self._stream = pyte.Stream(self._grid)
        self._lines = [" " * columns] * rows
        self._incomplete = ""

    def feed(self, text: str) -> None:
        """Update the screen with the next piece of the program's output."""
        text = _PALETTE.sub("", self._incomplete + text)
        partial = _PARTIAL_PALETTE.search(text)
        self._incomplete = partial[0] if partial else ""
        for piece in _CONTROL_SEQUENCE.split(text.removesuffix(self._incomplete)):
            # pyte raises on some sequences that a real terminal ignores, and drops the rest of the piece.
            with contextlib.suppress(TypeError, ValueError, LookupError, UnboundLocalError):
                self._stream.feed(piece)

    def lines(self) -> tuple[str, ...]:
        """Return the screen's rows, each with one character for each column."""
        grid = self._grid
        for row in grid.dirty.intersection(range(grid.lines)):
            cells = grid.buffer[row]
            self._lines[row] = "".join([cells[column].data[:1] or " " for column in range(grid.columns)])
        grid.dirty.clear()
        return tuple(self._lines)

    def encode_key(self, key: str) -> str:
        """Return what a terminal sends for a character or a named key, such as "up"."""
        if key in _ARROWS:
            return ("\x1bO" if _APPLICATION_CURSOR in self._grid.mode else "\x1b[") + _ARROWS[key]
        if key in _NAMED_KEYS or len(key) == 1:
            return _NAMED_KEYS.get(key, key)
        raise ValueError(f"{key!r} is not a key. Send one character, or one of: {', '.join([*_ARROWS, *_NAMED_KEYS])}.")


class _CastRecorder:
    """Collects a terminal's output as the lines of an asciicast, version 2, up to a size limit."""

    def __init__(self, columns: int, rows: int) -> None:
        self.lines = [json.dumps({"version": 2, "width": columns, "height": rows, "env": {"TERM": "linux"}})]
        self._bytes_left = _MAX_CAST_BYTES - len(self.lines[0]) - 1

    def add(self, seconds: float, text: str) -> None:
        if text and self._bytes_left > 0:
            line = json.dumps([round(seconds, 3), "o", text])
            self._bytes_left -= len(line) + 1
            if self._bytes_left >= 0:
                self.lines.append(line)


class Terminal:
    """Runs a program in a pseudo-terminal, to send it keys and read its screen. Use it in `with`, from one thread."""

    def __init__(
        self,
        command: Sequence[str | os.PathLike[str]],
        *,
        columns: int = 80,
        rows: int = 24,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        if isinstance(command, str) or not command:
            raise ValueError("The command must be a list: the program, then its arguments.")
        if not (0 < columns <= 1000 and 0 < rows <= 1000):
            raise ValueError(f"A terminal has 1 to 1000 columns and rows, not {columns}x{rows}.")
        self._emulator, self._cast = Emulator(columns, rows), _CastRecorder(columns, rows)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._master, slave = os.openpty()
        try:
            termios.tcsetwinsize(slave, (rows, columns))
            self._process = subprocess.Popen(
                [*_LAUNCH_PREFIX, os.ttyname(slave), *command],
                stdin=slave,
                stdout=slave,
                stderr=slave,
                cwd=cwd,
                env={"PATH": os.environ.get("PATH", os.defpath), "TERM": "linux", "LANG": "C.UTF-8", **(env or {})},
                start_new_session=True,
            )
        except BaseException:
            os.close(self._master)
            raise
        finally:
            os.close(slave)
        self._finalizer = weakref.finalize(self, _kill_and_close, self._process, self._master)
        os.set_blocking(self._master, False)
        self._selector = selectors.PollSelector()
        self._selector.register(self._master, selectors.EVENT_READ)
        self._start_time, self._last_output_time, self._hung_up = time.monotonic(), 0.0, False

    @property
    def screen(self) -> Screen:
        """The screen as `frame` or `wait` last left it."""
        return Screen(self._emulator.lines(), self._last_output_time)

    def send(self, *keys: str) -> None:
        """Type keys into the program: each a character, or up, down, left, right, enter, escape, tab or backspace."""
        data = "".join(map(self._emulator.encode_key, keys)).encode()
        if not self._hung_up:
            # As at a keyboard, keys are lost on a program that has gone or has long stopped reading.
            with contextlib.suppress(OSError):
                os.write(self._master, data)

    def frame(self, timeout: float = 5.0, *, quiet: float = 0.02) -> Screen | None:
        """Return the screen after the next burst of output, or None if none begins within `timeout` seconds.

        A burst ends after `quiet` seconds of silence, or once it has itself lasted `timeout`.
        """
        if not self._read(timeout):
            return None
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline and self._read(quiet):
            pass
        return self.screen

    def wait(self, timeout: float = 5.0) -> int | None:
        """Wait for the program to exit. Return its status, negative for a signal, or None after `timeout` seconds."""
        deadline = time.monotonic() + timeout
        while self._process.returncode is None:
            if self._process.poll() is not None:
                # Now, since the group's number may be reused later.
                _kill_group(self._process)
                self.frame(1.0)
            elif (left := deadline - time.monotonic()) <= 0:
                break
            elif self._hung_up:
                time.sleep(min(left, 0.01))
            else:
                self._read(min(left, 0.05))
        return self._process.returncode

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the output read so far, up to 2 MB, to an asciicast file."""
        Path(path).write_text("\n".join(self._cast.lines) + "\n", encoding="ascii")

    def close(self) -> None:
        """Kill the program and its process group."""
        self._hung_up = True
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _read(self, timeout: float) -> bool:
        if self._hung_up or not self._selector.select(timeout):
            return False
        try:
            data = os.read(self._master, 65536)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not data:
            self._hung_up = True
            return False
        self._last_output_time = time.monotonic() - self._start_time
        text = self._decoder.decode(data)
        self._cast.add(self._last_output_time, text)
        self._emulator.feed(text)
        return True


def _kill_group(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


def _kill_and_close(process: subprocess.Popen[bytes], master: int) -> None:
    if process.returncode is None:
        _kill_group(process)
    os.close(master)
    process.wait()
