"""The run command."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from fairtrial.cli.options import HERE, Folder, Form, Format, Jobs, RecordPath
from fairtrial.cli.output import show, show_as, tell
from fairtrial.cli.progress import display
from fairtrial.core.errors import FairtrialError, Unfinished

if TYPE_CHECKING:
    from fairtrial.api.session import Place
    from fairtrial.running.driver import Options


def run(
    folder: Folder = HERE,
    record: RecordPath = None,
    jobs: Jobs = None,
    trials: Annotated[int | None, typer.Option(min=1, metavar="N", help="Pause after N more trials.")] = None,
    budget: Annotated[
        float | None, typer.Option(metavar="USD", help="In place of limits.budget_usd: the total for this record.")
    ] = None,
    wait: Annotated[
        bool, typer.Option("--wait", help="When every seat is out of quota, sleep until one is back.")
    ] = False,
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run the trials on this Dask scheduler's workers.")
    ] = None,
    pilot: Annotated[
        bool, typer.Option("--pilot", help="Run only a few trials of the control, to find a ceiling or a floor.")
    ] = False,
    form: Format = Form.text,
) -> None:
    """Calibrate and freeze if needed, rehearse, run and report. Run it again to resume."""
    from fairtrial.api import reporting, running
    from fairtrial.api.session import Place
    from fairtrial.record.record import read_record
    from fairtrial.running.driver import Options

    place, options = Place.of(folder, record), Options(jobs, trials, budget, wait, cluster)
    if pilot:
        _pilot(place, options, form)
        return
    try:
        with display() as progress:
            result = running.run(place, progress, options)
    except Unfinished:
        with suppress(FairtrialError):
            show(reporting.render(reporting.result_of(read_record(place.record)), form))
        raise
    show(reporting.render(result, form))
    tell(f"The full report: {place.record / 'report.html'}")
    if not result.complete:
        raise Unfinished(f"Stopped because {result.stopped}. Run the same command to resume.")


def _pilot(place: "Place", options: "Options", form: Form) -> None:
    from dataclasses import asdict

    from fairtrial.api import running
    from fairtrial.report.pilot import pilot_document

    with display() as progress:
        pilot, reason = running.pilot(place, progress, options)
    show_as(form, {"pilot": True, **asdict(pilot)}, pilot_document(pilot))
    if not pilot.complete:
        raise Unfinished(f"Stopped because {reason}. Run the same command to resume.")


COMMANDS = (run,)
