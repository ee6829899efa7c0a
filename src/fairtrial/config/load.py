"""Loads an `Experiment`, from its folder or from the inputs that a record has frozen."""

import glob
import os
from pathlib import Path

from fairtrial.config import factors
from fairtrial.config.ablation import add_ablated_skill, check_ablation_keys, note_copies_in_tasks, resolve_ablation
from fairtrial.config.arms import SeatResolver, check_arms_differ, resolve_arm, resolve_mount_path
from fairtrial.config.checks import fit_checks_to_arms
from fairtrial.config.inputs import FrozenInputReader, InputReader
from fairtrial.config.methods import check_phase_overrides
from fairtrial.config.schema import DesignKeys, ExperimentFile, MetricKeys
from fairtrial.config.tasks import load_tasks, reload_task
from fairtrial.core import limits
from fairtrial.core.errors import BadInput
from fairtrial.core.metrics import is_judged
from fairtrial.judge.rubric import keep_frozen_view, load_judge, reject_phases_named_judge, require_judge_has_work
from fairtrial.model.experiment import Arm, Design, Experiment, MetricScale, RunLimits, built_in_scale, is_ratio
from fairtrial.trees.blobs import BlobStore

EXPERIMENT_FILE = "experiment.toml"
UNRELOADED_KEYS = {"files", "skills", "mcp", "plugins"}  # resolving these keys of an arm takes the author's own paths


def load_experiment(root: Path, record: Path, blobs: BlobStore, *, top_skills_only: bool = False) -> Experiment:
    """Load and check the experiment in the folder `root`, and store its inputs in `blobs`.

    `record` is left out of any input folder that holds it. For `top_skills_only`, see `read_skills`.
    """
    if not (root / EXPERIMENT_FILE).exists():
        raise BadInput(f"There is no {EXPERIMENT_FILE} in {root}. Name an experiment's folder, or run: fairtrial init")
    reader = InputReader(root, blobs)
    file = reader.read_toml(root / EXPERIMENT_FILE, ExperimentFile)
    if file.ablation:
        check_ablation_keys(file)
    definitions = factors.define_arms(file)
    _check_selection_keys(file, len(definitions))
    folders = _find_task_folders(root, file.tasks)
    _check_trial_count(file.design, len(definitions), len(folders))
    hidden = [path.resolve() for path in (record, root / "record", *folders)]
    rubric = [(root / file.judge.rubric).resolve()] if file.judge else []
    reader.private_paths = [root, root / EXPERIMENT_FILE, *hidden, *rubric]
    check_phase_overrides(file, reader)
    experiment = add_ablated_skill(_resolve_experiment(file, definitions, reader, top_skills_only), reader)
    if not (file.design.a_a or file.ablation):
        check_arms_differ(experiment.arms)
    _check_mounts(experiment.arms, root, hidden)
    _check_ablated_file_is_out_of_reach(experiment, root)
    if experiment.judge:
        reject_phases_named_judge(experiment.arms)
    tasks = load_tasks(folders, file.task_defaults, reader, judged=experiment.rubric_judge is not None)
    _check_tools_executable(root / "tools")
    _check_decision_rule(experiment)
    experiment = experiment.replace(tasks=tasks, inputs=dict(sorted(reader.inputs.items())))
    require_judge_has_work(experiment)
    return fit_checks_to_arms(note_copies_in_tasks(experiment, blobs), blobs)


def reload_experiment(registered: Experiment, record: BlobStore, scratch: BlobStore) -> Experiment:
    """Load a registered experiment again from the inputs in a record's blobs, so that the two can be compared.

    It opens no path that the record names, and runs nothing. It leaves out the arms' `UNRELOADED_KEYS` and the checks
    of `load_experiment`, which an earlier release may not have made. Methods are read as they were frozen.
    """
    reader = FrozenInputReader(registered.inputs, record, scratch)
    file = reader.read_toml(Path(EXPERIMENT_FILE), ExperimentFile)
    definitions = factors.define_arms(file)
    for definition in definitions:
        for key in UNRELOADED_KEYS:
            definition.keys.pop(key, None)
    experiment = _resolve_experiment(file, definitions, reader, top_skills_only=False)
    tasks = tuple(reload_task(task, file.task_defaults, reader) for task in registered.tasks)
    if any(task.checks for task in tasks):  # which of them count depends on the skills and servers, as registered
        tasks = fit_checks_to_arms(registered.replace(tasks=tasks), scratch).tasks
    experiment = keep_frozen_view(experiment.replace(inputs=registered.inputs), registered, record)
    seed = registered.design.seed if file.design.seed is None else file.design.seed  # `freeze` draws a missing one
    return experiment.replace(tasks=tasks, design=experiment.design.replace(seed=seed))


def _resolve_experiment(
    file: ExperimentFile, definitions: list[factors.ArmDefinition], reader: InputReader, top_skills_only: bool
) -> Experiment:
    """Build an experiment, less its tasks and its list of inputs, from a folder or from a record."""
    seats, root = SeatResolver(file.seats), reader.root
    arms = tuple(resolve_arm(arm, file, reader, seats, top_skills_only) for arm in definitions)
    judge = load_judge(file, reader, seats)
    jobs = file.limits.jobs or sum(seat.jobs or 0 for seat in seats.seats.values()) or 1
    control = factors.resolve_control(file, definitions)
    scope = file.design.scope or ("similar-tasks" if file.design.repeats == 1 else "these-tasks")
    design = Design(**file.design.model_dump() | {"control": control, "scope": scope})
    if len(arms) == 1:  # with nothing to compare, no look could stop it
        design = design.replace(stopping="fixed", futility=False)
    return Experiment(
        **file.model_dump(include={"name", "question", "sandbox", "simulated", "decision", "prices"}),
        arms=arms,
        tasks=(),
        tools=reader.store_folder("tools", root, "tools") if reader.exists(root, "tools/") else None,
        judge=judge,
        ablation=resolve_ablation(file.ablation.file, arms[0], reader) if file.ablation else None,
        seats=seats.seats,
        design=design,
        metrics={name: _resolve_metric_scale(name, keys) for name, keys in file.metrics.items()},
        limits=RunLimits(**file.limits.model_dump(exclude={"timeout"}) | {"jobs": jobs}),
        inputs={},
    )


def _find_task_folders(root: Path, patterns: list[str]) -> list[Path]:
    """Return the folders that `patterns` match, sorted by name, less those that a "!" pattern matches."""
    found: dict[str, Path] = {}
    left_out: set[Path] = set()
    for pattern in sorted(patterns, key=lambda pattern: not pattern.startswith("!")):
        paths = [Path(os.path.abspath(root / match)) for match in glob.glob(pattern.removeprefix("!"), root_dir=root)]
        folders = [path for path in paths if path.is_dir() and path.name != "__pycache__"]
        if not folders:
            raise BadInput(
                f"{EXPERIMENT_FILE}: tasks has '{pattern}', which matches no folder. "
                "A task is a folder, such as tasks/first/, that holds an instruction.md."
            )
        if pattern.startswith("!"):
            left_out.update(folders)
        for folder in folders:
            if folder not in left_out and found.setdefault(folder.name, folder) != folder:
                raise BadInput(f"{EXPERIMENT_FILE}: two tasks are named '{folder.name}'. Rename one folder.")
    if left_out and not found:
        raise BadInput(f'{EXPERIMENT_FILE}: tasks leaves no task. Name some, as in tasks = ["tasks/*", "!tasks/slow"].')
    return [found[name] for name in sorted(found)]


def _check_selection_keys(file: ExperimentFile, arms: int) -> None:
    """Raise BadInput if `design.select` has nothing to choose from, or another key contradicts it."""
    where = f"{EXPERIMENT_FILE}: design"
    if not file.design.select:
        if "selection_repeats" in file.design.model_fields_set:
            raise BadInput(f'{where}.selection_repeats is only for select = "best". Add that, or remove it.')
    elif file.factors:
        raise BadInput(f"{where}.select cannot be used with [factors]. Write each variant as an [arms.NAME] table.")
    elif arms < 3:
        raise BadInput(f"{where}.select needs two or more arms besides the control. Add a variant, or remove it.")


def _check_trial_count(design: DesignKeys, arms: int, tasks: int) -> None:
    planned, keys = arms * tasks * design.repeats, "design.repeats"
    if design.select:
        from fairtrial.stats.selection import count_survivors

        planned = tasks * (2 * design.repeats + sum(count_survivors(arms - 1)) * design.selection_repeats)
        keys += " or design.selection_repeats"
    if planned > (most := limits.PLANNED_TRIALS):
        raise BadInput(f"{EXPERIMENT_FILE} plans {planned:,} trials, and the limit is {most:,}. Lower {keys}.")


def _check_ablated_file_is_out_of_reach(experiment: Experiment, root: Path) -> None:
    """Raise BadInput if the whole of an ablated file lies in a folder that every trial is given."""
    if experiment.ablation is None:
        return
    path = (root / experiment.ablation.file).resolve()
    for folder in ("tools", *experiment.arms[0].mounts):
        if path.is_relative_to(resolve_mount_path(folder, root).resolve()):
            raise BadInput(
                f"{EXPERIMENT_FILE}: ablation.file is in '{folder}', where every trial could read all its sections. "
                "Move it to a folder such as treatment/."
            )


def _check_decision_rule(experiment: Experiment) -> None:
    """Raise BadInput if the keys of [design] or [decision] contradict each other, or a margin is a percentage."""
    design, decision, where = experiment.design, experiment.decision, f"{EXPERIMENT_FILE}: decision"
    if design.repeats == 1 and design.scope == "these-tasks":
        raise BadInput(
            f'{EXPERIMENT_FILE}: design.scope = "these-tasks" needs design.repeats of 2 or more, to measure each '
            'task\'s noise. Raise repeats, or use "similar-tasks".'
        )
    if design.futility and design.stopping == "fixed":
        raise BadInput(f'{EXPERIMENT_FILE}: design.futility stops a run early, so it needs stopping = "sequential".')
    if decision.asks != "difference" and design.futility:
        raise BadInput(
            f'{EXPERIMENT_FILE}: design.futility is only for asks = "difference". A one-sided question already stops '
            "once its answer is no. Remove it."
        )
    if decision.asks != "difference" and decision.alpha >= 0.5:
        raise BadInput(f"{where}.alpha must be under 0.5 for a one-sided question. The usual value is 0.05.")
    if decision.pass_fail and all(is_ratio(name, experiment.metrics) for name in (decision.metric, *decision.guards)):
        raise BadInput(f"{where}.pass_fail needs a score as the metric or as a guard, and there is none. Remove it.")
    if decision.metric in decision.guards:
        raise BadInput(f"{where}.guards has '{decision.metric}', which is the deciding metric. Remove it.")
    for metric, margin in {decision.metric: decision.margin, **decision.guards}.items():
        if margin >= (5 if is_ratio(metric, experiment.metrics) else 1):
            key = "margin" if metric == decision.metric else f"guards.{metric}"
            raise BadInput(f"{where}.{key} is a share, not a percentage. For ten points or 10%, write 0.10.")


def _check_mounts(arms: tuple[Arm, ...], root: Path, hidden: list[Path]) -> None:
    for arm in arms:
        for mount in arm.mounts:
            path, where = resolve_mount_path(mount, root), f"{EXPERIMENT_FILE}: the arm {arm.name} mounts '{mount}'"
            if not path.exists():
                raise BadInput(f"{where}, which does not exist. Fix the path.")
            if any(path.resolve().is_relative_to(folder) for folder in hidden):
                raise BadInput(f"{where}, which is part of a task or the record. Copy what it needs to tools/.")
            if str(path) in ("/", "/tmp", "/proc", "/dev") or path.is_relative_to("/sandbox"):
                raise BadInput(f"{where}, which would cover the sandbox's own folders. Name a smaller folder.")


def _check_tools_executable(tools: Path) -> None:
    for path in tools.glob("*"):
        # A script with an extension is usually given to its interpreter, and needs no mode.
        if path.is_file() and not path.suffix and not os.access(path, os.X_OK):
            with path.open("rb") as file:
                if file.read(2) == b"#!":
                    raise BadInput(f"tools/{path.name} is not executable. Run: chmod +x {path}")


def _resolve_metric_scale(name: str, keys: MetricKeys) -> MetricScale:
    where, built_in = f"{EXPERIMENT_FILE}: metrics.{name}", built_in_scale(name)
    if is_judged(name):
        raise BadInput(f"{where} is model-judged, and its scale is fixed. Remove the table.")
    better = keys.better or (built_in.better if built_in else None)
    if better is None:
        raise BadInput(f'{where} must say which way is better. Add better = "lower" or "higher".')
    if keys.range is None:
        return MetricScale(better=better, floor=keys.floor or (built_in.floor if built_in else None))
    low, high = keys.range
    if not 0 < high - low < float("inf") or keys.floor:
        raise BadInput(f"{where}.range must be [lowest, highest], and a metric with a range takes no floor.")
    return MetricScale(better=better, range=(low, high))
