"""What one machine needs in order to run things on stored trees."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from fairtrial.core.hashing import digest_json
from fairtrial.core.scratch import subfolder
from fairtrial.design.model import Environment, Task
from fairtrial.environments.dependencies import Dependencies, Setup
from fairtrial.environments.programs import find_programs, show_programs
from fairtrial.sandbox.base import NotBuilt, Resources, Sandbox
from fairtrial.sandbox.room import Room
from fairtrial.trees import tree as trees
from fairtrial.trees.blobs import Blobs
from fairtrial.trees.build import build, copy_folder
from fairtrial.trees.change import change_folder
from fairtrial.trees.stock import Stock

# Below this a copy is as quick as an overlay, which has one flaw: rename(2) cannot move a folder of the starting tree.
LARGE_TREE_FILES = 1000


@dataclass(frozen=True)
class Ready:
    """A task's environment on this machine."""

    sandbox: Sandbox
    programs: Mapping[str, Path]
    dependencies: Dependencies | None

    @property
    def build(self) -> str:
        """Changes whenever the image or the dependencies are built again. Empty for a task that has neither."""
        parts = [self.sandbox.image_id, self.dependencies.build if self.dependencies else ""]
        return digest_json(parts)[:16] if any(parts) else ""


@dataclass(frozen=True)
class Bench:
    sandbox: Sandbox
    scratch: Path
    should_stop: Callable[[], bool]
    stock: Stock
    say: Callable[[str], None] = lambda _: None
    hidden: tuple[Path, ...] = ()  # folders that no room may see
    may_build: bool = True  # building runs the task's own commands with the network
    environ: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))
    _ready: dict[str, Ready] = field(default_factory=dict)
    _locks: dict[str, threading.Lock] = field(default_factory=lambda: defaultdict(threading.Lock))

    def until(self, should_stop: Callable[[], bool]) -> "Bench":
        return replace(self, should_stop=should_stop)

    def prepare(self, task: Task) -> Ready:
        """Builds whatever the cache lacks. Raises BadInput or CheckFailed if that cannot be done."""
        name = task.environment.fingerprint() + task.repo + digest_json(task.env)
        with self._locks[name]:
            if name not in self._ready:
                self._ready[name] = self._prepare(task)
            return self._ready[name]

    @contextmanager
    def room(self, task: Task) -> Iterator[Room]:
        """An empty room, with the task's image, programs, limits and services."""
        ready = self.prepare(task)
        with self._bare_room(ready.sandbox, task.environment, ready.programs) as room:
            room.start = task.environment.start
            if task.harbor and not room.sandbox.has_images:
                room.env = task.harbor.env | room.env
                room.path[-1] = room.env.pop("PATH", "$PATH").replace("$PATH", room.path[-1])
            yield room

    def lay_start(self, room: Room, task: Task, start: str) -> None:
        """Fill the room with a starting tree, as a git repository, and with the task's dependencies."""
        repository = self.stock.repository(start)
        if room.sandbox.has_overlays and self._is_large(task):
            room.lay_under(room.tree, repository)
        else:
            copy_folder(repository, room.tree)
        if dependencies := self.prepare(task).dependencies:
            dependencies.furnish(room)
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
        if dependencies := self.prepare(task).dependencies:
            dependencies.furnish(room)

    def _is_large(self, task: Task) -> bool:
        return len(self.stock.tree(task.repo)) > LARGE_TREE_FILES  # by the task, so that all its arms are alike

    def _prepare(self, task: Task) -> Ready:
        environment, sandbox = task.environment, self.sandbox
        if (image := environment.image) and sandbox.has_images:
            context = self.stock.folder(image.context) if image.context else None
            sandbox = sandbox.with_image(image.name, context, self.may_build, self.say)
        elif sandbox.has_images:
            sandbox = sandbox.with_image(None, None, self.may_build, self.say)
        programs = {} if sandbox.has_images else find_programs(task, self.environ)
        if environment.setup is None:
            return Ready(sandbox, programs, None)
        setup = Setup(task, sandbox, programs, self.stock, self.environ)
        if not (self.may_build or setup.is_built):
            raise NotBuilt(f"The task {task.name} has dependencies that are not built on this machine.")
        return Ready(sandbox, programs, setup.dependencies(self._bare_room(sandbox, environment, programs), self.say))

    @contextmanager
    def _bare_room(self, sandbox: Sandbox, environment: Environment, programs: Mapping[str, Path]) -> Iterator[Room]:
        with subfolder(self.scratch) as folder:
            resources = Resources(environment.cpus, environment.memory, environment.disk, environment.processes)
            room = Room(sandbox, folder, self.should_stop, environment.workdir, resources)
            show_programs(room, programs, self.hidden)
            yield room
