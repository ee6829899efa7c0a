"""A treatment that was on offer, and often went unused."""

from collections.abc import Iterator, Sequence

from fairtrial.analysis.result import Comparison, Finding
from fairtrial.analysis.table import Table
from fairtrial.core.text import format_count

ENOUGH = 0.8


def find(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    for arm in _treated(table):
        uses = [value for task in table.tasks for value in table.raw_values(arm, task, "uptake")]
        if uses and sum(uses) / len(uses) < ENOUGH:
            yield Finding(
                code="low-uptake",
                message=f"{arm} used its treatment in {sum(uses):g} of {format_count(len(uses), 'trial')}. They are all "
                "counted, so the result is the effect of offering it, which may be less than that of using it.",
            )


def _treated(table: Table) -> list[str]:
    """An arm that is measured only for comparison is expected to score 0."""
    if table.registration is None:
        return table.treatment_arms
    experiment = table.registration.experiment
    control = experiment.arm(table.rule.control)
    # A rule under [defaults] falls on the control too.
    shared = any(arm.uptake == control.uptake for arm in experiment.arms if arm is not control)
    equipped = (arm for arm in experiment.arms if arm.skills or arm.mcp or arm.uptake)
    return [arm.name for arm in equipped if arm is not control or arm.skills or arm.mcp or not shared]
