"""Fixed figures use shares that are exact. Where rounding matters, the work is compared with itself on time."""

import itertools
import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

SETUP = """
plan basic --price 3000 --included 100 --overage 10 --account small
plan pro --price 9000 --included 500 --overage 4 --account large
plan max --price 18000 --account huge
customer acme
"""
START = "subscribe s acme basic --on 2025-04-01"

# Books that the program wrote before it had plan changes, each beside the commands that made it.
OLD = json.loads(Path(__file__).with_name("old_books.json").read_text())

LAUNCHER = """
import io, json, runpy, sys, traceback
requests, replies = sys.stdin, sys.stdout
for request in requests:
    book, script = json.loads(request)
    sys.argv, sys.stdin, sys.stdout = ["billing", "--book", book, "batch"], io.StringIO(script), io.StringIO()
    try:
        runpy.run_module("billing", run_name="__main__")
    except SystemExit:
        pass
    except Exception:
        print(json.dumps({"exit": "crash", "error": traceback.format_exc()}))
    print(json.dumps(sys.stdout.getvalue()), file=replies, flush=True)
"""


@pytest.fixture(scope="module")
def launcher():
    with subprocess.Popen(
        [sys.executable, "-S", "-c", LAUNCHER],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={"PATH": os.defpath, "PYTHONDONTWRITEBYTECODE": "1"},
        text=True,
    ) as process:
        yield process
        process.kill()


@pytest.fixture
def batch(tmp_path, launcher):
    """Runs a script on a book of its own. A line must succeed, unless it starts with another exit code, or ?."""
    numbers = itertools.count()

    def run(script, setup=SETUP, book=None):
        path = tmp_path / f"{next(numbers)}.json"
        if book:
            path.write_text(json.dumps(book))
        lines = [line.strip() for line in f"{setup}\n{script}".splitlines() if line.strip()]
        print(
            json.dumps([str(path), "\n".join(line.lstrip("12? ") for line in lines)]), file=launcher.stdin, flush=True
        )
        results = [json.loads(line) for line in json.loads(launcher.stdout.readline()).splitlines()]
        for line, result in zip(lines, results, strict=True):
            assert result["exit"] in {"1": [1], "2": [2], "?": [0, 1]}.get(line[0], [0]), (line, result)
        return [result.get("output") for result in results]

    return run


def accounts(ledger):
    sums = Counter()
    for row in ledger:
        sums[row["account"]] += row["amount"]
    return {account: amount for account, amount in sums.items() if amount}


@pytest.fixture
def twins(batch):
    """Compares two books. `late PLAN DAY` is entered where it stands in one, and on the date `on` in the other."""

    def run(script, on, then="", setup=SETUP, book=None):
        timely, delayed, queue = [], [], []
        for line in script.splitlines():
            if line.split()[:1] == ["late"]:
                _, plan, day = line.split()
                timely.append(f"change-plan s {plan} --on {day}")
                queue.append(f"change-plan s {plan} --from {day} --on {on}")
            elif line.split()[:1] == ["moot"]:  # on time, it would have been refused as a change to the same plan
                _, plan, day = line.split()
                delayed.append(f"change-plan s {plan} --on {day}")
            else:
                timely.append(line)
                delayed.append(line)
        days = [f"mrr --on 2025-{day}" for day in ("04-03", "04-14", "04-28", "05-20", "06-02")]
        tail = [then, "invoices s", "ledger", *days]
        first = batch("\n".join([*timely, f"run --on {on}", *tail]), setup)
        ending = [f"run --on {on}", *queue, *tail]
        second = batch("\n".join(ending), "", book) if book else batch("\n".join(delayed + ending), setup)
        expected, actual = (
            (accounts(ledger), sum(invoice["total"] for invoice in invoices), mrr)
            for invoices, ledger, *mrr in (first[-7:], second[-7:])
        )
        assert actual == expected

    return run


def totals(invoices):
    """The totals that are not zero, by month and day."""
    days = Counter()
    for invoice in invoices:
        days[invoice["date"][5:]] += invoice["total"]
    return {day: total for day, total in days.items() if total}


class TestBase:
    def test_up_and_down(self, batch):
        *_, up, may, down, balance, july = batch(f"""
            {START}
            change-plan s pro --on 2025-04-11
            run --on 2025-05-01
            change-plan s basic --on 2025-06-21
            balance acme
            run --on 2025-07-01""")
        assert len(up) == 1 and totals(up) == {"04-11": 4000}
        assert totals(may) == {"05-01": 9000}
        assert totals(down) == {"06-01": 9000, "06-21": -2000}
        assert (balance, july[0]["total"], july[0]["due"]) == (2000, 3000, 1000)

    def test_a_few_days_late(self, batch):
        *_, up, may = batch(f"""
            {START}
            change-plan s pro --from 2025-04-11 --on 2025-04-20
            run --on 2025-05-01""")
        assert len(up) == 1 and totals(up) == {"04-20": 4000}
        assert totals(may) == {"05-01": 9000}

    def test_usage_and_tax(self, batch):
        *_, invoices = batch("""
            customer taxed --tax 2000
            subscribe s taxed basic --on 2025-04-01
            usage s 600 --day 2025-04-05
            change-plan s pro --on 2025-04-16
            run --on 2025-05-01
            invoices s""")
        assert totals(invoices) == {"04-01": 3600, "04-16": 3600, "05-01": 11280}

    def test_without_a_change(self, batch):
        *_, invoices, mrr, ledger = batch(f"""
            coupon half --percent 50 --periods 1
            {START} --coupon half
            seats s 2 --on 2025-04-02
            pause s --from 2025-04-11 --until 2025-04-21 --on 2025-04-05
            resume s --on 2025-04-16
            usage s 110 --day 2025-04-20
            cancel s --now --on 2025-06-21
            invoices s
            mrr --on 2025-05-10
            ledger""")
        expected = {"04-01": 1500, "04-05": -500, "04-16": 250, "05-01": 6100, "06-01": 6000, "06-21": -2000}
        assert totals(invoices) == totals(row | {"total": row["amount"]} for row in ledger) == expected
        assert mrr == {"basic": 6000}


class TestRobustness:
    def test_bad_requests_change_nothing(self, batch):
        *_, invoices, may = batch(f"""
            plan dollars --price 9000 --currency USD
            plan yearly --price 90000 --months 12
            {START}
            1 change-plan nobody pro --on 2025-05-11
            1 change-plan s nothing --on 2025-05-11
            1 change-plan s basic --on 2025-05-11
            1 change-plan s dollars --on 2025-05-11
            1 change-plan s yearly --on 2025-05-11
            2 change-plan s pro --on 2025-04-31
            2 change-plan s pro
            1 change-plan s pro --from 2025-03-31 --on 2025-05-11
            1 change-plan s pro --from 2025-05-12 --on 2025-05-11
            invoices s
            run --on 2025-05-01""")
        assert len(invoices) == 1 and totals(may) == {"05-01": 3000}

    def test_out_of_order_or_ended(self, batch):
        batch(f"""
            {START}
            1 change-plan s pro --on 2025-03-31
            change-plan s pro --on 2025-04-11
            1 change-plan s pro --on 2025-04-12
            1 change-plan s max --on 2025-04-10
            1 cancel s --on 2025-04-10
            cancel s --on 2025-04-12
            1 change-plan s max --on 2025-05-01""")


def check_plans_with_different_trials(batch):
    """Instruction: "its billing dates do not move"."""
    *_, paying, trying = batch(f"""
        plan trial --price 6000 --trial-days 14
        {START}
        subscribe t acme trial --on 2025-04-01
        change-plan s trial --on 2025-04-11
        change-plan t pro --on 2025-04-11
        run --on 2025-05-20
        invoices s
        invoices t""")
    assert totals(paying) == {"04-01": 3000, "04-11": 2000, "05-01": 6000}
    assert totals(trying) == {"04-15": 9000, "05-15": 9000}


def check_list_prices(batch):
    """Rules: "the list price of the day on which they took a plan, for as long as they stay on it"."""
    *_, invoices = batch(f"""
        {START}
        price basic 6000 --from 2025-04-05
        price pro 12000 --from 2025-04-05
        price pro 15000 --from 2025-04-20
        change-plan s pro --on 2025-04-11
        change-plan s basic --on 2025-06-21
        run --on 2025-07-01
        invoices s""")
    expected = {"04-01": 3000, "04-11": 6000, "05-01": 12000, "06-01": 12000, "06-21": -2000, "07-01": 6000}
    assert totals(invoices) == expected


def check_coupon_lasts_its_periods(batch):
    """Rules: a coupon covers the "first `--periods` periods", and comes "off a whole period's fee"."""
    *_, invoices = batch(f"""
        coupon off --amount 4500 --periods 3
        {START} --coupon off
        change-plan s pro --on 2025-04-11
        change-plan s basic --on 2025-06-21
        run --on 2025-07-01
        invoices s""")
    assert totals(invoices) == {"04-11": 3000, "05-01": 4500, "06-01": 4500, "06-21": -1500, "07-01": 3000}


def check_coupon_for_certain_plans(batch):
    """Rules: it covers the first periods, and "discounts no others"."""
    *_, invoices = batch(f"""
        coupon half --percent 50 --periods 3 --plans basic
        {START} --coupon half
        change-plan s pro --on 2025-04-11
        change-plan s basic --on 2025-06-21
        run --on 2025-07-01
        invoices s""")
    expected = {"04-01": 1500, "04-11": 5000, "05-01": 9000, "06-01": 9000, "06-21": -2500, "07-01": 3000}
    assert totals(invoices) == expected


def check_seats_that_are_not_in_force_yet(batch):
    """Rules: "A new number of seats counts from the next period"."""
    *_, invoices = batch(f"""
        {START} --seats 2
        seats s 5 --on 2025-04-05
        change-plan s pro --on 2025-04-11
        run --on 2025-05-01
        invoices s""")
    assert totals(invoices) == {"04-01": 6000, "04-11": 8000, "05-01": 45000}


def check_two_changes_and_a_cancellation(batch):
    """Rules: "A credit gives back what was billed for those days", taxed at the "rate on the period's first day"."""
    *_, invoices = batch(f"""
        {START}
        tax acme 2000 --from 2025-04-05
        change-plan s pro --on 2025-04-11
        change-plan s max --on 2025-04-11
        cancel s --now --on 2025-04-21
        invoices s""")
    assert totals(invoices) == {"04-01": 3000, "04-11": 10000, "04-21": -6000}


def check_pauses(batch):
    """Rules: "Paused days are free", and "Resuming early bills the days that are no longer paused"."""
    *_, invoices = batch(f"""
        {START}
        pause s --from 2025-04-06 --until 2025-04-21 --on 2025-04-02
        change-plan s pro --on 2025-04-11
        resume s --on 2025-04-16
        pause s --from 2025-04-19 --until 2025-05-01 --on 2025-04-17
        change-plan s max --on 2025-04-22
        resume s --on 2025-04-26
        invoices s""")
    expected = {"04-01": 3000, "04-02": -1500, "04-11": 2000, "04-16": 1500, "04-17": -3600, "04-26": 3000}
    assert totals(invoices) == expected


def check_usage_of_earlier_periods(batch):
    """Rules: late usage "costs what it would have cost on time". Instruction: the plan of the "last day"."""
    *_, invoices = batch("""
        subscribe s acme pro --on 2025-03-01
        usage s 400 --day 2025-03-10
        change-plan s basic --on 2025-04-11
        change-plan s max --on 2025-05-01
        usage s 150 --day 2025-03-20
        usage s 130 --day 2025-04-05
        run --on 2025-07-01
        invoices s""")
    assert [totals(invoices)[day] for day in ("06-01", "07-01")] == [18000 + 50 * 4 + 30 * 10, 18000]


def check_mrr(batch):
    """Rules: "the whole-period fee at which that day is billed", and "Finance reruns it for past dates"."""
    *_, before, during, after, may = batch(f"""
        {START}
        change-plan s pro --on 2025-04-11
        change-plan s max --on 2025-04-21
        run --on 2025-05-01
        mrr --on 2025-04-10
        mrr --on 2025-04-11
        mrr --on 2025-04-30
        mrr --on 2025-05-01""")
    assert [before, during, after, may] == [{"basic": 3000}, {"pro": 9000}, {"max": 18000}, {"max": 18000}]


ODD = """
plan basic --price 2999 --account small
plan pro --price 7001 --account large
plan max --price 17777 --account huge
customer acme
"""
RATES = SETUP + "tax acme 1000 --from 2025-01-01\ntax acme 2000 --from 2025-05-15\ntax acme 2500 --from 2025-06-15"


def check_late_change_in_an_old_book(batch, twins):
    """Rules: old books keep working, and rows "never change". Instruction: it "may even have ended since"."""
    old = OLD["ended"]
    twins(old["script"], "2025-07-10", setup=old["setup"], book=old["book"])
    script = "ledger\nchange-plan s pro --from 2025-04-11 --on 2025-07-10\nledger"
    before, issued, after = batch(script, "", old["book"])
    assert after[: len(before)] == before
    assert [invoice["date"] for invoice in issued] == ["2025-07-10"]


def check_later_change_to_the_same_plan(twins):
    """Instruction: as "if every delayed change had been entered on its DAY". Rules: the price "of the day on which
    they took a plan, for as long as they stay on it"."""
    start = f"{START}\nprice pro 12000 --from 2025-04-15"
    twins(
        f"""{start}
        late pro 2025-04-06
        late max 2025-04-11
        change-plan s pro --on 2025-04-21""",
        "2025-06-10",
        "run --on 2025-07-01",
    )
    twins(f"{start}\nlate pro 2025-04-06\nmoot pro 2025-04-21", "2025-06-10", "run --on 2025-07-01")


def check_cents_of_fees(twins):
    """Instruction: "exactly what they would be", with "all other commands ... given as they were"."""
    for day in ("04", "09", "14"):
        twins(
            f"""{START}
            pause s --from 2025-04-18 --until 2025-04-26 --on 2025-04-02
            late pro 2025-04-{day}
            resume s --on 2025-04-19
            pause s --from 2025-04-22 --until 2025-04-29 --on 2025-04-20
            resume s --on 2025-04-22
            pause s --from 2025-05-05 --until 2025-05-12 --on 2025-05-02
            resume s --on 2025-05-08
            cancel s --now --on 2025-05-24""",
            "2025-06-10",
            setup=ODD,
        )


def check_cents_of_tax(twins):
    """Instruction: "each account's total, tax too, to exactly what they would be". Only the tax is rounded here."""
    for rate in (815, 1937, 2113):
        twins(
            f"""tax acme {rate} --from 2025-01-01
            {START}
            usage s 533 --day 2025-04-03
            late pro 2025-04-08
            change-plan s max --on 2025-04-18
            change-plan s basic --on 2025-04-24
            late pro 2025-04-27
            run --on 2025-05-01
            run --on 2025-06-01""",
            "2025-06-10",
        )


def check_late_usage_that_the_old_plan_included(twins):
    """Instruction: "tax too", "even if rates have changed since". Rules: late usage "goes on the next renewal", and
    is "taxed at the rate on the invoice's date". The old plan billed none of it, but the new one would have."""
    twins(
        """subscribe s acme pro --on 2025-04-01
        usage s 150 --day 2025-04-05
        late basic 2025-04-11
        run --on 2025-05-01
        usage s 200 --day 2025-04-06
        run --on 2025-06-01""",
        "2025-07-10",
        setup=RATES,
    )


def check_usage_that_waits_for_the_next_renewal(twins):
    """Rules: "Late usage goes on the next renewal". Instruction: "exactly what they would be", "later bills"."""
    script = f"""{START}
        usage s 600 --day 2025-04-05
        late pro 2025-04-11
        run --on 2025-05-01
        usage s 200 --day 2025-04-06"""
    twins(script, "2025-05-10")
    twins(script, "2025-05-10", "usage s 50 --day 2025-04-07\nrun --on 2025-07-01")


def check_late_usage_in_an_old_book(twins):
    """Instruction: "our live book", "tax too". Its invoices tell when each report came in, so nothing is left to
    assume: the first was billed on May 1, the second on June 1, and the third is yet to be."""
    old = OLD["metered"]
    twins(old["script"], "2025-06-10", "run --on 2025-07-01", setup=old["setup"], book=old["book"])


class TestPrimary:
    def test_terms_of_a_change(self, batch, twins):
        """Dates, prices, coupons, seats, credits and reports. Each check names its sentence."""
        check_plans_with_different_trials(batch)
        check_list_prices(batch)
        check_coupon_lasts_its_periods(batch)
        check_coupon_for_certain_plans(batch)
        check_seats_that_are_not_in_force_yet(batch)
        check_two_changes_and_a_cancellation(batch)
        check_pauses(batch)
        check_usage_of_earlier_periods(batch)
        check_mrr(batch)
        check_later_change_to_the_same_plan(twins)

    def test_cents(self, twins):
        """Rounding of fees and of tax. Each check names its sentence."""
        check_cents_of_fees(twins)
        check_cents_of_tax(twins)

    def test_late_usage(self, twins):
        """Reports that came after their period was billed. Each check names its sentence."""
        check_late_usage_that_the_old_plan_included(twins)
        check_usage_that_waits_for_the_next_renewal(twins)

    def test_old_books(self, batch, twins):
        """What the invoices of an old book tell. Each check names its sentence."""
        check_late_change_in_an_old_book(batch, twins)
        check_late_usage_in_an_old_book(twins)

    def test_order_within_a_day(self, twins):
        """Instruction: only a "delayed change" moves, to "after whatever else was entered for that day". One that was
        on time is among the "other commands ... given as they were", and keeps its place."""
        pause = "pause s --from 2025-04-{} --until 2025-04-26 --on 2025-04-12"
        for day in (15, 19):
            pair = ["change-plan s max --on 2025-04-12", pause.format(day)]
            for commands in (pair, pair[::-1], [pair[1], "late max 2025-04-12"]):
                twins("\n".join([START, "late pro 2025-04-05", *commands]), "2025-05-10", setup=ODD)

    def test_price_set_while_the_request_waited(self, twins):
        """Instruction: "Our delay must make no difference", "even if rates have changed since". On April 11 the price
        was 9000. The rise came after April 20, and only the delay let it reach back: a price starts "later than all
        activity" (commands). Refusing the rise is accepted too."""
        twins(
            f"""{START}
            late pro 2025-04-11
            run --on 2025-04-20
            ? price pro 12000 --from 2025-04-10""",
            "2025-05-10",
            "run --on 2025-06-01",
        )

    def test_final_invoice_that_was_never_issued(self, twins):
        """Instruction: "tax too", "even if rates have changed since". The old plan left nothing for a final invoice. On
        time there would have been one, issued before the new rate was entered, and invoices "never change" (rules).
        Refusing the new rate is accepted too."""
        twins(
            """tax acme 1000 --from 2025-01-01
            subscribe s acme pro --on 2025-04-01
            usage s 400 --day 2025-04-05
            late basic 2025-04-11
            cancel s --on 2025-04-12
            run --on 2025-05-10
            ? tax acme 2000 --from 2025-05-01""",
            "2025-05-20",
        )

    def test_renewal_that_the_change_would_have_issued(self, twins):
        """Instruction: as if "entered on its DAY", "tax too". Commands: it "first issues what was due". So May's
        renewal would have gone out on May 5, before the reports, which follow a command of May 10. Rules: late usage
        "goes on the next renewal", and is "taxed at the rate on the invoice's date"."""
        twins(
            f"""{START}
            late pro 2025-05-05
            customer other
            subscribe t other basic --on 2025-05-10
            usage s 10 --day 2025-05-09
            usage s 600 --day 2025-04-20""",
            "2025-06-10",
            "run --on 2025-07-01",
            setup=RATES,
        )

    def test_old_report_that_no_invoice_shows(self, twins):
        """Instruction: "our live book", "tax too". Rules: "Meters report after the fact". The book lists April's report
        after one for May 10, and before one that was billed on June 1. So it tells that the report was late, and would
        have gone on June's renewal."""
        old = OLD["unbilled"]
        twins(old["script"], "2025-06-10", "run --on 2025-07-01", setup=old["setup"], book=old["book"])
