"""Follows the tree of one attempt as its phases change it."""

from fairtrial.agents.registry import AGENTS
from fairtrial.core.globs import matching_paths
from fairtrial.environments.bench import Host
from fairtrial.environments.packages import PackageReader, Packages
from fairtrial.sandbox.room import Room
from fairtrial.sandbox.watchdog import check_disk
from fairtrial.trees import tree as trees
from fairtrial.trees.blobs import Blobs
from fairtrial.trees.change import change_folder
from fairtrial.trees.snapshot import Snapshots
from fairtrial.trial.order import TrialOrder


class Workspace:
    def __init__(self, order: TrialOrder, room: Room, blobs: Blobs, host: Host) -> None:
        self.order, self.room, self.blobs, self.host = order, room, blobs, host
        self.start = self.tree = host.stock.tree(order.start)
        host.lay_start(room, order.task, order.start)
        self.snapshots = Snapshots(room.tree, self.start, blobs, host.scrub, room.under(room.tree))
        self._templates: set[str] | None = None if order.arm.setup else set()
        self._leftovers = [glob for phase in order.arm.phases if phase.agent for glob in AGENTS[phase.agent].leftovers]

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
