"""Reads CSV, TSV, JSON rows or an xlsx workbook into a Sheet: the useful columns under the header.

Text may be separated by commas, tabs, semicolons or bars. The header may be in any letter case, within the first 50
rows. Blank rows and repeated headers are skipped.
"""

import csv
import io
import marshal
import re
import subprocess
import sys
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from fairtrial.core import limits
from fairtrial.core.errors import BadInput, suggest_spelling
from fairtrial.core.metrics import COST_METRICS
from fairtrial.core.text import join_names, shorten_to_line
from fairtrial.importers import files
from fairtrial.importers.options import AnalyzeOptions, column_key
from fairtrial.importers.results import quote_value

CellValue = str | float  # a float is one that the file itself typed as a number
NumberedRow = tuple[int, Sequence[CellValue]]  # numbered as an editor shows it
SEPARATORS = ",\t;|"
_HEADER_SEARCH_ROWS = 50
_MAX_KEY_DEPTH = 4
MAX_MEMORY_BYTES, _MAX_SECONDS = 2048 * limits.MB, 300
_FILLED_CELL = re.compile(rb"""\sr=["']([A-Za-z]*)([0-9]{1,20})["'][^<>]{0,400}+(?<!/)>""")


@dataclass
class Sheet:
    """The useful columns of one table, with the number that each row has in its file."""

    name: str
    header: list[str]  # the key of every column
    columns: dict[str, list[CellValue]]  # only those that can matter
    row_numbers: list[int] = field(default_factory=list)
    may_have_decimal_commas: bool = False
    errors: dict[int, str] = field(default_factory=dict)  # what JSON rows say under `error`, by their index

    def cite_row(self, index: int) -> str:
        """Return the file and row number of the row at `index`, for a message."""
        return f"{self.name}, row {self.row_numbers[index]}"


def _required_columns(options: AnalyzeOptions) -> set[str]:
    metric = column_key(options.metric)
    labels = map(column_key, (options.task or "task", *options.arm_columns))
    return {metric, f"{metric}_passed", f"{metric}_total", *labels}


def _is_useful_column(key: str, needed: set[str]) -> bool:
    return key in needed or key in COST_METRICS or key in ("repeat", "stage") or key.endswith(("_passed", "_total"))


def has_metric_column(keys: Iterable[str], options: AnalyzeOptions) -> bool:
    """Return whether these column keys hold the metric, or the two counts that make it."""
    metric, present = column_key(options.metric), set(keys)
    return metric in present or {f"{metric}_passed", f"{metric}_total"} <= present


def find_header(rows: Iterator[NumberedRow], options: AnalyzeOptions) -> tuple[int, NumberedRow]:
    """Return how much the likeliest of the first rows looks like the header, and that row.

    A score of 100 or more means that it names the metric. The earliest row wins a tie.
    """

    def likeness(row: NumberedRow) -> int:
        keys = {column_key(str(cell)) for cell in row[1][: files.MAX_COLUMNS]} - {""}
        return 100 * has_metric_column(keys, options) + 2 * len(keys & _required_columns(options)) + (len(keys) > 1)

    best = max(islice(rows, _HEADER_SEARCH_ROWS), key=likeness, default=(0, ()))
    return likeness(best), best


def missing_column_error(name: str, column: str, option: str, header: Iterable[str]) -> BadInput:
    """Return the error for a column that the table lacks, with a hint at those that it has."""
    known = [key[:60] for key in islice(filter(None, header), 200)]
    known += [key.removesuffix("_total") for key in known if key.endswith("_total")]
    hint = suggest_spelling(column, known)
    if not hint.startswith("Did"):
        hint = f"It has {join_names([quote_value(key) for key in known], 15) or 'none'}."
    return BadInput(f"{name} has no column {quote_value(column)}. {hint} Name the right one with {option}.")


def build_sheet(name: str, header: NumberedRow, rows: Iterable[NumberedRow], options: AnalyzeOptions) -> Sheet:
    """Return the useful columns of the rows below `header`. Raise BadInput if a row does not fit it."""
    if len(header[1]) > files.MAX_COLUMNS:
        raise BadInput(f"{name} is over the limit of {files.MAX_COLUMNS:,} columns. Remove those that are not needed.")
    keys, needed = [column_key(str(cell)) for cell in header[1]], _required_columns(options)
    if not has_metric_column(keys, options):
        raise missing_column_error(name, options.metric, "--metric", keys)
    positions: dict[str, int] = {}
    for position, key in enumerate(keys):
        if _is_useful_column(key, needed) and positions.setdefault(key, position) != position:
            raise BadInput(f"{name}, row {header[0]}: two columns are named {quote_value(key)}. Rename one.")
    sheet = Sheet(name, keys, {key: [] for key in positions})
    min_cells = 1 + max(position for key, position in positions.items() if key in needed)
    for number, cells in rows:
        if number <= header[0] or cells == header[1] or _is_blank(cells):
            continue
        # Either way, the cells may have slipped out from under their names.
        if len(cells) < min_cells or not _is_blank(cells[len(keys) :]):
            raise BadInput(
                f"{name}, row {number}: the header has {len(keys)} cells and this row has {len(cells)}. Give it one "
                "for each column, put quotes round any that holds the separator, or remove the row."
            )
        sheet.row_numbers.append(number)
        files.check_row_limit(len(sheet.row_numbers), name)
        for key, position in positions.items():
            sheet.columns[key].append(cells[position] if position < len(cells) else "")
    return sheet


def _is_blank(cells: Sequence[CellValue]) -> bool:
    return all(isinstance(cell, str) and not cell.strip() for cell in cells)


def read_csv(text: str, name: str, options: AnalyzeOptions) -> Sheet:
    """Read CSV or TSV as a Sheet. The separator is the one under which the header appears."""
    with allowing_long_cells():
        headers = {separator: find_header(read_first_csv_rows(text, separator), options) for separator in SEPARATORS}
        separator = max(headers, key=lambda separator: headers[separator][0])
        sheet = build_sheet(name, headers[separator][1], read_csv_rows(text, separator, name), options)
    sheet.may_have_decimal_commas = separator == ";"
    return sheet


@contextmanager
def allowing_long_cells() -> Iterator[None]:
    """Lift the csv module's limit on the size of a cell, which a model's answer can pass."""
    usual = csv.field_size_limit(files.MAX_FILE_BYTES)
    try:
        yield
    finally:
        csv.field_size_limit(usual)


def read_first_csv_rows(text: str, separator: str) -> Iterator[NumberedRow]:
    """Yield the rows among which a header is sought."""
    with suppress(BadInput):  # under the wrong separator, quotes make no sense
        yield from islice(read_csv_rows(text[:1_000_000], separator, ""), _HEADER_SEARCH_ROWS)


def read_csv_rows(text: str, separator: str, name: str) -> Iterator[NumberedRow]:
    """Yield each row that is not a comment. Raise BadInput if a quote does not close."""
    lines = (line[0] for line in re.finditer(r"[^\n]+\n?|\n", text))
    # Strict, since a quote left open would swallow the rows below it.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    number = 1
    try:
        for cells in reader:
            if number > 10 * files.MAX_ROWS:
                files.check_row_limit(number, name)
            if not (len(cells) == 1 and cells[0].startswith("#")):
                yield number, cells
            number = reader.line_num + 1
    except csv.Error:
        raise BadInput(
            f"{name}, row {number}: a quote does not close at the end of its cell. Close or remove it."
        ) from None


def read_json_rows(rows: Iterable[tuple[int, Any]], name: str, options: AnalyzeOptions) -> Sheet:
    """Read numbered JSON objects as a Sheet. A nested key is a column named `outer.inner`."""
    sheet, needed, key_of = Sheet(name, [], {}), _required_columns(options), cache(column_key)
    kept: dict[str, bool] = {}
    for number, row in rows:
        if not isinstance(row, dict):
            raise BadInput(f"{name}, row {number} is not a JSON object. Write one object for each trial.")
        for path, value in flatten_keys(row):
            if (key := key_of(path)) not in kept:
                kept[key] = _is_useful_column(key, needed)
                if kept[key]:
                    sheet.columns[key] = []
            if kept[key]:
                column = sheet.columns[key]
                if len(column) > len(sheet.row_numbers):
                    raise BadInput(f"{name}, row {number}: two keys are named {quote_value(key)}. Rename one.")
                column += [""] * (len(sheet.row_numbers) - len(column)) + [_json_to_cell(value)]
        if (error := row.get("error")) and isinstance(error, str | dict):
            sheet.errors[len(sheet.row_numbers)] = shorten_to_line(str(error)[:200], 60)
        sheet.row_numbers.append(number)
        files.check_row_limit(len(sheet.row_numbers), name)
        if len(sheet.row_numbers) * len(sheet.columns) > files.MAX_SHEET_CELLS:
            limit = f"{files.MAX_SHEET_CELLS:,} values"
            raise BadInput(f"{name} is over the limit of {limit}. Remove keys that are not needed.")
    if not has_metric_column(kept, options):
        raise missing_column_error(name, options.metric, "--metric", kept)
    for column in sheet.columns.values():
        column += [""] * (len(sheet.row_numbers) - len(column))
    sheet.header = list(kept)
    return sheet


def parse_json_lines(text: str, name: str) -> Iterator[tuple[int, Any]]:
    """Yield the number and the value of each line that is not blank."""
    number, start = 1, 0
    for line in re.finditer(r"\S[^\n]*", text):
        number, start = number + text.count("\n", start, line.start()), line.start()
        yield number, files.parse_json(line[0].lstrip("\ufeff"), f"{name}, row {number}")


def flatten_keys(row: Mapping[str, Any], prefix: str = "", depth: int = _MAX_KEY_DEPTH) -> Iterator[tuple[str, Any]]:
    """Yield each key of a JSON object with its value, naming a nested key `outer.inner`."""
    for key, value in row.items():
        if isinstance(value, dict) and depth:
            yield from flatten_keys(value, f"{prefix}{key}.", depth - 1)
        else:
            yield prefix + key, value


def _json_to_cell(value: object) -> CellValue:
    if value is None:
        return ""
    return value if isinstance(value, float) else str(value)  # as text, a long integer task ID keeps every digit


def read_workbook(path: Path, options: AnalyzeOptions) -> Sheet:
    """Read, as a Sheet, the one visible sheet of an xlsx workbook that has the header."""
    sheets = _read_sheets_in_subprocess(path)
    found = [(*find_header(enumerate(rows, 1), options), name) for name, rows in sheets.items()]
    likeness, header, name = max(found, key=lambda candidate: candidate[0])
    if (
        likeness >= 100
        and len(same := [quote_value(candidate[2]) for candidate in found if candidate[0] == likeness]) > 1
    ):
        raise BadInput(f"{path}: the sheets {same[0]} and {same[1]} both hold such a table. Hide all but one.")
    return build_sheet(f"{path}, sheet {quote_value(name)}", header, enumerate(sheets[name], 1), options)


def _read_sheets_in_subprocess(path: Path) -> dict[str, list[list[CellValue]]]:
    program = Path(__file__).with_name("workbook_program.py")
    caps = MAX_MEMORY_BYTES, files.MAX_SHEET_CELLS, files.MAX_UNPACKED_BYTES
    argv = [sys.executable, "-P", str(program), *map(str, caps)]
    try:
        packed = _check_size_and_repack(path)
        process = subprocess.run(argv, input=packed, capture_output=True, timeout=_MAX_SECONDS, check=True)
        answer = marshal.loads(process.stdout) or "it has no visible sheet"
    except subprocess.TimeoutExpired:
        answer = f"it takes over the limit of {_MAX_SECONDS} seconds"
    except subprocess.CalledProcessError as error:
        answer = error.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        if error.returncode < 0:
            answer = f"it needs over the limit of {limits.format_megabytes(MAX_MEMORY_BYTES)} of memory"
    if isinstance(answer, dict):
        return answer
    raise BadInput(f"{path} cannot be read as xlsx ({shorten_to_line(answer, 80)}). Save it again, or as CSV.")


def _check_size_and_repack(path: Path) -> bytes:
    """Return the workbook packed anew, after checking that its sheets span few enough cells."""
    # So only what was measured reaches calamine, which trusts sizes and allocates a sheet's whole rectangle.
    members, packed, cells = files.read_zip_members(path), io.BytesIO(), 0
    if "xl/workbook.xml" not in members:
        raise BadInput(f"{path} is an archive but not an xlsx workbook. Unpack it, or save it as xlsx or CSV.")
    with zipfile.ZipFile(packed, "w") as archive:
        for name, data in members.items():
            if b"sheetData" in data and (cells := cells + _count_spanned_cells(data)) > files.MAX_SHEET_CELLS:
                limit = f"{files.MAX_SHEET_CELLS:,} cells"
                raise BadInput(f"{path} spans over the limit of {limit}. Clear stray cells, or save as CSV.")
            archive.writestr(zipfile.ZipInfo(name), data)
    return packed.getvalue()


def _count_spanned_cells(xml: bytes) -> int:
    columns, height = set(), 0
    for match in _FILLED_CELL.finditer(xml):
        if match[1]:
            columns.add(match[1][:8])
            height = max(height, int(match[2]))
    widths = (sum((letter - 64) * 26**place for place, letter in enumerate(name.upper()[::-1])) for name in columns)
    return max(height * max(widths, default=0), xml.count(b"</c>"))
