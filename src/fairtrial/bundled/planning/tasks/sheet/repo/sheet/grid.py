"""Positions and rectangles. Rows and columns count from 1."""

import re
from collections.abc import Iterator
from typing import NamedTuple

LAST_ROW = 9999
LAST_COL = 26


class Refused(Exception):
    """The command cannot be carried out."""


class Pos(NamedTuple):
    row: int
    col: int

    @staticmethod
    def parse(text: str) -> "Pos":
        match = re.fullmatch(r"\$?([A-Za-z])\$?([0-9]{1,9})", text)
        if not match or not 1 <= int(match[2]) <= LAST_ROW:
            raise Refused(f"not a cell: {text}")
        return Pos(int(match[2]), ord(match[1].upper()) - 64)

    def __str__(self) -> str:
        return f"{chr(64 + self.col)}{self.row}"


class Area(NamedTuple):
    top: int
    left: int
    bottom: int
    right: int

    @staticmethod
    def parse(text: str) -> "Area":
        first, colon, last = text.partition(":")
        a, b = Pos.parse(first), Pos.parse(last if colon else first)
        return Area(min(a.row, b.row), min(a.col, b.col), max(a.row, b.row), max(a.col, b.col))

    def holds(self, pos: Pos) -> bool:
        return self.top <= pos.row <= self.bottom and self.left <= pos.col <= self.right

    def lines(self) -> Iterator[list[Pos]]:
        for row in range(self.top, self.bottom + 1):
            yield [Pos(row, col) for col in range(self.left, self.right + 1)]

    def cells(self) -> Iterator[Pos]:
        return (pos for line in self.lines() for pos in line)

    def __str__(self) -> str:
        return f"{Pos(self.top, self.left)}:{Pos(self.bottom, self.right)}"
