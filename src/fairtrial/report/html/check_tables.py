"""Chooses how much of a result's checks the HTML report holds."""

from dataclasses import dataclass

from fairtrial.analysis.result import Result
from fairtrial.report import check_rows
from fairtrial.report.check_rows import CheckRow

_MAX_ROWS = 500
_MAX_EVIDENCE_CHARACTERS = 400_000
_MAX_MARKS = 6_000


@dataclass(frozen=True)
class ChecksSection:
    """The HTML report's section on checks. Each limit keeps the rows that matter most."""

    rows: list[CheckRow]
    arms: list[str]  # the control first
    listed: int  # how many of the rows are drawn
    with_examples: int
    with_marks: int  # how many have a mark for each of their trials


def build_checks_section(result: Result) -> ChecksSection | None:
    """Return the section on checks, or None if no trial was graded on one."""
    if not (rows := check_rows.list_check_rows(result)):
        return None
    listed, marks, with_marks = min(len(rows), _MAX_ROWS), 0, 0
    while with_marks < listed and (marks := marks + len(rows[with_marks].outcomes)) <= _MAX_MARKS:
        with_marks += 1
    with_examples = check_rows.count_rows_within(rows[:listed], _MAX_EVIDENCE_CHARACTERS)
    return ChecksSection(rows, check_rows.list_arm_names(result), listed, with_examples, with_marks)
