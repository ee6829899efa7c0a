"""The command that looks at a design before anything is spent: plan."""

from pathlib import Path
from typing import Annotated

import typer

from fairtrial.cli.options import CURRENT_FOLDER, FolderArgument, FormatOption, OutputFormat, RecordOption
from fairtrial.cli.output import print_in_format
from fairtrial.core.limits import PLANNED_TRIALS


def plan(
    folder: FolderArgument = CURRENT_FOLDER,
    trials: Annotated[
        int | None, typer.Option(min=1, max=PLANNED_TRIALS, metavar="N", help="Say how best to spend N trials.")
    ] = None,
    earlier: Annotated[
        Path | None, typer.Option("--from", metavar="DIR", help="Learn rates and costs from this experiment's record.")
    ] = None,
    record: RecordOption = None,
    form: FormatOption = OutputFormat.text,
) -> None:
    """Show what differs between the arms, and what the design can find. Spends nothing."""
    from fairtrial.planning.command import make_plan
    from fairtrial.planning.document import build_plan_document

    found = make_plan(folder, record, earlier, trials)
    print_in_format(form, found.to_dict(), build_plan_document(found))


COMMANDS = (plan,)
