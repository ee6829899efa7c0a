"""Describes how a run of an agent ended, and decides whether it met a fault, which is never scored."""

from dataclasses import dataclass
from pathlib import Path

from fairtrial.core.faults import FAULT_ACTIONS, FAULT_EXIT_CODE, Fault, FaultAction, FaultKind
from fairtrial.core.text import format_duration
from fairtrial.core.usage import Tokens
from fairtrial.execution.launcher import AgentTurn, GatewayConnection
from fairtrial.execution.meter import UsageMeter
from fairtrial.execution.spec import AgentSpec
from fairtrial.gateway.model_names import is_same_model_name
from fairtrial.model.declared_models import find_declared_model, routes_between_models
from fairtrial.model.experiment import Phase
from fairtrial.model.outcome import PhaseOutcome
from fairtrial.sandbox.base import LIMIT_FLAGS

# A longer pause outlasts an agent's own timers and its provider's cache. A larger share spoils `seconds`, since the
# agent may or may not have gone on working.
_LONGEST_PAUSE, _LARGEST_PAUSED_SHARE = 60.0, 0.1


@dataclass(frozen=True)
class AgentRun:
    """What came of running an agent or a command on one prompt: its turns, its usage and its flags."""

    spec: AgentSpec
    turns: list[AgentTurn]  # more than one if it stopped to ask, and was given the fixed reply
    meter: UsageMeter
    connection: GatewayConnection
    output_folder: Path
    is_metered: bool  # its requests passed through the gateway

    @property
    def may_bypass_gateway(self) -> bool:
        """Whether the agent may have called a provider that the gateway cannot read, as its network allows."""
        return not self.is_metered and self.spec.phase.agent is not None and self.spec.network != "model"

    @property
    def exit_code(self) -> int | None:
        """The exit code of the last turn, or None if a timeout ended it."""
        return self.turns[-1].result.exit_code

    @property
    def seconds(self) -> float:
        """The time that all turns took, less waits on the provider."""
        return round(sum(turn.result.seconds for turn in self.turns), 3)

    @property
    def usage(self) -> dict[str, tuple[Tokens | None, ...]]:
        """Each model's tokens, request by request. None stands for tokens that are not known."""
        # A command gives no account of its own, so what it may have spent past the gateway is unknown, not 0.
        unseen = self.spec.seat is not None and not self.is_metered and self.spec.network != "model"
        if (self.may_bypass_gateway or unseen) and any(turn.report.requests is None for turn in self.turns):
            return {self.spec.phase.model or "": (None,)}
        return self.meter.usage

    @property
    def flags(self) -> tuple[str, ...]:
        """The flags that the run earned, such as "timeout"."""
        last, turns = self.turns[-1], self.turns
        is_self_reported = self.may_bypass_gateway and self.meter.request_count > 0
        was_ended = last.result.timed_out or bool(last.result.exceeded)
        checks = {
            "timeout": last.result.timed_out,
            "exit": bool(last.result.exit_code) or (last.report.failed and not last.result.timed_out),
            "output-cut": any(turn.result.truncated for turn in turns),
            **{flag: any(turn.result.exceeded == key for turn in turns) for key, flag in LIMIT_FLAGS.items()},
            # An agent that was ended may not have told of its last requests.
            "cost-at-least": self.meter.is_lower_bound or (is_self_reported and was_ended),
            "start-failed": any(turn.result.start_problem for turn in turns),
            "replied": len(turns) > 1,
            "agent-reported-tokens": is_self_reported,
            "model-switched": _has_switched_model(self.spec.phase, self.meter),
            "web-tool-removed": bool(self.connection.status and self.connection.status.removed_tools),
        }
        return tuple(flag for flag, raised in checks.items() if raised)

    def to_outcome(self, changes: str, changed: int) -> PhaseOutcome:
        """Return the run as a phase's outcome, given the stored changes that it made and their number."""
        return PhaseOutcome(
            name=self.spec.phase.name,
            exit_code=self.exit_code,
            seconds=self.seconds,
            waited=round(self.connection.seconds_waited(), 3),
            changes=changes,
            changed=changed,
            flags=self.flags,
            seat=self.spec.seat_name,
            usage=self.usage,
            models=self.meter.main_models,
        )


def find_fault(run: AgentRun, said: str) -> Fault | None:
    """Return a fault if the provider or the machine kept the agent from working.

    Agents exit 0 on an outage and 1 on their own failure alike, so what the gateway saw comes first. `said` is the
    end of the agent's output, for the message.
    """
    phase, last, meter = run.spec.phase, run.turns[-1], run.meter
    status, result = run.connection.status, last.result
    if status and status.wrong_address_error and not status.answer_count and not _is_lasting_fault(run.connection):
        return Fault(kind=FaultKind.WRONG_ADDRESS, detail=status.wrong_address_error)
    if status and status.fault:
        return status.fault
    if result.exceeded in ("disk", "processes"):  # not memory, which may be too little for the agent to start
        return None
    if result.exit_code == FAULT_EXIT_CODE:
        return Fault(kind=FaultKind.REPORTED, detail=f"phase {phase.name}: {said}")
    if run.may_bypass_gateway and last.report.fault:
        return last.report.fault
    if result.timed_out and status and status.longest_stall:
        silence = format_duration(round(status.longest_stall))
        detail = f"the provider was silent for {silence} in phase {phase.name}. If it is only slow, raise the timeout"
        return Fault(kind=FaultKind.OVERLOAD, detail=detail)
    if result.timed_out or (status and (status.answer_count or status.request_too_long)):
        return None
    if run.may_bypass_gateway:
        never_worked = not meter.request_count and (last.report.failed or result.exit_code != 0)
    else:
        never_worked = phase.agent is not None or meter.request_count > 0
    why = (status and status.last_refusal) or said
    return Fault(kind=FaultKind.NO_ANSWER, detail=f"phase {phase.name}: {why}") if never_worked else None


def _is_lasting_fault(connection: GatewayConnection) -> bool:
    """Return whether the gateway met a fault that another try on the same seat would only meet again."""
    fault = connection.status.fault if connection.status else None
    return fault is not None and FAULT_ACTIONS[fault.kind] in (FaultAction.STOP, FaultAction.MOVE)


def find_pause_fault(run: AgentRun) -> Fault | None:
    """Return a fault if we were suspended for so long that the phase did not run as it otherwise would have."""
    paused, seconds = sum(turn.result.paused for turn in run.turns), run.seconds
    if paused <= min(_LONGEST_PAUSE, _LARGEST_PAUSED_SHARE * seconds) or _is_lasting_fault(run.connection):
        return None
    return Fault(kind=FaultKind.PAUSED, detail=f"fairtrial was suspended for {format_duration(round(paused))}")


def find_wrong_model_fault(run: AgentRun) -> Fault | None:
    """Return a fault if the work was done without ever asking for the phase's model."""
    phase, models = run.spec.phase, run.meter.main_models
    if not models or find_declared_model(phase, models):
        return None
    if run.exit_code != 0 and not (phase.agent and run.meter.transcript.tools):
        return None  # it may have ended after a side request, before it came to the work
    detail = (
        f"{phase.agent or 'the command'} was given {phase.model}, and asked for {models[0].requested} instead. "
        f"Set `model` to a name that it keeps in phase {phase.name}"
    )
    return Fault(kind=FaultKind.WRONG_MODEL, detail=detail)


def _has_switched_model(phase: Phase, meter: UsageMeter) -> bool:
    """Return whether the main conversation went on with another model than it began with."""
    if routes_between_models(phase) or not meter.transcript.tools:
        return False
    models = meter.main_models
    return any(not is_same_model_name(models[0].requested, each.requested) for each in models)
