"""The command for a reader's remarks: note."""

from typing import Annotated

import typer

from fairtrial.cli.options import HERE, Folder, Form, Format, RecordPath
from fairtrial.cli.output import show_as


def note(
    trial: Annotated[str, typer.Argument(metavar="TRIAL", help="The trial's ID, as the report gives it.")],
    text: Annotated[str, typer.Option("--text", metavar="TEXT", help="The note. Readers will see it.")],
    folder: Folder = HERE,
    about: Annotated[str | None, typer.Option(metavar="NAME", help="One dimension or requirement.")] = None,
    record: RecordPath = None,
    form: Format = Form.text,
) -> None:
    """Add a note to a trial's model-judged score. It is shown, and changes nothing."""
    from fairtrial.api.noting import add_note
    from fairtrial.api.session import Place
    from fairtrial.report.document import Paragraph

    added = add_note(Place.of(folder, record), trial, text, about)
    data = {"trial": added.trial, "text": added.text, "about": added.about}
    show_as(form, data, [Paragraph(f"Added the note to {trial}. No score changed.")])


COMMANDS = (note,)
