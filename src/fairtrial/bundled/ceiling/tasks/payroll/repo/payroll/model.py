"""The values that the other modules pass around."""

import re
from collections.abc import Iterable
from datetime import date, timedelta
from typing import Any, NamedTuple

WAGES = frozenset({"basic", "overtime", "commission"})
PENSIONABLE = WAGES | {"holiday", "sick", "override"}
TAXABLE = PENSIONABLE | {"pension"}


class BadInput(Exception):
    """Something that the user can mend."""


class Archived(BadInput):
    def __init__(self, year: int) -> None:
        super().__init__(f"this run needs {year}: bring it back from the archive")


def divide(amount: int, by: int) -> int:
    """Divide to the nearest cent, with halves going up."""
    return (2 * amount + by) // (2 * by)


def percent(amount: int, rate: int) -> int:
    return divide(amount * rate, 100)


def whole(value: object, name: str) -> int:
    if type(value) is not int or value < 0:
        raise BadInput(f"{name} must be a whole number, zero or more")
    return value


class Month(NamedTuple):
    year: int
    number: int

    @staticmethod
    def parse(text: object) -> "Month":
        if not isinstance(text, str) or not re.fullmatch(r"[12]\d{3}-(0[1-9]|1[0-2])", text):
            raise BadInput(f"{text!r} is not a month, such as 2024-03")
        return Month(int(text[:4]), int(text[5:]))

    @staticmethod
    def of(day: date) -> "Month":
        return Month(day.year, day.month)

    def __str__(self) -> str:
        return f"{self.year}-{self.number:02}"

    def plus(self, months: int) -> "Month":
        year, index = divmod(self.year * 12 + self.number - 1 + months, 12)
        return Month(year, index + 1)

    def days(self) -> list[date]:
        return [date(self.year, self.number, day + 1) for day in range(self.last_day().day)]

    def last_day(self) -> date:
        return date(*self.plus(1), 1) - timedelta(days=1)


class Settings(NamedTuple):
    first_month: Month
    week_hours: int
    overtime_percent: int
    waiting_days: int
    sick_day: int
    commission_percent: int
    override_percent: int
    mileage_rate: int
    pension_ceiling: int
    tax_allowance: int
    tax_percent: int
    protected_percent: int

    @staticmethod
    def from_json(data: object) -> "Settings":
        if not isinstance(data, dict) or set(data) != set(Settings._fields):
            raise BadInput(f"the settings must have exactly these keys: {', '.join(Settings._fields)}")
        return Settings(Month.parse(data["first_month"]), *(whole(data[key], key) for key in Settings._fields[1:]))

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"first_month": str(self.first_month)}


class Line(NamedTuple):
    month: Month
    code: str
    amount: int


def total(lines: Iterable[Line], codes: frozenset[str] | None = None) -> int:
    return sum(line.amount for line in lines if codes is None or line.code in codes)


class Payslip(NamedTuple):
    employee: str
    lines: list[Line]
    tax: int
    net: int
    owed: int

    @staticmethod
    def from_json(data: dict[str, Any]) -> "Payslip":
        lines = [Line(Month.parse(line["month"]), line["code"], line["amount"]) for line in data["lines"]]
        return Payslip(data["employee"], lines, data["tax"], data["net"], data["owed"])

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"lines": [line._asdict() | {"month": str(line.month)} for line in self.lines]}


class Run(NamedTuple):
    month: Month
    settings: Settings
    seen: int
    payslips: list[Payslip]

    @staticmethod
    def from_json(data: dict[str, Any]) -> "Run":
        payslips = [Payslip.from_json(slip) for slip in data["payslips"]]
        return Run(Month.parse(data["month"]), Settings.from_json(data["settings"]), data["seen"], payslips)

    def to_json(self) -> dict[str, Any]:
        payslips = [slip.to_json() for slip in self.payslips]
        return {"month": str(self.month), "settings": self.settings.to_json(), "seen": self.seen, "payslips": payslips}
