"""Where attempts are carried out: on this machine, or on a cluster."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Protocol

from fairtrial.host.host import Host
from fairtrial.model.outcome import EventCallback, TrialOutcome
from fairtrial.model.registration import Registration
from fairtrial.trees.blobs import BlobStore
from fairtrial.trial.attempt import run_trial
from fairtrial.trial.preparation import prepare_tasks
from fairtrial.trial.spec import TrialSpec


class Executor(Protocol):
    is_cluster: bool

    def open(self) -> AbstractContextManager[tuple[str, ...]]:
        """Gets ready, and names the tasks that will not run on the build that was calibrated."""

    def jobs(self) -> int:
        """How many attempts it should be given at a time, just now."""

    def execute(
        self, order: TrialSpec, blobs: BlobStore, emit: EventCallback, cancel: threading.Event
    ) -> TrialOutcome: ...


@dataclass
class LocalExecutor:
    registration: Registration
    host: Host
    most_jobs: int | None
    is_cluster = False

    @contextmanager
    def open(self) -> Iterator[tuple[str, ...]]:
        for installed in self.registration.agents.values():
            self.host.locate_installed(installed)
        yield prepare_tasks(self.registration, self.host)

    def jobs(self) -> int:
        return self.most_jobs or self.registration.experiment.limits.jobs

    def execute(self, order: TrialSpec, blobs: BlobStore, emit: EventCallback, cancel: threading.Event) -> TrialOutcome:
        return run_trial(order, blobs, emit, cancel, self.host)
