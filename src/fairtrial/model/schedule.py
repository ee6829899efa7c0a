"""Lists the planned trials of a run, a rehearsal or a pilot, in launch order. The seed alone fixes the order."""

import re
from typing import NamedTuple

from fairtrial.core.hashing import derive_seed, digest, shuffle_by_seed
from fairtrial.model.experiment import ABLATION_ARMS, Experiment


class PlannedTrial(NamedTuple):
    """One trial that the design calls for: an arm on a task in one repeat, with its ID, block and seed."""

    id: str
    task: str
    arm: str
    repeat: int
    block: int
    seed: int
    sections: tuple[int, ...] | None = None  # of an ablation, the positions of those that it has. None is all


def plan_trials(experiment: Experiment) -> list[PlannedTrial]:
    """List every trial of the experiment in launch order, block by block."""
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
        # Arms take turns at each position, within a task and within a repeat, so none always warms a cache.
        turn = (rank[task] + repeat) % len(arms)
        for arm in arms[turn:] + arms[:turn]:
            name = f"{slugify(task)}.{repeat}.{slugify(arm)}"
            sections = _draw_sections(experiment, task, repeat, arm)
            planned.append(PlannedTrial(name, task, arm, repeat, block, derive_seed(design.seed, name), sections))
    return planned


def _draw_sections(experiment: Experiment, task: str, repeat: int, arm: str) -> tuple[int, ...] | None:
    """Return the sections that one trial of an ablation has. A fair coin gives each to one of its block's two arms."""
    if experiment.ablation is None:
        return None
    positions = range(len(experiment.ablation.sections))
    coins = (derive_seed(experiment.design.seed, f"section {position} {repeat} {task}") % 2 for position in positions)
    return tuple(position for position, coin in enumerate(coins) if ABLATION_ARMS[coin] == arm)


def plan_rehearsal(experiment: Experiment) -> list[PlannedTrial]:
    """List the rehearsal's trials: one for each arm, on the first task."""
    task, seed = experiment.tasks[0].name, experiment.design.seed
    names = {arm.name: f"rehearsal.{slugify(arm.name)}" for arm in experiment.arms}
    return [PlannedTrial(name, task, arm, 0, -1, derive_seed(seed, name)) for arm, name in names.items()]


def plan_pilot(experiment: Experiment) -> list[PlannedTrial]:
    """List the pilot's trials: four of the control on each task, or two if there are more than five tasks."""
    arm, seed, planned = experiment.design.control, experiment.design.seed, list[PlannedTrial]()
    for repeat in range(1, 1 + (4 if len(experiment.tasks) <= 5 else 2)):
        for task in experiment.tasks:
            name = f"pilot.{slugify(task.name)}.{repeat}.{slugify(arm)}"
            planned.append(PlannedTrial(name, task.name, arm, repeat, len(planned), derive_seed(seed, name)))
    return planned


def slugify(name: str) -> str:
    """Return a form of `name` that is safe in a path, and unique even where letter case is ignored."""
    if re.fullmatch(r"[a-z0-9][a-z0-9+_-]{0,59}", name):
        return name
    return re.sub(r"[^a-z0-9+]+", "-", name.lower())[:40].strip("-") + "=" + digest(name.encode())[:8]
