"""A worker's side: what the driver may ask of it."""

import atexit
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import cast

from fairtrial.core.cache import ensure_cache_folder
from fairtrial.core.errors import BadInput
from fairtrial.core.scratch import scratch_folder, scratch_root, temporary_subfolder
from fairtrial.host.host import Host
from fairtrial.host.key_forwarding import ForwardedKeyring
from fairtrial.host.readiness import load_secrets
from fairtrial.model.outcome import CheckpointEvent, MeteredRequest
from fairtrial.runner.cluster.greeting import WorkerConfig, code_version, for_task
from fairtrial.runner.cluster.peer import Lost, Peer, Sealed
from fairtrial.runner.cluster.transfer import Piece, pull, pull_outcome, read_pieces
from fairtrial.sandbox.registry import choose_sandbox
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.checkout import TreeCache
from fairtrial.trial.attempt import run_trial
from fairtrial.trial.preparation import check_worker_host, recheck_all_tasks
from fairtrial.trial.spec import TrialSpec

_store_lock = threading.Lock()


@cache
def _store() -> BlobStore:
    """Inputs stay for as long as the worker's process, so that a resumed run sends none again."""
    exits = ExitStack()
    atexit.register(exits.close)
    return BlobStore(exits.enter_context(scratch_folder()))


class Outpost:
    def __init__(self, send: Callable[[Sealed], None]) -> None:
        self.peer = Peer(self, send)
        self._exits = ExitStack()
        self._attempts: dict[int, BlobStore] = {}
        self._cancelled = threading.Event()
        self._fetching = threading.Lock()
        self._busy = 0
        self._changed = threading.Condition()

    def edition(self) -> str:
        return code_version()

    def greet(self, greeting: WorkerConfig) -> None:
        """Raises BadInput if this machine cannot stand in for the driver's."""
        with self._working():
            self._registration = registration = greeting.registration
            folder = self._exits.enter_context(scratch_folder())
            with _store_lock:
                self._inputs = _store()
            hidden = [*greeting.hidden, Path.home(), ensure_cache_folder(), scratch_root(), Path(__file__).parents[2]]
            sandbox = choose_sandbox(greeting.sandbox, folder, hidden)
            tree_cache = TreeCache(folder / "stock", self._inputs)
            self._host = host = Host(sandbox, folder, self._cancelled.is_set, tree_cache, self._say, root=folder)
            self._exits.callback(host.close)
            if greeting.loan:
                host.keyring = ForwardedKeyring(greeting.loan, host.scrub, self._key)
            try:
                load_secrets(registration.experiment, host)
            except BadInput as error:
                raise BadInput(f"{error}\nThe driver lends its own keys only over TLS or loopback.") from None
            check_worker_host(registration, host)

    def prepare(self, task: str, content: Sequence[str]) -> None:
        """The suite is proven here too: on a machine that lacks what it needs, all work would score 0."""
        with self._working():
            with self._fetching:
                pull(content, self._inputs, partial(self.peer.call, "read"))
            recheck_all_tasks(for_task(self._registration, task), self._host)

    def attempt(self, number: int, order: TrialSpec) -> None:
        def emit(event: MeteredRequest | CheckpointEvent) -> bool:
            try:
                return bool(self.peer.call("emit", number, event))
            except Lost:  # nobody would count what is spent from here on
                return False

        with self._working(), temporary_subfolder(self._host.scratch) as folder:
            blobs = self._attempts[number] = BlobStore(folder, behind=self._inputs)
            try:
                if order.resume:
                    pull_outcome(order.resume, blobs, partial(self.peer.call, "read"))
                self.peer.call("finish", number, run_trial(order, blobs, emit, self._cancelled, self._host))
            finally:
                del self._attempts[number]

    def read(self, number: int, names: list[str], offset: int) -> list[Piece]:
        return read_pieces(self._attempts[number], names, offset)

    def cancel(self) -> None:
        self._cancelled.set()

    def close(self) -> None:
        """Ends every attempt, and leaves nothing of the run but its inputs."""
        self.cancel()
        self.peer.close("the driver is gone")
        with self._changed:
            self._changed.wait_for(lambda: not self._busy)
            self._exits.close()

    @contextmanager
    def _working(self) -> Iterator[None]:
        with self._changed:
            if self.peer.closed.is_set():
                raise Lost
            self._busy += 1
        try:
            yield
        finally:
            with self._changed:
                self._busy -= 1
                self._changed.notify_all()

    def _key(self, access: int, fresh: bool) -> str | None:
        with suppress(Lost):
            return cast("str | None", self.peer.call("key", access, fresh))
        return None

    def _say(self, message: str) -> None:
        with suppress(Lost):
            self.peer.call("say", message)
