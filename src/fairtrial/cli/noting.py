"""The command for a reader's remarks: note."""

from typing import Annotated

import typer

from fairtrial.cli.options import CURRENT_FOLDER, FolderArgument, FormatOption, OutputFormat, RecordOption
from fairtrial.cli.output import print_in_format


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


COMMANDS = (note,)
