"""Narrows a result to the arms and trials that a report's charts, counts and tables may set side by side."""

import math
from dataclasses import replace
from statistics import fmean

from fairtrial.analysis.result import ArmSummary, Result

POOLED_ARM = "all trials"


def build_view(result: Result) -> Result:
    """Return a result as the reports draw it: an ablation as one arm, and a selection as its deciding trials."""
    if result.sections:
        return _pool_halves(result)
    if result.selection is None:
        return result
    if result.selection.chosen is None:
        return replace(result, trials=())
    return replace(result, trials=tuple(trial for trial in result.trials if trial.stage == "deciding"))


def _pool_halves(result: Result) -> Result:
    """Return an ablation with its two arms as one. Only chance sets them apart, so comparing them says nothing."""
    return replace(
        result,
        decision=replace(result.decision, control=POOLED_ARM),
        arms=(_summarise_all_trials(result),),
        trials=tuple(replace(trial, arm=POOLED_ARM) for trial in result.trials),
        seats=tuple(replace(seat, trials={"graded": sum(seat.trials.values())}) for seat in result.seats),
    )


def _summarise_all_trials(result: Result) -> ArmSummary:
    graded = [trial for trial in result.trials if trial.status == "graded"]
    means: dict[str, float | None] = {}
    for metric in {metric for trial in graded for metric in trial.metrics}:
        by_task: dict[str, list[float]] = {}
        for trial in graded:
            if (value := trial.metrics.get(metric)) is not None:
                by_task.setdefault(trial.task, []).append(value)
        is_known = all(trial.metrics.get(metric, 0) is not None for trial in graded)
        means[metric] = fmean(map(fmean, by_task.values())) if is_known else None
    passed = {}
    for layer in dict.fromkeys(layer for trial in graded for layer in trial.passed):
        passes, totals = zip(*(trial.passed[layer] for trial in graded if layer in trial.passed), strict=True)
        passed[layer] = math.fsum(passes), math.fsum(totals)
    return ArmSummary(name=POOLED_ARM, levels={}, trials=len(graded), totals={}, means=means, passed=passed)
