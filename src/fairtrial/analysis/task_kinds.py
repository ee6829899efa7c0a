"""Tells what kind of work tasks ask for, so that advice on a reply or a trigger is not that for code."""

from collections.abc import Iterable
from typing import Literal

from fairtrial.model.experiment import Task

TaskKind = Literal["code", "checks", "triggering"]
_MOST_SPECIFIC_LAST: tuple[TaskKind, ...] = ("code", "checks", "triggering")
# kind -> what could tell apart arms that are all at the ceiling, and all at the floor
_REMEDIES: dict[TaskKind, dict[str, str]] = {
    "code": {"ceiling": "harder tasks", "floor": "easier tasks"},
    "checks": {"ceiling": "more demanding checks", "floor": "checks that some good work passes"},
    "triggering": {"ceiling": "prompts nearer to the edge of the skill's purpose", "floor": "other descriptions"},
}


def classify_tasks(tasks: Iterable[Task]) -> TaskKind:
    """Return "triggering" if the tasks test only that, "checks" if checks alone grade them, and otherwise "code"."""
    return min(map(_classify_task, tasks), key=_MOST_SPECIFIC_LAST.index, default="code")


def _classify_task(task: Task) -> TaskKind:
    if task.tests_only_triggering:
        return "triggering"
    return "checks" if task.checks and not task.suite else "code"


def name_remedy(kind: TaskKind, end: str) -> str:
    """Return what to try when every arm is at the "ceiling" or the "floor", such as "harder tasks"."""
    return _REMEDIES[kind][end]


def has_reference_reply(task: Task) -> bool:
    """Return whether a reference has a reply, which shows that the task's suite or rubric grades the reply."""
    return any(reference.reply for reference in task.references)


def expects_changed_files(task: Task | None) -> bool:
    """Return whether good work on a task changes a file. An imported task, which is None, is taken to."""
    if task is None or any(check.expect for check in task.checks_of_kind("added", "changed")):
        return True
    return _classify_task(task) == "code" and not has_reference_reply(task)
