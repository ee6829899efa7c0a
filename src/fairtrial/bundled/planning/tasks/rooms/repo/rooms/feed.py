"""iCalendar for the door displays."""

from .days import Day, between, clock
from .model import Booking, Meeting, Office
from .schedule import last_slot, meeting, regular, special_slots


def _stamp(day: Day, time: int) -> str:
    return f"{day.replace('-', '')}T{clock(time).replace(':', '')}00"


def _event(uid: str, m: Meeting, *extra: str) -> list[str]:
    title = m.title.translate({ord(c): "\\" + c for c in "\\,;"}).replace("\n", "\\n")
    head = [f"UID:{uid}", f"DTSTART:{_stamp(m.day, m.time)}", f"DURATION:PT{m.minutes}M", f"SUMMARY:{title}"]
    return ["BEGIN:VEVENT", *head, *extra, "END:VEVENT"]


def _series(office: Office, b: Booking, last: Day | None) -> list[str]:
    rule = f"RRULE:FREQ=DAILY;INTERVAL={b.every}" + (f";UNTIL={_stamp(last, b.time)}" if last else "")
    gaps = sorted(d for d in {*b.cancelled, *b.edits, *office.holidays} if between(b.first, d) % b.every == 0)
    return _event(b.name, regular(b, b.first), rule, *(f"EXDATE:{_stamp(d, b.time)}" for d in gaps))


def feed(office: Office, room: str) -> str:
    office.room(room)
    lines = ["BEGIN:VCALENDAR", "VERSION:2.0", "PRODID:rooms"]
    for b in office.bookings.values():
        last = last_slot(office, b)
        if b.room == room:
            lines += _series(office, b, last)
        for slot in special_slots(office, b):
            m = meeting(b, slot)
            if m.room == room:
                lines += _event(m.ref, m)
    return "\r\n".join([*lines, "END:VCALENDAR"])
