"""Warns, before any spend and on every task, of treatments that are unlikely to arrive as the design says.

These are forecasts from the files. The rehearsal then checks one task against the requests, and each trial its own.

Only `freeze`, and not `plan`, can see into a Harbor task's image.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from fairtrial.config.ablation import LineReader, is_document, list_long_lines, make_line_reader
from fairtrial.config.differences import apply_arm_files, build_starting_trees, lay_ablated_file
from fairtrial.config.instruction_files import scope_of_rule
from fairtrial.config.skills import EVALS_FOLDER, SKILL_FILE, skill_name, without_evals
from fairtrial.core.front_matter import front_matter_value, split_front_matter
from fairtrial.core.globs import matching_paths
from fairtrial.core.text import has_utf16_mark, join_names
from fairtrial.core.values import StoredFinding
from fairtrial.model.experiment import Ablation, Arm, Experiment, Task
from fairtrial.trees import tree
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import read_tree_text
from fairtrial.trial.audit.guidance import ArmGuidance, guidance_by_arm, normalized_lines
from fairtrial.trial.audit.plugins import plugin_warnings

# Only documents and folders named like `_shared`, since a skill's examples of code are full of other relative paths.
_OUTSIDE_PATH = re.compile(r"(?<![\w./-])(?:\.\./){1,9}(?:_[A-Za-z][\w./-]{0,200}\w|\w[\w./-]{0,200}\.md\b)")

_Warning = tuple[str, str, str]  # a finding's code, what is wrong, and the remedy


def treatment_warnings(experiment: Experiment, blobs: BlobStore) -> Iterator[StoredFinding]:
    """Yield a warning for each way in which a treatment may fail to arrive, with the tasks on which it holds."""
    if not (experiment.ablation or any(phase.agent for arm in experiment.arms for phase in arm.phases)):
        return
    for problem in dict.fromkeys(found for arm in experiment.arms for found in _skill_problems(arm, blobs)):
        yield StoredFinding(code="broken-skill", message=problem)
    yield from {found.message: found for arm in experiment.arms for found in plugin_warnings(arm, blobs)}.values()
    tasks: dict[_Warning, list[str]] = defaultdict(list)
    starts, read_lines = build_starting_trees(experiment, blobs), make_line_reader(blobs)
    for task in experiment.tasks:
        arms = list(guidance_by_arm(experiment, task, starts[task.name], blobs).values())
        if experiment.ablation:
            for warning in dict.fromkeys(_ablation_warnings(experiment.ablation, task, arms[0], read_lines)):
                tasks[warning].append(task.name)
            continue
        for own in (guidance for guidance in arms if guidance.agents):
            others = [other for other in arms if other is not own]
            checks = (
                _unread_instruction_warnings,
                _unmatched_rule_warnings,
                _displaced_instruction_warnings,
                _skill_in_tree_warnings,
            )
            for warning in dict.fromkeys(found for check in checks for found in check(own, others)):
                tasks[warning].append(task.name)
    for (code, problem, remedy), names in tasks.items():
        where = "every task" if len(names) == len(experiment.tasks) else join_names(names, 10)
        yield StoredFinding(code=code, message=f"On {where}, {problem}. {remedy}.")


def _skill_problems(arm: Arm, blobs: BlobStore) -> Iterator[str]:
    folders = {name: tree.load_tree(folder, blobs) for name, folder in arm.skills.items()}
    installed = {f"{name}/{path}" for name, files in folders.items() for path in without_evals(files)}
    installed |= tree.implied_folders(installed)
    for name, files in folders.items():
        if SKILL_FILE not in files:
            continue
        text = read_tree_text(files, SKILL_FILE, blobs)
        start = f"The {SKILL_FILE} of the skill {name}"
        if has_utf16_mark(blobs.read(files[SKILL_FILE].blob)):
            yield f"{start} is UTF-16, from which most agents cannot read its description. Save it as UTF-8."
        elif not text.strip():
            yield f"{start} is empty, so there is nothing to test. Write it."
        elif text.lstrip().startswith("---") and not text.startswith("---"):
            yield f"{start} has space before its first `---`, so agents do not see its description. Delete the space."
        paths = dict.fromkeys(_OUTSIDE_PATH.findall(text))
        if absent := [path for path in paths if posixpath.normpath(f"{name}/{path}") not in installed]:
            yield (
                f"{start} refers to {join_names(absent)}, which the agent will not find there. "
                "Name the folder that holds both in `skills`, or move that file into the skill."
            )


def _ablation_warnings(
    ablation: Ablation, task: Task, start: ArmGuidance, read_lines: LineReader
) -> Iterator[_Warning]:
    """Find where an ablated file will not be loaded, replaces other instructions, or is repeated in the tree."""
    blobs, text = start.blobs, ablation.read_text(start.blobs)
    whole = lay_ablated_file(start.tree, ablation.paths, text, blobs)
    own = replace(start, arm=start.arm.replace(name="the ablation"), tree=whole, ablated_paths=ablation.paths)
    without = replace(start, tree=tree.apply_changes(start.tree, dict.fromkeys(ablation.paths)))
    yield from _unread_instruction_warnings(own, [without])
    yield from _displaced_instruction_warnings(own, [replace(without, arm=start.arm.replace(name="the task"))])
    name, before = (
        posixpath.basename(ablation.file),
        apply_arm_files(tree.load_tree(task.repo, blobs), start.arm, blobs),
    )
    known = list_long_lines(text) | list_long_lines(read_tree_text(before, name, blobs))
    for path in ablation.paths:
        lines = list_long_lines(read_tree_text(before, path, blobs))
        if 2 * len(lines - known) > len(lines) and not any(name in line for line in lines):
            problem = f"{ablation.file} takes the place of the task's own {path}, which says other things"
            remedy = f'Add its text to {ablation.file}, or set remove = ["/{path}"] under [defaults] if that is meant'
            yield "displaced-instructions", problem, remedy
    if ablation.skill and ablation.skill not in start.prompts:
        front = split_front_matter(start.installed_skills[ablation.skill])[0]
        if front_matter_value(front, "disable-model-invocation").lower() == "true":
            problem = f"the skill {ablation.skill} has disable-model-invocation, so no section may reach the model"
            yield "unread-instructions", problem, "Delete that line, or call the skill in the prompt"
    files = dict(without.tree)
    for skill, folder in start.arm.skills.items():
        installed = without_evals(tree.load_tree(folder, blobs)).items()
        files |= {
            f"the skill {skill}'s {path}": e for path, e in installed if (skill, path) != (ablation.skill, SKILL_FILE)
        }
    if repeats := _find_repeated_sections(ablation, files, blobs, read_lines):
        sections = join_names([f'"{name}"' for name in dict.fromkeys(n for names in repeats.values() for n in names)])
        problem = f"a trial that lacks {sections} can still read that text in {join_names(list(repeats))}"
        yield "sections-in-tree", problem, "Delete it there, or take such a file out with `remove` under [defaults]"


def _find_repeated_sections(
    ablation: Ablation, files: tree.Tree, blobs: BlobStore, read_lines: LineReader
) -> Mapping[str, list[str]]:
    """Return the documents that hold most of the lines of some sections, with the names of those sections."""
    parts = zip(ablation.sections, ablation.read_parts(blobs)[1], strict=True)
    # Any two documents may share a heading.
    wanted = {section.name: {line for line in list_long_lines(part) if line[0] != "#"} for section, part in parts}
    found = {}
    for path in sorted(filter(is_document, files)):
        held = read_lines(files[path])
        if names := [name for name, lines in wanted.items() if 2 * len(lines & held) > len(lines)]:
            found[path] = names
    return found


def _unread_instruction_warnings(own: ArmGuidance, others: list[ArmGuidance]) -> Iterator[_Warning]:
    for file in own.expected_instructions(others):
        agent = own.agents[file.agents[0]]
        start = f"{agent.name} is not expected to load the {file.path} of {own.arm.name}"
        if file.imported_by:
            problem = f"the {file.imported_by} of {own.arm.name} imports {file.path}, which is not in the tree"
            yield "unread-instructions", problem, f"Put it in the arm's `files`, or its text in {file.imported_by}"
        elif file.hidden_by:
            remedy = f'Set remove = ["/{file.hidden_by}"] under [defaults], or put the text in {file.hidden_by}'
            yield "unread-instructions", f"{start}, because the tree has {file.hidden_by}", remedy
        elif file.unexpected and agent.instruction_files:
            yield "unread-instructions", start, f"Name it {agent.instruction_files[0].lstrip('/')}"


def _unmatched_rule_warnings(own: ArmGuidance, others: list[ArmGuidance]) -> Iterator[_Warning]:
    """Find a rule under test that is loaded only for certain paths, when the tree has none of them."""
    for path in sorted(own.added_paths & own.loaded_instruction_files & set(own.paths_differing_from(others))):
        if not (path.startswith(".claude/rules/") and (scope := scope_of_rule(own.read_text(path)))):
            continue
        # A choice in braces becomes a wildcard, which can only make the warning rarer.
        globs = re.findall(r"[^\s,\"']+", re.sub(r"\{[^{}]*\}", "*", scope.strip("[]")))
        with suppress(ValueError, re.error):
            if not matching_paths(globs, own.tree):
                problem = f"the {path} of {own.arm.name} loads only for its `paths`, which match no file in the tree"
                yield "unread-instructions", problem, "Use tasks that work on such files, or remove `paths`"


def _displaced_instruction_warnings(own: ArmGuidance, others: list[ArmGuidance]) -> Iterator[_Warning]:
    """Find a task's own instruction file that one arm's file hides, so that the arms differ in two ways."""
    for other in filter(own.has_same_agents, others):
        for path, hider in (pair for files in own.instruction_files_by_agent.values() for pair in files.items()):
            lost = other.loaded_instruction_files - own.loaded_instruction_files
            if not (hider and path in lost and other.tree[path] == own.tree[path]) or own.mentions_path(path):
                continue
            if not set(normalized_lines(own.read_text(path))) <= set(normalized_lines(own.read_text(hider))):
                yield (
                    "displaced-instructions",
                    f"the {hider} of {own.arm.name} hides {path}, which {other.arm.name} loads, "
                    "so the arms differ in both files",
                    f'Set remove = ["/{path}"] under [defaults], or add its text to {hider}',
                )


def _skill_in_tree_warnings(own: ArmGuidance, others: list[ArmGuidance]) -> Iterator[_Warning]:
    """Find copies of a tested skill, and of its evals/, in this arm's starting tree."""
    folders = [posixpath.dirname(path) for path in own.tree if path.endswith(f"/{SKILL_FILE}")]
    for folder in folders:
        path, remove = f"{folder}/{SKILL_FILE}", f'Set remove = ["/{folder}"] under [defaults]'
        name = skill_name(own.read_text(path), posixpath.basename(folder))
        if path in own.added_paths:
            evals = f"{folder}/{EVALS_FOLDER}/"
            if any(inner.startswith(evals) for inner in own.tree):
                problem = f"the `files` of {own.arm.name} hold {evals}, where the agent can read the answers"
                yield "skill-in-tree", problem, "Give the skill with `skills`, which leaves that folder out"
            continue
        sharing = [other for other in others if other.tree.get(path) == own.tree[path]]
        for other in filter(own.has_same_agents, sharing):
            theirs = other.arm.skills.get(name)
            has_copy = any(given.endswith(f"/{name}/{SKILL_FILE}") for given in other.added_paths - own.added_paths)
            in_plugin = any(name in plugin.skills for plugin in other.arm.plugins if plugin not in own.arm.plugins)
            if has_copy or in_plugin or theirs not in (None, own.arm.skills.get(name)):
                problem = f"the tree holds a copy of the skill {name}, which is under test, in {folder}"
                yield "skill-in-tree", problem, remove
