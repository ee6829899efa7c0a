import argparse
import json
import re
import shlex
import sys
from datetime import date
from functools import cache
from typing import NoReturn

from . import bookings, feed, reports, store, terms, upkeep
from .days import Day
from .model import Booking, Office, Refused, Room, Usage
from .schedule import DETAILS


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Usage(message)


def day(text: str) -> Day:
    return date.fromisoformat(text).isoformat()


def month(text: str) -> Day:
    return day(text + "-01")


def time(text: str) -> int:
    if not re.fullmatch(r"([01]\d|2[0-3]):[0-5]\d", text):
        raise ValueError(text)
    return int(text[:2]) * 60 + int(text[3:])


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def name(text: str) -> str:
    if not re.fullmatch(r"[\w-]+", text):
        raise ValueError(text)
    return text


def target(text: str) -> tuple[str, Day | None]:
    booking, slash, slot = text.partition("/")
    return booking, day(slot) if slash else None


@cache
def parser() -> Parser:
    top = Parser(prog="rooms")
    top.add_argument("--db", default="rooms.json")
    command = top.add_subparsers(dest="command", required=True).add_parser
    room = command("room")
    room.add_argument("action", choices=["add", "price", "remove"])
    room.add_argument("name", type=name)
    room.add_argument("--rate", type=positive)
    room.add_argument("--restricted", action="store_true")
    book, change = command("book"), command("change")
    for p in (book, change):
        p.add_argument("--title")
        p.add_argument("--room", required=p is book)
        p.add_argument("--date", dest="day", type=day)
        p.add_argument("--time", type=time)
        p.add_argument("--minutes", type=positive, required=p is book)
    book.add_argument("name", type=name)
    book.add_argument("--every", type=positive)
    book.add_argument("--after")
    ending = book.add_mutually_exclusive_group()
    ending.add_argument("--count", type=positive)
    ending.add_argument("--until", type=day)
    change.add_argument("target", type=target)
    command("cancel").add_argument("target", type=target)
    command("approve").add_argument("name")
    command("holiday").add_argument("day", type=day)
    command("archive").add_argument("day", type=day)
    agenda = command("agenda")
    agenda.add_argument("start", type=day)
    agenda.add_argument("end", type=day)
    agenda.add_argument("--room")
    upcoming = command("next")
    upcoming.add_argument("name")
    upcoming.add_argument("start", type=day)
    command("tally").add_argument("name")
    command("invoice").add_argument("month", type=month)
    command("feed").add_argument("room")
    command("batch")
    return top


def _room(office: Office, a: argparse.Namespace) -> None:
    if a.action == "remove":
        upkeep.remove_room(office, a.name)
    elif a.rate is None:
        raise Usage("give --rate")
    elif a.action == "price":
        office.room(a.name).rate = a.rate
    elif a.name in office.rooms:
        raise Refused(f"{a.name} exists")
    else:
        office.rooms[a.name] = Room(a.rate, a.restricted)


def _book(office: Office, a: argparse.Namespace) -> None:
    if a.after:
        if any(v is not None for v in (a.day, a.time, a.every, a.count, a.until)):
            raise Usage("--after takes no dates or time")
        lead = office.booking(a.after)
        a.day, a.time, a.every, a.count, a.until = lead.first, 0, lead.every, lead.count, lead.until
    elif a.day is None or a.time is None:
        raise Usage("give --date and --time, or --after")
    elif a.until and a.until < a.day:
        raise Usage("--until is before --date")
    elif a.every is None:
        if a.count or a.until:
            raise Usage("give --every")
        a.every, a.until = 1, a.day
    rate = office.room(a.room).rate
    b = Booking(a.name, a.title or a.name, a.room, a.day, a.time, a.minutes, a.every, a.count, a.until, rate)
    b.after = a.after
    bookings.book(office, b)


def _change(office: Office, a: argparse.Namespace) -> None:
    booking, slot = a.target
    details = {key: getattr(a, key) for key in DETAILS if getattr(a, key) is not None}
    if not details:
        raise Usage("nothing to change")
    if slot is None and a.day:
        raise Usage("--date needs a meeting")
    bookings.change(office, office.booking(booking), slot, details)


def _run(a: argparse.Namespace) -> str:
    office = store.load(a.db)
    match a.command:
        case "agenda":
            return json.dumps(reports.agenda(office, a.start, a.end, a.room))
        case "next":
            return json.dumps(reports.upcoming(office, office.booking(a.name), a.start))
        case "tally":
            return json.dumps(reports.tally(office, office.booking(a.name)))
        case "invoice":
            return json.dumps(reports.invoice(office, a.month))
        case "feed":
            return feed.feed(office, a.room)
        case "room":
            _room(office, a)
        case "book":
            _book(office, a)
        case "change":
            _change(office, a)
        case "cancel":
            if a.target[1] is None:
                raise Usage("cancel needs a meeting")
            bookings.cancel(office, office.booking(a.target[0]), a.target[1])
        case "approve":
            terms.approve(office.booking(a.name))
        case "holiday":
            upkeep.holiday(office, a.day)
        case "archive":
            upkeep.archive(office, a.day)
    store.save(a.db, office)
    return json.dumps({"ok": True})


def execute(argv: list[str]) -> tuple[int, str]:
    try:
        a = parser().parse_args(argv)
        if a.command != "batch":
            return 0, _run(a)
        results = [execute(["--db", a.db, *shlex.split(line)]) for line in sys.stdin if line.strip()]
        return 0, json.dumps([{"code": code, "out": out} for code, out in results])
    except Refused as error:
        return 1, str(error)
    except Usage as error:
        return 2, str(error)


def main(argv: list[str]) -> int:
    code, text = execute(argv)
    print(text, file=sys.stderr if code else sys.stdout)
    return code
