"""Calibration's checks of what a task runs in."""

import sys
from collections.abc import Iterator

from fairtrial.core.text import join_names
from fairtrial.core.values import StoredFinding
from fairtrial.grading.environment_checks__1_copies import _find_installed_copy_of_start, _find_installed_copy_with_fix
from fairtrial.grading.grader import Grader


def find_environment_problems(grader: Grader) -> Iterator[str]:
    if grader.task.environment.start and (problem := grader.check_services_start()):
        yield f"{problem}\n    Fix `start` in task.toml."
    if place := _find_installed_copy_with_fix(grader):
        remedy = "Have `setup` leave out or remove that release of the project."
        if place.startswith("/"):
            remedy = 'Uninstall that release of the project, or set sandbox = "podman" or "docker".'
        yield (
            f"{place} is installed and already holds the reference's change, so an agent could read the answer. "
            + remedy
        )
    elif place := _find_installed_copy_of_start(grader):
        yield (
            f"`setup` installed a copy of the task's own code ({place}), and what imports it would miss the agent's "
            "edits. Install the project as editable (pip install -e .), or install only what it depends on."
        )


def find_environment_warnings(grader: Grader) -> Iterator[StoredFinding]:
    sandbox, environment = grader.host.sandbox, grader.task.environment
    memory = sys.platform != "linux" and environment.memory  # the watchdog reads /proc
    unused = {"image": environment.image, "limit on CPUs": environment.cpus, "limit on memory": memory}
    if not sandbox.has_images and (named := [name for name, value in unused.items() if value]):
        yield StoredFinding(
            code="no-container",
            message=f"{grader.task.name}: the sandbox is {sandbox.name}, which does not apply the task's "
            f'{join_names(named)}. For that, set sandbox = "podman" or "docker".',
        )
