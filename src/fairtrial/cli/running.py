"""The run command."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from fairtrial.cli.options import CURRENT_FOLDER, FolderArgument, FormatOption, JobsOption, OutputFormat, RecordOption
from fairtrial.cli.output import open_progress_display, print_in_format, print_stderr, print_stdout
from fairtrial.core.errors import FairtrialError, Unfinished

if TYPE_CHECKING:
    from fairtrial.runner.driver import RunOptions
    from fairtrial.workflows.project import ExperimentPaths


def run(
    folder: FolderArgument = CURRENT_FOLDER,
    record: RecordOption = None,
    jobs: JobsOption = None,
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
    form: FormatOption = OutputFormat.text,
) -> None:
    """Calibrate and freeze if needed, rehearse, run and report. Run it again to resume."""
    from fairtrial.record.folder import read_record
    from fairtrial.runner.driver import RunOptions
    from fairtrial.workflows import report
    from fairtrial.workflows import run as workflows_run
    from fairtrial.workflows.project import ExperimentPaths

    paths, options = ExperimentPaths.from_folder(folder, record), RunOptions(jobs, trials, budget, wait, cluster)
    if pilot:
        _run_pilot(paths, options, form)
        return
    try:
        with open_progress_display() as progress:
            result = workflows_run.run(paths, progress, options)
    except Unfinished:
        with suppress(FairtrialError):
            print_stdout(report.render_result(report.result_from_record(read_record(paths.record)), form))
        raise
    print_stdout(report.render_result(result, form))
    print_stderr(f"The full report: {paths.record / 'report.html'}")
    if not result.complete:
        raise Unfinished(f"Stopped because {result.stopped}. Run the same command to resume.")


def _run_pilot(paths: "ExperimentPaths", options: "RunOptions", form: OutputFormat) -> None:
    from dataclasses import asdict

    from fairtrial.report.progress import build_pilot_document
    from fairtrial.workflows.run import run_pilot

    with open_progress_display() as progress:
        pilot, reason = run_pilot(paths, progress, options)
    print_in_format(form, {"pilot": True, **asdict(pilot)}, build_pilot_document(pilot))
    if not pilot.complete:
        raise Unfinished(f"Stopped because {reason}. Run the same command to resume.")


COMMANDS = (run,)
