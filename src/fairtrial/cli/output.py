"""Printing for the commands: results go to standard output, and messages and progress to standard error."""

import io
import json
import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from fairtrial.cli.options import OutputFormat
from fairtrial.core.text import escape_unprintable, format_duration

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

    from fairtrial.report.document import Element

_SECONDS_BETWEEN_LINES = 10


class _BrokenPipeTolerantFile(io.FileIO):
    """A standard stream that discards its output once the reader has closed the pipe."""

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
    """Write `text` to standard output as UTF-8, whatever the locale, and add no newline."""
    sys.stdout.buffer.write(text.encode(errors="replace"))
    sys.stdout.flush()


def print_in_format(form: OutputFormat, data: Any, elements: "Iterable[Element]") -> None:
    """Print a command's result as --format asks: `data` as JSON, or `elements` as text or Markdown."""
    from fairtrial.report.document import render_markdown, render_text

    if form is OutputFormat.json:
        print_stdout(json.dumps(data, indent=1, allow_nan=False) + "\n")
    else:
        print_stdout(render_markdown(elements) if form is OutputFormat.md else render_text(elements))


def print_stderr(message: str) -> None:
    """Print a line to standard error, with control characters escaped."""
    with suppress(OSError):  # a closed terminal must not end a run
        print(escape_unprintable(message), file=sys.stderr, flush=True)


def print_error(message: str) -> None:
    """Print an error message to standard error, after the program's name."""
    print_stderr(f"fairtrial: {message}")


class ProgressDisplay:
    """Shows a command's progress on standard error: as a bar on a terminal, and as occasional lines elsewhere."""

    def __init__(self, bar: "Progress | None") -> None:
        self._bar = bar
        self.steps: dict[str, str] = {}  # what each running job is doing
        self._bar_rows: dict[str, TaskID] = {}
        self._first_counts: dict[str, tuple[float, int]] = {}
        self._last_line_time = time.monotonic()

    def say(self, message: str) -> None:
        """Print a message without disturbing the progress bar."""
        if self._bar is None:
            print_stderr(message)
            return
        text = escape_unprintable(message)
        with suppress(OSError):
            self._bar.console.print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)

    def step(self, job: str, doing: str | None) -> None:
        """Show what a job is doing: in a line under the bar that the next step replaces, or else in a new line."""
        if doing is None:
            self.steps.pop(job, None)
            return
        self.steps[job] = escape_unprintable(f"{job}: {doing}")
        if self._bar is None:
            print_stderr(f"{job}: {doing}.")

    def count(self, what: str, done: int, total: int) -> None:
        """Show that `done` of `total` items are finished, with an estimate of the time left."""
        now = time.monotonic()
        began, already = self._first_counts.setdefault(what, (now, done))
        left = ""
        if already < done < total:
            left = f"about {format_duration(round((now - began) / (done - already) * (total - done)))} left"
        if self._bar is not None:
            if what not in self._bar_rows:
                self._bar_rows[what] = self._bar.add_task(what, left="")
            self._bar.update(self._bar_rows[what], completed=done, total=total, left=left)
        elif done in (already + 1, total) or now - self._last_line_time > _SECONDS_BETWEEN_LINES:
            self._last_line_time = now
            print_stderr(f"{done}/{total} {what}, {left}" if left else f"{done}/{total} {what}")


@contextmanager
def show_progress() -> Iterator[ProgressDisplay]:
    """Yield a progress display, which draws a live bar if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield ProgressDisplay(None)
        return
    from rich.console import Console, Group
    from rich.live import Live
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
    from rich.text import Text

    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), "{task.fields[left]}")
    bar = Progress(*columns, console=Console(stderr=True))
    display = ProgressDisplay(bar)

    def draw() -> Group:
        return Group(bar, *(Text(line, no_wrap=True, overflow="ellipsis") for line in list(display.steps.values())))

    with Live(console=bar.console, get_renderable=draw, transient=True, redirect_stdout=False):
        yield display
