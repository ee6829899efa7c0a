"""Reads an experiment's folder into an Experiment."""

import glob
import os
from pathlib import Path

from fairtrial.config import factors
from fairtrial.config.arms import SeatResolver, check_arms_differ, resolve_arm, resolve_mount_path
from fairtrial.config.methods import check_phase_overrides
from fairtrial.config.schema import ExperimentFile, MetricKeys
from fairtrial.config.sources import InputReader
from fairtrial.config.tasks import load_tasks
from fairtrial.config.toml_file import parse_toml
from fairtrial.core import limits
from fairtrial.core.errors import BadInput
from fairtrial.core.metrics import is_judged
from fairtrial.judge.rubric import load_judge, reject_phases_named_judge
from fairtrial.model.experiment import Arm, Decision, Design, Experiment, MetricScale, RunLimits, TokenRates
from fairtrial.model.scales import built_in_scale, is_ratio
from fairtrial.trees.blobs import BlobStore

EXPERIMENT_FILE = "experiment.toml"


def load_experiment(root: Path, record: Path, blobs: BlobStore, *, top_skills_only: bool = False) -> Experiment:
    if not (root / EXPERIMENT_FILE).exists():
        raise BadInput(f"There is no {EXPERIMENT_FILE} in {root}. Name an experiment's folder, or run: fairtrial init")
    reader = InputReader(root, blobs)
    file = parse_toml(reader.read_file(root / EXPERIMENT_FILE, limits.CONFIG_BYTES), EXPERIMENT_FILE, ExperimentFile)
    definitions = factors.define_arms(file)
    folders = _find_task_folders(root, file.tasks)
    if (planned := len(definitions) * len(folders) * file.design.repeats) > limits.PLANNED_TRIALS:
        raise BadInput(
            f"{EXPERIMENT_FILE} plans {planned:,} trials, and the limit is {limits.PLANNED_TRIALS:,}. Lower design.repeats."
        )
    graded = [path.resolve() for path in (record, root / "record", *folders)]
    rubric = [(root / file.judge.rubric).resolve()] if file.judge else []
    reader.private_paths = [root, root / EXPERIMENT_FILE, *graded, *rubric]
    check_phase_overrides(file, reader)
    seats = SeatResolver(file.seats)
    arms = tuple(resolve_arm(arm, file, reader, seats, top_skills_only=top_skills_only) for arm in definitions)
    if not file.design.a_a:
        check_arms_differ(arms)
    _check_mounts(arms, root, graded)
    judge = load_judge(file, lambda name: reader.read_file(root / name, limits.CONFIG_BYTES), seats, blobs)
    if judge:
        reject_phases_named_judge(arms)
    tasks = load_tasks(folders, file.task_defaults, reader, judged=judge is not None)
    _check_tools_executable(root / "tools")
    tools = reader.store_folder("tools", root, "tools") if (root / "tools").exists() else None
    jobs = file.limits.jobs or sum(seat.jobs or 0 for seat in seats.seats.values()) or 1
    metrics = {name: resolve_metric_scale(name, keys) for name, keys in file.metrics.items()}
    return Experiment(
        name=file.name,
        question=file.question,
        sandbox=file.sandbox,
        simulated=file.simulated,
        arms=arms,
        tasks=tasks,
        tools=tools,
        judge=judge,
        seats=seats.seats,
        design=_resolve_design(file, factors.resolve_control(file, definitions)),
        decision=_resolve_decision(file, metrics),
        metrics=metrics,
        prices={model: TokenRates(**keys.model_dump()) for model, keys in file.prices.items()},
        limits=RunLimits(**file.limits.model_dump(exclude={"timeout"}) | {"jobs": jobs}),
        inputs=dict(sorted(reader.inputs.items())),
    )


def _find_task_folders(root: Path, patterns: list[str]) -> list[Path]:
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
        left_out.update(folders if pattern.startswith("!") else ())
        for folder in folders:
            if folder not in left_out and found.setdefault(folder.name, folder) != folder:
                raise BadInput(f"{EXPERIMENT_FILE}: two tasks are named '{folder.name}'. Rename one folder.")
    if left_out and not found:
        raise BadInput(f'{EXPERIMENT_FILE}: tasks leaves no task. Name some, as in tasks = ["tasks/*", "!tasks/slow"].')
    return [found[name] for name in sorted(found)]


def _resolve_design(file: ExperimentFile, control: str) -> Design:
    keys = file.design
    if keys.repeats == 1 and keys.scope == "these-tasks":
        raise BadInput(
            f'{EXPERIMENT_FILE}: design.scope = "these-tasks" needs design.repeats of 2 or more, to measure each '
            'task\'s noise. Raise repeats, or use "similar-tasks".'
        )
    if keys.futility and keys.stopping == "fixed":
        raise BadInput(f'{EXPERIMENT_FILE}: design.futility stops a run early, so it needs stopping = "sequential".')
    scope = keys.scope or ("similar-tasks" if keys.repeats == 1 else "these-tasks")
    return Design(**keys.model_dump() | {"control": control, "scope": scope})


def _resolve_decision(file: ExperimentFile, metrics: dict[str, MetricScale]) -> Decision:
    keys = file.decision
    if keys.metric in keys.guards:
        raise BadInput(
            f"{EXPERIMENT_FILE}: decision.guards has '{keys.metric}', which is the deciding metric. Remove it."
        )
    margins = {"margin": (keys.metric, keys.margin), **{f"guards.{m}": (m, loss) for m, loss in keys.guards.items()}}
    for key, (metric, margin) in margins.items():
        if margin >= (5 if is_ratio(metric, metrics) else 1):
            raise BadInput(
                f"{EXPERIMENT_FILE}: decision.{key} is a share, not a percentage. For ten points or 10%, write 0.10."
            )
    return Decision(**keys.model_dump())


def _check_mounts(arms: tuple[Arm, ...], root: Path, graded: list[Path]) -> None:
    for arm in arms:
        for mount in arm.mounts:
            path, where = resolve_mount_path(mount, root), f"{EXPERIMENT_FILE}: the arm {arm.name} mounts '{mount}'"
            if not path.exists():
                raise BadInput(f"{where}, which does not exist. Fix the path.")
            if any(path.resolve().is_relative_to(folder) for folder in graded):
                raise BadInput(f"{where}, which is part of a task or the record. Copy what it needs to tools/.")
            if str(path) in ("/", "/tmp", "/proc", "/dev") or path.is_relative_to("/sandbox"):
                raise BadInput(f"{where}, which would cover the sandbox's own folders. Name a smaller folder.")


def _check_tools_executable(tools: Path) -> None:
    for path in tools.iterdir() if tools.is_dir() else ():
        # A script with an extension is usually given to its interpreter, and needs no mode.
        if path.is_file() and not path.suffix and not os.access(path, os.X_OK):
            with path.open("rb") as file:
                if file.read(2) == b"#!":
                    raise BadInput(f"tools/{path.name} is not executable. Run: chmod +x {path}")


def resolve_metric_scale(name: str, keys: MetricKeys) -> MetricScale:
    where, usual = f"experiment.toml: metrics.{name}", built_in_scale(name)
    if is_judged(name):
        raise BadInput(f"{where} is model-judged, and its scale is fixed. Remove the table.")
    better = keys.better or (usual.better if usual else None)
    if better is None:
        raise BadInput(f'{where} must say which way is better. Add better = "lower" or "higher".')
    if keys.range is None:
        return MetricScale(better=better, floor=keys.floor or (usual.floor if usual else None))
    low, high = keys.range
    if not 0 < high - low < float("inf") or keys.floor:
        raise BadInput(f"{where}.range must be [lowest, highest], and a metric with a range takes no floor.")
    return MetricScale(better=better, range=(low, high))
