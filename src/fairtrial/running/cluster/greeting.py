"""What a worker is told before its first attempt, and what it must have in common with the driver."""

import hashlib
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from fairtrial.core.version import VERSION
from fairtrial.record.registration import Registration
from fairtrial.trial.lending import Loan

_PACKAGE = Path(__file__).parents[2]


@dataclass(frozen=True, repr=False)
class Greeting:
    registration: Registration
    sandbox: str
    hidden: tuple[Path, ...]  # in case the worker can see the driver's files after all
    loan: Loan | None  # None where keys cannot travel safely: the worker then needs its own


@cache
def edition() -> str:
    """Two checkouts may have one version number, and yet grade differently."""
    code = hashlib.sha256()
    for path in sorted(_PACKAGE.rglob("*.py")):
        if (name := path.relative_to(_PACKAGE)).parts[0] != "bundled":
            code.update(bytes(name) + b"\0" + path.read_bytes())
    python = f"Python {sys.version_info.major}.{sys.version_info.minor}"
    return f"fairtrial {VERSION} (code {code.hexdigest()[:8]}) on {python}"


def for_task(registration: Registration, name: str) -> Registration:
    """Only as much as a trial on this task reads."""
    experiment = registration.experiment
    task = experiment.task(name)
    trees = [experiment.tools, task.suite and task.suite.tests]
    trees += [method.tools for arm in experiment.arms for method in arm.methods]
    inputs = {f"{tree}/": tree for tree in trees if tree}
    return registration.but(
        experiment=experiment.but(tasks=(task,), inputs=inputs), starts={name: registration.starts[name]}
    )
