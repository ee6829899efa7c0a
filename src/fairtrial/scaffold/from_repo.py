"""`init --from-repo`: mines tasks from a repository, and writes an experiment with and without one treatment."""

import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import tomlkit

from fairtrial.agents.base import Agent
from fairtrial.agents.registry import AGENT_BY_VENDOR, AGENTS, find_vendor_agent
from fairtrial.config.inputs import InputReader
from fairtrial.config.load import EXPERIMENT_FILE
from fairtrial.config.schema import TaskFile
from fairtrial.config.tasks import load_task
from fairtrial.core.disk import scratch_folder
from fairtrial.core.errors import BadInput, CheckFailed, suggest_spelling
from fairtrial.core.files import remove_folder, write_atomically
from fairtrial.core.run_control import Progress
from fairtrial.core.text import format_count, join_names
from fairtrial.core.values import StoredFinding
from fairtrial.leakcheck.treatment_leaks import TreatmentLeakDetector, make_knows_the_fix_finding
from fairtrial.mining.command import mine_tasks
from fairtrial.mining.results import MineOptions
from fairtrial.model.experiment import Task
from fairtrial.scaffold.treatment import (
    MCP_FILE,
    Treatment,
    build_sham_files,
    find_last_change_time,
    find_paths_in_history,
    find_paths_to_remove,
    is_readme_or_contributing,
    list_competing_files,
    read_treatment,
)
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.checkout import checkout_tree
from fairtrial.trees.git import disable_line_ending_conversion, find_repository_root
from fairtrial.trees.scan import read_folder
from fairtrial.trees.tree import Tree, load_changes, load_tree, parent_paths, read_entry_text

_TREATMENT_FOLDER, _SHAM_FOLDER = "treatment", "sham"
_HEADER_COMMENT = "# Made by fairtrial init --from-repo. Edit it freely until the first run, which freezes it."


@dataclass(frozen=True)
class CompareOptions:
    """The options of `init --from-repo` that shape the arms: the treatment, a sham, the agent and the model."""

    treatment: Path
    sham: bool = False
    agent: str | None = None
    model: str | None = None


@dataclass(frozen=True)
class NewExperiment:
    """The folder that `init --from-repo` wrote, with the notes and warnings to show to the user."""

    folder: Path
    notes: list[str]
    warnings: list[StoredFinding]


def create_experiment_from_repo(
    folder: Path, repo: Path, compare: CompareOptions, options: MineOptions, progress: Progress
) -> NewExperiment:
    """Mine tasks from `repo`, and write an experiment that compares an agent with and without a treatment."""
    # Bad input is refused before mining, which is the slow part.
    if not (repo := repo.expanduser()).is_dir():
        raise BadInput(f"--from-repo: there is no folder {repo}. Name a git repository on this machine.")
    repository = find_repository_root(repo.resolve()) or repo.resolve()
    folder = _choose_experiment_folder(folder.expanduser(), repository)
    with scratch_folder() as work:
        blobs = BlobStore(work / "blobs")
        treatment = read_treatment(compare.treatment.expanduser(), repo, blobs)
        if any(folder.resolve().is_relative_to(origin) for origin in treatment.origins):
            raise BadInput(f"{folder} is inside {treatment.label}. Name a folder for the experiment outside it.")
        if compare.sham and treatment.kind == "mcp":
            raise BadInput(
                "--sham replaces text, and an MCP server is tools, for which no text stands in. Leave it out."
            )
        agent = choose_agent(compare.agent, compare.model, treatment.label, treatment.rate_suitability)
        files = treatment.name_files_for(agent)
        copies = {_TREATMENT_FOLDER: files}
        if compare.sham:
            copies[_SHAM_FOLDER] = build_sham_files(files, blobs, is_skill=treatment.kind == "skills")
        _check_nothing_overwritten(folder, copies, blobs)
        progress.say(f"Comparing {agent.name} with and without {treatment.label}, in {folder}.")
        mined = mine_tasks(repo, folder / "tasks", options, progress)
        if not mined.kept:
            reasons = join_names(list(dict.fromkeys(rejection.reason for rejection in mined.rejected)), 3)
            why = f" ({reasons})" if reasons else ""
            raise CheckFailed(
                f"No commit of {repo} gave a task{why}. A task needs a commit that changes both source and tests. "
                "If the tests do not run, try --test-command or --task-defaults."
            )
        sources = InputReader(folder.resolve(), blobs)
        sources.private_paths = [folder.resolve()]
        # An earlier run with a higher limit may have left more tasks, and they are in the experiment too.
        present = (*mined.kept, *mined.others)
        tasks = {each.name: load_task(each.folder, TaskFile(), sources) for each in present}
        known, removed = find_paths_in_history(treatment, repository), set[str]()
        for task in tasks.values():
            removed |= find_paths_to_remove(treatment, agent, known, load_tree(task.repo, blobs), blobs)
        notes = [*treatment.notes, *_explain_treatment(treatment, files, known, removed, tasks, blobs)]
        # Also what no task holds yet, so that tasks which are added later lack it too.
        expected = known | list_competing_files(treatment, agent)
        removed |= {path for path in expected if not is_readme_or_contributing(path)}
        project = os.fsencode(repository.name).decode(errors="replace")
        text = render_experiment_toml(treatment, project, agent.name, compare.model, removed, sham=compare.sham)
        _write_experiment(folder, text, copies, blobs)
        created = NewExperiment(folder, notes, [finding for task in present for finding in task.review])
        written = find_last_change_time(treatment, repository)
        older = {t.name: tasks[t.name] for t in present if t.date and datetime.fromisoformat(t.date) <= written}
        _warn_about_older_tasks(created, treatment, written, older, blobs)
        return created


def _explain_treatment(
    treatment: Treatment, copy: Tree, known: set[str], removed: set[str], tasks: dict[str, Task], blobs: BlobStore
) -> Iterator[str]:
    """Yield notes for the user on how the treatment is given to one arm and kept from the others."""
    if treatment.kind == "instructions" and treatment.label not in copy:
        yield f"{treatment.label} is given to the agent as {next(iter(copy))}, which is the name that it reads."
    if removed:
        yield f"The tasks' own trees hold {join_names(sorted(removed), 10)}, which no arm will see."
    if staying := sorted(filter(is_readme_or_contributing, known)):
        yield f"{join_names(staying)} stays in every tree, as a build may need it. The control can read it if it looks."
    for name, task in tasks.items():
        changed = {path for reference in task.references for path in load_changes(reference.changes, blobs)}
        if treatment.kind == "skills" and any(not removed.isdisjoint(parent_paths(path)) for path in changed):
            yield f"The fix of {name} changes the skill itself. If its tests need the skill's files, delete that task."
    if any("command" in server for server in treatment.servers.values()):
        yield (
            "An MCP server starts inside the sandbox, with no network. If it is fetched by npx or uvx, or installed "
            "in your home folder, set `network` or `mounts` under [defaults]. The rehearsal fails if it cannot start."
        )


def _warn_about_older_tasks(
    created: NewExperiment, treatment: Treatment, written: datetime, older: dict[str, Task], blobs: BlobStore
) -> None:
    """Add a warning or a note about tasks that are older than the treatment, since it may describe their fixes."""
    texts = {path: read_entry_text(entry, blobs) or "" for path, entry in treatment.files.items()}
    leaks = {name: leak for name in older if (leak := TreatmentLeakDetector(older[name], blobs).find_leak(texts))}
    tasks = format_count(len(older), "task")
    opening = f"The treatment, {treatment.label}, was written on {written:%Y-%m-%d}, after the commits of {tasks}"
    if leaks:
        created.warnings.append(make_knows_the_fix_finding(f"{opening}, and", leaks))
    elif older and treatment.kind != "mcp":
        created.notes.append(
            f"{opening}, so it could describe their fixes. A search for their code and names found no match, but "
            "that can miss a paraphrase or a fragment: read it beside those tasks. If it was tuned on them, "
            "confirm any gain on tasks that are newer than it is."
        )


def choose_agent(name: str | None, model: str | None, what: str, rate: Callable[[Agent], int]) -> Agent:
    """Return the named agent, or else the best installed one, that can take a treatment. Raise BadInput if none.

    `what` names the treatment in messages. `rate` is 0 for an agent that cannot take it, and highest for the best.
    """
    capable = [agent for agent in AGENTS.values() if rate(agent) and agent.get_package(()) and agent.name != "acp"]
    if name is None:
        return _choose_installed_agent(capable, model, what, rate)
    if name not in AGENTS:
        raise BadInput(f"--agent '{name}' is not known. {suggest_spelling(name, AGENTS)}")
    agent = AGENTS[name]
    if not rate(agent):
        raise BadInput(f"{name} cannot take {what}. Use --agent with one of: {', '.join(a.name for a in capable)}.")
    if not _is_installed(agent):
        raise BadInput(f"{name} is not installed. Install it: {_format_install_command(agent)}")
    if agent.needs_model and not model:
        raise BadInput(f"{name} needs a model. Add --model.")
    if not agent.get_default_provider(model, ()):
        raise BadInput(f"{name} has no usual provider for '{model}'. Name another --model, or another --agent.")
    return agent


def _choose_installed_agent(capable: list[Agent], model: str | None, what: str, rate: Callable[[Agent], int]) -> Agent:
    suited = list(capable)
    if model:
        # A vendor's own agent reaches no other vendor's models.
        foreign = set(AGENT_BY_VENDOR.values()) - {find_vendor_agent(model)}
        suited = [agent for agent in capable if agent.name not in foreign and agent.get_default_provider(model, ())]
    suited.sort(key=lambda agent: (agent.needs_model, -rate(agent)))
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


def _choose_experiment_folder(folder: Path, repository: Path) -> Path:
    """Return `folder`, or a subfolder of it if it is a repository's root or holds the repository's other files."""
    if folder.exists() and not folder.is_dir():
        raise BadInput(f"{folder} is a file. Name a new folder for the experiment.")
    is_ours = (folder / EXPERIMENT_FILE).exists() or (folder / "tasks/.mine").is_dir()
    is_in_use = folder.is_dir() and folder.resolve().is_relative_to(repository) and any(folder.iterdir())
    is_root = (folder / ".git").exists() or folder.resolve() == repository
    return folder / "fairtrial-experiment" if is_root or (is_in_use and not is_ours) else folder


def _check_nothing_overwritten(folder: Path, copies: dict[str, Tree], blobs: BlobStore) -> None:
    """Raise BadInput if `folder` holds files that this command did not write. It may be run again to resume mining."""
    file = folder / EXPERIMENT_FILE
    is_foreign = file.exists() and not file.read_bytes().startswith(_HEADER_COMMENT.encode())
    if is_foreign or (folder / "record/ledger.jsonl").exists():
        raise BadInput(f"{folder} already holds an experiment. Nothing was changed: name a new folder.")
    for name, tree in copies.items():
        if (folder / name).exists() and not ((folder / name).is_dir() and read_folder(folder / name, blobs) == tree):
            raise _make_conflict_error(folder / name)
    if (folder / "tasks").exists() and not (folder / "tasks/.mine").is_dir() and any((folder / "tasks").glob("*")):
        raise BadInput(f"{folder / 'tasks'} holds something else. Nothing was changed: name a new folder.")


def _write_experiment(folder: Path, text: str, copies: dict[str, Tree], blobs: BlobStore) -> None:
    """Write the treatment's folders and then experiment.toml, so that a folder which has that file is complete."""
    _check_nothing_overwritten(folder, copies, blobs)
    if (folder / EXPERIMENT_FILE).exists() and (folder / EXPERIMENT_FILE).read_bytes() != text.encode():
        raise _make_conflict_error(folder / EXPERIMENT_FILE)
    for name, tree in copies.items():
        if not (folder / name).exists():
            remove_folder(draft := folder / f".draft-{name}")
            checkout_tree(tree, draft, blobs).rename(folder / name)
    disable_line_ending_conversion(folder)
    write_atomically(folder / EXPERIMENT_FILE, text.encode())


def _make_conflict_error(path: Path) -> BadInput:
    return BadInput(
        f"{path} is not what this command would write, and is left as it is. "
        "Delete it and give the command again, which keeps the tasks; or name a new folder."
    )


def render_experiment_toml(
    treatment: Treatment, project: str, agent: str, model: str | None, removed: Iterable[str], *, sham: bool
) -> str:
    """Return the text of an experiment.toml with arms with and without the treatment, and optionally a sham arm."""
    globs = ["/" + re.sub(r"[][*?\\]| $", r"\\\g<0>", path) for path in sorted(removed)]
    urls = [server["url"] for server in treatment.servers.values() if server.get("url")]
    name = re.sub(r"[^a-z0-9]+", "-", f"{project} {treatment.label.removeprefix('the ')}".lower()).strip("-")
    lines = [
        _HEADER_COMMENT,
        _format_toml_key("name", name),
        _format_toml_key("question", f"Does {agent} solve {project}'s tasks better with {treatment.label}?"),
        '\n[design]\ncontrol = "without"',
        "repeats = 5  # for each task and arm, at most: the run stops once it can decide",
        "\n[limits]\n# budget_usd = 50  # at list prices\n# jobs = 2  # trials at once",
        "\n[defaults]",
        _format_toml_key("agent", agent),
        _format_toml_key("model", model) if model else '# model = "..."  # without one, the agent chooses',
    ]
    if globs:
        lines.append("# Taken out of every arm's tree, so that the control really lacks the treatment.")
        lines.append(_format_toml_key("remove", globs))
    if hosts := sorted(set(map(_parse_url_host, urls)) - {""}):
        lines.append("# Every arm may reach the servers' hosts, so that only the treatment differs.")
        lines.append(_format_toml_key("network", hosts))
    lines += ["\n[arms.without]", "\n[arms.with]", *_render_treatment_keys(treatment, _TREATMENT_FOLDER)]
    if sham:
        lines += ["\n[arms.sham]  # neutral text of the same length", *_render_treatment_keys(treatment, _SHAM_FOLDER)]
    return "\n".join(lines) + "\n"


def _render_treatment_keys(treatment: Treatment, folder: str) -> list[str]:
    if treatment.kind != "mcp":
        return [_format_toml_key("files" if treatment.kind == "instructions" else "skills", folder)]
    variables = sorted(set(re.findall(r"\$\{([A-Za-z_]\w*)\}", json.dumps(treatment.servers), re.ASCII)))
    env = [_format_toml_key(f"env.{name}", f"${{{name}}}") for name in variables]
    return [_format_toml_key("mcp", f"{folder}/{MCP_FILE}"), *env]


def _parse_url_host(url: str) -> str:
    try:
        host = urlsplit(url).netloc.rpartition("@")[2]
    except ValueError:
        return ""
    return host if re.fullmatch(r"[A-Za-z0-9.-]+(:\d+)?", host) else ""


def _format_toml_key(name: str, value: Any) -> str:
    item = tomlkit.item(value)
    if isinstance(value, list) and len(str(value)) > 100:
        item = item.multiline(True)
    return f"{name} = {item.as_string()}"
