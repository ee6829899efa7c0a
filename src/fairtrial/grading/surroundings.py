"""Calibration's checks of what a task runs in."""

import sys
from collections.abc import Iterator

from fairtrial.core.text import listed
from fairtrial.core.values import Finding
from fairtrial.grading.copies import later_copy, stale_copy
from fairtrial.grading.suite import Grader


def surrounding_problems(grader: Grader) -> Iterator[str]:
    if grader.task.environment.start and (problem := grader.start_problem()):
        yield f"{problem}\n    Fix `start` in task.toml."
    if place := later_copy(grader):
        remedy = "Have `setup` leave out or remove that release of the project."
        if place.startswith("/"):
            remedy = 'Uninstall that release of the project, or set sandbox = "podman" or "docker".'
        yield (
            f"{place} is installed and already holds the reference's change, so an agent could read the answer. "
            + remedy
        )
    elif place := stale_copy(grader):
        yield (
            f"`setup` installed a copy of the task's own code ({place}), and what imports it would miss the agent's "
            "edits. Install the project as editable (pip install -e .), or install only what it depends on."
        )


def surrounding_warnings(grader: Grader) -> Iterator[Finding]:
    sandbox, environment = grader.bench.sandbox, grader.task.environment
    memory = sys.platform != "linux" and environment.memory  # the watchdog reads /proc
    unused = {"image": environment.image, "limit on CPUs": environment.cpus, "limit on memory": memory}
    if not sandbox.has_images and (named := [name for name, value in unused.items() if value]):
        yield Finding(
            code="no-container",
            message=f"{grader.task.name}: the sandbox is {sandbox.name}, which does not apply the task's "
            f'{listed(named)}. For that, set sandbox = "podman" or "docker".',
        )
