"""Commands that try a suite outside any trial: calibrate, grade."""

from pathlib import Path
from typing import Annotated

import typer

from fairtrial.cli.options import CURRENT_FOLDER, FolderArgument, FormatOption, OutputFormat, RecordOption
from fairtrial.cli.output import open_progress_display, print_in_format


def calibrate(
    folder: FolderArgument = CURRENT_FOLDER, record: RecordOption = None, form: FormatOption = OutputFormat.text
) -> None:
    """Check that each suite, and any judge, tells correct work from naive work."""
    from fairtrial.report.calibration import build_calibration_document
    from fairtrial.report.document import Paragraph
    from fairtrial.workflows.calibrate import calibrate_all, calibration_error, list_problems
    from fairtrial.workflows.project import ExperimentPaths, open_project

    with (
        open_progress_display() as progress,
        open_project(ExperimentPaths.from_folder(folder, record), progress) as project,
    ):
        found = calibrate_all(project)
    problems = list_problems(found)
    data = {
        "ok": not problems,
        "problems": problems,
        "warnings": [warning.to_json() for task in found.values() for warning in task.warnings],
        "tasks": {
            name: [{"name": r.name, "kind": r.kind, "layers": r.layers} for r in task.rows]
            for name, task in found.items()
        },
    }
    judged = {
        name: [{"name": r.name, "kind": r.kind, "scores": r.scores, "agreement": r.agreement} for r in task.judge.rows]
        for name, task in found.items()
        if task.judge
    }
    if judged:
        data["model_judged"] = judged
    print_in_format(
        form, data, [*build_calibration_document(found), *[Paragraph("Calibration passed.")] * (not problems)]
    )
    if problems:
        raise calibration_error(problems)


def grade(
    task: Annotated[Path, typer.Argument(metavar="TASK_DIR", help="The task's folder.")],
    tree: Annotated[Path, typer.Argument(metavar="TREE", help="The folder that holds the whole work.")],
    sandbox: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the experiment's, or auto.")] = None,
    form: FormatOption = OutputFormat.text,
) -> None:
    """Grade any folder with a task's hidden suite. Exits 0 whatever the score."""
    from fairtrial.report.document import Bullets, TextTable
    from fairtrial.workflows.grade import grade_folder

    key, found = grade_folder(task, tree, sandbox)
    tests = {test: found.missed.get(test, "passed") for test in key.test_ids()}
    data = {"layers": found.layers, "tests": tests, "metrics": found.metrics, "flags": found.flags}
    layers = TextTable(("layer", "passed"), [(layer, f"{n:g}/{total}") for layer, (n, total) in found.layers.items()])
    notes = [
        *(f"{status}: {test}" for test, status in found.missed.items()),
        *(f"flag: {f}" for f in found.flags),
    ]
    print_in_format(form, data, [layers, Bullets(notes)])


COMMANDS = (calibrate, grade)
