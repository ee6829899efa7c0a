"""Differences on the provider's side that were not meant to be part of the comparison."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from fairtrial.analysis.findings.audited import flagged
from fairtrial.analysis.result import Comparison, Finding
from fairtrial.analysis.table import Table
from fairtrial.core.text import format_count, join_names


def find(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    if table.registration is None:
        return
    experiment = table.registration.experiment
    pools = {(arm.name, phase.name): phase.seats for arm in experiment.arms for phase in arm.phases}
    seats: dict[tuple[object, ...], set[str]] = defaultdict(set)
    releases: dict[str, set[str]] = defaultdict(set)
    for trial in table.graded:
        for phase, seat in trial.seats.items():
            seats[trial.task, trial.repeat, pools.get((trial.arm, phase))].add(seat)
        for usage in trial.usage:
            if dated := re.fullmatch(r"(.*)-(\d{8}|\d{4}-\d\d-\d\d)", usage.model):
                releases[dated[1]].add(usage.model)
    if split := {block[:2] for block, used in seats.items() if len(used) > 1}:
        yield Finding(
            code="split-seats",
            message=f"In {format_count(len(split), 'block')}, a seat ran out or changed, so the arms did not share one.",
        )
    declared = {phase.model for arm in experiment.arms for phase in arm.phases}
    for names in releases.values():
        if len(names) > 1 and not names <= declared:
            yield Finding(code="model-drift", message=f"One model name was answered by {join_names(sorted(names))}.")
    if which := flagged(table, "web-tool-removed"):
        yield Finding(
            code="web-tool-removed",
            message=f"The agent offered its model a tool that reaches the web from the provider's side in {which}. "
            'The gateway took it out, since it would pass the sandbox by. To allow it, set network = "open".',
        )
    if trials := sum("agent-reported-tokens" in trial.flags for trial in table.graded):
        yield Finding(
            code="agent-reported-tokens",
            message=f"In {format_count(trials, 'trial')} the agent called its provider directly, so tokens and cost are "
            "its own account, which may leave out side requests.",
        )
