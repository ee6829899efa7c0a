"""Decides whether a run of an agent met a fault, which is never scored, or simply did badly."""

from fairtrial.core.durations import show_duration
from fairtrial.core.faults import ACTIONS, FAULT_EXIT, Action, Fault, FaultKind
from fairtrial.design.declared_models import first_declared, is_router
from fairtrial.design.model import Phase
from fairtrial.gateway.names import same_name
from fairtrial.trial.launch import Turn
from fairtrial.trial.link import Link
from fairtrial.trial.meter import Meter

# A longer pause outlasts an agent's own timers and its provider's cache. A larger share spoils `seconds`, since the
# agent may or may not have gone on working.
_LONGEST_PAUSE, _LARGEST_PAUSED_SHARE = 60.0, 0.1


def run_fault(phase: Phase, last: Turn, link: Link, meter: Meter, direct: bool, said: str) -> Fault | None:
    """Return a fault if the provider or the machine kept the agent from working.

    Agents exit 0 on an outage and 1 on their own failure alike, so what the gateway saw comes first.
    """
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


def pause_fault(turns: list[Turn], link: Link) -> Fault | None:
    """Return a fault if we were suspended for so long that the phase did not run as it otherwise would have."""
    paused, seconds = sum(turn.ending.paused for turn in turns), sum(turn.ending.seconds for turn in turns)
    if paused <= min(_LONGEST_PAUSE, _LARGEST_PAUSED_SHARE * seconds) or _ends_run(link):
        return None
    return Fault(kind=FaultKind.PAUSED, detail=f"fairtrial was suspended for {show_duration(round(paused))}")


def wrong_model_fault(phase: Phase, last: Turn, meter: Meter) -> Fault | None:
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


def has_switched_model(phase: Phase, meter: Meter) -> bool:
    """Return whether the main conversation went on with another model than it began with."""
    if is_router(phase) or not meter.transcript.tools:
        return False
    models = meter.main_models
    return any(not same_name(models[0].requested, each.requested) for each in models)
