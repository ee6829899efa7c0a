from dataclasses import dataclass, field

from .days import Day


class Refused(Exception):
    """The command is well formed, but cannot be carried out."""


class Usage(Exception):
    """The command is malformed."""


@dataclass
class Room:
    rate: int
    restricted: bool = False


@dataclass
class Edit:
    """One meeting's own details. None follows the booking."""

    rate: int
    approved: bool
    title: str | None = None
    room: str | None = None
    day: Day | None = None
    time: int | None = None
    minutes: int | None = None


@dataclass
class Booking:
    name: str
    title: str
    room: str
    first: Day
    time: int
    minutes: int
    every: int
    count: int | None
    until: Day | None
    rate: int
    approved: bool = False
    after: str | None = None
    edits: dict[Day, Edit] = field(default_factory=dict)
    cancelled: list[Day] = field(default_factory=list)


@dataclass
class Meeting:
    ref: str
    title: str
    room: str
    day: Day
    time: int
    minutes: int
    rate: int
    approved: bool

    @property
    def end(self) -> int:
        return self.time + self.minutes


@dataclass
class Office:
    rooms: dict[str, Room] = field(default_factory=dict)
    bookings: dict[str, Booking] = field(default_factory=dict)
    holidays: list[Day] = field(default_factory=list)

    def room(self, name: str) -> Room:
        if name not in self.rooms:
            raise Refused(f"no room {name}")
        return self.rooms[name]

    def booking(self, name: str) -> Booking:
        if name not in self.bookings:
            raise Refused(f"no booking {name}")
        return self.bookings[name]

    def followers(self, lead: Booking) -> list[Booking]:
        return [b for b in self.bookings.values() if b.after == lead.name]
