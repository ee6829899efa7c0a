"""The arguments and options that several commands share, and the check against repeating an option."""

from collections import Counter
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from fairtrial.core.errors import BadInput

if TYPE_CHECKING:
    from fairtrial.workflows.paths import ExperimentPaths


class OutputFormat(StrEnum):
    """The values of --format that most commands accept."""

    text = "text"
    md = "md"
    json = "json"


class MiningOrder(StrEnum):
    """The values of `mine --order`."""

    difficulty = "difficulty"
    newest = "newest"


class ResultFormat(StrEnum):
    """The values of --format for `report` and `analyze`, which can also write HTML and CSV."""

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


def resolve_paths(folder: Path, record: Path | None) -> "ExperimentPaths":
    """Return the paths of the experiment and its record, from the DIR argument and the --record option."""
    from fairtrial.workflows.paths import ExperimentPaths

    return ExperimentPaths.from_folder(folder, record)


class NoRepeatedOptionsCommand(TyperCommand):
    """A command that refuses a repeated single-value option, where the parser would silently keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Parse the command's arguments. Raise BadInput if an option that takes one value is given twice."""
        # The parser uses up the list that it is given, and names an option once for each time that it appears.
        _, _, order = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter(order).items():
            if times > 1 and isinstance(option, TyperOption) and not (option.multiple or option.is_flag):
                name = option.opts[0]
                raise BadInput(f"{name} is given {times} times, but takes one value. Keep the one that you mean.")
        return super().parse_args(ctx, args)
