"""Finds the task, the arm or the recorded trial that a user named."""

import difflib

from fairtrial.analysis.phrases import name_arm
from fairtrial.core.errors import BadInput, suggest_spelling
from fairtrial.core.text import join_names, shorten_to_line
from fairtrial.model.experiment import Arm, Experiment, Task
from fairtrial.model.schedule import PlannedTrial, plan_pilot, plan_rehearsal, plan_trials
from fairtrial.record.history import History

_MAX_SUGGESTIONS = 5
_HOW_TO_LIST = "`fairtrial report --format csv` lists every trial."


def choose_task(experiment: Experiment, name: str | None) -> Task:
    """Return the task of this name or folder, or the first task for None."""
    if name is None:
        return experiment.tasks[0]
    by_name = {task.name: task for task in experiment.tasks}
    by_folder = {task.folder: task for task in experiment.tasks}
    if task := by_name.get(name) or by_folder.get(name.rstrip("/")):
        return task
    raise BadInput(f"--task: there is no task '{shorten_to_line(name)}'. {suggest_spelling(name, by_name)}")


def choose_arm(experiment: Experiment, name: str | None) -> Arm:
    """Return the arm of this name or, for None, the first that is not the control, if there is one."""
    if name is None:
        return next((arm for arm in experiment.arms if arm.name != experiment.design.control), experiment.arms[0])
    if name not in (names := [arm.name for arm in experiment.arms]):
        raise BadInput(f"--arm: there is no arm '{shorten_to_line(name)}'. {suggest_spelling(name, names)}")
    return experiment.arm(name)


def describe_choice(experiment: Experiment, task: Task, arm: Arm) -> str:
    """Return a phrase that names an arm on a task, or an ablation's file on it."""
    if experiment.ablation:
        return shorten_to_line(f"the whole of {experiment.ablation.file} on the task {task.name}")
    return shorten_to_line(f"the arm {name_arm(arm.name)} on the task {task.name}")


def find_trial(history: History, name: str) -> PlannedTrial:
    """Return the trial, pilot trial or rehearsal with this ID. Raise BadInput unless an attempt at it has ended.

    For a rehearsal, `history` is narrowed to its last run, and must then not be used for anything else.
    """
    if (attempts := history.attempts.get(name)) and attempts[0].purpose == "rehearsal":
        _keep_last_rehearsal(history, name)
    experiment = history.registration.experiment
    planned = {trial.id: trial for plan in (plan_trials, plan_pilot, plan_rehearsal) for trial in plan(experiment)}
    if name not in planned:
        ended = [each for each in planned if any(attempt.outcome for attempt in history.counted_attempts(each))]
        raise BadInput(f"The record has no trial '{shorten_to_line(name)}'. {_suggest_trials(name, ended)}")
    counted = history.counted_attempts(name)
    if any(attempt.outcome for attempt in counted):
        return planned[name]
    if counted:
        raise BadInput(f"{name} has not ended. Follow it with: fairtrial status --watch")
    if attempts:
        raise BadInput(f"An amendment set {name} aside, and it has not run again. Its files are in trials/{name}/.")
    raise BadInput(f"{name} has not run. {_HOW_TO_LIST}")


def _keep_last_rehearsal(history: History, name: str) -> None:
    """Set aside a rehearsal's earlier runs, which no amendment does, and go back to the design that it ran under."""
    *earlier, last = history.attempts[name]
    for attempt in earlier:
        attempt.set_aside = attempt.is_graded or attempt.registration_fingerprint != last.registration_fingerprint
    while len(history.registrations) > 1 and history.registration.fingerprint() != last.registration_fingerprint:
        history.registrations.pop()


def _suggest_trials(name: str, ended: list[str]) -> str:
    if not ended:
        return "No trial has ended yet."
    near = sorted(each for each in ended if name.lower() in each)
    if near := near or difflib.get_close_matches(name.lower(), ended, _MAX_SUGGESTIONS):
        return f"The nearest: {join_names(near, _MAX_SUGGESTIONS)}. {_HOW_TO_LIST}"
    return f"An ID is TASK.REPEAT.ARM, such as {ended[0]}. {_HOW_TO_LIST}"
