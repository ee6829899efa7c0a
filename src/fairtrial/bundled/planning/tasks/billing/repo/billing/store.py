"""The book on disk."""

import json
import os
from datetime import date
from typing import Any

from .model import Book, Coupon, Customer, Invoice, Line, Plan, Refused, Subscription

day = date.fromisoformat


def dumps(value: object) -> str:
    return json.dumps(value, default=lambda item: item.isoformat() if isinstance(item, date) else vars(item))


def _dated(rows: list[Any]) -> list[tuple[date, int]]:
    return [(day(when), value) for when, value in rows]


def _subscription(raw: dict[str, Any]) -> Subscription:
    raw.update(start=day(raw["start"]), touched=day(raw["touched"]), ends=raw["ends"] and day(raw["ends"]))
    raw.update(pauses=[(day(start), day(end)) for start, end in raw.get("pauses", [])], usage=_dated(raw["usage"]))
    return Subscription(**raw)


def _invoice(raw: dict[str, Any]) -> Invoice:
    lines = [Line(**line | {"start": day(line["start"]), "end": day(line["end"])}) for line in raw["lines"]]
    raw.update(date=day(raw["date"]), lines=lines)
    return Invoice(**raw)


def load(path: str) -> Book:
    try:
        with open(path, encoding="utf-8") as file:
            raw = json.load(file)
        return Book(
            {key: Plan(**row | {"prices": _dated(row["prices"])}) for key, row in raw["plans"].items()},
            {key: Coupon(**row) for key, row in raw["coupons"].items()},
            {key: Customer(**row | {"tax_rates": _dated(row["tax_rates"])}) for key, row in raw["customers"].items()},
            {key: _subscription(row) for key, row in raw["subscriptions"].items()},
            [_invoice(row) for row in raw["invoices"]],
        )
    except FileNotFoundError:
        return Book()
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise Refused(f"cannot read {path}: {error}") from error


def save(path: str, book: Book) -> None:
    try:
        with open(f"{path}.new", "w", encoding="utf-8") as file:
            file.write(dumps(book))
        os.replace(f"{path}.new", path)
    except OSError as error:
        raise Refused(f"cannot write {path}: {error}") from error
