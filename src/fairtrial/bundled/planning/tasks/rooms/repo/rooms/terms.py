"""What the office has agreed to: rates and approvals."""

from .model import Booking, Meeting, Office
from .schedule import meeting, regular, special_slots


def _carry(office: Office, was: Meeting, now: Meeting) -> tuple[int, bool]:
    rate = was.rate if was.room == now.room else office.room(now.room).rate
    same = (was.room, was.day, was.time, was.minutes) == (now.room, now.day, now.time, now.minutes)
    return rate, was.approved and same


def review(office: Office, old: Booking, new: Booking) -> None:
    new.rate, new.approved = _carry(office, regular(old, old.first), regular(new, new.first))
    for slot in special_slots(office, new):
        edit = new.edits[slot]
        edit.rate, edit.approved = _carry(office, meeting(old, slot), meeting(new, slot))


def approve(b: Booking) -> None:
    b.approved = True
    for edit in b.edits.values():
        edit.approved = True


def status(office: Office, m: Meeting) -> str:
    return "pending" if office.room(m.room).restricted and not m.approved else "confirmed"
