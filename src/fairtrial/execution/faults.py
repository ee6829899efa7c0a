"""Decides whether a run of an agent met a fault, which is never scored, or simply did badly."""

from fairtrial.core.faults import FAULT_ACTIONS, FAULT_EXIT_CODE, Fault, FaultAction, FaultKind
from fairtrial.core.units import format_duration
from fairtrial.execution.gateway_connection import GatewayConnection
from fairtrial.execution.launcher import AgentTurn
from fairtrial.execution.meter import UsageMeter
from fairtrial.gateway.model_names import is_same_model_name
from fairtrial.model.declared_models import find_declared_model, routes_between_models
from fairtrial.model.experiment import Phase

# A longer pause outlasts an agent's own timers and its provider's cache. A larger share spoils `seconds`, since the
# agent may or may not have gone on working.
_LONGEST_PAUSE, _LARGEST_PAUSED_SHARE = 60.0, 0.1


def find_fault(
    phase: Phase, last: AgentTurn, link: GatewayConnection, meter: UsageMeter, direct: bool, said: str
) -> Fault | None:
    """Return a fault if the provider or the machine kept the agent from working.

    Agents exit 0 on an outage and 1 on their own failure alike, so what the gateway saw comes first.
    """
    tap, ending = link.status, last.result
    if tap and tap.wrong_address_error and not tap.answer_count and not _is_lasting_fault(link):
        return Fault(kind=FaultKind.WRONG_ADDRESS, detail=tap.wrong_address_error)
    if tap and tap.fault:
        return tap.fault
    if ending.exceeded in ("disk", "processes"):  # not memory, which may be too little for the agent to start
        return None
    if ending.exit_code == FAULT_EXIT_CODE:
        return Fault(kind=FaultKind.REPORTED, detail=f"phase {phase.name}: {said}")
    if direct and last.report.fault:
        return last.report.fault
    if ending.timed_out and tap and tap.longest_stall:
        silence = format_duration(round(tap.longest_stall))
        detail = f"the provider was silent for {silence} in phase {phase.name}. If it is only slow, raise the timeout"
        return Fault(kind=FaultKind.OVERLOAD, detail=detail)
    if ending.timed_out or (tap and (tap.answer_count or tap.request_too_long)):
        return None
    if direct:
        never_worked = not meter.request_count and (last.report.failed or ending.exit_code != 0)
    else:
        never_worked = phase.agent is not None or meter.request_count > 0
    why = (tap and tap.last_refusal) or said
    return Fault(kind=FaultKind.NO_ANSWER, detail=f"phase {phase.name}: {why}") if never_worked else None


def _is_lasting_fault(link: GatewayConnection) -> bool:
    """Return whether the gateway met a fault that another try on the same seat would only meet again."""
    fault = link.status.fault if link.status else None
    return fault is not None and FAULT_ACTIONS[fault.kind] in (FaultAction.STOP, FaultAction.MOVE)


def pause_fault(turns: list[AgentTurn], link: GatewayConnection) -> Fault | None:
    """Return a fault if we were suspended for so long that the phase did not run as it otherwise would have."""
    paused, seconds = sum(turn.result.paused for turn in turns), sum(turn.result.seconds for turn in turns)
    if paused <= min(_LONGEST_PAUSE, _LARGEST_PAUSED_SHARE * seconds) or _is_lasting_fault(link):
        return None
    return Fault(kind=FaultKind.PAUSED, detail=f"fairtrial was suspended for {format_duration(round(paused))}")


def wrong_model_fault(phase: Phase, last: AgentTurn, meter: UsageMeter) -> Fault | None:
    """Return a fault if the work was done without ever asking for the phase's model."""
    models = meter.main_models
    if not models or find_declared_model(phase, models):
        return None
    if last.result.exit_code != 0 and not (phase.agent and meter.transcript.tools):
        return None  # it may have ended after a side request, before it came to the work
    detail = (
        f"{phase.agent or 'the command'} was given {phase.model}, and asked for {models[0].requested} instead. "
        f"Set `model` to a name that it keeps in phase {phase.name}"
    )
    return Fault(kind=FaultKind.WRONG_MODEL, detail=detail)


def has_switched_model(phase: Phase, meter: UsageMeter) -> bool:
    """Return whether the main conversation went on with another model than it began with."""
    if routes_between_models(phase) or not meter.transcript.tools:
        return False
    models = meter.main_models
    return any(not is_same_model_name(models[0].requested, each.requested) for each in models)
