"""`analyze --pass-fail`: counts each imported score as a pass or a failure, and says what that did."""

from dataclasses import replace

from fairtrial.analysis.scaling import apply_pass_fail, rescale_metric
from fairtrial.analysis.table import Table
from fairtrial.analysis.verdicts import paired_values_at_look
from fairtrial.core.text import format_count, join_names
from fairtrial.importers.results import ImportedResults

_ROUNDING = 1e-9


def count_as_pass_or_fail(table: Table, results: ImportedResults) -> Table:
    """Return the table with only the best score as a pass. Add to `results` the findings that the reader needs."""
    _report_partial_scores(table, results)
    table = replace(table, trials=tuple(apply_pass_fail(trial, table.rule) for trial in table.trials))
    _report_padded_intervals(table, results)
    return table


def _report_partial_scores(table: Table, results: ImportedResults) -> None:
    metric, scale = table.rule.metric, table.rule.scales[table.rule.metric]
    assert scale.range
    partial = dict.fromkeys(table.arms, 0)
    for trial in table.graded:
        share = rescale_metric(trial, metric, scale)
        if share is not None and _ROUNDING < share < 1 - _ROUNDING:
            partial[trial.arm] += 1
    if not any(partial.values()):
        return
    best = scale.range[1] if scale.better == "higher" else scale.range[0]
    counts = join_names([f"{count:,} in {arm}" for arm, count in partial.items() if count])
    results.add_finding(
        "partial-scores",
        f"--pass-fail counts a partial score as a failure, which changes {sum(partial.values()):,} of "
        f"{format_count(len(table.graded), 'trial')}: {counts}. The figures for {metric} now say how often it is "
        f"{best:g}. To give partial credit, leave out --pass-fail.",
    )


def _report_padded_intervals(table: Table, results: ImportedResults) -> None:
    """Name the comparisons whose counts of trials do not allow the tighter interval."""
    arms_by_reason: dict[str, list[str]] = {}
    for arm in table.treatment_arms:
        pairs = paired_values_at_look(table, arm, table.rule.metric, table.rule.looks[-1][0])
        counts = {len(values) for pair in pairs for values in pair}
        if len(counts) > 1:
            reason = "it needs as many trials of every task in both arms, and their counts differ"
        elif table.analysis_form == "across" and counts != {1}:
            reason = "with the scope similar-tasks it needs one trial of each task, and these were repeated"
        else:
            continue
        arms_by_reason.setdefault(reason, []).append(arm)
    for reason, arms in arms_by_reason.items():
        results.add_finding(
            "padded-interval",
            f"The tighter interval for pass or fail is not used for {join_names(arms)}: {reason}. "
            "The usual, padded interval is used, which is valid and wider.",
        )
