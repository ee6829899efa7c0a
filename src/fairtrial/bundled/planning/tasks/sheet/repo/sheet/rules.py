"""Conditions that entries must meet."""

from . import cells
from .calc import Block, Calc, CellError
from .formula import adapt, parse
from .grid import Area, Pos
from .store import Book


def define(book: Book, name: str, sheet: str, area: Area, formula: str) -> None:
    book.put("rules", name, [sheet, str(area), formula])


def broken(book: Book, sheet: str, pos: Pos) -> list[str]:
    """The names of the rules that the cell breaks."""
    names = []
    for name, (home, where, formula) in book.items("rules"):
        area = Area.parse(where)
        if home == sheet and area.holds(pos) and cells.content(book, sheet, pos):
            node = parse(adapt(formula, pos.row - area.top, pos.col - area.left)[1:])
            try:
                if Calc(book, {"SCOPE": Block(sheet, area)}).scalar(node, sheet, pos):
                    continue
            except CellError:
                pass
            names.append(name)
    return sorted(names)


def covered(book: Book) -> set[tuple[str, Pos]]:
    return {(sheet, pos) for _, (sheet, where, _) in book.items("rules") for pos in Area.parse(where).cells()}
