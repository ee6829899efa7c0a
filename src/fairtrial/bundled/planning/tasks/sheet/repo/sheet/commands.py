"""The commands. Each takes the book and the rest of its line."""

import re
from collections.abc import Callable

from . import cells, rules
from .calc import FIELD, Calc, CellError, display, is_once, memo_key, settle
from .formula import parse, tokens
from .grid import Area, Pos, Refused
from .store import Book


def words(line: str, count: int) -> list[str]:
    parts = line.split(None, count - 1)
    if len(parts) != count:
        raise Refused("too few arguments")
    return parts


def sheet_id(book: Book, name: str) -> str:
    if (sheet := book.find(name)) is None:
        raise Refused(f"no such sheet: {name}")
    return sheet


def locate(book: Book, address: str) -> tuple[str, str]:
    name, bang, rest = address.rpartition("!")
    return sheet_id(book, name) if bang else "1", rest


def region(book: Book, address: str) -> tuple[str, Area]:
    sheet, rest = locate(book, address)
    return sheet, Area.parse(rest)


def checked(text: str) -> str:
    if text.startswith("="):
        parse(text[1:])
        if sum(token.upper() == "ONCE" for _, token in tokens(text)) > is_once(text):
            raise Refused("ONCE must be the whole formula")
    elif not text.startswith("'"):
        for source in filter(None, FIELD.findall(text)):
            parse(source)
    return text


def definition(text: str) -> str:
    if not text.startswith("=") or is_once(text):
        raise Refused(f"not allowed here: {text}")
    return checked(text)


def writable(book: Book, sheet: str, area: Area) -> None:
    if book.get("locks", sheet):
        for pos in area.cells():
            if cells.topmost(book, "locks", sheet, pos):
                raise Refused(f"{book.title(sheet)}!{pos} is locked")


def enter(book: Book, sheet: str, pos: Pos, text: str) -> None:
    writable(book, sheet, Area(*pos, *pos))
    book.put("cells", f"{sheet}!{pos}", text)
    book.put("memo", memo_key(sheet, pos, text), None)


def set_cell(book: Book, line: str) -> None:
    address, text = words(line, 2)
    sheet, rest = locate(book, address)
    enter(book, sheet, Pos.parse(rest), checked(text))
    if names := rules.broken(book, sheet, Pos.parse(rest)):
        raise Refused(f"{address} would break the rule {names[0]}")


def fill(book: Book, address: str, text: str) -> None:
    sheet, area = region(book, address)
    if is_once(checked(text)):
        raise Refused("ONCE cannot be filled")
    writable(book, sheet, area)
    cells.fill(book, sheet, area, text)


def get(book: Book, line: str) -> None:
    sheet, area = region(book, line)
    calc = Calc(book)

    def shown(pos: Pos) -> str:
        try:
            return display(calc.value(sheet, pos), cells.topmost(book, "formats", sheet, pos))
        except CellError as error:
            return str(error)

    for row in area.lines():
        print("\t".join(map(shown, row)))


def show(book: Book, line: str) -> None:
    sheet, area = region(book, line)
    for row in area.lines():
        print("\t".join(cells.content(book, sheet, pos) for pos in row))


def set_format(book: Book, line: str) -> None:
    address, style = words(line, 2)
    if style not in ("plain", "money", "percent"):
        raise Refused(f"no such style: {style}")
    cells.paint(book, "formats", *region(book, address), style)


def set_name(book: Book, line: str) -> None:
    address, formula = words(line, 2)
    sheet, name = locate(book, address)
    if tokens(name) != [("word", name)]:
        raise Refused(f"not a name: {name}")
    book.put("names", name.upper(), [sheet, definition(formula)])


def rule(book: Book, line: str) -> None:
    name, address, formula = words(line, 3)
    rules.define(book, name.lower(), *region(book, address), definition(formula))


def unrule(book: Book, name: str) -> None:
    if book.get("rules", name.lower()) is None:
        raise Refused(f"no such rule: {name}")
    book.put("rules", name.lower(), None)


def check(book: Book, line: str) -> None:
    for sheet, pos in sorted(rules.covered(book), key=lambda cell: (int(cell[0]), cell[1])):
        for name in rules.broken(book, sheet, pos):
            print(f"{book.title(sheet)}!{pos} {name}")


def snapshot(book: Book, line: str) -> None:
    name, address = words(line, 2)
    sheet, area = region(book, address)
    book.put("snapshots", name.lower(), [sheet, str(area), [cells.content(book, sheet, p) for p in area.cells()]])


def restore(book: Book, name: str) -> None:
    if (saved := book.get("snapshots", name.lower())) is None:
        raise Refused(f"no such snapshot: {name}")
    sheet, where, texts = saved
    for pos, text in zip(Area.parse(where).cells(), texts, strict=False):
        enter(book, sheet, pos, text)


def christen(book: Book, sheet: str, name: str) -> None:
    if not re.fullmatch(r"[A-Za-z]\w*", name) or book.find(name) not in (None, sheet):
        raise Refused(f"cannot call a sheet {name}")
    book.put("sheets", sheet, [*book.get("sheets", sheet, []), name])


def rename_sheet(book: Book, line: str) -> None:
    old, new = words(line, 2)
    christen(book, sheet_id(book, old), new)


COMMANDS: dict[str, Callable[[Book, str], None]] = {
    "set": set_cell,
    "fill": lambda book, line: fill(book, *words(line, 2)),
    "clear": lambda book, line: fill(book, line, ""),
    "get": get,
    "show": show,
    "format": set_format,
    "lock": lambda book, line: cells.paint(book, "locks", *region(book, line), "locked"),
    "unlock": lambda book, line: cells.paint(book, "locks", *region(book, line), ""),
    "name": set_name,
    "rule": rule,
    "unrule": unrule,
    "check": check,
    "snapshot": snapshot,
    "restore": restore,
    "add-sheet": lambda book, line: christen(book, str(len(book.items("sheets")) + 1), line),
    "rename-sheet": rename_sheet,
    "undo": lambda book, line: book.undo(),
}


def execute(book: Book, line: str) -> None:
    verb, *rest = line.split(None, 1)
    if verb not in COMMANDS:
        raise Refused(f"no such command: {verb}")
    try:
        COMMANDS[verb](book, "".join(rest))
        if book.pending:
            settle(book)
    except Refused:
        book.rollback()
        raise
    book.commit()
