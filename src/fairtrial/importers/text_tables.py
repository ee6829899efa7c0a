"""CSV and TSV. The separator is the one under which the header appears."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from fairtrial.core.errors import BadInput
from fairtrial.importers import files
from fairtrial.importers.options import AnalyzeOptions
from fairtrial.importers.sheet import HEADER_SEARCH_ROWS, NumberedRow, Sheet, build_sheet, find_header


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
