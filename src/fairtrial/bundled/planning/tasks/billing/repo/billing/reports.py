"""Figures for finance."""

from collections import Counter
from datetime import date

from .invoicing import billed_fee
from .model import Book
from .pricing import share


def mrr(book: Book, on: date) -> dict[str, int]:
    totals: Counter[str] = Counter()
    for sub in book.subscriptions.values():
        fee = billed_fee(book, sub, on)
        if fee is None or on >= (sub.ends or date.max) or any(start <= on < end for start, end in sub.pauses):
            continue
        plan = book.plan_of(sub)
        totals[plan.id] += share(fee.amount, 1, plan.months)
    return {plan: amount for plan, amount in sorted(totals.items()) if amount}


def ledger(book: Book) -> list[dict[str, object]]:
    rows: list[dict[str, object]] = []
    for invoice in book.invoices:
        account = book.plan_of(book.subscriptions[invoice.subscription]).account
        amounts = Counter({account: invoice.total - invoice.tax})
        amounts["tax"] += invoice.tax
        for account, amount in amounts.items():
            if amount:
                rows.append({"invoice": invoice.number, "date": invoice.date, "account": account, "amount": amount})
    return rows
