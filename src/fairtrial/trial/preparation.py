"""Builds what each task runs in before its first trial, and proves again whatever is not the calibrated build."""

from fairtrial.core.errors import CheckFailed
from fairtrial.grading.calibrate import recheck
from fairtrial.grading.suite import Grader
from fairtrial.record.registration import Registration
from fairtrial.trial.site import Site


def prepare_tasks(registration: Registration, site: Site) -> tuple[str, ...]:
    """Returns the names of the tasks that were proven again."""
    rebuilt, problems = [], []
    for task in registration.experiment.tasks:
        calibration, build = registration.calibrations[task.name], site.bench.prepare(task).build
        if task.suite and build != calibration.build:
            site.bench.say(f"{task.name} was calibrated on another build of its image or dependencies. Checking it.")
            problems += recheck(Grader(task, site.stock.blobs, site.bench), calibration.key)
            rebuilt.append(task.name)
    if problems:
        raise CheckFailed(
            "Calibration no longer holds, now that an image or dependencies have been built again.\n"
            + "".join(f"  {problem}\n" for problem in problems)
            + 'Pin the versions that `setup` or the image installs, and log that with: fairtrial amend --reason "..."'
        )
    return tuple(rebuilt)
