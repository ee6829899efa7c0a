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
from fairtrial.importers.observations import quote_value
from fairtrial.importers.options import AnalyzeOptions, normalise_column_name

CellValue = str | float  # a float is one that the file itself typed as a number


NumberedRow = tuple[int, Sequence[CellValue]]  # numbered as an editor shows it
HEADER_SEARCH_ROWS = 50
_MAX_KEY_DEPTH = 4


@dataclass
class Sheet:
    name: str
    header: list[str]  # the key of every column
    columns: dict[str, list[CellValue]]  # only those that can matter
    row_numbers: list[int] = field(default_factory=list)
    may_have_decimal_commas: bool = False  # whether it may have decimal commas

    def describe_row(self, index: int) -> str:
        return f"{self.name}, row {self.row_numbers[index]}"


def required_columns(request: AnalyzeOptions) -> set[str]:
    metric = normalise_column_name(request.metric)
    return {
        metric,
        f"{metric}_passed",
        f"{metric}_total",
        *map(normalise_column_name, (request.task or "task", *request.arm_columns)),
    }


def is_useful_column(key: str, needed: set[str]) -> bool:
    return key in needed or key in COST_METRICS or key == "repeat" or key.endswith(("_passed", "_total"))


def has_metric_column(keys: Iterable[str], request: AnalyzeOptions) -> bool:
    metric, present = normalise_column_name(request.metric), set(keys)
    return metric in present or {f"{metric}_passed", f"{metric}_total"} <= present


def find_header(rows: Iterator[NumberedRow], request: AnalyzeOptions) -> tuple[int, NumberedRow]:
    """Of the first rows, the earliest that is most like the header, and how like it: 100 or more will do."""

    def likeness(row: NumberedRow) -> int:
        keys = {normalise_column_name(str(cell)) for cell in row[1][: files.COLUMNS]} - {""}
        return 100 * has_metric_column(keys, request) + 2 * len(keys & required_columns(request)) + (len(keys) > 1)

    best = max(islice(rows, HEADER_SEARCH_ROWS), key=likeness, default=(0, ()))
    return likeness(best), best


def missing_column_error(name: str, column: str, option: str, header: Iterable[str]) -> BadInput:
    known = [key[:60] for key in islice(filter(None, header), 200)]
    known += [key.removesuffix("_total") for key in known if key.endswith("_total")]
    hint = suggest_spelling(column, known)
    hint = (
        hint if hint.startswith("Did") else f"It has {join_names([quote_value(key) for key in known], 15) or 'none'}."
    )
    return BadInput(f"{name} has no column {quote_value(column)}. {hint} Name the right one with {option}.")


def build_sheet(name: str, header: NumberedRow, rows: Iterable[NumberedRow], request: AnalyzeOptions) -> Sheet:
    if len(header[1]) > files.COLUMNS:
        raise BadInput(f"{name} is over the limit of {files.COLUMNS:,} columns. Remove those that are not needed.")
    keys, needed = [normalise_column_name(str(cell)) for cell in header[1]], required_columns(request)
    if not has_metric_column(keys, request):
        raise missing_column_error(name, request.metric, "--metric", keys)
    places: dict[str, int] = {}
    for place, key in enumerate(keys):
        if is_useful_column(key, needed) and places.setdefault(key, place) != place:
            raise BadInput(f"{name}, row {header[0]}: two columns are named {quote_value(key)}. Rename one.")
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


def read_delimited(text: str, name: str, request: AnalyzeOptions) -> Sheet:
    usual = csv.field_size_limit(files.FILE_BYTES)
    try:
        headers = {mark: find_header(_read_first_csv_rows(text, mark), request) for mark in ",\t;|"}
        mark = max(headers, key=lambda mark: headers[mark][0])
        sheet = build_sheet(name, headers[mark][1], _read_csv_rows(text, mark, name), request)
    finally:
        csv.field_size_limit(usual)
    sheet.may_have_decimal_commas = mark == ";"
    return sheet


def _read_first_csv_rows(text: str, mark: str) -> Iterator[NumberedRow]:
    with suppress(BadInput):  # under the wrong separator, quotes make no sense
        yield from islice(_read_csv_rows(text[:1_000_000], mark, ""), HEADER_SEARCH_ROWS)


def _read_csv_rows(text: str, mark: str, name: str) -> Iterator[NumberedRow]:
    lines = (line[0] for line in re.finditer(r"[^\n]+\n?|\n", text))
    # Strict, since a quote left open would swallow the rows below it.
    reader = csv.reader(lines, delimiter=mark, skipinitialspace=True, strict=True)
    number = 1
    try:
        for cells in reader:
            if number > 10 * files.ROWS:
                files.check_row_limit(number, name)
            if not (len(cells) == 1 and cells[0].startswith("#")):
                yield number, cells
            number = reader.line_num + 1
    except csv.Error:
        raise BadInput(
            f"{name}, row {number}: a quote does not close at the end of its cell. Close or remove it."
        ) from None


def read_json_lines(text: str, name: str, request: AnalyzeOptions) -> Sheet:
    sheet, needed, key_of = Sheet(name, [], {}), required_columns(request), cache(normalise_column_name)
    kept: dict[str, bool] = {}
    for number, record in _read_json_rows(text, name):
        if not isinstance(record, dict):
            raise BadInput(f"{name}, row {number} is not a JSON object. Write one object for each trial.")
        for path, value in _flatten_keys(record, "", _MAX_KEY_DEPTH):
            if (key := key_of(path)) not in kept:
                kept[key] = is_useful_column(key, needed)
                if kept[key]:
                    sheet.columns[key] = []
            if kept[key]:
                column = sheet.columns[key]
                if len(column) > len(sheet.row_numbers):
                    raise BadInput(f"{name}, row {number}: two keys are named {quote_value(key)}. Rename one.")
                column += [""] * (len(sheet.row_numbers) - len(column)) + [_json_to_cell(value)]
        sheet.row_numbers.append(number)
        files.check_row_limit(len(sheet.row_numbers), name)
        if len(sheet.row_numbers) * len(sheet.columns) > files.SHEET_CELLS:
            raise BadInput(
                f"{name} is over the limit of {files.SHEET_CELLS:,} values. Remove keys that are not needed."
            )
    if not has_metric_column(kept, request):
        raise missing_column_error(name, request.metric, "--metric", kept)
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
