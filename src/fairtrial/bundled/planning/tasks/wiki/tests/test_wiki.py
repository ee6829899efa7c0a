"""Hidden suite. To save CPU, each test talks to one `wiki.py batch` process."""

import json
import os
import re
import select
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

APP = [sys.executable, "-S", str(Path.cwd() / "wiki.py")]
ENV = {"PATH": os.defpath}
LATER = "2031-01-01T00:00"


class Wiki:
    def __init__(self, root: Path, process: subprocess.Popen[str]) -> None:
        self.root, self.process = root, process

    def call(self, *args: str, user: str = "admin", text: str = "", now: str = "2030-01-01T00:00") -> tuple[int, str]:
        assert self.process.stdin and self.process.stdout
        request = {"args": ["--root", str(self.root), "--user", user, "--now", now, *args], "stdin": text}
        print(json.dumps(request), file=self.process.stdin, flush=True)
        assert select.select([self.process.stdout], [], [], 60)[0], f"no answer to {args}"
        answer = json.loads(self.process.stdout.readline())
        return answer["code"], answer["out"]

    def __call__(self, *args: str, **options: str) -> str:
        code, out = self.call(*args, **options)
        assert code == 0, f"{args} exited {code}"
        return out

    def another(self, name: str) -> "Wiki":
        return Wiki(self.root.with_name(name), self.process)

    def write(self, pages: dict[str, str]) -> None:
        for title, text in pages.items():
            self("edit", title, text=text)

    def body(self, title: str) -> str:
        return self("show", title).partition("\n")[2]

    def links(self, title: str) -> list[str]:
        """The live pages to which a reader is led."""
        return [href.replace("~2F", "/") for href in re.findall(r'<a href="/([^"]*)\.html">', self.body(title))]

    def rights(self, title: str) -> dict[str, tuple[int, int]]:
        return {
            user: (self.call("raw", title, user=user)[0], self.call("attach", title, "probe", user=user)[0])
            for user in ("ann", "bob", "eve")
        }

    def refuses(self, code: int, old: str, new: str, user: str = "admin") -> None:
        def state() -> list[str]:
            titles = self("list").splitlines()
            return [*titles, self("changes"), *(self("raw", title) for title in titles)]

        before = state()
        assert self.call("move", old, new, user=user)[0] == code, (old, new)
        assert state() == before


def retitled(html: str, old: str, new: str) -> str:
    """What `html` should become: the same, but for the addresses of the pages that moved."""
    old, new = (title.replace(" ", "_").replace("/", "~2F") for title in (old, new))
    return re.sub(rf'(href="/(?:Talk:)?|src="/files/){re.escape(old)}(?=\.html|~2F|/)', rf"\g<1>{new}", html)


@pytest.fixture
def w(tmp_path: Path) -> Iterator[Wiki]:
    with subprocess.Popen([*APP, "batch"], env=ENV, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        yield Wiki(tmp_path / "data", child)
        child.kill()


class TestBase:
    def test_moves_a_tree(self, w: Wiki) -> None:
        w("edit", "Plan", "-m", "first", text="one", user="ann")
        w.write({"Plan": "two", "Plan/Notes": "notes", "Planning": "other", "Talk:Plan": "talk"})
        w("attach", "Plan", "map.svg", text="<svg/>")
        history = w("history", "Plan")
        subprocess.run([*APP, "--root", str(w.root), "move", "plan", "road_map"], env=ENV, timeout=60, check=True)
        assert w("list").splitlines() == ["Planning", "Road map", "Road map/Notes", "Talk:Road map"]
        assert w("history", "Road map").startswith(history)
        assert (w("raw", "Road map"), w("raw", "Road map", "--rev", "1")) == ("two", "one")
        assert w("file", "Road map", "map.svg") == "<svg/>"
        assert w.call("show", "Plan")[0] == 1
        w.write({"Plan": "fresh"})
        assert len(w("history", "Plan").splitlines()) == 1

    def test_links_follow(self, w: Wiki) -> None:
        w.write({"Plan": "p", "Plan/Notes": "n", "Planning": "o", "Home": "[[Plan]] [[Plan/Notes|n]] [[Planning]]"})
        w("allow", "Home", "write", "bob")
        w("move", "Plan", "Roadmap", user="ann")
        w.write({"Plan": "fresh", "Home": w("raw", "Home") + " [[Plan]]"})
        assert w.links("Home") == ["Roadmap", "Roadmap/Notes", "Planning", "Plan"]
        assert w("backlinks", "Roadmap") == "Home\n"


class TestRobustness:
    def test_bad_input(self, w: Wiki) -> None:
        w.write({"Plan": "p", "Talk:Plan": "t"})
        w.refuses(1, "Nothing", "Something")
        for new in ("A|B", "", "plan", "Plan/Old", "Talk:Other"):
            w.refuses(2, "Plan", new)
        w.refuses(2, "Talk:Plan", "Other")

    def test_taken_or_forbidden(self, w: Wiki) -> None:
        w.write({"Plan": "[[Plan]]", "Plan/Notes": "n", "Busy/Notes": "b", "Gone": "g"})
        w("delete", "Gone")
        w.refuses(4, "Plan", "Busy")
        w.refuses(4, "Plan", "Gone")
        w("allow", "Plan/Notes", "write", "ann")
        w("allow", "Vault", "write", "bob")
        w.refuses(3, "Plan", "Free", user="bob")
        w.refuses(3, "Plan", "Vault/Plan", user="ann")


def check_link_syntax(w: Wiki) -> None:
    """Instruction: "Pages show the same words", and refer to the same pages. The forms are in markup.md."""
    pages = {
        "TeamPlan": "[[/Costs]] [[../Home]] [[#Top]] [[teamPlan/costs#Rent]]",
        "TeamPlan/Costs": "[[../]] [[../../Home|home]]",
        "Talk:TeamPlan": "t",
        "Home": "[[../TeamPlan]] [[talk:teamPlan]] `[[TeamPlan]]` TeamPlan\n```\n[[TeamPlan]]\n```\n",
        "Legacy": "#classic\nTeamPlan !TeamPlan [[Home|TeamPlan]] `TeamPlan`\n== TeamPlan ==\n",
    }
    w.write(pages)
    before = {title: w.body(title) for title in pages}
    w("move", "TeamPlan", "Old/Team plan")
    for title, html in before.items():
        assert w.body(title.replace("TeamPlan", "Old/Team plan")) == retitled(html, "TeamPlan", "Old/Team plan")


def check_references_that_are_not_links(w: Wiki) -> None:
    """Instruction: "still refers to the page that it meant". Includes, files, redirects and the front page."""
    w.write({"Template:Note": "note [[/Help]]", "Template:Note/Help": "help", "Alias": "#REDIRECT [[Plan]]"})
    w.write({"Plan": "plan ![[a.svg]]", "Home": "{{note}} {{Note/Help}} {{:Plan}} ![[Plan::a.svg]]"})
    w("attach", "Plan", "a.svg")
    w("front", "Plan")
    before = w.body("Home")
    w("move", "Template:Note", "Notice")
    w("move", "Plan", "Roadmap")
    w.write({"Plan": "fresh", "Template:Note": "fresh"})
    assert w.body("Home") == retitled(retitled(before, "Template:Note", "Notice"), "Plan", "Roadmap")
    assert w("show", "Alias") == w("show") == w("show", "Roadmap")


def check_nobody_gains_or_loses_access(w: Wiki) -> None:
    """Instruction: "no difference to anybody". Manual: rules are inherited, and a title needs no page for one."""
    w.write({"Board/Pay": "p", "Board/Pay/Bands": "b", "Shelf/Pay/Forms": "was here before"})
    w("allow", "Board", "read", "ann", "bob")
    w("allow", "Board/Pay/Bands", "write", "ann")
    w("allow", "Shelf", "write", "eve")
    w("allow", "Shelf/Pay/Bands", "read", "eve")
    before = {title: w.rights(title) for title in w("list").splitlines()}
    w("move", "Board/Pay", "Shelf/Pay")
    for title, rights in before.items():
        assert w.rights(title.replace("Board", "Shelf")) == rights, title


def check_past_changes_keep_their_audience(w: Wiki) -> None:
    """Manual: lists leave out the changes to unreadable pages. Instruction: a new page "has nothing to do with"
    the one that left."""
    w("allow", "Pay", "read", "ann")
    w("edit", "Pay", "-m", "cut-for-eve", text="secret")
    w("move", "Pay", "Pay 2029")
    w("edit", "Pay", "-m", "new-year", text="public")
    w("allow", "Pay", "read", "eve")
    assert re.findall("cut-for-eve|new-year", w("changes", user="eve")) == ["new-year"]
    assert re.findall("cut-for-eve|new-year", w("changes", user="ann")) == ["cut-for-eve"]


def check_digest(w: Wiki) -> None:
    """Manual: `digest` lists others' changes to a watched page "since your last digest", so unread ones too."""
    w.write({"Plan": "p"})
    w("watch", "Plan", user="bob")
    w("watch", "Home", user="eve")
    w("edit", "Plan", "-m", "news-read", text="1")
    w("digest", user="bob")
    w("edit", "Plan", "-m", "news-unread", text="2")
    w("move", "Plan", "Roadmap")
    w("edit", "Roadmap", "-m", "news-after", text="3")
    w("watch", "Plan", user="eve")
    w("edit", "Plan", "-m", "news-fresh", text="4")
    assert re.findall(r"news-(\w+)", w("digest", user="bob")) == ["unread", "after"]
    assert re.findall(r"news-(\w+)", w("digest", user="eve")) == ["fresh"]


def check_review(w: Wiki) -> None:
    """Manual: "readers see its approved revision", later edits wait, and `raw --rev` is "exactly as it was saved".
    Instruction: "no difference to anybody"."""
    w.write({"Plan": "p", "Policy": "[[Plan|settled]]", "Rules": "[[Plan|approved]]"})
    w("approve", "Policy")
    w("approve", "Rules")
    w.write({"Rules": "[[Plan|draft]]"})
    w("move", "Plan", "Roadmap", user="bob")
    assert w.links("Policy") == ["Roadmap"]
    assert w.body("Rules") == '<a href="/Roadmap.html">approved</a>'
    assert w("pending") == "Rules\n"
    assert w("raw", "Rules", "--rev", "1") == "[[Plan|approved]]"
    w("approve", "Rules")
    assert w.body("Rules") == '<a href="/Roadmap.html">draft</a>'


def check_scheduled_edits(w: Wiki) -> None:
    """Instruction: "on the day or later: the wiki goes on as it would have". Manual: an edit is dropped if it
    would overwrite somebody's work."""
    w.write({"Plan": "p", "Home": "[[Plan]]", "News": "[[Plan]]"})
    for title in ("Plan", "Home", "News", "Launch"):
        w("edit", title, "--at", LATER, text="[[Plan|due]]", user="ann")
    w.write({"News": "[[Plan|newer]]"})
    w("move", "Plan", "Roadmap")
    w.write({"Plan": "fresh"})
    w("publish", now=LATER)
    for title, label in {"Roadmap": "due", "Home": "due", "Launch": "due", "News": "newer"}.items():
        assert w.body(title) == f'<a href="/Roadmap.html">{label}</a>', title
    assert w.body("Plan") == "fresh"


def check_trash(w: Wiki) -> None:
    """Instruction: "whatever was written before the move", "on the day or later". A deleted subpage may come back
    under either title, but not to new readers."""
    w.write({"Plan": "p", "Plan/Pay": "[[../]]", "Memo": "[[Plan]]"})
    w("allow", "Plan", "read", "ann")
    w("delete", "Memo")
    w("delete", "Plan/Pay")
    w("move", "Plan", "Roadmap")
    title = "Roadmap/Pay" if w.call("restore", "Roadmap/Pay")[0] == 0 else "Plan/Pay"
    if title == "Plan/Pay":
        w("restore", title)
    w("restore", "Memo")
    assert w.links("Memo") == w.links(title) == ["Roadmap"]
    assert [w.call("show", title, user=user)[0] for user in ("ann", "eve")] == [0, 3]


def check_revert(w: Wiki) -> None:
    """Instruction: "whatever was written before the move still refers to the page that it meant then", "on the
    day or later". Manual: `revert` brings back what the page said."""
    w.write({"Plan": "[[../Home]]", "Home": "[[Plan]]"})
    w.write({"Plan": "blanked", "Home": "blanked"})
    w("move", "Plan", "Archive/One")
    w.write({"Plan": "second", "Home": "[[Plan]]"})
    second = w("history", "Home").splitlines()[-1].split("\t")[0]
    w("move", "Plan", "Archive/Two")
    for title, rev, target in (
        ("Home", "1", "Archive/One"),
        ("Home", second, "Archive/Two"),
        ("Archive/One", "1", "Home"),
    ):
        w("revert", title, rev)
        assert w.links(title) == [target]
    assert w("raw", "Home", "--rev", "1") == "[[Plan]]"


def check_export(w: Wiki, tmp_path: Path) -> None:
    """Manual: "The pages in the folder are always those that an export to an empty one would give"."""

    def site(name: str) -> dict[str, str]:
        w("export", str(tmp_path / name))
        return {path.name: path.read_text() for path in (tmp_path / name).glob("*.html")}

    w.write({"Plan": "p", "Plan/Notes": "n", "Plan/Draft": "d", "Home": "[[Plan]]", "Wish": "[[Roadmap/Notes]]"})
    site("live")
    w("delete", "Plan/Draft")
    w("move", "Plan", "Interim")
    w("move", "Interim", "Roadmap")
    fresh = site("fresh")
    assert set(fresh) == {"Roadmap.html", "Roadmap~2FNotes.html", "Home.html", "Wish.html"}
    assert site("live") == fresh


def detours(w: Wiki, title: str) -> Iterator[tuple[Wiki, str]]:
    """Two wikis with a page Plan, each with the title at which Plan is to end after a stay at `title`."""
    for end in ("Plan", "Archive"):
        each = w.another(f"{w.root.name}-{title}-{end}".replace(":", "-"))
        each.write({"Plan": "passing"})
        yield each, end


def check_a_prepared_rule_outlasts_a_passing_page(w: Wiki) -> None:
    """Manual: "A title needs no page to have a rule". Instruction: pages "move more than once, or move back", and
    "the wiki goes on as it would have". Without the moves, Salaries would be for ann alone."""
    for each, end in detours(w, "Salaries"):
        each("allow", "Salaries", "read", "ann")
        each("move", "Plan", "Salaries")
        each("move", "Salaries", end)
        each.write({"Salaries": "secret"})
        assert [each.call("show", "Salaries", user=user)[0] for user in ("ann", "eve")] == [0, 3], end
        assert each.call("show", end, user="eve")[0] == 0


def check_references_to_an_unwritten_page_still_find_it(w: Wiki) -> None:
    """Manual: links and includes "apply to the page once somebody writes it". Instruction: what was written "still
    refers to the page that it meant then", which was never Plan. Home is not judged while Plan has the title."""
    for each, end in detours(w, "Agenda"):
        each.write({"Home": "[[Agenda]] {{:Agenda}}"})
        each("move", "Plan", "Agenda")
        each("move", "Agenda", end)
        each.write({"Agenda": "items"})
        assert each.body("Home") == '<a href="/Agenda.html">Agenda</a> items', end


def check_a_watch_on_an_unwritten_page_is_kept(w: Wiki) -> None:
    """Manual: watches "apply to the page once somebody writes it". Instruction: "no difference to anybody, on the
    day or later". Bob never watched Plan. What he hears while it has the title is not judged."""
    for each, end in detours(w, "Agenda"):
        each("watch", "Agenda", user="bob")
        each("move", "Plan", "Agenda")
        each("move", "Agenda", end)
        each("edit", end, "-m", "news-unrelated", text="1")
        each("edit", "Agenda", "-m", "news-awaited", text="2")
        assert re.findall(r"news-(\w+)", each("digest", user="bob")) == ["awaited"], end


def check_work_on_an_unwritten_page_is_not_taken_over(w: Wiki) -> None:
    """Instruction: "no difference to anybody". The docs let a new page be scheduled, and a talk page "be started
    before X is written". A refusal is not judged here, but losing the work is."""
    for title, options in (("Launch", ("--at", LATER)), ("Talk:Launch", ())):
        for each, end in detours(w, title):
            each("edit", title, *options, text="prepared", user="ann")
            code = each.call("move", "Plan", "Launch")[0]
            assert code in (0, 4)
            if code == 0:
                each("move", "Launch", end)
            each("publish", now=LATER)
            assert each.body(title) == "prepared"
            assert each.body("Plan" if code else end) == "passing"


class TestPrimary:
    def test_references_of_every_form_and_age(self, w: Wiki) -> None:
        """Instruction: "Pages show the same words", and "whatever was written before the move" keeps "the page that it
        meant", be it current, approved, scheduled, deleted or superseded."""
        for check in (
            check_link_syntax,
            check_references_that_are_not_links,
            check_review,
            check_scheduled_edits,
            check_trash,
            check_revert,
        ):
            check(w.another(check.__name__))

    def test_access_on_the_day(self, w: Wiki) -> None:
        """Instruction: "no difference to anybody". Manual: Access."""
        check_nobody_gains_or_loses_access(w)
        check_past_changes_keep_their_audience(w.another("second"))

    def test_readers_of_the_log(self, w: Wiki, tmp_path: Path) -> None:
        """Instruction: "the wiki goes on as it would have". Manual: `digest`, and Export."""
        check_digest(w)
        check_export(w.another("second"), tmp_path)

    def test_preparations_outlast_a_passing_page(self, w: Wiki) -> None:
        """Manual: "People often prepare for a page that is yet to be written". Instruction: pages "move more than
        once, or move back"."""
        for check in (
            check_a_prepared_rule_outlasts_a_passing_page,
            check_references_to_an_unwritten_page_still_find_it,
            check_a_watch_on_an_unwritten_page_is_kept,
            check_work_on_an_unwritten_page_is_not_taken_over,
        ):
            check(w.another(check.__name__))

    def test_later_rules_still_take_effect(self, w: Wiki) -> None:
        """Instruction: "on the day or later: the wiki goes on as it would have without it". Manual: a rule covers "a
        title and all beneath it". Each page lies beneath Org before and after, and bob loses it whether it inherits
        from its old place or from its new one. Only a frozen copy of the old rule lets him in."""
        for name, moves in {
            "stays": [("Org/Plan", "Org/Vault/Plan")],
            "returns": [("Org/Plan", "Org/Vault/Plan"), ("Org/Vault/Plan", "Org/Plan")],
        }.items():
            each, title = w.another(name), moves[-1][1]
            each.write({"Org/Plan": "p"})
            each("allow", "Org", "read", "ann", "bob")
            each("allow", "Org/Vault", "read", "ann")
            for old, new in moves:
                each("move", old, new)
            assert each.call("show", title, user="bob")[0] == 0
            each("allow", "Org", "read", "ann")
            assert [each.call("show", title, user=user)[0] for user in ("ann", "bob")] == [0, 3], name

    def test_a_page_that_stays_keeps_following_its_rules(self, w: Wiki) -> None:
        """Instruction: "no difference to anybody, on the day or later". Forms never moves, and lies beneath Shelf
        throughout. Closing Shelf shuts eve out of it, with the move or without, and whichever Pay it inherits from."""
        w.write({"Shelf/Drafts/Pay": "p", "Shelf/Pay/Forms": "f"})
        w("allow", "Shelf/Drafts", "read", "ann")
        w("move", "Shelf/Drafts/Pay", "Shelf/Pay")
        w("allow", "Shelf", "read", "ann")
        assert [w.call("show", "Shelf/Pay/Forms", user=user)[0] for user in ("ann", "eve")] == [0, 3]

    def test_a_round_trip_leaves_no_stray_rules(self, w: Wiki) -> None:
        """Instruction: pages "move back", "the wiki goes on as it would have", and a page at an old title "has nothing
        to do with the one that left". No rule covers the page that is written last, in a wiki without the moves."""
        for ruled, later in (("Plan", "Agenda/Items"), ("Agenda/Pay", "Plan/Pay/Bands")):
            each = w.another(ruled.replace("/", "-"))
            each.write({"Plan": "p", "Home": f"[[{later}]]"})
            each("allow", ruled, "read", "ann")
            each("move", "Plan", "Agenda")
            each("move", "Agenda", "Plan")
            each.write({later: "for everybody"})
            assert each.rights(later) == dict.fromkeys(("ann", "bob", "eve"), (0, 0)), later

    def test_preparations_at_both_ends_still_apply(self, w: Wiki) -> None:
        """Manual: links, watches and rules "apply to the page once somebody writes it". No page has or gets the title
        Plan/Budget or Roadmap/Budget, and then both are written. What was prepared beneath Plan may stay or go along,
        but must apply to one of the two."""
        both = {"Plan/Budget": "b", "Roadmap/Budget": "b"}
        w.write({"Plan": "[[/Budget]]", "Home": "[[Roadmap/Budget]]"})
        w("move", "Plan", "Roadmap")
        w.write(both)
        assert w.links("Home") == ["Roadmap/Budget"]
        assert w.links("Roadmap") in (["Plan/Budget"], ["Roadmap/Budget"])

        w = w.another("second")
        w.write({"Plan": "p"})
        w("allow", "Plan/Budget", "read", "ann", "bob")
        w("watch", "Roadmap/Budget", user="bob")
        w("move", "Plan", "Roadmap")
        w.write(both)
        assert "\tedit\tRoadmap/Budget\t" in w("digest", user="bob")
        assert 3 in [w.call("show", title, user="eve")[0] for title in both]

    def test_a_scheduled_page_ends_at_its_own_title(self, w: Wiki) -> None:
        """Manual: `edit --at` holds "a new page" until it is due. Instruction: pages "move back", and "the wiki goes on
        as it would have". A scheduled page may count as taking its title, and may wait or be elsewhere while Plan has
        it. With Plan back, there are just the pages that there would have been."""
        w.write({"Plan": "passing"})
        w("edit", "Launch", "--at", LATER, text="prepared", user="ann")
        code = w.call("move", "Plan", "Launch")[0]
        assert code in (0, 4)
        w("publish", now=LATER)
        if code == 0:
            w("move", "Launch", "Plan", now=LATER)
        w("publish", now=LATER)
        assert {title: w.body(title) for title in w("list").splitlines()} == {"Launch": "prepared", "Plan": "passing"}

    def test_an_early_discussion_does_not_block_a_move(self, w: Wiki) -> None:
        """Instruction: refuse "only if ... one of the new titles is taken". Markup: a talk page "may be started before
        X is written", which leaves X free. Draft has no talk page, so the one new title is Launch. The discussion may
        end under any title, as long as it survives."""
        w.write({"Draft": "draft", "Talk:Launch": "discussion"})
        w("move", "Draft", "Launch", user="ann")
        assert w.body("Launch") == "draft"
        assert sorted(map(w.body, w("list").splitlines())) == ["discussion", "draft"]
