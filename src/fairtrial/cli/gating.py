"""The gate command."""

from enum import StrEnum
from typing import Annotated

import typer

from fairtrial.cli.options import CURRENT_FOLDER, FolderArgument, FormatOption, OutputFormat, RecordOption
from fairtrial.cli.output import print_in_format

_GATE_HEADLINES = {"passed": "passed", "failed": "failed", "undecided": "could not decide"}


class RequireChoice(StrEnum):
    no_harm = "no-harm"
    not_worse = "not-worse"
    better = "better"


def gate(
    folder: FolderArgument = CURRENT_FOLDER,
    require: Annotated[RequireChoice, typer.Option(help="What the result must show.")] = RequireChoice.no_harm,
    record: RecordOption = None,
    form: FormatOption = OutputFormat.text,
) -> None:
    """Turn the record's result into an exit code for CI: 0 passed, 1 worse, 4 could not decide."""
    from dataclasses import asdict

    from fairtrial.analysis.gate import evaluate_gate as decide
    from fairtrial.analysis.phrases import get_ceiling_or_floor_finding
    from fairtrial.report.document import Bullets, Element, Paragraph, build_section
    from fairtrial.report.summary import build_result_document
    from fairtrial.workflows.project import ExperimentPaths
    from fairtrial.workflows.report import open_record, result_from_record

    with open_record(ExperimentPaths.from_folder(folder, record)) as opened:
        result = result_from_record(opened)
    decision = decide(result, require.value)
    headline = _GATE_HEADLINES[decision.outcome]
    if limit := get_ceiling_or_floor_finding(result):
        headline += f", with every arm at the {limit.code}"
    blocks: list[Element] = [
        Paragraph(f"Gate ({require}{', simulated' * result.simulated}): {headline}.", strong=True),
        Bullets(decision.reasons),
        *build_section("What it could have missed", Bullets(decision.could_have_missed)),
        *build_result_document(result),
    ]
    print_in_format(form, result.to_dict() | {"gate": asdict(decision)}, blocks)
    raise typer.Exit(decision.exit_code)


COMMANDS = (gate,)
