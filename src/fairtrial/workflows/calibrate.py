"""Implements `fairtrial calibrate`: checks every suite against its references, and then the judge."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from fairtrial.agents.installation import InstalledAgent
from fairtrial.config.checks import check_deciding_metrics, check_rubric_test_globs, task_git_content_warnings
from fairtrial.core.errors import CheckFailed
from fairtrial.core.text import format_count
from fairtrial.grading.calibration import calibrate_suite
from fairtrial.grading.grader import Grader
from fairtrial.harbor import prepare
from fairtrial.harbor.prepare__1_calibration import add_exclusion_hint, calibrate_harbor_task
from fairtrial.judge.calibration import add_judge_calibration, remove_judge_calibration
from fairtrial.model.experiment import Task
from fairtrial.model.registration import TaskCalibration
from fairtrial.workflows.project import Project


def complete_harbor_tasks(project: Project) -> dict[str, TaskCalibration]:
    """Make the starting trees and references of the project's Harbor tasks. Return the tasks that fail."""
    if not any(task.is_pending for task in project.experiment.tasks):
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
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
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
