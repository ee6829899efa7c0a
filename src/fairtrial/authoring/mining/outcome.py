"""What mining is asked for, and what it gives."""

from dataclasses import dataclass
from pathlib import Path

from fairtrial.core.values import Finding


@dataclass(frozen=True)
class MineOptions:
    limit: int = 20
    path: str = ""
    test_command: str | None = None
    task_defaults: Path | None = None
    jobs: int | None = None


@dataclass(frozen=True)
class MinedTask:
    name: str
    folder: Path
    commit: str  # the fix, in full; the task starts from its first parent
    date: str  # of that commit, in ISO 8601 with its offset
    review: tuple[Finding, ...] = ()


@dataclass(frozen=True)
class Rejection:
    commit: str
    subject: str
    reason: str


@dataclass(frozen=True)
class Mined:
    kept: tuple[MinedTask, ...]  # newest first
    rejected: tuple[Rejection, ...]
    seconds: float
    note: str = ""  # why there are fewer tasks than were asked for
    others: tuple[
        MinedTask, ...
    ] = ()  # also in the folder. One that does not say where it is from has no commit or date


class Rejected(Exception):
    """This commit makes no task."""

    def __init__(self, reason: str, output: str = "") -> None:
        super().__init__(reason)
        self.reason, self.output = reason, output


class Untried(Rejected):
    """Its tests were never started, so it says nothing of whether tests can be run."""


class Unrunnable(Rejected):
    """Its tests could not be run at all. That may be this machine's doing, so it is not remembered."""
