"""The life of a subscription."""

from datetime import date

from .invoicing import billed_fee, catch_up, issue
from .model import Book, Refused, Subscription, add, find
from .periods import next_renewal, without
from .pricing import portion


def subscribe(book: Book, key: str, customer: str, plan: str, seats: int, coupon: str | None, on: date) -> None:
    if find(book.customers, customer, "customer").currency != find(book.plans, plan, "plan").currency:
        raise Refused(f"{plan} is not sold in the currency of {customer}")
    if coupon is not None and plan not in (find(book.coupons, coupon, "coupon").plans or [plan]):
        raise Refused(f"{coupon} is not valid for {plan}")
    sub = Subscription(key, customer, plan, seats, coupon, on, on)
    add(book.subscriptions, key, sub)
    catch_up(book, sub, on)


def _open(book: Book, key: str, on: date) -> Subscription:
    sub = find(book.subscriptions, key, "subscription")
    if on < sub.touched:
        raise Refused(f"{key} has later activity, on {sub.touched}")
    catch_up(book, sub, on)
    if sub.closed:
        raise Refused(f"{key} has ended")
    sub.touched = on
    return sub


def set_seats(book: Book, key: str, seats: int, on: date) -> None:
    _open(book, key, on).seats = seats


def pause(book: Book, key: str, start: date, end: date, on: date) -> None:
    sub = _open(book, key, on)
    fee = billed_fee(book, sub, on)
    if fee is None or not on <= start < end <= fee.end:
        raise Refused("a pause must lie in the rest of the current period")
    if without((start, end), sub.pauses) != [(start, end)]:
        raise Refused("some of those days are already paused")
    sub.pauses.append((start, end))
    issue(book, sub, on, "pause", [portion(fee, (start, end), "credit")])


def resume(book: Book, key: str, on: date) -> None:
    sub = _open(book, key, on)
    fee = billed_fee(book, sub, on)
    span = next((span for span in sub.pauses if span[0] <= on < span[1]), None)
    if fee is None or span is None:
        raise Refused(f"{key} is not paused")
    sub.pauses.remove(span)
    if span[0] < on:
        sub.pauses.append((span[0], on))
    issue(book, sub, on, "resume", [portion(fee, (on, span[1]), "fee")])


def cancel(book: Book, key: str, now: bool, on: date) -> None:
    sub = _open(book, key, on)
    sub.ends = on if now else next_renewal(book, sub)
    if now and (fee := billed_fee(book, sub, on)):
        issue(book, sub, on, "cancel", [portion(fee, span, "credit") for span in without((on, fee.end), sub.pauses)])
    catch_up(book, sub, on)


def record_usage(book: Book, key: str, units: int, day: date) -> None:
    sub = find(book.subscriptions, key, "subscription")
    if sub.closed or not sub.start <= day < (sub.ends or date.max):
        raise Refused(f"{key} takes no usage for {day}")
    sub.usage.append((day, units))
