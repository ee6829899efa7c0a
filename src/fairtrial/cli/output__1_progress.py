"""A progress bar with the time left on a terminal, and occasional plain lines anywhere else."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from fairtrial.cli.output import print_stderr
from fairtrial.core.text import escape_unprintable
from fairtrial.core.units import format_duration

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_SECONDS_BETWEEN_LINES = 10


class ProgressDisplay:
    def __init__(self, bar: "Progress | None") -> None:
        self._bar = bar
        self._bar_rows: dict[str, TaskID] = {}
        self._first_counts: dict[str, tuple[float, int]] = {}
        self._last_line_time = time.monotonic()

    def say(self, message: str) -> None:
        if self._bar is None:
            print_stderr(message)
            return
        with suppress(OSError):
            self._bar.console.print(
                escape_unprintable(message), markup=False, highlight=False, emoji=False, soft_wrap=True
            )

    def count(self, what: str, done: int, total: int) -> None:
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
            print_stderr(f"{done}/{total} {what}" + f", {left}" * bool(left))


@contextmanager
def open_progress_display() -> Iterator[ProgressDisplay]:
    if not sys.stderr.isatty():
        yield ProgressDisplay(None)
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = (
        "{task.description}",
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        "{task.fields[left]}",
    )
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        yield ProgressDisplay(bar)
