"""Tests send batches of commands to the program. 2025-03-04 is a Tuesday."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path
from typing import Any

import pytest

ROOMS = """room add oak --rate 1200
room add elm --rate 1800
room add ash --rate 600
room add board --rate 6000 --restricted
"""
WEEKLY = "book a --room oak --date 2025-03-04 --time 09:00 --minutes 60 --every 7"
ALL = "agenda 2025-02-01 2025-06-30"


# Runs `python -m rooms --db FILE batch` for each request, and so starts Python only once.
LAUNCHER = """
import io, json, runpy, signal, sys, traceback
requests, replies = sys.stdin, sys.stdout
for request in requests:
    db, script = json.loads(request)
    sys.argv, sys.stdin, sys.stdout = ["rooms", "--db", db, "batch"], io.StringIO(script), io.StringIO()
    error = None
    signal.alarm(60)
    try:
        runpy.run_module("rooms", run_name="__main__")
    except SystemExit as stop:
        error = stop.code
    except Exception:
        error = traceback.format_exc()
    signal.alarm(0)
    print(json.dumps([error, sys.stdout.getvalue()]), file=replies, flush=True)
"""


@cache
def launcher() -> subprocess.Popen[str]:
    command = [sys.executable, "-S", "-c", LAUNCHER]
    return subprocess.Popen(command, env={"PATH": os.defpath}, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def batch(db: Path, script: str) -> Any:
    process = launcher()
    assert process.stdin and process.stdout
    print(json.dumps([str(db), script]), file=process.stdin, flush=True)
    reply = process.stdout.readline()
    if not reply:
        launcher.cache_clear()
        pytest.fail("the program hung or died")
    error, out = json.loads(reply)
    assert not error, error
    return json.loads(out)


class Desk:
    def __init__(self, folder: Path) -> None:
        self.db = folder / "db.json"

    def __call__(self, script: str, setup: str = ROOMS) -> list[Any]:
        """Run the lines, and return what the reports print. A line that starts with a digit expects that code,
        and one that starts with "?" may be refused."""
        lines = [line.strip() for line in (setup + script).splitlines() if line.strip()]
        results = batch(self.db, "\n".join(line.lstrip("12? ") for line in lines))
        reports = []
        for line, result in zip(lines, results, strict=True):
            assert result["code"] in {"1": [1], "2": [2], "?": [0, 1]}.get(line[0], [0]), (line, result)
            if line.startswith(("agenda", "invoice", "feed", "next", "tally")):
                reports.append(result["out"] if line.startswith("feed") else json.loads(result["out"]))
        return reports


@pytest.fixture
def desk(tmp_path: Path) -> Desk:
    return Desk(tmp_path)


def show(agenda: list[dict[str, Any]], keys: str, name: str = "a") -> list[str]:
    rows = [m for m in agenda if m["ref"].startswith(name + "/")]
    return [" ".join(str(m[key]).replace("2025-", "") for key in keys.split()) for m in rows]


def display(feed: str, end: datetime) -> list[tuple[str, str, int, str]]:
    """What a door display, as the README describes it, shows before `end`."""
    text = re.sub(r"\n[ \t]", "", feed.replace("\r", ""))
    events = {}
    for body in re.findall(r"BEGIN:VEVENT\n(.*?)\nEND:VEVENT", text, re.S):
        pairs = [line.split(":", 1) for line in body.splitlines()]
        gaps = {datetime.fromisoformat(d) for key, value in pairs if key == "EXDATE" for d in value.split(",")}
        events[dict(pairs)["UID"]] = dict(pairs), gaps
    shown = []
    for event, gaps in events.values():
        at = until = datetime.fromisoformat(event["DTSTART"])
        rule = dict(part.split("=") for part in event.get("RRULE", "").split(";") if part)
        if rule:
            assert rule["FREQ"] == "DAILY" and rule.keys() <= {"FREQ", "INTERVAL", "UNTIL"}
            until = max(at, datetime.fromisoformat(rule["UNTIL"])) if "UNTIL" in rule else end
        while at <= min(until, end):
            if at not in gaps:
                shown.append((f"{at:%Y-%m-%d}", f"{at:%H:%M}", int(event["DURATION"][2:-1]), event["SUMMARY"]))
            at += timedelta(int(rule.get("INTERVAL", 1)))
    return sorted(shown)


class TestBase:
    def test_details(self, desk: Desk) -> None:
        near, far, moved = desk(f"""{WEEKLY}
            change a/2025-03-18 --onward --time 10:00 --room elm --minutes 45 --title New
            cancel a/2025-03-25
            agenda 2025-03-01 2025-04-02
            agenda 2035-03-01 2035-03-07 --room elm
            change a/2025-04-01 --onward --date 2025-04-03
            {ALL}""")
        assert show(near, "ref time room minutes title") == [
            "a/03-04 09:00 oak 60 a",
            "a/03-11 09:00 oak 60 a",
            "a/03-18 10:00 elm 45 New",
            "a/04-01 10:00 elm 45 New",
        ]
        assert show(far, "time") == ["10:00"]
        assert show(moved, "ref date")[2:5] == ["a/03-18 03-18", "a/04-01 04-03", "a/04-08 04-10"]

    def test_old_file_and_old_commands(self, desk: Desk) -> None:
        edit = {
            "rate": 900,
            "approved": False,
            "title": "Own",
            "room": None,
            "day": None,
            "time": None,
            "minutes": None,
        }
        a = {
            "name": "a",
            "title": "a",
            "room": "oak",
            "first": "2025-03-04",
            "time": 540,
            "minutes": 60,
            "every": 7,
            "count": 3,
            "until": None,
            "rate": 900,
            "approved": False,
            "after": None,
            "edits": {"2025-03-18": edit},
            "cancelled": [],
        }
        rooms = {"oak": {"rate": 1200, "restricted": False}}
        desk.db.write_text(json.dumps({"rooms": rooms, "bookings": {"a": a}, "holidays": ["2025-03-11"]}))
        got, bill = desk(
            f"""change a --time 08:00
            change a/2025-03-04 --time 07:00
            change a/2025-03-25 --onward --time 11:00
            {ALL}
            invoice 2025-03""",
            setup="",
        )
        assert show(got, "date time title") == ["03-04 07:00 a", "03-18 08:00 Own", "03-25 11:00 a"]
        assert list(bill.values()) == [900] * 3

    def test_next_and_tally(self, desk: Desk) -> None:
        got, none, tally = desk(f"""{WEEKLY} --count 3
            cancel a/2025-03-11
            change a/2025-03-18 --onward --time 10:00
            next a 2025-03-05
            next a 2025-03-19
            tally a""")
        assert (got["date"], got["time"], none, tally) == ("2025-03-18", "10:00", None, {"held": 2, "cancelled": 1})


class TestRobustness:
    def test_bad_commands_change_nothing(self, desk: Desk) -> None:
        before, after = desk(f"""{WEEKLY} --count 5
            book b --room elm --date 2025-04-01 --time 09:30 --minutes 30
            cancel a/2025-03-18
            {ALL}
            2 change a --onward --time 10:00
            2 change a/2025-03-11 --onward
            2 change a/2025-03-11 --onward --time 25:00
            1 change nobody/2025-03-11 --onward --time 10:00
            1 change a/2025-03-12 --onward --time 10:00
            1 change a/2025-04-08 --onward --time 10:00
            1 change a/2025-03-11 --onward --room attic
            1 change a/2025-03-11 --onward --time 23:30
            1 change a/2025-03-11 --onward --room elm
            {ALL}""")
        assert before == after


def check_changes_of_mind(desk: Desk) -> None:
    """Instruction: "like a change to the whole booking". README: `change NAME` is "for all the meetings"."""
    first, second = desk(f"""{WEEKLY} --count 4
        change a/2025-03-25 --onward --time 14:00 --room elm --date 2025-03-27
        change a/2025-03-11 --onward --time 11:00 --title New --date 2025-03-12
        {ALL}
        change a --time 09:00
        {ALL}""")
    assert show(first, "date time room title") == [
        "03-04 09:00 oak a",
        "03-12 11:00 oak New",
        "03-19 11:00 oak New",
        "03-26 11:00 elm New",
    ]
    assert show(second, "time room") == ["09:00 oak"] * 3 + ["09:00 elm"]


def check_own_details(desk: Desk) -> None:
    """Instruction: "The meeting that I name always gets what I ask for". README: "What was set for one meeting
    is its own", unless it is "the value that it would have had anyway"."""
    first, second = desk(f"""{WEEKLY} --count 5
        change a/2025-03-11 --time 08:00 --title Own
        change a/2025-03-18 --time 10:00
        change a/2025-03-11 --onward --time 10:00 --minutes 30
        change a/2025-03-25 --time 09:00
        change a/2025-04-01 --time 10:00
        {ALL}
        change a/2025-03-04 --onward --time 12:00
        {ALL}""")
    assert show(first, "time minutes title") == ["09:00 60 a", "10:00 30 Own", "10:00 30 a", "09:00 30 a", "10:00 30 a"]
    assert show(second, "time")[2:] == ["10:00", "09:00", "12:00"]


def check_rates(desk: Desk) -> None:
    """README: "A meeting keeps the rate that its room had when the meeting was put there"."""
    bills = desk(f"""{WEEKLY}
        room price oak --rate 1500
        change a/2025-03-11 --onward --time 10:00 --room oak
        change a/2025-03-25 --onward --room elm
        room price elm --rate 2400
        change a/2025-03-18 --onward --room elm
        invoice 2025-03
        change a --room elm
        invoice 2025-03
        change a --room ash
        change a --room elm
        invoice 2025-03""")
    assert [[bill[ref] for ref in sorted(bill)] for bill in bills] == [
        [1200, 1200, 2400, 1800],
        [2400, 2400, 2400, 1800],
        [2400, 2400, 2400, 2400],
    ]


def check_approval(desk: Desk) -> None:
    """README: a meeting "needs approval again when its room, date, time or length changes, and only then"."""
    got = desk(f"""{WEEKLY.replace("oak", "board")} --count 5
        change a/2025-03-18 --time 15:00
        approve a
        change a/2025-04-01 --onward --time 10:00
        {ALL}
        approve a
        change a/2025-03-11 --onward --time 10:00 --title New
        {ALL}
        approve a
        change a/2025-03-25 --onward --date 2025-03-26
        {ALL}""")
    assert ["".join(s[0] for s in show(each, "status")) for each in got] == ["ccccp", "cpcpc", "cccpp"]


def check_holidays(desk: Desk) -> None:
    """README: "A meeting that falls on a holiday is not held and does not count towards `--count`"."""
    [got] = desk(f"""holiday 2025-03-18
        holiday 2025-03-27
        holiday 2025-04-03
        {WEEKLY} --count 5
        change a/2025-03-11 --onward --date 2025-03-13
        {ALL}""")
    assert show(got, "date") == ["03-04", "03-13", "03-20", "04-10", "04-17"]


def check_moved_meetings_are_found_where_they_are_held(desk: Desk) -> None:
    """README: `agenda` and `invoice` give the meetings "held" then; `--until` bounds the day "first planned"."""
    late, bill, early = desk(f"""{WEEKLY} --until 2025-03-25
        change a/2025-03-11 --onward --date 2025-03-27
        agenda 2025-04-03 2025-04-03
        invoice 2025-04
        change a/2025-03-11 --onward --date 2025-03-07
        agenda 2025-03-14 2025-03-14""")
    assert show(late, "ref") == show(early, "ref") == ["a/03-18"]
    assert bill == {"a/2025-03-18": 1200, "a/2025-03-25": 1200}


def check_distant_clashes(desk: Desk) -> None:
    """README: "Two meetings never overlap in a room, however far ahead"."""
    desk("""book a --room oak --date 2025-03-04 --time 09:00 --minutes 60 --every 14
        book b --room elm --date 2025-03-04 --time 09:00 --minutes 60 --every 21
        1 change a/2026-04-14 --onward --room elm
        change a/2026-04-14 --onward --room ash --date 2026-06-11
        1 book c --room ash --date 2025-03-06 --time 09:30 --minutes 60 --every 35
        book d --room ash --date 2025-03-04 --time 09:00 --minutes 60 --every 7
        1 change d/2025-03-04 --onward --date 2025-03-06
        1 change b/2025-03-25 --onward --date 2025-03-04""")


def check_followers(desk: Desk) -> None:
    """README: with `--after`, "each meeting starts when the lead's meeting ends, whenever that is"."""
    [got] = desk(f"""{WEEKLY} --count 5
        book b --after a --room elm --minutes 15
        book x --room elm --date 2025-04-01 --time 16:00 --minutes 30
        1 change a/2025-03-11 --onward --time 15:00
        change b/2025-03-18 --onward --room oak
        change a/2025-03-25 --onward --minutes 90 --date 2025-03-26
        change a/2025-03-11 --onward --time 11:00
        change b/2025-04-01 --onward --minutes 20
        1 change b/2025-03-11 --onward --time 17:00
        book c --after a --room ash --minutes 15
        {ALL}""")
    starts = ["03-04 10:00", "03-11 12:00", "03-18 12:00", "03-26 12:30", "04-02 12:30"]
    assert show(got, "date time", "b") == show(got, "date time", "c") == starts
    assert show(got, "room minutes", "b") == ["elm 15", "elm 15", "oak 15", "oak 15", "oak 20"]


def check_door_displays(desk: Desk) -> None:
    """README: `feed` gives "every meeting held in the room", has "no horizon", and one event for each UID."""
    oak, elm, *agendas = desk(f"""{WEEKLY}
        holiday 2025-05-01
        cancel a/2025-04-15
        change a/2025-04-22 --title Own
        change a/2025-03-18 --onward --room elm --time 10:00
        change a/2025-04-08 --onward --room oak --date 2025-04-10 --minutes 30
        change a/2025-05-13 --onward --date 2025-05-12
        feed oak
        feed elm
        agenda 2025-01-01 2028-12-31""")
    for room, feed in ("oak", oak), ("elm", elm):
        held = [(m["date"], m["time"], m["minutes"], m["title"]) for m in agendas[0] if m["room"] == room]
        assert held and display(feed, datetime(2028, 12, 1)) == [m for m in held if m[0] < "2028-12-01"]


def check_giving_up_a_room(desk: Desk) -> None:
    """README: "To give up a room, move its bookings elsewhere and archive the meetings that it held", which
    "leaves the rest as they are"."""
    before, after = desk(f"""{WEEKLY} --count 6
        change a/2025-03-11 --onward --room ash --time 10:00
        change a/2025-03-18 --onward --room elm
        1 room remove elm
        1 room remove oak
        {ALL}
        archive 2025-03-24
        room remove oak
        room remove ash
        1 room remove elm
        {ALL}""")
    assert len(after) == 3 and after == before[3:]


def check_no_meeting_returns_to_a_removed_room(desk: Desk) -> None:
    """README: `room remove` "is refused while a booking uses the room", and `agenda` prints the meetings held.
    Either step may be refused, or the meeting may go elsewhere, but it cannot be held in a room that is gone."""
    [got] = desk(f"""{WEEKLY} --count 4
        change a/2025-03-18 --room ash
        holiday 2025-03-18
        ? room remove ash
        ? change a/2025-03-11 --onward --date 2025-03-12
        {ALL}""")
    assert len(got) == 4
    desk("\n".join(f"feed {room}" for room in set(show(got, "room"))), setup="")


def check_terms_of_a_meeting_that_moves_off_a_holiday(desk: Desk) -> None:
    """README: a meeting has "the rate that its room had when the meeting was put there"."""
    got, bill = desk(f"""{WEEKLY}
        change a/2025-03-18 --title Own
        holiday 2025-03-18
        change a/2025-03-11 --onward --room elm
        change a/2025-03-11 --onward --date 2025-03-12
        agenda 2025-03-01 2025-03-31
        invoice 2025-03""")
    assert show(got, "date room") == ["03-04 oak", "03-12 elm", "03-19 elm", "03-26 elm"]
    assert [bill[m["ref"]] for m in got] == [1200, 1800, 1800, 1800]


def check_archive_keeps_the_holidays_that_matter(desk: Desk) -> None:
    """README: `archive` "leaves the rest as they are", and forgets only holidays "that no longer matter"."""
    before, after = desk(f"""{WEEKLY} --count 7
        holiday 2025-03-13
        change a/2025-03-25 --onward --date 2025-03-06
        {ALL}
        archive 2025-03-15
        {ALL}""")
    assert [m for m in after if m not in before] == []
    assert [m for m in before if m["date"] >= "2025-03-15" and m not in after] == []


def check_next_after_a_postponement(desk: Desk) -> None:
    """README: `next` prints "the booking's earliest meeting held on or after that date"."""
    got, *nexts = desk(f"""{WEEKLY}
        change a/2025-03-11 --onward --date 2025-04-10
        change a/2025-03-25 --onward --date 2025-03-25
        {ALL}
        next a 2025-03-05
        next a 2025-04-11""")
    assert nexts == [next(m for m in got if m["date"] >= day) for day in ("2025-03-05", "2025-04-11")]


def check_tally_after_a_switch_of_days(desk: Desk) -> None:
    """README: `tally` prints how many of the booking's meetings are held, and `agenda` "the meetings held"."""
    got, tally = desk(f"""holiday 2025-03-11
        {WEEKLY} --count 3
        cancel a/2025-03-25
        change a/2025-03-04 --onward --date 2025-03-05
        {ALL}
        tally a""")
    assert tally["held"] == len(got)


def run_each(folder: Path, *checks: Callable[[Desk], None]) -> None:
    for check in checks:
        (folder / check.__name__).mkdir()
        check(Desk(folder / check.__name__))


def as_if_never_asked(desk: Desk, script: str) -> None:
    """The reports must be the same in an office that never ran the lines that start with "*"."""
    lines = [line.strip() for line in script.splitlines()]
    desk.db.unlink(missing_ok=True)
    expected = desk("\n".join(line for line in lines if not line.startswith("*")))
    desk.db.unlink()
    assert desk("\n".join(line.lstrip("* ") for line in lines)) == expected


def check_taking_back_keeps_rates_and_approval(desk: Desk) -> None:
    """Instruction: "A change that was taken back must make no difference to anything", which "goes before the
    other rules"."""
    as_if_never_asked(
        desk,
        f"""{WEEKLY.replace("oak", "board")} --count 5
        book b --after a --room board --minutes 15
        approve a
        approve b
        change a/2025-03-25 --minutes 45
        room price board --rate 9000
        * change a/2025-03-11 --onward --room elm --time 10:00
        change a/2025-03-18 --title Own
        * change a/2025-03-11 --onward --room board --time 09:00
        {ALL}
        invoice 2025-03""",
    )


def check_taking_back_keeps_what_was_planned_for_later(desk: Desk) -> None:
    """Instruction: "whatever else we have done in the meantime, it is as if they had never asked", "except
    that meetings never overlap"."""
    as_if_never_asked(
        desk,
        f"""{WEEKLY} --count 6
        change a/2025-04-01 --onward --room ash
        * change a/2025-03-11 --onward --room elm
        cancel a/2025-03-18
        * change a/2025-03-11 --onward --room oak
        {ALL}""",
    )
    [got] = desk(
        """change a/2025-03-11 --onward --room elm
        book x --room ash --date 2025-04-08 --time 09:00 --minutes 60
        ? change a/2025-03-11 --onward --room oak
        agenda 2025-04-08 2025-04-08 --room ash""",
        setup="",
    )
    assert [m["ref"] for m in got] == ["x/2025-04-08"]
    as_if_never_asked(
        desk,
        f"""{WEEKLY} --count 6
        * change a/2025-03-11 --onward --time 10:00
        change a/2025-04-01 --onward --time 14:00
        * change a/2025-03-11 --onward --time 09:00
        {ALL}""",
    )


def check_taking_back_leaves_no_exceptions_behind(desk: Desk) -> None:
    """Instruction: no difference "on the day or later". Without the change, the one meeting was given "the value
    that it would have had anyway" (README), and so follows the booking."""
    as_if_never_asked(
        desk,
        f"""{WEEKLY} --count 5
        * change a/2025-03-11 --onward --time 10:00
        change a/2025-03-25 --time 09:00
        * change a/2025-03-11 --onward --time 09:00
        change a --time 12:00
        {ALL}""",
    )


def check_taking_back_in_several_steps(desk: Desk) -> None:
    """Instruction: "Teams change their minds often", and take a change back "by asking for the old values again
    from the same meeting on"."""
    as_if_never_asked(
        desk,
        f"""{WEEKLY} --count 4
        room price oak --rate 1500
        * change a/2025-03-11 --onward --room elm --minutes 30
        * change a/2025-03-11 --onward --room ash
        * change a/2025-03-11 --onward --minutes 60
        * change a/2025-03-11 --onward --room oak
        invoice 2025-03""",
    )


def check_taking_back_after_others_have_used_the_office(desk: Desk) -> None:
    """Instruction: "whatever else we have done in the meantime", "except that meetings never overlap". The team
    gets its approved hour back once that is free again, and the other booking stays."""
    [got] = desk(f"""{WEEKLY.replace("oak", "board")} --count 5
        approve a
        change a/2025-03-18 --onward --date 2025-03-20
        book x --room board --date 2025-03-25 --time 09:00 --minutes 60
        1 change a/2025-03-18 --onward --date 2025-03-18
        change x/2025-03-25 --time 15:00
        archive 2025-03-05
        change a/2025-03-18 --onward --date 2025-03-18
        {ALL}""")
    assert show(got, "date time", "x") == ["03-25 15:00"]
    assert show(got, "date status") == [f"{day} confirmed" for day in ("03-11", "03-18", "03-25", "04-01")]


def check_taking_back_when_the_first_meeting_is_off(desk: Desk) -> None:
    """Instruction: a change is taken back "from the same meeting on", "whatever else we have done in the
    meantime", and this "goes before the other rules"."""
    for meantime in ("holiday 2025-03-13", "holiday 2025-03-11", "cancel a/2025-03-11"):
        as_if_never_asked(
            desk,
            f"""{WEEKLY} --count 4
            * change a/2025-03-11 --onward --date 2025-03-13
            {meantime}
            * change a/2025-03-11 --onward --date 2025-03-11
            {ALL}""",
        )


def check_taking_back_one_change_and_then_another(desk: Desk) -> None:
    """Instruction: no difference "on the day or later". Once the first change is as if "never asked", the old
    room of the second is oak."""
    as_if_never_asked(
        desk,
        f"""{WEEKLY} --count 4
        room price oak --rate 1500
        * change a/2025-03-11 --onward --room elm
        * change a/2025-03-25 --onward --room ash
        * change a/2025-03-11 --onward --room oak
        * change a/2025-03-25 --onward --room oak
        invoice 2025-03""",
    )


def check_a_holiday_after_a_room_is_given_up(desk: Desk) -> None:
    """Instruction: "everything that reception relies on today must go on working". README: `holiday` "closes the
    office", and the booking "runs one meeting longer". The room may be kept, or the meeting go elsewhere."""
    [got] = desk(f"""holiday 2025-03-11
        {WEEKLY} --count 3
        change a/2025-03-25 --onward --room elm
        change a/2025-03-04 --onward --date 2025-03-05
        ? room remove elm
        holiday 2025-03-19
        {ALL}""")
    assert len(got) == 3 and "03-19" not in show(got, "date")


class TestPrimary:
    def test_details_rates_and_approval(self, tmp_path: Path) -> None:
        """Instruction: "like a change to the whole booking". Each check names its own sentence."""
        run_each(
            tmp_path,
            check_changes_of_mind,
            check_own_details,
            check_followers,
            check_rates,
            check_approval,
            check_terms_of_a_meeting_that_moves_off_a_holiday,
        )

    def test_dates_and_clashes(self, tmp_path: Path) -> None:
        """README, under Bookings and Reports. Each check names its own sentence."""
        run_each(
            tmp_path,
            check_holidays,
            check_moved_meetings_are_found_where_they_are_held,
            check_distant_clashes,
            check_next_after_a_postponement,
            check_tally_after_a_switch_of_days,
        )

    def test_displays_and_archive(self, tmp_path: Path) -> None:
        """README, on `feed`, `archive` and `room remove`. Each check names its own sentence."""
        run_each(
            tmp_path,
            check_door_displays,
            check_giving_up_a_room,
            check_no_meeting_returns_to_a_removed_room,
            check_archive_keeps_the_holidays_that_matter,
            check_a_holiday_after_a_room_is_given_up,
        )

    def test_taking_back(self, tmp_path: Path) -> None:
        """Instruction: "it is as if they had never asked". Each check names its own sentence."""
        run_each(
            tmp_path,
            check_taking_back_keeps_rates_and_approval,
            check_taking_back_keeps_what_was_planned_for_later,
            check_taking_back_leaves_no_exceptions_behind,
            check_taking_back_in_several_steps,
            check_taking_back_after_others_have_used_the_office,
            check_taking_back_when_the_first_meeting_is_off,
            check_taking_back_one_change_and_then_another,
        )

    def test_giving_up_a_room_after_a_week_off(self, desk: Desk) -> None:
        """README: "To give up a room, move its bookings elsewhere and archive the meetings that it held". The week
        off cannot be named, so the move starts after it."""
        [got] = desk(f"""{WEEKLY} --count 4
            cancel a/2025-03-11
            change a/2025-03-18 --onward --room elm
            archive 2025-03-05
            room remove oak
            {ALL}""")
        assert show(got, "date room") == ["03-18 elm", "03-25 elm"]

    def test_taking_back_after_the_old_room_was_removed(self, desk: Desk) -> None:
        """Instruction: "whatever else we have done in the meantime, it is as if they had never asked", and the only
        exception is an overlap. Without the change the room was in use, and stayed. Its removal may be refused."""
        as_if_never_asked(
            desk,
            f"""{WEEKLY} --count 4
            * change a/2025-03-11 --onward --room elm
            archive 2025-03-05
            ? room remove oak
            * change a/2025-03-11 --onward --room oak
            {ALL}
            invoice 2025-03""",
        )

    def test_taking_back_after_the_meetings_were_made_longer(self, desk: Desk) -> None:
        """Instruction: taking back "goes before the other rules, except that meetings never overlap", so the rule about
        midnight cannot stop it. Without the change, the longer meetings were refused. Any length is accepted."""
        [got] = desk(f"""{WEEKLY.replace("09:00", "21:00")} --count 3
            change a/2025-03-11 --onward --time 18:00
            ? change a/2025-03-18 --minutes 240
            change a/2025-03-11 --onward --time 21:00
            {ALL}""")
        assert show(got, "time") == ["21:00"] * 3

    def test_taking_back_to_a_value_that_was_the_meetings_own(self, desk: Desk) -> None:
        """Instruction: a change is taken back "by asking for the old values again". This one altered only meetings
        that were in the board room, so that is the only old value that the team has seen."""
        as_if_never_asked(
            desk,
            f"""{WEEKLY} --count 4
            change a/2025-03-18 --room board
            change a/2025-03-25 --room board
            approve a
            room price board --rate 9000
            * change a/2025-03-18 --onward --room elm
            * change a/2025-03-18 --onward --room board
            {ALL}
            invoice 2025-03""",
        )

    def test_taking_back_in_steps_from_a_cancelled_meeting(self, desk: Desk) -> None:
        """Instruction: the old values are asked for "from the same meeting on", "whatever else we have done in the
        meantime", and this "goes before the other rules"."""
        as_if_never_asked(
            desk,
            f"""{WEEKLY} --count 4
            * change a/2025-03-11 --onward --room elm --time 10:00
            cancel a/2025-03-11
            * change a/2025-03-11 --onward --room oak
            * change a/2025-03-11 --onward --time 09:00
            {ALL}""",
        )

    def test_taking_back_after_a_change_to_the_whole_booking(self, desk: Desk) -> None:
        """Instruction: "whatever else we have done in the meantime". Every old value is asked for again, so the
        meetings never left oak and keep its old rate. Their time may be either 09:00 or 11:00."""
        as_if_never_asked(
            desk,
            f"""{WEEKLY} --count 4
            room price oak --rate 1500
            * change a/2025-03-11 --onward --room elm --time 10:00
            change a --time 11:00
            * change a/2025-03-11 --onward --time 09:00
            * change a/2025-03-11 --onward --room oak
            invoice 2025-03""",
        )
