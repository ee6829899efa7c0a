"""Finds the header of a table and keeps its useful columns as a Sheet. Reads CSV, TSV and JSON Lines into one."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from typing import Any

from fairtrial.core.errors import BadInput, suggest_spelling
from fairtrial.core.metrics import COST_METRICS
from fairtrial.core.text import join_names
from fairtrial.importers import files
from fairtrial.importers.options import AnalyzeOptions, column_key
from fairtrial.importers.results import quote

CellValue = str | float  # a float is one that the file itself typed as a number


NumberedRow = tuple[int, Sequence[CellValue]]  # numbered as an editor shows it
_HEADER_SEARCH_ROWS = 50
_MAX_KEY_DEPTH = 4


@dataclass
class Sheet:
    name: str
    header: list[str]  # the key of every column
    columns: dict[str, list[CellValue]]  # only those that can matter
    row_numbers: list[int] = field(default_factory=list)
    may_have_decimal_commas: bool = False  # whether it may have decimal commas

    def locate(self, index: int) -> str:
        return f"{self.name}, row {self.row_numbers[index]}"


def _required_columns(options: AnalyzeOptions) -> set[str]:
    metric = column_key(options.metric)
    return {
        metric,
        f"{metric}_passed",
        f"{metric}_total",
        *map(column_key, (options.task or "task", *options.arm_columns)),
    }


def _is_useful_column(key: str, needed: set[str]) -> bool:
    return key in needed or key in COST_METRICS or key == "repeat" or key.endswith(("_passed", "_total"))


def _has_metric_column(keys: Iterable[str], options: AnalyzeOptions) -> bool:
    metric, present = column_key(options.metric), set(keys)
    return metric in present or {f"{metric}_passed", f"{metric}_total"} <= present


def find_header(rows: Iterator[NumberedRow], options: AnalyzeOptions) -> tuple[int, NumberedRow]:
    """Of the first rows, the earliest that is most like the header, and how like it: 100 or more will do."""

    def likeness(row: NumberedRow) -> int:
        keys = {column_key(str(cell)) for cell in row[1][: files.MAX_COLUMNS]} - {""}
        return 100 * _has_metric_column(keys, options) + 2 * len(keys & _required_columns(options)) + (len(keys) > 1)

    best = max(islice(rows, _HEADER_SEARCH_ROWS), key=likeness, default=(0, ()))
    return likeness(best), best


def missing_column_error(name: str, column: str, option: str, header: Iterable[str]) -> BadInput:
    known = [key[:60] for key in islice(filter(None, header), 200)]
    known += [key.removesuffix("_total") for key in known if key.endswith("_total")]
    hint = suggest_spelling(column, known)
    hint = hint if hint.startswith("Did") else f"It has {join_names([quote(key) for key in known], 15) or 'none'}."
    return BadInput(f"{name} has no column {quote(column)}. {hint} Name the right one with {option}.")


def build_sheet(name: str, header: NumberedRow, rows: Iterable[NumberedRow], options: AnalyzeOptions) -> Sheet:
    if len(header[1]) > files.MAX_COLUMNS:
        raise BadInput(f"{name} is over the limit of {files.MAX_COLUMNS:,} columns. Remove those that are not needed.")
    keys, needed = [column_key(str(cell)) for cell in header[1]], _required_columns(options)
    if not _has_metric_column(keys, options):
        raise missing_column_error(name, options.metric, "--metric", keys)
    places: dict[str, int] = {}
    for place, key in enumerate(keys):
        if _is_useful_column(key, needed) and places.setdefault(key, place) != place:
            raise BadInput(f"{name}, row {header[0]}: two columns are named {quote(key)}. Rename one.")
    sheet = Sheet(name, keys, {key: [] for key in places})
    least = 1 + max(place for key, place in places.items() if key in needed)
    for number, cells in rows:
        if number <= header[0] or cells == header[1] or _is_blank(cells):
            continue
        # Either way, the cells may have slipped out from under their names.
        if len(cells) < least or not _is_blank(cells[len(keys) :]):
            raise BadInput(
                f"{name}, row {number}: the header has {len(keys)} cells and this row has {len(cells)}. Give it one "
                "for each column, put quotes round any that holds the separator, or remove the row."
            )
        sheet.row_numbers.append(number)
        files.check_row_limit(len(sheet.row_numbers), name)
        for key, place in places.items():
            sheet.columns[key].append(cells[place] if place < len(cells) else "")
    return sheet


def _is_blank(cells: Sequence[CellValue]) -> bool:
    return not any(not isinstance(cell, str) or cell.strip() for cell in cells)


def read_csv(text: str, name: str, options: AnalyzeOptions) -> Sheet:
    usual = csv.field_size_limit(files.MAX_FILE_BYTES)
    try:
        headers = {mark: find_header(_read_first_csv_rows(text, mark), options) for mark in ",\t;|"}
        mark = max(headers, key=lambda mark: headers[mark][0])
        sheet = build_sheet(name, headers[mark][1], _read_csv_rows(text, mark, name), options)
    finally:
        csv.field_size_limit(usual)
    sheet.may_have_decimal_commas = mark == ";"
    return sheet


def _read_first_csv_rows(text: str, mark: str) -> Iterator[NumberedRow]:
    with suppress(BadInput):  # under the wrong separator, quotes make no sense
        yield from islice(_read_csv_rows(text[:1_000_000], mark, ""), _HEADER_SEARCH_ROWS)


def _read_csv_rows(text: str, mark: str, name: str) -> Iterator[NumberedRow]:
    lines = (line[0] for line in re.finditer(r"[^\n]+\n?|\n", text))
    # Strict, since a quote left open would swallow the rows below it.
    reader = csv.reader(lines, delimiter=mark, skipinitialspace=True, strict=True)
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


def read_json_lines(text: str, name: str, options: AnalyzeOptions) -> Sheet:
    sheet, needed, key_of = Sheet(name, [], {}), _required_columns(options), cache(column_key)
    kept: dict[str, bool] = {}
    for number, record in _read_json_rows(text, name):
        if not isinstance(record, dict):
            raise BadInput(f"{name}, row {number} is not a JSON object. Write one object for each trial.")
        for path, value in _flatten_keys(record, "", _MAX_KEY_DEPTH):
            if (key := key_of(path)) not in kept:
                kept[key] = _is_useful_column(key, needed)
                if kept[key]:
                    sheet.columns[key] = []
            if kept[key]:
                column = sheet.columns[key]
                if len(column) > len(sheet.row_numbers):
                    raise BadInput(f"{name}, row {number}: two keys are named {quote(key)}. Rename one.")
                column += [""] * (len(sheet.row_numbers) - len(column)) + [_json_to_cell(value)]
        sheet.row_numbers.append(number)
        files.check_row_limit(len(sheet.row_numbers), name)
        if len(sheet.row_numbers) * len(sheet.columns) > files.MAX_SHEET_CELLS:
            raise BadInput(
                f"{name} is over the limit of {files.MAX_SHEET_CELLS:,} values. Remove keys that are not needed."
            )
    if not _has_metric_column(kept, options):
        raise missing_column_error(name, options.metric, "--metric", kept)
    for column in sheet.columns.values():
        column += [""] * (len(sheet.row_numbers) - len(column))
    sheet.header = list(kept)
    return sheet


def _read_json_rows(text: str, name: str) -> Iterator[tuple[int, Any]]:
    if text.lstrip().startswith("["):
        yield from enumerate(files.parse_json(text, name), 1)
        return
    number, start = 1, 0
    for line in re.finditer(r"\S[^\n]*", text):
        number, start = number + text.count("\n", start, line.start()), line.start()
        yield number, files.parse_json(line[0].lstrip("\ufeff"), f"{name}, row {number}")


def _flatten_keys(record: dict[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict) and depth:
            yield from _flatten_keys(value, f"{prefix}{key}.", depth - 1)
        else:
            yield prefix + key, value


def _json_to_cell(value: object) -> CellValue:
    # An integer stays text, so that a long task ID keeps every digit.
    return "" if value is None else value if isinstance(value, float) else str(value)
