"""CSV and TSV. The separator is the one under which the header appears.

JSON Lines, or one JSON array of objects. A nested key is a column named `outer.inner`.
"""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any

from fairtrial.core.errors import BadInput
from fairtrial.importers import files
from fairtrial.importers.observations import quote_value
from fairtrial.importers.options import AnalyzeOptions, normalise_column_name
from fairtrial.importers.sheet import (
    HEADER_SEARCH_ROWS,
    CellValue,
    NumberedRow,
    Sheet,
    build_sheet,
    find_header,
    has_metric_column,
    is_useful_column,
    missing_column_error,
    required_columns,
)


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


_MAX_KEY_DEPTH = 4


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
