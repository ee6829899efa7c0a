"""Gathers the tasks of a new experiment that do not come from a repository: its evals, or else one example."""

import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from fairtrial.config.skills import EVALS_FOLDER, SKILL_FILE
from fairtrial.core.errors import BadInput
from fairtrial.scaffold.compare.options import CompareOptions
from fairtrial.scaffold.compare.reading import find_given_path, find_own_evals, find_treatment_folder
from fairtrial.scaffold.compare.versions import Versions
from fairtrial.scaffold.evals import EvalContext, EvalSet, TaskFiles, read_evals
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.git import find_repository_root
from fairtrial.trees.tree import Tree, TreeEntry

EXAMPLE_TASK_NAME = "example"
EXAMPLE_TASK = {
    "instruction.md": b"""\
Write a commit message for this change: the login form now refuses an empty password,
because an empty one crashed the session store.
""",
    "task.toml": b"""\
# An example to rewrite. instruction.md is the prompt, and any files that it needs go in repo/.
# Each check is one pass-or-fail statement about a trial, and the score is the share that pass.
# Check what a good answer does, not whether it repeats the words of your instructions.

[checks.names-the-change]
reply = '(?i)empty password'  # a regular expression, searched for in the agent's last message

[checks.says-why]
judge = "The commit message says why the change was made."  # a sentence, which a model judges

# A check can also look at:
#   added = 'REGEX'   a line that the agent added       changed = "GLOB"  a file that it changed
#   commit = 'REGEX'  each of its commit messages       ran = "GLOB"      a shell command that it ran
#   skill = "NAME"    a skill that it used              tool = "GLOB"     a tool that it used
#   command = "..."   whether this command passes on its work
# With expect = false, a check passes when the statement is not true.
""",
}


def locate_evals(given: Path | None, treatments: Sequence[Path], repo: Path | None) -> list[Path]:
    """Return the evals to read: those named or, with no repository to mine, the first treatment's that has its own."""
    if given is not None:
        if (named := find_given_path(given, repo)) is None:
            raise BadInput(f"--evals: there is no {given}. Name an eval file, or a folder of them.")
        return [named]
    if repo:
        return []
    folders = filter(None, map(find_treatment_folder, treatments))
    return next(filter(None, map(find_own_evals, folders)), [])


def describe_evals_nearby(treatment: Path) -> Iterator[str]:
    """Yield a note if the treatment's repository keeps evals in a folder above it, as many do for their one skill."""
    top = find_repository_root(treatment.parent) or treatment.parent
    places = (folder / EVALS_FOLDER for folder in treatment.parents if folder.is_relative_to(top))
    if found := next(filter(Path.is_dir, places), None):
        option = f"--evals {shlex.quote(os.path.relpath(found))}"
        yield f"There are evals near it. If they are its own, give the command again with {option} and a new folder."


def list_answer_paths(evals: list[Path]) -> list[Path]:
    """Return the paths among `evals` to keep out of the arms. A folder of skills holds evals, and is not one."""
    return [path.resolve() for path in evals if not ((path / SKILL_FILE).exists() or any(path.glob(f"*/{SKILL_FILE}")))]


def choose_tasks(paths: list[Path], versions: Versions, options: CompareOptions) -> EvalSet:
    """Return the tasks of the evals at `paths` or, if nothing else gives a task, the example."""
    evals = read_evals(paths, _build_context(paths, versions, options)) if paths else EvalSet({})
    if options.evals and not (evals.tasks or evals.trigger_tasks):
        raise BadInput("\n".join([f"--evals: {options.evals} gives no task.", *evals.notes]))
    if options.repo and evals.only_triggers:  # a trigger set is never mixed with tasks that grade the work
        return replace(evals, tasks={}, trigger_tasks=evals.tasks, only_triggers=False, needs_transcript=False)
    if not (options.repo or evals.tasks):
        return replace(evals, tasks={EXAMPLE_TASK_NAME: EXAMPLE_TASK}, needs_judge=True, only_triggers=False)
    return evals


def _build_context(paths: list[Path], versions: Versions, options: CompareOptions) -> EvalContext:
    """Describe the treatment that the evals are for: the variant that holds them, or else the first."""
    variants = list(versions.variants.values())
    if not variants:
        return EvalContext()
    holders = (each for each in variants if any(map(paths[0].resolve().is_relative_to, each.origins)))
    owner = next(holders, variants[0])
    plugin = owner.origins[0] if owner.kind == "plugin" else None
    return EvalContext(owner.skills, plugin, in_every_arm=versions.old is not None or options.ablate)


def is_example(evals: EvalSet) -> bool:
    """Return whether the only task is the example."""
    return evals.tasks == {EXAMPLE_TASK_NAME: EXAMPLE_TASK}


def store_task_files(files: TaskFiles, blobs: BlobStore) -> Tree:
    """Store a task's files as a tree, with its scripts executable."""
    return {path: TreeEntry("exec" if data[:2] == b"#!" else "file", blobs.put(data)) for path, data in files.items()}
