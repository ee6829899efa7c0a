"""The command for results that were made elsewhere."""

import gc
from pathlib import Path
from typing import Annotated

import typer

from fairtrial.cli.options import ResultFormat
from fairtrial.cli.output import print_stdout


def analyze(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="CSV, TSV, xlsx or JSON Lines; Harbor job folders; Inspect .eval logs."),
    ],
    metric: Annotated[str, typer.Option(metavar="M", help="The column, reward or scorer to decide on.")],
    control: Annotated[
        str | None, typer.Option(metavar="ARM", help="The arm to compare with. Optional with --factor.")
    ] = None,
    arm: Annotated[str | None, typer.Option(metavar="COL", help="The column of arms (default: arm).")] = None,
    task: Annotated[str | None, typer.Option(metavar="COL", help="The column of tasks (default: task).")] = None,
    factor: Annotated[
        list[str] | None, typer.Option(metavar="COL", help="A factor's column, in place of arms. Repeatable.")
    ] = None,
    margin: Annotated[float, typer.Option(metavar="X", help="What counts as the same, as a share.")] = 0.10,
    alpha: Annotated[float, typer.Option(metavar="X", help="The chance of a false verdict, over all arms.")] = 0.05,
    scope: Annotated[
        str | None,
        typer.Option(metavar="S", help="these-tasks (default when every task was repeated) or similar-tasks."),
    ] = None,
    bounds: Annotated[
        tuple[float, float] | None,
        typer.Option("--range", metavar="LO HI", help="The metric's possible values, if not 0 to 1."),
    ] = None,
    cost: Annotated[bool, typer.Option("--cost", help="Lower is better. With no --range, compare as a ratio.")] = False,
    form: Annotated[ResultFormat, typer.Option("--format", help="How to print the result.")] = ResultFormat.text,
) -> None:
    """Give a verdict on results that you already have."""
    from fairtrial.importers import analyze as importers_analyze
    from fairtrial.workflows import report

    # A large table is millions of objects in no cycle: searching them for one only takes time.
    gc.set_threshold(1_000_000)
    result = importers_analyze.analyze(
        paths,
        metric=metric,
        control=control,
        arm=arm,
        task=task,
        factors=factor or (),
        margin=margin,
        alpha=alpha,
        scope=scope,
        range=bounds,
        cost=cost,
    )
    print_stdout(report.render_result(result, form))


COMMANDS = (analyze,)
