"""One trial as a reader found it, whatever the format.

Finds the metric among the names that another harness reported.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from fairtrial.analysis.result import Finding, Scale
from fairtrial.core.errors import BadInput, suggest_spelling
from fairtrial.core.metrics import COST_METRICS
from fairtrial.core.text import shorten_to_line
from fairtrial.importers.options import normalise_column_name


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


def quote_value(value: object) -> str:
    return f"'{shorten_to_line(str(value)[:200], 60)}'"


def parse_json_number(value: object, where: str) -> float | None:
    """A number that a program wrote in JSON. NaN is how some write that there is none."""
    if value is None or value != value:
        return None
    if not isinstance(value, int | float) or not abs(value) < 1e100:
        raise BadInput(f"{where}: {quote_value(value)} is not a number that can be compared. Choose another --metric.")
    return float(value)


def sum_json_numbers(values: Iterable[object], where: str) -> float | None:
    """A sum with a part unknown is unknown."""
    numbers = [parse_json_number(value, where) for value in values]
    parts = [number for number in numbers if number is not None]
    if not numbers or len(parts) < len(numbers):
        return None
    return min(parts) if min(parts) < 0 else sum(parts)  # the sum would hide a negative part from the checks


def get_metric_value(metric: str, values: Mapping[str, object]) -> object:
    if metric in values:
        return values[metric]
    return next(
        (value for name, value in values.items() if normalise_column_name(name) == normalise_column_name(metric)), None
    )


def require_metric(metric: str, known: set[str], where: str) -> None:
    # With no score at all, every trial was a fault, and that is the thing to say.
    if known - set(COST_METRICS) and normalise_column_name(metric) not in map(normalise_column_name, known):
        raise BadInput(f"{where} has no metric {quote_value(metric)}. {suggest_spelling(metric, sorted(known)[:100])}")
