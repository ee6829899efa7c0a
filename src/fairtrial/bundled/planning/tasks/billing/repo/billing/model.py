"""What the book holds."""

from dataclasses import dataclass, field
from datetime import date
from typing import TypeVar

T = TypeVar("T")
Span = tuple[date, date]
Schedule = list[tuple[date, int]]


class Refused(Exception):
    """A command that cannot be carried out."""


def find(table: dict[str, T], key: str, what: str) -> T:
    if key not in table:
        raise Refused(f"no such {what}: {key}")
    return table[key]


def add(table: dict[str, T], key: str, value: T) -> None:
    if key in table:
        raise Refused(f"{key} already exists")
    table[key] = value


def value_on(schedule: Schedule, day: date) -> int:
    return max(entry for entry in schedule if entry[0] <= day)[1]


@dataclass
class Plan:
    id: str
    currency: str
    months: int
    trial_days: int
    included: int
    overage: int
    account: str
    prices: Schedule


@dataclass
class Coupon:
    percent: int
    amount: int
    periods: int | None
    plans: list[str]


@dataclass
class Customer:
    currency: str
    tax_rates: Schedule
    balance: int = 0


@dataclass
class Subscription:
    id: str
    customer: str
    plan: str
    seats: int
    coupon: str | None
    start: date
    touched: date
    billed: int = 0  # periods
    ends: date | None = None
    closed: bool = False
    pauses: list[Span] = field(default_factory=list)
    usage: list[tuple[date, int]] = field(default_factory=list)


@dataclass
class Line:
    kind: str  # fee, credit or usage
    start: date
    end: date
    quantity: int
    amount: int  # after discount, before tax
    tax_rate: int
    discount: int = 0


@dataclass
class Invoice:
    number: int
    subscription: str
    date: date
    reason: str
    lines: list[Line]
    tax: int
    total: int
    due: int


@dataclass
class Book:
    plans: dict[str, Plan] = field(default_factory=dict)
    coupons: dict[str, Coupon] = field(default_factory=dict)
    customers: dict[str, Customer] = field(default_factory=dict)
    subscriptions: dict[str, Subscription] = field(default_factory=dict)
    invoices: list[Invoice] = field(default_factory=list)

    def invoices_of(self, sub: Subscription) -> list[Invoice]:
        return [invoice for invoice in self.invoices if invoice.subscription == sub.id]

    def plan_of(self, sub: Subscription) -> Plan:
        return self.plans[sub.plan]
