"""The flags that choose how much of a result is printed, and what they mean for the terminal at hand."""

import os
import shutil
import sys
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from fairtrial.report.forms import Presentation
    from fairtrial.workflows.project import ExperimentPaths

FullOption = Annotated[bool, typer.Option("--full", help="Print every figure and caveat, and not only one screen.")]
StudyRulesOption = Annotated[
    bool, typer.Option("--study-rules", help="Also print what two published studies' descriptive rules would say.")
]
_MIN_WIDTH, _MAX_WIDTH = 40, 100  # longer lines are harder to read


def choose_presentation(
    paths: "ExperimentPaths | None",
    *,
    full: bool,
    study_rules: bool,
    interim_scores: bool = True,
    run_flags: tuple[str, ...] = (),
    to_file: bool = False,
) -> "Presentation":
    """Return how to present a result on standard output, or in a file. `paths` is None for imported results."""
    from fairtrial.report.answer.location import Location
    from fairtrial.report.forms import Presentation

    is_terminal = not to_file and sys.stdout.isatty()
    return Presentation(
        full=full,
        study_rules=study_rules,
        interim_scores=interim_scores,
        location=Location(paths.root, paths.record, run_flags) if paths else None,
        terminal_width=min(max(shutil.get_terminal_size().columns, _MIN_WIDTH), _MAX_WIDTH) if is_terminal else None,
        bold=is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb",
    )
