"""`init --compare`: writes an experiment on a treatment or a cheaper model, with tasks from evals or a repository."""

import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fairtrial.config.load import EXPERIMENT_FILE
from fairtrial.config.price_library import look_up_prices
from fairtrial.core.disk import scratch_folder
from fairtrial.core.errors import BadInput
from fairtrial.core.run_control import Progress
from fairtrial.core.text import format_count, join_names
from fairtrial.core.values import StoredFinding
from fairtrial.model.prices import PriceList
from fairtrial.scaffold.compare.ablation import describe_sections
from fairtrial.scaffold.compare.agent_and_judge import find_version_to_install
from fairtrial.scaffold.compare.draft import TRIGGERS_FOLDER, Draft
from fairtrial.scaffold.compare.from_repo import mine_into_experiment, note_fixes_to_the_skill, review_older_tasks
from fairtrial.scaffold.compare.options import CompareOptions
from fairtrial.scaffold.compare.reading import TreatmentReader, find_given_path, find_treatment_folder
from fairtrial.scaffold.compare.tasks import (
    EXAMPLE_TASK_NAME,
    choose_tasks,
    describe_evals_nearby,
    is_example,
    list_answer_paths,
    locate_evals,
)
from fairtrial.scaffold.compare.versions import Versions, read_versions
from fairtrial.scaffold.compare.writing import check_nothing_overwritten, choose_experiment_folder, write_experiment
from fairtrial.scaffold.evals import EvalSet
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.git import find_repository_root


@dataclass(frozen=True)
class NewExperiment:
    """The folder that `init --compare` wrote, with what to tell the user: notes, warnings and what to do next."""

    folder: Path
    notes: list[str]
    warnings: list[StoredFinding]
    next_step: str
    has_real_tasks: bool  # false if its only task is the example
    sections: list[str]  # for an ablation, lines that list them


def create_experiment(folder: Path, options: CompareOptions, progress: Progress) -> NewExperiment:
    """Write an experiment that compares treatments with none or an old version, their sections, or two models."""
    # Bad input is refused before mining, which is the slow part, and before anything is written.
    options.check()
    repo, folder = options.repo, Path(os.path.expanduser(folder))
    repository = repo.find_root() if repo else find_repository_root(folder.resolve())
    folder, repo_path = choose_experiment_folder(folder, repository), options.repo_path
    paths = [_locate_treatment(given, repo_path) for given in options.treatments]
    with scratch_folder() as work:
        blobs = BlobStore(work / "blobs")
        eval_paths = locate_evals(options.evals, paths, repo_path)
        reader = TreatmentReader(blobs, hidden=list_answer_paths(eval_paths), guidance_only=repo is not None)
        versions = read_versions(paths, options, reader)
        sections = describe_sections(versions.variants["with"], blobs) if options.ablate else []
        folder, placement = versions.place_experiment(folder, may_be_inside=repo is None)
        evals = choose_tasks(eval_paths, versions, options)
        draft = Draft(versions, evals, options, blobs)
        draft.check_loads(work / "draft")
        check_nothing_overwritten(folder, draft.list_parts(), blobs, may_resume=repo is not None)
        notes, warnings = list[str](), list[StoredFinding]()
        if repo and repository:
            progress.say(f"Comparing {_describe_comparison(versions, options)}, in {folder}.")
            mined = mine_into_experiment(folder, repo, draft, blobs, progress)
            for variant in versions.variants.values():
                on_dates, leaks = review_older_tasks(variant, mined, repository, blobs)
                notes += [*on_dates, *note_fixes_to_the_skill(variant, mined, draft.removed, blobs)]
                warnings += [leak for leak in leaks if leak not in warnings]
        text = draft.render()
        write_experiment(folder, text, draft.list_parts(), blobs, may_resume=repo is not None)
        if (folder / EXPERIMENT_FILE).read_bytes() != text.encode():
            notes.append("The [decision] table that you edited is kept, in place of the one that init would write.")
    notes = [*versions.notes, *evals.notes, *draft.notes, *dict.fromkeys(notes), *placement]
    notes += _describe_setup(versions, evals, folder, has_triggers=draft.has_trigger_experiment)
    if options.model and options.compare_model:
        notes += _question_order_of_models(options.model, options.compare_model)
    if options.is_selection:
        notes += _describe_variants(versions, options, None if options.evals else eval_paths)
    if paths and not (repo or eval_paths):
        notes += describe_evals_nearby(find_treatment_folder(paths[0]) or paths[0])
    next_step = _describe_next_step(folder, evals, options)
    return NewExperiment(folder, notes, warnings, next_step, not is_example(evals), sections)


def _locate_treatment(given: Path, repo: Path | None) -> Path:
    if (path := find_given_path(given, repo)) is None:
        raise BadInput(f"--compare: there is no {given}{f', here or in {repo}' if repo else ''}. Fix the path.")
    return path


def _describe_comparison(versions: Versions, options: CompareOptions) -> str:
    """Return what is compared, as in "codex with and without AGENTS.md"."""
    agent, count = versions.agent.name, len(list(versions))
    if options.compare_model:
        return f"{agent} with {join_names(options.models)}"
    if count > 1:
        return f"{agent} with {count} versions of {versions.label}"
    return f"{agent} with and without {'each section of ' if options.ablate else ''}{versions.label}"


def _describe_variants(versions: Versions, options: CompareOptions, own_evals: list[Path] | None) -> Iterator[str]:
    arms = [f"{arm} ({path})" for arm, path in zip(versions.variants, options.treatments, strict=True)]
    control = f"old ({options.against})" if versions.old else "without, which has none of them"
    yield f"The variants are {join_names(arms, len(arms))}. The one that is chosen is tested against {control}."
    if own_evals:
        source = join_names([os.path.relpath(path) for path in own_evals], 3)
        yield f"Every variant gets the tasks of {source}, which may suit their own best. To name others, use --evals."


def _question_order_of_models(big: str, small: str) -> Iterator[str]:
    """Yield a note if the model that should be cheaper costs more, as it would if the two flags were swapped."""
    prices = PriceList(list(look_up_prices([big, small], [])), {})
    of_big, of_small = prices.find_tiers(big), prices.find_tiers(small)
    if of_big and of_small and of_small[0][1].output > of_big[0][1].output:
        yield (
            f"At list prices {small} costs more than {big}. If you meant to test the cheaper one, swap --model and "
            '--compare-model. To ask whether the dearer one is better, write asks = "gain".'
        )


def _describe_setup(versions: Versions, evals: EvalSet, folder: Path, *, has_triggers: bool) -> Iterator[str]:
    if any("command" in server for variant in versions.variants.values() for server in variant.servers.values()):
        yield (
            "An MCP server starts inside the sandbox, with no network. If it is fetched by npx or uvx, or installed "
            "in your home folder, set `network` or `mounts` under [defaults]. The rehearsal fails if it cannot start."
        )
    if version := find_version_to_install(versions.agent):
        yield f"{versions.agent.name} is not on your PATH, so the first run installs its release {version} from npm."
    if has_triggers and not versions.agent.shows_skill_descriptions:  # the plan warns only of its own tasks
        yield (
            "Codex, in the release that fairtrial is tested with, shows its model a skill's name and not its "
            "description. To test a description with the trigger set, use --agent claude-code."
        )
    if has_triggers:
        prompts, name = format_count(len(evals.trigger_tasks), "prompt"), shlex.quote(str(folder / TRIGGERS_FOLDER))
        yield f"The trigger set, of {prompts}, is an experiment of its own: fairtrial run {name}"


def _describe_next_step(folder: Path, evals: EvalSet, options: CompareOptions) -> str:
    name = shlex.quote(str(folder))
    command = f"fairtrial run {name}"
    if is_example(evals):
        subject = "your work" if options.compare_model else "your treatment"
        return (
            f"No evals gave a task, so it has one example, tasks/{EXAMPLE_TASK_NAME}/, which says "
            f"nothing of {subject}. Rewrite its instruction.md and task.toml, copy it until you have about five "
            f"tasks, then: fairtrial plan {name}, and {command}"
        )
    if options.repo:
        return f"Read the instructions in its tasks/, then: {command}"
    return f"Read the {format_count(len(evals.tasks), 'task')} in its tasks/, then: {command}"
