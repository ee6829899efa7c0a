"""Values. A Calc is good until the book next changes."""

import contextlib
import math
import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from . import cells
from .formula import Node, parse
from .grid import Area, Pos
from .store import Book

Value = float | str | bool | None

NUMBER = re.compile(r"-?[0-9]+\.?[0-9]*")
FIELD = re.compile(r"\{\{|\}\}|\{([^{}]+)\}")
ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
ORDER = {"=": operator.eq, "<>": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
FOLDS: dict[str, Callable[[list[float]], float]] = {"SUM": sum, "MIN": min, "MAX": max, "COUNT": len}


class CellError(Exception):
    pass


class Block(NamedTuple):
    sheet: str
    area: Area


def display(value: Value, style: str = "") -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return format(value, {"money": ".2f", "percent": ".0%"}.get(style, ".12g"))
    return value or ""


def number(value: Value) -> float:
    if isinstance(value, str):
        raise CellError("#VALUE!")
    return float(value or 0)


def is_once(text: str) -> bool:
    return text.startswith("=") and parse(text[1:])[:2] == ("call", "ONCE")


def memo_key(sheet: str, pos: Pos, text: str) -> str:
    return f"{sheet}!{pos}{text}"


def settle(book: Book) -> None:
    """Bring the memo up to date at the end of an edit."""
    wanted = {memo_key(*cell): cell for cell in cells.typed(book) if is_once(cell[2])}
    for key, _ in book.items("memo"):
        if key not in wanted:
            book.put("memo", key, None)
    for key, (sheet, pos, _) in wanted.items():
        with contextlib.suppress(CellError):
            book.put("memo", key, Calc(book).value(sheet, pos))


class Calc:
    def __init__(self, book: Book, bound: dict[str, Block] | None = None) -> None:
        self.book = book
        self.bound = bound or {}
        self.known: dict[tuple[str, Pos], Value] = {}
        self.active: set[object] = set()

    def guarded(self, key: object, work: Callable[[], Any]) -> Any:
        if key in self.active:
            raise CellError("#CYCLE!")
        self.active.add(key)
        try:
            return work()
        except RecursionError:
            raise CellError("#CYCLE!") from None
        finally:
            self.active.remove(key)

    def value(self, sheet: str, pos: Pos) -> Value:
        if (sheet, pos) not in self.known:
            self.known[sheet, pos] = self.guarded((sheet, pos), lambda: self.compute(sheet, pos))
        return self.known[sheet, pos]

    def compute(self, sheet: str, pos: Pos) -> Value:
        text = cells.content(self.book, sheet, pos)
        if text.startswith("="):
            result: Value = self.book.get("memo", memo_key(sheet, pos, text))
            if result is None:
                result = self.scalar(parse(text[1:]), sheet, pos)
            return 0.0 if result is None else result
        if text.startswith("'"):
            return text[1:]
        if NUMBER.fullmatch(text):
            return float(text)
        return FIELD.sub(lambda m: display(self.scalar(parse(m[1]), sheet, pos)) if m[1] else m[0][0], text) or None

    def spread(self, node: Node, sheet: str, pos: Pos) -> list[Value]:
        result = self.evaluate(node, sheet, pos)
        return [self.value(result.sheet, p) for p in result.area.cells()] if isinstance(result, Block) else [result]

    def scalar(self, node: Node, sheet: str, pos: Pos) -> Value:
        values = self.spread(node, sheet, pos)
        if len(values) != 1:
            raise CellError("#VALUE!")
        return values[0]

    def evaluate(self, node: Node, sheet: str, pos: Pos) -> Any:
        match node:
            case ("value", value):
                return value
            case ("ref", name, area) if target := (self.book.find(name) if name else sheet):
                return Block(target, area)
            case ("name", name) if name in self.bound:
                return self.bound[name]
            case ("name", name):
                if not (entry := self.book.get("names", name)):
                    raise CellError("#NAME?")
                return self.guarded(name, lambda: self.evaluate(parse(entry[1][1:]), entry[0], pos))
            case ("op", op, left, right):
                return self.operate(op, self.scalar(left, sheet, pos), self.scalar(right, sheet, pos))
            case ("call", name, args):
                return self.call(name, args, sheet, pos)
        raise CellError("#REF!")

    def operate(self, op: str, a: Value, b: Value) -> Any:
        if op == "&":
            return display(a) + display(b)
        if op in ORDER and (isinstance(a, str) or isinstance(b, str)):
            return ORDER[op](display(a), display(b))
        try:
            return (ORDER.get(op) or ARITHMETIC[op])(number(a), number(b))
        except ZeroDivisionError:
            raise CellError("#DIV/0!") from None

    def call(self, name: str, args: list[Node], sheet: str, pos: Pos) -> Value:
        def one(node: Node) -> Value:
            return self.scalar(node, sheet, pos)

        if name in FOLDS:
            numbers = [v for arg in args for v in self.spread(arg, sheet, pos) if isinstance(v, float)]
            return float(FOLDS[name](numbers)) if numbers else 0.0
        match name, args:
            case "COUNTIF", [where, what]:
                return float(self.spread(where, sheet, pos).count(one(what)))
            case "ROWS", [where] if isinstance(block := self.evaluate(where, sheet, pos), Block):
                return float(block.area.bottom - block.area.top + 1)
            case "ROW", []:
                return float(pos.row)
            case "IF", [test, yes, no]:
                return one(yes if one(test) else no)
            case "IFERROR", [first, fallback]:
                try:
                    return one(first)
                except CellError:
                    return one(fallback)
            case "LOG10", [arg] if (n := number(one(arg))) > 0:
                return math.log10(n)
            case "ONCE", [arg]:
                return one(arg)
        raise CellError("#VALUE!")
