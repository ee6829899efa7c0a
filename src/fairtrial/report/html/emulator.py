"""Emulates a terminal to turn recorded output into rows of printable text. It is imported only when needed."""

from fairtrial.core.text import escape_unprintable
from fairtrial.terminal.driver import Emulator


class PlainTextEmulator(Emulator):
    """A terminal emulator whose screen reads as printable text, with coloured blanks drawn as blocks."""

    def __init__(self, columns: int, rows: int) -> None:
        super().__init__(columns, rows)
        self._stream.use_utf8 = False  # or pyte ignores the shifts by which curses draws lines
        self._columns = columns
        self._rows = [""] * rows
        self.cells_read = 0

    def read_rows(self) -> list[str]:
        """Return the text of each screen row. Only changed rows are read again, and counted in `cells_read`."""
        for y in self._grid.dirty.intersection(range(len(self._rows))):
            cells = (self._grid.buffer[y][x] for x in range(self._columns))
            glyphs = (_render_cell(cell.data, cell.reverse or cell.bg not in ("default", "black")) for cell in cells)
            self._rows[y] = "".join(glyphs).rstrip()
            self.cells_read += self._columns
        self._grid.dirty.clear()
        return self._rows.copy()


def _render_cell(data: str, filled: bool) -> str:
    if data == " ":
        return "█" if filled else " "  # a program may draw in coloured blanks alone
    return data[:3] if escape_unprintable(data) == data and data.isprintable() else "?"
