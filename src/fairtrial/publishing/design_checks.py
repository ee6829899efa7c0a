"""The stored design against the files that it was made from: those retained, and those beside the record."""

import math
import os
from functools import partial
from pathlib import Path
from typing import Any

from fairtrial.config import factors
from fairtrial.config.arms import SeatResolver, resolve_arm
from fairtrial.config.differences import build_starting_trees
from fairtrial.config.load import EXPERIMENT_FILE, resolve_metric_scale
from fairtrial.config.schema import ExperimentFile, TaskFile
from fairtrial.config.sources import InputReader, image_from_dockerfile
from fairtrial.config.tasks import apply_task_defaults, resolve_environment
from fairtrial.config.toml_file import parse_toml
from fairtrial.core import limits
from fairtrial.core.files import read_untrusted_file
from fairtrial.core.hashing import digest
from fairtrial.core.text import decode_text_file
from fairtrial.harbor.load import HARBOR_TASK_FOLDERS, HarborTaskFile, build_harbor_task, with_starting_tree
from fairtrial.judge.rubric import load_judge
from fairtrial.model.experiment import Experiment, ImageSource, Task, TokenRates
from fairtrial.model.registration import Registration
from fairtrial.publishing.attempt_checks import check_judge_calibration
from fairtrial.publishing.file_checks import RecordFiles
from fairtrial.publishing.verification import Verification, describe_differences
from fairtrial.record.contents import find_line_ending_changes
from fairtrial.stats.looks import plan_looks
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.git import explain_line_ending_change
from fairtrial.trees.tree import changed_files, load_tree

_HOST_KEYS = ("files", "skills", "mcp")  # resolving these would read paths that a stranger chose


def check_design(
    registration: Registration, files: RecordFiles, scratch: BlobStore, where: str, result: Verification
) -> None:
    experiment = registration.experiment
    _check_looks(registration, where, result)
    if build_starting_trees(experiment, scratch) != registration.starts:
        result.add_problem(f"{where}: the starting trees are not what the tasks and the arms make.")
    file = parse_toml(files.read(experiment.inputs[EXPERIMENT_FILE]), EXPERIMENT_FILE, ExperimentFile)
    seats = SeatResolver(file.seats)
    stored, said = _stored(experiment), _said(file, experiment, seats, scratch)
    judge = load_judge(file, lambda name: files.read(experiment.inputs[name]), seats, scratch)
    stored |= _flat("judge", dict(experiment.judge or {}))
    said |= _flat("judge", dict(judge or {}))
    check_judge_calibration(registration, where, result)
    for task in experiment.tasks:
        stored |= _flat(f"tasks.{task.name}", _stored_task(task))
        if task.harbor:
            said |= _flat(f"tasks.{task.name}", _stored_task(_said_harbor_task(task, experiment, files, scratch)))
            result.unchecked["starting trees and references that a Harbor task's image and solve.sh made"] += 1
        else:
            said |= _flat(f"tasks.{task.name}", _said_task(task, file, experiment, files, scratch))
    for name in experiment.inputs:
        if name.endswith("/instruction.md") and name.rpartition("/")[0] not in {t.folder for t in experiment.tasks}:
            result.add_problem(f"{where}: {name} was frozen, but the stored design has no such task.")
    for difference in describe_differences(stored, said):
        result.add_problem(
            f"{where}: the stored design's {difference} as the retained {EXPERIMENT_FILE} and task files say."
        )
    result.checked["registrations"] += 1


def _check_looks(registration: Registration, where: str, result: Verification) -> None:
    experiment = registration.experiment
    alpha, fixed = experiment.decision.alpha / experiment.contrast_count, experiment.design.stopping == "fixed"
    expected = [
        n for look in (() if fixed else plan_looks(experiment.stage_count, alpha, sequential=True)) for n in look
    ]
    stored = [number for look in registration.looks for number in look]
    if len(expected) != len(stored) or not all(
        math.isclose(a, b, rel_tol=1e-6) for a, b in zip(expected, stored, strict=True)
    ):
        result.add_problem(f"{where}: the looks' boundaries are not those that alpha and the cap give.")


def _flat(prefix: str, table: dict[str, Any]) -> dict[str, Any]:
    return {f"{prefix}.{key}": value for key, value in table.items()}


def _stored(experiment: Experiment) -> dict[str, Any]:
    found = {key: getattr(experiment, key) for key in ("name", "question", "sandbox", "simulated", "metrics", "prices")}
    found |= _flat("design", dict(experiment.design)) | _flat("decision", dict(experiment.decision))
    for arm in experiment.arms:
        found |= _flat(f"arms.{arm.name}", arm.model_dump(exclude=set(_HOST_KEYS)))
    return found | {"tools": experiment.tools}


def _said(file: ExperimentFile, experiment: Experiment, seats: SeatResolver, scratch: BlobStore) -> dict[str, Any]:
    cells, design = factors.define_arms(file), file.design
    found = {key: getattr(file, key) for key in ("name", "question", "sandbox", "simulated")}
    found["metrics"] = {name: resolve_metric_scale(name, keys) for name, keys in file.metrics.items()}
    found["prices"] = {model: TokenRates(**keys.model_dump()) for model, keys in file.prices.items()}
    found |= _flat("design", design.model_dump()) | _flat("decision", file.decision.model_dump())
    found["design.control"] = factors.resolve_control(file, cells)
    found["design.scope"] = design.scope or ("similar-tasks" if design.repeats == 1 else "these-tasks")
    found["design.seed"] = experiment.design.seed if design.seed is None else design.seed
    sources = InputReader(scratch.root, scratch)
    # The methods as they were frozen, not as this release bundles them.
    sources.inputs = {name: blob for name, blob in experiment.inputs.items() if name.startswith("methods/")}
    for cell in cells:
        keys = {key: value for key, value in cell.keys.items() if key not in _HOST_KEYS}
        bare = factors.ArmDefinition(cell.name, cell.where, cell.levels, keys)
        arm = resolve_arm(bare, file, sources, seats)
        found |= _flat(f"arms.{arm.name}", arm.model_dump(exclude=set(_HOST_KEYS)))
    return found | {"tools": experiment.inputs.get("tools/")}


def _stored_task(task: Task) -> dict[str, Any]:
    suite = task.suite.model_dump(mode="json") if task.suite else {}
    found = {"instruction": task.instruction, "env": task.env, "repo": task.repo, **suite, **dict(task.environment)}
    if task.harbor:
        found |= {"harbor": task.harbor, "references": [(r.name, r.kind, r.solution) for r in task.references]}
    return found


def _said_harbor_task(task: Task, experiment: Experiment, files: RecordFiles, scratch: BlobStore) -> Task:
    def path(name: str) -> str:
        return os.path.normpath(f"{task.folder}/{name}")

    inputs = experiment.inputs
    keys = parse_toml(files.read(inputs[path("task.toml")]), "task.toml", HarborTaskFile)
    stored = {name: inputs[f"{path(name)}/"] for name in HARBOR_TASK_FOLDERS if f"{path(name)}/" in inputs}
    instruction, sources = files.read(inputs[path("instruction.md")]), InputReader(scratch.root, scratch)
    said = build_harbor_task(
        task.name, task.folder, keys, instruction, stored, sources, downloads=task.with_grading_image() != task
    )
    assert said.harbor
    return with_starting_tree(said, task.repo, said.harbor.workdir or task.environment.workdir)


def _said_image(
    dockerfile: str, base: str, task: Task, experiment: Experiment, scratch: BlobStore
) -> ImageSource | None:
    folder, name = os.path.split(os.path.normpath(os.path.join(base, dockerfile)))
    inputs, sources = experiment.inputs, InputReader(scratch.root, scratch)
    if dockerfile.startswith(("/", "~")) or folder.startswith(".."):  # its name depends on where the folder was
        contexts = [tree for path, tree in inputs.items() if path.endswith("/")]
    else:
        contexts = [inputs[f"{folder}/"]] if f"{folder}/" in inputs else []
    entries = {tree: load_tree(tree, scratch).get(name) for tree in contexts}
    images = [
        image_from_dockerfile(tree, name, sources) for tree, entry in entries.items() if entry and entry.kind != "link"
    ]
    return task.environment.image if task.environment.image in images else next(iter(images), None)


def _said_task(
    task: Task, file: ExperimentFile, experiment: Experiment, files: RecordFiles, scratch: BlobStore
) -> dict[str, Any]:
    def frozen(name: str) -> str | None:
        return experiment.inputs.get(os.path.normpath(f"{task.folder}/{name}") + "/" * name.endswith("/"))

    shared, toml = file.task_defaults, frozen("task.toml")
    own = parse_toml(files.read(toml), "task.toml", TaskFile) if toml else TaskFile()
    text = decode_text_file(files.read(frozen("instruction.md") or ""), "instruction.md")
    found = {"instruction": digest(text.encode()), "env": shared.env | own.env, "repo": frozen("repo/") or task.repo}
    named = own if own.image or own.dockerfile else shared
    image = ImageSource(name=named.image) if named.image else None
    if named.dockerfile:
        image = _said_image(named.dockerfile, task.folder if named is own else ".", task, experiment, scratch)
    found |= dict(resolve_environment(apply_task_defaults(shared, own), image, "task.toml"))
    suite = shared.suite.model_copy(update=own.suite.explicit_values()).model_dump(mode="json")
    layers = own.layers if "layers" in own.explicit_values() else shared.layers
    if frozen("tests/") or suite["command"] is not None:
        return found | suite | {"tests": frozen("tests/"), "layers": {k: list(v) for k, v in layers.items()}}
    return found


def check_inputs_beside_record(
    root: Path, record: Path, experiment: Experiment, scratch: BlobStore, result: Verification
) -> None:
    sources = InputReader(root, scratch)
    tasks = (Path(os.path.normpath(root / task.folder)) for task in experiment.tasks)
    sources.private_paths = [root, root / EXPERIMENT_FILE, record, root / "record", *tasks]
    converted: list[str] = []
    added = {f"{task.folder}/{name}": "" for task in experiment.tasks for name in ("task.toml", "tests/", "repo/")}
    for name, frozen in (added | experiment.inputs).items():
        path = root / name
        from_git = "@" in name and ":" in name
        if from_git or not path.is_relative_to(root) or Path(os.path.realpath(path)) != path:
            result.unchecked["inputs from git, from outside the folder or behind a link"] += bool(frozen)
            continue
        if name.startswith("methods/") and not (root / "methods" / name.split("/")[1]).exists():
            continue  # it was a bundled method
        if not frozen:
            changed = [name] if path.exists() else []
        elif not name.endswith("/"):
            data = read_untrusted_file(path, limits.DELIVERED_BYTES)
            changed = [name] if data is None or digest(data) != frozen else []
        elif frozen in scratch:
            # Git keeps no empty folder.
            read = (
                partial(sources.store_tools, path)
                if name.startswith("methods/")
                else partial(sources.store_folder, name, root)
            )
            now = load_tree(read(name), scratch) if path.is_dir() else {}
            changed = [name + inner for inner in changed_files(load_tree(frozen, scratch), now)]
        else:
            continue
        result.checked["inputs beside the record"] += bool(frozen)
        only_endings = set(find_line_ending_changes(root, {name: frozen}, changed, scratch)) if frozen else set()
        converted += sorted(only_endings)
        for each in changed:
            if each not in only_endings:
                result.add_problem(f"{each}, beside the record, is not as it was registered.")
    if converted:
        result.add_problem(explain_line_ending_change(converted))
