"""The commands that register a design and run its trials: freeze, amend, regrade, run."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fairtrial.cli import options
from fairtrial.cli.options import CURRENT_FOLDER, FolderArgument, FormatOption, JobsOption, OutputFormat, RecordOption
from fairtrial.cli.output import print_in_format, print_stderr, print_stdout, show_progress
from fairtrial.cli.result_output import FullOption, StudyRulesOption, choose_presentation
from fairtrial.core.errors import FairtrialError, Unfinished
from fairtrial.core.text import format_count, join_names

if TYPE_CHECKING:
    from fairtrial.runner.driver import RunOptions
    from fairtrial.workflows.project import ExperimentPaths, Project


@contextmanager
def open_experiment(folder: Path, record: Path | None) -> Iterator["Project"]:
    """Open the experiment that DIR and --record name, with a progress display."""
    from fairtrial.workflows.project import open_project

    with show_progress() as progress, open_project(options.resolve_paths(folder, record), progress) as project:
        yield project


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
    from fairtrial.workflows.freeze import freeze as freeze_design

    if tag:
        tags.require_repository(options.resolve_paths(folder, record).record)
    with open_experiment(folder, record) as project, project.open_writer() as writer:
        freeze_design(project, writer)
        made = tags.make_tag(writer) if tag else None
    registration = writer.history.registration
    warnings = registration.all_warnings()
    data = {"registration": registration.fingerprint(), "warnings": [warning.to_json() for warning in warnings]}
    document = writer.folder / PREREGISTRATION_FILE
    lines = [f"Registered as {data['registration']}. Read {document}, then: fairtrial run {folder}"]
    if made:
        lines += [f"Tagged the ledger's head as {made.name}. Publish it before you run:", made.push]
        data |= {"tag": made.name, "push": made.push, "head": writer.ledger.head}
    print_in_format(form, data, map(Paragraph, lines))


def amend(
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why the design changed. Readers will see it.")],
    folder: FolderArgument = CURRENT_FOLDER,
    record: RecordOption = None,
    form: FormatOption = OutputFormat.text,
) -> None:
    """Log a change to the frozen design. Blocks that it touches are set aside and run again."""
    from fairtrial.report.document import Paragraph
    from fairtrial.workflows.freeze import amend as amend_design

    with open_experiment(folder, record) as project, project.open_writer(must_exist=True) as writer:
        amendment = amend_design(project, writer, reason)
    if amendment is None:
        nothing: object = {"reason": None, "changed": [], "after_data": False, "set_aside": [], "post_hoc": []}
        message = (
            "Nothing has changed since the registration, so nothing was logged. "
            "If `init` copied your treatment, the experiment reads that copy, in its treatment/ folder."
        )
        print_in_format(form, nothing, [Paragraph(message)])
        return
    set_aside = format_count(len(amendment.set_aside), "trial")
    lines = [f"Logged a change to {join_names(amendment.changed)}. {set_aside} set aside."]
    if amendment.post_hoc:
        lines.append(f"Scores existed when {join_names(amendment.post_hoc)} changed, so the result is marked post-hoc.")
    # Named one by one, so that a field added to the ledger does not become public unseen.
    data = amendment.model_dump(mode="json", include={"reason", "changed", "after_data", "set_aside", "post_hoc"})
    print_in_format(form, data, map(Paragraph, lines))


def regrade(
    reason: Annotated[str, typer.Option(metavar="TEXT", help="What was wrong with the suite. Readers will see it.")],
    folder: FolderArgument = CURRENT_FOLDER,
    record: RecordOption = None,
    form: FormatOption = OutputFormat.text,
    full: FullOption = False,
    study_rules: StudyRulesOption = False,
) -> None:
    """Grade retained work again after fixing a suite: every arm, logged as an amendment."""
    from fairtrial.analysis.from_record import describe_regrade_verdicts
    from fairtrial.workflows import report
    from fairtrial.workflows.freeze import regrade as regrade_trials

    with open_experiment(folder, record) as project, project.open_writer(must_exist=True) as writer:
        amendment = regrade_trials(project, writer, reason)
        result = report.write_result_page(writer)
    trials = format_count(amendment.regraded or 0, "trial")
    print_stderr(f"Graded {trials} again. {describe_regrade_verdicts(amendment)}")
    paths = options.resolve_paths(folder, record)
    how = choose_presentation(paths, full=full, study_rules=study_rules, interim_scores=False)
    print_stdout(report.render_result(result, form, how=how))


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
    full: FullOption = False,
    study_rules: StudyRulesOption = False,
) -> None:
    """Calibrate and freeze if needed, rehearse, run and report. Run it again to resume."""
    from fairtrial.record.folder import open_frozen_record
    from fairtrial.runner.driver import RunOptions
    from fairtrial.workflows import report
    from fairtrial.workflows.run import run_experiment

    paths, run_options = options.resolve_paths(folder, record), RunOptions(jobs, trials, budget, wait, cluster)
    if pilot:
        _run_pilot(paths, run_options, form)
        return
    flags = _list_flags_to_resume(run_options)
    how = choose_presentation(paths, full=full, study_rules=study_rules, interim_scores=False, run_flags=flags)
    try:
        with show_progress() as progress:
            result = run_experiment(paths, progress, run_options)
    except Unfinished:
        with suppress(FairtrialError):
            so_far = report.result_from_record(open_frozen_record(paths.record))
            print_stdout(report.render_result(so_far, form, how=how))
        raise
    print_stdout(report.render_result(result, form, how=how))
    if form is not OutputFormat.text:  # which names the page itself
        print_stderr(f"The full report: {paths.record / 'report.html'}")
    if not result.complete:
        raise Unfinished(f"Stopped because {result.stopped}. Run the same command to resume.")


def _list_flags_to_resume(given: "RunOptions") -> tuple[str, ...]:
    """Return the flags without which a resumed run would spend more, or run elsewhere. A pause is not repeated."""
    values = {"--jobs": given.jobs, "--budget": given.budget, "--cluster": given.cluster}
    flags = [word for flag, value in values.items() if value is not None for word in (flag, str(value))]
    return (*flags, "--wait") if given.wait else tuple(flags)


def _run_pilot(paths: "ExperimentPaths", run_options: "RunOptions", form: OutputFormat) -> None:
    from fairtrial.report.summary import build_pilot_document
    from fairtrial.workflows.run import run_pilot

    with show_progress() as progress:
        pilot, reason = run_pilot(paths, progress, run_options)
    print_in_format(form, {"pilot": True, **asdict(pilot)}, build_pilot_document(pilot))
    if not pilot.complete:
        raise Unfinished(f"Stopped because {reason}. Run the same command to resume.")


def replace_tasks(
    folder: FolderArgument = CURRENT_FOLDER,
    metric: Annotated[
        str | None, typer.Option(metavar="NAME", help="The score whose ceiling counts (default: the deciding one).")
    ] = None,
    record: RecordOption = None,
    form: FormatOption = OutputFormat.text,
) -> None:
    """After a pilot, swap the mined tasks that were too easy for the next candidates in the history."""
    from fairtrial.mining.replace import build_replacement_document, build_replacement_json, replace_easy_tasks

    with show_progress() as progress:
        done = replace_easy_tasks(options.resolve_paths(folder, record), metric, progress)
    print_in_format(form, build_replacement_json(done), build_replacement_document(done, folder))


COMMANDS = (freeze, amend, regrade, run, replace_tasks)
