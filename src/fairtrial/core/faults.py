"""Infrastructure faults: what can go wrong that is not an arm's doing, and what is done about each."""

from enum import StrEnum

from fairtrial.core.errors import is_disk_full_error
from fairtrial.core.values import Value

FAULT_EXIT_CODE = 75  # EX_TEMPFAIL


class FaultKind(StrEnum):
    """The kinds of infrastructure failure that can end an attempt without a score."""

    REVOKED_KEY = "revoked-key"
    EXPIRED_LOGIN = "expired-login"
    NO_QUOTA = "no-quota"
    RATE_LIMIT = "rate-limit"
    OVERLOAD = "overload"  # also a provider that cannot be reached
    BROKEN_STREAM = "broken-stream"
    WRONG_MODEL = "wrong-model"
    WRONG_ADDRESS = "wrong-address"  # nothing that speaks a model's API has ever answered at the seat's base_url
    NO_ANSWER = "no-answer"  # the agent ended without one answer from its model
    NO_JUDGEMENT = "no-judgement"  # the judge gave no sound answer
    BUDGET = "budget"
    REPORTED = "exit-75"
    SETUP = "setup"
    SANDBOX = "sandbox"
    DAMAGED_CACHE = "damaged-cache"  # a phase or a suite ran on dependencies that had lost a file
    GRADER = "grader"  # the suite no longer passes its reference
    BAD_CHECK = "bad-check"  # a check could not be decided, as when its pattern never ends
    LOST_WORKER = "lost-worker"
    DISK_FULL = "disk-full"
    INTERRUPTED = "interrupted"
    PAUSED = "paused"  # fairtrial was suspended while a phase ran
    INTERNAL_ERROR = "internal-error"


class FaultAction(StrEnum):
    """What the scheduler does after a fault: wait, change seat, retry or stop."""

    WAIT = "wait"  # rest the seat for as long as the provider asks, then try again
    MOVE = "move"  # try again at once on another seat; this costs no attempt
    RETRY = "retry"  # try again after the backoff
    REPEAT = "repeat"  # try again at once; this costs no attempt
    STOP = "stop"  # end the run, resumably


FAULT_ACTIONS = {
    FaultKind.REVOKED_KEY: FaultAction.STOP,
    FaultKind.EXPIRED_LOGIN: FaultAction.MOVE,
    FaultKind.NO_QUOTA: FaultAction.MOVE,
    FaultKind.RATE_LIMIT: FaultAction.WAIT,
    FaultKind.OVERLOAD: FaultAction.WAIT,
    FaultKind.BROKEN_STREAM: FaultAction.RETRY,
    FaultKind.WRONG_MODEL: FaultAction.STOP,
    FaultKind.WRONG_ADDRESS: FaultAction.STOP,
    FaultKind.NO_ANSWER: FaultAction.RETRY,
    FaultKind.NO_JUDGEMENT: FaultAction.RETRY,
    FaultKind.BUDGET: FaultAction.STOP,
    FaultKind.REPORTED: FaultAction.RETRY,
    FaultKind.SETUP: FaultAction.RETRY,
    FaultKind.SANDBOX: FaultAction.RETRY,
    FaultKind.DAMAGED_CACHE: FaultAction.RETRY,
    FaultKind.GRADER: FaultAction.RETRY,
    FaultKind.BAD_CHECK: FaultAction.STOP,
    FaultKind.LOST_WORKER: FaultAction.RETRY,
    FaultKind.DISK_FULL: FaultAction.STOP,
    FaultKind.INTERRUPTED: FaultAction.STOP,
    FaultKind.PAUSED: FaultAction.REPEAT,
    FaultKind.INTERNAL_ERROR: FaultAction.STOP,
}


class Fault(Value):
    """A stored description of an infrastructure failure, which is not held against the arm."""

    kind: FaultKind
    detail: str = ""
    seat: str | None = None
    retry_after: float | None = None  # seconds, where the provider said

    @classmethod
    def from_os_error(cls, error: OSError) -> "Fault":
        """Return the fault for an OSError: a full disk if it says so, and otherwise a sandbox failure."""
        kind = FaultKind.DISK_FULL if is_disk_full_error(error) else FaultKind.SANDBOX
        return cls(kind=kind, detail=error.strerror or type(error).__name__)

    def __str__(self) -> str:
        seat = f" on the seat {self.seat}" if self.seat else ""
        return f"{self.kind}{seat} ({self.detail})" if self.detail else f"{self.kind}{seat}"


class FaultError(Exception):
    """The exception that carries a `Fault`, ending an attempt with no score."""

    def __init__(
        self, kind: FaultKind, detail: str = "", seat: str | None = None, retry_after: float | None = None
    ) -> None:
        self.fault = Fault(kind=kind, detail=detail, seat=seat, retry_after=retry_after)
        super().__init__(str(self.fault))
