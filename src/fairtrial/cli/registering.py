"""Commands for the registration: freeze, amend, regrade."""

from typing import Annotated

import typer

from fairtrial.cli.options import HERE, Folder, Form, Format, RecordPath
from fairtrial.cli.output import show, show_as, tell
from fairtrial.cli.progress import display
from fairtrial.core.text import count, listed


def freeze(
    folder: Folder = HERE,
    tag: Annotated[bool, typer.Option("--tag", help="Also make a git tag to push before any trial runs.")] = False,
    record: RecordPath = None,
    form: Format = Form.text,
) -> None:
    """Calibrate, and register the design before any trial runs."""
    from fairtrial.api import registering, tagging
    from fairtrial.api.session import Place, open_session
    from fairtrial.record.record import DOCUMENT
    from fairtrial.report.document import Paragraph

    if tag:
        tagging.repository_of(Place.of(folder, record).record)
    with (
        display() as progress,
        open_session(Place.of(folder, record), progress) as session,
        session.write_record() as writer,
    ):
        registering.freeze(session, writer)
        made = tagging.make_tag(writer) if tag else None
    registration = writer.history.registration
    warnings = registration.all_warnings()
    data = {"registration": registration.fingerprint(), "warnings": [warning.plain() for warning in warnings]}
    said = f"Registered as {data['registration']}. Read {writer.folder / DOCUMENT}, then: fairtrial run {folder}"
    lines = [f"Tagged the ledger's head as {made.name}. Publish it before you run:", made.push] if made else []
    data |= {"tag": made.name, "push": made.push, "head": writer.ledger.head} if made else {}
    show_as(form, data, map(Paragraph, [said, *lines]))


def amend(
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why the design changed. Readers will see it.")],
    folder: Folder = HERE,
    record: RecordPath = None,
    form: Format = Form.text,
) -> None:
    """Log a change to the frozen design. Blocks that it touches are set aside and run again."""
    from fairtrial.api import registering
    from fairtrial.api.session import Place, open_session
    from fairtrial.report.document import Paragraph

    with (
        display() as progress,
        open_session(Place.of(folder, record), progress) as session,
        session.write_record(must_exist=True) as writer,
    ):
        amendment = registering.amend(session, writer, reason)
    if amendment is None:
        nothing: object = {"reason": None, "changed": [], "after_data": False, "set_aside": [], "post_hoc": []}
        show_as(form, nothing, [Paragraph("Nothing has changed since the registration, so nothing was logged.")])
        return
    said = [f"Logged a change to {listed(amendment.changed)}. {count(len(amendment.set_aside), 'trial')} set aside."]
    if amendment.post_hoc:
        said.append(f"Scores existed when {listed(amendment.post_hoc)} changed, so the result is marked post-hoc.")
    # Named one by one, so that a field added to the ledger does not become public unseen.
    data = amendment.model_dump(mode="json", include={"reason", "changed", "after_data", "set_aside", "post_hoc"})
    show_as(form, data, map(Paragraph, said))


def regrade(
    reason: Annotated[str, typer.Option(metavar="TEXT", help="What was wrong with the suite. Readers will see it.")],
    folder: Folder = HERE,
    record: RecordPath = None,
    form: Format = Form.text,
) -> None:
    """Grade retained work again after fixing a suite: every arm, logged as an amendment."""
    from fairtrial.analysis.phrases import before_and_after
    from fairtrial.api import regrading, reporting
    from fairtrial.api.session import Place, open_session

    with (
        display() as progress,
        open_session(Place.of(folder, record), progress) as session,
        session.write_record(must_exist=True) as writer,
    ):
        amendment = regrading.regrade(session, writer, reason)
        result = reporting.publish(writer)
    tell(f"Graded {count(amendment.regraded or 0, 'trial')} again. {before_and_after(amendment)}")
    show(reporting.render(result, form))


COMMANDS = (freeze, amend, regrade)
