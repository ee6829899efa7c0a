"""`init --compare`: writes an experiment on one treatment, with tasks from its evals, a repository or both."""

import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fairtrial.core.disk import scratch_folder
from fairtrial.core.errors import BadInput
from fairtrial.core.run_control import Progress
from fairtrial.core.text import format_count
from fairtrial.core.values import StoredFinding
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


def create_experiment(folder: Path, options: CompareOptions, progress: Progress) -> NewExperiment:
    """Write an experiment that compares an agent with and without a treatment, or with two versions of it."""
    # Bad input is refused before mining, which is the slow part, and before anything is written.
    options.check()
    repo, folder = options.repo, Path(os.path.expanduser(folder))
    repository = repo.find_root() if repo else find_repository_root(folder.resolve())
    folder, repo_path = choose_experiment_folder(folder, repository), options.repo_path
    if (path := find_given_path(options.treatment, repo_path)) is None:
        where = f", here or in {repo_path}" if repo else ""
        raise BadInput(f"--compare: there is no {options.treatment}{where}. Fix the path.")
    with scratch_folder() as work:
        blobs = BlobStore(work / "blobs")
        eval_paths = locate_evals(options.evals, path, repo_path)
        reader = TreatmentReader(blobs, hidden=list_answer_paths(eval_paths), guidance_only=repo is not None)
        versions = read_versions(path, options, reader)
        folder, placement = versions.place_experiment(folder, may_be_inside=repo is None)
        evals = choose_tasks(eval_paths, versions, options)
        draft = Draft(versions, evals, options, blobs)
        draft.check_loads(work / "draft")
        check_nothing_overwritten(folder, draft.list_parts(), blobs, may_resume=repo is not None)
        notes, warnings = list[str](), list[StoredFinding]()
        if repo and repository:
            progress.say(f"Comparing {versions.describe()}, in {folder}.")
            mined = mine_into_experiment(folder, repo, blobs, progress)
            draft.add_mined_tasks(mined.tasks, repository)
            notes, warnings = review_older_tasks(versions.new, mined, repository, blobs)
            notes += note_fixes_to_the_skill(versions.new, mined, draft.removed, blobs)
        write_experiment(folder, draft.render(), draft.list_parts(), blobs, may_resume=repo is not None)
    notes = [*versions.notes, *evals.notes, *draft.notes, *notes, *placement]
    notes += _describe_setup(versions, evals, folder)
    if not (repo or eval_paths):
        notes += describe_evals_nearby(find_treatment_folder(path) or path)
    return NewExperiment(folder, notes, warnings, _describe_next_step(folder, evals, options), not is_example(evals))


def _describe_setup(versions: Versions, evals: EvalSet, folder: Path) -> Iterator[str]:
    if any("command" in server for server in versions.new.servers.values()):
        yield (
            "An MCP server starts inside the sandbox, with no network. If it is fetched by npx or uvx, or installed "
            "in your home folder, set `network` or `mounts` under [defaults]. The rehearsal fails if it cannot start."
        )
    if version := find_version_to_install(versions.agent):
        yield f"{versions.agent.name} is not on your PATH, so the first run installs its release {version} from npm."
    if evals.trigger_tasks and not versions.agent.shows_skill_descriptions:  # the plan warns only of its own tasks
        yield (
            "Codex, in the release that fairtrial is tested with, shows its model a skill's name and not its "
            "description. To test a description with the trigger set, use --agent claude-code."
        )
    if evals.trigger_tasks:
        prompts, name = format_count(len(evals.trigger_tasks), "prompt"), shlex.quote(str(folder / TRIGGERS_FOLDER))
        yield f"The trigger set, of {prompts}, is an experiment of its own: fairtrial run {name}"


def _describe_next_step(folder: Path, evals: EvalSet, options: CompareOptions) -> str:
    name = shlex.quote(str(folder))
    command = f"fairtrial run {name}"
    if is_example(evals):
        return (
            f"No evals gave a task, so it has one example, tasks/{EXAMPLE_TASK_NAME}/, which says "
            "nothing of your treatment. Rewrite its instruction.md and task.toml, copy it until you have about five "
            f"tasks, then: fairtrial plan {name}, and {command}"
        )
    if options.repo:
        return f"Read the instructions in its tasks/, then: {command}"
    return f"Read the {format_count(len(evals.tasks), 'task')} in its tasks/, then: {command}"
