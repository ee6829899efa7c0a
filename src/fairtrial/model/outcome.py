"""What the audit of a phase found. It flags a trial, and never removes one."""

from fairtrial.core.values import Value


class PhaseAudit(Value):
    # None where no request passed the gateway.
    tool_calls: int | None = None
    turns: int | None = None
    conversations: int | None = None
    used: bool | None = None  # by the rules of `uptake`; None if there are none, or no way to tell
    acted: dict[str, bool | None] = {}  # a method -> whether its proof was met; None if there is no way to tell
    undelivered: dict[str, str] = {}  # a treatment that provably did not arrive -> how it failed
    rewrote: tuple[str, ...] = ()  # the instruction files that later phases cannot be held to
    foreign: tuple[str, ...] = ()  # the treatments of other arms that the model was given, or read
    foreign_loaded: tuple[str, ...] = ()  # those that the agent loaded by itself, and so would in every trial
    asked: bool = False  # it ended on a question, having changed nothing
    reached: tuple[str, ...] = ()  # the signs that it went looking for the answers
