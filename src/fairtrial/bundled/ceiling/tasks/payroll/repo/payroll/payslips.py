"""From a person's lines to the amount that reaches the bank."""

from .history import History
from .model import TAXABLE, Line, Month, Payslip, Settings, percent, total


def withholding(employee: str, month: Month, lines: list[Line], settings: Settings, history: History) -> int:
    earlier = history.year_to_date(month)
    pay = history.amount(employee, earlier, TAXABLE) + total(lines, TAXABLE)
    to_date = percent(max(0, pay - settings.tax_allowance * month.number), settings.tax_percent)
    return to_date - sum(slip.tax for closed in earlier if (slip := history.payslip(employee, closed)))


def settle(employee: str, month: Month, lines: list[Line], settings: Settings, history: History) -> Payslip:
    tax = withholding(employee, month, lines, settings, history)
    previous = history.payslip(employee, month.plus(-1))
    balance = total(lines) - tax - (previous.owed if previous else 0)
    protected = percent(total(line for line in lines if line.month == month), settings.protected_percent)
    net = max(balance, protected, 0)
    return Payslip(employee, lines, tax, net, net - balance)
