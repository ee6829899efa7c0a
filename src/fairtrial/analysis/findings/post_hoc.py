"""A design that was changed once its outcome could be seen."""

from collections.abc import Iterator, Sequence

from fairtrial.analysis.result import Comparison, Finding
from fairtrial.analysis.table import Table
from fairtrial.core.text import format_count, join_names


def find(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    for facts in table.run.amendments:
        amendment, time = facts.summary, facts.summary.time
        if amendment.after_data and amendment.set_aside:
            yield Finding(
                code="amended-after-data",
                message=f"{join_names(amendment.changed, 3)} changed on {time[:10]}, when scores already existed, and "
                f"{format_count(amendment.set_aside, 'trial')} set aside. Trying again until an arm wins would "
                "look the same, so read the reason.",
            )
        if amendment.regraded:
            yield Finding(
                code="regraded",
                message=f"On {time[:10]}, when scores already existed, {format_count(amendment.regraded, 'trial')} "
                f"went through the grader again. {facts.verdict_change}",
            )
        if facts.post_hoc:
            yield Finding(
                code="post-hoc",
                message=f"{join_names(facts.post_hoc)} changed on {time[:10]}, when scores already existed. "
                "The verdict's error rate no longer holds: confirm it in a new experiment.",
            )
