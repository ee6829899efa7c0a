"""Gathers the tasks of a new experiment that do not come from a repository: its evals, or else one example."""

import math
from dataclasses import replace
from pathlib import Path

from fairtrial.config.skills import SKILL_FILE
from fairtrial.core.errors import BadInput
from fairtrial.scaffold.evals import EvalContext, EvalSet, TaskFiles, find_eval_paths, read_evals
from fairtrial.scaffold.reading import find_given_path, find_treatment_folder
from fairtrial.scaffold.treatment import Treatment
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import Tree, TreeEntry

_USUAL_TRIALS = 60  # what most authors can afford


def locate_evals(given: Path | None, treatment: Path, repo: Path | None) -> tuple[list[Path], list[Path]]:
    """Return the evals to read, and all the paths that hold evals and must therefore stay out of the arms."""
    folder = find_treatment_folder(treatment)
    own = find_eval_paths(folder) if folder else []
    if given is None:
        return [] if repo else own, [path.resolve() for path in own]
    if (named := find_given_path(given, repo)) is None:
        raise BadInput(f"--evals: there is no {given}. Name an eval file, or a folder of them.")
    holds_skills = named.is_dir() and any(any(named.glob(depth + SKILL_FILE)) for depth in ("", "*/"))
    return [named], [path.resolve() for path in (*own, *(() if holds_skills else (named,)))]


def read_eval_tasks(paths: list[Path], treatment: Treatment, *, is_named: bool, in_every_arm: bool) -> EvalSet:
    """Read the evals at `paths`. Raise BadInput if they give no task, and `is_named` says that the user named them."""
    if not paths:
        return EvalSet({})
    plugin = treatment.origins[0] if treatment.kind == "plugin" else None
    evals = read_evals(paths, EvalContext(treatment.skills, plugin, in_every_arm))
    if is_named and not (evals.tasks or evals.trigger_tasks):
        raise BadInput("\n".join([f"--evals: {paths[0]} gives no task.", *evals.notes]))
    return evals


def set_triggers_apart(evals: EvalSet) -> EvalSet:
    """Move a trigger set out of `tasks`, so that it is not mixed with tasks that grade the work."""
    if not evals.only_triggers:
        return evals
    return replace(evals, tasks={}, trigger_tasks=evals.tasks, only_triggers=False, needs_transcript=False)


def choose_repeats(tasks: int, arms: int, suggested: int | None = None) -> int:
    """Return the repeats that give about the usual number of trials. Two is the fewest that measure a task's noise."""
    # A sham is a further comparison, so it takes no trials from the other two arms.
    return max(math.ceil(_USUAL_TRIALS / (tasks * min(arms, 2))), suggested or 0, 2)


def store_task_files(files: TaskFiles, blobs: BlobStore) -> Tree:
    """Store a task's files as a tree, with its scripts executable."""
    return {path: TreeEntry("exec" if data[:2] == b"#!" else "file", blobs.put(data)) for path, data in files.items()}
