"""The `status` command, which prints a run's progress once, or follows it with --watch."""

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain
from typing import Annotated

import typer

from fairtrial.cli import options
from fairtrial.cli.options import CURRENT_FOLDER, FolderArgument, FormatOption, OutputFormat, RecordOption
from fairtrial.cli.output import can_redraw, is_stdout_closed, print_in_format, print_stderr, print_stdout
from fairtrial.core.run_status import RunStatus

_CLOCKS = ("seconds", "wait_seconds")  # which change though nothing has happened


def status(
    folder: FolderArgument = CURRENT_FOLDER,
    watch: Annotated[bool, typer.Option("--watch", help="Keep showing it, until the run ends.")] = False,
    record: RecordOption = None,
    form: FormatOption = OutputFormat.text,
) -> None:
    """Show progress, running trials, faults and spend, and no scores."""
    from fairtrial.workflows.status import read_status, wait_for_run, watch_status

    paths = options.resolve_paths(folder, record)
    if not watch:
        _print_status(read_status(paths), form)
        return
    with suppress(KeyboardInterrupt):
        wait_for_run(paths)
        statuses = watch_status(paths)
        if form is OutputFormat.json:
            for each in _select_changes(statuses):
                print_stdout(json.dumps(each, allow_nan=False) + "\n")
            return
        last = next(statuses)
        if not last["in_progress"]:
            print_stderr("No run is under way, so there is nothing to watch.")
        elif form is OutputFormat.text and can_redraw(sys.stdout):
            last = _redraw_until_end(last, statuses)
        else:
            last = _print_lines_until_end(last, statuses, form)
        _print_status(last, form)


def _print_status(found: RunStatus, form: OutputFormat) -> None:
    from fairtrial.report.status import build_status_document

    print_in_format(form, found, build_status_document(found))


def _without_clocks(part: Mapping[str, object]) -> dict[str, object]:
    return {key: value for key, value in part.items() if key not in _CLOCKS}


def _select_changes(statuses: Iterator[RunStatus]) -> Iterator[RunStatus]:
    """Yield each status that differs from the one before by more than its clocks. Stop if nobody reads the output."""
    last = None
    for each in statuses:
        state = _without_clocks(each) | {"running": list(map(_without_clocks, each["running"]))}
        if state != last:
            yield each
        if is_stdout_closed():  # as in `status --watch | head`
            return
        last = state


def _redraw_until_end(first: RunStatus, statuses: Iterator[RunStatus]) -> RunStatus:
    """Keep the status drawn on the terminal, and return the last one."""
    from rich.console import Console
    from rich.text import Text

    from fairtrial.cli.live_region import LiveRegion, draw_running_trials
    from fairtrial.report.document import render_text
    from fairtrial.report.status import build_totals

    latest = first

    def draw(width: int, height: int) -> list[Text]:
        totals = [Text(line) for line in render_text(build_totals(latest)).split("\n")]
        return [*totals, *draw_running_trials(latest["running"], width, height - len(totals))]

    with LiveRegion(Console(), draw) as region:
        region.refresh()
        for each in statuses:
            latest = each
    return latest


def _print_lines_until_end(first: RunStatus, statuses: Iterator[RunStatus], form: OutputFormat) -> RunStatus:
    """Print a line whenever the totals or a running trial change, and return the last status."""
    from fairtrial.report.document import Bullets, render_markdown
    from fairtrial.report.status import describe_running_trial, describe_totals

    latest, totals, trials = first, "", list[dict[str, object]]()
    for latest in _select_changes(chain([first], statuses)):
        if not latest["in_progress"]:
            print_stdout("\n")
            break
        earlier_totals, earlier_trials = totals, trials
        totals, trials = describe_totals(latest), list(map(_without_clocks, latest["running"]))
        lines = [totals] if totals != earlier_totals else []
        changed = (trial for trial in latest["running"] if _without_clocks(trial) not in earlier_trials)
        lines += [f"  {describe_running_trial(trial)}" for trial in changed]
        if lines:
            print_stdout(render_markdown([Bullets(lines)]) if form is OutputFormat.md else "\n".join(lines) + "\n")
    return latest
