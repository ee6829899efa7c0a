"""Commands that try a suite outside any trial: calibrate, grade."""

from pathlib import Path
from typing import Annotated

import typer

from fairtrial.cli.options import HERE, Folder, Form, Format, RecordPath
from fairtrial.cli.output import show_as
from fairtrial.cli.progress import display


def calibrate(folder: Folder = HERE, record: RecordPath = None, form: Format = Form.text) -> None:
    """Check that each suite, and any judge, tells correct work from naive work."""
    from fairtrial.api.calibrating import calibrate_all, calibration_failure, problems_of
    from fairtrial.api.session import Place, open_session
    from fairtrial.report.calibration import calibration_document
    from fairtrial.report.document import Paragraph

    with display() as progress, open_session(Place.of(folder, record), progress) as session:
        found = calibrate_all(session)
    problems = problems_of(found)
    data = {
        "ok": not problems,
        "problems": problems,
        "warnings": [warning.plain() for task in found.values() for warning in task.warnings],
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
    show_as(form, data, [*calibration_document(found), *[Paragraph("Calibration passed.")] * (not problems)])
    if problems:
        raise calibration_failure(problems)


def grade(
    task: Annotated[Path, typer.Argument(metavar="TASK_DIR", help="The task's folder.")],
    tree: Annotated[Path, typer.Argument(metavar="TREE", help="The folder that holds the whole work.")],
    sandbox: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the experiment's, or auto.")] = None,
    form: Format = Form.text,
) -> None:
    """Grade any folder with a task's hidden suite. Exits 0 whatever the score."""
    from fairtrial.api import grading
    from fairtrial.report.document import Bullets, Grid

    key, found = grading.grade(task, tree, sandbox)
    tests = {test: found.missed.get(test, "passed") for test in key.test_ids()}
    data = {"layers": found.layers, "tests": tests, "metrics": found.metrics, "flags": found.flags}
    layers = Grid(("layer", "passed"), [(layer, f"{n:g}/{total}") for layer, (n, total) in found.layers.items()])
    notes = [
        *(f"{status}: {test}" for test, status in found.missed.items()),
        *(f"flag: {f}" for f in found.flags),
    ]
    show_as(form, data, [layers, Bullets(notes)])


COMMANDS = (calibrate, grade)
