"""Issuing invoices."""

from datetime import date

from . import pricing
from .model import Book, Invoice, Line, Subscription
from .periods import next_renewal, period


def issue(book: Book, sub: Subscription, on: date, reason: str, lines: list[Line]) -> None:
    if not lines:
        return
    customer = book.customers[sub.customer]
    tax = sum(pricing.share(line.amount, line.tax_rate, 10_000) for line in lines)
    total = sum(line.amount for line in lines) + tax
    due = max(0, total - customer.balance)
    customer.balance += due - total
    book.invoices.append(Invoice(len(book.invoices) + 1, sub.id, on, reason, lines, tax, total, due))
    sub.touched = max(sub.touched, on)


def catch_up(book: Book, sub: Subscription, on: date) -> None:
    while (day := next_renewal(book, sub)) <= on and (sub.ends is None or day < sub.ends):
        lines = [pricing.fee(book, sub, period(book, sub, sub.billed)), *pricing.overage(book, sub, day)]
        issue(book, sub, day, "renewal", lines)
        sub.billed += 1
    if sub.ends is not None and sub.ends <= on and not sub.closed:
        issue(book, sub, sub.ends, "final", pricing.overage(book, sub, sub.ends))
        sub.closed = True


def billed_fee(book: Book, sub: Subscription, day: date) -> Line | None:
    """The fee for the period that holds the day, if that has been billed."""
    for invoice in book.invoices_of(sub):
        if invoice.reason == "renewal" and invoice.lines[0].start <= day < invoice.lines[0].end:
            return invoice.lines[0]
    return None
