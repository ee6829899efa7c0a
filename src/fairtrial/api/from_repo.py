"""`init --from-repo`."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from fairtrial.api.mining import MinedTask, MineOptions, mine
from fairtrial.authoring.agent_choice import choose_agent
from fairtrial.authoring.from_repo.sham import sham_of
from fairtrial.authoring.from_repo.traces import always_removed, is_projects_own, own_paths, traces, written_at
from fairtrial.authoring.from_repo.treatment import Treatment, read_treatment
from fairtrial.authoring.from_repo.writing import REAL, SHAM, check_free, experiment_text, home_for, write_experiment
from fairtrial.core.errors import BadInput, CheckFailed
from fairtrial.core.scratch import scratch
from fairtrial.core.text import count, listed
from fairtrial.core.values import Finding
from fairtrial.design.model import Task
from fairtrial.design.schema import TaskFile
from fairtrial.design.sources import Sources
from fairtrial.design.tasks import load_task
from fairtrial.grading.foresight import Change, foresight_finding
from fairtrial.running.control import Progress
from fairtrial.trees import tree as trees
from fairtrial.trees.blobs import Blobs
from fairtrial.trees.diff import read_text
from fairtrial.trees.git import top_level


@dataclass(frozen=True)
class Comparing:
    treatment: Path
    sham: bool = False
    agent: str | None = None
    model: str | None = None


@dataclass(frozen=True)
class Started:
    folder: Path
    notes: tuple[str, ...]
    warnings: tuple[Finding, ...]


def start_from_repo(folder: Path, repo: Path, asked: Comparing, options: MineOptions, progress: Progress) -> Started:
    """Everything that can be refused is refused before mining, which is the slow part."""
    if not (repo := repo.expanduser()).is_dir():
        raise BadInput(f"--from-repo: there is no folder {repo}. Name a git repository on this machine.")
    repository = top_level(repo.resolve()) or repo.resolve()
    folder = home_for(folder.expanduser(), repository)
    with scratch() as work:
        blobs = Blobs(work / "blobs")
        treatment = read_treatment(asked.treatment.expanduser(), repo, blobs)
        if any(folder.resolve().is_relative_to(origin) for origin in treatment.origins):
            raise BadInput(f"{folder} is inside {treatment.label}. Name a folder for the experiment outside it.")
        if asked.sham and treatment.kind == "mcp":
            raise BadInput(
                "--sham replaces text, and an MCP server is tools, for which no text stands in. Leave it out."
            )
        agent = choose_agent(asked.agent, asked.model, treatment.label, treatment.fit)
        copies = {REAL: treatment.for_agent(agent)}
        if asked.sham:
            copies[SHAM] = sham_of(copies[REAL], blobs, is_skill=treatment.kind == "skills")
        check_free(folder, copies, blobs)
        progress.say(f"Comparing {agent.name} with and without {treatment.label}, in {folder}.")
        mined = mine(repo, folder / "tasks", options, progress)
        if not mined.kept:
            reasons = listed(list(dict.fromkeys(rejection.reason for rejection in mined.rejected)), 3)
            raise CheckFailed(
                f"No commit of {repo} gave a task" + f" ({reasons})" * bool(reasons) + ". A task needs a commit that "
                "changes both source and tests. If the tests do not run, try --test-command or --task-defaults."
            )
        sources = Sources(folder.resolve(), blobs)
        sources.private = [folder.resolve()]
        # An earlier run with a higher limit may have left more tasks, and they are in the experiment too.
        present = (*mined.kept, *mined.others)
        tasks = {each.name: load_task(each.folder, TaskFile(), sources) for each in present}
        known, removed = own_paths(treatment, repository), set[str]()
        for task in tasks.values():
            removed |= traces(treatment, agent, known, trees.load(task.repo, blobs), blobs)
        notes = [*treatment.notes, *_notes(treatment, copies[REAL], known, removed, tasks, blobs)]
        # Also what no task holds yet, so that tasks which are added later lack it too.
        removed |= {path for path in known | always_removed(treatment, agent) if not is_projects_own(path)}
        text = experiment_text(treatment, _project(repository), agent.name, asked.model, removed, sham=asked.sham)
        write_experiment(folder, text, copies, blobs)
        started = Started(folder, tuple(notes), tuple(finding for task in present for finding in task.review))
        return _with_dates(started, treatment, written_at(treatment, repository), present, tasks, blobs)


def _project(repository: Path) -> str:
    return os.fsencode(repository.name).decode(errors="replace")


def _notes(
    treatment: Treatment, copy: trees.Tree, known: set[str], removed: set[str], tasks: dict[str, Task], blobs: Blobs
) -> Iterator[str]:
    if treatment.kind == "instructions" and treatment.label not in copy:
        yield f"{treatment.label} is given to the agent as {next(iter(copy))}, which is the name that it reads."
    if removed:
        yield f"The tasks' own trees hold {listed(sorted(removed), 10)}, which no arm will see."
    if staying := sorted(filter(is_projects_own, known)):
        yield f"{listed(staying)} stays in every tree, as a build may need it. The control can read it if it looks."
    for name, task in tasks.items():
        changed = {path for reference in task.references for path in trees.load_changes(reference.changes, blobs)}
        if treatment.kind == "skills" and any(not removed.isdisjoint(trees.parents(path)) for path in changed):
            yield f"The fix of {name} changes the skill itself. If its tests need the skill's files, delete that task."
    if any("command" in server for server in treatment.servers.values()):
        yield (
            "An MCP server starts inside the sandbox, with no network. If it is fetched by npx or uvx, or installed "
            "in your home folder, set `network` or `mounts` under [defaults]. The rehearsal fails if it cannot start."
        )


def _with_dates(
    started: Started,
    treatment: Treatment,
    written: datetime,
    mined: tuple[MinedTask, ...],
    tasks: dict[str, Task],
    blobs: Blobs,
) -> Started:
    """Guidance that was written after a fix can describe it."""
    older = [task.name for task in mined if task.date and datetime.fromisoformat(task.date) <= written]
    texts = {path: read_text(entry, blobs) or "" for path, entry in treatment.files.items()}
    signs = {name: sign for name in older if (sign := Change(tasks[name], blobs).described_in(texts))}
    when = f"was written on {written:%Y-%m-%d}, after the commits of {count(len(older), 'task')}"
    subject = f"The treatment, {treatment.label},"
    if signs:
        return replace(started, warnings=(*started.warnings, foresight_finding(f"{subject} {when}, and", signs)))
    note = (
        f"{subject} {when}, so it could describe their fixes. A search for their code and names found no match, but "
        "that can miss a paraphrase or a fragment: read it beside those tasks. If it was tuned on them, "
        "confirm any gain on tasks that are newer than it is."
    )
    return replace(started, notes=(*started.notes, note)) if older and treatment.kind != "mcp" else started
