from math import lcm

from .days import Day, add, clock
from .model import Booking, Meeting, Office, Refused
from .schedule import last_slot, meetings, rooms_of


def _span(office: Office, a: Booking, b: Booking) -> tuple[Day, Day]:
    days = list(office.holidays)
    for x in (a, b):
        days += [x.first, last_slot(office, x) or x.first, *x.cancelled, *x.edits]
        days += [edit.day for edit in x.edits.values() if edit.day]
    return min(days), add(max(days), lcm(a.every, b.every))


def check(office: Office, booking: Booking) -> None:
    for other in office.bookings.values():
        if not rooms_of(booking) & rooms_of(other):
            continue
        start, end = _span(office, booking, other)
        taken: dict[tuple[str, Day], list[Meeting]] = {}
        for m in meetings(office, other, start, end):
            taken.setdefault((m.room, m.day), []).append(m)
        for m in meetings(office, booking, start, end):
            if m.end > 24 * 60:
                raise Refused(f"{m.ref} would run past midnight")
            for n in taken.get((m.room, m.day), []):
                if n.ref != m.ref and n.time < m.end and m.time < n.end:
                    raise Refused(f"{m.ref} clashes with {n.ref} in {m.room} on {m.day} at {clock(n.time)}")
