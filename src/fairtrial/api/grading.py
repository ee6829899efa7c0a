"""`grade`: any folder against one task's suite."""

from pathlib import Path

from fairtrial.api import harbor
from fairtrial.api.calibrating import calibration_error
from fairtrial.api.session import ExperimentPaths, open_project
from fairtrial.core import limits
from fairtrial.core.errors import BadInput
from fairtrial.core.globs import matching_paths
from fairtrial.core.outcome import Grade
from fairtrial.design.calibration import ScoringKey
from fairtrial.design.load import EXPERIMENT_FILE
from fairtrial.design.schema import ExperimentFile, TaskFile
from fairtrial.design.sources import InputReader
from fairtrial.design.tasks import load_task
from fairtrial.design.toml_file import parse_toml, read_limited_file
from fairtrial.grading.calibrate import find_key_problems, find_reference_problems
from fairtrial.grading.delivered import grade_tree, grade_with_retries
from fairtrial.grading.harbor_checks import find_reward_problem
from fairtrial.grading.health import mark_reference_passed
from fairtrial.grading.score import make_answer_key
from fairtrial.grading.suite import Grader
from fairtrial.trees import tree as trees
from fairtrial.trees.scan import read_folder


def grade_folder(task_folder: Path, tree: Path, sandbox: str | None) -> tuple[ScoringKey, Grade]:
    """Grades any folder. The task takes its defaults and its sandbox from the experiment around it, if any."""
    if not tree.is_dir():
        raise BadInput(f"{tree} is not a folder. Name the folder that holds the work to grade.")
    folder = task_folder.resolve()
    if (folder / EXPERIMENT_FILE).exists() or not folder.is_dir():
        raise BadInput(f"{task_folder} is not a task's folder. Name one such as {task_folder}/tasks/NAME.")
    root = next((parent for parent in folder.parents if (parent / EXPERIMENT_FILE).is_file()), folder.parent)
    file = None
    if (root / EXPERIMENT_FILE).is_file():
        file = parse_toml(
            read_limited_file(root / EXPERIMENT_FILE, EXPERIMENT_FILE, limits.CONFIG_BYTES),
            EXPERIMENT_FILE,
            ExperimentFile,
        )
    with open_project(ExperimentPaths.from_folder(root)) as project:
        task = load_task(folder, file.task_defaults if file else TaskFile(), InputReader(root, project.blobs))
        if task.suite is None:
            raise BadInput(f"{task_folder} has no suite. Add tests/, or suite.command in task.toml.")
        host = project.create_host(sandbox or (file.sandbox if file else "auto"), [folder], [task])
        task = harbor.prepare_harbor_task(task, project.blobs, host)
        grader = Grader(task, project.blobs, host)
        if task.harbor and (problem := find_reward_problem(grader)):
            raise calibration_error([f"{task.name}: {problem}"])
        name = task.references[0].name
        reference = grader.run(grader.reference_tree(name))
        key = make_answer_key(grader.suite, reference.results)
        # A reference that fails may have left tests uncollected, and every total would then be wrong.
        problems = list(find_key_problems(grader, key, name, reference)) or find_reference_problems(
            grader, key, name, reference
        )
        if problems:
            raise calibration_error(problems)
        mark_reference_passed(grader)
        keep = trees.implied_folders(grader.repo) | grader.repo.keys()
        work = read_folder(tree.resolve(), project.blobs, keep=keep, on_packages=lambda _: None)
        found = grade_with_retries(lambda: grade_tree(grader, key, work, {})).grade
        if matching_paths(grader.suite.protect, grader.repo.keys() & trees.changed_files(grader.repo, work)):
            found = found.model_copy(update={"flags": tuple(dict.fromkeys([*found.flags, "tampered"]))})
        return key, found
