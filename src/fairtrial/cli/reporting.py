"""Commands that only look: status, report, doctor."""

from pathlib import Path
from typing import Annotated

import typer

from fairtrial.cli.options import CURRENT_FOLDER, FolderArgument, FormatOption, OutputFormat, RecordOption, ResultFormat
from fairtrial.cli.output import print_in_format, print_stdout
from fairtrial.core.text import escape_unprintable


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
        blocks: list[Element] = [
            TextTable(("State", "What", "Detail"), rows),
            Paragraph(f"Next: {suggest_next_step(checks)}"),
        ]
        print_in_format(form, {"checks": list(map(asdict, checks)), "next": suggest_next_step(checks)}, blocks)
        return
    for check in checks:
        detail = escape_unprintable(check.detail).replace("\n", "\n" + " " * 26)
        print_stdout(f"{'ok' if check.ok else 'missing':9}{check.name:17}{detail}\n")
    print_stdout(f"\nNext: {suggest_next_step(checks)}\n")


COMMANDS = (status, report, doctor)
