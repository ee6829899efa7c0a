"""Commands for the registration: freeze, amend, regrade."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from fairtrial.cli.options import CURRENT_FOLDER, FolderArgument, FormatOption, JobsOption, OutputFormat, RecordOption
from fairtrial.cli.output import open_progress_display, print_in_format, print_stderr, print_stdout
from fairtrial.core.errors import FairtrialError, Unfinished
from fairtrial.core.text import format_count, join_names

if TYPE_CHECKING:
    from fairtrial.runner.driver import RunOptions
    from fairtrial.workflows.project import ExperimentPaths


def freeze(
    folder: FolderArgument = CURRENT_FOLDER,
    tag: Annotated[bool, typer.Option("--tag", help="Also make a git tag to push before any trial runs.")] = False,
    record: RecordOption = None,
    form: FormatOption = OutputFormat.text,
) -> None:
    """Calibrate, and register the design before any trial runs."""
    from fairtrial.publishing import tags
    from fairtrial.record.folder import PREREGISTRATION_FILE
    from fairtrial.report.document import Paragraph
    from fairtrial.workflows import freeze as workflows_freeze
    from fairtrial.workflows.project import ExperimentPaths, open_project

    if tag:
        tags.require_repository(ExperimentPaths.from_folder(folder, record).record)
    with (
        open_progress_display() as progress,
        open_project(ExperimentPaths.from_folder(folder, record), progress) as project,
        project.write_record() as writer,
    ):
        workflows_freeze.freeze(project, writer)
        made = tags.make_tag(writer) if tag else None
    registration = writer.history.registration
    warnings = registration.all_warnings()
    data = {"registration": registration.fingerprint(), "warnings": [warning.to_json() for warning in warnings]}
    message = f"Registered as {data['registration']}. Read {writer.folder / PREREGISTRATION_FILE}, then: fairtrial run {folder}"
    lines = [f"Tagged the ledger's head as {made.name}. Publish it before you run:", made.push] if made else []
    data |= {"tag": made.name, "push": made.push, "head": writer.ledger.head} if made else {}
    print_in_format(form, data, map(Paragraph, [message, *lines]))


def amend(
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why the design changed. Readers will see it.")],
    folder: FolderArgument = CURRENT_FOLDER,
    record: RecordOption = None,
    form: FormatOption = OutputFormat.text,
) -> None:
    """Log a change to the frozen design. Blocks that it touches are set aside and run again."""
    from fairtrial.report.document import Paragraph
    from fairtrial.workflows import freeze as workflows_freeze
    from fairtrial.workflows.project import ExperimentPaths, open_project

    with (
        open_progress_display() as progress,
        open_project(ExperimentPaths.from_folder(folder, record), progress) as project,
        project.write_record(must_exist=True) as writer,
    ):
        amendment = workflows_freeze.amend(project, writer, reason)
    if amendment is None:
        nothing: object = {"reason": None, "changed": [], "after_data": False, "set_aside": [], "post_hoc": []}
        print_in_format(
            form, nothing, [Paragraph("Nothing has changed since the registration, so nothing was logged.")]
        )
        return
    message = [
        f"Logged a change to {join_names(amendment.changed)}. {format_count(len(amendment.set_aside), 'trial')} set aside."
    ]
    if amendment.post_hoc:
        message.append(
            f"Scores existed when {join_names(amendment.post_hoc)} changed, so the result is marked post-hoc."
        )
    # Named one by one, so that a field added to the ledger does not become public unseen.
    data = amendment.model_dump(mode="json", include={"reason", "changed", "after_data", "set_aside", "post_hoc"})
    print_in_format(form, data, map(Paragraph, message))


def regrade(
    reason: Annotated[str, typer.Option(metavar="TEXT", help="What was wrong with the suite. Readers will see it.")],
    folder: FolderArgument = CURRENT_FOLDER,
    record: RecordOption = None,
    form: FormatOption = OutputFormat.text,
) -> None:
    """Grade retained work again after fixing a suite: every arm, logged as an amendment."""
    from fairtrial.analysis.from_record import describe_regrade_verdicts
    from fairtrial.workflows import regrade as workflows_regrade
    from fairtrial.workflows import report
    from fairtrial.workflows.project import ExperimentPaths, open_project

    with (
        open_progress_display() as progress,
        open_project(ExperimentPaths.from_folder(folder, record), progress) as project,
        project.write_record(must_exist=True) as writer,
    ):
        amendment = workflows_regrade.regrade(project, writer, reason)
        result = report.write_result_page(writer)
    print_stderr(
        f"Graded {format_count(amendment.regraded or 0, 'trial')} again. {describe_regrade_verdicts(amendment)}"
    )
    print_stdout(report.render_result(result, form))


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


COMMANDS = (freeze, amend, regrade, run)
