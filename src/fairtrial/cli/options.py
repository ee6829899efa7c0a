"""Arguments that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class OutputFormat(StrEnum):
    text = "text"
    md = "md"
    json = "json"


class ResultFormat(StrEnum):
    text = "text"
    md = "md"
    json = "json"
    html = "html"
    csv = "csv"


FolderArgument = Annotated[Path, typer.Argument(metavar="[DIR]", help="The experiment's folder.")]
RecordOption = Annotated[
    Path | None, typer.Option("--record", metavar="PATH", help="Keep the record here, not in DIR/record.")
]
FormatOption = Annotated[OutputFormat, typer.Option("--format", help="How to print the result.")]
JobsOption = Annotated[
    int | None,
    typer.Option(
        min=1, max=1024, metavar="N", help="Trials at a time (default: limits.jobs; on a cluster, its threads)."
    ),
]
CURRENT_FOLDER = Path()
