"""`calibrate`: every suite against its references, and then the judge."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from fairtrial.agents.installation import Installed
from fairtrial.api import harbor
from fairtrial.api.judge_calibration import with_judge, without_judge
from fairtrial.api.session import Session
from fairtrial.core.errors import CheckFailed
from fairtrial.core.text import count
from fairtrial.design.calibration import TaskCalibration
from fairtrial.design.missing_content import missing_from_task
from fairtrial.design.model import Task
from fairtrial.design.scales import check_decidable, check_tied_tests
from fairtrial.grading.calibrate import prove_task
from fairtrial.grading.harbor_checks import calibrate_harbor_task
from fairtrial.grading.suite import Grader


def complete_tasks(session: Session) -> dict[str, TaskCalibration]:
    """Gives the session's Harbor tasks their starting trees and references. Returns those that fail."""
    if not any(task.is_pending for task in session.experiment.tasks):
        return {}
    session.experiment, failed = harbor.complete_all(session.experiment, session.blobs, session.host)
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
                grader = Grader(task, session.blobs, session.host)
                if task.harbor:
                    found[task.name] = calibrate_harbor_task(grader, pool)
                else:
                    found[task.name], _, was_reused = prove_task(grader, pool, reuse=reuse)
                    reused += was_reused
            missing = missing_from_task(session.experiment, task, session.blobs)
            found[task.name] = found[task.name].but(warnings=(*found[task.name].warnings, *missing))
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
    if session.experiment.judge is None:
        return {name: without_judge(calibration) for name, calibration in suites.items()}
    check_decidable(session.experiment, suites)
    return with_judge(session.host, session.experiment, suites, earlier, agents)


def problems_of(calibrations: dict[str, TaskCalibration]) -> list[str]:
    return [problem for calibration in calibrations.values() for problem in calibration.problems]


def calibration_failure(problems: Sequence[str]) -> CheckFailed:
    return CheckFailed("Calibration failed.\n" + "\n".join(f"  {problem}" for problem in problems))
