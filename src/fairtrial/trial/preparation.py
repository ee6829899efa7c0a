"""Before its first trial, a machine builds what each task runs in, and shows that it is as the registration says."""

from fairtrial.agents.installation import other_version
from fairtrial.core.errors import BadInput, CheckFailed
from fairtrial.design.arms import mount_path
from fairtrial.design.model import Experiment, Task
from fairtrial.grading.calibrate import recheck
from fairtrial.grading.suite import Grader
from fairtrial.record.registration import Registration
from fairtrial.trial.site import Site
from fairtrial.trial.supplied import supplied_versions


def prepare_tasks(registration: Registration, site: Site) -> tuple[str, ...]:
    """Returns the names of the tasks that were proven again."""
    rebuilt, problems = [], []
    for task in registration.experiment.tasks:
        if site.bench.prepare(task).build != registration.calibrations[task.name].build and task.suite:
            site.bench.say(f"{task.name} was calibrated on another build of its image or dependencies. Checking it.")
            problems += _recheck(task, registration, site)
            rebuilt.append(task.name)
    if problems:
        raise CheckFailed(
            "Calibration no longer holds, now that an image or dependencies have been built again.\n"
            + "".join(f"  {problem}\n" for problem in problems)
            + 'Pin the versions that `setup` or the image installs, and log that with: fairtrial amend --reason "..."'
        )
    return tuple(rebuilt)


def prove_tasks(registration: Registration, site: Site) -> None:
    """On a machine where they were never calibrated."""
    for task in registration.experiment.tasks:
        site.bench.prepare(task)
        if task.suite and (problems := _recheck(task, registration, site)):
            raise CheckFailed(
                "Calibration does not hold there.\n"
                + "".join(f"  {problem}\n" for problem in problems)
                + "Install what the suite needs, or give the task an image."
            )


def _recheck(task: Task, registration: Registration, site: Site) -> list[str]:
    return recheck(Grader(task, site.stock.blobs, site.bench), registration.calibrations[task.name].key)


def check_stand_in(registration: Registration, site: Site) -> None:
    """On a machine that is not the driver's, each arm must still be the arm that was frozen."""
    for installed in registration.agents.values():
        if not site.sandbox.has_images and (own := other_version(installed, site.environ)):
            raise BadInput(
                f"It has {installed.agent} {own}, and the registration has {installed.version}. "
                "Install that version there, or set agent_version to have fairtrial install it."
            )
        site.locate(installed, site.bench.say)
    check_supplied_methods(registration, site)
    for arm in registration.experiment.arms:
        for mount in (mount for mount in arm.mounts if not mount_path(mount, site.root).exists()):
            raise BadInput(f"The arm {arm.name} mounts {mount}, which it lacks. Put it there.")


def method_versions(experiment: Experiment, site: Site) -> dict[str, str]:
    return {f"method {name}": version for name, version in supplied_versions(experiment, site.environ).items()}


def check_supplied_methods(registration: Registration, site: Site) -> None:
    """The operator's folder is not copied, so a run must halt if it has moved on."""
    for key, version in method_versions(registration.experiment, site).items():
        if version != (frozen := registration.versions.get(key)):
            raise CheckFailed(
                f"The {key} was {frozen} when the design was frozen, and is now {version}. "
                "Put that version back, or start a new experiment with: fairtrial init NEW --from DIR"
            )
