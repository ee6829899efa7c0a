"""Who is employed, and on what terms."""

from collections import defaultdict
from datetime import date

from .facts import Facts
from .journal import Record
from .model import BadInput, Month


def in_force(records: list[Record], day: date) -> Record | None:
    return next((record for record in reversed(records) if record.day <= day), None)


class Staff:
    def __init__(self, facts: Facts, month: Month) -> None:
        self._facts = facts
        self.everyone = facts.subjects("contract")
        self._teams: dict[str, list[str]] = defaultdict(list)
        for employee in self.everyone:
            if terms := self.terms(employee, month):
                self._teams[terms.manager].append(employee)

    def contract(self, employee: str, day: date) -> Record | None:
        contract = in_force(self._facts.about(employee, "contract"), day)
        if contract and any(contract.day <= left.day < day for left in self._facts.about(employee, "leaving")):
            return None
        return contract

    def terms(self, employee: str, month: Month) -> Record | None:
        return next(filter(None, (self.contract(employee, day) for day in reversed(month.days()))), None)

    def scale(self, employee: str, day: date) -> Record | None:
        contract = self.contract(employee, day)
        if contract is None:
            return None
        scale = in_force(self._facts.about(contract.grade, "scale"), day)
        if scale is None:
            raise BadInput(f"grade {contract.grade!r} has no scale on {day}")
        return scale

    def team(self, manager: str) -> list[str]:
        return self._teams.get(manager, [])

    def activity(self, employee: str, kind: str, month: Month) -> list[Record]:
        """The month's records of one kind, on days of employment."""
        records = self._facts.about(employee, kind)
        return [record for record in records if Month.of(record.day) == month and self.contract(employee, record.day)]
