"""Commands that only look: status, report, doctor."""

import gc
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fairtrial.cli.options import CURRENT_FOLDER, FolderArgument, FormatOption, OutputFormat, RecordOption, ResultFormat
from fairtrial.cli.output import open_progress_display, print_in_format, print_stderr, print_stdout
from fairtrial.core.errors import BadInput
from fairtrial.core.text import escape_unprintable, format_count, join_names

if TYPE_CHECKING:
    from fairtrial.publishing.verification import Verification
    from fairtrial.report.document import Element


def status(
    folder: FolderArgument = CURRENT_FOLDER, record: RecordOption = None, form: FormatOption = OutputFormat.text
) -> None:
    """Show progress, faults and spend, and no scores."""
    from fairtrial.report.progress import build_status_document
    from fairtrial.workflows.project import ExperimentPaths
    from fairtrial.workflows.report import read_status

    found = read_status(ExperimentPaths.from_folder(folder, record))
    print_in_format(form, found, build_status_document(found))


def report(
    folder: FolderArgument = CURRENT_FOLDER,
    record: RecordOption = None,
    form: Annotated[
        ResultFormat | None, typer.Option("--format", help="Default: as --out's name says, or text.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write it to this file.")] = None,
) -> None:
    """Print the result, from the record alone."""
    from fairtrial.workflows.project import ExperimentPaths
    from fairtrial.workflows.report import render_report

    form = form or next(
        (known for known in ResultFormat if out and out.suffix.lower() == f".{known}"), ResultFormat.text
    )
    text = render_report(ExperimentPaths.from_folder(folder, record), form)
    if out:
        out.write_bytes(text.encode(errors="replace"))
    else:
        print_stdout(text)


def doctor(form: FormatOption = OutputFormat.text) -> None:
    """Show what is installed, which isolation is available, and what to do next."""
    from dataclasses import asdict

    from fairtrial.report.document import Element, Paragraph, TextTable
    from fairtrial.workflows.doctor import run_checks, suggest_next_step

    checks = list(run_checks())
    if form is not OutputFormat.text:
        rows = [("ok" if check.ok else "missing", check.name, " ".join(check.detail.split())) for check in checks]
        elements: list[Element] = [
            TextTable(("State", "What", "Detail"), rows),
            Paragraph(f"Next: {suggest_next_step(checks)}"),
        ]
        print_in_format(form, {"checks": list(map(asdict, checks)), "next": suggest_next_step(checks)}, elements)
        return
    for check in checks:
        detail = escape_unprintable(check.detail).replace("\n", "\n" + " " * 26)
        print_stdout(f"{'ok' if check.ok else 'missing':9}{check.name:17}{detail}\n")
    print_stdout(f"\nNext: {suggest_next_step(checks)}\n")


def note(
    trial: Annotated[str, typer.Argument(metavar="TRIAL", help="The trial's ID, as the report gives it.")],
    text: Annotated[str, typer.Option("--text", metavar="TEXT", help="The note. Readers will see it.")],
    folder: FolderArgument = CURRENT_FOLDER,
    about: Annotated[str | None, typer.Option(metavar="NAME", help="One dimension or requirement.")] = None,
    record: RecordOption = None,
    form: FormatOption = OutputFormat.text,
) -> None:
    """Add a note to a trial's model-judged score. It is shown, and changes nothing."""
    from fairtrial.report.document import Paragraph
    from fairtrial.workflows.note import add_note
    from fairtrial.workflows.project import ExperimentPaths

    added = add_note(ExperimentPaths.from_folder(folder, record), trial, text, about)
    data = {"trial": added.trial, "text": added.text, "about": added.about}
    print_in_format(form, data, [Paragraph(f"Added the note to {trial}. No score changed.")])


RecordSourceArgument = Annotated[
    Path, typer.Argument(metavar="[DIR]", help="An experiment's folder, a record, or an export.")
]


def verify(
    folder: RecordSourceArgument = CURRENT_FOLDER,
    replay: Annotated[bool, typer.Option("--replay", help="Also grade each delivered tree again.")] = False,
    sandbox: Annotated[
        str | None, typer.Option(metavar="NAME", help="For --replay (default: auto). none runs its code as you.")
    ] = None,
    build: Annotated[
        bool, typer.Option("--build", help="For --replay: run the record's setup and Dockerfiles, with the network.")
    ] = False,
    record: RecordOption = None,
    form: FormatOption = OutputFormat.text,
) -> None:
    """Check the ledger, the inputs and the evidence, and compute every number again. Exit 1 on a mismatch."""
    from fairtrial.publishing import verify as publishing_verify
    from fairtrial.workflows.project import ExperimentPaths

    if (sandbox or build) and not replay:
        raise BadInput(f"{'--sandbox' if sandbox else '--build'} is for a replay. Add --replay, or leave it out.")
    with open_progress_display() as progress:
        replay_in = (sandbox or "auto") if replay else None
        verification = publishing_verify.verify(
            ExperimentPaths.from_folder(folder, record), replay_in=replay_in, build=build, progress=progress
        )
    print_in_format(form, verification.to_dict(), _build_verification_document(verification))
    if verification.problems:
        raise typer.Exit(1)


def _build_verification_document(verification: "Verification") -> "Iterator[Element]":
    from fairtrial.report.document import Bullets, Paragraph, build_section

    if (
        verification.withheld
        and len(verification.problems) == 1
        and next(iter(verification.problems)).startswith("Cannot replay")
    ):
        yield Paragraph("The record verifies, apart from what is withheld, but cannot be replayed.", strong=True)
        yield Bullets(list(verification.problems))
    elif verification.problems:
        yield Paragraph(
            f"The record does not verify: {format_count(len(verification.problems), 'problem')}.", strong=True
        )
        yield Bullets(list(verification.problems))
    else:
        but = ", apart from what is withheld" if verification.withheld_files else ""
        yield Paragraph(f"The record verifies{but}.", strong=True)
    yield from build_section("Checked", Bullets([f"{what}: {n:,}" for what, n in (+verification.checked).items()]))
    unchecked = [f"{what}: {n:,}" for what, n in (+verification.unchecked).items()]
    if verification.withheld:
        unchecked.insert(
            0, f"withheld {join_names(verification.withheld)}: {format_count(len(verification.withheld_files), 'file')}"
        )
    yield from build_section("Not checked", Bullets(unchecked))
    yield from build_section("Notes", Bullets(list(verification.notes)))
    if verification.head:
        yield Paragraph(f"The ledger's head is {verification.head}")
        yield Paragraph("A hash chain cannot show that this was the only run, or that it was not rewritten whole.")


def export(
    out: Annotated[Path, typer.Option(metavar="FILE", help="The .zip or .tar.gz to write.")],
    folder: RecordSourceArgument = CURRENT_FOLDER,
    withhold: Annotated[
        list[str] | None,
        typer.Option(metavar="KINDS", help="Keep only the hashes of: suites, references, source, transcripts."),
    ] = None,
    record: RecordOption = None,
    form: FormatOption = OutputFormat.text,
) -> None:
    """Pack the record into one file, which verify and report accept as it is."""
    from dataclasses import asdict

    from fairtrial.publishing import export as publishing_export
    from fairtrial.report.document import Paragraph
    from fairtrial.workflows.project import ExperimentPaths

    replaced = out.exists()
    exported = publishing_export.export(ExperimentPaths.from_folder(folder, record), out, withhold or ())
    for warning in exported.warnings:
        print_stderr(f"Warning: {warning}")
    message = f"{'Replaced' if replaced else 'Wrote'} {out}: {format_count(exported.files, 'file')}"
    message += (
        f", withholding {exported.withheld_files:,} ({join_names(exported.withheld)})." if exported.withheld else "."
    )
    check = f"Anybody can check it with: fairtrial verify {out.name}" + " --replay" * exported.replayable
    print_in_format(form, asdict(exported), [Paragraph(message), Paragraph(check)])


_GATE_HEADLINES = {"passed": "passed", "failed": "failed", "undecided": "could not decide"}


class RequireChoice(StrEnum):
    no_harm = "no-harm"
    not_worse = "not-worse"
    better = "better"


def gate(
    folder: FolderArgument = CURRENT_FOLDER,
    require: Annotated[RequireChoice, typer.Option(help="What the result must show.")] = RequireChoice.no_harm,
    record: RecordOption = None,
    form: FormatOption = OutputFormat.text,
) -> None:
    """Turn the record's result into an exit code for CI: 0 passed, 1 worse, 4 could not decide."""
    from dataclasses import asdict

    from fairtrial.analysis.gate import evaluate_gate as decide
    from fairtrial.analysis.phrases import get_ceiling_or_floor_finding
    from fairtrial.report.document import Bullets, Element, Paragraph, build_section
    from fairtrial.report.summary import build_result_document
    from fairtrial.workflows.project import ExperimentPaths
    from fairtrial.workflows.report import open_record, result_from_record

    with open_record(ExperimentPaths.from_folder(folder, record)) as opened:
        result = result_from_record(opened)
    decision = decide(result, require.value)
    headline = _GATE_HEADLINES[decision.outcome]
    if limit := get_ceiling_or_floor_finding(result):
        headline += f", with every arm at the {limit.code}"
    elements: list[Element] = [
        Paragraph(f"Gate ({require}{', simulated' * result.simulated}): {headline}.", strong=True),
        Bullets(decision.reasons),
        *build_section("What it could have missed", Bullets(decision.could_have_missed)),
        *build_result_document(result),
    ]
    print_in_format(form, result.to_dict() | {"gate": asdict(decision)}, elements)
    raise typer.Exit(decision.exit_code)


def analyze(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="CSV, TSV, xlsx or JSON Lines; Harbor job folders; Inspect .eval logs."),
    ],
    metric: Annotated[str, typer.Option(metavar="M", help="The column, reward or scorer to decide on.")],
    control: Annotated[
        str | None, typer.Option(metavar="ARM", help="The arm to compare with. Optional with --factor.")
    ] = None,
    arm: Annotated[str | None, typer.Option(metavar="COL", help="The column of arms (default: arm).")] = None,
    task: Annotated[str | None, typer.Option(metavar="COL", help="The column of tasks (default: task).")] = None,
    factor: Annotated[
        list[str] | None, typer.Option(metavar="COL", help="A factor's column, in place of arms. Repeatable.")
    ] = None,
    margin: Annotated[float, typer.Option(metavar="X", help="What counts as the same, as a share.")] = 0.10,
    alpha: Annotated[float, typer.Option(metavar="X", help="The chance of a false verdict, over all arms.")] = 0.05,
    scope: Annotated[
        str | None,
        typer.Option(metavar="S", help="these-tasks (default when every task was repeated) or similar-tasks."),
    ] = None,
    bounds: Annotated[
        tuple[float, float] | None,
        typer.Option("--range", metavar="LO HI", help="The metric's possible values, if not 0 to 1."),
    ] = None,
    cost: Annotated[bool, typer.Option("--cost", help="Lower is better. With no --range, compare as a ratio.")] = False,
    form: Annotated[ResultFormat, typer.Option("--format", help="How to print the result.")] = ResultFormat.text,
) -> None:
    """Give a verdict on results that you already have."""
    from fairtrial.importers import analyze as importers_analyze
    from fairtrial.workflows import report

    # A large table is millions of objects in no cycle: searching them for one only takes time.
    gc.set_threshold(1_000_000)
    result = importers_analyze.analyze(
        paths,
        metric=metric,
        control=control,
        arm=arm,
        task=task,
        factors=factor or (),
        margin=margin,
        alpha=alpha,
        scope=scope,
        range=bounds,
        cost=cost,
    )
    print_stdout(report.render_result(result, form))


COMMANDS = (status, report, doctor, note, verify, export, gate, analyze)
