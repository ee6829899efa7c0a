"""Making and changing bookings. The caller drops the office unsaved after a refusal."""

from copy import deepcopy

from . import clashes, terms
from .days import Day
from .model import Booking, Edit, Office, Refused
from .schedule import is_held, last_slot, meeting, regular

Details = dict[str, str | int]


def _require(office: Office, b: Booking, slot: Day) -> None:
    if not is_held(office, b, slot, last_slot(office, b)):
        raise Refused(f"no meeting {b.name}/{slot}")


def _set_own(b: Booking, slot: Day, details: Details) -> None:
    usual = regular(b, slot)
    edit = b.edits.setdefault(slot, Edit(usual.rate, usual.approved))
    for name, value in details.items():
        setattr(edit, name, None if value == getattr(usual, name) else value)


def _align(b: Booking, lead: Booking) -> None:
    b.time = lead.time + lead.minutes
    for slot in {*lead.edits, *b.edits}:
        m = meeting(lead, slot)
        _set_own(b, slot, {"day": m.day, "time": m.end})


def book(office: Office, b: Booking) -> None:
    if b.name in office.bookings:
        raise Refused(f"{b.name} exists")
    if b.after:
        lead = office.booking(b.after)
        if lead.after:
            raise Refused(f"{lead.name} itself follows {lead.after}")
        b.cancelled = list(lead.cancelled)
        _align(b, lead)
    office.bookings[b.name] = b
    clashes.check(office, b)


def change(office: Office, b: Booking, slot: Day | None, details: Details) -> None:
    if b.after and details.keys() & {"day", "time"}:
        raise Refused(f"{b.name} takes its dates and times from {b.after}")
    if "room" in details:
        office.room(str(details["room"]))
    if details.get("day") in office.holidays:
        raise Refused(f"{details['day']} is a holiday")
    group = [b, *office.followers(b)]
    before = deepcopy(group)
    if slot is None:
        for name, value in details.items():
            setattr(b, name, value)
    else:
        _require(office, b, slot)
        _set_own(b, slot, details)
    for follower in group[1:]:
        _align(follower, b)
    for old, new in zip(before, group, strict=True):
        terms.review(office, old, new)
        clashes.check(office, new)


def cancel(office: Office, b: Booking, slot: Day) -> None:
    _require(office, b, slot)
    for each in (b, *office.followers(b)):
        each.cancelled = sorted({*each.cancelled, slot})
