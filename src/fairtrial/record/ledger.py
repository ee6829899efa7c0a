"""Reads and appends to ledger.jsonl, in which each line holds its own hash and that of the line before it.

A last line that a crash damaged is dropped, unless ledger.head already names it. A ledger with a changed, removed or
moved line is refused. The `usage` lines of format 1 name the requested model in place of a seat's alias, and leave out
the tries that the gateway repeated.
"""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from fairtrial.core import errors, limits
from fairtrial.core.errors import BadInput, CheckFailed
from fairtrial.core.files import fsync_path, read_untrusted_file, write_new_file
from fairtrial.core.hashing import digest_json
from fairtrial.model.registration import Registration
from fairtrial.record.entries import ENTRY_TYPES, LedgerEntry

FORMAT = 2
# Format 2 added fields and kinds of fault, and names the model that really answered behind an alias. Every line of
# format 1 is also one of format 2, so a resumed ledger may hold both.
_READABLE_FORMATS = range(1, FORMAT + 1)
_INITIAL_HASH = "0" * 64


class LedgerLine(NamedTuple):
    """An entry of the ledger, with its line number and the time when it was written."""

    number: int
    time: str
    entry: LedgerEntry


class LedgerDefect(Enum):
    """A way in which a line of the ledger can be wrong. Each value completes a sentence that begins "Line 3"."""

    TOO_LONG = f"is longer than {limits.format_megabytes(limits.LEDGER_LINE_BYTES)}"
    TORN = "is torn, as a crash leaves it"
    MALFORMED = "is not a ledger entry"
    WRONG_HASH = "was changed: it no longer has its own hash"
    OUT_OF_ORDER = "does not follow the line before it: a line was removed, moved or rewritten"
    MERGE_CONFLICT = (
        "begins a git merge conflict: the experiment was run on two branches, and two ledgers cannot be joined. Keep "
        "one side whole. In the record's folder, run `git restore --source=HEAD --staged --worktree .`, or name the "
        "other commit in place of HEAD."
    )


@dataclass(slots=True)
class ScannedLine:
    """One line of ledger.jsonl as it was read, with all that is wrong with it."""

    number: int
    size: int
    defects: list[LedgerDefect] = field(default_factory=list)
    fields: dict[str, Any] = field(default_factory=dict)  # empty if the line is malformed
    hash: str = ""  # as computed, not as the line claims
    is_linked: bool = False  # it names the hash of the line before it, whatever its own number

    def parse(self) -> LedgerLine | None:
        """Return the line with its entry, or None if this release does not know its format, kind or fields."""
        with suppress(KeyError, ValidationError):
            if self.fields["format"] in _READABLE_FORMATS:
                entry = ENTRY_TYPES[str(self.fields["kind"])].model_validate(self.fields["data"])
                return LedgerLine(self.number, str(self.fields["time"]), entry)
        return None


class Ledger:
    """A record's ledger file. Read it to its end before appending, and append only under the record's lock."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "ledger.jsonl"
        # A chain cannot show that its last lines were cut off, so its length is kept beside it.
        self._head_path, self._head_draft_path = folder / "ledger.head", folder / ".draft-head"
        self.length, self.head, self._size = 0, _INITIAL_HASH, 0

    def scan(self, confirmed: int) -> Iterator[ScannedLine]:
        """Yield each line with its defects, and go on past any damage. `confirmed` is the length in ledger.head."""
        if not self.path.is_file():
            return
        number, previous = 0, _INITIAL_HASH
        with self.path.open("rb") as file:
            while raw := file.readline(limits.LEDGER_LINE_BYTES):
                number += 1
                line = ScannedLine(number, len(raw))
                if raw.startswith(b"<<<<<<<"):
                    line.defects.append(LedgerDefect.MERGE_CONFLICT)
                if len(raw) == limits.LEDGER_LINE_BYTES:
                    line.defects.append(LedgerDefect.TOO_LONG)
                # A power cut can leave any block of the last line as zeros.
                elif number > confirmed and (not raw.endswith(b"\n") or (b"\0" in raw and not file.peek(1))):
                    line.defects.append(LedgerDefect.TORN)
                else:
                    previous = _decode_line(line, raw, previous)
                yield line

    def read(self) -> Iterator[LedgerLine]:
        """Yield each line in order, and raise at the first damage. A torn last line is left out."""
        Registration.model_rebuild()  # its large schema is then built once, and not again within that of its entry
        self.length, self.head, self._size = 0, _INITIAL_HASH, 0
        confirmed, confirmed_hash = self.read_head()
        for scanned in self.scan(confirmed):
            if LedgerDefect.TORN in scanned.defects:
                break
            line = self._parse_or_raise(scanned)
            if line.number == confirmed and scanned.hash != confirmed_hash:
                raise self._damage_error("is not the line that ledger.head names")
            self.length, self.head, self._size = line.number, scanned.hash, self._size + scanned.size
            yield line
        if self.length < confirmed:
            raise self._damage_error(f"is missing: ledger.head says that there are {confirmed} lines")

    def read_head(self) -> tuple[int, str]:
        """Return the length and the last hash that ledger.head records, or (0, "") if it records none."""
        # It is not fsynced, so after a power cut it may be behind the ledger, or empty. It is never ahead.
        words = (read_untrusted_file(self._head_path, 200) or b"").decode("latin-1").split()
        return (int(words[0]), words[1]) if len(words) == 2 and words[0].isdecimal() else (0, "")

    def append(self, entry: LedgerEntry, *, update_head: bool = True) -> LedgerLine:
        """Write an entry as the next line, and fsync it. Without `update_head`, ledger.head waits for `repair`."""
        time = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        fields = {"n": self.length + 1, "time": time, "kind": entry.kind, "format": FORMAT, "prev": self.head}
        head = digest_json(fields | {"data": (data := entry.to_json())})
        raw = json.dumps(fields | {"data": data, "hash": head}, separators=(",", ":")).encode() + b"\n"
        descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o644)
        try:
            if self._size and os.pread(descriptor, 1, self._size - 1) != b"\n":
                raw = b"\n" + raw  # an editor dropped the last newline
            if os.fstat(descriptor).st_size != self._size:
                os.ftruncate(descriptor, self._size)
            written = 0
            while written < len(raw):
                written += os.pwrite(descriptor, raw[written:], self._size + written)
            os.fsync(descriptor)
        except OSError:
            with suppress(OSError):
                os.ftruncate(descriptor, self._size)  # whoever is told that it failed must not find it there later
            raise
        finally:
            os.close(descriptor)
        self.length, self.head, self._size = self.length + 1, head, self._size + len(raw)
        if update_head:
            self._write_head()
        return LedgerLine(self.length, time, entry)

    def repair(self) -> None:
        """Drop a torn last line, and bring ledger.head up to date."""
        if self.path.is_file() and not self.path.is_symlink() and self.path.stat().st_size > self._size:
            os.truncate(self.path, self._size)
        if self.length and self.read_head() != (self.length, self.head):
            fsync_path(self.path)  # a killed driver may not have got that far
            self._write_head()

    def _parse_or_raise(self, scanned: ScannedLine) -> LedgerLine:
        if not scanned.defects and (line := scanned.parse()):
            return line
        where = f"{self.path}, line {scanned.number}"
        if LedgerDefect.MERGE_CONFLICT in scanned.defects:
            raise CheckFailed(f"{where} {LedgerDefect.MERGE_CONFLICT.value}")
        if scanned.defects:
            raise self._damage_error(scanned.defects[0].value)
        version, kind = scanned.fields["format"], str(scanned.fields["kind"])[:40]
        if version not in _READABLE_FORMATS:
            raise BadInput(f"{self.path} has format {version!a}, and this fairtrial reads up to {FORMAT}. Upgrade it.")
        raise BadInput(f"{where}: this fairtrial does not know that {kind!a} entry. Upgrade it.")

    def _damage_error(self, how: str) -> CheckFailed:
        return CheckFailed(f"{self.path}, line {self.length + 1} {how}. Restore the record from git or a backup.")

    def _write_head(self) -> None:
        draft = self._head_draft_path
        draft.unlink(missing_ok=True)
        try:
            write_new_file(draft, [f"{self.length} {self.head}\n".encode()])
            os.replace(draft, self._head_path)
        except OSError as error:
            draft.unlink(missing_ok=True)
            # The line is safe, and must not be reported as lost. Only a head that is missing is suspect.
            if not (errors.is_disk_full_error(error) and self._head_path.exists()):
                raise
        if self.length == 1:
            fsync_path(self.path.parent)


def _decode_line(line: ScannedLine, raw: bytes, previous: str) -> str:
    """Fill in the fields, the hash and the defects of `line`. Return the hash that the next line must name."""
    try:
        fields = json.loads(raw)
        claimed, computed = str(fields.pop("hash")), digest_json(fields)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        fields = {}
    if not fields.keys() >= {"n", "time", "kind", "format", "prev", "data"}:
        line.defects.append(LedgerDefect.MALFORMED)
        return ""
    line.fields, line.hash = fields, computed
    if claimed != computed:
        line.defects.append(LedgerDefect.WRONG_HASH)
    line.is_linked = fields["prev"] == previous
    if not line.is_linked or fields["n"] != line.number:
        line.defects.append(LedgerDefect.OUT_OF_ORDER)
    return claimed
