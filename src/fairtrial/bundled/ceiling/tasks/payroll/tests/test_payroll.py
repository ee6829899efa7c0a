"""Runs the delivered program on small books. Every expected figure is worked out from docs/pay.md."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

Json = dict[str, Any]
Amounts = dict[tuple[str, str], int]

SETTINGS: Json = {
    "first_month": "2024-01",
    "week_hours": 40,
    "overtime_percent": 50,
    "waiting_days": 2,
    "sick_day": 6000,
    "commission_percent": 5,
    "override_percent": 1,
    "mileage_rate": 30,
    "pension_ceiling": 4800000,
    "tax_allowance": 100000,
    "tax_percent": 0,
    "protected_percent": 60,
}
JAN, FEB, MAR, APR, MAY = (f"2024-0{number}" for number in range(1, 6))

# Runs each command in a process of its own, forked to save the interpreter's start-up.
LAUNCHER = """
import collections, csv, dataclasses, datetime, gc, json, os, pathlib, re, runpy, signal, sys, typing, pkgutil
gc.freeze()
for request in sys.stdin:
    out, err, *arguments = json.loads(request)
    if not (child := os.fork()):
        signal.alarm(60)
        for number, path in ((1, out), (2, err)):
            os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)
        sys.argv = ["payroll", *arguments]
        try:
            runpy.run_module("payroll", run_name="__main__", alter_sys=True)
            code = 0
        except SystemExit as stop:
            code = stop.code or 0
        except BaseException:
            sys.excepthook(*sys.exc_info())
            code = 1
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code if isinstance(code, int) else 1)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


class Book:
    """A book with two grades: `floor` at 2,000 cents an hour and `lead` at 300,000 a month."""

    def __init__(self, home: Path, launcher: subprocess.Popen[str]) -> None:
        self.home, self.launcher = home, launcher
        self.folder = home / "book"
        self.folder.mkdir()
        self.away: dict[Path, bytes] = {}
        self.settings = dict(SETTINGS)
        self.records: list[Json] = []
        self.add("scale", "2023-01-01", grade="floor", hourly=2000)
        self.add("scale", "2023-01-01", grade="lead", monthly=300000)

    def add(self, kind: str, day: str, employee: str = "", entered: str = "", **fields: object) -> str:
        """Add a record, entered on its own day unless told otherwise, and return its id."""
        name = f"r{len(self.records)}"
        record = {"id": name, "entered": entered or day, "kind": kind, "date": day, **fields}
        self.records.append(record | ({"employee": employee} if employee else {}))
        return name

    def void(self, name: str, entered: str) -> None:
        self.records.append({"id": f"r{len(self.records)}", "entered": entered, "kind": "void", "replaces": name})

    def closed_earlier(self, month: str, *payslips: Json) -> None:
        """Write a run just as the unfixed program closed it."""
        seen = sum(record["entered"][:7] <= month for record in self.records)
        path = self.folder / "runs" / month[:4] / f"{month[5:]}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"month": month, "settings": self.settings, "seen": seen, "payslips": payslips}))

    def files(self) -> dict[Path, bytes]:
        return {path: path.read_bytes() for path in self.folder.glob("runs/*/*.json")}

    def call(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        records = sorted(self.records, key=lambda record: record["entered"])
        (self.folder / "journal.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
        (self.folder / "settings.json").write_text(json.dumps(self.settings))
        before = self.files()
        out, err = self.home / "out", self.home / "err"
        assert self.launcher.stdin and self.launcher.stdout
        print(json.dumps([str(out), str(err), str(self.folder), *arguments]), file=self.launcher.stdin, flush=True)
        code = int(self.launcher.stdout.readline())
        result = subprocess.CompletedProcess(arguments, code, out.read_text(), err.read_text())
        assert before.items() <= self.files().items(), "a closed run changed"
        return result

    def run(self, month: str) -> dict[str, Json]:
        result = self.call("run", month)
        assert result.returncode == 0, result.stderr
        return {run["month"]: run for run in json.loads(result.stdout)}

    def archive(self, *years: str) -> None:
        """Take the years away. Nothing but run files, in their documented format, carries over."""
        files = {path: data for path, data in self.files().items() if path.stem.isdigit()}
        shutil.rmtree(self.folder)
        for path, data in files.items():
            assert set(json.loads(data)) == {"month", "settings", "seen", "payslips"}
            assert all(
                set(slip) == {"employee", "lines", "tax", "net", "owed"} for slip in json.loads(data)["payslips"]
            )
            if path.parent.name in years:
                self.away[path] = data
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)

    def run_fetching(self, month: str, year: str = "2023") -> Json:
        """Close one month. The program may either manage without the year or ask for it."""
        before = self.files()
        result = self.call("run", month)
        if result.returncode == 0:
            return dict(json.loads(result.stdout)[-1])
        assert result.returncode == 2 and year in result.stderr.replace(str(self.folder), ""), result.stderr
        assert self.files() == before
        for path, data in self.away.items():
            if path.parent.name >= year:
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(data)
        return self.run(month)[month]

    def refuses(self, *arguments: str) -> None:
        before = self.files()
        result = self.call(*arguments)
        assert result.returncode == 2
        assert result.stderr.strip() and "Traceback" not in result.stderr
        assert self.files() == before


def payslip(run: Json, employee: str) -> Json:
    """The person's payslip. A missing one is read as an empty one."""
    found = [slip for slip in run["payslips"] if slip["employee"] == employee]
    assert len(found) <= 1
    return found[0] if found else {"lines": [], "tax": 0, "net": 0, "owed": 0}


def lines(run: Json, employee: str) -> Amounts:
    amounts: Counter[tuple[str, str]] = Counter()
    for line in payslip(run, employee)["lines"]:
        amounts[line["month"], line["code"]] += line["amount"]
    return {key: amount for key, amount in amounts.items() if amount}


def money(run: Json, employee: str) -> tuple[int, int, int]:
    slip = payslip(run, employee)
    return slip["tax"], slip["net"], slip["owed"]


def old_payslip(employee: str, month: str, basic: int, net: int, owed: int = 0) -> Json:
    line = {"month": month, "code": "basic", "amount": basic}
    return {"employee": employee, "lines": [line], "tax": 0, "net": net, "owed": owed}


Books = Callable[[], Book]


@pytest.fixture(scope="module")
def launcher() -> Iterator[subprocess.Popen[str]]:
    command = [sys.executable, "-S", "-c", LAUNCHER]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env={"PATH": os.defpath}, stdin=pipe, stdout=pipe, text=True) as process:
        yield process


@pytest.fixture
def books(tmp_path_factory: pytest.TempPathFactory, launcher: subprocess.Popen[str]) -> Books:
    return lambda: Book(tmp_path_factory.mktemp("case"), launcher)


@pytest.fixture
def book(books: Books) -> Book:
    return books()


class TestBase:
    def test_reported_case(self, book: Book) -> None:
        book.add("contract", "2024-01-01", "ana", grade="floor")
        shift = book.add("shift", "2024-01-08", "ana", hours=8)
        book.add("shift", "2024-02-08", "ana", "2024-03-05", hours=8, replaces=shift)
        runs = book.run(APR)
        assert lines(runs[MAR], "ana") == {(JAN, "basic"): -16000, (FEB, "basic"): 16000}
        assert money(runs[MAR], "ana") == (0, 0, 0)
        assert lines(runs[APR], "ana") == {}

    def test_every_kind_of_pay_on_time(self, book: Book) -> None:
        book.settings.update(tax_percent=20, pension_ceiling=400000)
        book.add("contract", "2024-01-01", "bo", grade="lead", pension_percent=5)
        book.add("contract", "2024-01-01", "ana", grade="floor", manager="bo")
        for day in ("01-29", "01-30", "01-31", "02-01"):
            book.add("shift", f"2024-{day}", "ana", hours=13)
        for day in ("02-08", "02-09", "02-12"):
            book.add("sick", f"2024-{day}", "ana")
        book.add("holiday", "2024-02-19", "ana")
        book.add("sale", "2024-02-01", "ana", amount=100000)
        book.add("trip", "2024-02-01", "ana", km=10)
        run = book.run(FEB)[FEB]
        ana = {"basic": 26000, "overtime": 12000, "holiday": 1200, "sick": 6000, "commission": 5000, "mileage": 300}
        assert lines(run, "ana") == {(FEB, code): amount for code, amount in ana.items()}
        assert lines(run, "bo") == {(FEB, "basic"): 300000, (FEB, "override"): 1000, (FEB, "pension"): -5000}
        assert money(run, "bo") == (39200, 256800, 0)

    def test_back_pay_is_paid_and_taxed_once(self, book: Book) -> None:
        book.settings.update(tax_percent=20)
        book.add("contract", "2024-01-01", "bo", grade="lead")
        rise = book.add("scale", "2024-01-01", entered="2024-02-10", grade="lead", monthly=310000)
        book.add("scale", "2024-01-01", entered="2024-03-10", grade="lead", monthly=320000, replaces=rise)
        runs = book.run(APR)
        assert [money(run, "bo")[:2] for run in runs.values()] == [
            (40000, 260000),
            (44000, 276000),
            (48000, 292000),
            (44000, 276000),
        ]

    def test_preview_and_bank(self, book: Book) -> None:
        book.add("contract", "2024-01-01", "bo", grade="lead")
        assert money(json.loads(book.call("preview").stdout), "bo") == (0, 300000, 0)
        assert book.files() == {}
        book.closed_earlier(JAN, old_payslip("bo", JAN, 300000, 300000))
        assert book.call("bank", JAN).stdout.splitlines() == ["employee,cents,reference", "bo,300000,PAY 2024-01"]


class TestRobustness:
    def test_correction_of_nothing(self, book: Book) -> None:
        book.void("missing", "2024-01-05")
        book.refuses("run", JAN)

    def test_closed_month(self, book: Book) -> None:
        book.closed_earlier(JAN)
        book.refuses("run", JAN)

    def test_correction_to_a_grade_with_no_scale(self, book: Book) -> None:
        contract = book.add("contract", "2024-01-01", "bo", grade="lead")
        book.add("contract", "2024-01-01", "bo", "2024-02-05", grade="laed", replaces=contract)
        book.refuses("run", FEB)


def record_moved_to_another_person(book: Book) -> None:
    """book.md: a new version "takes its place" and "is complete in itself", so it can name someone else."""
    for employee in ("ana", "cy"):
        book.add("contract", "2024-01-01", employee, grade="floor")
    shift = book.add("shift", "2024-01-08", "ana", hours=8)
    book.add("shift", "2024-01-08", "cy", "2024-02-05", hours=8, replaces=shift)
    book.void(shift, "2024-03-05")
    runs = book.run(MAR)
    assert lines(runs[FEB], "ana") == {(JAN, "basic"): -16000}
    assert lines(runs[FEB], "cy") == {(JAN, "basic"): 16000}
    assert lines(runs[MAR], "ana") == {}
    assert lines(runs[MAR], "cy") == {(JAN, "basic"): -16000}


def holiday_pay_follows_in_the_same_run(book: Book) -> None:
    """Instruction: "After any run". pay.md: a holiday is 1/65 of the wages "for the three months before".

    The tax is 20% of the year's 134,000 cents, so the adjustments must count in it only once.
    """
    book.settings.update(tax_percent=20, tax_allowance=0)
    book.add("contract", "2024-01-01", "ana", grade="floor")
    book.add("holiday", "2024-02-12", "ana")
    book.add("holiday", "2024-03-11", "ana")
    book.add("sale", "2024-01-08", "ana", "2024-03-05", amount=2600000)
    run = book.run(MAR)[MAR]
    assert lines(run, "ana") == {(JAN, "commission"): 130000, (FEB, "holiday"): 2000, (MAR, "holiday"): 2000}
    assert money(run, "ana") == (26800, 107200, 0)


def override_goes_to_the_manager_of_the_time(book: Book) -> None:
    """pay.md: an override is on "the sales of those whose terms for the month name them as manager"."""
    for manager in ("bo", "di"):
        book.add("contract", "2024-01-01", manager, grade="lead")
    book.add("contract", "2024-01-01", "ana", grade="floor", manager="bo")
    book.add("contract", "2024-03-01", "ana", grade="floor", manager="di")
    sale = book.add("sale", "2024-01-08", "ana", amount=100000)
    book.add("sale", "2024-01-08", "ana", "2024-03-05", amount=500000, replaces=sale)
    run = book.run(MAR)[MAR]
    assert lines(run, "bo") == {(JAN, "override"): 4000, (MAR, "basic"): 300000}
    assert lines(run, "di") == {(MAR, "basic"): 300000}


def closed_month_keeps_its_normal_week(book: Book) -> None:
    """book.md: "A month is governed by the settings with which it was closed"."""
    book.add("contract", "2024-01-01", "ana", grade="floor")
    for day in ("01-08", "01-09", "01-10", "01-11", "02-05", "02-06", "02-07", "02-08"):
        book.add("shift", f"2024-{day}", "ana", hours=10)
    book.closed_earlier(JAN, old_payslip("ana", JAN, 80000, 80000))
    book.settings.update(week_hours=35, overtime_percent=100)
    book.add("shift", "2024-01-12", "ana", "2024-02-05", hours=2)
    assert lines(book.run(FEB)[FEB], "ana") == {
        (JAN, "basic"): 4000,
        (JAN, "overtime"): 2000,
        (FEB, "basic"): 80000,
        (FEB, "overtime"): 10000,
    }


def only_contract_withdrawn(book: Book) -> None:
    """Instruction: "each person", after "withdrawals". pay.md: "What cannot be taken is shown as `owed`"."""
    book.void(book.add("contract", "2024-01-01", "bo", grade="lead"), "2024-02-05")
    runs = book.run(MAR)
    assert lines(runs[FEB], "bo") == {(JAN, "basic"): -300000}
    assert money(runs[FEB], "bo") == (0, 0, 300000)
    assert lines(runs[MAR], "bo") == {}


def correction_two_calendar_years_back(book: Book) -> None:
    """book.md: "A record can be entered, replaced or withdrawn at any time"."""
    book.settings.update(first_month="2023-12")
    book.add("contract", "2023-12-01", "ana", grade="floor")
    shift = book.add("shift", "2023-12-11", "ana", hours=6)
    book.add("shift", "2023-12-11", "ana", "2025-01-06", hours=8, replaces=shift)
    assert lines(book.run("2025-01")["2025-01"], "ana") == {("2023-12", "basic"): 4000}


def last_years_back_pay_stays_taxed(book: Book) -> None:
    """pay.md: "everything on a payslip but `mileage` is taxable pay in the month of that payslip"."""
    book.settings.update(first_month="2023-12", tax_percent=20)
    book.add("contract", "2023-12-01", "bo", grade="lead")
    book.add("sale", "2023-12-11", "bo", "2024-01-08", amount=1000000)
    runs = book.run(FEB)
    assert money(runs[JAN], "bo") == (50000, 300000, 0)
    assert money(runs[FEB], "bo") == (40000, 260000, 0)


def debt_that_an_old_run_dropped(book: Book) -> None:
    """pay.md: `owed` is the excess of "all the person's net pay so far", and is "never written off".

    Instruction: whoever the book's runs "have left overpaid" must be put right. April forgot Ana's 20,000 cents,
    as she had no payslip in March. Each later month protects 60% of its 20,000.
    """
    book.add("contract", "2024-01-01", "ana", grade="floor")
    book.void(book.add("shift", "2024-01-08", "ana", hours=10), "2024-02-05")
    for day in ("2024-04-08", "2024-05-06", "2024-07-08"):
        book.add("shift", day, "ana", hours=10)
    book.closed_earlier(JAN, old_payslip("ana", JAN, 20000, 20000))
    book.closed_earlier(FEB, old_payslip("ana", JAN, -20000, 0, owed=20000))
    book.closed_earlier(MAR)
    book.closed_earlier(APR, old_payslip("ana", APR, 20000, 20000))
    runs = book.run("2024-07")
    assert money(runs[MAY], "ana") == (0, 12000, 12000)
    assert money(runs["2024-07"], "ana") == (0, 12000, 4000)


def from_december(book: Book, **settings: int) -> Book:
    """Ana is hourly from the book's first month, December 2023."""
    book.settings.update(first_month="2023-12", **settings)
    book.add("contract", "2023-12-01", "ana", grade="floor")
    return book


def archive_2023(book: Book, **settings: int) -> None:
    """Close December, change the settings if there are any, close up to March, and archive 2023."""
    if settings:
        book.run("2023-12")
        book.settings.update(settings)
    book.run(MAR)
    book.archive("2023")


LATE = "2024-04-05"


def new_version_keeps_its_place_within_a_day(book: Book) -> None:
    """book.md: a new version "takes its place". Instruction: "had the journal been right from the start".

    Of two scales for one date the program uses the one entered later. Mending the other does not bring it back.
    """
    book.add("contract", "2024-01-01", "bo", grade="lead")
    first = book.add("scale", "2024-01-01", grade="lead", monthly=310000)
    book.add("scale", "2024-01-01", entered="2024-01-10", grade="lead", monthly=320000)
    book.add("scale", "2024-01-01", entered="2024-02-10", grade="lead", monthly=311000, replaces=first)
    runs = book.run(FEB)
    assert lines(runs[JAN], "bo") == {(JAN, "basic"): 320000}
    assert lines(runs[FEB], "bo") == {(FEB, "basic"): 320000}


def leaver_whom_an_old_run_overtaxed(book: Book) -> None:
    """Instruction: whoever is "underpaid must be put right from the next run on", in "tax and net pay" too.

    February forgot that January's payslip took back 20,000 of December's pay, and withheld 4,000 too much.
    """
    from_december(book, tax_percent=20, tax_allowance=0)
    book.void(book.add("shift", "2023-12-11", "ana", hours=10), "2024-01-05")
    for day in ("01-08", "01-09", "01-10", "02-05"):
        book.add("shift", f"2024-{day}", "ana", hours=10)
    book.add("leaving", "2024-02-15", "ana")
    book.closed_earlier("2023-12", old_payslip("ana", "2023-12", 20000, 16000) | {"tax": 4000})
    january = old_payslip("ana", JAN, 60000, 36000, owed=4000) | {"tax": 8000}
    january["lines"].insert(0, {"month": "2023-12", "code": "basic", "amount": -20000})
    book.closed_earlier(JAN, january)
    book.closed_earlier(FEB, old_payslip("ana", FEB, 20000, 12000, owed=4000) | {"tax": 8000})
    runs = book.run(APR)
    assert money(runs[MAR], "ana") == (-4000, 0, 0)
    assert money(runs[APR], "ana") == (0, 0, 0)


def holiday_pay_from_archived_wages_stands(book: Book) -> None:
    """book.md: a run "never guesses", and asks "only if" a line worked out directly from the year could change.

    A late February shift changes February's basic and pension, but not its holiday, which stays pensionable.
    """
    book.settings.update(first_month="2023-12", commission_percent=10)
    book.add("contract", "2023-12-01", "ana", grade="floor", pension_percent=10)
    book.add("sale", "2023-12-11", "ana", amount=650000)
    book.add("sale", "2023-12-12", "ana", "2024-01-05", amount=650000)
    book.add("holiday", "2024-02-12", "ana")
    book.add("shift", "2024-02-13", "ana", LATE, hours=5)
    archive_2023(book, commission_percent=5)
    runs = book.run(MAY)
    assert lines(runs[APR], "ana") == {(FEB, "basic"): 10000, (FEB, "pension"): -1000}
    assert lines(runs[MAY], "ana") == {}


def holiday_corrections_that_need_no_archive(book: Book) -> None:
    """book.md: a run asks only if the new records, "taken together, could change the amount" of such a line.

    Ana's holiday moves within March, and her shift between two of its reference months. Cy was not employed
    in 2023, so none of his holiday pay comes from that year's pay.
    """
    from_december(book)
    book.add("shift", "2023-12-11", "ana", hours=13)
    shift = book.add("shift", "2024-01-08", "ana", hours=13)
    holiday = book.add("holiday", "2024-03-11", "ana")
    book.add("shift", "2024-02-08", "ana", LATE, hours=13, replaces=shift)
    book.add("holiday", "2024-03-12", "ana", LATE, replaces=holiday)
    book.add("contract", "2024-01-01", "cy", grade="floor")
    book.add("shift", "2024-01-08", "cy", hours=13)
    book.add("holiday", "2024-02-12", "cy", LATE)
    archive_2023(book)
    run = book.run(APR)[APR]
    assert lines(run, "ana") == {(JAN, "basic"): -26000, (FEB, "basic"): 26000}
    assert lines(run, "cy") == {(FEB, "holiday"): 400}


def old_terms_that_change_only_later_pay(book: Book) -> None:
    """book.md: a run asks only if the records "could change the amount of a line for that year".

    In 2023 Ana sold nothing, Cy earned nothing, and Di was employed to the last day.
    """
    book.settings.update(first_month="2023-12")
    for name in ("bo", "di"):
        book.add("contract", "2023-12-01", name, grade="lead")
    ana = book.add("contract", "2023-12-01", "ana", grade="floor")
    cy = book.add("contract", "2023-12-01", "cy", grade="floor")
    book.add("shift", "2023-12-11", "ana", hours=8)
    book.add("sale", "2024-02-05", "ana", amount=100000)
    book.add("shift", "2024-02-05", "cy", hours=10)
    book.add("contract", "2023-12-01", "ana", LATE, grade="floor", manager="bo", replaces=ana)
    book.add("contract", "2023-12-01", "cy", LATE, grade="floor", pension_percent=5, replaces=cy)
    book.add("leaving", "2023-12-31", "di", LATE)
    archive_2023(book)
    run = book.run(APR)[APR]
    assert lines(run, "bo") == {(FEB, "override"): 1000, (APR, "basic"): 300000}
    assert lines(run, "cy") == {(FEB, "pension"): -1000}
    assert lines(run, "di") == {(month, "basic"): -300000 for month in (JAN, FEB, MAR)}


def archived_activity_that_comes_to_the_same(book: Book) -> None:
    """book.md: a run asks only if the new records, "taken together, could change the amount of a line".

    Under any settings, pay is the same for a trip on another day of the month, a shift on another day of the
    week, a lone sick day on another day of the month, and a sale that was entered and withdrawn between two runs.
    """
    from_december(book)
    trip = book.add("trip", "2023-12-04", "ana", km=10)
    shift = book.add("shift", "2023-12-11", "ana", hours=8)
    sick = book.add("sick", "2023-12-05", "ana")
    book.add("trip", "2023-12-20", "ana", LATE, km=10, replaces=trip)
    book.add("shift", "2023-12-12", "ana", LATE, hours=8, replaces=shift)
    book.add("sick", "2023-12-19", "ana", LATE, replaces=sick)
    book.void(book.add("sale", "2023-12-11", "ana", LATE, amount=100000), LATE)
    archive_2023(book)
    assert lines(book.run(APR)[APR], "ana") == {}


def change_that_shows_only_under_archived_settings(books: Books) -> None:
    """book.md: "A month is governed by the settings with which it was closed", and a run "never guesses"."""
    book = from_december(books(), week_hours=16)
    book.add("shift", "2023-12-11", "ana", hours=10)
    shift = book.add("shift", "2023-12-19", "ana", hours=10)
    book.add("shift", "2023-12-12", "ana", LATE, hours=10, replaces=shift)
    archive_2023(book, week_hours=40)
    assert lines(book.run_fetching(APR), "ana") == {("2023-12", "overtime"): 4000}

    book = from_december(books(), waiting_days=1)
    book.add("sick", "2023-12-11", "ana")
    sick = book.add("sick", "2023-12-19", "ana")
    book.add("sick", "2023-12-12", "ana", LATE, replaces=sick)
    archive_2023(book, waiting_days=2)
    assert lines(book.run_fetching(APR), "ana") == {("2023-12", "sick"): 6000}


def recent_correction_that_leads_into_the_archive(books: Books) -> None:
    """book.md: a run "never guesses at what an archived year holds", and asks for a year "only if" it must.

    Two holidays on wages of 65,020 are 2,001, which cannot be told from the 1,000 paid for one.
    """
    book = from_december(books(), commission_percent=10)
    book.add("sale", "2023-12-11", "ana", amount=650200)
    book.add("holiday", "2024-02-12", "ana")
    book.add("holiday", "2024-02-13", "ana", LATE)
    archive_2023(book, commission_percent=5)
    assert lines(book.run_fetching(APR), "ana") == {(FEB, "holiday"): 1001}

    book = books()
    book.settings.update(first_month="2022-12")
    book.add("scale", "2022-12-01", grade="floor", hourly=2000)
    book.add("contract", "2022-12-01", "ana", grade="floor")
    book.add("shift", "2022-12-12", "ana", hours=13)
    book.add("holiday", "2023-01-09", "ana")
    trip = book.add("trip", "2023-06-05", "ana", km=10)
    book.add("trip", "2024-02-05", "ana", LATE, km=10, replaces=trip)
    book.run(MAR)
    book.archive("2022", "2023")
    assert lines(book.run_fetching(APR), "ana") == {("2023-06", "mileage"): -300, (FEB, "mileage"): 300}


def debt_outlives_the_archive(books: Books) -> None:
    """pay.md: `owed` is "never written off". Instruction: with archiving, "all of the above must still hold".

    Ana owes 20,000 from 2023 and is next paid in April. In the first book the old program dropped the debt in
    February, and in the second she has no lines between December and April.
    """
    book = books()
    book.settings.update(first_month="2023-11")
    book.add("contract", "2023-11-01", "ana", grade="floor")
    book.void(book.add("shift", "2023-11-06", "ana", hours=10), "2023-12-05")
    for day in ("2024-02-05", "2024-04-08"):
        book.add("shift", day, "ana", hours=10)
    book.closed_earlier("2023-11", old_payslip("ana", "2023-11", 20000, 20000))
    book.closed_earlier("2023-12", old_payslip("ana", "2023-11", -20000, 0, owed=20000))
    book.closed_earlier(JAN)
    book.closed_earlier(FEB, old_payslip("ana", FEB, 20000, 20000))
    archive_2023(book)
    assert money(book.run(APR)[APR], "ana") == (0, 12000, 12000)

    book = books()
    book.settings.update(first_month="2023-11")
    book.add("contract", "2023-11-01", "ana", grade="floor")
    book.void(book.add("shift", "2023-11-06", "ana", hours=10), "2023-12-05")
    book.add("shift", "2024-04-08", "ana", hours=10)
    archive_2023(book)
    assert money(book.run(APR)[APR], "ana") == (0, 12000, 12000)


class TestPrimary:
    def test_corrections_reach_everyone_concerned(self, books: Books) -> None:
        """Instruction: "what each person has been paid for each month". Each case names its own sentence."""
        record_moved_to_another_person(books())
        override_goes_to_the_manager_of_the_time(books())
        only_contract_withdrawn(books())
        correction_two_calendar_years_back(books())
        new_version_keeps_its_place_within_a_day(books())

    def test_figures_that_build_on_other_months(self, books: Books) -> None:
        """Instruction: "what would have been due", and "the rules in `docs/`". Each case names its own sentence."""
        holiday_pay_follows_in_the_same_run(books())
        closed_month_keeps_its_normal_week(books())
        last_years_back_pay_stays_taxed(books())
        debt_that_an_old_run_dropped(books())
        leaver_whom_an_old_run_overtaxed(books())

    def test_archive_is_left_alone_when_it_can_be(self, books: Books) -> None:
        """book.md: a run asks for a year "only if" it could matter. Each case names its own sentence."""
        holiday_pay_from_archived_wages_stands(books())
        holiday_corrections_that_need_no_archive(books())
        old_terms_that_change_only_later_pay(books())
        archived_activity_that_comes_to_the_same(books())

    def test_archive_is_never_guessed_at(self, books: Books) -> None:
        """book.md: "A run never guesses at what an archived year holds". Each case names its own sentence."""
        change_that_shows_only_under_archived_settings(books)
        recent_correction_that_leads_into_the_archive(books)
        debt_outlives_the_archive(books)

    def test_mistaken_withdrawal_is_withdrawn(self, book: Book) -> None:
        """book.md: a void "Withdraws a record of any kind", and is one of the kinds.

        Instruction: pay is what was due "had the journal been right from the start", so without the mistaken void.
        """
        book.add("contract", "2024-01-01", "ana", grade="floor")
        book.void(book.add("shift", "2024-01-08", "ana", hours=8), "2024-02-05")
        book.void(book.records[-1]["id"], "2024-03-05")
        runs = book.run(MAR)
        assert lines(runs[FEB], "ana") == {(JAN, "basic"): -16000}
        assert lines(runs[MAR], "ana") == {(JAN, "basic"): 16000}

    def test_shift_corrected_to_before_the_book(self, book: Book) -> None:
        """book.md: "Nothing is paid for earlier" months, and a record can be replaced "at any time".

        The scale starts with the book, as in the example. No line needs a rate for 8 December, whose week ends in
        December too, so the correction is no reason to stop everyone's pay.
        """
        book.add("scale", "2024-01-01", grade="store", hourly=2000)
        book.add("contract", "2023-06-01", "ana", "2024-01-01", grade="store")
        shift = book.add("shift", "2024-01-08", "ana", hours=8)
        book.add("shift", "2023-12-08", "ana", "2024-02-05", hours=8, replaces=shift)
        assert lines(book.run(FEB)[FEB], "ana") == {(JAN, "basic"): -16000}

    def test_one_trip_to_the_archive(self, book: Book) -> None:
        """book.md: the office "is never sent back for more". README: `run` closes "every open month up to" its own.

        April needs 2023 and May needs 2022, so the command that closes both must name 2022.
        """
        book.settings.update(first_month="2022-12")
        book.add("scale", "2022-12-01", grade="floor", hourly=2000)
        book.add("contract", "2022-12-01", "ana", grade="floor")
        book.add("trip", "2023-06-05", "ana", LATE, km=10)
        book.add("trip", "2022-12-05", "ana", "2024-05-06", km=20)
        book.run(MAR)
        book.archive("2022", "2023")
        assert lines(book.run_fetching(MAY, "2022"), "ana") == {("2022-12", "mileage"): 600}

    def test_debt_outlives_an_edit_of_the_first_month(self, book: Book) -> None:
        """book.md: "The office edits `settings.json` between runs". pay.md: `owed` is "never written off".

        The office moves `first_month` on at New Year. The program may refuse that, but may not lose the 12,000 that
        Ana still owes after February, nor hand back the 8,000 that she has repaid.
        """
        book.settings.update(first_month="2023-11")
        book.add("contract", "2023-11-01", "ana", grade="floor")
        book.void(book.add("shift", "2023-11-06", "ana", hours=10), "2023-12-05")
        for day in ("2024-02-05", "2024-04-08"):
            book.add("shift", day, "ana", hours=10)
        book.run("2023-12")
        book.settings.update(first_month=JAN)
        result = book.call("run", MAR)
        if result.returncode == 2 and result.stderr.strip():
            return
        assert result.returncode == 0, result.stderr
        book.archive("2023")
        assert money(book.run_fetching(APR), "ana") == (0, 12000, 4000)
