"""Values of a deciding metric that are unknown, absent or out of range, and ratios from too few blocks."""

from collections.abc import Iterator, Sequence

from fairtrial.analysis.result import Comparison, Finding
from fairtrial.analysis.table import Table
from fairtrial.core.text import format_count, join_names

_BLOCKS_THAT_SHOW_RUNAWAYS = 30


def find(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    rule = table.rule
    yield from table.import_findings
    for metric in (rule.metric, *rule.guards) if table.waits_for_trials else ():
        scale = rule.scales[metric]
        if unknown := [trial.id for trial in table.graded if table.scaled_value(trial, metric) is None]:
            yield Finding(
                code="unknown-metric",
                message=f"{metric} is unknown or not positive for {join_names(unknown, 3)}, so no look that holds them can "
                f"decide. Give its model a price, or give [metrics.{metric}] a range or a floor.",
            )
        elif scale.range:
            values = [trial.metrics.get(metric) for trial in table.graded]
            if outside := sum(value is None or not scale.range[0] <= value <= scale.range[1] for value in values):
                yield Finding(
                    code="out-of-range",
                    message=f"In {format_count(outside, 'trial')}, {metric} was outside its range, and counts as the nearest "
                    "end, or was not reported, and counts as the worst.",
                )
    for comparison in comparisons:
        narrow = comparison.verdict == "equivalent" and comparison.scale == "ratio"
        narrow |= any(s == "held" and rule.scales[m].range is None for m, s in comparison.guards.items())
        if narrow and comparison.blocks < _BLOCKS_THAT_SHOW_RUNAWAYS:
            yield Finding(
                code="few-blocks",
                message=f"The ratio for {comparison.arm} rests on {format_count(comparison.blocks, 'block')}, which could "
                "all have missed a rare runaway trial.",
            )
