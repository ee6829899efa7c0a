import contextlib
import re
from dataclasses import dataclass

import pyte

_APPLICATION_CURSOR = 1 << 5  # pyte shifts private modes
_ARROWS = {"up": "A", "down": "B", "right": "C", "left": "D"}
_NAMED_KEYS = {"enter": "\r", "escape": "\x1b", "tab": "\t", "backspace": "\x7f"}
_CONTROL_SEQUENCE = re.compile(r"(\x1b\[[0-?]*[ -/]*[@-~])")
# The Linux console's way to set a colour, whose digits pyte would draw as text.
_PALETTE = re.compile(r"\x1b\]P[0-9a-fA-F]{7}")
_PARTIAL_PALETTE = re.compile(r"\x1b(\](P[0-9a-fA-F]{0,6})?)?\Z")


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
