"""Runs one phase, and says how it ended."""

import json
from pathlib import Path

from fairtrial.agents.registry import installation_key
from fairtrial.core import limits
from fairtrial.core.durations import show_duration
from fairtrial.core.events import Emit
from fairtrial.core.faults import ACTIONS, FAULT_EXIT, Action, Fault, Faulted, FaultKind
from fairtrial.core.files import read_untrusted
from fairtrial.core.globs import matching_paths
from fairtrial.core.metrics import is_built_in, parse_metrics
from fairtrial.core.outcome import PhaseOutcome
from fairtrial.core.version import VERSION
from fairtrial.design.declared_models import first_declared, is_router
from fairtrial.design.model import Phase
from fairtrial.environments.access import Access
from fairtrial.gateway.names import same_name
from fairtrial.gateway.route import Route
from fairtrial.sandbox.base import LIMIT_FLAGS
from fairtrial.trees import tree as trees
from fairtrial.trial.audit import audit_phase
from fairtrial.trial.launch import Launcher, Turn
from fairtrial.trial.link import Link, open_link
from fairtrial.trial.meter import Meter
from fairtrial.trial.workspace import Evidence, Workspace

_GATEWAY_WAITS_IN_A_BACKOFF = 45  # so that the default backoff starts the gateway's own retries at a second
# A longer pause outlasts an agent's own timers and its provider's cache. A larger share spoils `seconds`, since the
# agent may or may not have gone on working.
_LONGEST_PAUSE, _LARGEST_PAUSED_SHARE = 60.0, 0.1


def run_phase(phase: Phase, prompt: str, workspace: Workspace, evidence: Evidence, emit: Emit) -> PhaseOutcome:
    order, host = workspace.order, workspace.host
    label = f"{order.arm.phases.index(phase) + 1}-{phase.name}"
    seat = order.seated.get(phase.name)
    access = host.access(phase, seat, order.seats[seat], order.arm.network) if seat else None
    meter = Meter(phase.name, seat or "", emit, host.scrub, phase.model or "")
    evidence.add(f"{label}.prompt.txt", prompt.encode())
    try:
        with open_link(_route(phase, workspace, access, seat, meter), host, workspace.network) as link:
            subscription = access is not None and access.subscription
            launcher = Launcher(phase, workspace, workspace.room.folder / label, link, subscription, meter.transcript)
            turns = launcher.converse(prompt)
    finally:
        if meter.requests:
            evidence.add(f"{label}.trajectory.json", _trajectory(phase, workspace, meter))
    for number, turn in enumerate(turns):
        name = f"{label}.reply{number}" if number else label
        evidence.add(f"{name}.prompt.txt", turn.prompt.encode())
        evidence.add_output(name, turn.ending)
    if fault := _pause_fault(turns, link):
        raise Faulted(fault.kind, fault.detail)
    if (problem := turns[0].ending.start_problem) and not workspace.room.is_used:
        raise Faulted(FaultKind.SETUP, problem)
    workspace.room.is_used = True
    metered = meter.requests > 0
    # With a host list or an open network, the agent may have called a provider that the gateway cannot read.
    direct = not metered and phase.agent is not None and order.arm.network != "model"
    counted = turns[-1:] if turns[-1].account.running_total else turns
    for request in (request for turn in counted if direct for request in turn.account.requests or ()):
        meter.add(request.but(requested=request.requested or phase.model or ""))
    said = workspace.last_words(turns[-1].ending, lines=2)
    if fault := _fault(phase, turns[-1], link, meter, direct, said) or _model_fault(phase, turns[-1], meter):
        raise Faulted(fault.kind, fault.detail, seat, fault.retry_after)
    before = workspace.tree
    changes, changed = workspace.snapshot()
    written = workspace.written(changed)
    # A shared phase is held to the same rule in every arm, whatever its methods.
    made = written if "." in phase.name else [path for path in changed if path in workspace.tree]
    missing = tuple(pattern for pattern in phase.produces if not matching_paths([pattern], made))
    reported, flags = _reported(launcher.folder / "out/metrics.json", workspace, evidence, label)
    last = turns[-1]
    was_ended = last.ending.timed_out or bool(last.ending.exceeded)
    checks = {
        "timeout": last.ending.timed_out,
        "exit": bool(last.ending.exit_code) or (last.account.failed and not last.ending.timed_out),
        "missing-product": bool(missing),
        "output-cut": any(turn.ending.truncated for turn in turns),
        **{flag: any(turn.ending.exceeded == key for turn in turns) for key, flag in LIMIT_FLAGS.items()},
        # An agent that was ended may not have told of its last requests.
        "cost-at-least": meter.cut_short or (direct and meter.requests > 0 and was_ended),
        "start-failed": any(turn.ending.start_problem for turn in turns),
        "replied": len(turns) > 1,
        "agent-reported-tokens": direct and meter.requests > 0,
        "model-switched": _switched_model(phase, meter),
        "web-tool-removed": bool(link.tap and link.tap.removed_tools),
    }
    # A command gives no account of its own, so what it may have spent past the gateway is unknown, not 0.
    unseen = seat is not None and not metered and order.arm.network != "model"
    unknown = (direct or unseen) and any(turn.account.requests is None for turn in turns)
    return PhaseOutcome(
        name=phase.name,
        exit_code=last.ending.exit_code,
        seconds=round(sum(turn.ending.seconds for turn in turns), 3),
        waited=round(link.waited(), 3),
        changes=changes,
        changed=len(changed),
        missing=missing,
        reported=reported,
        flags=(*(flag for flag, raised in checks.items() if raised), *flags),
        seat=seat,
        usage={phase.model or "": (None,)} if unknown else meter.usage,
        models=meter.main_models,
        audit=audit_phase(
            order.watch,
            phase,
            meter.transcript if metered else None,
            output=host.scrub(b"\n".join(turn.ending.stdout + turn.ending.stderr for turn in turns)),
            final_message=last.account.final_message,
            changed=changed,
            written=written,
            refused_hosts=link.tap.refused_hosts if link.tap else (),
            mcp_failed=turns[0].account.mcp_failed,
            altered=[path for path in trees.difference(workspace.start, before) if path in workspace.start],
        ),
    )


def ends_trial(phase: Phase, outcome: PhaseOutcome) -> bool:
    failed = not {"timeout", "exit", "missing-product"}.isdisjoint(outcome.flags)
    return failed and not phase.continue_on_failure


def _route(phase: Phase, workspace: Workspace, access: Access | None, seat: str | None, meter: Meter) -> Route:
    return Route(
        base_url=access.base_url if access else None,
        key=access.key if access else lambda _: None,
        headers=access.headers if access else {},
        models=workspace.order.seats[seat].models if seat else {},
        hosts=workspace.hosts,
        first_wait=workspace.order.backoff / _GATEWAY_WAITS_IN_A_BACKOFF,
        timeout=phase.timeout,
        allows_web_tools=workspace.network,
        should_stop=workspace.room.should_stop,
        may_spend=lambda: meter.may_spend,
        on_exchange=meter.add_exchange,
        environ=workspace.host.environ,
    )


def _fault(phase: Phase, last: Turn, link: Link, meter: Meter, direct: bool, said: str) -> Fault | None:
    """Agents exit 0 on an outage and 1 on their own failure alike, so the gateway's word comes first."""
    tap, ending = link.tap, last.ending
    if tap and tap.wrong_address and not tap.answered and not _ends_run(link):
        return Fault(kind=FaultKind.WRONG_ADDRESS, detail=tap.wrong_address)
    if tap and tap.fault:
        return tap.fault
    if ending.exceeded in ("disk", "processes"):  # not memory, which may be too little for the agent to start
        return None
    if ending.exit_code == FAULT_EXIT:
        return Fault(kind=FaultKind.REPORTED, detail=f"phase {phase.name}: {said}")
    if direct and last.account.fault:
        return last.account.fault
    if ending.timed_out and tap and tap.stalled:
        silence = show_duration(round(tap.stalled))
        detail = f"the provider was silent for {silence} in phase {phase.name}. If it is only slow, raise the timeout"
        return Fault(kind=FaultKind.OVERLOAD, detail=detail)
    if ending.timed_out or (tap and (tap.answered or tap.too_long)):
        return None
    if direct:
        never_worked = not meter.requests and (last.account.failed or ending.exit_code != 0)
    else:
        never_worked = phase.agent is not None or meter.requests > 0
    why = (tap and tap.last_refusal) or said
    return Fault(kind=FaultKind.NO_ANSWER, detail=f"phase {phase.name}: {why}") if never_worked else None


def _ends_run(link: Link) -> bool:
    """Return whether the gateway met a fault that another try on the same seat would only meet again."""
    fault = link.tap.fault if link.tap else None
    return fault is not None and ACTIONS[fault.kind] in (Action.STOP, Action.MOVE)


def _pause_fault(turns: list[Turn], link: Link) -> Fault | None:
    """Return a fault if we were suspended for so long that the phase did not run as it otherwise would have."""
    paused, seconds = sum(turn.ending.paused for turn in turns), sum(turn.ending.seconds for turn in turns)
    if paused <= min(_LONGEST_PAUSE, _LARGEST_PAUSED_SHARE * seconds) or _ends_run(link):
        return None
    return Fault(kind=FaultKind.PAUSED, detail=f"fairtrial was suspended for {show_duration(round(paused))}")


def _model_fault(phase: Phase, last: Turn, meter: Meter) -> Fault | None:
    """Return a fault if the work was done without ever asking for the phase's model."""
    models = meter.main_models
    if not models or first_declared(phase, models):
        return None
    if last.ending.exit_code != 0 and not (phase.agent and meter.transcript.tools):
        return None  # it may have ended after a side request, before it came to the work
    detail = (
        f"{phase.agent or 'the command'} was given {phase.model}, and asked for {models[0].requested} instead. "
        f"Set `model` to a name that it keeps in phase {phase.name}"
    )
    return Fault(kind=FaultKind.WRONG_MODEL, detail=detail)


def _switched_model(phase: Phase, meter: Meter) -> bool:
    """Return whether the main conversation went on with another model than it began with."""
    if is_router(phase) or not meter.transcript.tools:
        return False
    models = meter.main_models
    return any(not same_name(models[0].requested, each.requested) for each in models)


def _trajectory(phase: Phase, workspace: Workspace, meter: Meter) -> bytes:
    key = phase.agent and installation_key(phase.agent, phase.agent_version, phase.args)
    version = workspace.order.agents[key].version if key else VERSION if phase.agent else "unknown"
    return json.dumps(meter.transcript.atif(phase.agent or "command", version), indent=1).encode()


def _reported(path: Path, workspace: Workspace, evidence: Evidence, label: str) -> tuple[dict[str, float], list[str]]:
    """The numbers that the command reported, less any that are not its to report."""
    path.parent.chmod(0o755)
    if not (path.is_symlink() or path.exists()):
        return {}, []
    data = workspace.host.scrub(read_untrusted(path, limits.METRICS_BYTES) or b"")
    evidence.add(f"{label}.metrics.json", data)
    try:
        numbers = parse_metrics(data)
    except ValueError:
        return {}, ["bad-metrics"]
    kept = {n: value for n, value in numbers.items() if n not in workspace.order.reserved and not is_built_in(n)}
    return kept, ["reserved-metric"] * (kept != numbers)
