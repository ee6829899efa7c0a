"""Runs one phase, and says how it ended."""

from pathlib import Path

from fairtrial.core import limits
from fairtrial.core.files import read_untrusted_file
from fairtrial.core.globs import matching_paths
from fairtrial.core.metrics import is_built_in, parse_metrics
from fairtrial.execution.run_agent import Evidence
from fairtrial.execution.run_agent__1_run_agent import run_agent
from fairtrial.model.experiment import Phase
from fairtrial.model.outcome__2_outcome import PhaseOutcome
from fairtrial.model.outcome__3_events import EventCallback
from fairtrial.trees import tree as trees
from fairtrial.trial.audit import audit_phase
from fairtrial.trial.phase import TrialWorkspace


def run_phase(
    phase: Phase, prompt: str, workspace: TrialWorkspace, evidence: Evidence, emit: EventCallback
) -> PhaseOutcome:
    """Run one phase in the attempt's workspace, and return what it changed, used and reported."""
    order, host = workspace.order, workspace.host
    label = f"{order.arm.phases.index(phase) + 1}-{phase.name}"
    spec = order.agent_spec(phase, host)
    run = run_agent(host, workspace.session, spec, prompt, label=label, evidence=evidence, emit=emit)
    before = workspace.tree
    changes, changed = workspace.snapshot()
    written = workspace.written_files(changed)
    # A shared phase is held to the same rule in every arm, whatever its methods.
    made = written if "." in phase.name else [path for path in changed if path in workspace.tree]
    missing = tuple(pattern for pattern in phase.produces if not matching_paths([pattern], made))
    reported, metric_flags = _read_reported_metrics(run.output_folder / "metrics.json", workspace, evidence, label)
    flags = [*run.flags, *metric_flags]
    if missing:
        flags.append("missing-product")
    return PhaseOutcome(
        name=phase.name,
        exit_code=run.exit_code,
        seconds=run.seconds,
        waited=round(run.connection.seconds_waited(), 3),
        changes=changes,
        changed=len(changed),
        missing=missing,
        reported=reported,
        flags=tuple(flags),
        seat=spec.seat_name,
        usage=run.usage,
        models=run.meter.main_models,
        audit=audit_phase(
            order.checklist,
            phase,
            run.meter.transcript if run.is_metered else None,
            output=host.scrub(b"\n".join(turn.result.stdout + turn.result.stderr for turn in run.turns)),
            final_message=run.turns[-1].report.final_message,
            changed=changed,
            written=written,
            refused_hosts=run.connection.status.refused_hosts if run.connection.status else (),
            mcp_failed=run.turns[0].report.mcp_failed,
            altered=[path for path in trees.diff_trees(workspace.start, before) if path in workspace.start],
        ),
    )


def ends_trial(phase: Phase, outcome: PhaseOutcome) -> bool:
    failed = not {"timeout", "exit", "missing-product"}.isdisjoint(outcome.flags)
    return failed and not phase.continue_on_failure


def _read_reported_metrics(
    path: Path, workspace: TrialWorkspace, evidence: Evidence, label: str
) -> tuple[dict[str, float], list[str]]:
    """The numbers that the command reported, less any that are not its to report."""
    path.parent.chmod(0o755)
    if not (path.is_symlink() or path.exists()):
        return {}, []
    data = workspace.host.scrub(read_untrusted_file(path, limits.METRICS_BYTES) or b"")
    evidence.add(f"{label}.metrics.json", data)
    try:
        numbers = parse_metrics(data)
    except ValueError:
        return {}, ["bad-metrics"]
    kept = {
        n: value for n, value in numbers.items() if n not in workspace.order.reserved_metrics and not is_built_in(n)
    }
    return kept, ["reserved-metric"] * (kept != numbers)
