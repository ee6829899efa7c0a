"""The syntax of formulas."""

import re
from functools import cache
from typing import Any

from .grid import LAST_COL, LAST_ROW, Area, Pos, Refused

Node = tuple[Any, ...]

TOKEN = re.compile(
    r"""(?P<space>\s+) | (?P<string>"(?:[^"]|"")*") | (?P<dead>\#REF!) | (?P<sheet>[A-Za-z]\w*!)
    | (?P<cell>\$?[A-Za-z]\$?[0-9]+(?!\w)) | (?P<word>[A-Za-z]\w*) | (?P<number>[0-9]+\.?[0-9]*(?:[eE][-+]?[0-9]+)?)
    | (?P<op><>|<=|>=|[-+*/&=<>(),:]) | (?P<junk>.)""",
    re.VERBOSE,
)
LEVELS = [("=", "<>", "<", "<=", ">", ">="), ("&",), ("+", "-"), ("*", "/")]


def tokens(source: str) -> list[tuple[str, str]]:
    return [(match.lastgroup or "", match[0]) for match in TOKEN.finditer(source)]


def adapt(content: str, rows: int, cols: int) -> str:
    """The content as it reads that many rows down and columns to the right."""
    if not content.startswith("="):
        return content
    out = []
    for kind, text in tokens(content):
        if kind == "cell":
            pos, head = Pos.parse(text), text.rstrip("0123456789")
            row = pos.row if head.endswith("$") else pos.row + rows
            step = 0 if head.startswith("$") else cols
            if 1 <= row <= LAST_ROW and 1 <= pos.col + step <= LAST_COL:
                text = "".join(c if c == "$" else chr(ord(c) + step) for c in head) + str(row)
            else:
                text = "#REF!"
        out.append(text)
    return "".join(out)


class Parser:
    def __init__(self, source: str) -> None:
        self.source = source
        self.rest = [("end", ""), *(token for token in reversed(tokens(source)) if token[0] != "space")]

    def accept(self, *texts: str) -> str:
        return self.rest.pop()[1] if self.rest[-1][1] in texts else ""

    def require(self, condition: object) -> None:
        if not condition:
            raise Refused(f"bad formula: {self.source}")

    def expression(self, level: int = 0) -> Node:
        if level == len(LEVELS):
            return self.atom()
        node = self.expression(level + 1)
        while op := self.accept(*LEVELS[level]):
            node = ("op", op, node, self.expression(level + 1))
        return node

    def atom(self) -> Node:
        if self.accept("-"):
            return ("op", "-", ("value", 0.0), self.atom())
        if self.accept("("):
            node = self.expression()
            self.require(self.accept(")"))
            return node
        if self.rest[-1][0] in ("sheet", "cell", "dead"):
            return self.reference()
        kind, text = self.rest.pop()
        if kind == "number":
            return ("value", float(text))
        if kind == "string":
            return ("value", text[1:-1].replace('""', '"'))
        self.require(kind == "word")
        if not self.accept("("):
            return ("name", text.upper())
        args: list[Node] = []
        while not self.accept(")"):
            self.require(not args or self.accept(","))
            args.append(self.expression())
        return ("call", text.upper(), args)

    def reference(self) -> Node:
        sheet = self.rest.pop()[1][:-1] if self.rest[-1][0] == "sheet" else None
        corners = [self.corner()]
        if self.accept(":"):
            corners.append(self.corner())
        return ("dead",) if "#REF!" in corners else ("ref", sheet, Area.parse(":".join(corners)))

    def corner(self) -> str:
        kind, text = self.rest.pop()
        self.require(kind in ("cell", "dead"))
        return text if kind == "dead" else str(Pos.parse(text))


@cache
def parse(source: str) -> Node:
    parser = Parser(source)
    node = parser.expression()
    parser.require(len(parser.rest) == 1)
    return node
