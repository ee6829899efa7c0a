"""Implements `fairtrial calibrate`, which checks the suites and the judge, and `grade`, which grades any folder."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from fairtrial.agents.installed import InstalledAgent
from fairtrial.checks.calibration import (
    add_check_calibration,
    add_judged_check_calibration,
    assess_checks,
    assess_each_task,
    refuse_endless_patterns,
)
from fairtrial.checks.evaluate import can_observe, decide_check
from fairtrial.checks.grade import add_checks_to_grade
from fairtrial.config.inputs import InputReader, parse_toml, read_limited_file
from fairtrial.config.load import EXPERIMENT_FILE
from fairtrial.config.schema import ExperimentFile, TaskFile
from fairtrial.config.tasks import load_task
from fairtrial.config.validation import check_deciding_metrics, check_rubric_test_globs, task_git_content_warnings
from fairtrial.core import limits
from fairtrial.core.errors import BadInput, CheckFailed
from fairtrial.core.globs import matching_paths
from fairtrial.core.metrics import PRIMARY
from fairtrial.core.text import decode_text_file, format_count
from fairtrial.grading.calibration import calibrate_suite, find_key_problems, find_reference_problems
from fairtrial.grading.grader import Grader, Work
from fairtrial.grading.scoring import (
    grade_by_suite,
    grade_with_retries,
    make_scoring_key,
    mark_reference_passed,
)
from fairtrial.harbor import prepare
from fairtrial.harbor.prepare import add_exclusion_hint, calibrate_harbor_task, find_reward_problem
from fairtrial.judge.calibration import add_judge_calibration, remove_judge_calibration
from fairtrial.model.activity import Activity
from fairtrial.model.experiment import Task
from fairtrial.model.outcome import Grade
from fairtrial.model.registration import ScoringKey, TaskCalibration
from fairtrial.trees.scan import read_folder
from fairtrial.trees.tree import changed_files, implied_folders
from fairtrial.workflows.project import ExperimentPaths, Project, open_project

NOT_GRADED = "not graded"


def complete_harbor_tasks(project: Project) -> dict[str, TaskCalibration]:
    """Make the starting trees and references of the project's Harbor tasks. Return the tasks that fail."""
    if not any(task.needs_harbor_build for task in project.experiment.tasks):
        return {}
    project.experiment, failed = prepare.prepare_harbor_tasks(project.experiment, project.blobs, project.host)
    return failed


def calibrate_tasks(
    project: Project, tasks: Sequence[Task], failed: Mapping[str, TaskCalibration] | None = None, *, reuse: bool = True
) -> dict[str, TaskCalibration]:
    """Calibrate the suites and checks of `tasks`. With `reuse`, a recent calibration by `mine` saves some runs."""
    found, reused = {}, 0
    for task in tasks:
        refuse_endless_patterns(task)
    if tasks:
        project.progress.say(f"Calibrating {format_count(len(tasks), 'task')}.")
    with ThreadPoolExecutor(limits.SUITE_JOBS) as pool:
        for task in tasks:
            grader, known = Grader(task, project.blobs, project.host), (failed or {}).get(task.name, TaskCalibration())
            found[task.name], was_reused = _calibrate_task(grader, known, project.experiment.inputs, pool, reuse)
            reused += was_reused
            project.progress.count("tasks", len(found), len(tasks))
    if reused:
        project.progress.say(
            f"Reused mine's calibration of {format_count(reused, 'task')}, as one more run of each tree agreed with it."
        )
    return add_exclusion_hint(found, tasks)


def _calibrate_task(
    grader: Grader, found: TaskCalibration, inputs: Mapping[str, str], pool: Executor, reuse: bool
) -> tuple[TaskCalibration, bool]:
    """Calibrate one task's suite and checks, unless `found` has a problem. Also say whether runs were reused."""
    task, was_reused = grader.task, False
    if task.suite and not found.problems:
        if task.harbor:
            found = calibrate_harbor_task(grader, pool)
        else:
            found, _, was_reused = calibrate_suite(grader, pool, reuse=reuse)
    if task.checks and not found.problems:
        found = add_check_calibration(grader, found)
    return found.replace(warnings=(*found.warnings, *task_git_content_warnings(inputs, task, grader.blobs))), was_reused


def is_task_folder(folder: Path) -> bool:
    """Return True if `folder` holds one task, and False for an experiment. Raise BadInput if it is neither."""
    if folder.name == EXPERIMENT_FILE or (folder / EXPERIMENT_FILE).exists():
        return False
    if not (folder / "instruction.md").is_file():
        problem = f"holds no {EXPERIMENT_FILE} and no instruction.md" if folder.is_dir() else "is not a folder"
        raise BadInput(
            f"{folder.resolve()} {problem}. Name an experiment's folder, or one task's, such as tasks/NAME. "
            "To make an experiment, run: fairtrial init"
        )
    return True


def calibrate_task_folder(folder: Path) -> dict[str, TaskCalibration]:
    """Calibrate one task by itself, so that it needs no experiment and no other task. No judge is asked."""
    with _open_task(folder, None) as (grader, inputs, metric), ThreadPoolExecutor(limits.SUITE_JOBS) as pool:
        refuse_endless_patterns(grader.task)
        found, _ = _calibrate_task(grader, TaskCalibration(), inputs, pool, reuse=False)
    calibrations = {grader.task.name: found}
    return calibrations if found.problems else assess_each_task([grader.task], metric, calibrations)


class _OpenTask(NamedTuple):
    grader: Grader
    inputs: Mapping[str, str]
    metric: str  # that decides the experiment around it


@contextmanager
def _open_task(task_folder: Path, sandbox: str | None) -> Iterator[_OpenTask]:
    """Load one task, with the defaults and the sandbox of any experiment around it."""
    folder = task_folder.resolve()
    if (folder / EXPERIMENT_FILE).exists() or not folder.is_dir():
        raise BadInput(f"{task_folder} is not a task's folder. Name one such as {task_folder}/tasks/NAME.")
    root = next((parent for parent in folder.parents if (parent / EXPERIMENT_FILE).is_file()), folder.parent)
    file = None
    if (root / EXPERIMENT_FILE).is_file():
        data = read_limited_file(root / EXPERIMENT_FILE, EXPERIMENT_FILE, limits.CONFIG_BYTES)
        file = parse_toml(data, EXPERIMENT_FILE, ExperimentFile)
    with open_project(ExperimentPaths.from_folder(root)) as project:
        reader = InputReader(root, project.blobs)
        task = load_task(folder, file.task_defaults if file else TaskFile(), reader)
        if not task.is_graded:
            raise BadInput(f"{task_folder} has no suite. Add tests/, or suite.command or [checks] in task.toml.")
        host = project.create_host(sandbox or (file.sandbox if file else "auto"), [folder], [task])
        grader = Grader(prepare.prepare_harbor_task(task, project.blobs, host), project.blobs, host)
        yield _OpenTask(grader, reader.inputs, file.decision.metric if file else PRIMARY)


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
    """Assess the checks, and add the judge's calibration to each task's. Call it last, since it alone costs money."""
    experiment = project.experiment
    check_rubric_test_globs(experiment, suites)
    found = assess_checks(experiment, {name: remove_judge_calibration(each) for name, each in suites.items()})
    if experiment.judge is None or list_problems(found):
        return found
    check_deciding_metrics(experiment, suites)
    found = add_judged_check_calibration(project.host, experiment, found, earlier, agents)
    found = found if list_problems(found) else assess_checks(experiment, found)
    if experiment.rubric_judge is None or list_problems(found):
        return found
    return add_judge_calibration(project.host, experiment, found, earlier, agents)


def list_problems(calibrations: dict[str, TaskCalibration]) -> list[str]:
    """Return the problems of all the tasks' calibrations as one list."""
    return [problem for calibration in calibrations.values() for problem in calibration.problems]


def calibration_error(problems: Sequence[str]) -> CheckFailed:
    """Return the error that reports a failed calibration, with a line for each problem."""
    return CheckFailed("Calibration failed.\n" + "\n".join(f"  {problem}" for problem in problems))


def grade_folder(
    task_folder: Path, tree: Path, sandbox: str | None, reply: Path | None = None
) -> tuple[dict[str, str], Grade]:
    """Grade the folder `tree`, and any file that holds a `reply`, by a task in the experiment around it.

    Return each test's status, and the grade. A check that needs a judge, commits or a transcript is not graded.
    """
    text = decode_text_file(read_limited_file(reply, str(reply), limits.OUTPUT_BYTES), str(reply)) if reply else None
    if not tree.is_dir():
        raise BadInput(f"{tree} is not a folder. Name the folder that holds the work to grade.")
    with _open_task(task_folder, sandbox) as (grader, _, _):
        task = grader.task
        keep = implied_folders(grader.repo) | grader.repo.keys()
        files = read_folder(tree.resolve(), grader.blobs, keep=keep, on_packages=lambda _: None)
        work = Work(grader.repo, files, activity=Activity(text))
        key, found = _grade_by_fresh_key(grader, work) if task.suite else (ScoringKey(), Grade(layers={}))
        checks = [check for check in task.checks if check.kind != "judge" and can_observe(check, work.activity)]
        found = add_checks_to_grade(found, checks, {c.name: decide_check(c, work, grader).outcome for c in checks})
        tests = {test: found.missed.get(test, "passed") for test in (*key.test_ids(), *(c.id for c in checks))}
        return tests | {check.id: NOT_GRADED for check in task.checks if check not in checks}, found


def make_fresh_key(grader: Grader) -> ScoringKey:
    """Return the tests that one run of a suite on the first reference reports. Raise CheckFailed if any fails."""
    task = grader.task
    if task.harbor and (problem := find_reward_problem(grader)):
        raise calibration_error([f"{task.name}: {problem}"])
    name = task.references[0].name
    reference = grader.run_reference(name)
    key = make_scoring_key(grader.suite, reference.results)
    # A reference that fails may have left tests uncollected, and every total would then be wrong.
    problems = list(find_key_problems(grader, key, name, reference))
    if problems := problems or find_reference_problems(grader, key, name, reference):
        raise calibration_error(problems)
    mark_reference_passed(grader)
    return key


def _grade_by_fresh_key(grader: Grader, work: Work) -> tuple[ScoringKey, Grade]:
    key = make_fresh_key(grader)
    found = grade_with_retries(lambda: grade_by_suite(grader, key, work)).grade
    if matching_paths(grader.suite.protect, grader.repo.keys() & changed_files(grader.repo, work.after)):
        found = found.replace(flags=tuple(dict.fromkeys([*found.flags, "tampered"])))
    return key, found
