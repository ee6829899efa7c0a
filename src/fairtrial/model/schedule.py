"""Every planned trial, in launch order. The seed alone fixes the order."""

import re
from typing import NamedTuple

from fairtrial.core.hashing import derive_seed, digest, shuffle_by_seed
from fairtrial.model.experiment import Experiment


class PlannedTrial(NamedTuple):
    id: str
    task: str
    arm: str
    repeat: int
    block: int
    seed: int


def plan_trials(experiment: Experiment) -> list[PlannedTrial]:
    design = experiment.design
    tasks = shuffle_by_seed((task.name for task in experiment.tasks), design.seed, "tasks")
    arms = shuffle_by_seed((arm.name for arm in experiment.arms), design.seed, "arms")
    repeats = range(1, design.repeats + 1)
    if design.scope == "these-tasks":
        blocks = [(task, repeat) for repeat in repeats for task in shuffle_by_seed(tasks, design.seed, repeat)]
    else:
        blocks = [(task, repeat) for task in tasks for repeat in repeats]
    rank = {task: index for index, task in enumerate(tasks)}
    planned = []
    for block, (task, repeat) in enumerate(blocks):
        # Arms take turns at each position, within a task and within a round, so none always warms a cache.
        turn = (rank[task] + repeat) % len(arms)
        for arm in arms[turn:] + arms[:turn]:
            name = f"{slugify(task)}.{repeat}.{slugify(arm)}"
            planned.append(PlannedTrial(name, task, arm, repeat, block, derive_seed(design.seed, name)))
    return planned


def plan_rehearsal(experiment: Experiment) -> list[PlannedTrial]:
    task, seed = experiment.tasks[0].name, experiment.design.seed
    names = {arm.name: f"rehearsal.{slugify(arm.name)}" for arm in experiment.arms}
    return [PlannedTrial(name, task, arm, 0, -1, derive_seed(seed, name)) for arm, name in names.items()]


def plan_pilot(experiment: Experiment) -> list[PlannedTrial]:
    """A few trials of the control on each task. With many tasks, fewer of each."""
    arm, seed, planned = experiment.design.control, experiment.design.seed, list[PlannedTrial]()
    for repeat in range(1, 1 + (4 if len(experiment.tasks) <= 5 else 2)):
        for task in experiment.tasks:
            name = f"pilot.{slugify(task.name)}.{repeat}.{slugify(arm)}"
            planned.append(PlannedTrial(name, task.name, arm, repeat, len(planned), derive_seed(seed, name)))
    return planned


def slugify(name: str) -> str:
    """Safe in a path, and different for different names even where letter case is ignored."""
    if re.fullmatch(r"[a-z0-9][a-z0-9+_-]{0,59}", name):
        return name
    return re.sub(r"[^a-z0-9+]+", "-", name.lower())[:40].strip("-") + "=" + digest(name.encode())[:8]
