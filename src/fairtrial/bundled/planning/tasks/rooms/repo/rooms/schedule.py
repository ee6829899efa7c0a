"""Turns bookings into meetings. A slot is the day for which a meeting was first planned."""

from .days import Day, add, between
from .model import Booking, Meeting, Office

DETAILS = ("title", "room", "day", "time", "minutes")


def regular(b: Booking, slot: Day) -> Meeting:
    return Meeting(f"{b.name}/{slot}", b.title, b.room, slot, b.time, b.minutes, b.rate, b.approved)


def meeting(b: Booking, slot: Day) -> Meeting:
    m = regular(b, slot)
    if slot in b.edits:
        for name, value in vars(b.edits[slot]).items():
            if value is not None:
                setattr(m, name, value)
    return m


def on_holiday(office: Office, b: Booking, slot: Day) -> bool:
    edit = b.edits.get(slot)
    return (edit.day if edit and edit.day else slot) in office.holidays


def last_slot(office: Office, b: Booking) -> Day | None:
    if b.until:
        return add(b.until, -(between(b.first, b.until) % b.every))
    if b.count is None:
        return None
    slot, left = add(b.first, -b.every), b.count
    while left:
        slot = add(slot, b.every)
        left -= not on_holiday(office, b, slot)
    return slot


def is_held(office: Office, b: Booking, slot: Day, last: Day | None) -> bool:
    planned = b.first <= slot <= (last or slot) and between(b.first, slot) % b.every == 0
    return planned and slot not in b.cancelled and not on_holiday(office, b, slot)


def special_slots(office: Office, b: Booking) -> list[Day]:
    """The slots of the booking's meetings that have details of their own."""
    last = last_slot(office, b)
    return [slot for slot in sorted(b.edits) if is_held(office, b, slot, last)]


def meetings(office: Office, b: Booking, start: Day, end: Day) -> list[Meeting]:
    last = last_slot(office, b)
    skip = max(0, between(b.first, start)) // b.every * b.every
    stop = between(b.first, min(end, last or end))
    slots = {add(b.first, n) for n in range(skip, stop + 1, b.every)} | set(b.edits)
    found = (meeting(b, slot) for slot in sorted(slots) if is_held(office, b, slot, last))
    return [m for m in found if start <= m.day <= end]


def rooms_of(b: Booking) -> set[str]:
    return {b.room} | {edit.room for edit in b.edits.values() if edit.room}
