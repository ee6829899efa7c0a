"""The employee's pension contribution."""

from .history import History
from .journal import Record
from .model import PENSIONABLE, Line, Month, Settings, percent, total


def contribution(terms: Record, month: Month, earnings: list[Line], settings: Settings, history: History) -> Line:
    used = history.amount(terms.subject, history.year_to_date(month), PENSIONABLE)
    room = max(0, settings.pension_ceiling - used)
    return Line(month, "pension", -percent(min(room, total(earnings, PENSIONABLE)), terms.pension_percent))
