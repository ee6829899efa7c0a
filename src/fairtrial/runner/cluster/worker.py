"""The Dask task that runs on a worker: it claims its token, checks the machine and runs one attempt."""

import asyncio
import atexit
import sys
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from distributed import Client, Status, get_client, get_worker

from fairtrial.core.cache import ensure_cache_folder
from fairtrial.core.disk import scratch_folder, scratch_root, temporary_subfolder
from fairtrial.core.errors import BadInput, FairtrialError
from fairtrial.core.faults import Fault, FaultError, FaultKind
from fairtrial.core.version import VERSION, code_hash
from fairtrial.host.host import Host
from fairtrial.host.key_forwarding import ForwardedCredentials, ForwardedKeyring
from fairtrial.host.readiness import load_secrets
from fairtrial.model.events import Event
from fairtrial.model.registration import Registration
from fairtrial.runner.cluster.connection import ChannelClosed, TaskChannel, make_error_sendable
from fairtrial.sandbox.registry import choose_sandbox
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.checkout import TreeCache
from fairtrial.trial.attempt import run_trial
from fairtrial.trial.preparation import check_worker_host, recheck_calibrations
from fairtrial.trial.spec import TrialSpec

_ANSWER_SECONDS = 60.0
_ANSWER_SECONDS_ONCE_CANCELLED = 5.0  # a driver that is still there wants the last usage and the evidence

_lock = threading.Lock()
_runs: dict[str, "_RunState"] = {}  # by the id of the driver's Dask client


@dataclass(frozen=True, repr=False)
class WorkerConfig:
    """What a worker needs from the driver before it can run that driver's attempts."""

    registration: Registration
    sandbox: str
    hidden: tuple[Path, ...]  # in case the worker can see the driver's files after all
    credentials: ForwardedCredentials | None  # None where keys cannot travel safely: the worker then needs its own


def code_version() -> str:
    """Describe this process's fairtrial code and Python version, which a worker must share with the driver."""
    python = f"Python {sys.version_info.major}.{sys.version_info.minor}"
    return f"fairtrial {VERSION} (code {code_hash()[:8]}) on {python}"


def narrow_to_task(registration: Registration, name: str) -> Registration:
    """Return the part of a registration that a trial on one task reads."""
    experiment = registration.experiment
    task = experiment.task(name)
    trees = [experiment.tools, task.suite and task.suite.tests]
    trees += [method.tools for arm in experiment.arms for method in arm.methods]
    experiment = experiment.replace(tasks=(task,), inputs={f"{tree}/": tree for tree in trees if tree})
    return registration.replace(experiment=experiment, starts={name: registration.starts[name]})


def run_dask_task(key: str, driver: str, version: str) -> None:
    """Run on this worker the attempt that the driver holds under `key`, unless its token is already taken."""
    # Drivers of other versions call it too, so its name and parameters must stay. Dask logs and shows a task's
    # arguments, result and exception, so all else goes through the channel.
    if version != code_version():
        raise BadInput(f"It has {code_version()}, and the driver has {version}. Install the same on both.")
    try:
        with _lock:
            client = get_client()
    except Exception as error:
        problem = f"It cannot connect to the scheduler as a client ({type(error).__name__})."
        raise BadInput(f"{problem} Over TLS, give it Dask's client certificate too.") from None
    with suppress(ChannelClosed):
        _WorkerTask(client, key).run(driver)


@cache
def _input_store() -> BlobStore:
    """Return the store of inputs, which lasts as long as the process, so that a resumed run sends none again."""
    exits = ExitStack()
    atexit.register(exits.close)
    return BlobStore(exits.enter_context(scratch_folder()))


class _RunState:
    """What a worker keeps between one driver's tasks. It is closed once they and the driver are all gone."""

    def __init__(self) -> None:
        self.users = 1  # the driver
        self.exits = ExitStack()
        self.setup: tuple[WorkerConfig, Host] | None = None
        self.prepared_tasks: set[str] = set()
        self.setup_lock = threading.Lock()
        self.task_locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def release(self) -> None:
        with _lock:
            self.users -= 1
            is_last = not self.users
        if is_last:
            self.exits.close()


def _acquire_run_state(client: Client, driver: str) -> _RunState:
    with _lock:
        if (state := _runs.get(driver)) is None:
            state = _runs[driver] = _RunState()
            client.subscribe_topic(driver, partial(_on_driver_event, driver))
        state.users += 1
        return state


async def _on_driver_event(driver: str, event: tuple[float, dict[str, Any]]) -> None:
    if event[1].get("action") == "remove-client" and (state := _runs.pop(driver, None)):
        await asyncio.to_thread(state.release)


class _TaskCancelled(threading.Event):
    """An event that sets itself once Dask no longer wants this run of the task, as when the driver has died."""

    def __init__(self, key: str) -> None:
        super().__init__()
        self._worker, self._key = get_worker(), key

    def is_set(self) -> bool:
        task = self._worker.state.tasks.get(self._key)
        if task is None or task.state != "executing" or self._worker.status in (Status.closing, Status.closed):
            self.set()
        return super().is_set()


class _WorkerTask:
    """One run of a Dask task. `ClusterExecutor._answer` has the other side of its messages."""

    def __init__(self, client: Client, key: str) -> None:
        self._client, self._cancelled = client, _TaskCancelled(key)
        self._channel = TaskChannel(client, key, self._raise_if_overdue, is_driver=False)
        self._last_wanted = time.monotonic()

    def run(self, driver: str) -> None:
        try:
            if self._channel.claim_token():
                self._run_claimed(_acquire_run_state(self._client, driver))
        finally:
            self._channel.close(clear=self._channel.is_broken)

    def _run_claimed(self, state: _RunState) -> None:
        try:
            spec = self._ask("claim", get_worker().address, get_worker().scheduler.address)
            config, host = self._set_up(state)
            if spec is None:  # the driver only wants to know that this worker is fit
                self._ask("end", None)
            else:
                self._prepare_task(state, narrow_to_task(config.registration, spec.task.name), host)
                self._run_attempt(spec, host)
        except Exception as error:
            failure = make_error_sendable(error)
            if self._cancelled.is_set():
                failure = Fault(kind=FaultKind.INTERRUPTED)
            elif state.setup is None:
                failure = BadInput(str(failure))
            self._ask("end", failure)  # an error, unlike a fault, means that this worker is unfit
        finally:
            state.release()

    def _set_up(self, state: _RunState) -> tuple[WorkerConfig, Host]:
        """Return the run's config and a host for this task. The first task checks that the machine is fit."""
        with state.setup_lock:
            if state.setup:
                return state.setup[0], self._host_for_task(*state.setup)
            config: WorkerConfig = self._ask("config")
            folder = state.exits.enter_context(scratch_folder())
            hidden = [*config.hidden, Path.home(), ensure_cache_folder(), scratch_root(), Path(__file__).parents[2]]
            sandbox = choose_sandbox(config.sandbox, folder, hidden)
            with _lock:
                tree_cache = TreeCache(folder / "trees", _input_store())
            shared = Host(sandbox, folder, self._cancelled.is_set, tree_cache, root=folder)
            state.exits.callback(shared.close)
            host = self._host_for_task(config, shared)
            try:
                load_secrets(config.registration.experiment, host)
            except BadInput as error:
                raise BadInput(f"{error}\nThe driver lends its own keys only over TLS or loopback.") from None
            check_worker_host(config.registration, host)
            state.setup = config, shared
            return config, host

    def _host_for_task(self, config: WorkerConfig, shared: Host) -> Host:
        """Return a copy of the run's host that stops with this task, and uses its channel for messages and keys."""
        host = shared.with_stop_check(self._cancelled.is_set)
        host.say = partial(self._ask, "say")
        if config.credentials:
            host.keyring = ForwardedKeyring(config.credentials, host.scrub, partial(self._ask, "key"))
        return host

    def _prepare_task(self, state: _RunState, registration: Registration, host: Host) -> None:
        """Fetch a task's inputs and check its calibration. Where the suite cannot run, all work would score 0."""
        name = registration.experiment.tasks[0].name
        with state.task_locks[name]:
            if name not in state.prepared_tasks:
                with state.setup_lock:  # so that inputs which tasks share travel once
                    self._channel.fetch_blobs(self._ask("inputs", name), host.tree_cache.blobs)
                recheck_calibrations(registration, host)
                state.prepared_tasks.add(name)

    def _run_attempt(self, spec: TrialSpec, host: Host) -> None:
        with temporary_subfolder(host.scratch) as folder:
            blobs = self._channel.blobs = BlobStore(folder, behind=host.tree_cache.blobs)
            if spec.resume:
                self._channel.fetch_outcome(spec.resume, blobs)
            self._ask("end", run_trial(spec, blobs, self._emit, self._cancelled, host))

    def _emit(self, event: Event) -> bool:
        try:
            return bool(self._ask("event", event))
        except ChannelClosed:  # nobody would count what is spent from here on
            return False

    def _ask(self, *message: object) -> Any:
        try:
            answer = self._channel.ask(message)
        except Exception:
            self._cancelled.set()
            raise ChannelClosed from None
        if isinstance(answer, Fault):
            raise FaultError(**dict(answer))
        if isinstance(answer, FairtrialError):
            raise answer
        return answer

    def _raise_if_overdue(self, seconds: float) -> None:
        """Raise ChannelClosed if the driver has taken too long to answer."""
        if not self._cancelled.is_set():
            self._last_wanted = time.monotonic()
        since_cancelled = min(seconds, time.monotonic() - self._last_wanted)
        if seconds > _ANSWER_SECONDS or since_cancelled > _ANSWER_SECONDS_ONCE_CANCELLED:
            raise ChannelClosed
