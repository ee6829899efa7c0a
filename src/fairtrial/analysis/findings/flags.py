"""Flagged trials that a reader should know of before trusting the scores."""

from collections import Counter
from collections.abc import Iterator, Sequence

from fairtrial.analysis.result import Comparison, Finding
from fairtrial.analysis.table import Table
from fairtrial.core.text import listed

_MEANINGS = {
    "tampered": "changed a protected test or interfered with the grader",
    "left-out": "delivered something that the record could not keep, and were graded without it",
    "cost-at-least": "ended during an answer whose tokens are unknown, so their cost is a lower bound",
    "start-failed": "left work with which the task's services did not start, and went on without them",
    "out-of-memory": "had a process killed for passing the task's limit on memory, in a phase or in the suite",
    "out-of-disk": "passed the task's limit on disk, in a phase or in the suite, and lost their largest files",
    "too-many-processes": "passed the task's limit on processes, in a phase or in the suite",
    "scrubbed": "wrote a secret into their work, and were graded with it replaced",
}


def find(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    for flag, meaning in _MEANINGS.items():
        if arms := Counter(trial.arm for trial in table.graded if flag in trial.flags):
            which = listed([f"{number} of {arm}" for arm, number in arms.items()])
            yield Finding(code=flag, message=f"Some trials {meaning}: {which}. They are all counted.")
