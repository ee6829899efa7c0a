"""Counts the requests of one run of an agent, describes how it ended, and decides whether it met a fault.

Time during which fairtrial is suspended is never charged to an arm. The agent may have worked meanwhile, so a phase
runs again if the pause lasted over a minute or over a tenth of its time. A suite runs again after any pause.
"""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from fairtrial.core.faults import FAULT_ACTIONS, FAULT_EXIT_CODE, Fault, FaultAction, FaultKind
from fairtrial.core.secrets import Scrubber
from fairtrial.core.text import format_duration
from fairtrial.core.usage import Exchange, ModelNames, RecordedRequest, Tokens
from fairtrial.execution.answer_summary import summarise_answer
from fairtrial.execution.launcher import AgentTurn, GatewayConnection
from fairtrial.execution.spec import AgentSpec
from fairtrial.gateway.model_names import is_same_model_name
from fairtrial.model.declared_models import find_declared_model, routes_between_models
from fairtrial.model.events import AnswerSummary, EventSink, RequestEvent, WaitEvent
from fairtrial.model.experiment import Phase
from fairtrial.model.outcome import ENDED_EARLY_FLAG, MeteredRequest, PhaseOutcome
from fairtrial.sandbox.base import LIMIT_FLAGS
from fairtrial.transcripts.transcript import Transcript

# A longer pause outlasts an agent's own timers and its provider's cache. A larger share spoils `seconds`, since the
# agent may or may not have gone on working.
_LONGEST_PAUSE, _LARGEST_PAUSED_SHARE = 60.0, 0.1


class UsageMeter:
    """Adds up the tokens and models of one phase's requests, and reports each request as it is made."""

    def __init__(self, phase: str, seat: str, emit: EventSink, scrub: Scrubber, declared: str = "") -> None:
        self._phase, self._seat, self._emit, self._scrub, self._declared = phase, seat, emit, scrub, declared
        self.transcript = Transcript()
        self.request_count = 0
        self.may_spend = True
        self.counted: dict[str, list[Tokens | None]] = defaultdict(list)
        self.abandoned: dict[str, list[Tokens | None]] = defaultdict(list)  # by the agent, with no token count
        self._answers: list[tuple[int, ModelNames]] = []  # each with the number of its conversation's first request

    @property
    def usage(self) -> dict[str, tuple[Tokens | None, ...]]:
        """Each model's tokens, request by request. An abandoned answer must not hide what all the others cost."""
        return {model: tuple(used) for model, used in (self.counted or self.abandoned).items()}

    @property
    def is_lower_bound(self) -> bool:
        """Whether `usage` leaves out an answer that the agent abandoned before its tokens were known."""
        return bool(self.counted and self.abandoned)

    @property
    def main_models(self) -> tuple[ModelNames, ...]:
        """The models of the main conversation. Where no tools set that apart, those of every conversation."""
        main, conversations = self.transcript.main_conversation, self.transcript.conversations
        if main and main.tools:
            # Once its history is compacted, the main conversation goes on as a new one with the same tools.
            later = [each for each in conversations if each.first_request > main.latest_request]
            conversations = [main, *(each for each in later if each.tools == main.tools)]
        wanted = {conversation.first_request for conversation in conversations}
        return tuple(dict.fromkeys(names for first, names in self._answers if first in wanted))

    def add_exchange(self, exchange: Exchange) -> None:
        """Count a request that passed the gateway, and add it and its answer to the transcript."""
        request = self.add_request(exchange.request, summarise_answer(exchange, self._scrub))
        self.transcript.add_exchange(exchange)
        if request.ok:
            latest = max(self.transcript.conversations, key=lambda each: each.latest_request)
            self._answers.append((latest.first_request, ModelNames(requested=request.requested, served=request.model)))

    def add_request(self, request: RecordedRequest, answer: AnswerSummary | None = None) -> RecordedRequest:
        """Count a request, report it to the driver, and return it as it is recorded."""
        request = request.replace(
            declared=self._declared,
            requested=self._clean_model_name(request.requested),
            served=self._clean_model_name(request.served),
            others={self._clean_model_name(model): tokens for model, tokens in request.others.items()},
        )
        self.request_count += 1
        if not (request.ok or request.failures or request.tokens):
            self.abandoned[request.model].append(None)
        elif request.ok or not request.failures:  # what the provider broke off is spend, but not the arm's cost
            for model, tokens in ((request.model, request.tokens), *request.others.items()):
                if tokens != Tokens():
                    self.counted[model].append(tokens)
        usage = MeteredRequest(phase=self._phase, seat=self._seat, request=request)
        self.may_spend = self._emit(RequestEvent(usage, answer or AnswerSummary()))
        return request

    def report_wait(self, reason: FaultKind, seconds: float) -> None:
        """Report that the gateway waits before it sends a failed request again."""
        self._emit(WaitEvent(reason, seconds))

    def _clean_model_name(self, model: str) -> str:
        return self._scrub(model.encode(errors="replace"))[:200].decode(errors="ignore")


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
        """The exit code of the last turn, or None if a timeout ended it. It is 0 for an agent that we ended early."""
        return 0 if self.connection.has_ended_early() else self.turns[-1].result.exit_code

    @property
    def final_message(self) -> bytes:
        """The agent's last message, or a command's standard output, with no secret scrubbed."""
        last = self.turns[-1]
        if self.spec.phase.agent in (None, "chat"):
            return last.result.stdout
        # A real agent's output may echo its prompt, so it is never read whole. If it failed, it reports the error.
        reported = "" if last.report.failed or self.connection.has_ended_early() else last.report.final_message
        return (reported or self.meter.transcript.final_message).encode(errors="replace")

    @property
    def may_hide_requests(self) -> bool:
        """Whether it may have called a model though the gateway saw no request."""
        unseen = self.spec.seat is not None and not self.is_metered and self.spec.network != "model"
        return self.may_bypass_gateway or unseen

    @property
    def seconds(self) -> float:
        """The time that all turns took, less waits on the provider."""
        return round(sum(turn.result.seconds for turn in self.turns), 3)

    @property
    def usage(self) -> dict[str, tuple[Tokens | None, ...]]:
        """Each model's tokens, request by request. None stands for tokens that are not known."""
        # A command gives no account of its own, so what it may have spent past the gateway is unknown, not 0.
        if self.may_hide_requests and any(turn.report.requests is None for turn in self.turns):
            return {self.spec.phase.model or "": (None,)}
        return self.meter.usage

    @property
    def flags(self) -> tuple[str, ...]:
        """The flags that the run earned, such as "timeout"."""
        last, turns = self.turns[-1], self.turns
        is_self_reported = self.may_bypass_gateway and self.meter.request_count > 0
        ended_early = self.connection.has_ended_early()
        was_ended = last.result.timed_out or bool(last.result.exceeded)
        checks = {
            "timeout": last.result.timed_out,
            "exit": bool(self.exit_code) or (last.report.failed and not (last.result.timed_out or ended_early)),
            ENDED_EARLY_FLAG: ended_early,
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
    if run.connection.has_ended_early():
        return None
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
