"""Flagged trials that a reader should know of before trusting the scores, and which arms they fell on."""

from collections import Counter
from collections.abc import Iterator, Sequence

from fairtrial.analysis.result import Comparison, Finding, Trial
from fairtrial.analysis.table import Table
from fairtrial.core.metrics import PRIMARY
from fairtrial.core.text import join_names

_MEANINGS = {
    "timeout": "ran out of time in a phase, and were graded as they stood",
    "exit": "had a phase end in failure, and were graded as they stood",
    "missing-product": "had a phase that did not produce what it should, and were graded as they stood",
    "no-change": "changed nothing, and missed full marks",
    "suite-timeout": "hung the suite, and scored 0",
    "no-result": "ended the suite before it reported, and scored 0",
    "bad-result": "left the suite with a report or a score that could not be used, which earned nothing",
    "bad-metrics": "reported metrics that could not be read",
    "reserved-metric": "reported a metric under a name that is not theirs, which was dropped",
    "runner-config": "changed or added files that could take over the test runner, and were graded without that",
    "unsteady-grade": "got two different grades for the same work, of which the last complete one counts",
    "flaky-test": "had a test both fail and pass in one run of the suite",
    "tampered": "changed a protected test or interfered with the grader",
    "left-out": "delivered something that the record could not keep, and were graded without it",
    "dependencies-left-out": "installed or changed packages that the suite did not get (see their left-out.txt)",
    "cost-at-least": "ended during an answer whose tokens are unknown, so their cost is a lower bound",
    "start-failed": "left work with which the task's services did not start, and went on without them",
    "out-of-memory": "had a process killed for passing the task's limit on memory, in a phase or in the suite",
    "out-of-disk": "passed the task's limit on disk, in a phase or in the suite, and lost their largest files",
    "too-many-processes": "passed the task's limit on processes, in a phase or in the suite",
    "scrubbed": "wrote a secret into their work, and were graded with it replaced",
}


def find(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    totals = Counter(trial.arm for trial in table.graded)
    arms = [arm for arm in table.arms if totals[arm]]
    for flag, meaning in _MEANINGS.items():
        if hits := Counter(trial.arm for trial in table.graded if _has(trial, flag)):
            which = join_names([f"{hits[arm]} of {arm}'s {totals[arm]}" for arm in arms if hits[arm]])
            message = f"Some trials {meaning}: {which}.{_spread(arms, hits)} They are all counted."
            yield Finding(code=flag, message=message)


def _has(trial: Trial, flag: str) -> bool:
    if flag == "no-change" and trial.metrics.get(PRIMARY) in (None, 1):  # it cost nothing
        return False
    return flag in trial.flags


def _spread(arms: list[str], hits: Counter[str]) -> str:
    if len(arms) < 2:
        return ""
    if len(hits) == 1:
        return " This fell on one arm only, so it may account for a difference between the arms."
    if spared := [arm for arm in arms if not hits[arm]]:
        return f" This fell on some arms, and not on {join_names(spared)}."
    return " This fell on every arm."
