"""What each cell holds, and how it is dressed."""

from .formula import adapt
from .grid import Area, Pos
from .store import Book


def paint(book: Book, table: str, sheet: str, area: Area, value: str) -> None:
    book.put(table, sheet, [*book.get(table, sheet, []), [str(area), value]])


def topmost(book: Book, table: str, sheet: str, pos: Pos) -> str:
    for where, value in reversed(book.get(table, sheet, [])):
        area = Area.parse(where)
        if area.holds(pos):
            return adapt(value, pos.row - area.top, pos.col - area.left)
    return ""


def typed(book: Book) -> list[tuple[str, Pos, str]]:
    return [(key.split("!")[0], Pos.parse(key.split("!")[1]), text) for key, text in book.items("cells")]


def content(book: Book, sheet: str, pos: Pos) -> str:
    text: str | None = book.get("cells", f"{sheet}!{pos}")
    return topmost(book, "fills", sheet, pos) if text is None else text


def fill(book: Book, sheet: str, area: Area, text: str) -> None:
    for home, pos, _ in typed(book):
        if home == sheet and area.holds(pos):
            book.put("cells", f"{sheet}!{pos}", None)
    paint(book, "fills", sheet, area, text)
