"""Measures what a treatment adds to a trial's input tokens, dollars and seconds."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from fairtrial.analysis.result import Comparison, CostDifference, Trial
from fairtrial.analysis.table import Table
from fairtrial.analysis.verdicts import select_trials_at_last_look
from fairtrial.stats.interval import log_interval
from fairtrial.stats.paired import sum_strata_differences

# A cache moves a file's tokens from one kind to another, so the kinds of input are added up.
_PARTS = {
    "all_input_tokens": ("input_tokens", "cache_read_tokens", "cache_write_tokens"),
    "cost_usd": ("cost_usd",),
    "seconds": ("seconds",),
}


def measure_cost_differences(table: Table, comparison: Comparison) -> Iterator[CostDifference]:
    """Yield the arm's mean less the control's for each cost, over the trials on which the verdict rests."""
    trials = select_trials_at_last_look(table, comparison) if comparison.verdict != "incomplete" else []
    whole = [trial for trial in trials if trial.task not in table.tasks_that_end_early]
    for metric in _PARTS:
        yield _compare_means(table, whole, metric)


def _compare_means(table: Table, trials: Sequence[Trial], metric: str) -> CostDifference:
    by_task: dict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    for trial in trials:
        parts = [trial.metrics.get(part) for part in _PARTS[metric]]
        if None in parts:  # to leave it out would favour the arm whose long trials lost their count
            return CostDifference(metric=metric)
        by_task[trial.task][trial.arm != table.rule.control].append(math.fsum(part or 0.0 for part in parts))
    if not (pairs := list(by_task.values())):
        return CostDifference(metric=metric)
    sums = sum_strata_differences(pairs, table.analysis_form, logs=False)
    low, high = map(float, log_interval(sums, table.rule.alpha))  # these are plain t limits, on any scale
    return CostDifference(
        metric=metric,
        mean=fmean(fmean(treated) for _, treated in pairs),
        control_mean=fmean(fmean(control) for control, _ in pairs),
        difference=round(float(sums.estimate), 12) + 0.0,  # adding 0.0 drops a negative zero
        interval=None if math.isnan(low) else (low, high),
    )
