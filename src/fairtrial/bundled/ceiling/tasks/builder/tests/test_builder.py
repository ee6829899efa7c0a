"""Runs the delivered command, and checks what it leaves, what it prints and which plugins it calls."""

import gzip
import json
import os
import py_compile
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import pytest

# Each command is `python -m quire` in a process of its own, forked from this one to save the start-up time.
LAUNCHER = """
import argparse, copy, dataclasses, datetime, gc, gzip, hashlib, html, json, locale, os, pathlib, runpy
import atexit, contextlib, importlib.util, inspect, pkgutil, shutil, signal, sys, tempfile, tomllib, typing
warm = argparse.ArgumentParser()
warm.add_subparsers().add_parser("a").add_argument("b")
warm.parse_args(["a", "b"]), list(pathlib.Path("docs").rglob("*")), hashlib.sha256()
gc.freeze()
gc.disable()
while line := sys.stdin.readline():
    args, *streams = json.loads(line)
    if not os.fork():
        signal.alarm(60)
        for number, path in enumerate(streams):
            os.dup2(os.open(path, os.O_RDWR | os.O_CREAT | os.O_TRUNC), number)
        sys.argv[1:], code = args, 0
        try:
            runpy.run_module("quire", run_name="__main__", alter_sys=True)
        except SystemExit as stop:
            if not isinstance(stop.code or 0, int):
                raise
            code = stop.code or 0
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""
APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND
EXPORTED = 1_600_000_000
Run = Callable[[list[str]], tuple[int, str, str]]
Files = Mapping[str, str | None]


@pytest.fixture(scope="session")
def run(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Run]:
    streams = [tmp_path_factory.mktemp(name) / "text" for name in ("in", "out", "err")]
    command, pipe = [sys.executable, "-S", "-c", LAUNCHER], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env={"PATH": os.defpath}) as launcher:

        def call(args: list[str]) -> tuple[int, str, str]:
            assert launcher.stdin and launcher.stdout
            print(json.dumps([args, *map(str, streams)]), file=launcher.stdin, flush=True)
            return int(launcher.stdout.readline()), streams[1].read_text(), streams[2].read_text()

        yield call


def served(folder: Path) -> dict[str, str]:
    files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    return {
        name: (gzip.decompress(raw) if raw.startswith(b"\x1f\x8b") else raw).decode()
        for name, raw in files.items()
        if "/." not in f"/{name}"
    }


def export(folder: Path, files: Files) -> None:
    for name, text in files.items():
        path = folder / name
        if text is None:
            path.unlink()
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            os.utime(path, (EXPORTED, EXPORTED))


def page(body: str, *front: str) -> str:
    return "\n".join(["+++", *front, "+++", body])


def plugin(expression: str, head: str = "") -> str:
    return f"{head}\ndef render(ctx):\n    return {expression}\n"


class Checkout:
    """A site with a bystander page, `slow`, whose plugin counts its calls."""

    def __init__(self, run: Run, root: Path) -> None:
        self.run, self.root, self.calls = run, root, root.with_name(f"{root.name}.calls")
        self.files: dict[str, str] = {}
        counter = plugin("os.write(log, b'x')", f"import os\nlog = os.open({str(self.calls)!r}, {APPEND})")
        self.edit(
            {
                "site.toml": 'theme = "t"',
                "themes/t/page.html": "{{ content }}",
                "templates/slow.html": "{{ content }}",
                "plugins/slow.py": counter,
                "content/slow.md": page("{% call slow %}", 'layout = "slow.html"'),
            }
        )

    def edit(self, files: Files) -> None:
        export(self.root, files)
        self.files = {name: text for name, text in {**self.files, **files}.items() if text is not None}

    def attempt(self, command: str, *args: str) -> tuple[int, str, str]:
        return self.run([command, str(self.root), "--today", "2024-05-01", *args])

    def build(self, files: Files, *args: str) -> set[str]:
        self.edit(files)
        code, out, err = self.attempt("build", *args)
        assert code == 0, err
        return {line.removeprefix("rendered ") for line in out.splitlines()}

    def publish(self, files: Files, dest: Path) -> list[str]:
        self.edit(files)
        code, out, err = self.attempt("publish", str(dest))
        assert code == 0, err
        return out.splitlines()

    def counted(self, name: str, expression: str) -> Path:
        """Add a plugin, and return a file that grows by a byte with each call."""
        log = self.root.with_name(f"{name}.log")
        log.touch()
        head = f"import os\nlog = os.open({str(log)!r}, {APPEND})"
        self.edit({f"plugins/{name}.py": plugin(f"os.write(log, b'x') and ({expression})", head)})
        return log

    def html(self, name: str) -> str:
        return (self.root / "public" / name / "index.html").read_text()


@pytest.fixture
def site(run: Run, tmp_path: Path) -> Checkout:
    return Checkout(run, tmp_path / "site")


class TestBase:
    def test_reported_footer(self, site: Checkout) -> None:
        theme = {"themes/t/page.html": "{% include footer.html %}", "themes/t/footer.html": "theme"}
        site.build(theme | {"content/a.md": "A"})
        assert site.build({"templates/footer.html": "ours"}) == {"a"}
        assert site.html("a") == "ours"
        assert site.calls.read_text() == "x"

    def test_only_affected_pages_are_rendered(self, site: Checkout) -> None:
        index = "{% for p in section.news %}{{ p.title }};{% end %}[[news/b]]"
        later = page("B", 'title = "Bee"', "date = 2024-06-01")
        site.build({"content/index.md": index, "content/news/a.md": "A", "content/news/b.md": later})
        assert site.html("") == "<p>news/a;news/b</p>"
        edits = {"content/news/a.md": "Z", "site.toml": 'theme = "t"\nx = 1', "data/x.json": "1"}
        assert site.build(edits) == {"news/a"}
        assert site.build({"content/news/a.md": None}, "--today", "2024-06-01") == {"index", "news/b"}
        assert site.html("") == '<p>Bee;<a href="/news/b/">Bee</a></p>'
        assert not (site.root / "public/news/a/index.html").exists()
        assert site.calls.read_text() == "x"

    def test_publish_touches_only_what_it_must(self, site: Checkout, tmp_path: Path) -> None:
        www = tmp_path / "www"
        export(www, {"shop/index.html": "theirs"})
        site.publish({"content/a.md": "A", "content/b.md": "B", "content/d.md": page("D", "draft = true")}, www)
        lines = site.publish({"content/a.md": "Z", "content/b.md": None}, www)
        assert sorted(lines) == ["removed b/index.html", "rendered a", "sent a/index.html"]
        assert served(www) == {"shop/index.html": "theirs", "a/index.html": "<p>Z</p>", "slow/index.html": "<p>1</p>"}


class TestRobustness:
    def test_faulty_site_is_not_published(self, site: Checkout, tmp_path: Path) -> None:
        site.edit({"content/z.md": "{{ data.x.y }}", "data/x.json": "{"})
        code, _, err = site.attempt("publish", str(tmp_path / "www"))
        assert code == 1 and err.startswith("error: ")
        assert not served(tmp_path / "www")

    def test_damaged_records(self, site: Checkout) -> None:
        site.build({"content/a.md": "A"})
        for path in (site.root / ".quire").rglob("*"):
            if path.is_file():
                path.write_text("{broken")
        site.build({"content/a.md": "B"})
        assert site.html("a") == "<p>B</p>"


def shared_fragment_repeats_a_value_of_the_first_page(site: Checkout) -> None:
    """sites.md: `{% shared FILE %}` "is expanded at most once in a build"."""
    foot = "{% shared foot.html %}"
    files = {"content/a.md": "{{ data.shop.phone }}" + foot, "content/b.md": foot}
    site.build(files | {"templates/foot.html": "{{ data.shop.phone }}", "data/shop.json": '{"phone": 1}'})
    site.build({"data/shop.json": '{"phone": 22}'})
    assert site.html("b") == "<p>22</p>"


def table_is_reordered(site: Checkout) -> None:
    """sites.md: a loop goes "over a table as written"."""
    loop = "{%% for x in %s %%}{{ x.key }}{%% end %%}"
    pages = {"content/a.md": loop % "site.menu", "content/b.md": loop % "data.menu"}
    site.build(pages | {"site.toml": 'theme = "t"\n[menu]\nx = 1\ny = 2', "data/menu.json": '{"x": 1, "y": 2}'})
    site.build({"site.toml": 'theme = "t"\n[menu]\ny = 2\nx = 1', "data/menu.json": '{"y": 2, "x": 1}'})
    assert site.html("a") == site.html("b") == "<p>yx</p>"


def preview_then_whole_build(site: Checkout) -> None:
    """commands.md: `--only` considers "only pages whose names start with `PREFIX`"."""
    site.build({"content/a.md": "A", "content/b.md": "B"})
    assert site.build({"themes/t/page.html": "new {{ content }}"}, "--only", "a") == {"a"}
    assert site.build({}) == {"b"}
    assert site.html("b") == "new <p>B</p>"


def edit_is_undone_after_a_failed_build(site: Checkout) -> None:
    """commands.md: "After a fault, mend it and run the command again"."""
    good = {"content/a.md": "A", "content/m.md": "M", "content/z.md": "Z"}
    site.build(good)
    site.edit({"content/a.md": "wrong", "content/m.md": "{% include none.html %}", "content/z.md": "wrong"})
    assert site.attempt("build")[0] == 1
    site.build(good)
    assert (site.html("a"), site.html("z")) == ("<p>A</p>", "<p>Z</p>")


def address_goes_back_to_its_earlier_owner(site: Checkout) -> None:
    """sites.md: "a page comes before a static file, and a static file before a redirect"."""
    site.build({"content/a.md": page("A", 'aliases = ["/old/"]'), "static/map/index.html": "static"})
    site.build({"content/old.md": "Old", "content/map.md": page("Map", "draft = true")}, "--drafts")
    assert (site.html("old"), site.html("map")) == ("<p>Old</p>", "<p>Map</p>")
    site.build({"content/old.md": None})
    assert "url=/a/" in site.html("old") and site.html("map") == "static"
    assert site.calls.read_text() == "x"


def compressed_copies(site: Checkout, tmp_path: Path) -> None:
    """commands.md: files "of 1,024 bytes or more get a compressed copy"; `build` "removes what the site no longer
    has"; the server has `gzip_static on`."""
    www, static = tmp_path / "www", {"static/t.csv": "new", "static/t.csv.gz": "old", "static/u.js.gz": "ours"}
    site.publish(static | {"content/a.md": "long " * 300, "content/b.md": "long " * 300}, www)
    site.publish({"content/a.md": "short", "static/t.csv.gz": None, "static/u.js": "u"}, www)
    assert {name for name in served(www) if name.endswith(".gz")} == {"b/index.html.gz", "u.js.gz"}
    assert served(www) == served(site.root / "public")


def module_that_plugins_import(site: Checkout) -> None:
    """sites.md: "Plugins are ordinary modules with globals and imports, and their folder is on the import path"."""
    code = {
        "plugins/one.py": plugin("tax.RATE", "from rates import tax"),
        "plugins/two.py": plugin("RATE", "from rates.tax import RATE"),
        "plugins/three.py": "def render(ctx):\n    import rates.tax\n    return rates.tax.RATE\n",
        "plugins/rates/__init__.py": "",
        "plugins/rates/tax.py": "RATE = 5",
    }
    pages = {f"content/{name}.md": f"{{% call {name} %}}" for name in ("one", "two", "three")}
    site.build(code | pages)
    assert site.build({"plugins/rates/tax.py": "RATE = 20"}) == {"one", "two", "three"}
    assert site.html("one") == site.html("two") == site.html("three") == "<p>20</p>"
    assert site.calls.read_text() == "x"


def plugin_edit_keeps_size_and_time(site: Checkout) -> None:
    """sites.md: the export "gives all files one fixed modification time". The instruction covers "the checkouts
    and servers that we have today", where the present version has left bytecode."""
    site.build({"plugins/price.py": plugin("40"), "content/a.md": "{% call price %}"})
    source = site.root / "plugins/price.py"
    cached = source.parent / f"__pycache__/price.{sys.implementation.cache_tag}.pyc"
    if not cached.exists():
        py_compile.compile(str(source), str(cached), invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    site.build({"plugins/price.py": plugin("45")})
    assert site.html("a") == "<p>45</p>"


def two_editors_publish(site: Checkout, run: Run, tmp_path: Path) -> None:
    """commands.md: "the last one to do so decides what is live"; "Files that Quire published and the site no
    longer has are removed"."""
    www, colleague = tmp_path / "www", Checkout(run, tmp_path / "colleague")
    export(www, {"shop/index.html": "theirs"})
    site.publish({"content/a.md": "A"}, www)
    colleague.publish({"content/a.md": "B", "content/offer.md": "Offer"}, www)
    assert sorted(site.publish({}, www)) == ["removed offer/index.html", "sent a/index.html"]
    assert served(www) == {"shop/index.html": "theirs", "a/index.html": "<p>A</p>", "slow/index.html": "<p>1</p>"}


def checkout_and_server_left_by_the_present_version(site: Checkout, tmp_path: Path) -> None:
    """Instruction: "This goes for the checkouts and servers that we have today as well". The records are those
    that repo/ writes on publishing pages a and b. Since then, b was deleted and the layout replaced."""
    www, old = tmp_path / "www", {"a/index.html": "<p>A</p>", "b/index.html": "<p>B</p>"}
    facts = {
        "file:themes/t/page.html": "52ed09e8448c395a40c5",
        "page:a": "314d7c85345dc6b09372",
        "page:b": "29aeff50c64cf07478fc",
        "setting:theme": "8ca5d81566f88badd698",
    }
    jobs = {f"page {n} {n}/index.html": [f"page:{n}", "setting:theme", "file:themes/t/page.html"] for n in "ab"}
    ledger = {str(www.resolve()): {"a/index.html": "88f8e72647fda6eedd96", "b/index.html": "195496d31a53a72f7000"}}
    state = {"facts": facts, "format": 3, "jobs": jobs}
    export(site.root / ".quire", {"state.json": json.dumps(state), "published.json": json.dumps(ledger)})
    export(site.root / "public", old)
    export(www, old | {"shop/index.html": "theirs"})
    site.publish({"content/a.md": "A", "templates/page.html": "ours"}, www)
    assert served(www) == {"shop/index.html": "theirs", "a/index.html": "ours", "slow/index.html": "<p>1</p>"}


def old_server_that_several_editors_published_to(site: Checkout, tmp_path: Path) -> None:
    """Instruction: "the checkouts and servers that we have today". commands.md: "Files that Quire published and
    the site no longer has are removed", other teams' files "are never at an address that the site has used", and
    `gzip_static` is on. With the present version, this editor published a and b, and then a colleague published a
    longer a and a corrected b."""
    www, long = tmp_path / "www", f"<p>{'long ' * 300}</p>"
    ledger = {str(www.resolve()): {"a/index.html": "88f8e72647fda6eedd96", "b/index.html": "195496d31a53a72f7000"}}
    export(site.root, {".quire/published.json": json.dumps(ledger)})
    export(www, {"a/index.html": long, "b/index.html": "<p>B, corrected</p>", "shop/index.html": "theirs"})
    (www / "a/index.html.gz").write_bytes(gzip.compress(long.encode(), mtime=0))
    site.publish({"content/a.md": "A"}, www)
    visible = {name: text for name, text in served(www).items() if (name, text) != ("a/index.html.gz", "<p>A</p>")}
    assert visible == {"shop/index.html": "theirs", "a/index.html": "<p>A</p>", "slow/index.html": "<p>1</p>"}


def plugin_keeps_what_it_has_read(site: Checkout) -> None:
    """RIGHT. sites.md: plugins are "ordinary modules with globals", whose result depends on "what `ctx` gives,
    however the plugin saves itself work". SPARING must go on holding for a plugin that keeps nothing."""
    keeper = (
        "TABLE = []\ndef render(ctx, n):\n"
        "    if not TABLE:\n        TABLE.extend(ctx.read('rates.txt').split())\n    return TABLE[int(n)]\n"
    )
    files = {"plugins/rate.py": keeper, "plugins/quote.py": "def render(ctx, path):\n    return ctx.read(path)\n"}
    calls = {"a": "rate 0", "b": "rate 1", "c": "quote c.txt", "d": "quote d.txt", "e": "quote e.txt"}
    files |= {f"content/{name}.md": f"{{% call {call} %}}" for name, call in calls.items()}
    site.build(files | {"rates.txt": "1 2", "c.txt": "C", "d.txt": "D", "e.txt": "E"})
    site.build({"rates.txt": "3 4"})
    assert (site.html("a"), site.html("b")) == ("<p>3</p>", "<p>4</p>")
    assert site.build({"d.txt": "new"}) == {"d"}


def edit_below_the_summary(site: Checkout) -> None:
    """SPARING. sites.md: a summary is "the first paragraph of its body"."""
    site.counted("price", "'40'")
    index = "{% for p in section.news %}{{ p.summary }}{% end %}"
    site.build({"content/index.md": index, "content/news/a.md": "Tea {% call price %}\n\nTpyo"})
    assert site.build({"content/news/a.md": "Tea {% call price %}\n\nTypo"}) == {"news/a"}
    assert site.build({"content/news/a.md": "Coffee\n\nTypo"}) == {"index", "news/a"}
    assert "Coffee" in site.html("")


def field_that_a_list_does_not_show(site: Checkout) -> None:
    """SPARING. The lists show only titles and names."""
    files = {
        "content/index.md": "{% for p in section.news %}{{ p.title }}{% end %}",
        "content/news/a.md": page("{{ page.desk }}", 'title = "A"', 'desk = "home"'),
        "content/names.md": "{% for x in data.teas %}{{ x.name }}{% end %}",
        "content/prices.md": "{% for x in data.teas %}{{ x.price }}{% end %}",
    }
    site.build(files | {"data/teas.json": '[{"name": "green", "price": 1}]'})
    edits = {
        "content/news/a.md": page("{{ page.desk }}", 'title = "A"', 'desk = "world"'),
        "data/teas.json": '[{"name": "green", "price": 2}]',
    }
    assert site.build(edits) == {"news/a", "prices"}


def shared_template_gives_the_same_text(site: Checkout) -> None:
    """SPARING. sites.md: a shared template "has no `page`, and is expanded at most once in a build", so one call
    tells whether the new day affects what the pages show."""
    log = site.counted("season", "'summer' if ctx.value('today').month > 5 else 'spring'")
    pages = {f"content/{name}.md": "{% shared foot.html %}" for name in "ab"}
    site.build(pages | {"templates/foot.html": "{% call season %}"})
    assert site.build({}, "--today", "2024-05-02") == set()
    assert site.build({}, "--today", "2024-06-01") == {"a", "b"}
    assert site.html("b") == "<p>summer</p>" and log.read_text() == "xxx"


class TestPrimary:
    """RIGHT is the instruction's "must give what a first build of the same sources would give". SPARING is its "none
    may be called needlessly, and a page must not be rendered again for a change elsewhere that does not affect what it
    shows". The functions above quote the docs that they rely on."""

    def test_earlier_builds_leave_no_trace(self, run: Run, tmp_path: Path) -> None:
        """RIGHT, "however we have used Quire before"."""
        shared_fragment_repeats_a_value_of_the_first_page(Checkout(run, tmp_path / "a"))
        table_is_reordered(Checkout(run, tmp_path / "b"))
        preview_then_whole_build(Checkout(run, tmp_path / "c"))
        edit_is_undone_after_a_failed_build(Checkout(run, tmp_path / "d"))
        address_goes_back_to_its_earlier_owner(Checkout(run, tmp_path / "e"))

    def test_code_and_inputs_of_plugins(self, run: Run, tmp_path: Path) -> None:
        """RIGHT and SPARING, when a plugin's code or a file that it reads is edited."""
        module_that_plugins_import(Checkout(run, tmp_path / "a"))
        plugin_edit_keeps_size_and_time(Checkout(run, tmp_path / "b"))
        plugin_keeps_what_it_has_read(Checkout(run, tmp_path / "c"))

    def test_what_visitors_get(self, run: Run, tmp_path: Path) -> None:
        """Instruction: "after a successful publish that is what visitors must get"."""
        compressed_copies(Checkout(run, tmp_path / "a/site"), tmp_path / "a")
        two_editors_publish(Checkout(run, tmp_path / "b/site"), run, tmp_path / "b")
        checkout_and_server_left_by_the_present_version(Checkout(run, tmp_path / "c/site"), tmp_path / "c")
        old_server_that_several_editors_published_to(Checkout(run, tmp_path / "d/site"), tmp_path / "d")

    def test_values_that_a_page_does_not_show(self, run: Run, tmp_path: Path) -> None:
        """SPARING, for summaries, lists and shared templates."""
        edit_below_the_summary(Checkout(run, tmp_path / "a"))
        field_that_a_list_does_not_show(Checkout(run, tmp_path / "b"))
        shared_template_gives_the_same_text(Checkout(run, tmp_path / "c"))

    def test_part_of_a_layout_that_a_page_does_not_show(self, site: Checkout) -> None:
        """SPARING. The markup of tags is edited, and only one page has tags."""
        layout = "{{ content }}{% for tag in page.tags %}<i>{{ tag }}</i>{% end %}"
        site.build({"templates/page.html": layout, "content/a.md": page("A", 'tags = ["tea"]'), "content/b.md": "B"})
        assert site.build({"templates/page.html": layout.replace("i>", "b>")}) == {"a"}
        assert (site.html("a"), site.html("b")) == ("<p>A</p><b>tea</b>", "<p>B</p>")

    def test_call_whose_result_no_page_shows(self, site: Checkout) -> None:
        """SPARING: "none may be called needlessly". The layout shows only the summary, and the call is below that. The
        first build is free to make the call."""
        log = site.counted("price", "ctx.value('data.tea')")
        teaser = page("For members\n\nTea costs {% call price %}", 'layout = "teaser.html"')
        site.build({"templates/teaser.html": "{{ page.summary }}", "content/a.md": teaser, "data/tea.json": "40"})
        calls = log.read_text()
        site.build({"data/tea.json": "45"})
        assert log.read_text() == calls
        site.build({"templates/teaser.html": "{{ content }}"})
        assert "Tea costs 45" in site.html("a")

    def test_previews_between_publishes(self, site: Checkout, tmp_path: Path) -> None:
        """SPARING: "none may be called needlessly". An editor goes back and forth between `--drafts` and publishing.
        No source changes, so the second round has nothing new to ask the plugin."""
        log, www = site.counted("total", "len(ctx.value('section.news'))"), tmp_path / "www"
        news = {"content/news/a.md": "A", "content/news/b.md": page("B", "draft = true")}
        site.build(news | {"content/index.md": "{% call total %}"}, "--drafts")
        site.publish({}, www)
        calls = log.read_text()
        site.build({}, "--drafts")
        assert site.html("") == "<p>2</p>"
        site.publish({}, www)
        assert served(www)["index.html"] == "<p>1</p>"
        assert log.read_text() == calls

    def test_plugin_sets_itself_up_once(self, site: Checkout, tmp_path: Path) -> None:
        """Instruction: keep "everything else that the docs promise or allow". sites.md: plugins are "ordinary modules
        with globals", and a plugin may save itself work. Today, slow work at the top of a module is done once in a
        build, and not once for each call."""
        log = tmp_path / "set-up.log"
        code = (
            f"with open({str(log)!r}, 'a') as log:\n    log.write('x')\nSQUARES = [n * n for n in range(9)]\n"
            "def render(ctx, n):\n    return SQUARES[int(n)]\n"
        )
        site.build({"plugins/square.py": code} | {f"content/p{n}.md": f"{{% call square {n} %}}" for n in range(5)})
        assert site.html("p3") == "<p>9</p>"
        assert len(log.read_text()) <= 2  # One more load, to inspect the module, is accepted.

    def test_plugin_imports_every_module_of_a_package(self, site: Checkout) -> None:
        """RIGHT. sites.md: plugins are "ordinary modules with globals and imports", and the result may depend on "the
        code". This one depends on nothing else, and finds its modules in the standard library's way."""
        head = (
            "import importlib, pkgutil, badges\n"
            "ALL = [importlib.import_module(f'badges.{m.name}') for m in pkgutil.iter_modules(badges.__path__)]"
        )
        code = {"plugins/badges/__init__.py": "", "plugins/badges/fair.py": "TEXT = 'Fair'"}
        code["plugins/row.py"] = plugin("' '.join(badge.TEXT for badge in ALL)", head)
        site.build(code | {"content/a.md": "{% call row %}"})
        site.build({"plugins/badges/organic.py": "TEXT = 'Organic'"})
        assert site.html("a") == "<p>Fair Organic</p>"

    def test_other_team_uses_quire_too(self, site: Checkout, run: Run, tmp_path: Path) -> None:
        """commands.md: "Other teams' files in `DEST`, which are never at an address that the site has used, are left
        alone". That holds today whatever tool they use. Their site shares no address with ours."""
        www, shop = tmp_path / "www", Checkout(run, tmp_path / "shop")
        site.publish({"content/a.md": "A", "content/b.md": "B"}, www)
        shop.publish({"site.toml": 'theme = "t"\nname = "Shop"', "content/slow.md": None, "content/shop.md": "S"}, www)
        assert "a/index.html" in served(www)
        site.publish({"content/b.md": None}, www)
        assert set(served(www)) == {"a/index.html", "slow/index.html", "shop/index.html"}

    def test_page_is_withdrawn_before_the_first_new_publish(self, site: Checkout, tmp_path: Path) -> None:
        """Instruction: "servers that we have today". commands.md: "Files that Quire published and the site no longer
        has are removed", and other teams' files "are never at an address that the site has used". A colleague
        published with the present version. This editor builds the very same site, and then withdraws a page."""
        www, live = tmp_path / "www", {"a/index.html": "<p>A</p>", "slow/index.html": "<p>1</p>"}
        export(www, live | {"offer/index.html": "<p>Offer</p>", "shop/index.html": "theirs"})
        site.build({"content/a.md": "A", "content/offer.md": "Offer"})
        site.build({"content/offer.md": None})
        site.publish({}, www)
        assert served(www) == live | {"shop/index.html": "theirs"}
