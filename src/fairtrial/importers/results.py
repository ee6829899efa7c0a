"""One trial as a reader found it, whatever the format.

Finds the metric among the names that another harness reported.
"""

from dataclasses import dataclass, field

from fairtrial.analysis.result import Finding, Scale
from fairtrial.core.text import shorten_to_line


@dataclass(slots=True)
class ImportedTrial:
    where: str  # the file and row, for messages
    levels: tuple[str, ...]  # the arm, or its level of each factor
    task: str
    metrics: dict[str, float | None]
    passed: dict[str, tuple[float, float]] = field(default_factory=dict)
    flags: tuple[str, ...] = ()
    fault: str = ""  # why its values do not count
    error: str = ""  # one in spite of which its harness scored it
    repeat_id: str = ""  # tells it from its arm's other trials of the task, if the file says
    task_version: str = ""  # of the task, if the file says


@dataclass
class ImportedResults:
    trials: list[ImportedTrial] = field(default_factory=list)
    scales: dict[str, Scale] = field(default_factory=dict)  # of secondary scores
    findings: list[Finding] = field(default_factory=list)

    def add_finding(self, code: str, message: str) -> None:
        self.findings.append(Finding(code=code, message=shorten_to_line(message, 1200)))


def quote(value: object) -> str:
    return f"'{shorten_to_line(str(value)[:200], 60)}'"
