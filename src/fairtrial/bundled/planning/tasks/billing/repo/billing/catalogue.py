"""Plans, coupons and customers."""

from argparse import Namespace
from datetime import date

from .model import Book, Coupon, Customer, Plan, Refused, Schedule, add, find


def add_plan(book: Book, a: Namespace) -> None:
    prices = [(date.min, a.price)]
    add(book.plans, a.id, Plan(a.id, a.currency, a.months, a.trial_days, a.included, a.overage, a.account, prices))


def add_coupon(book: Book, a: Namespace) -> None:
    if bool(a.percent) == bool(a.amount) or a.percent > 100:
        raise Refused("a coupon needs either a percentage up to 100 or an amount")
    for plan in a.plans:
        find(book.plans, plan, "plan")
    add(book.coupons, a.id, Coupon(a.percent, a.amount, a.periods, a.plans))


def add_customer(book: Book, a: Namespace) -> None:
    add(book.customers, a.id, Customer(a.currency, [(date.min, a.tax)]))


def _schedule(book: Book, schedule: Schedule, start: date, value: int) -> None:
    if any(sub.touched >= start for sub in book.subscriptions.values()):
        raise Refused(f"there is activity on or after {start}")
    schedule[:] = [entry for entry in schedule if entry[0] != start] + [(start, value)]


def set_price(book: Book, a: Namespace) -> None:
    _schedule(book, find(book.plans, a.id, "plan").prices, a.start, a.value)


def set_tax(book: Book, a: Namespace) -> None:
    _schedule(book, find(book.customers, a.id, "customer").tax_rates, a.start, a.value)
