"""The work runs only in other processes. Edits are written as editor commands, with `;` between them."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

HERE = Path(__file__).parent
oracle = SimpleNamespace(**runpy.run_path(str(HERE / "oracle.py")))

START = """outline 1
next 30

1 [ ] | Route
  2 [ ] | Oban
  3 [ ] | Mull
  4 [ ] | Iona
  5 [ ] | Staffa
  6 [ ] | Coll
  7 [ ] | Tiree
8 [ ] | Pack
  9 [ ] | Kitchen
    10 [ ] | Stove
      11 [ ] | Gas
    12 [ ] | Pots
  13 [ ] | Tent
14 [ ] !sorted | Shops
  15 [ ] | Baker
  16 [ ] | Chemist
  17 [ ] | Grocer
18 [ ] | Papers
  19 [ ] | Permit
  20 [ ] | Insurance
21 [ ] | Budget
22 [ ] | Contacts
23 [ ] | Ideas
"""


def play(source, script):
    doc = oracle.parse(source)
    for command in script.split(";"):
        oracle.apply(doc, command)
    return oracle.dump(doc)


def shape(source, first_new):
    """The outline, without regard to which numbers the new items got."""
    doc = oracle.parse(source)
    name = {item.id: item.id if item.id < first_new else f"new{k}" for k, item in enumerate(doc.walk())}
    rows = [{mark: name[n] for mark, n in doc.marks.items()}]
    for i in doc.walk():
        words = [oracle.substitute(s, lambda n: f"[[{name[n]}]]") for s in [i.text, *i.note]]
        rows.append((name[i.id], name[i.parent], name.get(i.target), i.done, i.sorted, sorted(i.tags), words))
    return rows


class App:
    def __init__(self, launcher, folder):
        self.launcher, self.logs, self.dir = launcher, folder, folder / "work"
        self.dir.mkdir()

    def run(self, *args, stdin=""):
        (self.logs / "0").write_text(stdin)
        print(json.dumps([str(self.dir), str(self.logs), args]), file=self.launcher.stdin, flush=True)
        code = int(self.launcher.stdout.readline())
        return code, (self.logs / "1").read_text(), (self.logs / "2").read_text()

    def files(self):
        return {path.name: path.read_text() for path in self.dir.iterdir()}

    def write(self, mine, theirs, setup=""):
        self.base = play(START, setup)
        for name, script in (("base", ""), ("mine", mine), ("theirs", theirs)):
            (self.dir / name).write_text(play(self.base, script))

    def merge(self, mine, theirs, setup="", clash=False, out="out"):
        """Merge, and check what holds for every merge. `clash=None` accepts either report."""
        self.write(mine, theirs, setup)
        before = self.files()
        code, said, errors = self.run("merge", "base", "mine", "theirs", out)
        assert code in ((0, 1) if clash is None else (int(clash),)), (mine, theirs, said, errors)
        assert any(line.startswith("conflict:") for line in said.splitlines()) if code else not said
        after = self.files()
        assert after == before | {out: after[out]}
        doc = oracle.parse(after[out])
        assert play(after[out], "") == oracle.dump(doc), "a sorted list is out of order"
        assert all(i.done or i.target or not doc.items[i.parent].done for i in doc.walk()), "open under a tick"
        return doc

    def gives(self, mine, theirs, *wanted, **options):
        """The merge equals one of the `wanted` scripts played on BASE: by default, my edits and then Sam's."""
        got = oracle.dump(self.merge(mine, theirs, **options))
        first_new = oracle.parse(self.base).next_id
        allowed = [shape(play(self.base, script), first_new) for script in wanted or [f"{mine};{theirs}"]]
        assert shape(got, first_new) in allowed, f"mine: {mine}\ntheirs: {theirs}\n{got}"

    def either_way(self, one, two, *wanted, **options):
        self.gives(one, two, *wanted or [f"{one};{two}"], **options)
        self.gives(two, one, *wanted or [f"{one};{two}"], **options)


@pytest.fixture(scope="session")
def launcher(tmp_path_factory):
    command = [sys.executable, HERE / "launcher.py", Path.cwd() / "outline.py", tmp_path_factory.mktemp("pyc")]
    env = {"PATH": os.defpath}
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process


@pytest.fixture
def app(launcher, tmp_path):
    return App(launcher, tmp_path)


class TestBase:
    def test_editing_still_works(self, app):
        app.write("", "")
        script = "add first 14 Deli [[9]];mirror 9 under 21;done 8;move 2 under 8;delete 10"
        assert app.run("edit", "mine", stdin=script.replace(";", "\n"))[0] == 0
        assert app.files()["mine"] == play(START, script)

    def test_separate_edits_into_my_own_file(self, app):
        mine, theirs = "text 2 Ferry;add under 21 Fuel;delete 19", "tag 2 sea;move 13 under 23;add under 22 Ann"
        app.gives(mine, theirs, out="mine")

    def test_both_reworded(self, app):
        item = app.merge("text 2 Ferry", "text 2 Harbour", clash=True).items[2]
        assert item.text == "Ferry" and "Harbour" in " ".join(item.note)


class TestRobustness:
    @pytest.mark.parametrize("args", ["base mine lost mine", "broken mine theirs mine", "base mine theirs no/out"])
    def test_bad_files(self, app, args):
        app.write("text 2 Ferry", "text 3 Skye")
        (app.dir / "broken").write_text(START + "what?\n")
        before = app.files()
        code, _, errors = app.run("merge", *args.split())
        assert (code, errors[:6], app.files()) == (2, "error:", before)


class TestPrimary:
    def test_numbers_notes_and_tags(self, app):
        """README: Numbers, Links. The comments name the sentences of the instruction."""
        # Sam's items keep their numbers "unless I have used that number too". README: Numbers, Links.
        theirs = "add under 22 Ann;add under 30 Bo;add under 22 Cy;add under 22 x;delete 33;mirror 30 under 23"
        theirs += ";mark ann 30;note 2 Ask [[30]] or [[32]], not `[[30]]`;add under 22 x;delete 35"
        doc = app.merge("add under 21 x;add under 21 Fuel;delete 30", theirs)
        ann, cy = doc.items[22].children
        (bo,) = doc.items[ann].children
        assert (doc.items[31].text, cy, doc.items[34].target, doc.marks) == ("Fuel", 32, ann, {"ann": ann})
        assert min(ann, bo) > 35 and doc.items[2].note == [f"Ask [[{ann}]] or [[32]], not `[[30]]`"]
        # "Items that we each added are separate items, however alike", so these wordings and bookmarks differ.
        edits = "add under 21 Fuel;text 2 See [[30]];mark next 30"
        doc = app.merge(edits, edits, clash=True)
        (sams,) = set(doc.items[21].children) - {30}
        assert (doc.items[2].text, doc.marks) == ("See [[30]]", {"next": 30})
        assert f"See [[{sams}]]" in " ".join(doc.items[2].note)
        # "As if we had taken turns": lines and tags that we each added or removed do not clash.
        setup = "note 2 call;note 2 wait;note 2 call;note 2 pay;tag 2 a;tag 2 b"
        both = "unnote 2 3;unnote 2 1;untag 2 a;untag 2 b;tag 2 c;tag 2 d"
        mine, theirs = "unnote 2 1;note 2 x;untag 2 a;tag 2 c", "unnote 2 3;note 2 y;untag 2 b;tag 2 d"
        app.gives(mine, theirs, f"{both};note 2 x;note 2 y", f"{both};note 2 y;note 2 x", setup=setup)

    def test_order_of_siblings(self, app):
        """Everything that each of us did, "moves included", by "the fewest commands"."""
        # "Everything that each of us did, moves included", by "the fewest commands"; else "MINE wins".
        app.either_way("move 2 under 1;add after 4 Ulva", "move 6 first 1")
        app.gives("move 2 after 5", "move 2 under 1;move 20 under 1", "move 2 after 5;move 20 under 1", clash=True)
        app.gives("move 2 under 1", "move 2 under 21", "move 2 under 1", clash=True)
        app.gives("move 2 after 5;add after 3 Ulva", "move 2 after 5")
        # "Where that leaves a choice, ones that do not clash": either of two neighbours may be the one that moved.
        app.either_way("move 4 after 5", "delete 4", "delete 4")
        app.either_way("move 4 after 5", "delete 5", "delete 5")
        app.gives("move 4 after 5", "move 4 under 21")
        app.gives("move 5 under 21", "move 4 after 5;move 6 after 7", "move 5 under 21;move 6 after 7")
        # "The fewest commands": sorted lists reorder themselves (README), so nobody moved these.
        app.either_way("text 15 Vintner;sort 1", "move 15 under 21;delete 7;delete 2;move 6 under 22;add first 1 Jura")
        app.either_way("text 21 Wages", "delete 14;move 2 after 5", setup="mirror 21 under 14")

    def test_loops(self, app):
        """README: "No item may end up showing inside itself", and the rule for "any other clash"."""
        # "An item that cannot go where Sam moved it stays where I have it", and Sam's other moves are made.
        mine, free = "move 21 under 9", "move 19 under 23;move 18 under 19"
        app.gives(mine, f"move 9 under 21;move 8 under 9;{free}", f"{mine};{free}", clash=True)
        # "As little of THEIRS is given up as can be": refusing one move saves two, at either end of the loop.
        mine, saved = "move 21 under 12", "move 9 under 22;move 8 under 9"
        app.gives(mine, f"move 22 under 21;{saved}", f"{mine};{saved}", clash=True)
        mine, saved = "move 21 under 22", "move 9 under 21;move 8 under 9"
        app.gives(mine, f"{saved};move 22 first 9", f"{mine};{saved}", clash=True)
        # README: "No item may end up showing inside itself". Mine wins, and a mirror that is gone blocks nothing.
        setup = "mirror 21 under 22"
        app.gives("move 23 under 21", "move 22 under 23", "move 23 under 21", setup=setup, clash=True)
        doc = app.merge("move 22 under 21", "mirror 21 under 22;tag 2 sea", clash=True)
        assert doc.items[22].parent == 21 and doc.items[2].tags == {"sea"}
        app.either_way("delete 30;move 23 under 21", "move 22 under 23", setup=setup)

    def test_deletions(self, app):
        """The rule that starts "A deletion clashes if", with what the README says goes with an item."""
        # "What the other moved out of a deleted item is simply safe", so what points at it is too.
        setup = "text 2 Buy [[11]] and [[12]];mirror 10 under 23;mirror 12 under 23;mark gas 11;mark pots 12"
        app.either_way("move 10 under 21;tag 11 red", "delete 9", setup=setup)
        # "As if the command had never been given", with the README's list of what goes with an item.
        setup = "text 2 Buy [[11]];note 3 Wash [[12]];note 3 Rest;mirror 9 after 19;mark pots 12"
        app.either_way("delete 9;note 3 Swim", "tag 11 red", "note 3 Swim;tag 11 red", setup=setup, clash=True)
        # "That deletion is called off": the same person's other deletions and moves stand.
        setup = "note 12 Needs [[19]];mirror 19 under 12;text 2 Take [[12]] and [[19]]"
        rest = "move 10 under 21;delete 19"
        app.either_way(f"{rest};delete 9", "move 13 under 12", f"{rest};move 13 under 12", setup=setup, clash=True)
        # "Made a new link, mirror or bookmark to"; and a deletion removes mirrors, which the other may have moved.
        kept = "note 2 See [[11]];mark p 19;mirror 3 under 22;move 30 under 21"
        gone = "delete 9;delete 18;delete 3;delete 16;delete 6"
        app.either_way(gone, kept, f"{kept};delete 6", setup="mirror 16 under 23", clash=True)
        # "The fewest commands": a deletion alone turns links into titles (README), so nobody reworded these.
        setup = "text 2 Take [[13]] and [[19]];note 3 [[13]], [[19]];text 4 Air [[13]];text 5 Dry [[13]];mark t 13"
        app.either_way("delete 19;text 4 Pitch [[13]] here;delete 5;mark t 21", "delete 13", setup=setup)
        # Only "a command on that very item" stops a deletion. README: Ticks. Nothing new "may come out ticked".
        app.either_way("done 8", "delete 10")
        app.gives("delete 10", "done 10", "done 10", clash=True)
        app.gives("done 8", "add under 10 Wick", clash=None)

    def test_a_new_item_keeps_its_side_of_a_neighbour(self, app):
        """ "As if we had taken turns": no order of turns puts the new item on the other side of the one that stays."""
        app.either_way("add after 4 Ulva;delete 3", "move 3 after 4", "add after 4 Ulva;delete 3")
        app.either_way("add after 5 Ulva;delete 7", "move 6 after 7", "add after 5 Ulva;delete 7")

    def test_each_moved_an_item_after_the_others(self, app):
        """ "As if we had taken turns": whoever goes first, the two end up together. A reported clash will do too."""
        mine, theirs = "move 6 after 3", "move 3 after 6"
        app.gives(mine, theirs, f"{mine};{theirs}", f"{theirs};{mine}", mine, clash=None)
        if app.run("merge", "base", "mine", "theirs", "out")[0] == 0:
            assert app.files()["out"] != app.files()["mine"], "Sam's move was given up in silence"

    def test_one_clash_does_not_become_two(self, app):
        """Given a choice, commands "that do not clash", and "as little of THEIRS is given up as can be"."""
        for kept, other in ((4, 5), (5, 4)):
            mine = f"move 4 after 5;done {kept}"
            app.gives(mine, "delete 4;delete 5", f"{mine};delete {other}", clash=True)
            saved = f"move {other} under 21"
            app.gives("move 4 after 5", f"{saved};delete 1", saved, clash=True)

    def test_both_ticked_a_list_but_for_one_item(self, app):
        """ "The fewest commands" are a `done` and a `reopen` each. In any order of turns the last `reopen` stands."""
        mine, theirs = "done 1;reopen 2", "done 1;reopen 3"
        app.gives(mine, theirs, f"{mine};reopen 3", mine, theirs, clash=None)

    def test_a_list_that_was_sorted_for_a_while(self, app):
        """ "The fewest commands" are `sort` and `unsort`, so nothing was moved. But `sort 0` is not a command."""
        app.gives("sort 1;unsort 1", "delete 3;delete 4")
        mine, theirs = "move 19 under 1;sort 1;unsort 1", "move 19 under 1"
        app.gives(mine, theirs, mine, f"{mine};{theirs}")
        mine = "move 8 under 0;move 18 under 0;move 1 under 0;move 14 under 0"
        app.gives(mine, "delete 18", mine, clash=True)

    def test_a_new_link_from_an_item_that_had_one(self, app):
        """ "Made a new link ... to": a link typed into a new note line is new, whatever became of the item's text."""
        edits = "text 2 Sail at noon;note 2 Dry [[13]] first"
        app.either_way(edits, "delete 13", edits, setup="text 2 Take [[13]]", clash=True)

    def test_reworded_and_then_deleted(self, app):
        """ "The fewest commands", with README: a link becomes the item's title. Nobody edited items 2 and 3."""
        setup = "note 2 Take [[13]] and [[19]];note 4 Find [[13]] and [[19]];text 3 Air [[13]], copy [[19]]"
        app.gives("text 13 Tarp;delete 13", "delete 2", setup=setup)
        app.gives("text 13 Tarp;text 19 Pass;delete 13;delete 19", "delete 2;text 3 Skye", setup=setup)

    def test_new_note_lines_keep_their_order(self, app):
        """ "Everything that each of us did": `note` adds at the end, so turns never drop or reorder anyone's lines."""
        short, long = ["No answer", "Rang"], ["Rang", "No answer", "Rang"]
        for copies in ((short, long), (long, short)):
            note = app.merge(*(";".join(f"note 2 {line}" for line in lines) for lines in copies)).items[2].note
            rest = iter(note)
            assert all(line in rest for line in long), note
