"""Arguments that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Form(StrEnum):
    text = "text"
    md = "md"
    json = "json"


class ResultForm(StrEnum):
    text = "text"
    md = "md"
    json = "json"
    html = "html"
    csv = "csv"


Folder = Annotated[Path, typer.Argument(metavar="[DIR]", help="The experiment's folder.")]
RecordPath = Annotated[
    Path | None, typer.Option("--record", metavar="PATH", help="Keep the record here, not in DIR/record.")
]
Format = Annotated[Form, typer.Option("--format", help="How to print the result.")]
Jobs = Annotated[
    int | None,
    typer.Option(
        min=1, max=1024, metavar="N", help="Trials at a time (default: limits.jobs; on a cluster, its threads)."
    ),
]
HERE = Path()
