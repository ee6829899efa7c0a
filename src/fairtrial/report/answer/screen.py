"""Puts the parts of the short form together, with as much detail as fits one screen."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from fairtrial.analysis.result import Result
from fairtrial.core.text import shorten_to_line
from fairtrial.report.answer import cost, verdict
from fairtrial.report.answer.caveats import build_caveats
from fairtrial.report.answer.location import Location
from fairtrial.report.answer.next_step import build_next_step
from fairtrial.report.answer.parts import SCREEN_COLUMNS, Part, embolden, render_part_as_text, wrap
from fairtrial.report.selection import summarise_selection
from fairtrial.report.view import build_view

SCREEN_LINES = 24
_SIMULATED_NOTICE = "SIMULATED: these simulated figures say nothing about a real agent."
_MIN_ROWS, _MAX_ROWS = 3, 10
_MAX_CAVEATS = 3
_TITLE_LENGTHS = {1: SCREEN_COLUMNS, 2: 140}  # lines -> characters, allowing for the wrap


@dataclass(frozen=True)
class Screen:
    """The short form of a result."""

    title: str
    is_simulated: bool
    parts: list[Part]
    is_spaced: bool = True  # whether a blank line comes before each part

    def render(self, width: int = SCREEN_COLUMNS, bold: bool = False) -> list[str]:
        """Return the lines of text. With `bold`, the labels and any notice of simulation stand out on a terminal."""
        lines = wrap(self.title, width)
        if self.is_simulated:
            lines += (embolden(line) if bold else line for line in wrap(_SIMULATED_NOTICE, width))
        for part in self.parts:
            lines += [""] * self.is_spaced + render_part_as_text(part, width, bold)
        return lines

    def count_lines(self) -> int:
        """Return how many lines it takes at 80 columns, where the terminal itself folds a long command or path."""
        return sum(math.ceil(len(line) / SCREEN_COLUMNS) or 1 for line in self.render())


def build_screen(
    result: Result, location: Location | None, *, with_scores: bool = True, is_limited: bool = True
) -> Screen:
    """Return the most detailed short form that fits 24 lines of 80 columns, or else the shortest that is honest.

    If it is not limited to a screen, as Markdown is not, return the most detailed of all.
    """
    for screen in _list_screens(result, location, with_scores):
        if not is_limited or screen.count_lines() <= SCREEN_LINES:
            break
    return screen


def _list_screens(result: Result, location: Location | None, with_scores: bool) -> Iterator[Screen]:
    """Yield ever shorter forms. The verdict, the cost, serious caveats and the next step are whole in every one."""
    view, selection = build_view(result), summarise_selection(result)
    graded = sum(trial.status == "graded" for trial in result.trials)
    if with_scores:
        first, costs = verdict.build_verdict(view, selection), cost.build_cost(view, graded)
    else:
        first, costs = verdict.build_verdict_without_scores(view, selection), cost.build_spend(view, graded)
    readings = None
    if with_scores and (view.checks or view.ablation_checks):
        from fairtrial.report.answer.readings import collect_readings

        readings = collect_readings(view)
    last = build_next_step(view, location, with_page=with_scores)
    title = f"{result.name}: {result.question}" if result.question else result.name

    def build(
        rows: int, caveats: int, *, is_brief: bool = True, is_spaced: bool = False, title_lines: int = 2
    ) -> Screen:
        table = [readings.build_part(rows)] if readings else []
        parts = [first, *table, costs, build_caveats(view, caveats, is_brief=is_brief, with_scores=with_scores), last]
        return Screen(shorten_to_line(title, _TITLE_LENGTHS[title_lines]), result.simulated, parts, is_spaced)

    yield build(_MAX_ROWS, _MAX_CAVEATS, is_brief=False, is_spaced=True)
    for is_spaced in (True, False):
        yield from (build(_MAX_ROWS, caveats, is_spaced=is_spaced) for caveats in range(_MAX_CAVEATS, 0, -1))
    if readings and readings.are_all_unclear:
        yield from (build(0, caveats, is_spaced=True) for caveats in range(_MAX_CAVEATS, 0, -1))
        yield from (build(0, caveats, title_lines=1) for caveats in (1, 0))
        return
    fewest = min(max(_MIN_ROWS, readings.differences if readings else 0), _MAX_ROWS)
    yield from (build(rows, 1, title_lines=1) for rows in range(_MAX_ROWS, fewest - 1, -1))
    yield build(fewest, 0, title_lines=1)
