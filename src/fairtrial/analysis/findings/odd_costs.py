"""Costs that were zero or unknown, and so were compared by a stand-in."""

from collections import Counter
from collections.abc import Iterator, Sequence

from fairtrial.analysis.costs import is_zero_cost
from fairtrial.analysis.result import Comparison, Finding
from fairtrial.analysis.table import Table
from fairtrial.core.text import format_count, join_names


def find(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    rule = table.rule
    deciding = [metric for metric in (rule.metric, *rule.guards) if rule.scales[metric].range is None]
    for metric in dict.fromkeys([*deciding, "cost_usd"]):
        paying = {trial.arm for trial in table.graded if trial.metrics.get(metric)}
        if zero := [trial.id for trial in table.graded if trial.arm in paying and is_zero_cost(trial, metric)]:
            replaced = (zero[0], metric) in table.stand_ins
            how = "at most half of its arm's smallest" if replaced else "the metric's floor, which can distort it"
            yield Finding(
                code="zero-cost",
                message=f"{metric} is 0 in {format_count(len(zero), 'trial')} ({join_names(zero, 3)}). A ratio cannot take a 0, "
                f"so there it counts as {how}. The arms' means use the 0.",
            )
            break  # the other costs are nearly always 0 in the same trials
    for metric in deciding:
        stood_in = (trial for trial in table.graded if (trial.id, metric) in table.stand_ins)
        if estimated := Counter(trial.arm for trial in stood_in if not is_zero_cost(trial, metric)):
            totals = Counter(trial.arm for trial in table.graded)
            which = join_names(
                [f"{number} of {format_count(totals[arm], 'trial')} of {arm}" for arm, number in estimated.items()]
            )
            yield Finding(
                code="cost-estimated",
                message=f"{metric} is unknown in {which}, since an answer came with no token count. The verdict uses "
                "an estimate from the same trial's other requests, or else from its arm's other trials.",
            )
