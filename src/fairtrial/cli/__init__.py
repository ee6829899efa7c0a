"""The command line. Each command parses its options, calls one workflow and prints the result.

Commands import what they need when they run, so that --help is quick.
"""

# ruff: noqa: E402

import gc

gc.disable()  # while Typer and the commands load, which makes many objects and no garbage

import atexit
import os
import sys
from typing import Annotated

import typer

from fairtrial.cli import inspect_commands, prepare_commands, result_commands, run_commands
from fairtrial.cli.options import NoRepeatedOptionsCommand
from fairtrial.cli.output import ignore_broken_pipes, print_error
from fairtrial.core.errors import FairtrialError, is_disk_full_error
from fairtrial.core.version import VERSION

gc.freeze()
gc.enable()

app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
for _command in (*prepare_commands.COMMANDS, *run_commands.COMMANDS, *result_commands.COMMANDS):
    app.command(_command.__name__.replace("_", "-"), cls=NoRepeatedOptionsCommand)(_command)
app.command("try", cls=NoRepeatedOptionsCommand)(inspect_commands.try_)
app.command("shell", cls=inspect_commands.ShellCommand)(inspect_commands.shell)
app.command("show", cls=NoRepeatedOptionsCommand)(inspect_commands.show)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"fairtrial {VERSION}")
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version and exit.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Did that change to your coding agent's set-up really help?

    Exit codes: 0 done, whatever the verdict; 1 a check failed; 2 bad input or a missing program; 3 unfinished,
    and the same command resumes it; 4 gate could not decide.
    """


def _limit_garbage_collection(arguments: list[str]) -> None:
    """Spare the garbage collector its searches where they would take much time, and free next to nothing."""
    atexit.register(gc.freeze)  # the system is about to take all the memory back
    # These keep nearly all that they load or read until they end. A command that goes on for hours does not.
    if arguments[:1] in (["status"], ["report"], ["gate"], ["analyze"]) and "--watch" not in arguments:
        gc.set_threshold(1_000_000)


def _keep_only_named_command(arguments: list[str]) -> None:
    """Unregister the commands other than the one that is asked for, since Typer would build the options of each."""
    if named := [command for command in app.registered_commands if [command.name] == arguments[:1]]:
        app.registered_commands = named


def main() -> None:
    """Run the `fairtrial` program, turning an expected error into a message and an exit code."""
    # Our arrays are small, and a pool of BLAS threads takes longer to start than they take to compute.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Pydantic would search every installed package for plugins, and we want none to see our values.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    _limit_garbage_collection(sys.argv[1:])
    ignore_broken_pipes()
    _keep_only_named_command(sys.argv[1:])
    try:
        app(prog_name="fairtrial")
    except FairtrialError as error:
        print_error(str(error))
        sys.exit(error.exit_code)
    except OSError as error:
        if is_disk_full_error(error):
            print_error("The disk is full. Nothing finished was lost: free some space and run the command again.")
            sys.exit(3)
        print_error(f"{error.filename or 'A system call failed'}: {error.strerror or error}. Fix that and try again.")
        sys.exit(2)
