from . import terms
from .days import Day, add, clock
from .model import Booking, Meeting, Office, Refused
from .schedule import is_held, last_slot, meeting, meetings, on_holiday, rooms_of, special_slots

Row = dict[str, str | int]


def _held(office: Office, start: Day, end: Day, room: str | None = None) -> list[Meeting]:
    bookings = [b for b in office.bookings.values() if room is None or room in rooms_of(b)]
    found = [m for b in bookings for m in meetings(office, b, start, end) if room in (None, m.room)]
    return sorted(found, key=lambda m: (m.day, m.time, m.ref))


def _row(office: Office, m: Meeting) -> Row:
    when: Row = {"date": m.day, "time": clock(m.time), "minutes": m.minutes}
    return {"ref": m.ref, "title": m.title, "room": m.room, **when, "status": terms.status(office, m)}


def agenda(office: Office, start: Day, end: Day, room: str | None) -> list[Row]:
    return [_row(office, m) for m in _held(office, start, end, room)]


def upcoming(office: Office, b: Booking, start: Day) -> Row | None:
    last = last_slot(office, b)
    found = [m for slot in special_slots(office, b) if (m := meeting(b, slot)).day >= start]
    slot = b.first
    while slot <= (last or slot):
        m = meeting(b, slot)
        if m.day >= start and slot not in b.edits and is_held(office, b, slot, last):
            found.append(m)
            break
        slot = add(slot, b.every)
    return _row(office, min(found, key=lambda m: (m.day, m.time))) if found else None


def tally(office: Office, b: Booking) -> dict[str, int]:
    if b.count is None:
        raise Refused(f"{b.name} has no --count")
    cancelled = sum(not on_holiday(office, b, slot) for slot in b.cancelled)
    return {"held": b.count - cancelled, "cancelled": cancelled}


def invoice(office: Office, first: Day) -> dict[str, int]:
    last = add(add(first, 31)[:8] + "01", -1)
    return {m.ref: m.rate * m.minutes // 60 for m in _held(office, first, last)}
