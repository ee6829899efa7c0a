"""Converts an untrusted asciicast terminal recording to plain-text frames that the HTML report can play."""

import json
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

_MAX_COLUMNS, _MAX_ROWS = 200, 60
_MAX_FRAMES = 200
_MAX_EVENTS = 5_000
_MAX_CHARACTERS = 100_000
_MAX_FRAME_BYTES = 40_000  # of one recording's frames
_MIN_FRAME_SECONDS = 0.05  # output closer together than this is one frame
_MAX_PAUSE_SECONDS = 2.0
_CHUNK_CHARACTERS = 64
# Sizes decide where a recording is cut, so that pages are reproducible. The clock only stops deliberately slow output.
_MAX_RECORDING_SECONDS = 3.0
_MAX_PAGE_SECONDS = 30.0
_MAX_PAGE_CELLS = 12_000_000
_CELLS_PER_CHARACTER = 10  # what emulating one costs, against reading a cell


@dataclass(frozen=True)
class Recording:
    """A terminal recording as plain-text frames, ready to embed in the HTML report."""

    still: str  # the fullest frame, since the last is often a cleared screen
    frames: str  # JSON: [[milliseconds to stay, {row: text}], ...], with only the rows that change
    columns: int
    cut: bool


class CastRenderer:
    """Converts the asciicast files of one HTML report to frames, within one shared limit on time and work."""

    def __init__(self) -> None:
        self._cells_left, self._seconds_left = _MAX_PAGE_CELLS, _MAX_PAGE_SECONDS

    def render(self, data: bytes) -> Recording | str:
        """Convert an asciicast file to frames, cut short at the limits, or return a sentence on why it is not shown."""
        if self._cells_left <= 0 or self._seconds_left <= 0:
            return "Left to the record: this page has no room for more recordings."
        began = time.thread_time()
        frames: list[tuple[float, list[str]]] = []
        cut, bytes_left = False, _MAX_FRAME_BYTES
        try:
            for when, rows in self._emulate_screens(data, began + _MAX_RECORDING_SECONDS):
                before = frames[-1][1] if frames else [""] * len(rows)
                if rows != before:
                    bytes_left -= len(_dump_compact_json(_find_changed_rows(before, rows)).encode())
                    if bytes_left < 0 or len(frames) == _MAX_FRAMES:
                        raise OverflowError
                    frames.append((when, rows))
        except Exception:  # besides the limits, pyte raises whatever an odd sequence leads it to
            cut = True
        self._seconds_left -= time.thread_time() - began
        if frames:
            return _build_recording(frames, cut)
        return "Not played: it is damaged, too large, or not asciicast v2." if cut else "The screen stayed blank."

    def _emulate_screens(self, data: bytes, deadline: float) -> Iterator[tuple[float, list[str]]]:
        from fairtrial.report.html.emulator import PlainTextEmulator  # most reports need no emulator

        first, *events = data.split(b"\n", _MAX_EVENTS)
        header = json.loads(first)
        columns, height = header["width"], header["height"]
        if header["version"] != 2 or not (0 < columns <= _MAX_COLUMNS and 0 < height <= _MAX_ROWS):
            raise ValueError
        emulator, characters_left = PlainTextEmulator(columns, height), _MAX_CHARACTERS
        for when, text in _group_output_by_time(events):
            for start in range(0, len(text), _CHUNK_CHARACTERS):
                chunk = text[start : start + _CHUNK_CHARACTERS]
                self._cells_left -= len(chunk) * _CELLS_PER_CHARACTER
                if (characters_left := characters_left - len(chunk)) < 0 or time.thread_time() > deadline:
                    raise OverflowError
                emulator.feed(chunk)
            read, rows = emulator.cells_read, emulator.read_rows()
            self._cells_left -= emulator.cells_read - read
            yield when, rows


def _group_output_by_time(events: list[bytes]) -> Iterator[tuple[float, str]]:
    """Yield (time, text) for each burst of output. What precedes a damaged line is yielded before the error."""
    began, text = 0.0, ""
    for line in filter(bytes.strip, events):
        try:
            when, kind, data = json.loads(line)
            if not (math.isfinite(when) and isinstance(data, str)):
                raise ValueError
        except (ValueError, TypeError):
            yield began, text
            raise
        if kind == "o":
            if when - began >= _MIN_FRAME_SECONDS:
                yield began, text
                began, text = when, ""
            text += data
    yield began, text


def _find_changed_rows(before: list[str], after: list[str]) -> dict[int, str]:
    return {y: row for y, row in enumerate(after) if row != before[y]}


def _dump_compact_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _build_recording(frames: list[tuple[float, list[str]]], cut: bool) -> Recording:
    height = 1 + max(y for _, rows in frames for y, row in enumerate(rows) if row)
    screens = [rows[:height] for _, rows in frames]
    ends = [*(when for when, _ in frames[1:]), math.inf]
    durations = [round(1000 * min(end - when, _MAX_PAUSE_SECONDS)) for (when, _), end in zip(frames, ends, strict=True)]
    changes = [dict(enumerate(screens[0])), *map(_find_changed_rows, screens, screens[1:])]
    still = max(reversed(screens), key=lambda rows: len("".join(rows).replace(" ", "")))
    columns = min(max(len(row) for rows in screens for row in rows), _MAX_COLUMNS)
    return Recording("\n".join(still), _dump_compact_json(list(zip(durations, changes, strict=True))), columns, cut)
