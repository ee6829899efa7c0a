"""Trials that could have read the answers."""

from collections.abc import Iterator, Sequence

from fairtrial.analysis.result import Comparison, Finding
from fairtrial.analysis.table import Table
from fairtrial.core.text import format_count, join_names


def find(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    if table.registration is None:
        return
    experiment = table.registration.experiment
    exposed = table.run.unsandboxed_attempts
    if exposed or experiment.sandbox == "none":
        yield Finding(
            code="unisolated",
            message=f"{format_count(exposed, 'attempt')} ran with no sandbox, so the agents could have read the hidden "
            "suites, the references and each other's work.",
        )
    if open_arms := [arm.name for arm in experiment.arms if arm.network == "open"]:
        yield Finding(
            code="open-network",
            message=f"{join_names(open_arms)} had an open network, and so could have downloaded a published solution.",
        )
