"""A run's progress as a document."""

from collections.abc import Iterator, Mapping
from typing import Any

from fairtrial.report.document import Element, Paragraph, TextTable, build_section
from fairtrial.report.wording import dollars


def build_status_document(status: Mapping[str, Any]) -> Iterator[Element]:
    if status["simulated"]:
        yield Paragraph("This experiment is simulated.")
    if not status["frozen"]:
        yield Paragraph("The design is not frozen yet.")
    states = ("planned", "graded", "pending", "faulted", "unneeded")
    spend = dollars(status["spend_usd"])
    yield TextTable((*states, "spend"), [(*(str(status[state]) for state in states), spend)])
    if status["stopped"]:
        yield Paragraph(f"The last run stopped because {status['stopped']}.")
    yield from build_section(
        "Faults", TextTable(("kind", "attempts"), [(k, str(n)) for k, n in status["faults"].items()])
    )
