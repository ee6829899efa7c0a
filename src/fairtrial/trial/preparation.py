"""Checks, before a machine's first trial, that its tasks, agents and methods are still as they were frozen."""

from fairtrial.agents.installation import find_conflicting_local_version
from fairtrial.config.arms import resolve_mount_path
from fairtrial.core.errors import BadInput, CheckFailed
from fairtrial.grading.calibration import recheck_frozen_key
from fairtrial.grading.grader import Grader
from fairtrial.host.host import Host
from fairtrial.host.methods import local_method_versions
from fairtrial.model.experiment import Task
from fairtrial.model.registration import Registration


def prepare_tasks(registration: Registration, host: Host) -> tuple[str, ...]:
    """Build each task's environment, and check again the suites of those that were rebuilt. Return their names."""
    rebuilt, problems = [], []
    for task in registration.experiment.tasks:
        if host.prepare_environment(task).build_id != registration.calibrations[task.name].build and task.suite:
            host.say(f"{task.name} was calibrated on another build of its image or dependencies. Checking it.")
            problems += _recheck_task(task, registration, host)
            rebuilt.append(task.name)
    if problems:
        raise CheckFailed(
            "Calibration no longer holds, now that an image or dependencies have been built again.\n"
            + "".join(f"  {problem}\n" for problem in problems)
            + 'Pin the versions that `setup` or the image installs, and log that with: fairtrial amend --reason "..."'
        )
    return tuple(rebuilt)


def recheck_calibrations(registration: Registration, host: Host) -> None:
    """Raise CheckFailed unless every task's calibration holds on a machine that did not calibrate it."""
    for task in registration.experiment.tasks:
        host.prepare_environment(task)
        if task.suite and (problems := _recheck_task(task, registration, host)):
            raise CheckFailed(
                "Calibration does not hold there.\n"
                + "".join(f"  {problem}\n" for problem in problems)
                + "Install what the suite needs, or give the task an image."
            )


def _recheck_task(task: Task, registration: Registration, host: Host) -> list[str]:
    return recheck_frozen_key(Grader(task, host.tree_cache.blobs, host), registration.calibrations[task.name].key)


def check_worker_host(registration: Registration, host: Host) -> None:
    """Raise an error unless a worker's machine has the frozen agents and methods, and the arms' mounts."""
    for installed in registration.agents.values():
        if not host.sandbox.has_images and (own := find_conflicting_local_version(installed, host.environ)):
            raise BadInput(
                f"It has {installed.agent} {own}, and the registration has {installed.version}. "
                "Install that version there, or set agent_version to have fairtrial install it."
            )
        host.locate_installed(installed)
    check_local_method_versions(registration, host)
    for arm in registration.experiment.arms:
        for mount in arm.mounts:
            if not resolve_mount_path(mount, host.root).exists():
                raise BadInput(f"The arm {arm.name} mounts {mount}, which it lacks. Put it there.")


def check_local_method_versions(registration: Registration, host: Host) -> None:
    """Raise CheckFailed if a method in the operator's own folder has changed since the design was frozen."""
    for key, version in local_method_versions(registration.experiment, host.environ).items():
        if version != (frozen := registration.versions.get(key)):
            raise CheckFailed(
                f"The {key} was {frozen} when the design was frozen, and is now {version}. "
                "Put that version back, or start a new experiment with: fairtrial init NEW --from DIR"
            )
