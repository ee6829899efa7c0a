"""Runs one phase of a trial, and follows the tree that the phases change.

A named pipe, socket or device among the changes is left out and flagged. A symbolic link is kept as a link, and is
never read through. Except for .git, a path that is in the starting tree stays in the delivered tree, even if its name
is one that is otherwise left out. So do source files in a folder where the agent also made a virtual environment.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from fairtrial.agents.base import PluginReport
from fairtrial.agents.registry import AGENTS
from fairtrial.config.differences import lay_ablated_file
from fairtrial.core import limits
from fairtrial.core.faults import FaultError, FaultKind
from fairtrial.core.files import read_untrusted_file
from fairtrial.core.globs import matching_paths
from fairtrial.core.metrics import is_built_in, parse_metrics
from fairtrial.core.secrets import Scrubber
from fairtrial.core.text import shorten_to_line
from fairtrial.execution.run_agent import Evidence, run_agent
from fairtrial.host.added_packages import AddedPackages, PackageReader
from fairtrial.host.host import Host
from fairtrial.model.events import EventSink, StageEvent
from fairtrial.model.experiment import Phase
from fairtrial.model.outcome import ENDED_EARLY_FLAG, PhaseOutcome
from fairtrial.sandbox.session import SandboxSession
from fairtrial.sandbox.watchdog import check_disk
from fairtrial.trees import tree
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.checkout import update_checkout
from fairtrial.trees.git import GitFailed, amend_initial_commit
from fairtrial.trees.scan import Snapshotter
from fairtrial.trial.activity import ActivityCollector
from fairtrial.trial.audit import audit_phase
from fairtrial.trial.spec import AblatedFile, TrialSpec


class TrialWorkspace:
    """The tree that an attempt's phases work on, checked out in a session, with snapshots of its changes."""

    def __init__(self, spec: TrialSpec, session: SandboxSession, blobs: BlobStore, host: Host) -> None:
        self.spec, self.session, self.blobs, self.host = spec, session, blobs, host
        self.start = self.tree = host.tree_cache.tree(spec.start)
        host.checkout_start(session, spec.task, spec.start)
        self.given = self._add_sections(spec.ablated) if spec.ablated and spec.ablated.paths else self.start
        self.snapshots = Snapshotter(session.tree, self.given, blobs, host.scrub, session.lower_layers(session.tree))
        self._templates: set[str] | None = None if spec.arm.setup else set()
        agents = [AGENTS[phase.agent] for phase in spec.arm.phases if phase.agent]
        self._scratch_globs = [glob for agent in agents for glob in agent.scratch_globs]

    def _add_sections(self, file: AblatedFile) -> tree.Tree:
        """Write this trial's version of an ablated file into the checkout and its commit, and return the new tree."""
        # All trials share one cached checkout, which has none of the sections.
        given = lay_ablated_file(self.start, file.paths, file.text, self.blobs)
        update_checkout(self.start, given, self.session.tree, self.blobs, self.session.lower_layers(self.session.tree))
        if given != self.start:
            original = self.host.tree_cache.checkout_as_repository(self.spec.start)
            try:
                amend_initial_commit(self.session.tree, original, file.paths)
            except GitFailed as error:
                check_disk(self.session.folder)
                raise FaultError(FaultKind.SANDBOX, f"git could not commit the trial's sections: {error}") from None
        return given

    def snapshot(self) -> tuple[str, list[str]]:
        """Take a snapshot of the tree. Return the stored changes since the last one, and the changed files."""
        check_disk(self.session.folder)
        before, self.tree = self.tree, self.snapshots.take_snapshot()
        if leftovers := matching_paths(self._scratch_globs, self.tree.keys() - self.start.keys()):
            self.tree = tree.apply_changes(self.tree, dict.fromkeys(leftovers))
        if self._templates is None:  # the first snapshot is the one after set-up
            own = matching_paths([glob for method in self.spec.arm.methods for glob in method.own_files], self.tree)
            self._templates = {self.tree[path].blob for path in own}
        changes = tree.store_tree(tree.diff_trees(before, self.tree), self.blobs)
        return changes, tree.changed_files(before, self.tree)

    def added_packages(self) -> AddedPackages:
        """Read the packages that were installed, as of the last snapshot."""
        dependencies, workdir = self.host.environment_of(self.session).dependencies, self.spec.task.environment.workdir
        reader = PackageReader(self.session, workdir, dependencies, self.blobs, self.host.scrub)
        return reader.read(self.snapshots.package_folders)

    def written_files(self, changed: list[str]) -> list[str]:
        """Return the changed files that show work: not deleted, and not a copy of a method's template."""
        return [path for path in changed if path in self.tree and self.tree[path].blob not in (self._templates or ())]

    def restore(self, target: tree.Tree, packages: tree.Tree) -> None:
        """Bring the tree to where an earlier attempt's last finished phase left it."""
        update_checkout(self.tree, target, self.session.tree, self.blobs, self.session.lower_layers(self.session.tree))
        self.host.add_packages(self.session, self.spec.task, packages, self.blobs)
        self.session.is_used_by_arm = True
        self.snapshot()


def run_phase(
    phase: Phase,
    prompt: str,
    workspace: TrialWorkspace,
    collector: ActivityCollector,
    evidence: Evidence,
    emit: EventSink,
) -> PhaseOutcome:
    """Run one phase in the attempt's workspace, and return what it changed, used and reported."""
    spec, host = workspace.spec, workspace.host
    label = f"{spec.arm.phases.index(phase) + 1}-{phase.name}"
    emit(StageEvent("phase", phase.name))
    agent = replace(spec.agent_spec(phase, host), is_done=collector.make_done_check())
    run = run_agent(host, workspace.session, agent, prompt, label=label, evidence=evidence, emit=emit)
    before = workspace.tree
    changes, changed = workspace.snapshot()
    collector.add_phase(run)
    written = workspace.written_files(changed)
    # A shared phase is held to the same rule in every arm, whatever its methods.
    made = written if "." in phase.name else [path for path in changed if path in workspace.tree]
    missing = tuple(pattern for pattern in phase.produces if not matching_paths([pattern], made))
    if ENDED_EARLY_FLAG in run.flags:
        missing = ()
    reported, metric_flags = _read_reported_metrics(run.output_folder / "metrics.json", workspace, evidence, label)
    flags = [*run.flags, *metric_flags]
    if missing:
        flags.append("missing-product")
    audit = audit_phase(
        spec.checklist,
        phase,
        run.meter.transcript if run.is_metered else None,
        output=host.scrub(b"\n".join(turn.result.stdout + turn.result.stderr for turn in run.turns)),
        final_message=run.turns[-1].report.final_message,
        changed=changed,
        written=written,
        refused_hosts=run.connection.status.refused_hosts if run.connection.status else (),
        mcp_failed=run.turns[0].report.mcp_failed,
        plugins=_scrub_plugin_report(run.turns[0].report.plugins, host.scrub),
        altered=[path for path in tree.diff_trees(workspace.given, before) if path in workspace.given],
    )
    outcome = run.to_outcome(changes, len(changed))
    return outcome.replace(missing=missing, reported=reported, flags=tuple(flags), audit=audit)


def ends_trial(phase: Phase, outcome: PhaseOutcome) -> bool:
    """Return whether a phase failed, or was ended early, in a way that stops the later phases from running."""
    failed = not {"timeout", "exit", "missing-product"}.isdisjoint(outcome.flags)
    return ENDED_EARLY_FLAG in outcome.flags or (failed and not phase.continue_on_failure)


def _scrub_plugin_report(report: PluginReport | None, scrub: Scrubber) -> PluginReport | None:
    """Return the report with its messages fit for the ledger: a hook may print a secret, and at any length."""

    def clean(messages: Mapping[str, str]) -> dict[str, str]:
        return {name: shorten_to_line(scrub.scrub_text(text)).rstrip(".") for name, text in messages.items()}

    return report and replace(report, errors=clean(report.errors), failed_hooks=clean(report.failed_hooks))


def _read_reported_metrics(
    path: Path, workspace: TrialWorkspace, evidence: Evidence, label: str
) -> tuple[dict[str, float], list[str]]:
    """Return the numbers in a command's metrics file, less any with reserved names, and flags for its flaws."""
    path.parent.chmod(0o755)
    if not (path.is_symlink() or path.exists()):
        return {}, []
    data = workspace.host.scrub(read_untrusted_file(path, limits.METRICS_BYTES) or b"")
    evidence.add(f"{label}.metrics.json", data)
    try:
        numbers = parse_metrics(data)
    except ValueError:
        return {}, ["bad-metrics"]
    reserved = workspace.spec.reserved_metrics
    kept = {name: value for name, value in numbers.items() if name not in reserved and not is_built_in(name)}
    return kept, ["reserved-metric"] if kept != numbers else []
