"""A pilot as a document."""

from collections.abc import Iterator

from fairtrial.analysis.pilot import PilotSummary
from fairtrial.core.metrics import label_metric
from fairtrial.report import wording
from fairtrial.report.document import Bullets, Element, Paragraph, TextTable


def build_pilot_document(pilot: PilotSummary) -> Iterator[Element]:
    if pilot.simulated:
        yield Paragraph(wording.SIMULATED, strong=True)
    yield Paragraph("A pilot of the control alone. These trials count as spend, and never enter the result.")
    rows = [(task.task, str(task.trials), wording.number(task.mean), task.saturated or "") for task in pilot.tasks]
    yield TextTable(("task", "trials", label_metric(pilot.metric), "saturated"), rows)
    if pilot.findings:
        yield Bullets([f"{finding.code}: {finding.message}" for finding in pilot.findings])
    yield Paragraph("`fairtrial plan` now uses these rates and costs. Log any change to a task with `fairtrial amend`.")
