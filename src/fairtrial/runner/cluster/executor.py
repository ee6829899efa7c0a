"""The driver's side of a cluster: submits each attempt as a Dask task, and answers what that task asks."""

import operator
import pkgutil
import threading
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from dask.task_spec import Task
from distributed import Client, Future

from fairtrial.core import limits
from fairtrial.core.errors import BadInput, FairtrialError
from fairtrial.core.faults import Fault, FaultError, FaultKind
from fairtrial.core.run_control import Progress, StopKind, StopReason, StopSignal
from fairtrial.core.text import format_count
from fairtrial.host.host import Host
from fairtrial.host.key_forwarding import CredentialForwarder
from fairtrial.model.events import CheckpointEvent, EventSink, StageEvent, WaitEvent
from fairtrial.model.outcome import TrialOutcome
from fairtrial.record.folder import Record
from fairtrial.runner.cluster import connection
from fairtrial.runner.cluster.connection import ChannelClosed, TaskChannel, catch_dask_errors
from fairtrial.runner.cluster.worker import WorkerConfig, code_version, narrow_to_task, run_dask_task
from fairtrial.runner.driver import RunOptions
from fairtrial.trees.blobs import BlobStore
from fairtrial.trial.spec import TrialSpec

_NO_WORKER_SECONDS = 60.0
_CANCEL_SECONDS = 30.0  # for a cancelled task to report its last usage and its evidence
_OPEN_NETWORK_WARNING = (
    'Warning: an arm has network = "open", so its agent can reach this cluster, which asks for no certificate, '
    "and run code outside its sandbox. Use TLS."
)


class _NotStarted(Exception):
    """The task ended before its attempt began, so nothing was spent and another may take its place."""


@dataclass
class _SubmittedTask:
    """What the driver knows of one Dask task. Without a spec, the task only checks its worker."""

    allowed_workers: list[str] | None
    blobs: BlobStore
    spec: TrialSpec | None = None
    emit: EventSink | None = None
    future: Future[None] | None = None
    failure: BaseException | None = None  # what it raised before it claimed its token
    worker: str = ""  # the one that claimed the token
    may_have_keys: bool = False
    has_reported: bool = False  # a request or a checkpoint
    last_had_workers: float = field(default_factory=time.monotonic)
    cancelled_at: float | None = None


class ClusterExecutor:
    """Runs each attempt as one task on a Dask cluster, which chooses the worker and notices its loss."""

    is_cluster = True

    def __init__(
        self, client: Client, record: Record, host: Host, stop: StopSignal, progress: Progress, options: RunOptions
    ) -> None:
        self._client, self._record, self._host = client, record, host
        self._stop, self._progress, self._options = stop, progress, options
        self._registration = registration = record.history.registration
        assert client.scheduler
        self._scheduler = str(client.scheduler.address)
        self._forwarder = CredentialForwarder(registration.experiment, host)
        self._inputs = cache(lambda task: sorted(set(narrow_to_task(registration, task).required_blobs(record.blobs))))
        self._threads: dict[str, int] = {}  # of each worker in the cluster
        self._refusals: dict[str, str] = {}  # worker -> why
        self._claimants: set[str] = set()  # workers that have claimed a token, and so have the driver's code
        self._check_lock = threading.Lock()
        self._is_running = False
        self._may_spend = True  # as the budget last answered

    @contextmanager
    def open(self) -> Iterator[tuple[str, ...]]:
        experiment = self._registration.experiment
        for arm in experiment.arms:
            if relative := [mount for mount in arm.mounts if not mount.startswith(("/", "~"))]:
                raise BadInput(
                    f"experiment.toml: the arm {arm.name} mounts {relative[0]}, but workers cannot see the "
                    "experiment's folder. Move it to tools/, or give a path that every worker has."
                )
        if any(arm.network == "open" for arm in experiment.arms) and not self._scheduler.startswith("tls:"):
            self._progress.say(_OPEN_NETWORK_WARNING)
        try:
            with suppress(FaultError), self._halt_if_scheduler_is_lost():
                self._check_first_workers()
            self._is_running = True
            # Each worker builds for itself.
            yield tuple(name for name, found in self._registration.calibrations.items() if found.build)
        finally:
            with suppress(Exception):  # the scheduler may be gone
                self._client.unsubscribe_topic("all")

    def jobs(self) -> int:
        threads = max(1, sum(self._usable_workers().values()))
        return min(threads, self._options.jobs or threads)

    def max_submitted(self) -> int:
        # An adaptive cluster grows only while some task waits for a thread.
        return min(self.jobs() + 1 + self.jobs() // 4, self._options.jobs or limits.JOBS)

    def execute(
        self, name: str, spec: TrialSpec, blobs: BlobStore, emit: EventSink, cancel: threading.Event
    ) -> TrialOutcome:
        while not self._stop.halted.is_set():
            refused, refusals, fit = set(self._refusals), self._describe_refusals(), list(self._usable_workers())
            if refusals and not fit:
                self._halt(f"no fit worker is left.\n{refusals}".removesuffix("."))
                break
            task = _SubmittedTask(fit if refusals else None, blobs, spec, emit)
            with self._halt_if_scheduler_is_lost():
                if outcome := self._run_task(f"attempt-{name}", task):
                    return outcome
                if task.failure:  # Dask does not say on which worker
                    self._check_new_workers()
                    if set(self._refusals) <= refused:
                        raise FaultError(FaultKind.LOST_WORKER, f"its task failed with {type(task.failure).__name__}")
        raise FaultError(FaultKind.INTERRUPTED, "no worker took it")

    def _usable_workers(self) -> dict[str, int]:
        return {address: threads for address, threads in self._threads.items() if address not in self._refusals}

    def _describe_refusals(self) -> str:
        present = [(address, why) for address, why in self._refusals.copy().items() if address in self._threads]
        return "\n".join(f"The worker {address} is refused. {why}" for address, why in present)

    def _refuse_worker(self, address: str, why: str) -> None:
        if address not in self._refusals:
            self._refusals[address] = why
            if self._is_running and self._usable_workers():
                self._progress.say(f"Going on without the worker {address}. {why}")

    def _list_workers(self) -> dict[str, int]:
        with catch_dask_errors():
            threads: dict[str, int] = self._client.nthreads(callback_timeout=_NO_WORKER_SECONDS)
        self._threads = threads
        return threads

    async def _on_cluster_event(self, event: tuple[float, dict[str, Any]]) -> None:
        _, details = event
        if details.get("action") in ("add-worker", "remove-worker"):
            self._threads = await self._client.nthreads()
        if details.get("action") == "remove-worker":  # another may come at the same address
            self._refusals.pop(details["worker"], None)
            self._claimants.discard(details["worker"])

    def _has_left(self, address: str) -> bool:
        return address not in self._threads and address not in self._list_workers()  # it may only just have joined

    def _check_first_workers(self) -> None:
        """Wait for a worker, and raise BadInput if any is unfit, before anything is spent."""
        with catch_dask_errors():
            self._client.subscribe_topic("all", self._on_cluster_event)
        if not self._list_workers():
            self._progress.say(f"Waiting for a worker to join {self._scheduler}.")
            self._check_worker(None)  # a waiting task is what makes an adaptive cluster start one
        self._check_new_workers()
        if refusals := self._describe_refusals():
            raise BadInput(refusals)
        if fit := self._usable_workers():
            jobs = format_count(self.jobs(), "trial")
            self._progress.say(f"Running on {format_count(len(fit), 'worker')}, {jobs} at a time.")

    def _check_new_workers(self) -> None:
        with self._check_lock, ThreadPoolExecutor(limits.JOBS) as pool:
            unknown = set(self._list_workers()) - self._claimants - set(self._refusals)
            list(pool.map(self._check_worker, unknown))

    def _check_worker(self, address: str | None) -> None:
        """Run a task with no attempt on a worker, or on the first to come, and refuse the worker if it is unfit."""
        task = _SubmittedTask([address] if address else None, self._record.blobs)
        with suppress(FaultError):
            self._run_task("check-worker", task)
        if address and task.failure:
            cannot_load = f"It cannot load fairtrial ({type(task.failure).__name__}). Install {code_version()} there."
            self._refuse_worker(address, str(task.failure) if isinstance(task.failure, BadInput) else cannot_load)

    @contextmanager
    def _halt_if_scheduler_is_lost(self) -> Iterator[None]:
        try:
            yield
        except ChannelClosed:
            self._halt(f"the scheduler at {self._scheduler} stopped answering")
            raise FaultError(FaultKind.LOST_WORKER, "the scheduler stopped answering") from None

    def _halt(self, text: str) -> None:
        self._stop.halt(StopReason(StopKind.NO_WORKER, text))

    def _run_task(self, name: str, task: _SubmittedTask) -> TrialOutcome | None:
        """Submit a task and answer it until it ends. Return None if it began no attempt."""
        key = f"{name}-{uuid.uuid4().hex[:12]}"
        channel = TaskChannel(self._client, key, partial(self._watch_task, task), is_driver=True)
        channel.blobs = task.blobs
        try:
            channel.issue_token()
            # The task imports the function by name. A worker that cannot unpickle a task dies, and says nothing.
            function = Task(None, pkgutil.resolve_name, f"{run_dask_task.__module__}:{run_dask_task.__name__}")
            arguments = (function, key, self._client.id, code_version())
            with catch_dask_errors():
                task.future = self._client.submit(operator.call, *arguments, key=key, workers=task.allowed_workers)
            return self._answer_until_end(task, channel)
        except _NotStarted:
            return None
        finally:
            if task.future:
                task.future.release()  # which cancels the task, if it still runs
            channel.close(clear=True)

    def _answer_until_end(self, task: _SubmittedTask, channel: TaskChannel) -> TrialOutcome | None:
        """Answer a task's messages, up to the one that says how it ended."""
        message = channel.receive()
        while message[0] != "end":
            self._pass_on_cancel(task)
            message = channel.ask(self._answer(task, channel, message))
        result: TrialOutcome | Fault | FairtrialError | None = message[1]
        if isinstance(result, TrialOutcome):
            channel.fetch_outcome(result, task.blobs)
        with suppress(Exception):  # all is here by now, and the wait only lets Dask count the task as finished
            channel.send(None)
            if task.future and not task.cancelled_at:
                task.future.exception(timeout=5)
        if isinstance(result, FairtrialError):
            self._refuse_worker(task.worker, str(result))
            if task.has_reported:
                raise FaultError(FaultKind.SANDBOX, "its worker was refused")
            return None
        fault = result.fault if isinstance(result, TrialOutcome) else result
        if fault and fault.kind is FaultKind.INTERRUPTED and not self._stop.cancelled.is_set():
            raise FaultError(FaultKind.LOST_WORKER, "Dask took its task away")
        if isinstance(result, Fault):
            raise FaultError(**dict(result))
        return result

    def _answer(self, task: _SubmittedTask, channel: TaskChannel, message: tuple[Any, ...]) -> object:
        """Return the answer to one message. The task raises an answer that is a fault or an error."""
        match message:
            case "claim", worker, its_scheduler:
                if self._stop.halted.is_set():
                    raise _NotStarted
                if task.spec and task.spec.seat_by_phase and not self._may_spend:  # it ran out while the task waited
                    raise FaultError(FaultKind.BUDGET)
                task.worker = worker
                task.may_have_keys = all(map(connection.is_tls_or_loopback, (self._scheduler, worker, its_scheduler)))
                self._claimants.add(worker)
                refusal = self._refusals.get(worker)
                return BadInput(refusal) if refusal else task.spec
            case ("config",):
                credentials = self._forwarder.credentials if task.may_have_keys else None
                return WorkerConfig(self._registration, self._host.sandbox.name, self._host.hidden, credentials)
            case "inputs", name:
                return self._inputs(name)
            case "key", number, fresh if task.may_have_keys:
                try:
                    return self._forwarder.fetch_key(number, fresh)
                except Exception as error:
                    return connection.make_error_sendable(error)
            case "event", StageEvent() | WaitEvent() as event if task.emit:
                return task.emit(event)
            case "event", event if task.emit:
                task.has_reported = True
                if isinstance(event, CheckpointEvent):
                    channel.fetch_outcome(event.outcome, task.blobs)
                try:
                    self._may_spend = may_spend = task.emit(event)
                    return may_spend
                except FaultError as refused:
                    return refused.fault
            case "say", text:
                self._progress.say(f"{task.worker}: {text}")
        return None

    def _pass_on_cancel(self, task: _SubmittedTask) -> None:
        if task.future and self._stop.cancelled.is_set() and not task.cancelled_at:
            task.cancelled_at = time.monotonic()
            task.future.release()

    def _watch_task(self, task: _SubmittedTask, _seconds: float) -> None:
        """Raise if a task that is silent will say no more, or if the run will not wait for it."""
        self._pass_on_cancel(task)
        if not task.worker:
            self._watch_unclaimed_task(task)
        elif task.cancelled_at:
            if time.monotonic() - task.cancelled_at > _CANCEL_SECONDS:
                raise FaultError(FaultKind.INTERRUPTED)
        elif self._has_left(task.worker):
            raise FaultError(FaultKind.LOST_WORKER, "it left the cluster")
        elif task.future and task.future.done():  # as when Dask repeats it, and the repeat finds no token
            raise FaultError(FaultKind.LOST_WORKER, "its task ended with no outcome")

    def _watch_unclaimed_task(self, task: _SubmittedTask) -> None:
        if self._stop.halted.is_set() or (task.allowed_workers and all(map(self._has_left, task.allowed_workers))):
            raise _NotStarted
        if task.future and task.future.done():
            with catch_dask_errors():
                task.failure = task.future.exception() if task.future.status == "error" else None
            if not task.failure:  # as when a worker died holding the token. A fault bounds how often it is sent again
                raise FaultError(FaultKind.LOST_WORKER, "its task ended before it began")
            raise _NotStarted
        if self._threads or self._options.wait:
            task.last_had_workers = time.monotonic()
        elif time.monotonic() - task.last_had_workers > _NO_WORKER_SECONDS:
            self._halt("the cluster has had no worker for a minute. With --wait, a run waits for one")
