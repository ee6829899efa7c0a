"""Checks the stored design against the files that it was made from: those retained, and those beside the record."""

import math
import os
from itertools import chain
from pathlib import Path
from typing import Any

from fairtrial.checks.calibration import assess_checks, judged_checks_fingerprint
from fairtrial.config.differences import build_starting_trees
from fairtrial.config.inputs import FrozenInputReader, InputReader
from fairtrial.config.load import EXPERIMENT_FILE, UNRELOADED_KEYS, reload_experiment
from fairtrial.config.schema import ExperimentFile
from fairtrial.config.skills import SKILL_FILE
from fairtrial.core import limits
from fairtrial.core.files import read_untrusted_file
from fairtrial.core.hashing import digest
from fairtrial.judge.calibration import find_ranking_problems, judge_calibration_fingerprint
from fairtrial.model.experiment import Experiment
from fairtrial.model.registration import Registration
from fairtrial.model.schedule import plan_pilot, plan_trials
from fairtrial.publishing.file_checks import RecordFiles
from fairtrial.publishing.verification import Verification, describe_differences
from fairtrial.record.contents import ABLATED_FILE, line_ending_changes
from fairtrial.record.history import History
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.git import explain_line_ending_change
from fairtrial.trees.tree import Tree, changed_files, load_changes, load_tree


def check_design(
    registration: Registration, files: RecordFiles, scratch: BlobStore, where: str, result: Verification
) -> None:
    """Report where a registration is not what its own frozen input files give."""
    experiment = registration.experiment
    _check_looks(registration, where, result)
    if build_starting_trees(experiment, scratch) != registration.starts:
        result.add_problem(f"{where}: the starting trees are not what the tasks and the arms make.")
    with result.catch_errors(where):
        _check_calibration_of_checks(registration, where, result)
    if experiment.rubric_judge:
        with result.catch_errors(where):
            _check_judge_calibration(registration, where, result)
    _check_ablated_skill(experiment, scratch, where, result)
    reloaded = reload_experiment(experiment, files, scratch)
    harbor_tasks = sum(task.harbor is not None for task in experiment.tasks)
    result.unchecked["starting trees and references that a Harbor task's image and solve.sh made"] += harbor_tasks
    folders = {task.folder for task in experiment.tasks}
    for name in experiment.inputs:
        if name.endswith("/instruction.md") and name.rpartition("/")[0] not in folders:
            result.add_problem(f"{where}: {name} was frozen, but the stored design has no such task.")
    source = f"{EXPERIMENT_FILE} and task files"
    for difference in describe_differences(_comparable_keys(experiment), _comparable_keys(reloaded)):
        result.add_problem(f"{where}: the stored design's {difference} as the retained {source} say.")
    result.checked["registrations"] += 1


def _check_looks(registration: Registration, where: str, result: Verification) -> None:
    experiment = registration.experiment
    looks = experiment.plan_looks() if experiment.design.stopping == "sequential" else ()
    due, stored = list(chain(*looks)), list(chain(*registration.looks))
    if len(due) != len(stored) or not all(math.isclose(a, b, rel_tol=1e-6) for a, b in zip(due, stored, strict=True)):
        result.add_problem(f"{where}: the looks' boundaries are not those that alpha and the cap give.")


def _check_ablated_skill(experiment: Experiment, blobs: BlobStore, where: str, result: Verification) -> None:
    if not (ablation := experiment.ablation) or not ablation.skill:
        return
    for arm in experiment.arms:
        if ablation.skill not in arm.skills or SKILL_FILE not in load_tree(arm.skills[ablation.skill], blobs):
            result.add_problem(f"{where}: the arm {arm.name} lacks the skill whose sections are tested.")


def check_sections_of_trials(history: History, files: RecordFiles, result: Verification) -> None:
    """Report each counted trial of an ablation whose file is not the one that its coins give. It needs only hashes."""
    experiment = history.registration.experiment
    if (ablation := experiment.ablation) is None:
        return
    for trial in (*plan_trials(experiment), *plan_pilot(experiment)):
        if not ((attempt := history.graded_attempt(trial.id)) and (outcome := attempt.outcome)):
            continue
        found = {outcome.files.get(ABLATED_FILE, digest(b""))}
        if not experiment.arm(trial.arm).setup:  # which may change the file
            changes = load_changes(outcome.prepared, files) if outcome.prepared else {}
            opening = digest(ablation.assemble((), files).encode())
            found |= {entry.blob if (entry := changes.get(path)) else opening for path in ablation.paths}
        if found != {digest(ablation.assemble(trial.sections, files).encode())}:
            result.add_problem(f"{trial.id} was not given the sections that its coins chose.")
        result.checked["trials' sections"] += 1


def _check_judge_calibration(registration: Registration, where: str, result: Verification) -> None:
    experiment = registration.experiment
    for task in experiment.tasks:
        scored = registration.calibrations[task.name].judge
        rows = [(row.name, row.kind) for row in scored.rows] if scored else None
        expected = [(reference.name, reference.kind) for reference in task.references]
        if scored is None or rows != expected or scored.basis != judge_calibration_fingerprint(experiment, task):
            result.add_problem(f"{where}: this judge was not calibrated on the references of {task.name}.")
        elif any(find_ranking_problems(task, scored.rows, experiment.decision)):
            problem = f"the judge failed its calibration on {task.name}, and was frozen all the same"
            result.add_problem(f"{where}: {problem}.")


def _check_calibration_of_checks(registration: Registration, where: str, result: Verification) -> None:
    experiment = registration.experiment
    for task in experiment.tasks:
        judged = registration.calibrations[task.name].judged_checks
        if task.checks_of_kind("judge") and (not judged or judged.basis != judged_checks_fingerprint(experiment, task)):
            result.add_problem(f"{where}: this judge was not tried on the checks of {task.name}.")
    for calibration in assess_checks(experiment, registration.calibrations).values():
        for problem in calibration.problems:
            result.add_problem(f"{where}: calibration failed, and the design was frozen all the same. {problem}")


def _comparable_keys(experiment: Experiment) -> dict[str, Any]:
    """Return each setting that the frozen inputs fix, under a dotted name such as "design.repeats"."""
    tables = {name: dict(getattr(experiment, name) or {}) for name in ("design", "decision", "judge")}
    if experiment.ablation:  # finding the copies takes the tasks' source, which an export may withhold
        tables["ablation"] = experiment.ablation.model_dump(exclude={"copies"})
    for arm in experiment.arms:
        tables[f"arms.{arm.name}"] = arm.model_dump(exclude=UNRELOADED_KEYS)
    for task in experiment.tasks:
        suite = task.suite.model_dump(mode="json") if task.suite else {}
        table = {"instruction": task.instruction, "env": task.env, "repo": task.repo, **suite, **dict(task.environment)}
        table |= {f"checks.{check.name}": check.to_json() for check in task.checks}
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
    """Report each input in the experiment's folder `root` that is not as it was frozen. No link is followed."""
    reader = InputReader(root, scratch)
    private = [EXPERIMENT_FILE, "record", *(task.folder for task in experiment.tasks)]
    if experiment.judge:
        file = FrozenInputReader(experiment.inputs, scratch, scratch).read_toml(Path(EXPERIMENT_FILE), ExperimentFile)
        private += [file.judge.rubric] if file.judge else []
    reader.private_paths = [root, record, *(Path(os.path.normpath(root / name)) for name in private)]
    converted: list[str] = []
    # These would change a task by appearing, so they must be absent unless they were frozen.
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
            now: Tree = {}  # git keeps no empty folder
            if path.is_dir():
                is_tools = name.startswith("methods/")
                stored = reader.store_tools(path, name) if is_tools else reader.store_folder(name, root, name)
                now = load_tree(stored, scratch)
            changed = [name + inner for inner in changed_files(load_tree(frozen, scratch), now)]
        else:
            continue
        result.checked["inputs beside the record"] += bool(frozen)
        only_endings = set(line_ending_changes(root, {name: frozen}, changed, scratch)) if frozen else set()
        converted += sorted(only_endings)
        for each in changed:
            if each not in only_endings:
                result.add_problem(f"{each}, beside the record, is not as it was registered.")
    if converted:
        result.add_problem(explain_line_ending_change(converted))
