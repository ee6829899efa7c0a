"""What a worker is told before its first attempt, and what it must have in common with the driver."""

import sys
from dataclasses import dataclass
from pathlib import Path

from fairtrial.core.version import VERSION, code_hash
from fairtrial.host.key_forwarding import ForwardedCredentials
from fairtrial.model.registration import Registration


@dataclass(frozen=True, repr=False)
class WorkerConfig:
    registration: Registration
    sandbox: str
    hidden: tuple[Path, ...]  # in case the worker can see the driver's files after all
    loan: ForwardedCredentials | None  # None where keys cannot travel safely: the worker then needs its own


def code_version() -> str:
    """Describe the code and the Python, which a worker must share with the driver."""
    python = f"Python {sys.version_info.major}.{sys.version_info.minor}"
    return f"fairtrial {VERSION} (code {code_hash()[:8]}) on {python}"


def for_task(registration: Registration, name: str) -> Registration:
    """Only as much as a trial on this task reads."""
    experiment = registration.experiment
    task = experiment.task(name)
    trees = [experiment.tools, task.suite and task.suite.tests]
    trees += [method.tools for arm in experiment.arms for method in arm.methods]
    inputs = {f"{tree}/": tree for tree in trees if tree}
    return registration.replace(
        experiment=experiment.replace(tasks=(task,), inputs=inputs), starts={name: registration.starts[name]}
    )
