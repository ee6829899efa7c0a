"""Reads and checks the HR system's export."""

import json
from datetime import date
from typing import Any, NamedTuple

from .model import BadInput, whole

QUANTITIES = {"shift": "hours", "sale": "amount", "trip": "km"}
KINDS = {"scale", "contract", "leaving", "holiday", "sick", "void", *QUANTITIES}


class Record(NamedTuple):
    id: str
    origin: str  # the id of the first version
    entered: date
    kind: str
    subject: str  # the employee, or the grade of a scale
    day: date
    quantity: int = 0
    hourly: bool = False
    grade: str = ""
    manager: str = ""
    pension_percent: int = 0
    withdrawn: bool = False


def text(data: dict[str, Any], key: str) -> str:
    value = data.get(key)
    if not isinstance(value, str) or not value:
        raise BadInput(f"{key} must be some text")
    return value


def build(data: object, known: dict[str, Record]) -> Record:
    if not isinstance(data, dict):
        raise BadInput("a record must be an object")
    name, kind, entered = text(data, "id"), text(data, "kind"), date.fromisoformat(text(data, "entered"))
    if kind not in KINDS:
        raise BadInput(f"unknown kind {kind!r}")
    if name in known:
        raise BadInput(f"the id {name!r} is taken")

    origin = name
    if kind == "void" or "replaces" in data:
        earlier = known.get(text(data, "replaces"))
        if earlier is None:
            raise BadInput(f"there is no earlier record {data['replaces']!r}")
        if kind == "void":
            return earlier._replace(id=name, entered=entered, withdrawn=True)
        if kind != earlier.kind:
            raise BadInput(f"a {kind} cannot replace a {earlier.kind}")
        origin = earlier.origin

    subject = text(data, "grade" if kind == "scale" else "employee")
    record = Record(name, origin, entered, kind, subject, date.fromisoformat(text(data, "date")))
    if kind in QUANTITIES:
        return record._replace(quantity=whole(data.get(QUANTITIES[kind]), QUANTITIES[kind]))
    if kind == "scale":
        if ("hourly" in data) == ("monthly" in data):
            raise BadInput("a scale is either hourly or monthly")
        basis = "hourly" if "hourly" in data else "monthly"
        return record._replace(quantity=whole(data[basis], basis), hourly=basis == "hourly")
    if kind == "contract":
        return record._replace(
            grade=text(data, "grade"),
            manager=text(data, "manager") if "manager" in data else "",
            pension_percent=whole(data.get("pension_percent", 0), "pension_percent"),
        )
    return record


def parse(content: str) -> list[Record]:
    known: dict[str, Record] = {}
    latest = date.min
    for number, line in enumerate(content.split("\n"), 1):
        if not line.strip():
            continue
        try:
            record = build(json.loads(line), known)
            if record.entered < latest:
                raise BadInput("it was entered before the record above it")
        except (BadInput, ValueError) as error:
            raise BadInput(f"journal.jsonl, line {number}: {error}") from error
        known[record.id], latest = record, record.entered
    return list(known.values())
