"""Cases in which the average that decides a verdict hides something that a reader would want to know."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from fairtrial.analysis.result import Comparison, Finding
from fairtrial.analysis.table import Table
from fairtrial.analysis.verdicts import paired_values_at_look
from fairtrial.core.text import format_count
from fairtrial.stats.paired import Stratum, compare_scores

_MOST_TASKS = 50  # with more, some always seem to go each way


def find(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    for comparison in comparisons:
        if comparison.verdict == "incomplete" or comparison.estimate is None:
            continue
        arm, metric, decided = comparison.arm, comparison.metric, comparison.verdict in ("better", "worse")
        if decided and comparison.bounds and comparison.bounds[0] <= 0 <= comparison.bounds[1]:
            yield Finding(
                code="missing-could-reverse",
                message=f"So many of the trials that compare {arm} are missing that they could reverse its verdict.",
            )
        if comparison.scale == "ratio" and decided:
            cells = paired_values_at_look(table, arm, metric, comparison.looks[-1].size) or []
            ratio = sum(fmean(treated) for _, treated in cells) / sum(fmean(control) for control, _ in cells)
            if (ratio > 1) != (comparison.estimate > 1):
                yield Finding(
                    code="totals-disagree",
                    message=f"{arm}'s typical {metric} is {comparison.estimate:.3g} times the control's, but a few "
                    f"large trials make its mean {ratio:.3g} times. The verdict is on the typical trial.",
                )
        elif comparison.scale == "difference" and table.form == "within" and 1 < len(table.tasks) <= _MOST_TASKS:
            ways = [
                _way(table, pair) for pair in paired_values_at_look(table, arm, metric, comparison.looks[-1].size) or []
            ]
            if 1 in ways and -1 in ways:
                yield Finding(
                    code="mixed-effects",
                    message=f"{arm}'s {metric} is clearly higher on {format_count(ways.count(1), 'task')} and clearly lower "
                    f"on {ways.count(-1)}. The verdict is on the average, and is not true of each task.",
                )


def _way(table: Table, pair: Stratum) -> int:
    if abs(fmean(pair[1]) - fmean(pair[0])) < table.rule.margin:
        return 0
    low, high = compare_scores([pair], "within", table.rule.alpha, table.rule.seed).interval or (0, 0)
    return (low > 0) - (high < 0)
