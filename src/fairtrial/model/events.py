"""The events by which a running attempt reports to whoever started it.

Only a request's usage and a checkpoint reach the ledger. All the rest is there to be shown while the attempt runs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from fairtrial.core.faults import FaultKind
from fairtrial.model.outcome import MeteredRequest, TrialOutcome

Stage = Literal["set-up", "phase", "grading", "judging"]


@dataclass(frozen=True)
class StageEvent:
    """The attempt has started its set-up, one of its phases, grading or judging."""

    stage: Stage
    phase: str = ""  # the phase's name, if the stage is "phase"

    @property
    def name(self) -> str:
        """The name to show: the phase's own, or else the stage's."""
        return self.phase or self.stage


@dataclass(frozen=True)
class ToolCallSummary:
    """A tool's name and its main argument, such as a command or a path. Each is one short line with no secret."""

    name: str
    argument: str = ""

    def __str__(self) -> str:
        return f"{self.name} {self.argument}".strip()


@dataclass(frozen=True)
class AnswerSummary:
    """The start of what a model said in one answer, and the tools that it called. It holds no secret."""

    text: str = ""  # printable, but it may have newlines and tabs
    calls: tuple[ToolCallSummary, ...] = ()
    calls_left_out: int = 0


@dataclass(frozen=True)
class RequestEvent:
    """A request to a model has ended. `answer` is empty if it failed, or if it did not pass the gateway."""

    usage: MeteredRequest
    answer: AnswerSummary = AnswerSummary()


@dataclass(frozen=True)
class WaitEvent:
    """The provider has failed a request, and the gateway waits for `seconds` before it sends it again."""

    reason: FaultKind
    seconds: float


@dataclass(frozen=True)
class CheckpointEvent:
    """The phases that the attempt has finished so far, so that a crash loses nothing that was paid for."""

    outcome: TrialOutcome


Event = StageEvent | RequestEvent | WaitEvent | CheckpointEvent

# It returns whether to go on spending, which counts only after a request or a checkpoint. It is called from the
# attempt's thread and from the gateway's.
EventSink = Callable[[Event], bool]
