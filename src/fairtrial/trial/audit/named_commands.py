"""Lists the commands that each arm's instruction files, rules and skills would lead its agent to run.

A command counts if the agent is told to run it, or is offered it for tests, lint, formatting, types or a build. In a
skill, any offered command counts. Commands that are forbidden, or are for set-up, releases, docs or servers, do not.
"""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from fairtrial.config.differences import build_starting_trees
from fairtrial.config.guidance_commands import GuidanceCommand
from fairtrial.config.guidance_rules import read_rules
from fairtrial.config.skills import SKILL_FILE
from fairtrial.core.globs import matching_paths
from fairtrial.model.experiment import Arm, Experiment, Task
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import load_tree
from fairtrial.trial.audit.guidance import INSTRUCTION_FILE_GLOBS, ArmGuidance, guidance_by_arm

_MAX_COMMANDS = 500  # of one arm


@dataclass(frozen=True)
class NamedCommands:
    """The commands that one arm's treatment names on one task."""

    task: Task
    arm: Arm
    start: str  # the stored starting tree
    paths: frozenset[str]  # of that tree, and of the arm's skills and plugins
    commands: tuple[tuple[str, GuidanceCommand], ...]  # each with the file that names it, as a message puts it


def list_named_commands(experiment: Experiment, blobs: BlobStore) -> list[NamedCommands]:
    """Return the commands of each arm that has any, task by task. A task's file that all arms get is not read."""
    if not (experiment.ablation or any(arm.files or arm.remove or arm.installed_trees for arm in experiment.arms)):
        return []
    found, starts = [], build_starting_trees(experiment, blobs)
    read_commands = cache(_read_commands)
    for task in experiment.tasks:
        arms = list(guidance_by_arm(experiment, task, starts[task.name], blobs).values())
        for own in arms[:1] if experiment.ablation else arms:
            texts = list(_list_texts(own, [other for other in arms if other is not own], experiment))
            named = [(file, command) for file, text, is_skill in texts for command in read_commands(text, is_skill)]
            if named:
                shipped = (path for folder in own.arm.installed_trees for path in load_tree(folder, blobs))
                paths, start = frozenset([*own.tree, *shipped]), starts[task.name][own.arm.name]
                found.append(NamedCommands(task, own.arm, start, paths, tuple(named[:_MAX_COMMANDS])))
    return found


def _list_texts(
    own: ArmGuidance, others: Sequence[ArmGuidance], experiment: Experiment
) -> Iterator[tuple[str, str, bool]]:
    """Yield each text of an arm's treatment: what a message calls it, the text, and whether it is a skill."""
    ablation = experiment.ablation
    owner = "" if ablation else f" of the arm '{own.arm.name}'"
    paths = sorted(own.added_paths.union(own.paths_differing_from(others)))
    skills = own.tree_skills(paths) | own.installed_skills | own.plugin_texts
    if ablation:
        yield ablation.file, ablation.read_text(own.blobs), posixpath.basename(ablation.file) == SKILL_FILE
        paths = [path for path in paths if path not in ablation.paths]
        skills.pop(ablation.skill or "", None)
    for path in sorted(
        {*matching_paths(INSTRUCTION_FILE_GLOBS, paths), *own.loaded_instruction_files.intersection(paths)}
    ):
        yield f"the {path}{owner}", own.read_text(path), False
    yield from ((f"the skill {name}{owner}", text, True) for name, text in skills.items())


def _read_commands(text: str, is_skill: bool) -> list[GuidanceCommand]:
    """Return the commands that an agent is told to run, and those on offer that it is likely to take up."""
    # A skill is loaded for the work that it describes, so each of its commands is there to be used.
    commands = (command for rule in read_rules(text) for command in rule.commands if command.use != "forbidden")
    return [each for each in commands if each.use == "required" or each.is_routine or (is_skill and not each.is_aside)]
