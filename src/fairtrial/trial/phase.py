"""Follows the tree of one attempt as its phases change it."""

from fairtrial.agents.registry import AGENTS
from fairtrial.core.globs import matching_paths
from fairtrial.host.added_packages import AddedPackages, PackageReader
from fairtrial.host.host import Host
from fairtrial.sandbox.session__1_room import SandboxSession
from fairtrial.sandbox.watchdog__1_watchdog import check_disk
from fairtrial.trees import tree as trees
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.checkout__1_change import update_checkout
from fairtrial.trees.snapshot import Snapshotter
from fairtrial.trial.spec import TrialSpec


class TrialWorkspace:
    def __init__(self, order: TrialSpec, session: SandboxSession, blobs: BlobStore, host: Host) -> None:
        self.order, self.session, self.blobs, self.host = order, session, blobs, host
        self.start = self.tree = host.tree_cache.tree(order.start)
        host.checkout_start(session, order.task, order.start)
        self.snapshots = Snapshotter(session.tree, self.start, blobs, host.scrub, session.lower_layers(session.tree))
        self._templates: set[str] | None = None if order.arm.setup else set()
        self._leftovers = [
            glob for phase in order.arm.phases if phase.agent for glob in AGENTS[phase.agent].scratch_globs
        ]

    def snapshot(self) -> tuple[str, list[str]]:
        """Look at the tree again. Returns the change set since the last look, and the files in it."""
        check_disk(self.session.folder)
        before, self.tree = self.tree, self.snapshots.take_snapshot()
        if leftovers := matching_paths(self._leftovers, self.tree.keys() - self.start.keys()):
            self.tree = trees.apply_changes(self.tree, dict.fromkeys(leftovers))
        if self._templates is None:  # the first look is the one after set-up
            own = matching_paths([glob for method in self.order.arm.methods for glob in method.own_files], self.tree)
            self._templates = {self.tree[path].blob for path in own}
        changes = trees.store_tree(trees.diff_trees(before, self.tree), self.blobs)
        return changes, trees.changed_files(before, self.tree)

    def added_packages(self) -> AddedPackages:
        """Read the packages that were installed, as of the last snapshot."""
        dependencies, workdir = self.host.environment_of(self.session).dependencies, self.order.task.environment.workdir
        reader = PackageReader(self.session, workdir, dependencies, self.blobs, self.host.scrub)
        return reader.read(self.snapshots.package_folders)

    def written_files(self, changed: list[str]) -> list[str]:
        """Those that show work: not deleted, and not a mere copy of a template that a method's set-up left."""
        return [path for path in changed if path in self.tree and self.tree[path].blob not in (self._templates or ())]

    def restore(self, tree: trees.Tree, packages: trees.Tree) -> None:
        """Bring the tree to where an earlier attempt's last finished phase left it."""
        update_checkout(self.tree, tree, self.session.tree, self.blobs, self.session.lower_layers(self.session.tree))
        self.host.add_packages(self.session, self.order.task, packages, self.blobs)
        self.session.is_used_by_arm = True
        self.snapshot()
