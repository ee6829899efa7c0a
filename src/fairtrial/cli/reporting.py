"""Commands that only look: status, report, doctor."""

from pathlib import Path
from typing import Annotated

import typer

from fairtrial.cli.options import HERE, Folder, Form, Format, RecordPath, ResultForm
from fairtrial.cli.output import show, show_as
from fairtrial.core.text import printable


def status(folder: Folder = HERE, record: RecordPath = None, form: Format = Form.text) -> None:
    """Show progress, faults and spend, and no scores."""
    from fairtrial.api import reporting
    from fairtrial.api.session import Place
    from fairtrial.report.status import status_document

    found = reporting.status(Place.of(folder, record))
    show_as(form, found, status_document(found))


def report(
    folder: Folder = HERE,
    record: RecordPath = None,
    form: Annotated[ResultForm | None, typer.Option("--format", help="Default: as --out's name says, or text.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write it to this file.")] = None,
) -> None:
    """Print the result, from the record alone."""
    from fairtrial.api import reporting
    from fairtrial.api.session import Place

    form = form or next((known for known in ResultForm if out and out.suffix.lower() == f".{known}"), ResultForm.text)
    text = reporting.report(Place.of(folder, record), form)
    if out:
        out.write_bytes(text.encode(errors="replace"))
    else:
        show(text)


def doctor(form: Format = Form.text) -> None:
    """Show what is installed, which isolation is available, and what to do next."""
    from dataclasses import asdict

    from fairtrial.api.doctor import examine, next_step
    from fairtrial.report.document import Block, Grid, Paragraph

    checks = list(examine())
    if form is not Form.text:
        rows = [("ok" if check.ok else "missing", check.name, " ".join(check.detail.split())) for check in checks]
        blocks: list[Block] = [Grid(("State", "What", "Detail"), rows), Paragraph(f"Next: {next_step(checks)}")]
        show_as(form, {"checks": list(map(asdict, checks)), "next": next_step(checks)}, blocks)
        return
    for check in checks:
        detail = printable(check.detail).replace("\n", "\n" + " " * 26)
        show(f"{'ok' if check.ok else 'missing':9}{check.name:17}{detail}\n")
    show(f"\nNext: {next_step(checks)}\n")


COMMANDS = (status, report, doctor)
