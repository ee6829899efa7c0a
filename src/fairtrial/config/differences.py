"""Works out how the arms differ: in their starting trees, their settings and the instruction files that they load."""

import json
import shlex
from collections.abc import Iterable

from fairtrial.agents.registry import AGENTS
from fairtrial.config.instruction_files import predict_instruction_files
from fairtrial.core.errors import BadInput
from fairtrial.core.globs import matching_paths
from fairtrial.core.text import format_duration
from fairtrial.core.values import Command
from fairtrial.model.experiment import Ablation, Arm, Experiment, Phase, Task
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import Tree, TreeEntry, apply_changes, load_tree, store_tree

SettingsByArm = dict[str, dict[str, str]]  # setting -> arm -> value; an arm that lacks it has ""
InstructionFilesByArm = dict[str, dict[str, list[str]] | None]  # arm -> path -> tasks; None if it runs no agent


def build_starting_trees(experiment: Experiment, blobs: BlobStore) -> dict[str, dict[str, str]]:
    """Store the tree that each arm starts from on each task, and return the hashes by task and then by arm."""
    starts = {}
    for task in experiment.tasks:
        repo = load_tree(task.repo, blobs)
        if experiment.ablation:
            start = _without_sections(
                apply_arm_files(repo, experiment.arms[0], blobs), experiment.ablation, task, blobs
            )
            starts[task.name] = dict.fromkeys((arm.name for arm in experiment.arms), store_tree(start, blobs))
            continue
        starts[task.name] = {
            arm.name: store_tree(apply_arm_files(repo, arm, blobs), blobs) if arm.remove or arm.files else task.repo
            for arm in experiment.arms
        }
    if not (experiment.design.a_a or experiment.ablation or any(task.needs_harbor_build for task in experiment.tasks)):
        _check_arms_differ_in_effect(experiment, starts)
    return starts


def apply_arm_files(repo: Tree, arm: Arm, blobs: BlobStore) -> Tree:
    """Return a task's tree with an arm's `remove` and `files` applied."""
    tree = apply_changes(repo, dict.fromkeys(matching_paths(arm.remove, repo)))
    for files in arm.files:
        tree = apply_changes(tree, load_tree(files, blobs))
    return tree


def _without_sections(tree: Tree, ablation: Ablation, task: Task, blobs: BlobStore) -> Tree:
    """Return the tree that all of an ablation's trials share: it has the file's opening, and no copy of the rest."""
    tree = apply_changes(tree, dict.fromkeys(ablation.copies.get(task.name, ())))
    return lay_ablated_file(tree, ablation.paths, ablation.assemble((), blobs), blobs)


def lay_ablated_file(tree: Tree, paths: Iterable[str], text: str, blobs: BlobStore) -> Tree:
    """Return `tree` with `text` as the file at each of `paths`."""
    return apply_changes(tree, {path: TreeEntry("file", blobs.put(text.encode())) for path in paths})


def _check_arms_differ_in_effect(experiment: Experiment, starts: dict[str, dict[str, str]]) -> None:
    seen: dict[tuple[str, ...], str] = {}
    for arm in experiment.arms:
        rest = arm.replace(name="", levels={}, remove=(), files=()).fingerprint()
        other = seen.setdefault((rest, *(start[arm.name] for start in starts.values())), arm.name)
        if other != arm.name:
            raise BadInput(
                f"experiment.toml: the arms {other} and {arm.name} are identical, because their `remove` and "
                "`files` leave the same starting tree on every task. Check the globs and the folder."
            )


def compare_arm_settings(experiment: Experiment, blobs: BlobStore) -> tuple[SettingsByArm, dict[str, str]]:
    """Return the settings that differ between arms, and those that every arm shares, as text."""
    # If one arm must list a setting phase by phase, so must another with that phase, or the two would seem to differ.
    listed = {(phase.name, key) for arm in experiment.arms for key in _list_varying_keys(arm) for phase in arm.phases}
    by_arm = {arm.name: _arm_settings(arm, listed, blobs) for arm in experiment.arms}
    names = dict.fromkeys(name for settings in by_arm.values() for name in settings)
    table = {name: {arm: settings.get(name, "") for arm, settings in by_arm.items()} for name in names}
    differ = {name: values for name, values in table.items() if len(set(values.values())) > 1}
    return differ, {name: next(iter(values.values())) for name, values in table.items() if name not in differ}


def list_instruction_files(experiment: Experiment, blobs: BlobStore) -> InstructionFilesByArm:
    """List what each arm's agents are expected to load from its starting trees."""
    starts, found = build_starting_trees(experiment, blobs), InstructionFilesByArm()
    for arm in experiment.arms:
        agents = {AGENTS[phase.agent].get_underlying_agent(phase.args) for phase in arm.phases if phase.agent}
        paths: dict[str, list[str]] = {}
        for tree in {start[arm.name] for start in starts.values()}:
            files = load_tree(tree, blobs) if agents else {}
            by_agent = (predict_instruction_files(agent, files, blobs).hidden_by for agent in agents)
            expected = (pair for hidden_by in by_agent for pair in hidden_by.items())
            paths[tree] = sorted({path for path, hidden_by in expected if hidden_by is None})
        tasks: dict[str, list[str]] = {}
        for task, start in starts.items():
            for path in paths[start[arm.name]]:
                tasks.setdefault(path, []).append(task)
        found[arm.name] = tasks if agents else None
    return found


def _list_varying_keys(arm: Arm) -> list[str]:
    """Return the settings that are not the same in all of an arm's phases."""
    phases = [_phase_settings(phase) for phase in arm.phases]
    return [key for key in phases[0] if len({settings[key] for settings in phases}) > 1]


def _arm_settings(arm: Arm, listed: set[tuple[str, str]], blobs: BlobStore) -> dict[str, str]:
    """Return an arm's settings as text. Those in `listed`, by phase and key, are given for each phase."""
    settings = {"phases": ", ".join(phase.name for phase in arm.phases)}
    by_phase = {phase.name: _phase_settings(phase) for phase in arm.phases}
    for key in next(iter(by_phase.values())):
        values = {name: found[key] for name, found in by_phase.items()}
        if not any((name, key) in listed for name in values) and key not in ("prompt", "produces"):
            settings[key] = next(iter(values.values()))
        else:
            settings |= {f"{name}.{key}": value for name, value in values.items()}
    # A script inherits the model of its arm's agent, and does not use it.
    used = {phase.model for phase in arm.phases if phase.has_model}
    for phase in arm.phases:
        if not phase.has_model and phase.model in used:
            settings.pop(f"{phase.name}.model", None)
    methods = (f"{m.name} {m.package.version}" if m.package and m.package.version else m.name for m in arm.methods)
    settings |= {
        "prompt_suffix": arm.prompt_suffix,
        "setup": "; ".join(map(_format_command, arm.setup)),
        "remove": ", ".join(arm.remove),
        "network": arm.network if isinstance(arm.network, str) else ", ".join(arm.network),
        "mounts": ", ".join(arm.mounts),
        "method": ", ".join(methods),
        "reply": arm.reply or "",
    }
    settings |= {f"skill {name}": tree[:12] for name, tree in arm.skills.items()}
    settings |= {f"plugin {plugin.name}": plugin.files[:12] for plugin in arm.plugins}
    settings |= {f"mcp {name}": json.dumps(server) for name, server in arm.mcp.items()}
    settings |= {f"env.{name}": value or '""' for name, value in arm.env.items()}
    for files in arm.files:
        settings |= {f"file {path}": _format_entry(entry) for path, entry in load_tree(files, blobs).items()}
    return {name: value for name, value in settings.items() if value}


def _phase_settings(phase: Phase) -> dict[str, str]:
    return {
        "agent": phase.agent or "",
        "agent_version": phase.agent_version or "",
        "command": _format_command(phase.command or ""),
        "model": phase.model or "",
        "args": shlex.join(phase.args),
        "base_url": phase.base_url or "",
        "seats": "" if phase.base_url else ", ".join(phase.seats),
        "prompt": phase.prompt,
        "produces": ", ".join(phase.produces),
        "timeout": format_duration(phase.timeout),
        "continue_on_failure": "true" if phase.continue_on_failure else "",
    }


def _format_entry(entry: TreeEntry) -> str:
    return entry.blob[:12] if entry.kind == "file" else f"{entry.blob[:12]} ({entry.kind})".lstrip()


def _format_command(command: Command) -> str:
    return command if isinstance(command, str) else shlex.join(command)
