"""The options, results and rejection errors of `mine`, and its summary as JSON, text and REVIEW.md."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from fairtrial.core.text import format_count, format_duration
from fairtrial.core.values import StoredFinding
from fairtrial.report.document import Bullets, Element, Heading, Paragraph, TextTable, build_section


@dataclass(frozen=True)
class MineOptions:
    """The options of `mine`: how many tasks to keep, which folder to mine, and how to run its tests."""

    limit: int = 20
    path: str = ""
    test_command: str | None = None
    task_defaults: Path | None = None
    jobs: int | None = None
    order: Literal["difficulty", "newest"] = "difficulty"
    keep_unfair: bool = False
    # If set, each task gets the project's checks. It has the treatment's own words for any of them, by name.
    check_rules: Mapping[str, str] | None = None
    skip_tasks: tuple[str, ...] = ()  # names of tasks that are neither mined again nor counted towards the limit


@dataclass(frozen=True)
class MinedTask:
    """A task folder that `mine` made or found, with its source commit and the warnings on its instruction."""

    name: str
    folder: Path
    commit: str  # the fix, in full; the task starts from its first parent
    date: str  # of that commit, in ISO 8601 with its offset
    review: tuple[StoredFinding, ...] = ()
    checks: tuple[str, ...] = ()  # their names


@dataclass(frozen=True)
class RejectedCommit:
    """A commit that `mine` made no task from, and the reason."""

    commit: str
    subject: str
    reason: str
    log: str = ""  # the file that holds what its tests or its set-up printed, from the tasks' folder


@dataclass(frozen=True)
class MiningResult:
    """What one run of `mine` found: the tasks that it kept and the commits that it rejected."""

    kept: tuple[MinedTask, ...]  # newest first
    rejected: tuple[RejectedCommit, ...]
    seconds: float
    note: str = ""  # why there are fewer tasks than were asked for
    # Also in the folder. One that does not say where it is from has no commit or date.
    others: tuple[MinedTask, ...] = ()


class CommitRejectedError(Exception):
    """Raised when a commit cannot be made into a task. It carries the reason and any output of the tests."""

    is_final = True  # or else a later run tries the commit again

    def __init__(self, reason: str, output: str = "") -> None:
        super().__init__(reason)
        self.reason, self.output = reason, output


class SuiteNotStartedError(CommitRejectedError):
    """Rejects a commit before its tests were started, which says nothing of whether tests can be run."""


class TerseInstructionError(SuiteNotStartedError):
    """Puts off a commit whose only flaw is a short message, until the history has no better one."""

    is_final = False


class SuiteUnrunnableError(CommitRejectedError):
    """Rejects a commit whose tests could not be run at all. This machine may be why, so a later run tries again."""

    is_final = False


class SuiteTimedOutError(CommitRejectedError):
    """Rejects a commit on which a run of the tests did not end in time, as it may on a quieter machine."""

    is_final = False


def build_mining_json(mined: MiningResult) -> dict[str, Any]:
    """Return what `mine --format json` prints: the kept tasks, the rejected commits and the time taken."""
    kept = [
        {
            "name": task.name,
            "commit": task.commit,
            "date": task.date,
            "review": [found.to_json() for found in task.review],
            "checks": list(task.checks),
        }
        for task in mined.kept
    ]
    return {"kept": kept, "rejected": list(map(asdict, mined.rejected)), "seconds": round(mined.seconds, 1)}


def build_mining_document(mined: MiningResult) -> Iterator[Element]:
    """Yield the summary that `mine` prints: the kept tasks, and a count of each reason for rejection."""
    tasks, commits = format_count(len(mined.kept), "task"), format_count(len(mined.kept + mined.rejected), "commit")
    yield Paragraph(f"Kept {tasks} of {commits} in {format_duration(round(mined.seconds))}.")
    if mined.note:
        yield Paragraph(mined.note)
    if mined.others:
        yield Paragraph(f"The folder holds {format_count(len(mined.others), 'other task')}, also listed.")
    yield from _build_task_sections(mined)
    reasons = Counter(rejection.reason.partition(":")[0] for rejection in mined.rejected)
    yield from build_section("Rejected", Bullets([f"{number}: {reason}" for reason, number in reasons.most_common()]))
    if any("unfair" in reason for reason in reasons):
        yield Paragraph("To keep tasks that look unfair, and mend their instructions yourself, add --keep-unfair.")
    yield Paragraph("Read each instruction before you rely on it. REVIEW.md, beside the tasks, lists each commit read.")


def build_review_document(mined: MiningResult) -> list[Element]:
    """Return the content of REVIEW.md, which lists the mined tasks to check and every rejected commit."""
    rows = [(rejection.commit[:8], rejection.subject, rejection.reason, rejection.log) for rejection in mined.rejected]
    return [
        Heading("Mined tasks", level=1),
        Paragraph(
            "Read each instruction.md beside its tests. It should say what is wanted, and not how the commit did it. "
            "Edit it, or delete the task: mine undoes neither, though it does write this page again."
        ),
        *_build_task_sections(mined),
        *build_section("Rejected commits", TextTable(("Commit", "Subject", "Reason", "Output"), rows), folded=True),
    ]


def _build_task_sections(mined: MiningResult) -> list[Element]:
    tasks = (*mined.kept, *mined.others)
    header = ("Task", "Date", "Flags", "Checks") if any(task.checks for task in tasks) else ("Task", "Date", "Flags")
    rows = [
        (task.name, task.date[:10], ", ".join(found.code for found in task.review), ", ".join(task.checks))[
            : len(header)
        ]
        for task in tasks
    ]
    flagged = [f"{found.message} ({found.code})" for task in tasks for found in task.review]
    table = TextTable(header, rows)
    return build_section("Tasks", table) + build_section("To review", Bullets(flagged))
