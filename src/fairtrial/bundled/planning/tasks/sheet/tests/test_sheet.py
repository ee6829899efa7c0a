"""Tests run scripts through `python -m sheet`. In a script, `;` ends a command; in output, `|` stands for a tab."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

# Saved by the starting program: fill A2:A4 5; set B2 =ONCE(A2); snapshot s A2:A3; rule cap A2:A4 =A2<9;
# rule cap A2:A4 =A2<99; set A2 7
OLD_BOOK = """{"tables": {"sheets": {"1": ["Main"]}, "fills": {"1": [["A2:A4", "5"]]},
"cells": {"1!B2": "=ONCE(A2)", "1!A2": "7"}, "memo": {"1!B2=ONCE(A2)": 5.0},
"snapshots": {"s": ["1", "A2:A3", ["5", "5"]]}, "rules": {"cap": ["1", "A2:A4", "=A2<99"]}},
"history": [[["fills", "1", null]], [["cells", "1!B2", null], ["memo", "1!B2=ONCE(A2)", null]],
[["snapshots", "s", null]], [["rules", "cap", null]], [["rules", "cap", ["1", "A2:A4", "=A2<9"]]],
[["cells", "1!A2", null]]]}"""


@pytest.fixture
def book(tmp_path):
    return tmp_path / "book.json"


# Forks a fresh process for each run, which saves starting Python each time.
LAUNCHER = """
import atexit, bisect, gc, collections.abc, contextlib, pkgutil, importlib.util, operator
import functools, json, math, os, pathlib, re, runpy, signal, sys, typing
gc.freeze()
while line := sys.stdin.readline():
    book, stem = json.loads(line)
    if not os.fork():
        signal.alarm(60)
        for fd, mode in enumerate("rww"):
            with open(f"{stem}.{fd}", mode) as file:
                os.dup2(file.fileno(), fd)
        sys.argv = ["sheet", book]
        status = 0
        try:
            runpy.run_module("sheet", run_name="__main__", alter_sys=True)
        except SystemExit as stop:
            status = stop.code or 0
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""
STATE = {}


@pytest.fixture(scope="module", autouse=True)
def launcher(tmp_path_factory):
    folder = tmp_path_factory.mktemp("launcher")
    command, env = [sys.executable, "-S", "-c", LAUNCHER], {"PATH": os.defpath}
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        STATE.update(process=process, stem=folder / "stream")
        yield


def run(book, script, refused=0):
    process, stem = STATE["process"], STATE["stem"]
    Path(f"{stem}.0").write_text(script.replace(";", "\n"))
    print(json.dumps([str(book), str(stem)]), file=process.stdin, flush=True)
    status = int(process.stdout.readline())
    out, err = (Path(f"{stem}.{fd}").read_text() for fd in (1, 2))
    assert "Traceback" not in err, err
    errors = sum(line.startswith("error:") for line in err.splitlines())
    assert (status, errors) == (min(refused, 1), refused), err
    return out.replace("\t", "|").splitlines()


class TestBase:
    def test_what_worked_before(self, book):
        book.write_text(OLD_BOOK)
        script = "get A2:B2; set A3 100; restore s; fill C2:C3 =SUM(A$2:A2); show C3; set D1 {C3} in all; get D1"
        assert run(book, script, 1) == ["7|5", "=SUM(A$2:A3)", "10 in all"]

    def test_insert_and_delete(self, book):
        run(book, "set A1 1; set A2 2; set A3 4; set B1 =SUM(A1:A3); set C1 =$A$3; set D1 =A2; insert-rows 2 2")
        out = run(book, "get A1:A5; set A2 8; get B1:D1; delete-rows 4; get B1:D1; undo; get B1:D1")
        assert out == ["1", "", "", "2", "4", "15|4|2", "13|4|#REF!", "15|4|2"]

    def test_references_across_sheets(self, book):
        script = """add-sheet Q1; set Q1!A3 100; set A3 7; name Q1!rate =A3; set B1 =log10( q1!a$3 )*1E3&"A3"&A3
            rename-sheet Q1 Spring; set C1 =rate; set D1 =SUM(Spring!A4 : A2); insert-rows spring!2; show B1; get B1:D1
            delete-rows Q1!3; get B1:D1"""
        assert run(book, script) == ['=log10( q1!a$4 )*1E3&"A3"&A3', "2000A37|100|100", "2000A37|100|100"]


class TestRobustness:
    def test_bad_arguments(self, book):
        bad = ["", "0", "-1", "x", "1.5", "1 0", "1 -2", "1 x", "10000", "9999 2", "Nowhere!1"]
        script = ";".join(f"{verb}-rows {args}" for verb in ("insert", "delete") for args in bad)
        assert run(book, f"set A1 1; insert-rows 1; {script}; get A2; undo; get A1", 2 * len(bad)) == ["1", "1"]

    def test_content_is_not_pushed_off(self, book):
        assert run(book, "set A1 1; set B9998 2; insert-rows 1; insert-rows 1; get A2; get B9999", 1) == ["1", "2"]


def filled_formulas_move_like_typed_ones(book):
    """commands.md: a filled cell holds its formula "just as if it had been typed there"."""
    patterns = ["=SUM({s}A$4:A{0})", "={s}A{2}-{s}A{0}", "=SUM({s}A{0}:A{2})", "=SUM({s}A{0}:A$7)+{s}A$12"]
    script = ["add-sheet Report", *(f"set A{row} {2**row}" for row in range(1, 14))]
    for home, source in ("Main", ""), ("Report", "Main!"):
        for filled, typed, pattern in zip("BCDE", "FGHI", patterns, strict=False):
            script.append(f"fill {home}!{filled}3:{filled}10 " + pattern.format(3, 4, 5, s=source))
            script += [f"set {home}!{typed}{r} " + pattern.format(r, r + 1, r + 2, s=source) for r in range(3, 11)]
    edits = ["insert-rows 6 2; set A6 0.5", "delete-rows 3 2", "insert-rows Report!5", "delete-rows 7"]
    out = run(book, ";".join(script + [f"{edit}; get B1:I13; get Report!B1:I13" for edit in edits]))
    rows = [line.split("|") for line in out]
    assert len(rows) == 104 and rows[7][4] == "112.5"
    assert [row[:4] for row in rows] == [row[4:] for row in rows]


def books_stay_small(book):
    """README: "a fill, format, lock or rule takes about as much room for thousands of rows as for twenty"."""
    script = """fill B2:B{0} =A2+A1; rule up A2:A{0} =A2>A1; set A{0} 3; insert-rows 9; delete-rows 5
        get B8; show B{0}; set A{1} 4; check"""
    sizes = []
    for last in 20, 120:
        path = book.with_name(f"{last}.json")
        assert run(path, script.format(last, last - 1)) == ["", f"=A{last}+A{last - 1}", f"Main!A{last} up"]
        sizes.append(path.stat().st_size)
    assert sizes[1] < 2 * sizes[0]


def rules_compare_the_same_cells(book):
    """Instruction: "whatever was about a cell must still be about that cell". commands.md: `unrule`, `rule`."""
    script = """add-sheet Caps; fill Caps!A2:A6 10; set Caps!A5 50; rule cap B2:B6 =B2<=Caps!A2
        fill B2:B6 20; insert-rows Caps!4; delete-rows 2; insert-rows 3; set B3 999; check
        rule cap B2 =B2<0; check; undo; unrule cap; check"""
    assert run(book, script) == ["Main!B2 cap", "Main!B4 cap", "Main!B6 cap", "Main!B2 cap"]


def a_rule_keeps_its_whole_scope(book):
    """commands.md: "`SCOPE` stands for the rule's range". Instruction: the book "must go on working as it did"."""
    script = """rule unique A2:A7 =COUNTIF(scope, A2)=1; rule tight B2:B7 =SUM(SCOPE)<10; set A2 x; set B2 6
        insert-rows 4; insert-rows 7; delete-rows 1; set A8 x; set B8 6; get A8:B8; fill A8 x; fill B3 50; fill B5 6
        check"""
    assert run(book, script, 2) == ["|", "Main!A1 unique", "Main!B1 tight", "Main!B5 tight", "Main!A8 unique"]


def formulas_in_text(book):
    """contents.md: "A formula in braces gives way to its result". commands.md: other content is repeated as is."""
    script = """set A4 5; set A5 6; set B1 A4 is {A4} {{A4}} {{{SUM(A4:A5)}}}; set C1 '{A4}; fill D2:D6 of {A5}
        insert-rows 3; get B1:C1; get D2:D7; delete-rows 5; get B1; get D6"""
    expected = ["A4 is 5 {A4} {11}|{A4}", "of 6", "", "of 6", "of 6", "of 6", "of 6", "#REF!", "of 6"]
    assert run(book, script) == expected


def once_keeps_its_value(book):
    """contents.md: `ONCE` is "kept until the cell is entered again". A cell that moves "is still the same cell"."""
    run(
        book,
        """add-sheet Log; set A9 1; set B2 =ONCE($A$9); set A9 2; set B3 =ONCE($A$9); set A9 3
        set B4 =ONCE(ROW()); set Log!A1 =ONCE(Main!A9); set A9 4; insert-rows 2""",
    )
    out = run(book, "get B3:B5; get Log!A1; delete-rows 10; get B3:B5; get Log!A1; undo; undo; get B2:B4")
    assert out == ["1", "2", "4", "3"] * 2 + ["1", "2", "4"]


def snapshots_follow_their_cells(book):
    """commands.md: `restore` enters them "in the cells that they came from, and touches no others"."""
    script = """add-sheet Sums; set A2 1; set A3 2; set A5 =A2+A9; set A6 end; set A9 30; set Sums!A1 =Main!A9
        snapshot plan A2:A6; snapshot sums Sums!A1; fill A2:A6 0; clear Sums!A1; delete-rows 3; insert-rows 4 2
        set A4 new; restore plan; restore sums; get A2:A7; get Sums!A1"""
    assert run(book, script) == ["1", "", "new", "", "31", "end", "30"]


def locked_cells_move_but_are_not_removed(book):
    """commands.md: "While a cell is locked, only `undo` can overwrite or remove it". New rows are untouched."""
    script = """set A1 1; set A9 7; set B2 =A9; lock B2:B6; unlock B4; delete-rows 1 2; get A1; delete-rows 4
        insert-rows 3; set B3 free; set B4 no; delete-rows 5; get B2:B4; delete-rows 3; show B2"""
    assert run(book, script, 3) == ["1", "7", "free", "", "=A8"]


def the_bottom_of_the_sheet(book):
    """Instruction: rows drop off "as if they had been deleted. Refuse it if a cell in them is not empty"."""
    script = """fill A9995:A9999 1; set B1 =SUM(A9990:A9999); set C1 =A9999; insert-rows 2; get B1:C1
        clear A9998:A9999; snapshot s D9999; restore s; insert-rows 2 2; get B1:C1; get A9996:A9997"""
    assert run(book, script, 1) == ["5|1", "3|#REF!", "", "1"]


def old_books_and_their_history(book):
    """README: "Books saved by earlier releases always open, undo history included"."""
    book.write_text(OLD_BOOK)
    run(book, "insert-rows 3; insert-rows 1")
    script = """get A3:A6; undo; undo; undo; undo; insert-rows 3; fill A2:A5 50; check; restore s; get A2:A5"""
    broken = ["Main!A2 cap", "Main!A4 cap", "Main!A5 cap"]
    assert run(book, script) == ["7", "", "5", "5", *broken, "5", "50", "5", "50"]


def overlapping_layers_keep_their_order(book):
    """commands.md: "the later one wins". Instruction: nothing set on the cells around new rows applies to them."""
    script = """fill A1:A6 1; fill A2:A5 2; clear A4; format A1:A6 money; format A3:A5 percent; insert-rows 3
        insert-rows 6; delete-rows 2; get A2; set A2 3; set A5 4; get A1:A7"""
    assert run(book, script) == ["", "1.00", "3", "200%", "", "4", "200%", "1.00"]


def each(folder, *cases):
    for case in cases:
        case(folder / f"{case.__name__}.json")


def costs_little(book, tables, edits, view, probe, expected):
    """On a book in the starting program's format, edits that make no content longer and remove next to none."""
    book.write_text(json.dumps({"tables": {"sheets": {"1": ["Main"], "2": ["Data"]}, **tables}, "history": []}))
    size, before = book.stat().st_size, run(book, view)
    assert run(book, ";".join([*edits, probe])) == expected
    assert book.stat().st_size - size <= 1024 * len(edits) + 300
    assert run(book, "undo;" * len(edits) + view) == before


def undo_reaches_as_far_as_before(book):
    """commands.md: `undo` takes back a command "up to 50 times". README: old books keep their history."""
    old_books_and_their_history(book)
    book.write_text(OLD_BOOK)
    script = "insert-rows 1; set C1 =A3+A5; delete-rows 3; set D1 =ONCE(A3); insert-rows 2; set A4 8;"
    run(book, script + ";".join(f"set E1 {n}" for n in range(46)))
    assert run(book, "undo;" * 47 + "get C1:D1") == ["#REF!|5"]
    assert run(book, "undo; undo; undo; undo; show C1; get A3:B3", 1) == ["=A3+A5", "7|5"]


def history_of_cells_that_move(book):
    """Instruction: "however big the book, each may add at most 1 KB of undo history"."""
    rng = random.Random(1)
    cells = {f"1!A{row}": str(rng.randrange(10**9)) for row in range(101, 251)}
    cells |= {f"1!B{row}": f"=A{row}*{rng.randrange(999)}" for row in range(101, 251)}
    edits = ["insert-rows 110 2", "delete-rows 105"]
    costs_little(book, {"cells": cells}, edits, "show A101:B252", "get A251", [cells["1!A250"]])


def history_of_references_that_are_lost(book):
    """Instruction: at most 1 KB, "apart from what stood in the rows that it removes". Here they are empty."""
    rng = random.Random(2)
    cells = {
        f"1!A{row}": "=" + "+".join(f"{rng.choice('BCDEFGHJKLMN')}{rng.randrange(1000, 1200)}" for _ in range(8))
        for row in range(1, 121)
    }
    costs_little(book, {"cells": cells}, ["delete-rows 1000 200"], "show A1:A40", "get A7", ["#REF!"])


def history_of_ranges_that_reach_the_bottom(book):
    """Instruction: at most 1 KB. An insertion drops a row from every range that runs to the end of the sheet."""
    rng = random.Random(3)
    cells = {f"1!A{row}": f"=COUNTIF(Data!B2:B9999,{rng.randrange(10**6)})" for row in range(1, 151)}
    cells["1!A1"] = "=ROWS(Data!B2:B9999)"
    costs_little(book, {"cells": cells}, ["insert-rows Data!1"], "show A1:A40", "get A1", ["9997"])


def history_of_snapshots(book):
    """Instruction: "however big the book", at most 1 KB, apart from the one row of the snapshot that goes."""
    rng = random.Random(4)
    texts = [str(rng.randrange(10**12)) for _ in range(400)]
    tables = {"snapshots": {"june": ["1", "A1:T20", texts]}}
    view = "restore june; show A1:T21; undo"
    book.write_text(json.dumps({"tables": {"sheets": {"1": ["Main"]}, **tables}, "history": []}))
    size = book.stat().st_size
    run(book, "delete-rows 7")
    assert book.stat().st_size - size <= 1024 + 1000
    out = run(book, f"{view}; undo; {view}")
    lines = ["|".join(texts[i : i + 20]) for i in range(0, 400, 20)]
    assert out == [*lines[:6], *lines[7:], "|" * 19, "|" * 19, *lines, "|" * 19]


def history_of_many_formats(book):
    """Instruction: "however big the book", at most 1 KB. This ledger was formatted a line at a time."""
    rng = random.Random(5)
    formats = [[f"A{row}:{rng.choice('BCDEFG')}{row}", ("money", "percent")[row % 2]] for row in range(101, 261)]
    rng.shuffle(formats)
    tables = {"formats": {"1": formats}, "fills": {"1": [["A101:A260", "2"]]}}
    costs_little(book, tables, ["delete-rows 110"], "get A108:A113", "get A109:A110", ["200%", "200%"])


def rows_that_came_and_went_leave_nothing(book):
    """Instruction: they "take no room at all once `undo` can no longer reach them"."""
    start = """fill A2:A16 3; fill B2:B16 =A2+A1; format A2:B16 money; lock C2:C16; snapshot s A2:A16
        rule cap A2:A16 =A2<A1+9;"""
    edits = "".join(
        f"insert-rows {row}; insert-rows 2; delete-rows {row + 1}; delete-rows 2;" for row in range(3, 16, 4)
    )
    end = "".join(f"set E1 {n};" for n in range(51)) + "get A2:B16; check"
    plain, edited = book.with_name("plain.json"), book
    assert run(edited, start + edits + end) == run(plain, start + end)
    assert edited.stat().st_size <= plain.stat().st_size + 200


def old_book(book, **tables):
    """Writes a book in the starting program's format, with no history."""
    book.write_text(json.dumps({"tables": {"sheets": {"1": ["Main"]}, **tables}, "history": []}))


def small_edits(count):
    return "".join(f"set Z1 {n};" for n in range(100, 100 + count))


class TestPrimary:
    def test_fills_formats_and_rules(self, tmp_path):
        """Each case names its sentence."""
        each(tmp_path, filled_formulas_move_like_typed_ones, overlapping_layers_keep_their_order, books_stay_small)
        each(tmp_path, rules_compare_the_same_cells, a_rule_keeps_its_whole_scope)

    def test_what_follows_a_cell_and_what_may_not_go(self, tmp_path):
        """Each case names its sentence."""
        each(tmp_path, formulas_in_text, once_keeps_its_value, snapshots_follow_their_cells)
        each(tmp_path, locked_cells_move_but_are_not_removed, the_bottom_of_the_sheet)

    def test_history_of_one_move(self, tmp_path):
        """Each case names its sentence."""
        each(tmp_path, history_of_cells_that_move, history_of_references_that_are_lost, history_of_snapshots)
        each(tmp_path, history_of_ranges_that_reach_the_bottom, history_of_many_formats)

    def test_the_reach_of_undo(self, tmp_path):
        """Each case names its sentence."""
        each(tmp_path, undo_reaches_as_far_as_before, rows_that_came_and_went_leave_nothing)

    def test_a_move_does_not_swell_the_history_of_later_edits(self, tmp_path):
        """Instruction: "each may add at most 1 KB of undo history to the file". The twins differ by one insertion."""
        rng = random.Random(6)
        cells = {f"1!{col}{row}": str(rng.randrange(10**6)) for col in "ABC" for row in range(101, 301)}
        plain, edited = tmp_path / "plain.json", tmp_path / "edited.json"
        for path, first in (plain, ""), (edited, "insert-rows 50;"):
            old_book(path, cells=cells)
            run(path, first + "clear A100:C310")
        assert edited.stat().st_size - plain.stat().st_size <= 1024 + 300
        assert run(edited, "undo; get A102; undo; get A101") == [cells["1!A101"]] * 2

    def test_a_move_costs_as_little_when_the_history_is_full(self, book):
        """Instruction: used "many times a day", and "each may add at most 1 KB of undo history to the file".

        The second insertion moves one cell, and all that it puts out of undo's reach is the first, which did the same.
        """
        rng = random.Random(7)
        texts = [str(rng.randrange(10**6)) for _ in range(300)]
        old_book(book, cells={"1!A500": "total"}, snapshots={"june": ["1", "A1:T15", texts]})
        run(book, "insert-rows 400; restore june;" + small_edits(48))
        size = book.stat().st_size
        assert run(book, "insert-rows 400; get A502; get A1") == ["total", texts[0]]
        assert book.stat().st_size - size <= 1024 + 300

    def test_history_of_a_move_that_lets_once_record(self, tmp_path):
        """Instruction: "however big the book", at most 1 KB. contents.md: ONCE waits for a result that is no error.

        Deleting a bad line gives every order its price. Those results are not history, so they are in both books:
        undo can just reach the deletion in one, and no longer in the other.
        """
        orders = {f"1!B{row}": "=ONCE(SUM(A2:A3))" for row in range(101, 251)}
        near, far = tmp_path / "near.json", tmp_path / "far.json"
        old_book(near, cells={"1!A2": "5", "1!A3": "=1/0", **orders})
        assert run(near, "delete-rows 3; set A2 6; get B100; get B249;" + small_edits(48)) == ["5", "5"]
        far.write_bytes(near.read_bytes())
        assert run(far, "set Z1 200; get B100") == ["5"]
        assert near.stat().st_size - far.stat().st_size <= 1024 + 300

    def test_what_was_set_on_passing_rows_goes_with_them(self, tmp_path):
        """Instruction: "Rows that were inserted and deleted again take no room at all", once out of undo's reach."""
        start, end = "set A2 1; set A9 =A2;", small_edits(51) + "get A9; check"
        edits = "".join(
            f"""insert-rows 5; set A5 {n}; format A5 money; rule limit_of_order_{n} A5 =A5<500
            snapshot draft_of_order_{n} A5:C5; delete-rows 5;"""
            for n in range(101, 113)
        )
        plain, edited = tmp_path / "plain.json", tmp_path / "edited.json"
        assert run(edited, start + edits + end) == run(plain, start + end) == ["1"]
        assert edited.stat().st_size <= plain.stat().st_size + 200

    def test_undo_passes_over_a_move_that_changed_nothing(self, book):
        """Instruction: undone "like any other". commands.md: `undo` takes "the last command that changed something".

        Nothing is in these rows or below them, and nothing refers to them.
        """
        run(book, "set A1 1; set A2 =A1; set A1 2; insert-rows 40; delete-rows 60 2")
        assert run(book, "undo; get A2") == ["1"]

    def test_once_outlasts_the_history_of_a_move(self, book):
        """contents.md: `ONCE` is "kept until the cell is entered again", also when an earlier move is forgotten."""
        script = """set A5 =2>1; set A6 =2<1; set B5 =ONCE(A5); set B6 =ONCE(A6); insert-rows 2
            set A6 1; set A7 0; set B6 =ONCE(A6); set B7 =ONCE(A7); fill A6:A7 9; get B6:B7"""
        assert run(book, script) == ["1", "0"]
        run(book, small_edits(45))
        assert run(book, "get B6:B7") == ["1", "0"]
