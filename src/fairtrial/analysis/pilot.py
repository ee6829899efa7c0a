"""Summarises a pilot task by task. A pilot's trials never enter a result."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from fairtrial.analysis.result import Finding, Rule, Trial
from fairtrial.analysis.scaling import SATURATION_TOLERANCE, rescale_metric, to_higher_is_better
from fairtrial.analysis.task_kinds import classify_tasks, name_remedy
from fairtrial.core.metrics import PRIMARY
from fairtrial.core.text import join_names
from fairtrial.model.experiment import Experiment
from fairtrial.stats.decision import choose_guard_question

_ADVICE = {
    "ceiling": "The control already scores at the top on {}, so no arm can beat it there. Use {remedy}.",
    "floor": "The control scores at the bottom on {}. Unless you expect another arm to do better, check the task.",
}
_ADVICE_FOR_ONE_ARM = {"floor": "The arm scores at the bottom on {}. Read those trials before you pay for more."}
_ADVICE_FOR_ABLATION = {
    "floor": "With the whole file, the agent scores at the bottom on {}, so no section can be shown to help there."
}
_ADVICE_FOR_NO_LOSS = {
    "floor": "The control scores at the bottom on {}, so no arm can be shown to lose anything there. Use {remedy}."
}


@dataclass(frozen=True)
class PilotTaskSummary:
    """The control's mean on one task of a pilot, and whether it is at the ceiling or the floor."""

    task: str
    trials: int
    mean: float | None
    saturated: Literal["ceiling", "floor"] | None


@dataclass(frozen=True)
class PilotSummary:
    """A pilot's outcome on every task, with findings on those that are too easy or too hard."""

    metric: str
    simulated: bool
    complete: bool
    tasks: tuple[PilotTaskSummary, ...]
    findings: tuple[Finding, ...]


def summarise_pilot(rule: Rule, trials: list[Trial], experiment: Experiment) -> PilotSummary:
    """Return the control's mean on each task of a pilot, and the tasks that are at the ceiling or the floor."""
    # A cost has no ceiling, but the quality beside it does.
    metric = next((m for m in (rule.metric, PRIMARY) if m in rule.scales and rule.scales[m].range), rule.metric)
    scale, tasks = rule.scales[metric], []
    for task in sorted({trial.task for trial in trials}):
        graded = [trial for trial in trials if trial.task == task and trial.status == "graded"]
        known = [trial for trial in graded if trial.metrics.get(metric) is not None]
        saturated: Literal["ceiling", "floor"] | None = None
        if known and scale.range:
            share = fmean(rescale_metric(trial, metric, scale) or 0.0 for trial in known)
            if (good := to_higher_is_better(share, scale)) >= 1 - SATURATION_TOLERANCE:
                saturated = "ceiling"
            elif good <= SATURATION_TOLERANCE:
                saturated = "floor"
        mean = fmean(trial.metrics[metric] or 0.0 for trial in known) if known else None
        tasks.append(PilotTaskSummary(task, len(graded), mean, saturated))
    complete = all(trial.status == "graded" for trial in trials)
    findings = tuple(_find_saturated_tasks(tasks, experiment, metric))
    return PilotSummary(metric, experiment.simulated, complete, tuple(tasks), findings)


def _choose_advice(experiment: Experiment, metric: str) -> dict[str, str]:
    """Return the advice for each end that is a problem. A ceiling is none where the question is what gets lost."""
    decision = experiment.decision
    if experiment.ablation:
        return _ADVICE_FOR_ABLATION
    if len(experiment.arms) == 1:
        return _ADVICE_FOR_ONE_ARM
    asks = decision.asks if metric == decision.metric else choose_guard_question(decision.asks)
    return _ADVICE_FOR_NO_LOSS if asks == "no-loss" else _ADVICE


def _find_saturated_tasks(tasks: list[PilotTaskSummary], experiment: Experiment, metric: str) -> Iterator[Finding]:
    for code, advice in _choose_advice(experiment, metric).items():
        if names := [task.task for task in tasks if task.saturated == code]:
            remedy = name_remedy(classify_tasks(map(experiment.task, names)), code)
            message = advice.format(join_names(names, 20), remedy=remedy)
            if code == "ceiling" and any(experiment.task(name).origin for name in names):
                message += " To swap the mined ones for the next candidates, run: fairtrial replace-tasks"
            yield Finding(code=code, message=message)
