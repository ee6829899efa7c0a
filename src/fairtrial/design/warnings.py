"""Doubts about a design, which `freeze` prints and records."""

from collections.abc import Iterator

from fairtrial.core.text import count, listed
from fairtrial.core.values import Finding
from fairtrial.design.model import Experiment, Harbor
from fairtrial.design.reach import Layout, reachable


def design_warnings(experiment: Experiment) -> Iterator[Finding]:
    for arm in experiment.arms:
        if not any("{instruction}" in phase.prompt for phase in arm.phases):
            yield Finding(
                code="no-instruction",
                message=f"No prompt of the arm {arm.name} holds {{instruction}}, so its agent is never told the task.",
            )
    if names := [task.name for task in experiment.tasks if task.harbor and _departs(task.harbor, experiment)]:
        yield Finding(
            code="harbor-limits",
            message=f"Harbor gives the agent another timeout or network on {listed(names)}. Here each arm's own "
            "apply, so the scores may differ from Harbor's. To match them, set limits.timeout and the arms' network.",
        )
    if not reachable(layout := Layout.of(experiment)):
        yield Finding(code="underpowered", message=_underpowered(layout))


def _departs(harbor: Harbor, experiment: Experiment) -> bool:
    return any(
        (arm.network == "open") != harbor.online or harbor.timeout not in (None, sum(p.timeout for p in arm.phases))
        for arm in experiment.arms
    )


def _underpowered(layout: Layout) -> str:
    enough = layout.smallest(lambda size: "better" in reachable(size))
    remedy = f" Even the clearest gain needs {enough.size_words()}." if enough else ""
    return (
        f"With {count(layout.trials, 'trial')}, this design cannot reach any verdict, whatever the trials score."
        f"{remedy} See what a likely gain needs with: fairtrial plan"
    )
