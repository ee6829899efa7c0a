"""Results go to standard output, and everything else to standard error."""

import io
import json
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from fairtrial.cli.options import OutputFormat
from fairtrial.core.text import escape_unprintable

if TYPE_CHECKING:
    from fairtrial.report.document import Element


class _BrokenPipeTolerantFile(io.FileIO):
    """A standard stream that drops what nobody is left to read."""

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return len(data)


def ignore_broken_pipes() -> None:
    """Keep a closed pipe, as in `fairtrial run | head`, from ending a command or changing its exit code."""
    sys.stdout, sys.stderr = _wrap_standard_stream(sys.stdout), _wrap_standard_stream(sys.stderr)


def _wrap_standard_stream(stream: Any) -> io.TextIOWrapper:
    if stream is None:  # it was closed before we started
        return io.TextIOWrapper(io.FileIO(os.devnull, "w"), "utf-8", "replace")
    raw = _BrokenPipeTolerantFile(stream.fileno(), "w", closefd=False)
    return io.TextIOWrapper(io.BufferedWriter(raw), stream.encoding, stream.errors, line_buffering=True)


def print_stdout(text: str) -> None:
    sys.stdout.buffer.write(text.encode(errors="replace"))
    sys.stdout.flush()


def print_in_format(form: OutputFormat, data: Any, blocks: "Iterable[Element]") -> None:
    from fairtrial.report.document import render_markdown, render_text

    if form is OutputFormat.json:
        print_stdout(json.dumps(data, indent=1, allow_nan=False) + "\n")
    else:
        print_stdout(render_markdown(blocks) if form is OutputFormat.md else render_text(blocks))


def print_stderr(message: str) -> None:
    with suppress(OSError):  # a closed terminal must not end a run
        print(escape_unprintable(message), file=sys.stderr, flush=True)


def print_error(message: str) -> None:
    print_stderr(f"fairtrial: {message}")
