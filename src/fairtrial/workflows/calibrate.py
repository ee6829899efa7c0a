"""Implements `fairtrial calibrate`, which checks the suites and the judge, and `grade`, which grades any folder."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fairtrial.agents.installation import InstalledAgent
from fairtrial.config.inputs import InputReader, parse_toml, read_limited_file
from fairtrial.config.load import EXPERIMENT_FILE
from fairtrial.config.schema import ExperimentFile, TaskFile
from fairtrial.config.tasks import load_task
from fairtrial.config.validation import check_deciding_metrics, check_rubric_test_globs, task_git_content_warnings
from fairtrial.core import limits
from fairtrial.core.errors import BadInput, CheckFailed
from fairtrial.core.globs import matching_paths
from fairtrial.core.text import format_count
from fairtrial.grading.calibration import calibrate_suite, find_key_problems, find_reference_problems
from fairtrial.grading.grader import Grader
from fairtrial.grading.scoring import grade_tree, grade_with_retries, make_scoring_key, mark_reference_passed
from fairtrial.harbor import prepare
from fairtrial.harbor.prepare import add_exclusion_hint, calibrate_harbor_task, find_reward_problem
from fairtrial.judge.calibration import add_judge_calibration, remove_judge_calibration
from fairtrial.model.experiment import Task
from fairtrial.model.outcome import Grade
from fairtrial.model.registration import ScoringKey, TaskCalibration
from fairtrial.trees.scan import read_folder
from fairtrial.trees.tree import changed_files, implied_folders
from fairtrial.workflows.project import ExperimentPaths, Project, open_project


def complete_harbor_tasks(project: Project) -> dict[str, TaskCalibration]:
    """Make the starting trees and references of the project's Harbor tasks. Return the tasks that fail."""
    if not any(task.needs_harbor_build for task in project.experiment.tasks):
        return {}
    project.experiment, failed = prepare.prepare_harbor_tasks(project.experiment, project.blobs, project.host)
    return failed


def calibrate_tasks(
    project: Project, tasks: Sequence[Task], failed: Mapping[str, TaskCalibration] | None = None, *, reuse: bool = True
) -> dict[str, TaskCalibration]:
    """Calibrate the suites of `tasks`. With `reuse`, a recent calibration by `mine` saves the repeated runs."""
    found, reused = {}, 0
    if tasks:
        project.progress.say(f"Calibrating {format_count(len(tasks), 'task')}.")
    with ThreadPoolExecutor(limits.SUITE_JOBS) as pool:
        for task in tasks:
            found[task.name] = (failed or {}).get(task.name, TaskCalibration())
            if task.suite and not found[task.name].problems:
                grader = Grader(task, project.blobs, project.host)
                if task.harbor:
                    found[task.name] = calibrate_harbor_task(grader, pool)
                else:
                    found[task.name], _, was_reused = calibrate_suite(grader, pool, reuse=reuse)
                    reused += was_reused
            missing = task_git_content_warnings(project.experiment, task, project.blobs)
            found[task.name] = found[task.name].replace(warnings=(*found[task.name].warnings, *missing))
            project.progress.count("tasks", len(found), len(tasks))
    if reused:
        project.progress.say(
            f"Reused mine's calibration of {format_count(reused, 'task')}, as one more run of each tree agreed with it."
        )
    return add_exclusion_hint(found, tasks)


def calibrate_all(project: Project) -> dict[str, TaskCalibration]:
    """Calibrate every task's suite and, if all pass, the judge. Return each task's calibration."""
    failed = complete_harbor_tasks(project)
    found = calibrate_tasks(project, project.experiment.tasks, failed, reuse=False)
    return found if list_problems(found) else calibrate_judge(project, found, {}, {})


def calibrate_judge(
    project: Project,
    suites: Mapping[str, TaskCalibration],
    earlier: Mapping[str, TaskCalibration],
    agents: Mapping[str, InstalledAgent],
) -> dict[str, TaskCalibration]:
    """Add the judge's calibration to each task's. Call it last, since it alone costs money."""
    check_rubric_test_globs(project.experiment, suites)
    if project.experiment.judge is None:
        return {name: remove_judge_calibration(calibration) for name, calibration in suites.items()}
    check_deciding_metrics(project.experiment, suites)
    return add_judge_calibration(project.host, project.experiment, suites, earlier, agents)


def list_problems(calibrations: dict[str, TaskCalibration]) -> list[str]:
    """Return the problems of all the tasks' calibrations as one list."""
    return [problem for calibration in calibrations.values() for problem in calibration.problems]


def calibration_error(problems: Sequence[str]) -> CheckFailed:
    """Return the error that reports a failed calibration, with a line for each problem."""
    return CheckFailed("Calibration failed.\n" + "\n".join(f"  {problem}" for problem in problems))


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
