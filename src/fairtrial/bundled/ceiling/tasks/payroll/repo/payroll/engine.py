"""Puts one month's run together."""

from . import retro
from .book import Book
from .earnings import Calculator
from .facts import Facts
from .history import History
from .model import Run
from .payslips import settle
from .staff import Staff
from .timesheets import Timesheets


def prepare(book: Book) -> Run:
    month, settings = book.next_month(), book.settings
    cutoff = month.last_day()
    records = [record for record in book.records if record.entered <= cutoff]
    history = History(book.runs())
    facts = Facts(records)
    staff = Staff(facts, month)
    calculator = Calculator(staff, Timesheets(facts, staff, settings), history)
    since = retro.reopened(records, history.seen)
    retro.require_on_site(since, book.archived())

    payslips = []
    for employee in staff.everyone:
        lines = retro.adjustments(employee, since.get(employee, month), calculator, history)
        lines += calculator.due(employee, month, settings)
        if lines:
            payslips.append(settle(employee, month, lines, settings, history))
    return Run(month, settings, len(records), payslips)
