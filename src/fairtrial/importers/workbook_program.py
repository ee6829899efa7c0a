"""Reads a workbook from standard input, and writes its visible sheets' cells, or else why it cannot.

It is a program of its own because calamine trusts a file's sizes, and aborts its process when memory runs out.
"""

import contextlib
import io
import marshal
import resource
import sys

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum


def read_visible_sheets(data: bytes, cells: int, characters: int) -> dict[str, list[list[str | float]]]:
    """Return the rows of each visible sheet, or raise ValueError past the limit on cells or on characters."""
    too_many = f"it spans over the limit of {cells:,} cells"
    too_long = f"its cells hold over the limit of {characters >> 20} MB of text"
    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    sheets: dict[str, list[list[str | float]]] = {}
    for about in book.sheets_metadata:
        if about.visible != SheetVisibleEnum.Visible or about.typ != SheetTypeEnum.WorkSheet:
            continue
        sheet, sheets[about.name] = book.get_sheet_by_name(about.name), []
        if sheet.start is None:  # it is empty
            continue
        for values in sheet.iter_rows():
            row = [value if isinstance(value, str | float) else str(value) for value in values]
            cells -= len(row)
            characters -= sum(len(cell) for cell in row if isinstance(cell, str))
            if min(cells, characters) < 0:
                raise ValueError(too_many if cells < 0 else too_long)
            sheets[about.name].append(row)
    return sheets


def main() -> None:
    """Limit memory, read the workbook from standard input, and write the answer with marshal."""
    memory, cells, characters = map(int, sys.argv[1:])
    for limit, most in ((resource.RLIMIT_CORE, 0), (resource.RLIMIT_AS, memory)):
        with contextlib.suppress(ValueError, OSError):  # a lower limit stands already, or macOS has none
            resource.setrlimit(limit, (most, most))
    try:
        answer = marshal.dumps(read_visible_sheets(sys.stdin.buffer.read(), cells, characters))
    except BaseException as error:  # a panic in calamine is not an Exception
        answer = marshal.dumps(str(error)[:200] or type(error).__name__)
    sys.stdout.buffer.write(answer)


if __name__ == "__main__":
    main()
