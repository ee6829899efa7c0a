"""Reads the versions of the treatment that `init` compares, in the form that the chosen agent takes.

The new version is read from disk, with any uncommitted changes. Each `--compare` is a variant, so several skills are
tested together by naming one folder that holds them. Agents other than Claude Code take a plugin only if it holds
nothing but skills.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path

from fairtrial.agents.base import Agent
from fairtrial.config.skills import SKILL_FILE
from fairtrial.core.disk import scratch_folder
from fairtrial.core.errors import BadInput
from fairtrial.core.text import join_names
from fairtrial.scaffold.compare.ablation import prepare_for_ablation, require_ablation_possible
from fairtrial.scaffold.compare.agent_and_judge import choose_agent, choose_agent_for_models
from fairtrial.scaffold.compare.arm_names import name_variants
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
    """The treatments that `--compare` names, the old version that `--against` names if any, and their agent."""

    agent: Agent
    variants: dict[str, Treatment]  # by the name of its arm. There are none where two models are compared
    old: Treatment | None = None

    @property
    def control(self) -> str:
        """The name of the arm that the variants are compared with."""
        return "old" if self.old else "without"

    @property
    def label(self) -> str:
        """What the variants are, as in "AGENTS.md", or "the treatment" if they are not all called the same."""
        labels = {variant.label for variant in self.variants.values()}
        return labels.pop() if len(labels) == 1 else self.old.label if self.old else "the treatment"

    @property
    def notes(self) -> list[str]:
        """The notes on all the versions, each once."""
        notes = list(dict.fromkeys(note for variant in self.variants.values() for note in variant.notes))
        of_old = [note for note in self.old.notes if note not in notes] if self.old else []
        return [*notes, *(f"Old version: {note}" for note in of_old)]

    def __iter__(self) -> Iterator[Treatment]:
        return iter([*self.variants.values(), *filter(None, [self.old])])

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


def read_versions(paths: Sequence[Path], options: CompareOptions, reader: TreatmentReader) -> Versions:
    """Read the treatments at `paths` and any old version, and choose the agent. Raise BadInput if two cannot differ."""
    if options.model and options.compare_model:
        models, may_install = (options.model, options.compare_model), options.repo is None
        agent = choose_agent_for_models(options.agent, *models, base_url=options.base_url, may_install=may_install)
        return Versions(agent, {})
    variants = [reader.read(path) for path in paths]
    if options.ablate:
        require_ablation_possible(variants[0])
        agent = _choose_agent_for(variants, options)
        return Versions(agent, {"with": prepare_for_ablation(variants[0], agent)})
    if _must_take_plugins_as_skills(variants, options):
        reader = replace(reader, skills_only=True)
        variants = [_take_as_skills(variant, path, reader) for variant, path in zip(variants, paths, strict=True)]
    agent, old = _choose_agent_for(variants, options), None
    if options.against is not None:
        old = _read_old_version(options.against, paths[0], options.repo_path, reader)
        for variant in variants:
            _require_one_kind(variant, old)
        old = old.adapt_to(agent)
    variants = [variant.adapt_to(agent) for variant in variants]
    _require_all_differ(variants, old, options, reader.blobs)
    names = name_variants(paths, ["old" if old else "without"]) if options.is_selection else ["new" if old else "with"]
    return Versions(agent, dict(zip(names, variants, strict=True)), old)


def _require_one_kind(new: Treatment, old: Treatment) -> None:
    if old.kind != new.kind and not (old.is_guidance and new.is_guidance):
        hint = f" An old {SKILL_FILE} needs that name, and a folder of its own." if new.kind == "skills" else ""
        raise BadInput(f"--against names {old.label}, which is no version of {new.label}. Name two of one kind.{hint}")


def _require_all_differ(
    variants: Sequence[Treatment], old: Treatment | None, options: CompareOptions, blobs: BlobStore
) -> None:
    given = [(path, each.inlined or each.files) for path, each in zip(options.treatments, variants, strict=True)]
    for (path, files), (other_path, other_files) in combinations(given, 2):
        if _is_same_content(files, other_files, blobs):
            raise BadInput(f"--compare: {path} and {other_path} give the agent the same files. Leave one out.")
    for path, files in given:
        if old and _is_same_content(files, old.inlined or old.files, blobs):
            remedy = "Name an older version, or leave out --against to compare it with nothing."
            if options.is_selection:
                remedy = f"The control is already in the experiment: leave out --compare {path}."
            raise BadInput(
                f"--against: {options.against} and {path} give the agent the same files, so there is nothing "
                f"to compare. {remedy}"
            )


def _is_same_content(one: Tree, other: Tree, blobs: BlobStore) -> bool:
    """Return whether two trees differ at most in line endings, which git may have converted in the working copy."""

    def read(entry: TreeEntry) -> tuple[str, bytes]:
        return entry.kind, blobs.read(entry.blob).replace(b"\r\n", b"\n")

    if one.keys() != other.keys():
        return False
    return all(entry == other[path] or read(entry) == read(other[path]) for path, entry in one.items())


def _must_take_plugins_as_skills(variants: Sequence[Treatment], options: CompareOptions) -> bool:
    """Return whether to test plugins as folders of skills, since the user's agent or --sham cannot take them whole."""
    plugins = [variant for variant in variants if variant.kind == "plugin"]
    # A plugin of skills alone loses nothing by it. --from-repo has always taken any plugin as its skills.
    if not plugins or any(not plugin.skills or (plugin.other_parts and not options.repo) for plugin in plugins):
        return False
    try:
        as_skills = [replace(each, kind="skills") if each.kind == "plugin" else each for each in variants]
        agent = _choose_agent_for(as_skills, options)
    except BadInput:
        return False
    return options.sham or not agent.supports_plugins


def _take_as_skills(variant: Treatment, path: Path, reader: TreatmentReader) -> Treatment:
    if variant.kind != "plugin":
        return variant
    lost = f", and not its {join_names(variant.other_parts)}" if variant.other_parts else ""
    return reader.read(path).with_note(f"Only the skills of {variant.label} are tested{lost}.")


def _choose_agent_for(variants: Sequence[Treatment], options: CompareOptions) -> Agent:
    if options.sham:
        require_sham_possible(variants[0])

    def rate(agent: Agent) -> int:
        ratings = [variant.rate_suitability(agent) for variant in variants]
        return sum(ratings) if all(ratings) else 0

    what, may_install = join_names(list(dict.fromkeys(each.label for each in variants))), options.repo is None
    try:
        return choose_agent(
            options.agent, options.model, what, rate, base_url=options.base_url, may_install=may_install
        )
    except BadInput as error:
        if any(each.kind == "plugin" and each.skills for each in variants) and (options.agent or options.model):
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
