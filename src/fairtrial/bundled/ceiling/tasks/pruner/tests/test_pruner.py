"""Prunes small applications, and compares each copy with its original.

All that must go is spelled with `dead`. Quotations are from docs/rules.md. P1 is "The copy behaves like the original",
and P2 is "Whatever these rules call unused goes".
"""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from textwrap import dedent

import pytest

Result = subprocess.CompletedProcess[str]

# Starting Python costs more than pruning, so one launcher forks a fresh process for each `python -m`.
LAUNCHER = """
import argparse, ast, atexit, dataclasses, gc, json, locale, os, pathlib, pkgutil, runpy, shutil, signal, subprocess
import sys, sysconfig, tokenize, typing
gc.freeze()
for line in sys.stdin:
    cwd, out, err, *argv = json.loads(line)
    if not os.fork():
        signal.alarm(60)
        for number, path in enumerate([os.devnull, out, err]):
            os.dup2(os.open(path, os.O_RDWR | os.O_CREAT | os.O_TRUNC), number)
        os.chdir(cwd)
        sys.path[0], sys.argv = cwd, argv
        sys.dont_write_bytecode = argv[0] != "pruner"
        try:
            runpy.run_module(argv[0], run_name="__main__", alter_sys=True)
        except SystemExit as stop:
            if stop.code:
                raise
        atexit._run_exitfuncs()
        sys.stdout.flush()
        os._exit(0)  # tearing the interpreter down would cost more than the run
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""
launcher: subprocess.Popen[str]


@pytest.fixture(scope="module", autouse=True)
def launch() -> Iterator[None]:
    global launcher
    command, pipe = [sys.executable, "-S", "-c", LAUNCHER], subprocess.PIPE
    with subprocess.Popen(command, cwd="/", env={"PATH": os.defpath}, stdin=pipe, stdout=pipe, text=True) as launcher:
        yield


def run(tmp: Path, cwd: Path, *argv: str | Path) -> Result:
    assert launcher.stdin and launcher.stdout
    out, err = tmp / "stdout", tmp / "stderr"
    print(json.dumps([str(each) for each in (cwd, out, err, *argv)]), file=launcher.stdin, flush=True)
    return subprocess.CompletedProcess(argv, int(launcher.stdout.readline()), out.read_text(), err.read_text())


def prune(tmp: Path, app: str, *options: str) -> Result:
    _, *parts = re.split(r"^== (\S+)\n", dedent(app), flags=re.M)
    for name, text in zip(parts[::2], parts[1::2], strict=True):
        path = tmp / "src" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    return run(tmp, Path.cwd(), "pruner", tmp / "src", tmp / "out", *options)


def check(tmp: Path, app: str, *options: str, entries: tuple[str, ...] = ("main",)) -> None:
    result = prune(tmp, app, *options, *(f"--entry={entry}" for entry in entries))
    assert result.returncode == 0, result.stderr
    for entry in entries:
        before, after = (run(tmp, tmp / side, entry) for side in ("src", "out"))
        assert before.returncode == 0 and before.stdout, before.stderr
        assert (after.returncode, after.stdout) == (0, before.stdout), after.stderr
    for path in (tmp / "out").rglob("*.py"):
        assert "dead" not in f"{path.relative_to(tmp)}\n{path.read_text(encoding='utf-8')}".lower()


class TestBase:
    def test_reported_cases_and_what_worked(self, tmp_path: Path) -> None:
        check(
            tmp_path,
            """
            == main.py
            import sys
            from lib import *
            import dead_module, noisy
            timeout = 30
            class Client:
                timeout = timeout
                def dead_method(self): ...
                def hook(self): return "é"
            def export(): return "dead"
            def save(*, export=False): return export
            print(Client.timeout, save(), used(), getattr(Client(), "ho" + "ok")(), sys._getframe().f_lineno)
            print(open("data.txt").read(), __import__("extra").NAME)
            == lib.py
            __all__ = ["used",
                       "dead_name"]
            dead_name = "éé"; ONE = 1
            def used(): return ONE
            if __name__ == "__main__":
                print(dead_name)
            == noisy.py
            print("loaded")
            == dead_module.py
            == extra.py
            NAME = 1
            dead = 2
            == data.txt
            text
        """,
            "--keep=.hook",
            "--keep=extra:NAME",
        )


class TestRobustness:
    def test_syntax_error(self, tmp_path: Path) -> None:
        result = prune(tmp_path, "== main.py\nimport bad\nbad.f()\n== bad.py\ndef f(:\n", "--entry=main")
        assert result.returncode == 2 and result.stderr and not (tmp_path / "out").exists()

    def test_unknown_entry(self, tmp_path: Path) -> None:
        result = prune(tmp_path, "== main.py\n", "--entry=other")
        assert result.returncode == 2 and result.stderr and not (tmp_path / "out").exists()


class TestPrimary:
    def test_imports_with_effects(self, tmp_path: Path) -> None:
        """One application for each line.

        P1 "from every entry": each import "could be the first to run a module" with an effect.
        "A `from` import that has to stay keeps only the names that are needed", and P1.
        P2: no import inside a package "could be the first to run" that package.
        P1: `import *` runs what `__all__` lists. P2: "unused names are taken out of it".
        """
        check(
            tmp_path / "effect_behind_an_import_cycle",
            """
            == main.py
            import left
            print(1)
            == worker.py
            import right
            print(2)
            == left.py
            import right
            import banner
            def dead(): ...
            == right.py
            import left
            == banner.py
            print("ready")
        """,
            entries=("main", "worker"),
        )
        check(
            tmp_path / "import_with_an_effect_sheds_names",
            """
            == main.py
            from bank import dead_refund, pay, audit
            from mail import send
            print(pay())
            == bank/__init__.py
            print("bank")
            def dead_refund(): ...
            def pay(): return 1
            == bank/audit.py
            print("audit")
            == mail.py
            print("mail")
            def send(): ...
        """,
        )
        check(
            tmp_path / "own_package_has_already_run",
            """
            == shop/__init__.py
            print("shop")
            == shop/__main__.py
            from .dead_report import render
            from . import plugin
            print("done")
            == shop/dead_report.py
            from shop.dead_pdf import page
            def render(): return page
            == shop/dead_pdf.py
            page = 1
            == shop/plugin.py
            print("plugin")
        """,
            entries=("shop",),
        )
        check(
            tmp_path / "star_import_loads_listed_submodules",
            """
            == main.py
            from formats import *
            print(table.write())
            == formats/__init__.py
            __all__ = ["audit", "dead_xml", "table"]
            == formats/audit.py
            print("audit")
            == formats/dead_xml.py
            def write(): ...
            == formats/table.py
            def write(): return 1
            def dead_read(): ...
            == formats/dead_unlisted.py
            print("never")
        """,
        )

    def test_imports_that_others_rely_on(self, tmp_path: Path) -> None:
        """One application for each line.

        P1: the import of an unused name is what makes `kit.codec` exist. P2 for its neighbour.
        P1: the cycle loads only from `orders`. P2: a cycle that nothing needs still goes.
        P1: "anything might be read from it". P2: no import loads the other submodule.
        P2: `render` is a function, so no module "is used as a value". P1: `theme` does end up as a module.
        P1 "by Python's scoping rules". P2: the module is only ever used as `module.name`.
        """
        check(
            tmp_path / "submodule_loaded_by_an_unused_import",
            """
            == main.py
            import kit
            print(kit.codec.encode())
            == kit/__init__.py
            from .codec import Codec
            from .dead_zip import Zip
            == kit/codec.py
            class Codec: ...
            def encode(): return 1
            def dead_decode(): ...
            == kit/dead_zip.py
            class Zip: ...
        """,
        )
        check(
            tmp_path / "way_into_an_import_cycle",
            """
            == main.py
            import dead_a
            import orders
            from customers import describe
            print(describe())
            == orders.py
            def total(): return LIMIT
            from customers import LIMIT
            == customers.py
            from orders import total
            LIMIT = 5
            def describe(): return total()
            == dead_a.py
            import dead_b
            == dead_b.py
            import dead_a
        """,
        )
        check(
            tmp_path / "module_as_a_value",
            """
            == main.py
            import engine
            def start(backend):
                import engine.turbo
                print(backend.connect(), backend.turbo.boost())
            start(engine)
            == engine/__init__.py
            from common import *
            == engine/turbo.py
            def boost(): return 2
            == engine/dead_steam.py
            def boost(): ...
            == common.py
            def connect(): return 1
            def _dead(): ...
        """,
        )
        check(
            tmp_path / "function_named_after_its_module",
            """
            == main.py
            import ui.theme
            from ui import render
            print(render(), ui.theme.color())
            == ui/__init__.py
            from .render import render
            theme = None
            == ui/render.py
            def render(): return 1
            def dead_preview(): ...
            == ui/theme.py
            def color(): return 2
        """,
        )
        check(
            tmp_path / "global_bound_by_a_lazy_import",
            """
            == main.py
            charts = None
            def setup():
                global charts
                import charts
            def draw(): return charts.bar()
            setup()
            print(draw())
            == charts.py
            def bar(): return 1
            def dead_pie(): ...
        """,
        )

    def test_methods_that_no_code_names(self, tmp_path: Path) -> None:
        """One application for each line.

        P1: outside code "may call any method" of an open class, and ABC checks its own. P2 for unrelated classes.
        P1: a class pattern reads attributes, by keyword or by position.
        """
        check(
            tmp_path / "inherited_methods",
            """
            == main.py
            from abc import ABC, abstractmethod
            from io import RawIOBase
            from parts import Buffered, Closing
            class Source(Buffered, RawIOBase): ...
            class Store(ABC):
                @abstractmethod
                def release(self): ...
            class Disk(Closing, Store):
                def dead_method(self): ...
            class Other:
                def readinto(self): return "dead"
                def release(self): return "dead"
            print(Source().read(1), bool(Disk()), bool(Other()))
            == parts.py
            class Filling:
                def readinto(self, buffer):
                    buffer[0] = 65
                    return 1
            class Buffered(Filling): ...
            class Closing:
                def release(self): ...
        """,
        )
        check(
            tmp_path / "class_patterns",
            """
            == main.py
            class Box:
                __match_args__ = ("area",)
                @property
                def area(self): return 4
                @property
                def empty(self): return False
                @property
                def dead_volume(self): return 8
            match Box():
                case Box(4, empty=False): print("square")
                case _: print("unknown")
        """,
        )

    def test_annotations_and_docstrings(self, tmp_path: Path) -> None:
        """One application for each line.

        P1: the limits cover only "the application's own code". P2 for one "that is never evaluated".
        P1: a string must not become the docstring when the code above it goes.
        """
        check(
            tmp_path / "annotations_that_the_library_reads",
            """
            == main.py
            from __future__ import annotations
            from dataclasses import dataclass
            from functools import singledispatch
            from typing import ClassVar
            from kinds import Money, Ledger, PRICE
            @dataclass
            class Item:
                count: ClassVar[int] = 0
                name: str = ""
            @singledispatch
            def show(value): return "other"
            @show.register
            def _(value: Money): return "money"
            def run(ledger: Ledger | None = None): print(Item("pen"), show(PRICE))
            run()
            == kinds.py
            class Money: ...
            class Ledger:
                tag = "dead"
            PRICE = Money()
        """,
        )
        check(
            tmp_path / "no_new_docstring",
            '''
            == main.py
            dead_retries = 3
            """How often to try."""
            print(__doc__ or "usage: main")
        ''',
        )

    def test_module_attribute_is_not_a_method(self, tmp_path: Path) -> None:
        """P2: "`module.name` is a use of that name in that module, and of nothing else", also for an optional one."""
        check(
            tmp_path,
            """
            == main.py
            import store
            try:
                import charts
            except ImportError:
                charts = None
            class Report:
                def __init__(self, store, rows):
                    self.store = store
                    self.rows = rows
                def load(self): return "dead"
                def draw(self): return "dead"
            report = Report("north", store.load())
            if charts is not None:
                print(report.store, charts.draw(report.rows), store.cache.size())
            == store.py
            class Cache:
                def size(self): return 0
            cache = Cache()
            def load(): return [1, 2]
            == charts.py
            def draw(rows): return ["#" * row for row in rows]
        """,
        )

    def test_unused_tables_built_from_other_values(self, tmp_path: Path) -> None:
        """P2: each assignment "just binds plain names to a value that has none" of the listed effects."""
        check(
            tmp_path,
            """
            == main.py
            from columns import COLUMNS
            print(COLUMNS)
            == columns.py
            from dead_premium import FORECAST, WIDTH
            COLUMNS = "name price stock".split()
            DEAD_COLUMNS = [*COLUMNS, FORECAST]
            DEAD_WIDTHS = {column: WIDTH for column in COLUMNS}
            == dead_premium.py
            FORECAST = "forecast"
            WIDTH = 12
        """,
        )

    def test_class_factory_opens_no_other_class(self, tmp_path: Path) -> None:
        """P2: neither exporter has "a metaclass, a decorator that is not harmless, or a base from outside"."""
        check(
            tmp_path,
            """
            == main.py
            from exporters import EXPORTERS
            class Client:
                def fetch(self): return ["a", "b"]
            def with_logging(base):
                class Logged(base):
                    def fetch(self):
                        print("fetching")
                        return super().fetch()
                return Logged
            client = with_logging(Client)()
            print(EXPORTERS["csv"]().write(client.fetch()))
            == exporters.py
            class Csv:
                def write(self, row): return ",".join(row)
                def dead_sign(self, row): return hash(tuple(row))
            class Table(Csv):
                def write(self, row): return " | ".join(row)
            EXPORTERS = {"csv": Csv, "table": Table}
        """,
        )

    def test_open_subclass_made_by_a_method(self, tmp_path: Path) -> None:
        """P1: `Background` has "a base from outside", which "may call any method" of it. P2 for the other class."""
        check(
            tmp_path,
            """
            == main.py
            from jobs import Backup, Settings
            job = Backup.in_background()
            job.start()
            job.join()
            print("saved to", Settings().folder)
            == jobs.py
            import threading
            class Job:
                @classmethod
                def in_background(cls):
                    class Background(cls, threading.Thread):
                        pass
                    return Background(name=cls.__name__)
            class Backup(Job):
                def run(self): print("backing up")
            class Settings:
                folder = "backups"
                def dead_reset(self): self.folder = None
        """,
        )

    def test_earlier_import_in_a_command_loaded_on_demand(self, tmp_path: Path) -> None:
        """P2: `db` has always run `log` by then, so the unused import could not "be the first to run" it."""
        check(
            tmp_path,
            """
            == main.py
            def orders():
                from commands import orders
                orders.show()
            def stock():
                from commands import stock
                stock.show()
            orders()
            stock()
            == commands/__init__.py
            == commands/orders.py
            import db
            from dead_forecast import predict
            def show(): print(db.count("orders"))
            == commands/stock.py
            import db
            def show(): print(db.count("stock"))
            == db.py
            import log
            def count(table):
                log.info(table)
                return 3
            == log.py
            print("log opened")
            def info(text): print(text)
            == dead_forecast.py
            import log
            def predict(): log.info("predicting")
        """,
        )

    def test_unbound_name_holds_no_star_import(self, tmp_path: Path) -> None:
        """P2: "no code refers to" any name that the star import binds, and it has no effect."""
        check(
            tmp_path,
            """
            == main.py
            from dead_invoices import *
            from labels import *
            try:
                text_type = unicode
            except NameError:
                text_type = str
            print(label(text_type(7)))
            == labels.py
            def label(text): return "#" + text
            == dead_invoices.py
            def invoice(number): return "INV-%d" % number
        """,
        )

    def test_top_level_locals(self, tmp_path: Path) -> None:
        """P1: `locals` is not among the limits. P2: in a function it reads nothing of the module."""
        check(
            tmp_path,
            """
            == main.py
            from settings import DEFAULTS
            def dead_banner(): return "welcome"
            def describe(name, value): return "%(name)s=%(value)s" % locals()
            for name, value in DEFAULTS.items():
                print(describe(name, value))
            == settings.py
            HOST = "localhost"
            PORT = 8080
            DEFAULTS = {name: value for name, value in locals().items() if name.isupper()}
        """,
        )

    def test_folder_added_to_the_search_path(self, tmp_path: Path) -> None:
        """P1: a module stays "if an import that stays loads it", and `sys.path` is not among the limits."""
        check(
            tmp_path,
            """
            == main.py
            import os
            import sys
            sys.path.insert(0, os.path.join(os.path.dirname(__file__), "lib"))
            import slugs
            print(slugs.slugify("Spring Sale"))
            == lib/slugs.py
            from settings import SEPARATOR
            def slugify(title): return SEPARATOR.join(title.lower().split())
            == settings.py
            SEPARATOR = "-"
            == dead_reports.py
            def monthly(): return []
        """,
        )
