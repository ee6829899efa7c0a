"""Records a terminal's output as an asciicast, version 2."""

import json
from pathlib import Path

_MAX_CAST_BYTES = 2 * 1024 * 1024


class CastRecorder:
    def __init__(self, columns: int, rows: int) -> None:
        self._lines = [json.dumps({"version": 2, "width": columns, "height": rows, "env": {"TERM": "linux"}})]
        self._bytes_left = _MAX_CAST_BYTES - len(self._lines[0]) - 1

    def add(self, seconds: float, text: str) -> None:
        if text and self._bytes_left > 0:
            line = json.dumps([round(seconds, 3), "o", text])
            self._bytes_left -= len(line) + 1
            if self._bytes_left >= 0:
                self._lines.append(line)

    def save(self, path: Path) -> None:
        path.write_text("\n".join(self._lines) + "\n", encoding="ascii")
