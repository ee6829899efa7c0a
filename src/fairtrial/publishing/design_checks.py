"""The stored design against the files that it was made from: those retained, and those beside the record."""

import math
import os
from functools import partial
from pathlib import Path
from typing import Any

from fairtrial.config.differences import build_starting_trees
from fairtrial.config.load import EXPERIMENT_FILE, UNRELOADED_KEYS, reload_experiment
from fairtrial.config.sources import InputReader
from fairtrial.core import limits
from fairtrial.core.files import read_untrusted_file
from fairtrial.core.hashing import digest
from fairtrial.model.experiment import Experiment
from fairtrial.model.registration import Registration
from fairtrial.publishing.attempt_checks import check_judge_calibration
from fairtrial.publishing.file_checks import RecordFiles
from fairtrial.publishing.verification import Verification, describe_differences
from fairtrial.record.contents import find_line_ending_changes
from fairtrial.stats.looks import plan_looks
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.git import explain_line_ending_change
from fairtrial.trees.tree import changed_files, load_tree


def check_design(
    registration: Registration, files: RecordFiles, scratch: BlobStore, where: str, result: Verification
) -> None:
    """Report where a registration is not what its own frozen input files give."""
    experiment = registration.experiment
    _check_looks(registration, where, result)
    if build_starting_trees(experiment, scratch) != registration.starts:
        result.add_problem(f"{where}: the starting trees are not what the tasks and the arms make.")
    with result.catch_errors(where):
        check_judge_calibration(registration, where, result)
    reloaded = reload_experiment(experiment, files, scratch)
    harbor_tasks = sum(task.harbor is not None for task in experiment.tasks)
    result.unchecked["starting trees and references that a Harbor task's image and solve.sh made"] += harbor_tasks
    folders = {task.folder for task in experiment.tasks}
    for name in experiment.inputs:
        if name.endswith("/instruction.md") and name.rpartition("/")[0] not in folders:
            result.add_problem(f"{where}: {name} was frozen, but the stored design has no such task.")
    for difference in describe_differences(_comparable_keys(experiment), _comparable_keys(reloaded)):
        result.add_problem(
            f"{where}: the stored design's {difference} as the retained experiment.toml and task files say."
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


def _comparable_keys(experiment: Experiment) -> dict[str, Any]:
    """Return each setting that the frozen inputs fix, under a dotted name such as "design.repeats"."""
    tables = {
        "design": dict(experiment.design),
        "decision": dict(experiment.decision),
        "judge": dict(experiment.judge or {}),
    }
    for arm in experiment.arms:
        tables[f"arms.{arm.name}"] = arm.model_dump(exclude=UNRELOADED_KEYS)
    for task in experiment.tasks:
        suite = task.suite.model_dump(mode="json") if task.suite else {}
        table = {"instruction": task.instruction, "env": task.env, "repo": task.repo, **suite, **dict(task.environment)}
        if task.harbor:
            table |= {"harbor": task.harbor, "references": [(r.name, r.kind, r.solution) for r in task.references]}
        tables[f"tasks.{task.name}"] = table
    keys = {f"{prefix}.{key}": value for prefix, table in tables.items() for key, value in table.items()}
    for key in ("name", "question", "sandbox", "simulated", "metrics", "prices", "tools"):
        keys[key] = getattr(experiment, key)
    return keys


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
