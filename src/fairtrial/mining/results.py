"""What mining is asked for, and what it gives."""

from dataclasses import dataclass
from pathlib import Path

from fairtrial.core.values import StoredFinding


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
    review: tuple[StoredFinding, ...] = ()


@dataclass(frozen=True)
class RejectedCommit:
    commit: str
    subject: str
    reason: str


@dataclass(frozen=True)
class MiningResult:
    kept: tuple[MinedTask, ...]  # newest first
    rejected: tuple[RejectedCommit, ...]
    seconds: float
    note: str = ""  # why there are fewer tasks than were asked for
    others: tuple[
        MinedTask, ...
    ] = ()  # also in the folder. One that does not say where it is from has no commit or date


class CommitRejectedError(Exception):
    """This commit makes no task."""

    def __init__(self, reason: str, output: str = "") -> None:
        super().__init__(reason)
        self.reason, self.output = reason, output


class SuiteNotStartedError(CommitRejectedError):
    """Its tests were never started, so it says nothing of whether tests can be run."""


class SuiteUnrunnableError(CommitRejectedError):
    """Its tests could not be run at all. That may be this machine's doing, so it is not remembered."""
