"""Commands for publishing a result: verify, export."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fairtrial.cli.options import CURRENT_FOLDER, FormatOption, OutputFormat, RecordOption
from fairtrial.cli.output import open_progress_display, print_in_format, print_stderr
from fairtrial.core.errors import BadInput
from fairtrial.core.text import format_count, join_names

if TYPE_CHECKING:
    from fairtrial.publishing.verification import Verification
    from fairtrial.report.document import Element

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
        audit = publishing_verify.verify(
            ExperimentPaths.from_folder(folder, record), replay_in=replay_in, build=build, progress=progress
        )
    print_in_format(form, audit.to_dict(), _build_verification_document(audit))
    if audit.problems:
        raise typer.Exit(1)


def _build_verification_document(audit: "Verification") -> "Iterator[Element]":
    from fairtrial.report.document import Bullets, Paragraph, build_section

    if audit.withheld and len(audit.problems) == 1 and next(iter(audit.problems)).startswith("Cannot replay"):
        yield Paragraph("The record verifies, apart from what is withheld, but cannot be replayed.", strong=True)
        yield Bullets(list(audit.problems))
    elif audit.problems:
        yield Paragraph(f"The record does not verify: {format_count(len(audit.problems), 'problem')}.", strong=True)
        yield Bullets(list(audit.problems))
    else:
        but = ", apart from what is withheld" if audit.withheld_files else ""
        yield Paragraph(f"The record verifies{but}.", strong=True)
    yield from build_section("Checked", Bullets([f"{what}: {n:,}" for what, n in (+audit.checked).items()]))
    unchecked = [f"{what}: {n:,}" for what, n in (+audit.unchecked).items()]
    if audit.withheld:
        unchecked.insert(0, f"withheld {join_names(audit.withheld)}: {format_count(len(audit.withheld_files), 'file')}")
    yield from build_section("Not checked", Bullets(unchecked))
    yield from build_section("Notes", Bullets(list(audit.notes)))
    if audit.head:
        yield Paragraph(f"The ledger's head is {audit.head}")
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
    made = publishing_export.export(ExperimentPaths.from_folder(folder, record), out, withhold or ())
    for warning in made.warnings:
        print_stderr(f"Warning: {warning}")
    said = f"{'Replaced' if replaced else 'Wrote'} {out}: {format_count(made.files, 'file')}"
    said += f", withholding {made.withheld_files:,} ({join_names(made.withheld)})." if made.withheld else "."
    check = f"Anybody can check it with: fairtrial verify {out.name}" + " --replay" * made.replayable
    print_in_format(form, asdict(made), [Paragraph(said), Paragraph(check)])


COMMANDS = (verify, export)
