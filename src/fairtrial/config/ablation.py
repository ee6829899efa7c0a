"""Resolves [ablation]: the file, where the agent gets it, and the copies of it that no trial may hold."""

import os
import posixpath
from collections.abc import Callable, Iterator
from functools import cache

from fairtrial.agents.registry import AGENTS
from fairtrial.config.differences import apply_arm_files
from fairtrial.config.inputs import InputReader
from fairtrial.config.schema import ExperimentFile
from fairtrial.config.sections import decode_ablated_file, split_sections
from fairtrial.config.skills import SKILL_FILE, read_skills, skill_name
from fairtrial.core import limits
from fairtrial.core.errors import BadInput
from fairtrial.core.text import decode_text_file
from fairtrial.model.experiment import Ablation, Arm, Experiment, Task
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import Tree, TreeEntry, load_changes, load_tree, parent_paths, read_tree_text, store_tree

LineReader = Callable[[TreeEntry], set[str]]

_WHERE = "experiment.toml: ablation.file"
_DOCUMENT_SUFFIXES = (".md", ".mdc", ".mdx", ".markdown", ".txt", ".rst", "rules", ".bak", ".orig", ".old", "~")
_MIN_LINE_LENGTH = 13  # a shorter line is in any document


def check_ablation_keys(file: ExperimentFile) -> None:
    """Raise BadInput for a key that has no meaning beside [ablation]."""
    design, decision = file.design, file.decision
    reasons = {
        "[arms]": (file.arms, "An ablation makes its own arms. Say what runs under [defaults]"),
        "[factors]": (file.factors, "Its sections are its factors. Say what runs under [defaults]"),
        "design.control": (design.control is not None, "Each section is compared with its own absence. Remove it"),
        "design.select": (design.select, "An ablation has no variants to choose from. Remove it"),
        "design.a_a": (design.a_a, "The two trials of a block always differ. Remove it"),
        "design.futility": (design.futility, "An ablation stops once every section is settled. Remove it"),
        "decision.guards": (decision.guards, "Sections are judged on one metric. Remove it"),
        "decision.asks": (decision.asks != "difference", "Each section may help or hurt. Remove it"),
    }
    for key, (is_set, reason) in reasons.items():
        if is_set:
            raise BadInput(f"experiment.toml has both [ablation] and {key}. {reason}.")


def resolve_ablation(written: str, arm: Arm, reader: InputReader) -> Ablation:
    """Read and split the file that `ablation.file` names, and decide where the agents of `arm` get it."""
    if written.startswith(("/", "~")) or "\0" in written:
        raise BadInput(f'{_WHERE} must be relative to the experiment\'s folder, as in "treatment/AGENTS.md".')
    path = reader.root / os.path.normpath(written)
    name = reader.relative_name(path)
    if not reader.exists(reader.root, name) or reader.is_folder(path):
        raise BadInput(f"{_WHERE}: there is no file {name}. Name an instruction file, or a skill's {SKILL_FILE}.")
    data = reader.read_file(path, limits.ABLATED_FILE_BYTES)
    text = decode_ablated_file(data, name)
    agents = [phase for phase in arm.phases if phase.agent]
    if agents and path.name != SKILL_FILE and path.name.lower() == SKILL_FILE.lower():
        raise BadInput(f"{_WHERE} is {name}, which agents do not take for a skill. Rename it {SKILL_FILE}.")
    skill = None
    if agents and path.name == SKILL_FILE:
        folder = posixpath.basename(posixpath.dirname(name))
        if folder in ("", ".."):
            raise BadInput(f"{_WHERE}: a skill needs a folder of its own. Move it to treatment/NAME/{SKILL_FILE}.")
        skill = skill_name(decode_text_file(data, name), folder)
    return Ablation(
        file=written,
        sections=split_sections(text, name),
        text=reader.blobs.put(text.encode()),
        paths=tuple(sorted(set(_list_paths_in_tree(path.name, arm, is_skill=skill is not None)))),
        skill=skill,
    )


def _list_paths_in_tree(name: str, arm: Arm, *, is_skill: bool) -> Iterator[str]:
    """Yield the name under which each phase reads the file. A command, which has no skills, reads it under its own."""
    has_agent = any(phase.agent for phase in arm.phases)
    for phase in arm.phases:
        if not phase.agent:
            if phase.has_model or not has_agent:
                yield name
        elif not is_skill:
            agent = AGENTS[phase.agent].get_underlying_agent(phase.args) if phase.agent in AGENTS else None
            read = agent.instruction_files if agent else ()
            is_native = agent and f"/{name}" in read and f"/{name}" not in agent.instruction_overrides
            yield name if is_native or not read else read[0].lstrip("/")


def add_ablated_skill(experiment: Experiment, reader: InputReader) -> Experiment:
    """Give both arms the skill whose SKILL.md is ablated, less any other copy of that file in its folder."""
    ablation = experiment.ablation
    if not (ablation and ablation.skill):
        return experiment
    folder = posixpath.dirname(os.path.normpath(ablation.file))
    files = load_tree(read_skills([folder], reader, _WHERE)[ablation.skill], reader.blobs)
    copies = _find_copies(files, ablation, [], make_line_reader(reader.blobs)) - {SKILL_FILE}
    stored = store_tree({path: entry for path, entry in files.items() if path not in copies}, reader.blobs)
    arms = tuple(arm.replace(skills=arm.skills | {ablation.skill: stored}) for arm in experiment.arms)
    return experiment.replace(arms=arms)


def note_copies_in_tasks(experiment: Experiment, blobs: BlobStore) -> Experiment:
    """Return the experiment with the list of what must leave each task's tree, lest it show a missing section."""
    if experiment.ablation is None:
        return experiment
    ablation, read_lines, copies = experiment.ablation, make_line_reader(blobs), {}
    for task in experiment.tasks:
        if found := _find_copies_in_task(ablation, experiment.arms[0], task, blobs, read_lines):
            copies[task.name] = tuple(sorted(found))
    return experiment.replace(ablation=ablation.replace(copies=copies))


def _find_copies_in_task(
    ablation: Ablation, arm: Arm, task: Task, blobs: BlobStore, read_lines: LineReader
) -> set[str]:
    """Return the task's own versions of the file, their copies, and the links that would be left leading nowhere."""
    tree = apply_arm_files(load_tree(task.repo, blobs), arm, blobs)
    links = {
        path: posixpath.normpath(posixpath.join(posixpath.dirname(path), os.fsdecode(blobs.read(entry.blob))))
        for path, entry in tree.items()
        if entry.kind == "link"
    }
    if ablation.skill:
        versions = set(_find_versions_of_skill(ablation.skill, tree, blobs))
    else:
        versions = {posixpath.basename(ablation.file)} & tree.keys()
    older = [list_long_lines(read_tree_text(tree, path, blobs)) for path in versions]
    # The task needs what its solutions change, and a build may need the README.
    needed = {path for reference in task.references for path in load_changes(reference.changes, blobs)}
    found = versions | (_find_copies(tree, ablation, older, read_lines) - needed)
    gone = {path for path in found if not _is_readme_or_contributing(path)} - set(ablation.paths)
    if ablation.skill:  # an agent would take what is left of the folder for the skill's own files
        folders = {posixpath.dirname(path) for path in versions} - {""}
        gone |= folders | {path for path in tree if not folders.isdisjoint(parent_paths(path))} - needed
    while dangling := {link for link, target in links.items() if target in gone} - gone - set(ablation.paths):
        gone |= dangling
    return gone & tree.keys()


def _find_versions_of_skill(name: str, tree: Tree, blobs: BlobStore) -> Iterator[str]:
    for path in tree:
        folder, _, base = path.rpartition("/")
        if base == SKILL_FILE and skill_name(read_tree_text(tree, path, blobs), posixpath.basename(folder)) == name:
            yield path


def _find_copies(tree: Tree, ablation: Ablation, older: list[set[str]], read_lines: LineReader) -> set[str]:
    """Return the copies of the file, and the documents that share most of their lines with it or an `older` version."""
    versions, found = [read_lines(TreeEntry("file", ablation.text)), *older], set()
    for path, entry in tree.items():
        if entry.blob == ablation.text:
            found.add(path)
        elif is_document(path):
            lines = read_lines(entry)
            if any(2 * len(lines & version) > max(len(lines), len(version)) for version in versions):
                found.add(path)
    return found


def make_line_reader(blobs: BlobStore) -> LineReader:
    """Return `list_long_lines` for stored files. It reads each once, since tasks from one repository share most."""
    return cache(lambda entry: list_long_lines(read_tree_text({"file": entry}, "file", blobs)))


def list_long_lines(text: str) -> set[str]:
    """Return the lines of a text by which a copy of it can be told."""
    return {line.strip() for line in text.removeprefix("\ufeff").splitlines() if len(line.strip()) >= _MIN_LINE_LENGTH}


def is_document(path: str) -> bool:
    """Return whether a file's name is that of prose, an agent's rules or a backup."""
    return path.lower().endswith(_DOCUMENT_SUFFIXES)


def _is_readme_or_contributing(path: str) -> bool:
    """Return whether `path` is a README or CONTRIBUTING file."""
    return posixpath.basename(path).upper().startswith(("README", "CONTRIBUTING"))
