"""The command that makes tasks from a repository's history: mine."""

from pathlib import Path
from typing import Annotated

import typer

from fairtrial.cli.options import FormatOption, OutputFormat
from fairtrial.cli.output import open_progress_display, print_in_format
from fairtrial.core.errors import BadInput, CheckFailed


def mine(
    repo: Annotated[Path, typer.Argument(metavar="REPO", help="A git repository. It is only read.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Write each task as a folder in DIR.")],
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="Stop when N tasks are kept.")] = 20,
    path: Annotated[str, typer.Option(metavar="SUB", help="Mine only this folder of a monorepo.")] = "",
    test_command: Annotated[
        str | None, typer.Option(metavar="CMD", help="Run the tests with this, not pytest, Go, Jest or Vitest.")
    ] = None,
    task_defaults: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Keys of task.toml for every task, such as setup.")
    ] = None,
    jobs: Annotated[
        int | None, typer.Option(min=1, max=1024, metavar="N", help="Suites at a time (default: the cores, up to 8).")
    ] = None,
    redraft: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Have this model rewrite the instructions.")
    ] = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="The agent that reaches that model.")] = None,
    base_url: Annotated[str | None, typer.Option(metavar="URL", help="Where that model is.")] = None,
    api_key_env: Annotated[str | None, typer.Option(metavar="NAME", help="The variable that holds its key.")] = None,
    form: FormatOption = OutputFormat.text,
) -> None:
    """Make calibrated tasks from commits that change both source and tests. Run it again to resume."""
    from fairtrial.mining import command
    from fairtrial.mining.redraft import RedraftOptions
    from fairtrial.mining.results import build_mining_document, build_mining_json

    if redraft is None and (agent or base_url or api_key_env):
        raise BadInput("--agent, --base-url and --api-key-env are for redrafting. Add --redraft MODEL.")
    redrafter = None if redraft is None else RedraftOptions(redraft, agent, base_url, api_key_env)
    options = command.MineOptions(limit, path, test_command, task_defaults, jobs)
    with open_progress_display() as progress:
        mined = command.mine_tasks(repo, out, options, progress, redrafter)
    print_in_format(form, build_mining_json(mined), build_mining_document(mined))
    if not mined.kept:
        raise CheckFailed(f"No commit made a task. {mined.note} {out / 'REVIEW.md'} gives each one's reason.")


COMMANDS = (mine,)
