"""Implements `fairtrial grade`, which runs one task's suite on any folder."""

from pathlib import Path

from fairtrial.config.inputs import parse_toml, read_limited_file
from fairtrial.config.inputs__1_sources import InputReader
from fairtrial.config.load import EXPERIMENT_FILE
from fairtrial.config.schema import ExperimentFile, TaskFile
from fairtrial.config.tasks import load_task
from fairtrial.core import limits
from fairtrial.core.errors import BadInput
from fairtrial.core.globs import matching_paths
from fairtrial.grading.calibration import find_key_problems, find_reference_problems
from fairtrial.grading.grader import Grader
from fairtrial.grading.scoring import grade_tree, grade_with_retries, make_scoring_key, mark_reference_passed
from fairtrial.harbor import prepare
from fairtrial.harbor.prepare__1_calibration import find_reward_problem
from fairtrial.model.outcome import Grade
from fairtrial.model.registration import ScoringKey
from fairtrial.trees.scan import read_folder
from fairtrial.trees.tree import changed_files, implied_folders
from fairtrial.workflows.calibrate import calibration_error
from fairtrial.workflows.project import ExperimentPaths, open_project


def grade_folder(task_folder: Path, tree: Path, sandbox: str | None) -> tuple[ScoringKey, Grade]:
    """Grade the folder `tree` by a task's suite, with the defaults and sandbox of the experiment around the task."""
    if not tree.is_dir():
        raise BadInput(f"{tree} is not a folder. Name the folder that holds the work to grade.")
    folder = task_folder.resolve()
    if (folder / EXPERIMENT_FILE).exists() or not folder.is_dir():
        raise BadInput(f"{task_folder} is not a task's folder. Name one such as {task_folder}/tasks/NAME.")
    root = next((parent for parent in folder.parents if (parent / EXPERIMENT_FILE).is_file()), folder.parent)
    file = None
    if (root / EXPERIMENT_FILE).is_file():
        data = read_limited_file(root / EXPERIMENT_FILE, EXPERIMENT_FILE, limits.CONFIG_BYTES)
        file = parse_toml(data, EXPERIMENT_FILE, ExperimentFile)
    with open_project(ExperimentPaths.from_folder(root)) as project:
        task = load_task(folder, file.task_defaults if file else TaskFile(), InputReader(root, project.blobs))
        if task.suite is None:
            raise BadInput(f"{task_folder} has no suite. Add tests/, or suite.command in task.toml.")
        host = project.create_host(sandbox or (file.sandbox if file else "auto"), [folder], [task])
        task = prepare.prepare_harbor_task(task, project.blobs, host)
        grader = Grader(task, project.blobs, host)
        if task.harbor and (problem := find_reward_problem(grader)):
            raise calibration_error([f"{task.name}: {problem}"])
        name = task.references[0].name
        reference = grader.run(grader.reference_tree(name))
        key = make_scoring_key(grader.suite, reference.results)
        # A reference that fails may have left tests uncollected, and every total would then be wrong.
        problems = list(find_key_problems(grader, key, name, reference))
        if problems := problems or find_reference_problems(grader, key, name, reference):
            raise calibration_error(problems)
        mark_reference_passed(grader)
        keep = implied_folders(grader.repo) | grader.repo.keys()
        work = read_folder(tree.resolve(), project.blobs, keep=keep, on_packages=lambda _: None)
        found = grade_with_retries(lambda: grade_tree(grader, key, work, {})).grade
        if matching_paths(grader.suite.protect, grader.repo.keys() & changed_files(grader.repo, work)):
            found = found.replace(flags=tuple(dict.fromkeys([*found.flags, "tampered"])))
        return key, found
