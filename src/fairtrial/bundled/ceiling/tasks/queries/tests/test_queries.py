"""Drives tally over a pipe, with SQLite as the model. Quotations are from docs/summaries.md unless marked."""

import json
import os
import sqlite3
import subprocess
import sys
import threading
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import pytest

TABLE = "CREATE TABLE t (day date NOT NULL, shop text, qty int, buyer text)"
ROWS = """('2024-01-01','a',1,'x'), ('2024-01-16','a',4,'y'), ('2024-01-31','b',4,'x'), ('2024-02-01','b',12,'z'),
('2024-02-01','a',0,'x'), ('2024-02-29','c',-3,NULL), ('2024-02-10','c',NULL,'y'), ('2024-04-02',NULL,7,'x'),
('2024-04-30','d',NULL,'w')"""
YEAR = ", ".join(f"('2024-{n % 12 + 1:02}-{n * 5 % 27 + 1:02}','s{n % 20}',{n % 11},'x')" for n in range(60))
YEAR += ", ('2024-12-28','s1',20,'x')"
REGIONS = {"a": "north", "b": "north", "c": "south"}


class Desk:
    def __init__(self, tmp: Path) -> None:
        self.store, self.tape = tmp / "store", tmp / "tape"
        self.tape.mkdir()
        self.maps: dict[str, dict[str, Any]] = {}
        self.db = sqlite3.connect(":memory:")
        self.db.execute(TABLE)
        self.db.create_function("week", 1, lambda d: str((x := date.fromisoformat(d)) - timedelta(x.weekday())))
        self.db.create_function("month", 1, lambda d: d[:8] + "01")
        self.db.create_function("quarter", 1, lambda d: f"{d[:4]}-{(int(d[5:7]) - 1) // 3 * 3 + 1:02}-01")
        self.db.create_function("year", 1, lambda d: d[:5] + "01-01")
        self.db.create_function("bucket", 2, lambda v, n: None if v is None else v // n * n)
        self.process = subprocess.Popen(
            [sys.executable, "-S", "-m", "tally", str(self.store)],
            env={"PATH": os.defpath},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            bufsize=1,
        )

    def send(self, text: str) -> Any:
        assert self.process.stdin and self.process.stdout
        self.process.stdin.write(text.replace("\n", " ") + "\n")
        return json.loads(self.process.stdout.readline())

    def do(self, *texts: str) -> None:
        for text in texts:
            assert self.send(text) == {"ok": True}, text
            if text.startswith(("INSERT", "DELETE")):
                self.db.execute(text)

    def add(self, rows: str) -> None:
        self.do("INSERT INTO t VALUES " + rows)

    def lookup(self, name: str, **entries: str) -> None:
        self.do(f"SET LOOKUP {name} " + ", ".join(map(repr, entries.items())))
        self.maps.setdefault(name, {}).update(entries)
        self.db.create_function(name, 1, self.maps[name].get)

    def start(self, rows: str = ROWS) -> None:
        self.do(TABLE)
        self.add(rows)
        self.lookup("region", **REGIONS)

    def restart(self, rows: str = ROWS) -> None:
        self.do("DROP SUMMARY s", "DELETE FROM t")
        self.add(rows)

    def archive(self) -> None:
        for file in list((self.store / "rows").iterdir()):
            file.rename(self.tape / file.name)

    def restore(self) -> None:
        for file in list(self.tape.iterdir()):
            file.rename(self.store / "rows" / file.name)

    def summary(self, query: str) -> None:
        """Makes this the only summary."""
        self.send("DROP SUMMARY s")
        self.do("CREATE SUMMARY s AS SELECT " + query)

    def right(self, *queries: str) -> None:
        for query in queries:
            order = " ORDER BY " + query.partition("GROUP BY")[2] if "GROUP BY" in query else ""
            expected = [pytest.approx(list(row)) for row in self.db.execute("SELECT " + query + order)]
            reply = self.send("SELECT " + query)
            assert reply.get("rows") == expected, (query, reply)

    def fast(self, *queries: str) -> None:
        """Right, with every row on tape."""
        self.archive()
        self.right(*queries)
        self.restore()


@pytest.fixture
def desk(tmp_path: Path) -> Iterator[Desk]:
    made = Desk(tmp_path)
    guard = threading.Timer(60, made.process.kill)
    guard.start()
    yield made
    guard.cancel()
    made.process.kill()
    made.process.communicate()


class TestBase:
    def test_the_reported_cases_and_what_worked(self, desk: Desk) -> None:
        desk.start()
        desk.summary("sum(qty) FROM t GROUP BY week(day)")
        desk.right("month(day), sum(qty) FROM t GROUP BY month(day)", "avg(qty), count(DISTINCT shop) FROM t")
        desk.summary("sum(qty), avg(qty), max(day) FROM t WHERE qty > 0 GROUP BY month(day), shop")
        desk.add("('2024-01-02','a',9,'x')")
        desk.do("DELETE FROM t WHERE qty = 12", "REFRESH")
        desk.fast("shop, sum(qty), avg(qty), max(day) FROM t WHERE qty >= 1 GROUP BY shop")
        assert desk.send("SELECT sum(qty) FROM t WHERE qty > 0")["source"] == "s"
        assert desk.send("SELECT sum(qty) FROM t")["source"] == "rows"

        # 'A group takes a fixed number of values, however many rows it has'.
        desk.restart(", ".join(f"('2024-01-01','a',{n},'{hex(7**40 * n)}')" for n in range(300)))
        desk.summary("count(DISTINCT buyer) FROM t GROUP BY shop")
        desk.archive()
        assert sum(file.stat().st_size for file in desk.store.rglob("*") if file.is_file()) < 4000


class TestRobustness:
    def test_refusals_change_nothing(self, desk: Desk) -> None:
        desk.start()
        desk.summary("sum(qty) FROM t GROUP BY shop")
        for text in (
            "SELECT",
            "SELECT sum(shop) FROM t",
            "SELECT count(*) FROM t WHERE day < '2024-02-30'",
            "DROP SUMMARY s s",
            "INSERT INTO t VALUES ('2024-01-01','a',1,'x'), (NULL,'a',1,'x')",
        ):
            assert desk.send(text).get("error") == "invalid", text
        desk.archive()
        for text in ("SELECT sum(qty) FROM t GROUP BY buyer", "DELETE FROM t WHERE qty = 4"):
            assert desk.send(text).get("error") == "archived", text
        desk.do("REFRESH")
        desk.right("shop, sum(qty) FROM t GROUP BY shop")


class TestPrimary:
    def test_conditions_and_keys_by_meaning(self, desk: Desk) -> None:
        """'Meaning counts, not spelling', with 'the table's declaration' and the language's NULLs and years."""
        desk.start()
        desk.summary("sum(qty) FROM t WHERE qty > 0 OR qty < 0 GROUP BY month(day), bucket(qty, 5)")
        desk.fast(
            "sum(qty) FROM t WHERE NOT (qty = 0 OR day > '2024-02-29') AND day <= '9999-12-31'",
            "sum(qty) FROM t WHERE qty IN (1, 2, 3, 4) AND (day IS NOT NULL OR buyer = 'x')",
            "sum(qty), count(*) FROM t WHERE buyer NOT IN ('x', NULL)",
        )
        desk.right("count(*) FROM t WHERE qty != 0 OR qty IS NULL", "sum(qty) FROM t WHERE qty BETWEEN 1 AND 3")
        desk.summary("sum(qty) FROM t WHERE day >= '2024-01-15' GROUP BY week(day), month(day)")
        desk.fast("sum(qty) FROM t WHERE day BETWEEN '2024-01-22' AND '2024-01-31'")
        desk.right("sum(qty) FROM t", "sum(qty) FROM t WHERE day > '2024-02-01'")

        # 'What one summary holds at that moment': no stored week straddles a month, until one does.
        desk.restart("('2024-01-09','a',1,'x'), ('2024-02-14','c',2,'x'), ('2024-02-15','c',4,'y')")
        desk.summary("sum(qty) FROM t WHERE buyer IN ('x', 'y') GROUP BY week(day), region(shop)")
        monthly = "month(day), sum(qty) FROM t WHERE buyer IN ('y', 'x') GROUP BY month(day)"
        desk.fast(monthly, "shop, sum(qty) FROM t WHERE buyer IN ('x', 'y') AND day > '2024-01-24' GROUP BY shop")
        desk.add("('2024-02-01','b',8,'x')")
        desk.right(monthly)

    def test_figures_of_whole_groups(self, desk: Desk) -> None:
        """'A group's figures are evidence as much as its keys', but a min or a max says nothing of NULLs."""
        desk.start()
        desk.summary("min(day), max(day), min(qty), max(qty), sum(qty) FROM t GROUP BY shop")
        desk.fast("sum(qty) FROM t WHERE day < '2024-03-15'", "count(*) FROM t WHERE qty > 12")
        desk.fast("quarter(day), count(*) FROM t GROUP BY quarter(day)")
        desk.right("count(*) FROM t WHERE qty >= -3", "count(*) FROM t WHERE day < '2024-02-01'")
        desk.summary("max(day) FILTER (WHERE buyer = 'x') FROM t GROUP BY shop")
        desk.fast("count(*) FROM t WHERE buyer = 'x' AND day > '2024-04-02'")
        desk.right("count(*) FROM t WHERE day > '2024-04-02'")

        # 'A group's figures are evidence': a count of none of its rows, or of all, is a fact about each.
        desk.restart(ROWS.replace("'c',NULL", "'c',5"))
        desk.summary("avg(qty), count(*) FILTER (WHERE day >= '2024-02-05') FROM t GROUP BY shop")
        desk.fast("shop, count(*) FROM t WHERE qty IS NOT NULL GROUP BY shop")
        desk.fast("sum(qty) FROM t WHERE day < '2024-02-05'", "max(qty) FROM t WHERE shop = 'd'")
        desk.add("('2024-03-01','a',NULL,'x')")
        desk.right("count(*) FROM t WHERE qty IS NULL", "sum(qty) FROM t WHERE day < '2024-02-05'")

        # 'Only one possible answer': from keys, sizes and figures that count the same rows.
        desk.restart()
        desk.summary("count(*) FILTER (WHERE buyer IS NOT NULL) FROM t GROUP BY qty")
        desk.fast("sum(qty), avg(qty), min(qty), count(DISTINCT qty), count(day), count(buyer) FROM t")
        desk.fast("sum(qty) FILTER (WHERE buyer != 'x' OR buyer = 'x'), max(qty) FILTER (WHERE qty < 7) FROM t")
        desk.summary("avg(qty) FILTER (WHERE shop = 'a' OR buyer = 'x') FROM t GROUP BY shop")
        desk.fast("sum(qty), count(qty) FROM t WHERE shop = 'a'")
        desk.fast("shop, sum(qty) FILTER (WHERE buyer = 'x') FROM t WHERE shop != 'a' GROUP BY shop")
        desk.right("sum(qty) FROM t WHERE shop = 'b'")

        # Distinct counts add up if no value can be in two groups, whether keys or figures show it.
        desk.restart()
        desk.summary("count(DISTINCT day), count(DISTINCT shop) FROM t GROUP BY month(day), region(shop)")
        desk.fast("region(shop), count(DISTINCT day) FROM t GROUP BY region(shop)")
        desk.fast("count(DISTINCT shop) FROM t WHERE month(day) = '2024-02-01'")
        desk.right("count(DISTINCT shop) FROM t")
        desk.summary("count(DISTINCT day), min(day), max(day) FROM t GROUP BY shop")
        desk.fast("count(DISTINCT day) FROM t WHERE shop != 'b'")
        desk.right("count(DISTINCT day) FROM t")

    def test_inserts_and_outdated_lookups(self, desk: Desk) -> None:
        """'Each figure of each group stays known, unless its new value depends on the old rows'."""
        desk.start(ROWS + ", ('2024-05-01','e',1,NULL)")
        desk.summary("count(DISTINCT buyer), sum(qty) FROM t GROUP BY shop")
        desk.archive()
        desk.add("('2024-05-02','a',1,'x'), ('2024-05-02','b',2,NULL), ('2024-05-02','e',3,'x')")
        desk.add("('2024-05-03','a',5,'q'), ('2024-05-03','f',6,'x')")
        desk.fast("sum(qty) FROM t", "shop, count(DISTINCT buyer) FROM t WHERE shop != 'a' GROUP BY shop")
        desk.right(everything := "shop, count(DISTINCT buyer) FROM t GROUP BY shop")
        desk.do("REFRESH")
        desk.fast(everything)

        # 'Stays known, unless its new value depends on the old rows': a day after a group's last one is new.
        desk.restart()
        desk.summary("count(DISTINCT day), max(day) FROM t GROUP BY shop")
        desk.archive()
        desk.add("('2024-05-02','a',1,'x'), ('2024-05-02','a',1,'y'), ('2024-05-03','b',2,'x')")
        desk.fast(days := "shop, count(DISTINCT day) FROM t GROUP BY shop")
        desk.add("('2024-01-16','a',1,'x'), ('2024-02-15','c',1,'x')")
        desk.right(days)

        # 'A summary goes on using the lookups that it was last built with', so its groups keep a known meaning.
        desk.restart()
        desk.summary("sum(qty) FROM t GROUP BY region(shop)")
        regional = "region(shop), sum(qty) FROM t GROUP BY region(shop)"
        desk.lookup("region", c="north")
        desk.fast(regional)
        desk.lookup("region", b="east", d="west")
        desk.add("('2024-05-01','b',20,'x'), ('2024-05-01','c',40,'x')")
        desk.fast("sum(qty) FROM t WHERE region(shop) IN ('north', 'east')", "sum(qty) FROM t WHERE shop = 'c'")
        desk.right(regional)
        desk.summary("sum(qty) FILTER (WHERE region(shop) = 'north'), count(qty) FROM t GROUP BY shop")
        desk.lookup("region", a="south", b="north")
        desk.add("('2024-05-01','a',80,'x')")
        desk.fast("sum(qty) FROM t WHERE shop = 'a'", "count(qty) FROM t")
        desk.right(northern := "sum(qty) FILTER (WHERE region(shop) = 'north') FROM t")
        desk.do("REFRESH")
        desk.fast(northern)

    def test_upkeep_in_old_and_new_stores(self, desk: Desk) -> None:
        """Instruction: 'whatever has happened to a store', and old stores are 'right from the moment' of upgrade."""
        (desk.store / "rows").mkdir(parents=True)
        (desk.store / "rows/2.json").write_text('[{"day": "2024-01-01", "shop": "a", "qty": null, "buyer": "x"}]')
        (desk.store / "catalog.json").write_text(OLD_CATALOG)
        desk.db.execute("INSERT INTO t VALUES ('2024-01-01','a',NULL,'x')")
        desk.right(by_shop := "shop, sum(qty) FROM t GROUP BY shop")
        desk.add("('2024-01-02','',1,'x'), ('2024-01-02',NULL,2,'x'), ('2024-01-02','b',4,'x')")
        desk.lookup("region", **REGIONS)
        desk.do("CREATE SUMMARY r AS SELECT count(qty) FROM t GROUP BY region(shop)")
        desk.archive()
        assert desk.send("REFRESH").get("error") == "archived"
        desk.restore()
        desk.right(by_shop)
        desk.do("REFRESH")
        desk.fast(by_shop)
        desk.lookup("region", b="south")
        desk.add("('2024-01-03','b',NULL,'x')")
        desk.lookup("region", b="north")
        desk.fast("region(shop), count(*), count(qty) FROM t GROUP BY region(shop)")
        desk.do("DELETE FROM t WHERE qty = 4")
        desk.fast(by_shop)

    def test_insert_into_a_summary_with_many_figures(self, desk: Desk) -> None:
        """'Stays known, unless its new value depends on the old rows': a group's last day is no new day."""
        desk.start(YEAR)
        months = ", ".join(f"count(*) FILTER (WHERE month(day) = '2024-{n:02}-01')" for n in range(1, 13))
        days, lasts = (
            ", ".join(f"{figure} FILTER (WHERE qty > {n})" for n in (0, 2, 4, 6))
            for figure in ("count(DISTINCT day)", "max(day)")
        )
        for asked, others in ((days, lasts), ("count(DISTINCT day)", "max(day), " + months)):
            desk.summary(f"{asked}, {others} FROM t")
            desk.archive()
            desk.add("('2024-12-28','s1',20,'x')")
            desk.fast(asked + " FROM t")

    def test_many_filtered_counts_show_which_values_occur(self, desk: Desk) -> None:
        """'A group's figures are evidence': with a count for each shop, it is plain which shops have rows."""
        desk.start(YEAR)
        shops = [f"'s{n}'" for n in range(21)]
        desk.summary(", ".join(f"count(*) FILTER (WHERE shop = {shop})" for shop in shops) + " FROM t")
        desk.fast(f"count(DISTINCT shop) FILTER (WHERE shop IN ({', '.join(shops)})) FROM t")

    def test_uncovered_rows_that_no_figure_counts(self, desk: Desk) -> None:
        """'Leaves only one possible answer': rows that the summary omits matter only if they could change it."""
        desk.start()
        desk.summary("sum(qty) FROM t WHERE buyer = 'x'")
        desk.fast("sum(qty) FILTER (WHERE buyer = 'x') FROM t")
        desk.summary("avg(qty) FROM t WHERE qty IS NOT NULL GROUP BY shop")
        desk.fast("avg(qty), count(qty) FROM t", "shop, sum(qty) FROM t WHERE shop IN ('a', 'b') GROUP BY shop")
        desk.right("count(*) FROM t", "shop, sum(qty) FROM t WHERE shop IN ('a', 'd') GROUP BY shop")

    def test_an_extreme_that_nothing_can_beat(self, desk: Desk) -> None:
        """'Leaves only one possible answer': a known row has the value, and no doubtful row can go beyond it."""
        desk.start()
        desk.summary("min(day), max(day), max(qty) FROM t GROUP BY shop")
        desk.fast("max(qty) FROM t WHERE qty > 2", "max(qty) FROM t WHERE day < '2024-02-15'")
        desk.right("max(qty) FROM t WHERE day < '2024-02-01'", "max(qty) FROM t WHERE qty < 12")
        desk.summary("min(day), max(day) FROM t WHERE day >= '2024-02-01'")
        desk.fast("max(day) FROM t")
        desk.right("min(day) FROM t")

    def test_filtered_figures_divide_a_group(self, desk: Desk) -> None:
        """'Meaning counts, not spelling': a stored FILTER gives a query's WHERE, or one of its lines."""
        desk.start()
        desk.summary("sum(qty) FILTER (WHERE buyer = 'x'), sum(qty) FILTER (WHERE buyer = 'y') FROM t GROUP BY shop")
        desk.fast("sum(qty) FROM t WHERE buyer = 'x'")
        desk.fast("buyer, sum(qty) FROM t WHERE buyer IN ('x', 'y') GROUP BY buyer")
        desk.right("shop, sum(qty) FROM t WHERE buyer = 'y' GROUP BY shop")

    def test_lines_that_are_certain_to_exist(self, desk: Desk) -> None:
        """'Leaves only one possible answer': every line that a row could make is known to have a row."""
        desk.start()
        desk.summary("count(*) FROM t GROUP BY week(day)")
        desk.fast("month(day) FROM t WHERE day < '2024-02-20' GROUP BY month(day)")
        desk.right("month(day) FROM t GROUP BY month(day)")
        desk.summary("min(day), max(day) FROM t")
        desk.fast("quarter(day) FROM t GROUP BY quarter(day)")
        desk.summary("count(DISTINCT shop) FROM t GROUP BY region(shop)")
        desk.fast("shop FROM t WHERE region(shop) = 'north' GROUP BY shop")

    def test_doubtful_rows_that_bring_no_new_value(self, desk: Desk) -> None:
        """'Leaves only one possible answer': a distinct count is the same whether or not a known value recurs."""
        desk.start()
        desk.summary("count(*) FROM t GROUP BY shop, week(day)")
        desk.fast("count(DISTINCT shop) FROM t WHERE day >= '2024-01-17'")
        desk.right("count(DISTINCT shop) FROM t WHERE day >= '2024-02-01'")
        desk.summary("min(qty), max(qty) FROM t GROUP BY shop")
        desk.fast("count(DISTINCT qty) FROM t WHERE qty IN (0, 7, 12)")
        desk.right("count(DISTINCT qty) FROM t WHERE qty IN (0, 1, 2)")

    def test_sums_and_averages_of_an_unknown_number_of_rows(self, desk: Desk) -> None:
        """'Leaves only one possible answer': zeros add nothing to a sum, and equal values have one average."""
        desk.start()
        desk.summary("sum(qty), max(qty) FROM t WHERE qty != 0 GROUP BY shop")
        desk.fast("sum(qty) FROM t", "avg(qty) FROM t WHERE qty >= 12")
        desk.right("avg(qty) FROM t", "sum(qty) FROM t WHERE qty = 0", "sum(qty) FROM t WHERE shop = 'd'")


# As the starting tree writes it, after a DELETE of the only row with a qty.
OLD_CATALOG = """{"serial": 2, "tables": {"t": {"types": {"day": "date", "shop": "text", "qty": "int", "buyer": "text"},
"required": ["day"], "batches": ["2.json"]}}, "lookups": {}, "summaries": {"s": {"text":
"CREATE SUMMARY s AS SELECT sum(qty) FROM t GROUP BY shop", "table": "t", "groups": {"a": {"key": ["a"], "size": 1,
"states": [0]}}, "stale": false, "lookups": {}}}}"""
