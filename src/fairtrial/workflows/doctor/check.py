"""The lines of the doctor's report."""

from collections.abc import Callable
from dataclasses import dataclass

from fairtrial.core.errors import FairtrialError
from fairtrial.core.faults import FaultError, FaultKind


@dataclass(frozen=True)
class DoctorCheck:
    """One line of the doctor's report: a thing that fairtrial can use, and whether it works here."""

    name: str
    ok: bool
    detail: str


@dataclass(frozen=True)
class ExperimentCheck(DoctorCheck):
    """One thing that an experiment needs. Unless it is `required`, a failure is only a warning."""

    required: bool = True

    @property
    def stops_run(self) -> bool:
        """Whether `fairtrial run` would be refused, or stop, for want of this."""
        return self.required and not self.ok


def try_check(name: str, check: Callable[[], object], *, required: bool = True) -> ExperimentCheck:
    """Run a function that may return words on what it found, or raises an error that has the remedy."""
    try:
        return ExperimentCheck(name, True, found if isinstance(found := check(), str) else "", required)
    except (FairtrialError, FaultError, OSError) as error:
        if isinstance(error, FaultError) and error.fault.kind is FaultKind.INTERRUPTED:
            raise
        return ExperimentCheck(name, False, str(error), required)
