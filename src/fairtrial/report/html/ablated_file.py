"""Reads an ablated file from the record, so that the HTML report can draw it beside each section's effect."""

from dataclasses import dataclass

from fairtrial.analysis.result import Result
from fairtrial.core.errors import BadInput, CheckFailed
from fairtrial.record.folder import Record
from fairtrial.report.ablation import SectionRow, list_section_rows
from fairtrial.report.html.evidence import cut_out_middle
from fairtrial.trees.untrusted_blobs import UntrustedBlobStore

_MAX_SECTION_LENGTH = 6_000


@dataclass(frozen=True)
class AblatedFile:
    """The file as the page draws it. Its texts are empty if the record lacks it."""

    name: str
    opening: str  # what every trial has
    sections: list[tuple[SectionRow, str]]
    has_text: bool


def read_ablated_file(result: Result, record: Record | None) -> AblatedFile | None:
    """Return the sections' figures with their texts, or None if the result is not an ablation's."""
    if not (rows := list_section_rows(result)):
        return None
    ablation = record.history.registration.experiment.ablation if record else None
    without_text = AblatedFile(ablation.file if ablation else "The file", "", [(row, "") for row in rows], False)
    if not (record and ablation):
        return without_text
    try:
        opening, parts = ablation.read_parts(UntrustedBlobStore(record.folder / "blobs"))
    except (BadInput, CheckFailed, OSError):
        return without_text
    return AblatedFile(ablation.file, _tidy(opening), list(zip(rows, map(_tidy, parts), strict=True)), True)


def _tidy(text: str) -> str:
    return cut_out_middle(text.removeprefix("\ufeff").replace("\r\n", "\n").strip("\n"), _MAX_SECTION_LENGTH)
