"""Warns, before any spend and on every task, of treatments that are unlikely to arrive as the design says.

These are forecasts from the files. The rehearsal then checks one task against the requests, and each trial its own.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator

from fairtrial.core.text import has_utf16_mark, listed
from fairtrial.core.values import Finding
from fairtrial.design.model import Arm, Experiment
from fairtrial.design.skills import EVALS, SKILL, skill_name, without_evals
from fairtrial.design.starts import starting_trees
from fairtrial.trees import tree as trees
from fairtrial.trees.blobs import Blobs
from fairtrial.trial.audit.guidance import Guidance, guidance_of, text_in
from fairtrial.trial.audit.phrases import lines_of

# Only documents and `_shared` folders, since a skill's examples of code are full of other relative paths.
_OUTSIDE_PATH = re.compile(r"(?<![\w./-])(?:\.\./){1,9}(?:_[A-Za-z][\w./-]{0,200}\w|\w[\w./-]{0,200}\.md\b)")

Doubt = tuple[str, str, str]  # a finding's code, what is wrong, and the remedy


def treatment_warnings(experiment: Experiment, blobs: Blobs) -> Iterator[Finding]:
    """Yield one warning for each doubt, with the tasks on which it holds."""
    if not any(phase.agent for arm in experiment.arms for phase in arm.phases):
        return
    for problem in dict.fromkeys(found for arm in experiment.arms for found in _skill_problems(arm, blobs)):
        yield Finding(code="broken-skill", message=problem)
    tasks: dict[Doubt, list[str]] = defaultdict(list)
    starts = starting_trees(experiment, blobs)
    for task in experiment.tasks:
        arms = list(guidance_of(experiment, task, starts[task.name], blobs).values())
        for own in (guidance for guidance in arms if guidance.agents):
            others = [other for other in arms if other is not own]
            for doubt in dict.fromkeys([*_unread(own, others), *_displaced(own, others), *_in_tree(own, others)]):
                tasks[doubt].append(task.name)
    for (code, problem, remedy), names in tasks.items():
        where = "every task" if len(names) == len(experiment.tasks) else listed(names, 10)
        yield Finding(code=code, message=f"On {where}, {problem}. {remedy}.")


def _skill_problems(arm: Arm, blobs: Blobs) -> Iterator[str]:
    folders = {name: trees.load(folder, blobs) for name, folder in arm.skills.items()}
    installed = {f"{name}/{path}" for name, files in folders.items() for path in without_evals(files)}
    installed |= trees.folders(installed)
    for name, files in folders.items():
        if SKILL not in files:
            continue
        text = text_in(files, SKILL, blobs)
        start = f"The {SKILL} of the skill {name}"
        if has_utf16_mark(blobs.read(files[SKILL].blob)):
            yield f"{start} is UTF-16, from which most agents cannot read its description. Save it as UTF-8."
        elif not text.strip():
            yield f"{start} is empty, so there is nothing to test. Write it."
        elif text.lstrip().startswith("---") and not text.startswith("---"):
            yield f"{start} has space before its first `---`, so agents do not see its description. Delete the space."
        paths = dict.fromkeys(_OUTSIDE_PATH.findall(text))
        if absent := [path for path in paths if posixpath.normpath(f"{name}/{path}") not in installed]:
            yield (
                f"{start} refers to {listed(absent)}, which the agent will not find there. "
                "Name the folder that holds both in `skills`, or move that file into the skill."
            )


def _unread(own: Guidance, others: list[Guidance]) -> Iterator[Doubt]:
    for file in own.instructions(others):
        agent = own.agents[file.agents[0]]
        start = f"{agent.name} is not expected to load the {file.path} of {own.arm.name}"
        if file.hidden_by:
            remedy = f'Set remove = ["/{file.hidden_by}"] under [defaults], or put the text in {file.hidden_by}'
            yield "unread-instructions", f"{start}, because the tree has {file.hidden_by}", remedy
        elif file.unexpected and agent.instruction_files:
            yield "unread-instructions", start, f"Name it {agent.instruction_files[0].lstrip('/')}"


def _displaced(own: Guidance, others: list[Guidance]) -> Iterator[Doubt]:
    """Find a task's own instruction file that one arm's file hides, so that the arms differ in two ways."""
    for other in filter(own.has_agents_of, others):
        for path, hider in (pair for files in own.expected.values() for pair in files.items()):
            is_lost = path in other.loaded - own.loaded and other.tree[path] == own.tree[path]
            if not (hider and is_lost) or own.points_to(path):
                continue
            if not set(lines_of(own.text(path))) <= set(lines_of(own.text(hider))):
                yield (
                    "displaced-instructions",
                    f"the {hider} of {own.arm.name} hides {path}, which {other.arm.name} loads, "
                    "so the arms differ in both files",
                    f'Set remove = ["/{path}"] under [defaults], or add its text to {hider}',
                )


def _in_tree(own: Guidance, others: list[Guidance]) -> Iterator[Doubt]:
    """Find copies of a tested skill, and of its evals/, in this arm's starting tree."""
    folders = [posixpath.dirname(path) for path in own.tree if path.endswith(f"/{SKILL}")]
    for folder in folders:
        path, remove = f"{folder}/{SKILL}", f'Set remove = ["/{folder}"] under [defaults]'
        name = skill_name(own.text(path), posixpath.basename(folder))
        if path in own.given:
            if any(inner.startswith(f"{folder}/{EVALS}/") for inner in own.tree):
                problem = f"the `files` of {own.arm.name} hold {folder}/{EVALS}/, where the agent can read the answers"
                yield "skill-in-tree", problem, "Give the skill with `skills`, which leaves that folder out"
            continue
        sharing = [other for other in others if other.tree.get(path) == own.tree[path]]
        for other in filter(own.has_agents_of, sharing):
            theirs = other.arm.skills.get(name)
            has_copy = any(given.endswith(f"/{name}/{SKILL}") for given in other.given - own.given)
            if has_copy or theirs not in (None, own.arm.skills.get(name)):
                problem = f"the tree holds a copy of the skill {name}, which is under test, in {folder}"
                yield "skill-in-tree", problem, remove
