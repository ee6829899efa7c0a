"""Builds what `status` and `run --pilot` print."""

from collections.abc import Iterator, Mapping
from typing import Any

from fairtrial.analysis.pilot import PilotSummary
from fairtrial.core.metrics import label_metric
from fairtrial.report import wording
from fairtrial.report.document import Bullets, Element, Paragraph, TextTable, build_section


def build_status_document(status: Mapping[str, Any]) -> Iterator[Element]:
    """Yield what `fairtrial status` prints: the trials in each state, the spend and the faults."""
    if status["simulated"]:
        yield Paragraph("This experiment is simulated.")
    if not status["frozen"]:
        yield Paragraph("The design is not frozen yet.")
    states = ("planned", "graded", "pending", "faulted", "unneeded")
    spend = wording.format_dollars(status["spend_usd"])
    yield TextTable((*states, "spend"), [(*(str(status[state]) for state in states), spend)])
    if status["stopped"]:
        yield Paragraph(f"The last run stopped because {status['stopped']}.")
    faults = [(kind, str(attempts)) for kind, attempts in status["faults"].items()]
    yield from build_section("Faults", TextTable(("kind", "attempts"), faults))


def build_pilot_document(pilot: PilotSummary) -> Iterator[Element]:
    """Yield what `run --pilot` prints: the control's mean score on each task, and any findings."""
    if pilot.simulated:
        yield Paragraph(wording.SIMULATED_NOTICE, strong=True)
    yield Paragraph("A pilot of the control alone. These trials count as spend, and never enter the result.")
    rows = [(t.task, str(t.trials), wording.format_number(t.mean), t.saturated or "") for t in pilot.tasks]
    yield TextTable(("task", "trials", label_metric(pilot.metric), "saturated"), rows)
    if pilot.findings:
        yield Bullets([f"{finding.code}: {finding.message}" for finding in pilot.findings])
    yield Paragraph("`fairtrial plan` now uses these rates and costs. Log any change to a task with `fairtrial amend`.")
