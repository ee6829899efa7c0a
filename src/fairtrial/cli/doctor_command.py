"""The `doctor` command, which says what one experiment needs and lacks, or else what this machine has."""

import shutil
import textwrap
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fairtrial.cli import options
from fairtrial.cli.options import CURRENT_FOLDER, FormatOption, OutputFormat, RecordOption
from fairtrial.cli.output import print_in_format, print_stdout, show_progress
from fairtrial.core.errors import CheckFailed
from fairtrial.core.text import escape_unprintable, join_names

if TYPE_CHECKING:
    from fairtrial.workflows.doctor.check import DoctorCheck

_STATE_WIDTH, _NAME_WIDTH = 9, 17


def doctor(
    folder: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="An experiment's folder (default: this one, if it is one).")
    ] = None,
    record: RecordOption = None,
    form: FormatOption = OutputFormat.text,
) -> None:
    """Check that an experiment has what it needs to run. Outside one, show what is installed.

    Given DIR, it exits 1 if anything is missing.
    """
    if folder or record or Path("experiment.toml").exists():
        _check_experiment(folder, record, form)
        return
    from fairtrial.workflows.doctor.machine import run_checks, suggest_next_step

    checks = list(run_checks())
    _print_checks(checks, ["ok" if check.ok else "missing" for check in checks], suggest_next_step(checks), form)


def _check_experiment(named: Path | None, record: Path | None, form: OutputFormat) -> None:
    """Print what an experiment needs and lacks.

    Programs rely on a bare `doctor` to exit 0 and to list the machine's checks in its JSON, wherever it is run.
    """
    from fairtrial.report.answer.location import join_command
    from fairtrial.workflows.doctor.check import ExperimentCheck
    from fairtrial.workflows.doctor.experiment import check_experiment
    from fairtrial.workflows.doctor.machine import run_checks

    folder = named or CURRENT_FOLDER
    with show_progress() as progress:
        checks, is_finished = check_experiment(options.resolve_paths(folder, record), progress)
    if form is OutputFormat.json and not named:
        listed = {check.name for check in checks}
        checks += [
            ExperimentCheck(c.name, c.ok, c.detail, required=False) for c in run_checks() if c.name not in listed
        ]
    failed = list(dict.fromkeys(check.name for check in checks if check.stops_run))
    arguments = [str(named)] if named else []
    if record:
        arguments += ["--record", str(record)]
    command = "doctor" if failed else "report" if is_finished else "run"
    step = f"`{join_command(command, *arguments)}`"
    step = f"Mend what is missing, then run {step} again." if failed else f"Run {step}."
    states = ["ok" if check.ok else "missing" if check.required else "warning" for check in checks]
    _print_checks(checks, states, step, form, columns=shutil.get_terminal_size().columns)
    if failed and named:
        raise CheckFailed(f"This experiment cannot run here yet. See above: {join_names(failed)}.")


def _print_checks(
    checks: "Sequence[DoctorCheck]", states: Sequence[str], step: str, form: OutputFormat, columns: int | None = None
) -> None:
    """Print each check with its state, and the next step. With `columns`, text is wrapped to that width."""
    from fairtrial.report.document import Paragraph, TextTable

    if form is not OutputFormat.text:
        rows = [(state, c.name, " ".join(c.detail.split())) for c, state in zip(checks, states, strict=True)]
        table = TextTable(("State", "What", "Detail"), rows)
        print_in_format(form, {"checks": list(map(asdict, checks)), "next": step}, [table, Paragraph(f"Next: {step}")])
        return
    indent = _STATE_WIDTH + _NAME_WIDTH
    for check, state in zip(checks, states, strict=True):
        name, lines = escape_unprintable(check.name), escape_unprintable(check.detail).split("\n")
        if columns:
            wrapper = textwrap.TextWrapper(max(columns - indent, 30), break_long_words=False, break_on_hyphens=False)
            lines = [part for line in lines for part in wrapper.wrap(line) or [""]]
        if len(name) >= _NAME_WIDTH:
            lines.insert(0, "")
        print_stdout(f"{state:{_STATE_WIDTH}}{name:{_NAME_WIDTH}}" + ("\n" + " " * indent).join(lines) + "\n")
    print_stdout(f"\nNext: {escape_unprintable(step)}\n")
