from . import clashes
from .days import Day, add
from .model import Office, Refused
from .schedule import last_slot, meeting, on_holiday, special_slots


def holiday(office: Office, day: Day) -> None:
    office.holidays = sorted({*office.holidays, day})
    for b in office.bookings.values():
        clashes.check(office, b)


def remove_room(office: Office, name: str) -> None:
    office.room(name)
    for b in office.bookings.values():
        if b.room == name or any(meeting(b, slot).room == name for slot in special_slots(office, b)):
            raise Refused(f"{b.name} uses {name}")
    del office.rooms[name]


def archive(office: Office, day: Day) -> None:
    for b in list(office.bookings.values()):
        last = last_slot(office, b)
        while b.first <= (last or b.first) and meeting(b, b.first).day < day:
            if b.count and not on_holiday(office, b, b.first):
                b.count -= 1
            b.edits.pop(b.first, None)
            b.first = add(b.first, b.every)
        b.cancelled = [slot for slot in b.cancelled if slot >= b.first]
        if last and b.first > last:
            del office.bookings[b.name]
    oldest = day
    for b in office.bookings.values():
        for slot in (b.first, *b.edits):
            oldest = min(oldest, slot, meeting(b, slot).day)
    office.holidays = [d for d in office.holidays if d >= oldest]
