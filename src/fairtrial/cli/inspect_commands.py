"""The commands that look inside one trial: try, shell, show."""

import os
import resource
import signal
from contextlib import suppress
from dataclasses import asdict
from typing import Annotated, Any

import typer

from fairtrial.cli import options
from fairtrial.cli.options import CURRENT_FOLDER, FolderArgument, FormatOption, OutputFormat, RecordOption
from fairtrial.cli.output import print_in_format, print_stderr, print_stdout
from fairtrial.cli.result_commands import RecordSourceArgument
from fairtrial.core.errors import BadInput
from fairtrial.core.run_control import SilentProgress

TaskOption = Annotated[str | None, typer.Option("--task", metavar="NAME", help="The task (default: the first).")]
ArmOption = Annotated[
    str | None, typer.Option("--arm", metavar="NAME", help="The arm (default: the first that is not the control).")
]
FullOption = Annotated[bool, typer.Option("--full", help="Do not shorten a long diff, reply or list of tests.")]

_COMMAND_KEY = "fairtrial.command"
_INTERIM_NOTICE = (
    "The run is not finished. One trial is no result, and a design that is changed after scores exist is marked so."
)


class _LineProgress(SilentProgress):
    """Prints messages as plain lines. A live display would draw over a shell, or over a trial's own lines."""

    def say(self, message: str) -> None:
        print_stderr(message)


def try_(
    folder: FolderArgument = CURRENT_FOLDER,
    task: TaskOption = None,
    arm: ArmOption = None,
    full: FullOption = False,
    record: RecordOption = None,
    form: FormatOption = OutputFormat.text,
) -> None:
    """Run one trial and watch it. It needs no freeze, and is never data."""
    from fairtrial.inspection.rendering import build_trial_document, render_parts
    from fairtrial.inspection.try_trial import try_trial
    from fairtrial.report.document import Paragraph

    tried = try_trial(options.resolve_paths(folder, record), task, arm, _LineProgress())
    trial = tried.details.trial
    if form is OutputFormat.json:
        print_in_format(form, asdict(trial), [])
        for line in (*tried.details.delivery_problems, tried.spend):
            print_stderr(line)
    else:
        title = f"A try of the arm “{trial.arm}” on {trial.task}, which is not data"
        parts = build_trial_document(tried.details, title, full=full, with_steps=form is OutputFormat.md, is_kept=False)
        print_stderr("")
        print_stdout(render_parts([*parts, Paragraph(tried.spend)], form))
    if tried.error:
        raise tried.error


class ShellCommand(options.NoRepeatedOptionsCommand):
    """A command that sets aside all the words after `--`, of which the parser would take the first for DIR."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Parse the arguments before `--`, and keep the rest in the context."""
        if "--" in args:
            args, ctx.meta[_COMMAND_KEY] = args[: args.index("--")], args[args.index("--") + 1 :]
            if not ctx.meta[_COMMAND_KEY]:
                raise BadInput("No command follows --. Give one, or leave out -- to get a shell.")
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """Return the parts of the usage line."""
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]


def shell(
    context: typer.Context,
    folder: FolderArgument = CURRENT_FOLDER,
    task: TaskOption = None,
    arm: ArmOption = None,
    trial: Annotated[
        str | None, typer.Option("--trial", metavar="ID", help="Start from what this recorded trial delivered.")
    ] = None,
    record: RecordOption = None,
) -> None:
    """Open a shell, or run COMMAND, in what an arm's agent would get. It exits as COMMAND does."""
    from fairtrial.inspection.shell import run_shell

    paths, command = options.resolve_paths(folder, record), context.meta.get(_COMMAND_KEY, [])
    code = run_shell(paths, command, _LineProgress(), task=task, arm=arm, trial=trial)
    if code < 0:
        _end_by_signal(-code)
    raise typer.Exit(128 - code if code < 0 else code)


def _end_by_signal(number: int) -> None:
    """End as a command did, so that a loop in the user's own shell stops at Ctrl-C."""
    if number in signal.valid_signals() - {signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the crash was not ours
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)


def show(
    trial: Annotated[
        str, typer.Argument(metavar="TRIAL", help="An ID such as TASK.1.ARM, from the HTML or CSV report.")
    ],
    folder: RecordSourceArgument = CURRENT_FOLDER,
    full: FullOption = False,
    record: RecordOption = None,
    form: FormatOption = OutputFormat.text,
) -> None:
    """Print a finished trial: its prompt, steps, diff, reply and tests."""
    from fairtrial.inspection.details import read_recorded_trial
    from fairtrial.inspection.rendering import build_trial_document, build_trial_json, render_parts
    from fairtrial.report.document import Paragraph

    details, is_interim = read_recorded_trial(options.resolve_paths(folder, record), trial)
    if form is OutputFormat.json:
        print_in_format(form, build_trial_json(details), [])
        return
    title = f"{trial}: the arm “{details.trial.arm}” on {details.trial.task}"
    notes = [f"Its files are in the record, under {details.folder}/.", *[_INTERIM_NOTICE] * is_interim]
    parts = build_trial_document(details, title, full=full)
    print_stdout(render_parts([*parts, *map(Paragraph, notes)], form))
