"""Adjustments for closed months."""

from collections import defaultdict

from .earnings import Calculator
from .history import History
from .journal import Record
from .model import Archived, Line, Month


def affected_by(record: Record, contracts: list[Record]) -> set[str]:
    if record.kind == "scale":
        return {contract.subject for contract in contracts if contract.grade == record.subject}
    managers = {contract.manager for contract in contracts if contract.subject == record.subject and contract.manager}
    return {record.subject} | managers


def reopened(records: list[Record], seen: int) -> dict[str, Month]:
    """For each person whom the new records concern, the first month to look at again."""
    contracts = [record for record in records if record.kind == "contract"]
    since: dict[str, Month] = {}
    for record in records[seen:]:
        month = Month.of(record.day)
        for employee in affected_by(record, contracts):
            since[employee] = min(month, since.get(employee, month))
    return since


def require_on_site(since: dict[str, Month], archived: list[Month]) -> None:
    for month in archived:
        if any(first <= month for first in since.values()):
            raise Archived(month.year)


def difference(month: Month, due: list[Line], paid: list[Line]) -> list[Line]:
    amounts: dict[str, int] = defaultdict(int)
    for line in due:
        amounts[line.code] += line.amount
    for line in paid:
        amounts[line.code] -= line.amount
    return [Line(month, code, amount) for code, amount in amounts.items() if amount]


def adjustments(employee: str, since: Month, calculator: Calculator, history: History) -> list[Line]:
    lines = []
    for run in history.runs:
        if run.month >= since:
            due = calculator.due(employee, run.month, run.settings)
            lines += difference(run.month, due, history.lines(employee, run.month))
    return lines
