"""Builds the tables that show how each task's reference solutions scored in calibration."""

from collections.abc import Iterator, Mapping

from fairtrial.model.registration import TaskCalibration
from fairtrial.report.document import Bullets, Element, Paragraph, TextTable
from fairtrial.report.wording import format_number


def build_calibration_document(calibrations: Mapping[str, TaskCalibration]) -> Iterator[Element]:
    """Yield tables of each reference solution's test and judge scores, and the calibration's warnings."""
    layers = sorted({layer for each in calibrations.values() for layer in each.key.layers})
    rows = [
        [task, row.name, row.kind, *("{:g}/{}".format(*row.layers[n]) if n in row.layers else "" for n in layers)]
        for task, each in calibrations.items()
        for row in each.rows_with_checks()
    ]
    judged = [(task, row) for task, each in calibrations.items() if each.judge for row in each.judge.rows]
    if rows or not judged:
        yield TextTable(("task", "solution", "kind", *layers), rows)
    if judged:
        names = list(judged[0][1].scores)
        yield Paragraph("Model-judged scores, from 0 to 1:")
        scores = [
            [task, row.name, row.kind, *map(format_number, (*map(row.scores.get, names), row.agreement))]
            for task, row in judged
        ]
        yield TextTable(("task", "solution", "kind", *names, "agreement"), scores)
    if warnings := [f"{w.code}: {w.message}" for each in calibrations.values() for w in each.warnings]:
        yield Bullets(warnings)
