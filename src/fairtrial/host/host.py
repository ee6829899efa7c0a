"""Defines Host, which opens sandbox sessions on one machine and fills them with trees, dependencies and agents."""

import copy
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from fairtrial.agents.base import Agent
from fairtrial.agents.installation import InstalledPaths, install_for_sandbox, locate_for_sandbox
from fairtrial.agents.installed import InstalledAgent
from fairtrial.core.cache import INVENTORY_FILE, Inventory, lock_cache_entry
from fairtrial.core.disk import temporary_subfolder
from fairtrial.core.errors import BadInput, is_disk_full_error
from fairtrial.core.faults import FAULT_ACTIONS, FaultAction, FaultError, FaultKind
from fairtrial.core.files import remove_folder
from fairtrial.core.hashing import digest_json
from fairtrial.core.secrets import Scrubber
from fairtrial.core.text import output_tail
from fairtrial.host import dependencies
from fairtrial.host.credentials import Keyring, NoCredential, SeatAccess
from fairtrial.host.dependencies import Dependencies, DependencyBuilder, SetupFailed
from fairtrial.model.experiment import Environment, Network, Phase, Seat, Task
from fairtrial.sandbox.base import NotBuiltError, ProcessResult, ResourceLimits, Sandbox
from fairtrial.sandbox.session import SandboxSession
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.checkout import TreeCache, checkout_tree, copy_folder, update_checkout
from fairtrial.trees.tree import Tree

if TYPE_CHECKING:
    from fairtrial.gateway.server import Gateway


# Below this a copy is as quick as an overlay, which has one flaw: rename(2) cannot move a folder of the starting tree.
LARGE_TREE_FILES = 1000

_Copy = tuple[InstalledPaths, list[Inventory]]


@dataclass(frozen=True)
class TaskEnvironment:
    """The image, programs and dependencies that have been built for one task on this machine."""

    sandbox: Sandbox
    programs: Mapping[str, Path]
    dependencies: Dependencies | None
    python: Inventory | None = None  # of the sandbox's own Python, where that is in the cache
    agents: tuple[Inventory, ...] = ()  # of the copies that one session runs
    is_rebuilt: bool = False  # since this process first prepared the task

    def find_damage(self, *, thorough: bool = False) -> str:
        """Describe what the cache has lost of this environment, or return "" if it is intact."""
        if self.dependencies and (found := self.dependencies.inventory.find_damage(thorough=thorough)):
            return f"in the cached dependencies, {found}"
        if self.python and (found := self.python.find_damage(thorough=thorough)):
            return f"in the cached Python, {found}"
        for agent in self.agents:
            if found := agent.find_damage(thorough=thorough):
                return f"in the cached {agent.folder.name}, {found}"
        return ""

    @property
    def build_id(self) -> str:
        """An ID that changes whenever the image or the dependencies are rebuilt. Empty if there are neither."""
        parts = [self.sandbox.image_id, self.dependencies.build_id if self.dependencies else ""]
        return digest_json(parts)[:16] if any(parts) else ""


class Host:
    """One machine's sandbox, scratch space, cached environments, credentials and gateway.

    None of this is part of a trial's spec, which is why any machine can run any trial.
    """

    def __init__(
        self,
        sandbox: Sandbox,
        scratch: Path,
        should_stop: Callable[[], bool],
        tree_cache: TreeCache,
        say: Callable[[str], None] = lambda _: None,
        hidden: Sequence[Path] = (),
        root: Path = Path(),
    ) -> None:
        self.sandbox, self.scratch, self.tree_cache = sandbox, scratch, tree_cache
        self.should_stop, self.say = should_stop, say
        self.hidden = tuple(hidden)  # folders that no sandbox may see
        self.root = root  # the experiment's folder, where relative mounts and key commands start
        self.may_build = True  # building runs the task's own commands with the network
        self.downloads: Path | None = None  # which set-ups share, if all the tasks are of one repository
        # If set, it is given the phase, the stream and each piece of a command's output, unscrubbed, as it comes.
        self.on_command_output: Callable[[str, str, bytes], None] | None = None
        self.environ: Mapping[str, str] = dict(os.environ)
        self.scrub = Scrubber()
        self.keyring = Keyring(self.environ, root, self.scrub)
        self.checked_suites: set[str] = set()  # each suite and build that has passed its reference here
        self._agent_copies = _AgentCopies(sandbox, self.environ)
        self._environments: dict[str, TaskEnvironment] = {}
        self._in_use: dict[Path, TaskEnvironment] = {}  # by each open session's folder
        self._locks: dict[str, threading.Lock] = {}
        self._gateways: list[Gateway] = []  # at most one, in a list so that copies of this host share it

    def close(self) -> None:
        """Stop the gateway, if one was started."""
        for gateway in self._gateways:
            gateway.close()

    def with_stop_check(self, should_stop: Callable[[], bool]) -> "Host":
        """Return a copy that shares everything with this host, but whose commands end when `should_stop` is true."""
        other = copy.copy(self)
        other.should_stop = should_stop
        return other

    @property
    def gateway(self) -> "Gateway":
        """The proxy to model providers, started on first use."""
        with self.named_lock("gateway"):
            if not self._gateways:
                from fairtrial.gateway.server import Gateway  # a run with no model never loads the HTTP library

                self._gateways.append(Gateway())
            return self._gateways[0]

    def seat_access(self, phase: Phase, name: str, seat: Seat, network: Network) -> SeatAccess | None:
        """Return a seat's address and key, or None if it has none and `network` lets the agent reach a provider."""
        try:
            return self.keyring.seat_access(name, seat, phase)
        except NoCredential:
            if network == "model":
                raise
            return None

    def install(self, agent: Agent, args: Sequence[str], version: str | None) -> InstalledAgent | None:
        """Make a frozen copy of an agent for this host's sandbox. Return None if the agent has no package."""
        return install_for_sandbox(self.sandbox, agent, args, version, self.environ, self.say)

    def locate_installed(self, installed: InstalledAgent) -> InstalledPaths:
        """Return this machine's copy of an agent or a method's package, installing it if need be."""
        return self._agent_copies.locate(installed, self.say)[0]

    def mount_installed(self, session: SandboxSession, installed: InstalledAgent) -> InstalledPaths:
        """Mount this machine's copy of an agent or a method's package, and have `check_cache` check that too."""
        located, inventories = self._agent_copies.locate(installed, self.say)
        task_env = self.environment_of(session)
        watched = {agent.folder for agent in task_env.agents}
        added = [inventory for inventory in inventories if inventory.folder not in watched]
        self._in_use[session.folder] = replace(task_env, agents=(*task_env.agents, *added))
        located.mount_into(session)
        return located

    def prepare_environment(self, task: Task, *, repair: bool = True) -> TaskEnvironment:
        """Return a task's environment, first building what the cache lacks. Raise a FairtrialError if that fails.

        Without `repair`, one that is already prepared is not searched for damage: use that if nothing is to run in it.
        """
        name = task.environment.fingerprint() + task.repo + digest_json(task.env)
        with self.named_lock(name):
            if name not in self._environments:
                self._environments[name] = self._build_environment(task)
            elif repair and self._environments[name].find_damage():
                self._environments[name] = self._repair_environment(task, self._environments[name])
            return self._environments[name]

    def output_tail(self, result: ProcessResult, lines: int) -> str:
        """Return the last lines of a process's output, with secrets scrubbed, for use in a message."""
        # Scrubbed before it is shortened, since half a secret would not be recognised.
        return output_tail(self.scrub(result.stdout), self.scrub(result.stderr), lines=lines)

    def named_lock(self, name: str) -> threading.Lock:
        """Return the lock that this host's threads share under `name`."""
        return self._locks.setdefault(name, threading.Lock())

    def environment_of(self, session: SandboxSession) -> TaskEnvironment:
        """Return the environment that `session` was opened on, whatever has been built since."""
        return self._in_use[session.folder]

    def check_cache(self, session: SandboxSession) -> None:
        """Raise FaultError if what ran in `session` may have met a damaged cache. The next session repairs it."""
        task_env = self.environment_of(session)
        if not session.sandbox.has_overlays:  # the session has its own copy, which was checked when it was made
            task_env = replace(task_env, dependencies=None)
        _require_intact(task_env)

    @contextmanager
    def open_session(self, task: Task) -> Iterator[SandboxSession]:
        """Open an empty sandbox session with the task's image, programs, limits and services."""
        task_env = self.prepare_environment(task)
        with self._open_plain_session(task_env.sandbox, task.environment, task_env.programs) as session:
            session.services_command = task.environment.start
            if task.harbor and not session.sandbox.has_images:
                session.env = task.harbor.env | session.env
                session.path[-1] = session.env.pop("PATH", "$PATH").replace("$PATH", session.path[-1])
            self._in_use[session.folder] = task_env
            try:
                yield session
            except FaultError as error:
                if FAULT_ACTIONS[error.fault.kind] is FaultAction.RETRY:
                    self.check_cache(session)  # which is then the likely cause
                raise
            except OSError as error:
                if not is_disk_full_error(error):
                    _require_intact(task_env)
                raise
            finally:
                del self._in_use[session.folder]

    def checkout_start(self, session: SandboxSession, task: Task, start: str) -> None:
        """Fill a session with a starting tree, as a git repository, and with the task's dependencies."""
        if session.sandbox.has_overlays and self._has_large_tree(task):
            session.add_lower_layer(session.tree, self.tree_cache.checkout_as_repository(start))
        else:
            self.tree_cache.copy_repository(start, session.tree)
        if added := self._add_dependencies(session):
            added.hide_from_git(session)

    def checkout_tree(self, session: SandboxSession, task: Task, tree: Tree, blobs: BlobStore) -> None:
        """Fill a session with a changed version of the task's tree, and with the task's dependencies."""
        repo = self.tree_cache.tree(task.repo)
        if not self._has_large_tree(task):
            checkout_tree(tree, session.tree, blobs)
        elif session.sandbox.has_overlays:
            session.add_lower_layer(session.tree, self.tree_cache.checkout(task.repo))
            update_checkout(repo, tree, session.tree, blobs, session.lower_layers(session.tree))
        else:
            copy_folder(self.tree_cache.checkout(task.repo), session.tree)
            update_checkout(repo, tree, session.tree, blobs)
        self._add_dependencies(session)

    def add_packages(self, session: SandboxSession, task: Task, packages: Tree, blobs: BlobStore) -> None:
        """Add the packages that an agent installed to a session that is already filled."""
        update_checkout({}, packages, session.tree, blobs, session.lower_layers(session.tree))
        if not session.sandbox.isolated:
            dependencies.rewrite_paths(session.tree, packages, task.environment.workdir)

    def _add_dependencies(self, session: SandboxSession) -> Dependencies | None:
        task_env = self.environment_of(session)
        if task_env.dependencies:
            task_env.dependencies.add_to_session(session)
            if not session.sandbox.has_overlays:
                _require_intact(task_env)
        return task_env.dependencies

    def _has_large_tree(self, task: Task) -> bool:
        return len(self.tree_cache.tree(task.repo)) > LARGE_TREE_FILES  # by the task, so that all its arms are alike

    def _repair_environment(self, task: Task, damaged: TaskEnvironment) -> TaskEnvironment:
        try:
            task_env = self._build_environment(task)
        except (SetupFailed, BadInput) as error:
            detail = f"{damaged.find_damage()}, and it was not built again. {error}"
            raise FaultError(FaultKind.DAMAGED_CACHE, detail) from None
        return replace(task_env, is_rebuilt=damaged.is_rebuilt or task_env.build_id != damaged.build_id)

    def _build_environment(self, task: Task) -> TaskEnvironment:
        environment, image, sandbox = task.environment, task.environment.image, self.sandbox
        python = sandbox.python.repair() if sandbox.python.repair else None
        if sandbox.has_images:
            context = self.tree_cache.checkout(image.context) if image and image.context else None
            sandbox = sandbox.with_image(image.name if image else None, context, self.may_build, self.say)
        programs = {} if sandbox.has_images else dependencies.find_programs(task, self.environ)
        if environment.setup is None:
            return TaskEnvironment(sandbox, programs, None, python)
        setup = DependencyBuilder(task, sandbox, programs, self.tree_cache, self.environ)
        built = setup.load_cached()
        if built is None and not self.may_build:
            raise NotBuiltError(
                f"The task {task.name} has dependencies that are not built on this machine, or are damaged."
            )
        built = built or setup.build(self._open_plain_session(sandbox, environment, programs), self.say, self.downloads)
        return TaskEnvironment(sandbox, programs, built, python)

    @contextmanager
    def _open_plain_session(
        self, sandbox: Sandbox, environment: Environment, programs: Mapping[str, Path]
    ) -> Iterator[SandboxSession]:
        with temporary_subfolder(self.scratch) as folder:
            resources = ResourceLimits(environment.cpus, environment.memory, environment.disk, environment.processes)
            session = SandboxSession(sandbox, folder, self.should_stop, environment.workdir, resources)
            dependencies.mount_programs(session, programs, self.hidden)
            yield session


def _require_intact(task_env: TaskEnvironment) -> None:
    # Every trial has the Python, so looking at each of its files as well would slow the smallest ones.
    if found := replace(task_env, python=None).find_damage(thorough=True) or task_env.find_damage():
        raise FaultError(FaultKind.DAMAGED_CACHE, found)


class _AgentCopies:
    """Finds each agent's installed copy in the cache, and remembers its files so that damage is noticed."""

    def __init__(self, sandbox: Sandbox, environ: Mapping[str, str]) -> None:
        self._sandbox, self._environ = sandbox, environ
        self._known: dict[str, _Copy] = {}
        self._lock = threading.Lock()

    def locate(self, installed: InstalledAgent, say: Callable[[str], None]) -> _Copy:
        """Return an intact copy, and the inventory of each of its folders. A container's volume has none."""
        name = installed.fingerprint()
        with self._lock:
            if name not in self._known:
                self._known[name] = self._locate_intact(installed, say)
            elif any(each.find_damage(thorough=False) for each in self._known[name][1]):
                try:
                    self._known[name] = self._locate_intact(installed, say)
                except BadInput as error:
                    raise FaultError(FaultKind.DAMAGED_CACHE, str(error)) from None
            return self._known[name]

    def _locate_intact(self, installed: InstalledAgent, say: Callable[[str], None]) -> _Copy:
        for _ in range(2):
            located = locate_for_sandbox(self._sandbox, installed, self._environ, say)
            found = [each for folder in located.folders if (each := _inventory_or_remove(folder))]
            if len(found) == len(located.folders):
                return located, found
            say(f"The copy of {installed.agent} in the cache is damaged, so it is installed again.")
        raise BadInput(f"{located.folders[0]} is damaged, and could not be replaced. Delete it.")


def _inventory_or_remove(folder: Path) -> Inventory | None:
    with lock_cache_entry(folder):
        if not (folder / INVENTORY_FILE).exists():  # this is its first use
            Inventory.scan(folder).save()
        if found := Inventory.load_if_intact(folder):
            return found
        remove_folder(folder)
        return None
