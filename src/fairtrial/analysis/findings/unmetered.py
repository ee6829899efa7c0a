"""Costs of arms that could call a model where the gateway cannot count it."""

from collections.abc import Iterator, Sequence

from fairtrial.analysis.result import Comparison, Finding
from fairtrial.analysis.table import Table
from fairtrial.core.text import join_names


def find(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    if table.registration is None:
        return
    counted = {
        trial.arm
        for trial in table.graded
        if any(trial.metrics.get(f"{phase}.output_tokens") is not None for phase in trial.seats)
    }
    unconfined = table.run.unsandboxed_attempts > 0
    arms = table.registration.experiment.arms
    if names := [arm.name for arm in arms if arm.name in counted and (unconfined or arm.network != "model")]:
        yield Finding(
            code="unmetered",
            message=f"{join_names(names)} could reach other hosts than the gateway, so tokens and cost may be too low: a "
            "call to a model made that way, by a command or a tool, is not counted. To rule that out, run in a "
            'sandbox with network = "model".',
        )
