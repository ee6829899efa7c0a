"""Printing for the commands: results go to standard output, and messages and progress to standard error."""

import io
import json
import os
import select
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, TextIO

from fairtrial.cli.options import OutputFormat
from fairtrial.core.run_status import RunStatus
from fairtrial.core.text import escape_unprintable, format_duration

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.progress import Progress, TaskID

    from fairtrial.report.document import Element

_SECONDS_BETWEEN_LINES = 10
_LONGEST_SILENCE_SECONDS = 60.0
_MAX_TRIALS_IN_A_LOG = 8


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


def is_stdout_closed() -> bool:
    """Return whether standard output is a pipe or a terminal that nobody reads any more."""
    poll = select.poll()
    poll.register(sys.stdout, select.POLLERR | select.POLLHUP)
    return any(events & (select.POLLERR | select.POLLHUP) for _, events in poll.poll(0))


def can_redraw(stream: TextIO) -> bool:
    """Return whether a stream is a terminal that can move its cursor. No variable makes a pipe one."""
    is_dumb = os.environ.get("TERM", "").lower() in ("dumb", "unknown")
    is_turned_off = "0" in (os.environ.get("TTY_COMPATIBLE"), os.environ.get("TTY_INTERACTIVE"))
    return stream.isatty() and not (is_dumb or is_turned_off)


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
        self._steps: dict[str, str] = {}  # what each running job is doing
        self._get_status: Callable[[], RunStatus] | None = None
        self._bar_rows: dict[str, TaskID] = {}
        self._first_counts: dict[str, tuple[float, int]] = {}
        self._unfinished_count = ""  # the latest, as a line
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
            self._steps.pop(job, None)
            return
        self._steps[job] = escape_unprintable(f"{job}: {doing}")
        if self._bar is None:
            print_stderr(f"{job}: {doing}.")

    def follow(self, get_status: Callable[[], RunStatus]) -> None:
        """Show a run's spend and its running trials: under the bar, or else whenever the log has been silent."""
        self._get_status = get_status
        while self._bar and self._bar_rows:  # calibration's, whose lines the trials need
            self._bar.remove_task(self._bar_rows.popitem()[1])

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
            return
        self._unfinished_count = f"{done}/{total} {what}" if done < total else ""
        if done in (already + 1, total) or now - self._last_line_time > _SECONDS_BETWEEN_LINES:
            self._last_line_time = now
            print_stderr(f"{done}/{total} {what}, {left}" if left else f"{done}/{total} {what}")

    def draw(self, width: int, height: int) -> "list[RenderableType]":
        """Return the bar and what goes under it, for a terminal with room for this many columns and lines."""
        from rich.text import Text

        from fairtrial.cli.live_region import draw_running_trials
        from fairtrial.report.status import describe_activity

        lines = [Text(line) for line in list(self._steps.values())]
        if self._get_status:
            status = self._get_status()
            lines.append(Text(describe_activity(status)))
            lines += draw_running_trials(status["running"], width, height - len(self._bar_rows) - len(lines))
        return [self._bar, *lines] if self._bar and self._bar_rows else [*lines]

    def break_silences(self, ended: threading.Event) -> None:
        """Until `ended` is set, print where things stand whenever no count has been printed for a while."""
        while not ended.wait(self._last_line_time + _LONGEST_SILENCE_SECONDS - time.monotonic()):
            if time.monotonic() - self._last_line_time >= _LONGEST_SILENCE_SECONDS:
                self._last_line_time = time.monotonic()
                if text := self._describe_state():
                    print_stderr(text)

    def _describe_state(self) -> str:
        if self._get_status is None:
            return self._unfinished_count
        from fairtrial.report.status import describe_activity, describe_running_trial

        status = self._get_status()
        head = ". ".join(filter(None, [self._unfinished_count, describe_activity(status)]))
        return "\n  ".join([head, *map(describe_running_trial, status["running"][:_MAX_TRIALS_IN_A_LOG])])


@contextmanager
def show_progress() -> Iterator[ProgressDisplay]:
    """Yield a progress display, which draws a live bar if standard error is a terminal."""
    if not can_redraw(sys.stderr):
        display, ended = ProgressDisplay(None), threading.Event()
        timer = threading.Thread(target=display.break_silences, args=(ended,), name="progress", daemon=True)
        timer.start()
        try:
            yield display
        finally:
            ended.set()
            timer.join()
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    from fairtrial.cli.live_region import LiveRegion

    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), "{task.fields[left]}")
    bar = Progress(*columns, console=Console(stderr=True))
    display = ProgressDisplay(bar)
    with LiveRegion(bar.console, display.draw):
        yield display
