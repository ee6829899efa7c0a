"""Calendar arithmetic."""

from datetime import date, timedelta

from .model import Book, Span, Subscription


def add_months(day: date, months: int) -> date:
    year, month = divmod(day.year * 12 + day.month + months, 12)
    last = date(year, month + 1, 1) - timedelta(1)
    return last.replace(day=min(day.day, last.day))


def period(book: Book, sub: Subscription, index: int) -> Span:
    plan = book.plan_of(sub)
    first = sub.start + timedelta(plan.trial_days)
    return add_months(first, index * plan.months), add_months(first, (index + 1) * plan.months)


def next_renewal(book: Book, sub: Subscription) -> date:
    return period(book, sub, sub.billed)[0]


def without(span: Span, gaps: list[Span]) -> list[Span]:
    """The parts of the span that no gap covers."""
    start, end = span
    parts = []
    for gap_start, gap_end in sorted(gaps):
        parts.append((start, min(gap_start, end)))
        start = max(start, gap_end)
    return [(a, b) for a, b in [*parts, (start, end)] if a < b]
