"""Lists the planned trials of a run, a rehearsal or a pilot, in launch order. The seed alone fixes the order."""

import re
from collections.abc import Iterator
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
    halving: int | None = None  # of a selection trial, the halving that it is run for, counted from 1


def plan_trials(experiment: Experiment) -> list[PlannedTrial]:
    """List every trial of the experiment in launch order, block by block.

    With `design.select`, that is every trial that could be called for, whichever variants survive.
    """
    design = experiment.design
    tasks = shuffle_by_seed((task.name for task in experiment.tasks), design.seed, "tasks")
    arms = shuffle_by_seed((arm.name for arm in experiment.arms), design.seed, "arms")
    repeats = range(1, design.repeats + 1)
    if design.scope == "these-tasks":
        blocks = [(task, repeat) for repeat in repeats for task in shuffle_by_seed(tasks, design.seed, repeat)]
    else:
        blocks = [(task, repeat) for task in tasks for repeat in repeats]
    rank = {task: index for index, task in enumerate(tasks)}
    planned = list(_plan_selection_trials(experiment))
    for block, (task, repeat) in enumerate(blocks, planned[-1].block + 1 if planned else 0):
        # Arms take turns at each position, within a task and within a repeat, so none always warms a cache.
        turn = rank[task] + repeat
        order = arms[turn % len(arms) :] + arms[: turn % len(arms)]
        if design.select:  # only the control and one variant will run
            variants = list_variants(experiment)
            order = [design.control, *variants] if turn % 2 else [*variants, design.control]
        for arm in order:
            name = f"{slugify(task)}.{repeat}.{slugify(arm)}"
            sections = _draw_sections(experiment, task, repeat, arm)
            planned.append(PlannedTrial(name, task, arm, repeat, block, derive_seed(design.seed, name), sections))
    return planned


def list_variants(experiment: Experiment) -> list[str]:
    """List the arms that `design.select` chooses among. Without it, there are none."""
    design = experiment.design
    return [arm.name for arm in experiment.arms if arm.name != design.control] if design.select else []


def _count_survivors(variants: int) -> list[int]:
    if variants < 2:
        return []
    from fairtrial.stats.selection import count_survivors  # it loads NumPy

    return count_survivors(variants)


def _plan_selection_trials(experiment: Experiment) -> Iterator[PlannedTrial]:
    """Yield each variant's trials in each halving. Their repeats count on from one halving to the next."""
    design, variants, block = experiment.design, list_variants(experiment), 0
    for repeat in range(1, len(_count_survivors(len(variants))) * design.selection_repeats + 1):
        halving = (repeat - 1) // design.selection_repeats + 1
        for task in shuffle_by_seed((task.name for task in experiment.tasks), design.seed, "selection", repeat):
            # Taking turns would favour some of the survivors, whereas any part of a shuffle is a shuffle.
            for arm in shuffle_by_seed(variants, design.seed, "selection", repeat, task):
                name = f"selection.{slugify(task)}.{repeat}.{slugify(arm)}"
                yield PlannedTrial(name, task, arm, repeat, block, derive_seed(design.seed, name), halving=halving)
            block += 1


def count_selection_trials(experiment: Experiment, variants: int) -> int:
    """Return how many trials it takes to halve this many variants down to one."""
    return sum(_count_survivors(variants)) * experiment.design.selection_repeats * len(experiment.tasks)


def count_trials(experiment: Experiment) -> int:
    """Return how many trials an experiment runs if it does not stop early, with those of any selection."""
    arms = min(len(experiment.arms), 2) if experiment.design.select else len(experiment.arms)
    deciding = arms * len(experiment.tasks) * experiment.design.repeats
    return deciding + count_selection_trials(experiment, len(list_variants(experiment)))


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
