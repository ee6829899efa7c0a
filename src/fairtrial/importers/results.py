"""The trials and findings that the importers collect, whatever the format of the file."""

from dataclasses import dataclass, field

from fairtrial.analysis.result import Finding, Scale
from fairtrial.core.errors import BadInput
from fairtrial.core.text import shorten_to_line


@dataclass(slots=True)
class ImportedTrial:
    """One trial as an importer read it, before its names and values are checked."""

    where: str  # the file and row, for messages
    levels: tuple[str, ...]  # the arm, or its level of each factor
    task: str
    metrics: dict[str, float | None]
    passed: dict[str, tuple[float, float]] = field(default_factory=dict)
    flags: tuple[str, ...] = ()
    fault: str = ""  # why its values do not count
    error: str = ""  # an error in spite of which its harness scored it
    repeat_id: str = ""  # tells it from its arm's other trials of the task, if the file says
    task_version: str = ""  # if the file says
    agent: str = ""  # its program and model, if the file says


@dataclass
class ImportedResults:
    """All the trials imported so far, with the findings about them."""

    trials: list[ImportedTrial] = field(default_factory=list)
    scales: dict[str, Scale] = field(default_factory=dict)  # of secondary scores
    findings: list[Finding] = field(default_factory=list)
    has_table: bool = False  # some came from a table, whose names mean whatever its author chose
    first_arm_is_control: bool = False  # the user put the arms in their order
    joined_files: list[str] = field(default_factory=list)  # of other tools, with several arms each

    def add_finding(self, code: str, message: str) -> None:
        """Add a warning about the imported data, cut to one line."""
        self.findings.append(Finding(code=code, message=shorten_to_line(message, 1200)))


def quote_value(value: object) -> str:
    """Return a value from a file in quotes, shortened for a message."""
    return f"'{shorten_to_line(str(value)[:200], 60)}'"


def parse_number(value: object, where: str) -> float | None:
    """Return a number that a program wrote in JSON, or None for null or NaN, which some write for no value."""
    if value is None or value != value:
        return None
    if not isinstance(value, int | float) or not abs(value) < 1e100:
        what = f"the text {quote_value(value)}" if isinstance(value, str) else quote_value(value)
        raise BadInput(f"{where}: {what} is not a number that can be compared. Correct it, or choose another --metric.")
    return float(value)
