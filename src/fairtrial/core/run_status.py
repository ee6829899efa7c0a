"""What `fairtrial status` tells of a run, in the form of its JSON. None of it is a score."""

from collections import Counter
from collections.abc import Iterable
from typing import TypedDict


class SpendStatus(TypedDict):
    """What some requests have cost."""

    spend_usd: float | None  # None is unknown
    known_usd: float  # the part that is known, which the spend is at least
    unpriced_requests: int


class WaitStatus(TypedDict):
    """What a trial or a whole run is waiting for, if anything."""

    waiting: str | None  # completes "waiting ...", as in "for a seat"
    wait_seconds: int | None  # how much longer, where that is known


class RunningTrial(SpendStatus, WaitStatus):
    """A trial, rehearsal or seat check that is under way. Its figures cover all its attempts in this run."""

    id: str
    phase: str  # a phase's name, or "waiting", "set-up", "grading" or "judging"
    seconds: int
    requests: int
    last_tool_call: str | None


class TrialCounts(TypedDict):
    """How many trials the design has, and how many of them are in each state."""

    planned: int
    graded: int
    pending: int
    faulted: int
    unneeded: int


class RunStatus(TrialCounts, SpendStatus, WaitStatus):
    """The progress of an experiment, and the trials that a run has under way."""

    faults: dict[str, int]
    stopped: str | None
    frozen: bool
    simulated: bool
    in_progress: bool  # a `fairtrial run` is at work on the record
    running: list[RunningTrial]


def count_states(states: Iterable[str], unlisted: int = 0) -> TrialCounts:
    """Count trials by their states, with `unlisted` more that are pending."""
    counts = Counter(states)
    return TrialCounts(
        planned=counts.total() + unlisted,
        graded=counts["graded"],
        pending=counts["pending"] + unlisted,
        faulted=counts["faulted"],
        unneeded=counts["unneeded"],
    )
