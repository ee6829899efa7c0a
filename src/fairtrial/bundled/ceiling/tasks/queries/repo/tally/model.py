"""The parts of a query, and what they mean for one row."""

import operator
from collections.abc import Iterator
from datetime import date, timedelta
from typing import Any, NamedTuple

Value = Any  # an int, a text, an ISO date or None
Row = dict[str, Value]
Lookups = dict[str, dict[str, str]]
PERIODS = ("week", "month", "quarter", "year")
ORDER = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Refusal(Exception):
    def __init__(self, message: str, kind: str = "invalid") -> None:
        super().__init__(message)
        self.kind = kind


class Term(NamedTuple):
    column: str
    func: str = ""  # a period, "bucket" or the name of a lookup
    width: int = 0

    @property
    def is_lookup(self) -> bool:
        return self.func not in ("", "bucket", *PERIODS)


class Test(NamedTuple):
    term: Term
    op: str  # "in", "null" or one of ORDER
    values: tuple[Value, ...] = ()


class Logic(NamedTuple):
    op: str  # "and", "or" or "not"
    parts: tuple["Cond", ...]


Cond = Test | Logic
ALWAYS = Logic("and", ())


class Figure(NamedTuple):
    func: str  # count, distinct, sum, avg, min or max
    column: str  # empty in count(*)
    where: Cond = ALWAYS


class Query(NamedTuple):
    table: str
    items: tuple[Term | Figure, ...]
    where: Cond
    keys: tuple[Term, ...]

    @property
    def figures(self) -> list[Figure]:
        return [item for item in self.items if isinstance(item, Figure)]


def apply(term: Term, value: Value, lookups: Lookups) -> Value:
    if value is None or not term.func:
        return value
    if term.func == "bucket":
        return value - value % term.width
    if term.is_lookup:
        return lookups[term.func].get(value)
    day = date.fromisoformat(value)
    if term.func == "week":
        return (day - timedelta(day.weekday())).isoformat()
    months = {"month": 1, "quarter": 3, "year": 12}[term.func]
    return date(day.year, day.month - (day.month - 1) % months, 1).isoformat()


def holds(cond: Cond, row: Row, lookups: Lookups) -> bool | None:
    """True, False, or None for unknown."""
    if isinstance(cond, Logic):
        found = [holds(part, row, lookups) for part in cond.parts]
        if cond.op == "not":
            return None if found[0] is None else not found[0]
        decisive = cond.op == "or"
        return decisive if decisive in found else None if None in found else not decisive
    value = apply(cond.term, row[cond.term.column], lookups)
    if cond.op == "null":
        return value is None
    if value is None:
        return None
    if cond.op == "in":
        return True if value in cond.values else None if None in cond.values else False
    return None if cond.values[0] is None else bool(ORDER[cond.op](value, cond.values[0]))


def tests(cond: Cond) -> Iterator[Test]:
    if isinstance(cond, Test):
        yield cond
    else:
        for part in cond.parts:
            yield from tests(part)
