"""Enlists workers as they come, and gives each attempt to the least busy."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from distributed import Client

from fairtrial.core.errors import BadInput, FairtrialError
from fairtrial.core.faults import Fault, FaultError, FaultKind
from fairtrial.core.run_control import Progress, StopKind, StopReason, StopSignal
from fairtrial.core.text import format_count
from fairtrial.host.host import Host
from fairtrial.host.key_forwarding import CredentialForwarder
from fairtrial.model.outcome import EventCallback, TrialOutcome
from fairtrial.record.folder import Record
from fairtrial.runner.cluster.connection import is_tls_or_loopback
from fairtrial.runner.cluster.greeting import WorkerConfig, for_task
from fairtrial.runner.cluster.peer import Lost
from fairtrial.runner.cluster.worker import Worker
from fairtrial.runner.driver import RunOptions
from fairtrial.trees.blobs import BlobStore
from fairtrial.trial.spec import TrialSpec

_LOOK_SECONDS = 0.5
_PATIENCE_SECONDS = 60.0
_ENLISTINGS = 3
_OPEN_NETWORK = (
    'Warning: an arm has network = "open", so its agent can reach this cluster, which asks for no certificate, '
    "and run code outside its sandbox. Use TLS."
)


class ClusterExecutor:
    """An executor."""

    is_cluster = True

    def __init__(
        self, client: Client, record: Record, host: Host, control: StopSignal, progress: Progress, options: RunOptions
    ) -> None:
        self._client, self._record, self._host = client, record, host
        self._control, self._progress, self._options = control, progress, options
        self._registration = registration = record.history.registration
        assert client.scheduler
        self._scheduler = str(client.scheduler.address)
        self._lender = CredentialForwarder(registration.experiment, host)
        self._content = cache(lambda task: sorted(set(for_task(registration, task).required_blobs(record.blobs))))
        self._workers: dict[str, Worker] = {}
        self._failures: Counter[str] = Counter()
        self._changed = threading.Condition()
        self._ended = threading.Event()

    @contextmanager
    def open(self) -> Iterator[tuple[str, ...]]:
        experiment = self._registration.experiment
        for arm in experiment.arms:
            for mount in (mount for mount in arm.mounts if not mount.startswith(("/", "~"))):
                raise BadInput(
                    f"experiment.toml: the arm {arm.name} mounts {mount}, but workers cannot see the experiment's "
                    "folder. Move it to tools/, or give a path that every worker has."
                )
        if any(arm.network == "open" for arm in experiment.arms) and not self._scheduler.startswith("tls:"):
            self._progress.say(_OPEN_NETWORK)
        self._look()
        threading.Thread(target=self._keep_looking, daemon=True).start()
        try:
            self._await_first()
            # Each worker builds for itself.
            yield tuple(name for name, found in self._registration.calibrations.items() if found.build)
        finally:
            self._ended.set()
            for worker in list(self._workers.values()):
                worker.peer.close("the run has ended")

    def jobs(self) -> int:
        threads = max(1, sum(worker.threads for worker in self._fit()))
        return min(threads, self._options.jobs or threads)

    def execute(self, order: TrialSpec, blobs: BlobStore, emit: EventCallback, cancel: threading.Event) -> TrialOutcome:
        while worker := self._take():
            try:
                if worker.prepare(order.task.name, self._content):
                    return worker.attempt(order, blobs, emit)
            finally:
                self._release(worker)
        return TrialOutcome(fault=Fault(kind=FaultKind.INTERRUPTED, detail="no worker took it"))

    def _halt(self, text: str) -> None:
        self._control.halt(StopReason(StopKind.NO_WORKER, text))

    def _fit(self) -> list[Worker]:
        workers = list(self._workers.values())
        return [w for w in workers if w.is_ready and not (w.refusal or w.peer.closed.is_set())]

    def _refusals(self) -> str:
        return "\n".join(f"The worker {w.address} is refused. {w.refusal}" for w in self._workers.values() if w.refusal)

    def _is_enlisting(self) -> bool:
        return any(not (w.is_ready or w.refusal or w.peer.closed.is_set()) for w in self._workers.values())

    def _await_first(self) -> None:
        """A worker that is unfit from the start stops the run before anything is spent."""
        if not self._workers:
            self._progress.say(f"Waiting for a worker to join {self._scheduler}.")
        if worker := self._take():
            self._release(worker)
        with self._changed:
            while self._is_enlisting() and not self._control.halted.is_set():
                self._changed.wait(_LOOK_SECONDS)
            if refusals := self._refusals():
                raise BadInput(refusals)
        if fit := self._fit():
            self._progress.say(
                f"Running on {format_count(len(fit), 'worker')}, {format_count(self.jobs(), 'trial')} at a time."
            )

    def _take(self) -> Worker | None:
        """None if the run is stopping."""
        last_hope = time.monotonic()
        with self._changed:
            while not self._control.halted.is_set():
                if free := [worker for worker in self._fit() if worker.busy < worker.threads]:
                    worker = min(free, key=lambda worker: worker.busy / worker.threads)
                    worker.busy += 1
                    return worker
                if self._fit() or self._is_enlisting():
                    last_hope = time.monotonic()
                elif refusals := self._refusals():
                    self._halt(f"no fit worker is left.\n{refusals}".removesuffix("."))
                elif not self._options.wait and time.monotonic() - last_hope > _PATIENCE_SECONDS:
                    self._halt("the cluster has had no worker for a minute. With --wait, a run waits for one")
                self._changed.wait(_LOOK_SECONDS)
        return None

    def _release(self, worker: Worker) -> None:
        with self._changed:
            worker.busy -= 1
            if worker.refusal and not worker.busy:
                self._dismiss(worker)
            self._changed.notify_all()

    def _dismiss(self, worker: Worker) -> None:
        if not worker.peer.closed.is_set() and self._fit():
            self._progress.say(f"Going on without the worker {worker.address}. {worker.refusal}")
        worker.peer.close("it was refused")

    def _keep_looking(self) -> None:
        while not self._ended.wait(_LOOK_SECONDS):
            if self._control.cancelled.is_set():
                for worker in list(self._workers.values()):
                    threading.Thread(target=_cancel, args=(worker,), daemon=True).start()
            self._look()

    def _look(self) -> None:
        try:
            present: dict[str, int] = self._client.nthreads()
        except Exception:
            if not self._ended.is_set():
                self._halt(f"the scheduler at {self._scheduler} stopped answering")
            present = {}
        with self._changed:
            for address, worker in list(self._workers.items()):
                if address not in present:
                    worker.peer.close("it left the cluster")
                if address not in present or (worker.peer.closed.is_set() and not worker.refusal):
                    del self._workers[address]
            for address in present.keys() - self._workers.keys() if not self._control.halted.is_set() else ():
                worker = Worker(address, present[address], self._record.blobs, self._lender, self._progress.say)
                self._workers[address] = worker
                threading.Thread(target=self._enlist, args=(worker,), daemon=True).start()
            self._changed.notify_all()

    def _enlist(self, worker: Worker) -> None:
        host = self._host
        loan = (
            self._lender.credentials
            if is_tls_or_loopback(self._scheduler) and is_tls_or_loopback(worker.address)
            else None
        )
        try:
            worker.enlist(self._client, WorkerConfig(self._registration, host.sandbox.name, host.hidden, loan))
            worker.is_ready, self._failures[worker.address] = True, 0
        except (FairtrialError, FaultError) as error:
            worker.refusal = str(error)
            self._dismiss(worker)
        except Exception:
            self._failures[worker.address] += 1
            if self._failures[worker.address] >= _ENLISTINGS:
                worker.refusal = "It does not answer. Look in its log."
            worker.peer.close("it stopped answering")
        with self._changed:
            self._changed.notify_all()


def _cancel(worker: Worker) -> None:
    if not worker.is_ready:
        worker.peer.close("the run was interrupted")
    with suppress(Lost):
        worker.peer.call("cancel")
