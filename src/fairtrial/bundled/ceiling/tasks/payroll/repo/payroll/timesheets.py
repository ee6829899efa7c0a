"""Turns shifts and absences into the hours and days that are paid."""

from collections import defaultdict
from datetime import date, timedelta
from typing import NamedTuple

from .facts import Facts
from .model import Month, Settings
from .staff import Staff

SPELL_GAP = timedelta(days=3)


class Hours(NamedTuple):
    hours: int
    rate: int


class Timesheets:
    def __init__(self, facts: Facts, staff: Staff, settings: Settings) -> None:
        self._facts = facts
        self._staff = staff
        self._full_week = settings.week_hours

    def _rate(self, employee: str, day: date) -> int | None:
        scale = self._staff.scale(employee, day)
        return scale.quantity if scale and scale.hourly else None

    def _shifts(self, employee: str, month: Month) -> list[tuple[date, Hours]]:
        shifts = self._staff.activity(employee, "shift", month)
        rated = ((shift, self._rate(employee, shift.day)) for shift in shifts)
        return [(shift.day, Hours(shift.quantity, rate)) for shift, rate in rated if rate is not None]

    def worked(self, employee: str, month: Month) -> list[Hours]:
        return [hours for _, hours in self._shifts(employee, month)]

    def overtime(self, employee: str, month: Month) -> list[Hours]:
        weeks: dict[date, list[Hours]] = defaultdict(list)
        for day, hours in self._shifts(employee, month.plus(-1)) + self._shifts(employee, month):
            weeks[day + timedelta(days=6 - day.weekday())].append(hours)
        return [
            Hours(max(0, sum(shift.hours for shift in shifts) - self._full_week), shifts[-1].rate)
            for sunday, shifts in weeks.items()
            if Month.of(sunday) == month
        ]

    def holidays(self, employee: str, month: Month) -> int:
        days = {record.day for record in self._staff.activity(employee, "holiday", month)}
        return sum(self._rate(employee, day) is not None for day in days)

    def sick_days(self, employee: str, month: Month) -> list[int]:
        """For each sick day of the month, its place in its spell, counting from one."""
        days = {record.day for record in self._facts.about(employee, "sick")}
        places, place, previous = [], 0, date.min
        for day in sorted(day for day in days if self._staff.contract(employee, day)):
            place = place + 1 if day - previous <= SPELL_GAP else 1
            previous = day
            if Month.of(day) == month and self._rate(employee, day) is not None:
                places.append(place)
        return places
