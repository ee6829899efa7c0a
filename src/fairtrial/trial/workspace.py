"""An attempt's room, its tree as it changes, and the evidence that it gathers."""

import shutil
from pathlib import Path

from fairtrial.agents.registry import AGENTS
from fairtrial.core.disk import is_full
from fairtrial.core.errors import BadInput
from fairtrial.core.globs import matching_paths
from fairtrial.core.text import last_words
from fairtrial.design.arms import mount_path
from fairtrial.environments.bench import Host
from fairtrial.environments.packages import PackageReader, Packages
from fairtrial.sandbox.base import Ending
from fairtrial.sandbox.room import Room
from fairtrial.sandbox.watchdog import full_disk_fault
from fairtrial.trees import tree as trees
from fairtrial.trees.blobs import Blobs
from fairtrial.trees.change import change_folder
from fairtrial.trees.snapshot import Snapshots
from fairtrial.trial.methods import furnish
from fairtrial.trial.order import TrialOrder


class Evidence:
    """The readable files of an attempt. Everything passes the scrubber on its way in."""

    def __init__(self, blobs: Blobs, host: Host) -> None:
        self._blobs, self._host = blobs, host
        self.files: dict[str, str] = {}

    def add(self, name: str, data: bytes) -> None:
        if data:
            self.files[self._host.scrub.text(name)] = self._blobs.put(self._host.scrub(data))

    def add_output(self, prefix: str, ending: Ending) -> None:
        self.add(f"{prefix}.stdout.txt", ending.stdout)
        self.add(f"{prefix}.stderr.txt", ending.stderr)


class Workspace:
    def __init__(self, order: TrialOrder, room: Room, blobs: Blobs, host: Host) -> None:
        self.order, self.room, self.blobs, self.host = order, room, blobs, host
        self.start = self.tree = host.stock.tree(order.start)
        host.lay_start(room, order.task, order.start)
        self.snapshots = Snapshots(room.tree, self.start, blobs, host.scrub, room.under(room.tree))
        self.env = {
            **order.task.env,
            **host.keyring.expand(order.arm.env),
            "FAIRTRIAL_SEED": str(order.seed),
        }
        self._templates: set[str] | None = None if order.arm.setup else set()
        self.network = order.arm.network == "open"
        self.hosts = () if isinstance(order.arm.network, str) else order.arm.network
        self._leftovers = [glob for phase in order.arm.phases if phase.agent for glob in AGENTS[phase.agent].leftovers]
        if order.arm.network != "model":
            room.trust(host.environ)
        for method in order.arm.methods:
            furnish(room, method, order.agents, host)
        if order.tools:
            self.env["FAIRTRIAL_TOOLS"] = room.mount(self._tools(host, order.tools), "/sandbox/tools")
            room.path.insert(0, self.env["FAIRTRIAL_TOOLS"])
        for mount in order.arm.mounts:
            path = mount_path(mount, host.root)
            if not path.exists():
                raise BadInput(f"The arm {order.arm.name} mounts {path}, which is gone. Put it back.")
            room.mount(path, str(path))

    def snapshot(self) -> tuple[str, list[str]]:
        """Look at the tree again. Returns the change set since the last look, and the files in it."""
        check_disk(self.room.folder)
        before, self.tree = self.tree, self.snapshots.take()
        if leftovers := matching_paths(self._leftovers, self.tree.keys() - self.start.keys()):
            self.tree = trees.apply(self.tree, dict.fromkeys(leftovers))
        if self._templates is None:  # the first look is the one after set-up
            own = matching_paths([glob for method in self.order.arm.methods for glob in method.own_files], self.tree)
            self._templates = {self.tree[path].blob for path in own}
        changes = trees.store(trees.difference(before, self.tree), self.blobs)
        return changes, trees.changed_files(before, self.tree)

    def packages(self) -> Packages:
        """Read the packages that were installed, as of the last snapshot."""
        dependencies, workdir = self.host.ready_in(self.room).dependencies, self.order.task.environment.workdir
        reader = PackageReader(self.room, workdir, dependencies, self.blobs, self.host.scrub)
        return reader.read(self.snapshots.package_folders)

    def written(self, changed: list[str]) -> list[str]:
        """Those that show work: not deleted, and not a mere copy of a template that a method's set-up left."""
        return [path for path in changed if path in self.tree and self.tree[path].blob not in (self._templates or ())]

    def restore(self, tree: trees.Tree, packages: trees.Tree) -> None:
        """Bring the tree to where an earlier attempt's last finished phase left it."""
        change_folder(self.tree, tree, self.room.tree, self.blobs, self.room.under(self.room.tree))
        self.host.lay_packages(self.room, self.order.task, packages, self.blobs)
        self.room.is_used = True
        self.snapshot()

    def last_words(self, ending: Ending, lines: int) -> str:
        """Scrubbed before it is shortened, since half a secret would not be recognised."""
        return last_words(self.host.scrub(ending.stdout), self.host.scrub(ending.stderr), lines=lines)

    def _tools(self, host: Host, tools: str) -> Path:
        shared = host.stock.folder(tools)
        # With no sandbox nothing is read-only, so each trial gets a copy.
        if host.sandbox.isolated:
            return shared
        return Path(shutil.copytree(shared, self.room.folder / "tools", symlinks=True))


def check_disk(folder: Path) -> None:
    """Work done on a full disk is not the arm's work, though no process may have said so."""
    if is_full(folder):
        raise full_disk_fault(folder)
