"""Narrows a result to the arms and trials that a report's charts, counts and tables may set side by side."""

import math
from collections import Counter
from dataclasses import replace
from statistics import fmean

from fairtrial.analysis.result import ArmSummary, CheckResult, Result

POOLED_ARM = "all trials"


def build_view(result: Result) -> Result:
    """Return a result as the reports draw it: an ablation as one arm, and a selection as its deciding trials."""
    if result.sections:
        return _pool_halves(result)
    if result.selection is None:
        return result
    if result.selection.chosen is None:
        return replace(result, trials=())
    compared = (result.decision.control, result.selection.chosen)
    return replace(
        result,
        arms=tuple(arm for arm in result.arms if arm.name in compared),
        trials=tuple(trial for trial in result.trials if trial.stage == "deciding" and trial.arm in compared),
    )


def _pool_halves(result: Result) -> Result:
    """Return an ablation with its two arms as one. Only chance sets them apart, so comparing them says nothing."""
    return replace(
        result,
        decision=replace(result.decision, control=POOLED_ARM),
        arms=(_summarise_all_trials(result),),
        trials=tuple(replace(trial, arm=POOLED_ARM) for trial in result.trials),
        seats=tuple(replace(seat, trials={"graded": sum(seat.trials.values())}) for seat in result.seats),
        checks=_pool_checks(result),
        triggers=(),
        secondary=(),
        rules=(),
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


def _pool_checks(result: Result) -> tuple[CheckResult, ...]:
    """Return how often each check passed in all trials, with no reading."""
    outcomes = Counter((check.name, check.passed) for trial in result.trials for check in trial.checks)
    return tuple(
        replace(
            check,
            arm=POOLED_ARM,
            passed=(outcomes[name, True], outcomes[name, True] + outcomes[name, False]),
            control_passed=None,
            p_adjusted=None,
            reading="unclear",
            interval=None,
        )
        for name, check in {check.name: check for check in result.checks}.items()
    )
