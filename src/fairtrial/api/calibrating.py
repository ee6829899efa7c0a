"""`calibrate` and `grade`."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fairtrial.agents.installation import Installed
from fairtrial.api import harbor
from fairtrial.api.judge_calibration import with_judge
from fairtrial.api.session import Place, Session, open_session
from fairtrial.core import limits
from fairtrial.core.errors import BadInput, CheckFailed
from fairtrial.core.globs import matching_paths
from fairtrial.core.outcome import Grade
from fairtrial.core.text import count
from fairtrial.design.calibration import Key, TaskCalibration
from fairtrial.design.load import FILE
from fairtrial.design.model import Task
from fairtrial.design.scales import check_decidable, check_tied_tests
from fairtrial.design.schema import ExperimentFile, TaskFile
from fairtrial.design.sources import Sources
from fairtrial.design.tasks import load_task
from fairtrial.design.toml_file import parse_keys, read_file
from fairtrial.grading.calibrate import key_problems, prove_task, reference_problems
from fairtrial.grading.harbor_checks import calibrate_harbor_task, reference_problem
from fairtrial.grading.score import make_key, score
from fairtrial.grading.suite import Grader
from fairtrial.trees import tree as trees
from fairtrial.trees.scan import read_folder


def complete_tasks(session: Session) -> dict[str, TaskCalibration]:
    """Gives the session's Harbor tasks their starting trees and references. Returns those that fail."""
    if not any(task.is_pending for task in session.experiment.tasks):
        return {}
    session.experiment, failed = harbor.complete_all(session.experiment, session.blobs, session.bench)
    return failed


def calibrate_tasks(
    session: Session, tasks: Sequence[Task], failed: Mapping[str, TaskCalibration] | None = None, *, reuse: bool = True
) -> dict[str, TaskCalibration]:
    """`reuse` lets what `mine` has just proved stand in for the repeated runs."""
    found, reused = {}, 0
    if tasks:
        session.progress.say(f"Calibrating {count(len(tasks), 'task')}.")
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        for task in tasks:
            found[task.name] = (failed or {}).get(task.name, TaskCalibration())
            if task.suite and not found[task.name].problems:
                grader = Grader(task, session.blobs, session.bench)
                if task.harbor:
                    found[task.name] = calibrate_harbor_task(grader, pool)
                else:
                    found[task.name], _, was_reused = prove_task(grader, pool, reuse=reuse)
                    reused += was_reused
            session.progress.count("tasks", len(found), len(tasks))
    if reused:
        session.progress.say(
            f"Reused mine's calibration of {count(reused, 'task')}, as one more run of each tree agreed with it."
        )
    return harbor.with_remedy(found, tasks)


def calibrate_all(session: Session) -> dict[str, TaskCalibration]:
    failed = complete_tasks(session)
    found = calibrate_tasks(session, session.experiment.tasks, failed, reuse=False)
    return found if problems_of(found) else calibrate_judge(session, found, {}, {})


def calibrate_judge(
    session: Session,
    suites: Mapping[str, TaskCalibration],
    earlier: Mapping[str, TaskCalibration],
    agents: Mapping[str, Installed],
) -> dict[str, TaskCalibration]:
    """Last, since it costs money and every other check is free."""
    check_tied_tests(session.experiment, suites)
    if session.experiment.judge:
        check_decidable(session.experiment, suites)
    return with_judge(session, suites, earlier, agents)


def problems_of(calibrations: dict[str, TaskCalibration]) -> list[str]:
    return [problem for calibration in calibrations.values() for problem in calibration.problems]


def calibration_failure(problems: Sequence[str]) -> CheckFailed:
    return CheckFailed("Calibration failed.\n" + "\n".join(f"  {problem}" for problem in problems))


def grade(task_folder: Path, tree: Path, sandbox: str | None) -> tuple[Key, Grade]:
    """Grades any folder. The task takes its defaults and its sandbox from the experiment around it, if any."""
    if not tree.is_dir():
        raise BadInput(f"{tree} is not a folder. Name the folder that holds the work to grade.")
    folder = task_folder.resolve()
    if (folder / FILE).exists() or not folder.is_dir():
        raise BadInput(f"{task_folder} is not a task's folder. Name one such as {task_folder}/tasks/NAME.")
    root = next((parent for parent in folder.parents if (parent / FILE).is_file()), folder.parent)
    file = None
    if (root / FILE).is_file():
        file = parse_keys(read_file(root / FILE, FILE, limits.CONFIG_BYTES), FILE, ExperimentFile)
    with open_session(Place.of(root)) as session:
        task = load_task(folder, file.task_defaults if file else TaskFile(), Sources(root, session.blobs))
        if task.suite is None:
            raise BadInput(f"{task_folder} has no suite. Add tests/, or suite.command in task.toml.")
        bench = session.bench_for(sandbox or (file.sandbox if file else "auto"), [folder], [task])
        task = harbor.complete(task, session.blobs, bench)
        grader = Grader(task, session.blobs, bench)
        if task.harbor and (problem := reference_problem(grader)):
            raise calibration_failure([f"{task.name}: {problem}"])
        name = task.references[0].name
        reference = grader.run(grader.reference(name))
        key = make_key(grader.suite, reference.results)
        # A reference that fails may have left tests uncollected, and every total would then be wrong.
        problems = list(key_problems(grader, key, name, reference)) or reference_problems(grader, key, name, reference)
        if problems:
            raise calibration_failure(problems)
        work = read_folder(tree.resolve(), session.blobs, keep=trees.folders(grader.repo) | grader.repo.keys())
        found = score(key, grader.run(work))
        if matching_paths(grader.suite.protect, grader.repo.keys() & trees.changed_files(grader.repo, work)):
            found = found.model_copy(update={"flags": tuple(dict.fromkeys([*found.flags, "tampered"]))})
        return key, found
