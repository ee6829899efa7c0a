"""Draws the lines at the foot of a terminal that change while a command runs: progress bars and running trials."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from rich.cells import cell_len, set_cell_size
from rich.console import Console, ConsoleRenderable, RenderableType
from rich.live import Live
from rich.segment import ControlType, Segment, Segments
from rich.text import Text

from fairtrial.core.run_status import RunningTrial
from fairtrial.report.status import RUNNING_HEADER, list_running_cells

# It erases from the second column, since tmux adds the screen to its scrollback when it is erased from the corner.
_ERASE_BELOW = "\r\x1b[K\x1b[C\x1b[J\r"
_STOP_WRAPPING, _WRAP = "\x1b[?7l", "\x1b[?7h"
_GAP = "  "
_MIN_TIME_WIDTH = len("59m59s")  # so that the columns do not move with every tick


class LiveRegion(Live):
    """Redraws what `draw` returns for a width and a height, below all that is printed, and erases it at the end.

    Rich leaves the cursor under its region, and counts lines to get back to the top. That count is wrong once a
    narrower terminal has wrapped them, so here the cursor waits at the top.
    """

    def __init__(self, console: Console, draw: Callable[[int, int], Sequence[RenderableType]]) -> None:
        self._draw = draw
        super().__init__(console=console, transient=True, redirect_stdout=False)

    def refresh(self) -> None:
        """Draw the region again."""
        with suppress(OSError):  # a closed terminal must not end a run
            super().refresh()

    def process_renderables(self, renderables: list[ConsoleRenderable]) -> list[ConsoleRenderable]:
        """Put what is being printed in the region's place, and the region under it."""
        segments = self._render_region() if self.is_started else []
        return [Segments([_control(_ERASE_BELOW)]), *renderables, Segments(segments)]

    def _render_region(self) -> list[Segment]:
        console = self.console
        width, height = console.width, max(console.height - 1, 1)
        options = console.options.update(no_wrap=True, overflow="ellipsis")
        lines = [line for item in self._draw(width, height) for line in console.render_lines(item, options, pad=False)]
        # A terminal may find a character wider than we do, and a line that wrapped would spoil the way back up.
        segments = [_control(_STOP_WRAPPING)]
        for line in lines[:height]:
            segments += [*line, Segment.line()]
        return [*segments, _control(_WRAP + (f"\x1b[{len(lines[:height])}A" if lines else ""))]


def _control(codes: str) -> Segment:
    return Segment(codes, None, [(ControlType.CARRIAGE_RETURN,)])  # any type marks it as taking no room


def draw_running_trials(trials: Sequence[RunningTrial], width: int, height: int) -> list[Text]:
    """Return a table of running trials that fits this many columns and lines. Its last line counts any left out."""
    if not trials or height < 3:
        return []
    shown = trials if len(trials) < height else trials[: height - 2]
    rows = [RUNNING_HEADER, *map(list_running_cells, shown)]
    name, phase, time, spend, _ = (max(map(cell_len, column)) for column in zip(*rows, strict=True))
    widths = [min(name, max(width // 3, 8)), min(phase, max(width // 7, 7)), max(time, _MIN_TIME_WIDTH), spend]
    styles = ["dim", *("yellow" if trial["waiting"] else "" for trial in shown)]
    lines = [
        Text(_GAP.join([*map(_fit_cell, row, widths), row[-1]]).rstrip(), style)
        for row, style in zip(rows, styles, strict=True)
    ]
    if left_out := len(trials) - len(shown):
        lines.append(Text(f"and {left_out:,} more, which `fairtrial status` lists", "dim"))
    for line in lines:
        line.truncate(width, overflow="ellipsis")
    return lines


def _fit_cell(text: str, width: int) -> str:
    """Pad or cut text to a width. A cut takes out the middle, since a trial's ID ends with its repeat and its arm."""
    if cell_len(text) <= width:
        return set_cell_size(text, width)
    start = (width - 1) // 3
    return f"{set_cell_size(text, start)}…{set_cell_size(text[::-1], width - 1 - start)[::-1]}"
