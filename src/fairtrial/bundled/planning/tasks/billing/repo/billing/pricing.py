"""What things cost."""

from datetime import date

from .model import Book, Line, Span, Subscription, value_on
from .periods import period


def share(amount: int, part: int, whole: int) -> int:
    size = (2 * abs(amount) * part + whole) // (2 * whole)
    return size if amount >= 0 else -size


def tax_rate(book: Book, sub: Subscription, day: date) -> int:
    return value_on(book.customers[sub.customer].tax_rates, day)


def discount(book: Book, sub: Subscription, gross: int) -> int:
    if sub.coupon is None:
        return 0
    coupon = book.coupons[sub.coupon]
    used = sum(any(line.discount for line in invoice.lines) for invoice in book.invoices_of(sub))
    if coupon.periods is not None and used >= coupon.periods:
        return 0
    return min(gross, coupon.amount + share(gross, coupon.percent, 100))


def fee(book: Book, sub: Subscription, span: Span) -> Line:
    gross = value_on(book.plan_of(sub).prices, sub.start) * sub.seats
    off = discount(book, sub, gross)
    return Line("fee", *span, sub.seats, gross - off, tax_rate(book, sub, span[0]), off)


def portion(whole: Line, span: Span, kind: str) -> Line:
    """A charge or a credit for some of a fee's days."""
    amount = share(whole.amount, (span[1] - span[0]).days, (whole.end - whole.start).days)
    return Line(kind, *span, whole.quantity, -amount if kind == "credit" else amount, whole.tax_rate)


def overage(book: Book, sub: Subscription, on: date) -> list[Line]:
    """The usage that is still to be billed."""
    plan = book.plan_of(sub)
    earlier = [line for invoice in book.invoices_of(sub) for line in invoice.lines if line.kind == "usage"]
    lines = []
    for index in range(sub.billed):
        start, end = period(book, sub, index)
        end = min(end, sub.ends or end)
        units = sum(count for day, count in sub.usage if start <= day < end) - plan.included
        units -= sum(line.quantity for line in earlier if line.start == start)
        if units > 0 and plan.overage:
            lines.append(Line("usage", start, end, units, units * plan.overage, tax_rate(book, sub, on)))
    return lines
