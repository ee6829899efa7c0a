"""`init --from-repo`.

Which agent to use when the user names none.
"""

import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from fairtrial.agents.base import Agent
from fairtrial.agents.registry import AGENT_BY_VENDOR, AGENTS, find_vendor_agent
from fairtrial.config.schema import TaskFile
from fairtrial.config.sources import InputReader
from fairtrial.config.tasks import load_task
from fairtrial.core.errors import BadInput, CheckFailed, suggest_spelling
from fairtrial.core.run_control import Progress
from fairtrial.core.scratch import scratch_folder
from fairtrial.core.text import format_count, join_names
from fairtrial.core.values import StoredFinding
from fairtrial.leakcheck.treatment_leaks import TreatmentLeakDetector, make_knows_the_fix_finding
from fairtrial.mining.command import MinedTask, MineOptions, mine_tasks
from fairtrial.model.experiment import Task
from fairtrial.scaffold.experiment_folder import (
    SHAM_FOLDER,
    TREATMENT_FOLDER,
    check_nothing_overwritten,
    choose_experiment_folder,
    render_experiment_toml,
    write_experiment,
)
from fairtrial.scaffold.treatment import ComparedTreatment, build_sham_files, read_treatment
from fairtrial.scaffold.treatment_copies import (
    find_last_change_time,
    find_paths_in_history,
    find_paths_to_remove,
    is_readme_or_contributing,
    list_competing_instruction_files,
)
from fairtrial.trees import tree
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.git import find_repository_root
from fairtrial.trees.tree import read_entry_text


@dataclass(frozen=True)
class CompareOptions:
    treatment: Path
    sham: bool = False
    agent: str | None = None
    model: str | None = None


@dataclass(frozen=True)
class CreatedExperiment:
    folder: Path
    notes: tuple[str, ...]
    warnings: tuple[StoredFinding, ...]


def create_experiment_from_repo(
    folder: Path, repo: Path, asked: CompareOptions, options: MineOptions, progress: Progress
) -> CreatedExperiment:
    """Everything that can be refused is refused before mining, which is the slow part."""
    if not (repo := repo.expanduser()).is_dir():
        raise BadInput(f"--from-repo: there is no folder {repo}. Name a git repository on this machine.")
    repository = find_repository_root(repo.resolve()) or repo.resolve()
    folder = choose_experiment_folder(folder.expanduser(), repository)
    with scratch_folder() as work:
        blobs = BlobStore(work / "blobs")
        treatment = read_treatment(asked.treatment.expanduser(), repo, blobs)
        if any(folder.resolve().is_relative_to(origin) for origin in treatment.origins):
            raise BadInput(f"{folder} is inside {treatment.label}. Name a folder for the experiment outside it.")
        if asked.sham and treatment.kind == "mcp":
            raise BadInput(
                "--sham replaces text, and an MCP server is tools, for which no text stands in. Leave it out."
            )
        agent = choose_agent(asked.agent, asked.model, treatment.label, treatment.rate_suitability)
        copies = {TREATMENT_FOLDER: treatment.name_files_for(agent)}
        if asked.sham:
            copies[SHAM_FOLDER] = build_sham_files(copies[TREATMENT_FOLDER], blobs, is_skill=treatment.kind == "skills")
        check_nothing_overwritten(folder, copies, blobs)
        progress.say(f"Comparing {agent.name} with and without {treatment.label}, in {folder}.")
        mined = mine_tasks(repo, folder / "tasks", options, progress)
        if not mined.kept:
            reasons = join_names(list(dict.fromkeys(rejection.reason for rejection in mined.rejected)), 3)
            raise CheckFailed(
                f"No commit of {repo} gave a task" + f" ({reasons})" * bool(reasons) + ". A task needs a commit that "
                "changes both source and tests. If the tests do not run, try --test-command or --task-defaults."
            )
        sources = InputReader(folder.resolve(), blobs)
        sources.private_paths = [folder.resolve()]
        # An earlier run with a higher limit may have left more tasks, and they are in the experiment too.
        present = (*mined.kept, *mined.others)
        tasks = {each.name: load_task(each.folder, TaskFile(), sources) for each in present}
        known, removed = find_paths_in_history(treatment, repository), set[str]()
        for task in tasks.values():
            removed |= find_paths_to_remove(treatment, agent, known, tree.load_tree(task.repo, blobs), blobs)
        notes = [
            *treatment.notes,
            *_list_setup_notes(treatment, copies[TREATMENT_FOLDER], known, removed, tasks, blobs),
        ]
        # Also what no task holds yet, so that tasks which are added later lack it too.
        removed |= {
            path
            for path in known | list_competing_instruction_files(treatment, agent)
            if not is_readme_or_contributing(path)
        }
        text = render_experiment_toml(
            treatment, _get_project_name(repository), agent.name, asked.model, removed, sham=asked.sham
        )
        write_experiment(folder, text, copies, blobs)
        started = CreatedExperiment(folder, tuple(notes), tuple(finding for task in present for finding in task.review))
        return _warn_if_treatment_postdates_tasks(
            started, treatment, find_last_change_time(treatment, repository), present, tasks, blobs
        )


def _get_project_name(repository: Path) -> str:
    return os.fsencode(repository.name).decode(errors="replace")


def _list_setup_notes(
    treatment: ComparedTreatment,
    copy: tree.Tree,
    known: set[str],
    removed: set[str],
    tasks: dict[str, Task],
    blobs: BlobStore,
) -> Iterator[str]:
    if treatment.kind == "instructions" and treatment.label not in copy:
        yield f"{treatment.label} is given to the agent as {next(iter(copy))}, which is the name that it reads."
    if removed:
        yield f"The tasks' own trees hold {join_names(sorted(removed), 10)}, which no arm will see."
    if staying := sorted(filter(is_readme_or_contributing, known)):
        yield f"{join_names(staying)} stays in every tree, as a build may need it. The control can read it if it looks."
    for name, task in tasks.items():
        changed = {path for reference in task.references for path in tree.load_changes(reference.changes, blobs)}
        if treatment.kind == "skills" and any(not removed.isdisjoint(tree.parent_paths(path)) for path in changed):
            yield f"The fix of {name} changes the skill itself. If its tests need the skill's files, delete that task."
    if any("command" in server for server in treatment.servers.values()):
        yield (
            "An MCP server starts inside the sandbox, with no network. If it is fetched by npx or uvx, or installed "
            "in your home folder, set `network` or `mounts` under [defaults]. The rehearsal fails if it cannot start."
        )


def _warn_if_treatment_postdates_tasks(
    started: CreatedExperiment,
    treatment: ComparedTreatment,
    written: datetime,
    mined: tuple[MinedTask, ...],
    tasks: dict[str, Task],
    blobs: BlobStore,
) -> CreatedExperiment:
    """Guidance that was written after a fix can describe it."""
    older = [task.name for task in mined if task.date and datetime.fromisoformat(task.date) <= written]
    texts = {path: read_entry_text(entry, blobs) or "" for path, entry in treatment.files.items()}
    signs = {name: sign for name in older if (sign := TreatmentLeakDetector(tasks[name], blobs).find_leak(texts))}
    when = f"was written on {written:%Y-%m-%d}, after the commits of {format_count(len(older), 'task')}"
    subject = f"The treatment, {treatment.label},"
    if signs:
        return replace(
            started, warnings=(*started.warnings, make_knows_the_fix_finding(f"{subject} {when}, and", signs))
        )
    note = (
        f"{subject} {when}, so it could describe their fixes. A search for their code and names found no match, but "
        "that can miss a paraphrase or a fragment: read it beside those tasks. If it was tuned on them, "
        "confirm any gain on tasks that are newer than it is."
    )
    return replace(started, notes=(*started.notes, note)) if older and treatment.kind != "mcp" else started


def choose_agent(name: str | None, model: str | None, what: str, fit: Callable[[Agent], int]) -> Agent:
    """An installed agent that can take `what`. `fit` is 0 for one that cannot, and highest for the most natural."""
    able = [agent for agent in AGENTS.values() if fit(agent) and agent.get_package(()) and agent.name != "acp"]
    if name is None:
        return _choose_installed_agent(able, model, what, fit)
    if name not in AGENTS:
        raise BadInput(f"--agent '{name}' is not known. {suggest_spelling(name, AGENTS)}")
    agent = AGENTS[name]
    if not fit(agent):
        raise BadInput(f"{name} cannot take {what}. Use --agent with one of: {', '.join(a.name for a in able)}.")
    if not _is_installed(agent):
        raise BadInput(f"{name} is not installed. Install it: {_format_install_command(agent)}")
    if agent.needs_model and not model:
        raise BadInput(f"{name} needs a model. Add --model.")
    if not agent.get_default_provider(model, ()):
        raise BadInput(f"{name} has no usual provider for '{model}'. Name another --model, or another --agent.")
    return agent


def _choose_installed_agent(able: list[Agent], model: str | None, what: str, fit: Callable[[Agent], int]) -> Agent:
    maker = find_vendor_agent(model) if model else None
    # A vendor's own agent reaches no other vendor's models.
    suited = [agent for agent in able if not model or agent.name == maker or agent.name not in AGENT_BY_VENDOR.values()]
    suited = [agent for agent in suited if not model or agent.get_default_provider(model, ())]
    suited.sort(key=lambda agent: (agent.needs_model, -fit(agent)))
    if not suited:
        raise BadInput(f"No agent is known to reach the model '{model}'. Name one with --agent.")
    agent = next(filter(_is_installed, suited), None)
    if agent is None:
        raise BadInput(
            f"No installed agent can take {what}. Install one of {', '.join(agent.name for agent in suited)}, "
            f"for instance: {_format_install_command(suited[0])}"
        )
    if agent.needs_model and not model:
        raise BadInput(f"{agent.name} is installed, and needs a model. Add --model.")
    return agent


def _is_installed(agent: Agent) -> bool:
    package = agent.get_package(())
    return package is None or shutil.which(package.program) is not None


def _format_install_command(agent: Agent) -> str:
    package = agent.get_package(())
    assert package
    return f"{'npm install -g' if package.registry == 'npm' else 'pipx install'} {package.name}"
