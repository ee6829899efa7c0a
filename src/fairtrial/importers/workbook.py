"""Reads an xlsx workbook, in a process of its own with limits on memory and time."""

import io
import marshal
import re
import subprocess
import sys
import zipfile
from pathlib import Path

from fairtrial.core import limits
from fairtrial.core.errors import BadInput
from fairtrial.core.text import shorten_to_line
from fairtrial.importers import files
from fairtrial.importers.options import AnalyzeOptions
from fairtrial.importers.results import quote_value
from fairtrial.importers.sheet import CellValue, Sheet, build_sheet, find_header

MAX_MEMORY_BYTES, _MAX_SECONDS = 2048 * limits.MB, 300
_FILLED_CELL = re.compile(rb"""\sr=["']([A-Za-z]*)([0-9]{1,20})["'][^<>]{0,400}+(?<!/)>""")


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
    """Return the workbook packed anew, after checking that its sheets span few enough cells.

    So only what was measured reaches calamine, which trusts sizes and allocates a sheet's whole rectangle.
    """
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
