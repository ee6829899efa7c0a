"""What is due to one person for one month."""

from . import pension
from .history import History
from .model import WAGES, Line, Month, Settings, divide, percent
from .staff import Staff
from .timesheets import Timesheets

HOLIDAY_MONTHS = 3
HOLIDAY_DIVISOR = 65


class Calculator:
    def __init__(self, staff: Staff, timesheets: Timesheets, history: History) -> None:
        self._staff = staff
        self._timesheets = timesheets
        self._history = history

    def due(self, employee: str, month: Month, settings: Settings) -> list[Line]:
        overtime = sum(hours * rate for hours, rate in self._timesheets.overtime(employee, month))
        sick_days = sum(place > settings.waiting_days for place in self._timesheets.sick_days(employee, month))
        amounts = {
            "basic": self._basic(employee, month),
            "overtime": percent(overtime, settings.overtime_percent),
            "holiday": self._holiday(employee, month),
            "sick": sick_days * settings.sick_day,
            "commission": percent(self._quantity(employee, "sale", month), settings.commission_percent),
            "override": percent(self._team_sales(employee, month), settings.override_percent),
            "mileage": self._quantity(employee, "trip", month) * settings.mileage_rate,
        }
        lines = [Line(month, code, amount) for code, amount in amounts.items()]
        if terms := self._staff.terms(employee, month):
            lines.append(pension.contribution(terms, month, lines, settings, self._history))
        return [line for line in lines if line.amount]

    def _quantity(self, employee: str, kind: str, month: Month) -> int:
        return sum(record.quantity for record in self._staff.activity(employee, kind, month))

    def _basic(self, employee: str, month: Month) -> int:
        scales = [self._staff.scale(employee, day) for day in month.days()]
        salary = divide(sum(scale.quantity for scale in scales if scale and not scale.hourly), len(scales))
        return salary + sum(hours * rate for hours, rate in self._timesheets.worked(employee, month))

    def _holiday(self, employee: str, month: Month) -> int:
        reference = [month.plus(-back) for back in range(1, HOLIDAY_MONTHS + 1)]
        wages = self._history.amount(employee, reference, WAGES)
        return divide(wages * self._timesheets.holidays(employee, month), HOLIDAY_DIVISOR)

    def _team_sales(self, manager: str, month: Month) -> int:
        if self._staff.terms(manager, month) is None:
            return 0
        return sum(self._quantity(seller, "sale", month) for seller in self._staff.team(manager))
