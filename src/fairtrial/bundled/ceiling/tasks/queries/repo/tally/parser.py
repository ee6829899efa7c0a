"""Reads statements, and checks their names and types against the catalog."""

import re
from collections.abc import Callable
from datetime import date
from typing import TypeVar

from .model import ALWAYS, ORDER, PERIODS, Cond, Figure, Logic, Query, Refusal, Term, Test, Value
from .store import Store

T = TypeVar("T")
TOKEN = re.compile(r"'(?:[^']|'')*'|-?[0-9]+|\w+|[<>!]=|\S")
ANY = ("int", "date", "text")
FIGURES = {"count": ANY, "sum": ANY[:1], "avg": ANY[:1], "min": ANY[:2], "max": ANY[:2]}


class Parser:
    def __init__(self, text: str, store: Store) -> None:
        self.tokens = [t if t[0] == "'" else t.lower() for t in TOKEN.findall(text)]
        self.store = store
        self.types: dict[str, str] = {}

    def take(self, phrase: str) -> bool:
        words = phrase.split()
        if self.tokens[: len(words)] != words:
            return False
        del self.tokens[: len(words)]
        return True

    def need(self, phrase: str) -> None:
        if not self.take(phrase):
            raise Refusal(f"expected {phrase}")

    def next(self) -> str:
        if not self.tokens:
            raise Refusal("the statement ends early")
        return self.tokens.pop(0)

    def end(self) -> None:
        if self.tokens:
            raise Refusal(f"unexpected {self.tokens[0]}")

    def name(self) -> str:
        if not (word := self.next()).isidentifier():
            raise Refusal(f"{word} is not a name")
        return word

    def several(self, read: Callable[[], T], between: str = ",") -> tuple[T, ...]:
        found = [read()]
        while self.take(between):
            found.append(read())
        return tuple(found)

    def enclosed(self, read: Callable[[], T]) -> T:
        self.need("(")
        found = read()
        self.need(")")
        return found

    def table(self, name: str) -> str:
        if name not in self.store.tables:
            raise Refusal(f"no table {name}")
        self.types = self.store.tables[name]["types"]
        return name

    def column(self, name: str, kinds: tuple[str, ...] = ANY) -> str:
        if self.types.get(name) not in kinds:
            raise Refusal(f"no {' or '.join(kinds)} column {name}")
        return name

    def literal(self, kind: str) -> Value:
        word = self.next()
        if word == "null":
            return None
        try:
            if kind == "int":
                return int(word)
            if len(word) > 1 and word[0] == "'":
                text = word[1:-1].replace("''", "'")
                return date.fromisoformat(text).isoformat() if kind == "date" else text
        except ValueError:
            pass
        raise Refusal(f"{word} is not a valid {kind}")

    def record(self, kinds: list[str]) -> list[Value]:
        values = []
        for kind in kinds:
            self.need("," if values else "(")
            values.append(self.literal(kind))
        self.need(")")
        return values

    def term(self) -> Term:
        name, width = self.name(), 0
        if not self.take("("):
            return Term(self.column(name))
        if name not in ("bucket", *PERIODS, *self.store.lookups):
            raise Refusal(f"no function or lookup {name}")
        column = self.column(self.name(), ("date" if name in PERIODS else "int" if name == "bucket" else "text",))
        if name == "bucket":
            self.need(",")
            if (width := self.literal("int") or 0) < 1:
                raise Refusal("a bucket's width must be positive")
        self.need(")")
        return Term(column, name, width)

    def cond(self) -> Cond:
        def joined(op: str, read: Callable[[], Cond]) -> Cond:
            parts = self.several(read, op)
            return Logic(op, parts) if parts[1:] else parts[0]

        return joined("or", lambda: joined("and", self.test))

    def test(self) -> Cond:
        if self.take("not"):
            return Logic("not", (self.test(),))
        if self.tokens[:1] == ["("]:
            return self.enclosed(self.cond)
        term = self.term()
        kind = self.types[term.column]
        negated, op = self.take("not"), self.next()
        found: Cond
        if op == "in":
            found = Test(term, op, self.enclosed(lambda: self.several(lambda: self.literal(kind))))
        elif op == "between" and kind != "text":
            low = Test(term, ">=", (self.literal(kind),))
            self.need("and")
            found = Logic("and", (low, Test(term, "<=", (self.literal(kind),))))
        elif op == "is" and not negated:
            found, negated = Test(term, "null"), self.take("not")
            self.need("null")
        elif op in ("=", "!=") and not negated:
            found, negated = Test(term, "in", (self.literal(kind),)), op == "!="
        elif op in ORDER and kind != "text" and not negated:
            found = Test(term, op, (self.literal(kind),))
        else:
            raise Refusal(f"cannot use {op} here")
        return Logic("not", (found,)) if negated else found

    def where(self) -> Cond:
        return self.cond() if self.take("where") else ALWAYS

    def item(self) -> Term | Figure:
        func = next((name for name in FIGURES if self.take(name + " (")), None)
        if func is None:
            return self.term()
        kinds = FIGURES[func]
        if func == "count" and self.take("distinct"):
            func = "distinct"
        column = "" if func == "count" and self.take("*") else self.column(self.name(), kinds)
        self.need(")")
        return Figure(func, column, self.enclosed(self.where) if self.take("filter") else ALWAYS)

    def query(self) -> Query:
        self.need("select")
        if "from" not in self.tokens[:-1]:
            raise Refusal("expected from and a table")
        table = self.table(self.tokens[self.tokens.index("from") + 1])
        items = self.several(self.item)
        self.need(f"from {table}")
        query = Query(table, items, self.where(), self.several(self.term) if self.take("group by") else ())
        self.end()
        if any(isinstance(item, Term) and item not in query.keys for item in items):
            raise Refusal("a selected term must be in GROUP BY")
        return query
