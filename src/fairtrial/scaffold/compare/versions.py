"""Reads the one or two versions of the treatment that `init` compares, in the form that the chosen agent takes."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fairtrial.agents.base import Agent
from fairtrial.config.skills import SKILL_FILE
from fairtrial.core.disk import scratch_folder
from fairtrial.core.errors import BadInput
from fairtrial.core.text import join_names
from fairtrial.scaffold.compare.agent_and_judge import choose_agent
from fairtrial.scaffold.compare.options import CompareOptions
from fairtrial.scaffold.compare.reading import TreatmentReader, find_given_path
from fairtrial.scaffold.compare.sham import require_sham_possible
from fairtrial.scaffold.compare.treatment import Treatment
from fairtrial.scaffold.compare.writing import DEFAULT_FOLDER
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.checkout import checkout_tree
from fairtrial.trees.git import GitFailed, find_repository_root, read_commit_tree, run_git
from fairtrial.trees.tree import Tree, TreeEntry


@dataclass(frozen=True)
class Versions:
    """The treatment, the old version that `--against` names if any, and the agent that gets them."""

    agent: Agent
    new: Treatment
    old: Treatment | None

    @property
    def notes(self) -> list[str]:
        """The notes on both versions, each once."""
        of_old = [note for note in self.old.notes if note not in self.new.notes] if self.old else []
        return [*self.new.notes, *(f"Old version: {note}" for note in of_old)]

    def __iter__(self) -> Iterator[Treatment]:
        return iter([self.new, self.old] if self.old else [self.new])

    def describe(self) -> str:
        """Return what is compared, as in "codex with and without AGENTS.md"."""
        return f"{self.agent.name} with {'two versions of' if self.old else 'and without'} {self.new.label}"

    def place_experiment(self, folder: Path, *, may_be_inside: bool) -> tuple[Path, list[str]]:
        """Return the experiment's folder, with a note if that is inside a skill or a plugin, as `--compare .` puts it.

        Raise BadInput for a folder inside the treatment where it may not be, or where an agent would load it as rules.
        """
        for treatment in self:
            for origin in filter(folder.resolve().is_relative_to, treatment.origins):
                if treatment.is_guidance or not may_be_inside:
                    beside = os.path.relpath(origin.with_name(f"{origin.name}-experiment"))
                    raise BadInput(f"{folder} is inside {treatment.label}. Name a folder outside it, such as {beside}.")
                folder = folder / DEFAULT_FOLDER if folder.resolve() == origin else folder
                return folder, [f"{folder} is inside {treatment.label}. No arm gets it, but leave it out of a release."]
        return folder, []


def read_versions(path: Path, options: CompareOptions, reader: TreatmentReader) -> Versions:
    """Read the treatment at `path` and any old version, and choose the agent. Raise BadInput if they cannot differ."""
    new = reader.read(path)
    if new.kind == "plugin" and _must_take_as_skills(new, options):
        reader, lost = replace(reader, skills_only=True), f", and not its {join_names(new.other_parts)}"
        new = reader.read(path).with_note(
            f"Only the skills of {new.label} are tested{lost if new.other_parts else ''}."
        )
    agent = _choose_agent_for(new, options)
    if options.against is None:
        return Versions(agent, new.adapt_to(agent), None)
    old = _read_old_version(options.against, path, options.repo_path, reader)
    if old.kind != new.kind and not (old.is_guidance and new.is_guidance):
        hint = f" An old {SKILL_FILE} needs that name, and a folder of its own." if new.kind == "skills" else ""
        raise BadInput(f"--against names {old.label}, which is no version of {new.label}. Name two of one kind.{hint}")
    new, old = new.adapt_to(agent), old.adapt_to(agent)
    if _is_same_content(new.inlined or new.files, old.inlined or old.files, reader.blobs):
        raise BadInput(
            f"--against: {options.against} and {options.treatment} give the agent the same files, so there is nothing "
            "to compare. Name an older version, or leave out --against to compare it with nothing."
        )
    return Versions(agent, new, old)


def _is_same_content(one: Tree, other: Tree, blobs: BlobStore) -> bool:
    """Return whether two trees differ at most in line endings, which git may have converted in the working copy."""

    def read(entry: TreeEntry) -> tuple[str, bytes]:
        return entry.kind, blobs.read(entry.blob).replace(b"\r\n", b"\n")

    if one.keys() != other.keys():
        return False
    return all(entry == other[path] or read(entry) == read(other[path]) for path, entry in one.items())


def _must_take_as_skills(plugin: Treatment, options: CompareOptions) -> bool:
    """Return whether to test a plugin as a folder of skills, since the user's agent or --sham cannot take it whole."""
    # A plugin of skills alone loses nothing by it. --from-repo has always taken any plugin as its skills.
    if not plugin.skills or (plugin.other_parts and not options.repo):
        return False
    try:
        agent = _choose_agent_for(replace(plugin, kind="skills"), options)
    except BadInput:
        return False
    return options.sham or not agent.supports_plugins


def _choose_agent_for(treatment: Treatment, options: CompareOptions) -> Agent:
    if options.sham:
        require_sham_possible(treatment)
    rate, may_install = treatment.rate_suitability, options.repo is None
    try:
        return choose_agent(
            options.agent, options.model, treatment.label, rate, base_url=options.base_url, may_install=may_install
        )
    except BadInput as error:
        if treatment.kind == "plugin" and treatment.skills and (options.agent or options.model):
            raise BadInput(f"{error} To test only its skills, on any agent, give their folder to --compare.") from None
        raise


def _read_old_version(against: str, new: Path, repo: Path | None, reader: TreatmentReader) -> Treatment:
    """Read the treatment at the path `against` or, if there is none, the one at `new` as of that git revision."""
    reader = replace(reader, flag="--against")
    if old := find_given_path(Path(against), repo):
        return replace(reader, hidden=[*reader.hidden, *_move_paths(reader.hidden, new, old)]).read(old)
    repository, inner = _locate_in_repository(new)
    if repository is None:
        raise BadInput(f"--against: there is no path {against}, and {new} is in no git repository. Fix the path.")
    try:
        commit = run_git(repository, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{against}^{{commit}}")
    except GitFailed:
        raise BadInput(
            f"--against: '{against}' is neither a path nor a revision of {repository}. "
            "Name the old version's file or folder, or a branch, tag or commit."
        ) from None
    with scratch_folder() as work:
        # The whole commit, since imports and links may lead anywhere in it.
        tree = read_commit_tree(repository, commit.decode().strip(), "", reader.blobs)
        root = checkout_tree(tree, work.resolve() / repository.name, reader.blobs)
        (root / ".git").mkdir()  # which marks the top of the project
        if not (root / inner).exists():
            raise BadInput(
                f"--against: {repository} has no {inner} at {against}. If it was elsewhere, copy that version out and "
                "name the copy. If it is new, leave out --against to compare it with nothing."
            )
        try:
            found = replace(reader, hidden=_move_paths(reader.hidden, repository, root)).read(root / inner)
        except BadInput as error:
            raise BadInput(str(error).replace(f"{root}/", f"{against}:").replace(str(root), against)) from None
    return replace(found, origins=tuple(_move_paths(found.origins, root, repository)))


def _locate_in_repository(path: Path) -> tuple[Path | None, Path]:
    """Return the repository that holds `path`, and its path there. An installed skill is often a link into one."""
    for place in (path.parent.resolve() / path.name, path.resolve()):
        is_own_top = place.is_dir() and not place.is_symlink()
        repository = find_repository_root(place if is_own_top else place.parent)
        if repository and Path(os.path.realpath(path)).is_relative_to(repository):
            return repository, place.relative_to(repository)
    return None, path


def _move_paths(paths: Sequence[Path], source: Path, target: Path) -> list[Path]:
    source, target = source.resolve(), target.resolve()
    return [target / path.relative_to(source) for path in paths if path.is_relative_to(source)]
