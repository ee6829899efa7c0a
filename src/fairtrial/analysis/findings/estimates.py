"""Findings on how to read an estimate: misleading averages, unusable values, ceilings, floors and small effects."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean

from fairtrial.analysis.floor_cause import find_floor_cause
from fairtrial.analysis.phrases import choose_bounded_metric, format_ratio_as_change, name_arm
from fairtrial.analysis.result import Comparison, Finding, Trial
from fairtrial.analysis.scaling import SATURATION_TOLERANCE, build_goals, to_higher_is_better, to_metric_units
from fairtrial.analysis.table import Table
from fairtrial.analysis.task_kinds import name_remedy
from fairtrial.analysis.verdicts import paired_values_at_look
from fairtrial.core.text import format_count, join_names
from fairtrial.stats.paired import Stratum, compare_scores

_MAX_TASKS_FOR_MIXED_EFFECTS = 50  # with more, some always seem to go each way
_MIN_BLOCKS_FOR_RATIO = 30
_CEILING_CAUSE_BY_WARNING = {
    "answer-in-output": "on {}, a visible test prints the expected value, so the fix was never hard to find",
    "no-naive-reference": "on {}, no naive reference shows that the suite fails plausible work",
}
_CAUSE_BY_TASK_KIND = {
    "checks": {
        "ceiling": "the agent meets these checks with or without the treatment.",
        "floor": "a check is stricter than you meant, or asks for something that nothing tells the agent. "
        "Read a few trials beside the checks that they failed.",
    },
    "triggering": {
        "ceiling": "these prompts are too clear-cut.",
        "floor": "the skill's description does not fit these prompts, or `expect` is the wrong way round.",
    },
}


def find_averages_that_mislead(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    """Warn where a verdict's average hides missing trials, a few large trials, or tasks that go opposite ways."""
    for comparison in comparisons:
        if comparison.verdict == "incomplete" or comparison.estimate is None:
            continue
        arm, metric, threshold = comparison.arm, comparison.metric, _find_threshold(table, comparison)
        if threshold is not None and comparison.bounds and comparison.bounds[0] <= threshold <= comparison.bounds[1]:
            message = f"So many of the trials that compare {arm} are missing that they could reverse its verdict."
            yield Finding(code="missing-could-reverse", message=message)
        if comparison.scale == "ratio" and threshold is not None:
            pairs = paired_values_at_look(table, arm, metric, comparison.looks[-1].size)
            ratio = sum(fmean(treated) for _, treated in pairs) / sum(fmean(control) for control, _ in pairs)
            if (ratio > threshold) != (comparison.estimate > threshold):
                yield Finding(
                    code="totals-disagree",
                    message=f"Against the control's, {arm}'s typical {metric} is "
                    f"{format_ratio_as_change(comparison.estimate)}, but a few large trials make its mean "
                    f"{format_ratio_as_change(ratio)}. The verdict is on the typical trial.",
                )
        has_few_tasks = 1 < len(table.tasks) <= _MAX_TASKS_FOR_MIXED_EFFECTS
        if comparison.scale == "difference" and table.analysis_form == "within" and has_few_tasks:
            pairs = paired_values_at_look(table, arm, metric, comparison.looks[-1].size)
            signs = Counter(_sign_of_clear_difference(table, pair) for pair in pairs)
            if signs[1] and signs[-1]:
                yield Finding(
                    code="mixed-effects",
                    message=f"{arm}'s {metric} is clearly higher on {format_count(signs[1], 'task')} and clearly lower "
                    f"on {signs[-1]}. The verdict is on the average, and is not true of each task.",
                )


def _find_threshold(table: Table, comparison: Comparison) -> float | None:
    """Return the value that a verdict puts the effect on one side of, in the metric's units, or None if it has none."""
    if comparison.verdict in ("better", "worse"):
        return float(comparison.scale == "ratio")
    if comparison.verdict not in ("no-gain", "no-loss"):
        return None
    low, high = _margin_in_metric_units(table)
    is_upper = (comparison.verdict == "no-gain") == (table.rule.scales[comparison.metric].better == "higher")
    return high if is_upper else low


def _margin_in_metric_units(table: Table) -> tuple[float, float]:
    scale, margin = table.rule.scales[table.rule.metric], table.rule.margin
    if scale.range:
        return to_metric_units(-margin, scale), to_metric_units(margin, scale)
    return 1 / (1 + margin), 1 + margin


def _sign_of_clear_difference(table: Table, pair: Stratum) -> int:
    """Return 1 or -1 if the arm is clearly higher or lower on one task, and otherwise 0."""
    if abs(fmean(pair[1]) - fmean(pair[0])) < table.rule.margin:
        return 0
    low, high = compare_scores([pair], "within", table.rule.alpha, table.rule.seed).interval or (0, 0)
    if low > 0:
        return 1
    return -1 if high < 0 else 0


def find_metric_problems(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    """Warn of problems that an importer found, unknown or out-of-range values, and ratios from too few blocks."""
    yield from table.import_findings
    if table.waits_for_trials:  # an importer checks its own values
        for metric in (table.rule.metric, *table.rule.guards):
            yield from _check_deciding_metric(table, metric)
    for comparison in comparisons:
        held = [metric for metric, status in comparison.guards.items() if status == "held"]
        if comparison.verdict in ("equivalent", "no-gain", "no-loss"):
            held.append(comparison.metric)
        if any(table.rule.scales[m].range is None for m in held) and comparison.blocks < _MIN_BLOCKS_FOR_RATIO:
            yield Finding(
                code="few-blocks",
                message=f"The ratio for {comparison.arm} rests on {format_count(comparison.blocks, 'block')}, which "
                "could all have missed a rare runaway trial.",
            )


def _check_deciding_metric(table: Table, metric: str) -> Iterator[Finding]:
    if unknown := [trial.id for trial in table.graded if table.scaled_value(trial, metric) is None]:
        yield Finding(
            code="unknown-metric",
            message=f"{metric} is unknown or not positive for {join_names(unknown, 3)}, so no look that holds them "
            f"can decide. Give its model a price, or give [metrics.{metric}] a range or a floor.",
        )
    elif bounds := table.rule.scales[metric].range:
        values = [_read_reported_value(table, trial, metric) for trial in table.graded]
        if outside := sum(value is None or not bounds[0] <= value <= bounds[1] for value in values):
            yield Finding(
                code="out-of-range",
                message=f"In {format_count(outside, 'trial')}, {metric} was outside its range, and counts as the "
                "nearest end, or was not reported, and counts as the worst.",
            )


def _read_reported_value(table: Table, trial: Trial, metric: str) -> float | None:
    """Return a graded trial's metric as it was before `pass_fail` made it the best or the worst."""
    outcome = table.run_facts.outcomes.get(trial.id) if table.rule.pass_fail else None
    return (trial.metrics | (outcome.metrics if outcome else {})).get(metric)


def find_saturation(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    """Warn where every arm is at the ceiling or the floor, so that no difference could show, with the likely cause."""
    metric = choose_bounded_metric(table.rule)
    if metric is None or table.is_of_selection or (table.waits_for_trials and not table.is_complete):
        return
    scores = {task: [_list_scores(table, arm, task, metric) for arm in table.arms] for task in table.tasks}
    if table.sections:  # its two arms are one set-up
        scores = {task: [first + second] for task, (first, second) in scores.items()}
    who = "the trials" if table.sections else "every arm"
    means = {task: [fmean(values) for values in arms] for task, arms in scores.items() if all(arms)}
    overall = [fmean(arm) for arm in zip(*means.values(), strict=True)]
    for code, end, words, explain in (
        ("ceiling", 1.0, "at least 95%", _explain_ceiling),
        ("floor", 0.0, "at most 5%", _explain_floor),
    ):
        tasks = [task for task, arms in means.items() if all(abs(mean - end) <= SATURATION_TOLERANCE for mean in arms)]
        is_everywhere = bool(overall) and all(abs(mean - end) <= SATURATION_TOLERANCE for mean in overall)
        if code == "ceiling":  # most prompts of a trigger set are meant to go right in every arm
            tasks = [task for task in tasks if table.classify_tasks([task]) != "triggering"]
        if len(table.arms) == 1:  # it has no difference to hide, but a floor may be a broken set-up
            if is_everywhere and code == "floor":
                cause = explain(table, list(means))
                yield Finding(code=code, message=f"{table.arms[0]} scored {words} on {metric}. Likely cause: {cause}")
        elif is_everywhere and table.sections:
            yield Finding(
                code=code,
                message=f"The trials scored {words} on {metric} whichever sections they had, so these tasks could not "
                f"have shown what a section does for it. Likely cause: {explain(table, list(means))}",
            )
        elif is_everywhere and code == "ceiling" and _asks_for_no_loss(table, metric):
            yield Finding(
                code=code,
                message=f"Every arm scored {words} on {metric}. A loss on these tasks could have shown, but not one "
                "on harder tasks.",
            )
        elif is_everywhere:
            yield Finding(
                code=code,
                message=f"Every arm scored {words} on {metric}, so these tasks could not have told "
                f"the arms apart on it, and a tie says little. Likely cause: {explain(table, list(means))}",
            )
        elif tasks and table.rule.scope == "these-tasks":
            yield Finding(
                code=f"task-{code}",
                message=f"On {join_names(tasks)}, {who} scored {words}, which dilutes any difference. "
                f"Likely cause: {explain(table, tasks)}",
            )


def _asks_for_no_loss(table: Table, metric: str) -> bool:
    goal = build_goals(table.rule).get(metric)
    return goal is not None and goal.asks == "no-loss"


def _list_scores(table: Table, arm: str, task: str, metric: str) -> list[float]:
    values = (table.scaled_value(trial, metric) for trial in table.cells.get((arm, task), ()))
    return [to_higher_is_better(value, table.rule.scales[metric]) for value in values if value is not None]


def _explain_ceiling(table: Table, tasks: list[str]) -> str:
    if table.registration is None:
        return "the tasks are too easy for these agents, or their tests pass plausible but wrong work."
    if (kind := table.classify_tasks(tasks)) != "code":
        return f"{_CAUSE_BY_TASK_KIND[kind]['ceiling']} Add {name_remedy(kind, 'ceiling')}."
    calibrations, causes = table.registration.calibrations, []
    for code, cause in _CEILING_CAUSE_BY_WARNING.items():
        if warned := [task for task in tasks if any(warning.code == code for warning in calibrations[task].warnings)]:
            causes.append(cause.format(join_names(warned)))
    if causes:
        return "; and ".join(causes) + "."
    return "the suites do fail naive work, so the tasks are too easy for these agents. Use harder tasks."


def _explain_floor(table: Table, tasks: list[str]) -> str:
    if cause := find_floor_cause(table, tasks):
        return cause.explanation
    if (kind := table.classify_tasks(tasks)) != "code":
        return _CAUSE_BY_TASK_KIND[kind]["floor"]
    return "the tasks are too hard for these agents, or the tests ask for something that the instruction omits."


def find_small_effects(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    """Warn of a real difference whose estimate lies inside the margin, and so may be too small to matter."""
    low, high = _margin_in_metric_units(table)
    for comparison in comparisons:
        decided = comparison.verdict in ("better", "worse") and "broken" not in comparison.guards.values()
        if decided and comparison.estimate is not None and low < comparison.estimate < high:
            yield Finding(
                code="inside-margin",
                message=f"{comparison.arm} differs from {comparison.control}, but the estimate lies inside the "
                "margin that was registered as too small to matter.",
            )


def find_harm_that_the_question_hides(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    """Warn where a one-sided verdict does not say that the whole interval lies on the side of harm."""
    is_higher_better = table.rule.scales[table.rule.metric].better == "higher"
    for comparison in comparisons:
        if comparison.verdict not in ("no-gain", "no-loss") or comparison.interval is None:
            continue
        (low, high), no_effect = comparison.interval, float(comparison.scale == "ratio")
        if high < no_effect if is_higher_better else low > no_effect:
            why = (
                "A question of gain never says worse."
                if table.rule.asks == "gain"
                else "The loss is within the margin."
            )
            yield Finding(
                code="shows-harm",
                message=f"The whole interval puts {name_arm(comparison.arm)} behind {name_arm(comparison.control)} on "
                f"{comparison.metric}. {why}",
            )
