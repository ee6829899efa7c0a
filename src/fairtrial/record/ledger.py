"""ledger.jsonl: append-only and fsynced. Each line holds its own hash and that of the line before it."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from io import BufferedReader
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from fairtrial.core import errors, limits
from fairtrial.core.errors import BadInput, CheckFailed
from fairtrial.core.files import fsync_path, read_untrusted_file
from fairtrial.core.hashing import canonical_json, digest, digest_json
from fairtrial.record.entries import ENTRY_TYPES, LedgerEntry

FORMAT = 2
# Format 2 added fields and kinds of fault, and names the model that really answered behind an alias. Every line of
# format 1 is also one of format 2, so a resumed ledger may hold both.
READABLE_FORMATS = range(1, FORMAT + 1)
_INITIAL_HASH = "0" * 64
MERGE_CONFLICT_MARKER = b"<<<<<<<"
MERGE_CONFLICT_MESSAGE = (
    "begins a git merge conflict: the experiment was run on two branches, and two ledgers cannot be joined. Keep one "
    "side whole. In the record's folder, run `git restore --source=HEAD --staged --worktree .`, or name the other "
    "commit in place of HEAD."
)


class LedgerLine(NamedTuple):
    number: int
    time: str
    entry: LedgerEntry


def is_partly_written(raw: bytes, rest: BufferedReader) -> bool:
    """Whether a crash could have left this line. A power cut can leave any of its blocks as zeros."""
    return not raw.endswith(b"\n") or (b"\0" in raw and not rest.peek(1))


class Ledger:
    """Read it to its end before appending. Only the holder of the record's lock may append."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "ledger.jsonl"
        # A chain cannot show that its last lines were cut off, so its length is kept beside it.
        self._head_path = folder / "ledger.head"
        self.length, self.head, self._size = 0, _INITIAL_HASH, 0

    def read(self) -> Iterator[LedgerLine]:
        self.length, self.head, self._size = 0, _INITIAL_HASH, 0
        confirmed, confirmed_hash = self._read_head()
        if self.path.is_file():
            with self.path.open("rb") as file:
                while raw := file.readline(limits.LEDGER_LINE_BYTES):
                    if len(raw) == limits.LEDGER_LINE_BYTES:
                        raise self._damage_error(f"is longer than {limits.format_megabytes(limits.LEDGER_LINE_BYTES)}")
                    if self.length >= confirmed and is_partly_written(raw, file):
                        break  # it was never acknowledged
                    line, head = self._parse(raw)
                    if line.number == confirmed and head != confirmed_hash:
                        raise self._damage_error("is not the line that ledger.head names")
                    self.length, self.head, self._size = line.number, head, self._size + len(raw)
                    yield line
        if self.length < confirmed:
            raise self._damage_error(f"is missing: ledger.head says that there are {confirmed} lines")

    def append(self, entry: LedgerEntry, *, update_head: bool = True) -> LedgerLine:
        """Without `vouch`, ledger.head stays behind until `mend`."""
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
        if self.length and self._read_head() != (self.length, self.head):
            fsync_path(self.path)  # a killed driver may not have got that far
            self._write_head()

    def _parse(self, raw: bytes) -> tuple[LedgerLine, str]:
        if raw.startswith(MERGE_CONFLICT_MARKER):
            raise CheckFailed(f"{self.path}, line {self.length + 1} {MERGE_CONFLICT_MESSAGE}")
        try:
            fields: dict[str, Any] = json.loads(raw)
            claimed = fields.pop("hash")
            head = digest(canonical_json(fields))
            number, previous, version = fields["n"], fields["prev"], fields["format"]
            kind, time, data = str(fields["kind"]), str(fields["time"]), fields["data"]
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            raise self._damage_error("is not a ledger entry") from None
        if claimed != head:
            raise self._damage_error("was changed: it no longer has its own hash")
        if number != self.length + 1 or previous != self.head:
            raise self._damage_error("does not follow the line before it: a line was removed, moved or rewritten")
        if version not in READABLE_FORMATS:
            raise BadInput(f"{self.path} has format {version!a}, and this fairtrial reads up to {FORMAT}. Upgrade it.")
        try:
            return LedgerLine(self.length + 1, time, ENTRY_TYPES[kind].model_validate(data)), head
        except (KeyError, ValidationError):
            raise BadInput(
                f"{self.path}, line {number}: this fairtrial does not know that {kind[:40]!a} entry. Upgrade it."
            ) from None

    def _damage_error(self, how: str) -> CheckFailed:
        return CheckFailed(f"{self.path}, line {self.length + 1} {how}. Restore the record from git or a backup.")

    def _read_head(self) -> tuple[int, str]:
        # It is not fsynced, so after a power cut it may be behind the ledger, or empty. It is never ahead.
        words = (read_untrusted_file(self._head_path, 200) or b"").split()
        return (int(words[0]), words[1].decode("latin-1")) if len(words) == 2 and words[0].isdigit() else (0, "")

    def _write_head(self) -> None:
        draft = self._head_path.with_name(".draft-head")
        draft.unlink(missing_ok=True)
        try:
            draft.write_text(f"{self.length} {self.head}\n")
            draft.replace(self._head_path)
        except OSError as error:
            draft.unlink(missing_ok=True)
            # The line is safe, and must not be reported as lost. Only a head that is missing is suspect.
            if not (errors.is_disk_full_error(error) and self._head_path.exists()):
                raise
        if self.length == 1:
            fsync_path(self.path.parent)
