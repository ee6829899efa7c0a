"""Reads untrusted files as bytes, text, JSON or ZIP members, each within a limit on size."""

import io
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fairtrial.core import limits
from fairtrial.core.errors import BadInput
from fairtrial.core.text import shorten_to_line, try_decode_text_file
from fairtrial.core.untrusted_json import has_too_many_values

if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile

MAX_FILE_BYTES = 64 * limits.MB
MAX_UNPACKED_BYTES = 256 * limits.MB
MAX_ROWS = limits.PLANNED_TRIALS
MAX_COLUMNS = 16_384
MAX_SHEET_CELLS = 5_000_000
MAX_JSON_VALUES = 100 * MAX_ROWS

_TABLE_ENCODINGS = ("utf_8", "utf_16", "utf_32", "cp1252", "utf_16_le", "utf_16_be")
_SAFE_COMPRESSION_METHODS = (0, 8, 93)  # stored, deflate and zstd: no step of these unpacks without bound


def read_limited(path: Path) -> bytes:
    """Return a file's bytes, or raise BadInput if it is over the limit."""
    with path.open("rb") as file:
        size = path.stat().st_size
        data = b"" if size > MAX_FILE_BYTES else file.read((size or MAX_FILE_BYTES) + 1)  # a pipe has no size
    if max(size, len(data)) > MAX_FILE_BYTES:
        limit = limits.format_megabytes(MAX_FILE_BYTES)
        raise BadInput(f"{path} is over the limit of {limit}. Remove the columns that are not needed.")
    return data


def check_row_limit(number: int, name: str) -> None:
    """Raise BadInput if `number` is more trials than can be analysed."""
    if number > MAX_ROWS:
        raise BadInput(f"{name} goes over the limit of {MAX_ROWS:,} trials. Analyse fewer arms at a time.")


def decode_table_text(data: bytes, name: str) -> str:
    """Decode Unicode in any usual form, or else Windows-1252, and make every line ending a newline."""
    text = try_decode_text_file(data, _TABLE_ENCODINGS)
    if text is None:
        raise BadInput(f"{name} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV in UTF-8, or as xlsx.")
    return text.removesuffix("\x1a")


def parse_json(text: str | bytes, where: str) -> Any:
    """Parse JSON, or raise BadInput if it is invalid or holds too many values."""
    if has_too_many_values(text, MAX_JSON_VALUES):
        raise BadInput(f"{where} is over the limit of {MAX_JSON_VALUES:,} JSON values. Export it as CSV.")
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = f" at line {error.lineno}" if "\n" in error.doc else ""
        if error.msg == "Extra data":
            raise BadInput(
                f"{where} goes on after its first JSON value{line}. Keep one value, or write one on each line."
            ) from None
        reason = error.msg.removesuffix(" at")
        raise BadInput(f"{where} is not valid JSON ({reason}{line}). Repair it, or export it again.") from None
    except UnicodeDecodeError:
        raise BadInput(f"{where} is not text in UTF-8. Export it again.") from None
    except (ValueError, RecursionError):
        raise BadInput(f"{where} is nested too deeply, or has too long a number. Export its rows as CSV.") from None


@contextmanager
def refusing_wrong_shape(kind: str, where: str) -> Iterator[None]:
    """Raise BadInput if the block finds a part of another program's JSON absent or of the wrong type."""
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
        raise BadInput(f"{where} is not {kind} as fairtrial knows it ({error!r:.80}). Export it as CSV.") from None


def read_zip_members(path: Path, wanted: tuple[str, ...] | None = None) -> dict[str, bytes]:
    """Return the members of a ZIP file by name: all of them, or those that are wanted and present."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = {m.filename: m for m in archive.infolist() if wanted is None or m.filename in wanted}
            if sum(member.file_size for member in members.values()) > MAX_UNPACKED_BYTES:
                limit = limits.format_megabytes(MAX_UNPACKED_BYTES)
                raise BadInput(f"{path} unpacks to over the limit of {limit}. Export it as CSV.")
            return {name: _read_zip_member(archive, member) for name, member in members.items()}
    except BadInput:
        raise
    except Exception as error:  # each decompressor has its own
        reason = shorten_to_line(str(error), 80)
        raise BadInput(f"{path} is damaged or encrypted ({reason}). Save or copy it again.") from None


def _read_zip_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    if member.compress_type not in _SAFE_COMPRESSION_METHODS:
        raise ValueError("unusual compression")
    data = io.BytesIO()
    with archive.open(member) as file:
        # In small steps, since the size that an archive declares may be false.
        while chunk := file.read(4096):
            data.write(chunk)
    return data.getvalue()
