"""The interface for running an attempt somewhere, and the executor that runs it on this machine."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Protocol

from fairtrial.host.host import Host
from fairtrial.model.events import EventSink
from fairtrial.model.outcome import TrialOutcome
from fairtrial.model.registration import Registration
from fairtrial.trees.blobs import BlobStore
from fairtrial.trial.attempt import run_trial
from fairtrial.trial.preparation import prepare_tasks
from fairtrial.trial.spec import TrialSpec


class Executor(Protocol):
    """Runs attempts for the driver, on this machine or on a cluster."""

    is_cluster: bool

    def open(self) -> AbstractContextManager[tuple[str, ...]]:
        """Get ready to run attempts, and yield the tasks whose environment is not the build that was calibrated."""

    def jobs(self) -> int:
        """Return how many attempts can run at once, at present."""

    def max_submitted(self) -> int:
        """Return how many attempts it should hold at once, counting any that wait for their turn."""

    def execute(
        self, name: str, spec: TrialSpec, blobs: BlobStore, emit: EventSink, cancel: threading.Event
    ) -> TrialOutcome:
        """Run one attempt, shown under `name`, and return its outcome. Raise FaultError if it was lost."""


@dataclass
class LocalExecutor:
    """Runs each attempt on this machine, in the calling thread."""

    registration: Registration
    host: Host
    max_jobs: int | None
    is_cluster = False

    @contextmanager
    def open(self) -> Iterator[tuple[str, ...]]:
        for installed in self.registration.agents.values():
            self.host.locate_installed(installed)
        yield prepare_tasks(self.registration, self.host)

    def jobs(self) -> int:
        return self.max_jobs or self.registration.experiment.limits.jobs

    def max_submitted(self) -> int:
        return self.jobs()

    def execute(
        self, name: str, spec: TrialSpec, blobs: BlobStore, emit: EventSink, cancel: threading.Event
    ) -> TrialOutcome:
        return run_trial(spec, blobs, emit, cancel, self.host)
