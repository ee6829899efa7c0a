"""What one machine needs in order to run things on stored trees."""

import copy
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from fairtrial.agents.installation import Installed, Located
from fairtrial.core.disk import lacks_room
from fairtrial.core.errors import BadInput
from fairtrial.core.faults import ACTIONS, Action, Faulted, FaultKind
from fairtrial.core.hashing import digest_json
from fairtrial.core.inventory import Inventory
from fairtrial.core.scratch import subfolder
from fairtrial.core.scrub import Scrubber
from fairtrial.design.model import Environment, Network, Phase, Seat, Task
from fairtrial.environments.access import Access, Keyring, NoCredential
from fairtrial.environments.agent_copies import AgentCopies
from fairtrial.environments.dependencies import Dependencies, Setup, SetupFailed
from fairtrial.environments.programs import find_programs, show_programs
from fairtrial.environments.relocation import relocate
from fairtrial.sandbox.base import NotBuilt, Resources, Sandbox
from fairtrial.sandbox.room import Room
from fairtrial.trees import tree as trees
from fairtrial.trees.blobs import Blobs
from fairtrial.trees.build import build, copy_folder
from fairtrial.trees.change import change_folder
from fairtrial.trees.stock import Stock

if TYPE_CHECKING:
    from fairtrial.gateway.server import Gateway

# Below this a copy is as quick as an overlay, which has one flaw: rename(2) cannot move a folder of the starting tree.
LARGE_TREE_FILES = 1000


@dataclass(frozen=True)
class Ready:
    """A task's environment on this machine."""

    sandbox: Sandbox
    programs: Mapping[str, Path]
    dependencies: Dependencies | None
    python: Inventory | None = None  # of the sandbox's own Python, where that is in the cache
    agents: tuple[Inventory, ...] = ()  # of the copies that one room runs
    is_rebuilt: bool = False  # since this process first prepared the task

    def damage(self, *, thorough: bool = False) -> str:
        """Say what the cache has lost of this environment, or return ""."""
        if self.dependencies and (found := self.dependencies.inventory.damage(thorough=thorough)):
            return f"in the cached dependencies, {found}"
        if self.python and (found := self.python.damage(thorough=thorough)):
            return f"in the cached Python, {found}"
        for agent in self.agents:
            if found := agent.damage(thorough=thorough):
                return f"in the cached {agent.folder.name}, {found}"
        return ""

    @property
    def build(self) -> str:
        """Changes whenever the image or the dependencies are built again. Empty for a task that has neither."""
        parts = [self.sandbox.image_id, self.dependencies.build if self.dependencies else ""]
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
        stock: Stock,
        say: Callable[[str], None] = lambda _: None,
        hidden: Sequence[Path] = (),
        root: Path = Path(),
    ) -> None:
        self.sandbox, self.scratch, self.should_stop, self.stock, self.say = sandbox, scratch, should_stop, stock, say
        self.hidden = tuple(hidden)  # folders that no sandbox may see
        self.root = root  # the experiment's folder, where relative mounts and key commands start
        self.may_build = True  # building runs the task's own commands with the network
        self.environ: Mapping[str, str] = dict(os.environ)
        self.scrub = Scrubber()
        self.keyring = Keyring(self.environ, root, self.scrub)
        self.proven: set[str] = set()  # each suite and build that has passed its reference here
        self._agent_copies = AgentCopies(sandbox, self.environ)
        self._ready: dict[str, Ready] = {}
        self._in_use: dict[Path, Ready] = {}  # by each open room's folder
        self._locks: dict[str, threading.Lock] = {}
        self._gateways: list[Gateway] = []  # at most one, in a list so that copies of this host share it

    def close(self) -> None:
        """Stop the gateway, if one was started."""
        for gateway in self._gateways:
            gateway.close()

    def until(self, should_stop: Callable[[], bool]) -> "Host":
        """Return a copy that shares everything with this host, but whose commands end when `should_stop` is true."""
        other = copy.copy(self)
        other.should_stop = should_stop
        return other

    @property
    def gateway(self) -> "Gateway":
        """The proxy to model providers, started on first use."""
        with self.lock("gateway"):
            if not self._gateways:
                from fairtrial.gateway.server import Gateway  # a run with no model never loads the HTTP library

                self._gateways.append(Gateway())
            return self._gateways[0]

    def access(self, phase: Phase, name: str, seat: Seat, network: Network) -> Access | None:
        """Return a seat's address and key, or None if it has none and `network` lets the agent reach a provider."""
        try:
            return self.keyring.access(name, seat, phase)
        except NoCredential:
            if network == "model":
                raise
            return None

    def locate(self, installed: Installed) -> Located:
        """Return this machine's copy of an agent or a method's package, installing it if need be."""
        return self._agent_copies.locate(installed, self.say)[0]

    def mount_installed(self, room: Room, installed: Installed) -> Located:
        """Mount this machine's copy of an agent or a method's package, and have `check_cache` check that too."""
        located, inventories = self._agent_copies.locate(installed, self.say)
        ready = self.ready_in(room)
        watched = {agent.folder for agent in ready.agents}
        added = [inventory for inventory in inventories if inventory.folder not in watched]
        self._in_use[room.folder] = replace(ready, agents=(*ready.agents, *added))
        located.show(room)
        return located

    def prepare(self, task: Task) -> Ready:
        """Builds whatever the cache lacks. Raises BadInput or CheckFailed if that cannot be done."""
        name = task.environment.fingerprint() + task.repo + digest_json(task.env)
        with self.lock(name):
            if name not in self._ready:
                self._ready[name] = self._prepare(task)
            elif self._ready[name].damage():
                self._ready[name] = self._repair(task, self._ready[name])
            return self._ready[name]

    def lock(self, name: str) -> threading.Lock:
        return self._locks.setdefault(name, threading.Lock())

    def ready_in(self, room: Room) -> Ready:
        """Return the environment that `room` was opened on, whatever has been built since."""
        return self._in_use[room.folder]

    def check_cache(self, room: Room) -> None:
        """Raise Faulted if what ran in `room` may have met a damaged cache. The next room repairs it."""
        ready = self.ready_in(room)
        if not room.sandbox.has_overlays:  # the room has its own copy, which was checked when it was made
            ready = replace(ready, dependencies=None)
        _require_intact(ready)

    @contextmanager
    def room(self, task: Task) -> Iterator[Room]:
        """An empty room, with the task's image, programs, limits and services."""
        ready = self.prepare(task)
        with self._bare_room(ready.sandbox, task.environment, ready.programs) as room:
            room.start = task.environment.start
            if task.harbor and not room.sandbox.has_images:
                room.env = task.harbor.env | room.env
                room.path[-1] = room.env.pop("PATH", "$PATH").replace("$PATH", room.path[-1])
            self._in_use[room.folder] = ready
            try:
                yield room
            except Faulted as error:
                if ACTIONS[error.fault.kind] is Action.RETRY:
                    self.check_cache(room)  # which is then the likely cause
                raise
            except OSError as error:
                if not lacks_room(error):
                    _require_intact(ready)
                raise
            finally:
                del self._in_use[room.folder]

    def lay_start(self, room: Room, task: Task, start: str) -> None:
        """Fill the room with a starting tree, as a git repository, and with the task's dependencies."""
        repository = self.stock.repository(start)
        if room.sandbox.has_overlays and self._is_large(task):
            room.lay_under(room.tree, repository)
        else:
            copy_folder(repository, room.tree)
        if dependencies := self._lay_dependencies(room):
            dependencies.hide_from_git(room)

    def lay_tree(self, room: Room, task: Task, tree: trees.Tree, blobs: Blobs) -> None:
        """Fill the room with a tree that is the task's own but for some changes, and with its dependencies."""
        repo = self.stock.tree(task.repo)
        if not self._is_large(task):
            build(tree, room.tree, blobs)
        elif room.sandbox.has_overlays:
            room.lay_under(room.tree, self.stock.folder(task.repo))
            change_folder(repo, tree, room.tree, blobs, room.under(room.tree))
        else:
            copy_folder(self.stock.folder(task.repo), room.tree)
            change_folder(repo, tree, room.tree, blobs)
        self._lay_dependencies(room)

    def lay_packages(self, room: Room, task: Task, packages: trees.Tree, blobs: Blobs) -> None:
        """Add the packages that an agent installed to a room that is already filled."""
        change_folder({}, packages, room.tree, blobs, room.under(room.tree))
        if not room.sandbox.isolated:
            relocate(room.tree, packages, task.environment.workdir)

    def _lay_dependencies(self, room: Room) -> Dependencies | None:
        ready = self.ready_in(room)
        if ready.dependencies:
            ready.dependencies.furnish(room)
            if not room.sandbox.has_overlays:
                _require_intact(ready)
        return ready.dependencies

    def _is_large(self, task: Task) -> bool:
        return len(self.stock.tree(task.repo)) > LARGE_TREE_FILES  # by the task, so that all its arms are alike

    def _repair(self, task: Task, damaged: Ready) -> Ready:
        try:
            ready = self._prepare(task)
        except (SetupFailed, BadInput) as error:
            raise Faulted(FaultKind.DAMAGED_CACHE, f"{damaged.damage()}, and it was not built again. {error}") from None
        return replace(ready, is_rebuilt=damaged.is_rebuilt or ready.build != damaged.build)

    def _prepare(self, task: Task) -> Ready:
        environment, sandbox = task.environment, self.sandbox
        python = sandbox.python.repair() if sandbox.python.repair else None
        if (image := environment.image) and sandbox.has_images:
            context = self.stock.folder(image.context) if image.context else None
            sandbox = sandbox.with_image(image.name, context, self.may_build, self.say)
        elif sandbox.has_images:
            sandbox = sandbox.with_image(None, None, self.may_build, self.say)
        programs = {} if sandbox.has_images else find_programs(task, self.environ)
        if environment.setup is None:
            return Ready(sandbox, programs, None, python)
        setup = Setup(task, sandbox, programs, self.stock, self.environ)
        dependencies = setup.cached()
        if dependencies is None and not self.may_build:
            raise NotBuilt(f"The task {task.name} has dependencies that are not built on this machine, or are damaged.")
        dependencies = dependencies or setup.build(self._bare_room(sandbox, environment, programs), self.say)
        return Ready(sandbox, programs, dependencies, python)

    @contextmanager
    def _bare_room(self, sandbox: Sandbox, environment: Environment, programs: Mapping[str, Path]) -> Iterator[Room]:
        with subfolder(self.scratch) as folder:
            resources = Resources(environment.cpus, environment.memory, environment.disk, environment.processes)
            room = Room(sandbox, folder, self.should_stop, environment.workdir, resources)
            show_programs(room, programs, self.hidden)
            yield room


def _require_intact(ready: Ready) -> None:
    # Every trial has the Python, so looking at each of its files as well would slow the smallest ones.
    if found := replace(ready, python=None).damage(thorough=True) or ready.damage():
        raise Faulted(FaultKind.DAMAGED_CACHE, found)
