"""Finds what would make a commit's task unfair or trivial, before any of its tests is run."""

from fairtrial.core.values import StoredFinding
from fairtrial.mining.change import CommitChange


def find_unfairness(instruction: str, change: CommitChange) -> list[StoredFinding]:
    """Return each reason to pass over the task. A message goes on from "it is unfair: ", in lower case."""
    return []
