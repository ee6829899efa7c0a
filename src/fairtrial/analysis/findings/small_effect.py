"""A real difference that may be too small to matter."""

from collections.abc import Iterator, Sequence

from fairtrial.analysis.result import Comparison, Finding
from fairtrial.analysis.scaling import to_metric_units
from fairtrial.analysis.table import Table


def find(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    scale, margin = table.rule.scales[table.rule.metric], table.rule.margin
    low, high = (
        (to_metric_units(-margin, scale), to_metric_units(margin, scale))
        if scale.range
        else (1 / (1 + margin), 1 + margin)
    )
    for comparison in comparisons:
        decided = comparison.verdict in ("better", "worse") and "broken" not in comparison.guards.values()
        if decided and comparison.estimate is not None and low < comparison.estimate < high:
            yield Finding(
                code="inside-margin",
                message=f"{comparison.arm} differs from {comparison.control}, but the estimate lies inside the "
                "margin that was registered as too small to matter.",
            )
