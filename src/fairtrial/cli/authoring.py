"""Commands for making an experiment: demo, init."""

import itertools
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fairtrial.cli.options import CURRENT_FOLDER, FolderArgument, FormatOption, JobsOption, OutputFormat, RecordOption
from fairtrial.cli.output import open_progress_display, print_stderr
from fairtrial.cli.running import run

if TYPE_CHECKING:
    from fairtrial.mining.command import MineOptions
    from fairtrial.scaffold.from_repo import CompareOptions

_DEFAULT_MINED_TASKS = 6  # few enough to mine and calibrate in minutes, and enough for a verdict in five rounds


def _from_repo_option(flag: str, metavar: str | None, text: str, least: int | None = None) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, min=least, rich_help_panel="From a repository")


def demo(
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="Default: a new folder here.")] = None,
    record: RecordOption = None,
    jobs: JobsOption = None,
    form: FormatOption = OutputFormat.text,
) -> None:
    """Copy the bundled example and run it: free, offline and simulated."""
    from fairtrial.scaffold.templates import copy_template, is_copy_of_template

    if folder is None:
        names = (Path("fairtrial-demo" + f"-{number}" * (number > 1)) for number in itertools.count(1))
        folder = next(name for name in names if not name.exists())
    if not is_copy_of_template("demo", folder):
        copy_template("demo", folder)
    print_stderr(f"Running the simulated demo in {folder}.")
    run(folder, record=record, jobs=jobs, form=form)


def init(
    folder: FolderArgument = CURRENT_FOLDER,
    template: Annotated[
        str | None, typer.Option(metavar="NAME", help="The bundled experiment to copy (default: starter).")
    ] = None,
    earlier: Annotated[
        Path | None, typer.Option("--from", metavar="DIR", help="Make a follow-up to this experiment.")
    ] = None,
    record: Annotated[
        Path | None, typer.Option(metavar="PATH", help="With --from: that experiment's record, if it is elsewhere.")
    ] = None,
    repo: Annotated[
        Path | None, _from_repo_option("--from-repo", "PATH", "Mine the tasks from this git repository.")
    ] = None,
    compare: Annotated[
        Path | None,
        _from_repo_option("--compare", "FILE_OR_FOLDER", "The AGENTS.md, skill or MCP configuration to test."),
    ] = None,
    sham: Annotated[
        bool, _from_repo_option("--sham", None, "Add an arm with neutral text of the same length.")
    ] = False,
    agent: Annotated[str | None, _from_repo_option("--agent", "NAME", "Default: one that is installed.")] = None,
    model: Annotated[str | None, _from_repo_option("--model", "NAME", "Default: the agent's own choice.")] = None,
    limit: Annotated[
        int | None, _from_repo_option("--limit", "N", f"How many tasks to keep (default: {_DEFAULT_MINED_TASKS}).", 1)
    ] = None,
    path: Annotated[str | None, _from_repo_option("--path", "SUB", "Mine only this package of a monorepo.")] = None,
    test_command: Annotated[
        str | None, _from_repo_option("--test-command", "CMD", "How to run the tests, as for mine.")
    ] = None,
    task_defaults: Annotated[
        Path | None, _from_repo_option("--task-defaults", "FILE", "Keys of task.toml for every task, as for mine.")
    ] = None,
) -> None:
    """Make a working experiment: from a template, from your repository, or as a follow-up."""
    from fairtrial.core.errors import BadInput
    from fairtrial.scaffold.templates import copy_template

    if repo is not None:
        if template is not None or earlier or record:
            raise BadInput("--from-repo makes its own tasks, so it takes no --template, --from or --record.")
        if compare is None:
            raise BadInput("--from-repo needs --compare: the AGENTS.md, skill or MCP configuration to test.")
        from fairtrial.mining.command import MineOptions
        from fairtrial.scaffold.from_repo import CompareOptions

        options = MineOptions(limit or _DEFAULT_MINED_TASKS, path or "", test_command, task_defaults)
        _init_from_repo(folder, repo, CompareOptions(compare, sham, agent, model), options)
        return
    given = {"compare": compare, "sham": sham, "agent": agent, "model": model, "limit": limit, "path": path}
    for flag, value in (given | {"test-command": test_command, "task-defaults": task_defaults}).items():
        if value:
            raise BadInput(f"--{flag} needs --from-repo PATH.")
    file, name = folder / "experiment.toml", shlex.quote(str(folder))
    if earlier is None:
        if record:
            raise BadInput("--record names an earlier experiment's record, so it needs --from.")
        copy_template("starter" if template is None else template, folder)
        advice = "Read its README.md" if (folder / "README.md").exists() else "Edit it and its tasks"
        print_stderr(f"Wrote {file}. {advice}, then: fairtrial plan {name}, and fairtrial run {name}")
        return
    if template is not None:
        raise BadInput("--template and --from each say what to copy. Keep one.")
    from fairtrial.scaffold.follow_up import start_follow_up

    note = start_follow_up(folder, earlier, record)
    print_stderr(
        f"Wrote {file}. {note}\nCheck it with: fairtrial plan {name} --from {shlex.quote(str(record or earlier))}"
    )


def _init_from_repo(folder: Path, repo: Path, asked: "CompareOptions", options: "MineOptions") -> None:
    from fairtrial.cli.planning import plan
    from fairtrial.scaffold.from_repo import create_experiment_from_repo

    with open_progress_display() as progress:
        started = create_experiment_from_repo(folder, repo, asked, options, progress)
    plan(started.folder)
    for line in (*started.notes, *(f"Warning ({found.code}): {found.message}" for found in started.warnings)):
        print_stderr(line)
    print_stderr(
        f"Wrote {started.folder / 'experiment.toml'}. Read the instructions in its tasks/, then: "
        f"fairtrial run {shlex.quote(str(started.folder))}"
    )


COMMANDS = (demo, init)
