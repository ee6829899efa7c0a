"""The rows of a live run on a terminal, and the lines that take their place in a log."""

import io
import os
import pty

import pyte
import pytest
from rich.cells import cell_len
from rich.console import Console

from fairtrial.cli import output
from fairtrial.cli.live_region import LiveRegion, draw_running_trials
from fairtrial.report.status import describe_activity, format_spend
from support.lab import wait_until

SPEND = {"spend_usd": 1.5, "known_usd": 1.5, "unpriced_requests": 0}
NO_WAIT = {"waiting": None, "wait_seconds": None}


def trial(number=1, **changes):
    row = {"id": f"parser.{number}.plain", "phase": "build", "seconds": 754, "requests": 3, "last_tool_call": "Bash ls"}
    return row | SPEND | NO_WAIT | changes


@pytest.mark.parametrize("width", [20, 80, 200])
def test_rows_fit_and_keep_the_end_of_an_id_and_an_agents_text_stays_text(width):
    text = "\x1b[2J[red]x[/]\n" + "日本語" * 60
    rows = [trial(n, id=f"{'long-' * 20}.{n}.plain", phase="計画" * 20, last_tool_call=text) for n in range(100)]
    lines = draw_running_trials(rows, width, 10)
    assert len(lines) == 10 and max(cell_len(line.plain) for line in lines) <= width
    assert lines[-1].plain.startswith("and 92 more") and "plain  " in lines[1].plain and not lines[1].spans
    if width >= 80:
        assert "12m34s  $1.50  \\x1b[2J[red]x[/] 日" in lines[1].plain


def test_a_wait_takes_the_place_of_the_last_action_and_no_request_is_not_0_dollars():
    waiting = trial(waiting="after rate-limit", wait_seconds=30, requests=0, spend_usd=None, known_usd=0.0)
    assert [line.plain for line in draw_running_trials([waiting, trial(2, last_tool_call=None)], 80, 3)] == [
        "trial           phase  time    spend  last action",
        "parser.1.plain  build  12m34s  -      waiting 30s after rate-limit",
        "parser.2.plain  build  12m34s  $1.50  3 requests",
    ]
    idle = SPEND | {"waiting": "for quota on one", "wait_seconds": 900, "running": []}
    assert describe_activity(idle) == "Spend so far: $1.50. Waiting 15m for quota on one."


@pytest.mark.parametrize(
    ("usd", "known", "unpriced", "shown"),
    [(None, 0.0, 0, "unknown"), (None, 2.0, 1, "at least $2.00"), (2.0, 2.0, 1, "at least $2.00"), (0, 0, 0, "$0.00")],
)
def test_spend_is_worded_as_in_the_report(usd, known, unpriced, shown):
    assert format_spend({"spend_usd": usd, "known_usd": known, "unpriced_requests": unpriced}) == shown


def test_the_region_is_redrawn_in_place_through_a_resize_and_leaves_only_the_messages():
    written, screen, rows = io.StringIO(), pyte.Screen(200, 8), [trial(n, last_tool_call="x" * 300) for n in range(20)]
    console, stream = Console(file=written, force_terminal=True, width=200, height=8, _environ={}), pyte.Stream(screen)

    def read_screen():
        stream.feed(written.getvalue()[read_screen.at :].replace("\n", "\r\n"))
        read_screen.at = written.tell()
        return [line.rstrip() for line in screen.display if line.strip()]

    read_screen.at = 0
    region = LiveRegion(console, lambda width, height: draw_running_trials(rows, width, height))
    region.auto_refresh = False
    with region:
        region.refresh()
        assert len(read_screen()) == 7
        screen.resize(8, 80)
        console.width = 80
        del rows[2:]
        console.print("A message.")
        region.refresh()
        assert [line.split()[0] for line in read_screen()] == ["A", "trial", "parser.0.plain", "parser.1.plain"]
    assert read_screen() == ["A message."]


@pytest.mark.parametrize(("term", "redraws"), [("xterm", True), ("dumb", False)])
def test_only_a_capable_terminal_is_redrawn(monkeypatch, term, redraws):
    monkeypatch.setattr(os, "environ", {"TERM": term, "FORCE_COLOR": "1"})
    outer, inner = pty.openpty()
    with open(outer), open(inner, "w") as terminal:
        assert output.can_redraw(terminal) == redraws and not output.can_redraw(io.StringIO())


def test_a_silent_log_gets_a_line_on_a_timer(monkeypatch):
    lines = []
    monkeypatch.setattr(output, "_LONGEST_SILENCE_SECONDS", 0.01)
    monkeypatch.setattr(output, "print_stderr", lines.append)
    with output.show_progress() as progress:
        progress.count("trials", 3, 16)
        progress.follow(lambda: SPEND | NO_WAIT | {"running": [trial()]})
        line = "3/16 trials. Spend so far: $1.50. 1 running.\n  parser.1.plain: build, 12m34s, spend $1.50, Bash ls"
        assert wait_until(lambda: lines.count(line) >= 2, 30)
