"""Counts the requests that a design would make of its judge, and prices them from earlier trials.

A judge that is an agent may make several calls for each request.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean

from fairtrial.analysis.result import Trial
from fairtrial.config.reachability import DesignShape
from fairtrial.model.experiment import Experiment, Task
from fairtrial.record.history import History


@dataclass(frozen=True)
class JudgeEstimate:
    """How often the judge would be asked if no look stopped the run, and what that would cost. None is unknown."""

    requests: int
    before_trials: int  # those of them that are for calibration and the rehearsal
    usd: float | None


def estimate_judging(experiment: Experiment, usd_per_request: float | None) -> JudgeEstimate | None:
    """Count the judge's requests for checks and for the rubric, or return None if there is no judge."""
    if (judge := experiment.judge) is None:
        return None
    arms, tasks = len(experiment.arms), experiment.tasks
    trials_per_task = DesignShape.from_experiment(experiment).trials // len(tasks)
    in_trials = trials_per_task * sum(_count_questions(experiment, task) for task in tasks)
    before = sum(_count_calibration_questions(experiment, task) for task in tasks)
    if experiment.limits.rehearsal:
        before += arms * _count_questions(experiment, tasks[0])
    requests = (in_trials + before) * judge.repeats
    usd = None if usd_per_request is None else requests * usd_per_request
    return JudgeEstimate(requests, before * judge.repeats, usd)


def _count_questions(experiment: Experiment, task: Task) -> int:
    """Return how many questions one trial puts to the judge: one for all of its checks, and one for the rubric."""
    return bool(task.checks_of_kind("judge")) + bool(experiment.rubric_judge)


def _count_calibration_questions(experiment: Experiment, task: Task) -> int:
    count = len(task.references) if experiment.rubric_judge else 0
    if task.checks_of_kind("judge"):  # doing nothing is tried too, and beside a suite only references with a reply
        count += 1 + sum(bool(reference.reply) or not task.suite for reference in task.references)
    return count


def measure_cost_per_request(experiment: Experiment, history: History, trials: Iterable[Trial]) -> float | None:
    """Return the mean dollars of a request in an earlier record's graded trials, or None if they cannot tell."""
    frozen, prices = history.registration.experiment, history.price_list()
    if not (experiment.judge and frozen.judge and experiment.judge.phase.model == frozen.judge.phase.model):
        return None
    questions, costs = {task.name: _count_questions(frozen, task) for task in frozen.tasks}, []
    for trial in trials:
        attempt = history.graded_attempt(trial.id)
        if not (attempt and attempt.outcome and questions[trial.task]):
            continue
        usage = attempt.outcome.judge_usage().usage
        priced = [prices.cost(model, tokens) for model, requests in usage.items() for tokens in requests]
        if not priced or None in priced:
            return None
        costs.append(sum(cost.billed for cost in priced if cost) / (questions[trial.task] * frozen.judge.repeats))
    return fmean(costs) if costs else None
