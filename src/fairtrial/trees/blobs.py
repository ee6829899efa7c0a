"""Stores files by the SHA-256 of their content."""

import hashlib
import os
import re
import stat
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from fairtrial.core.errors import CheckFailed
from fairtrial.core.files import fsync_path, write_new_file
from fairtrial.core.hashing import digest

_DIGEST = re.compile(r"[0-9a-f]{64}")
_CHUNK_BYTES = 1 << 20


class BlobStore:
    """A folder of files named by their SHA-256. A blob that the store `behind` it has is not stored again."""

    def __init__(self, root: Path, behind: "BlobStore | None" = None) -> None:
        self.root = root
        self._fallback = behind

    def __contains__(self, name: str) -> bool:
        return self._find_path(name) is not None

    def put(self, data: bytes) -> str:
        """Store bytes, and return their SHA-256."""
        name = digest(data)
        if name not in self:
            self._write(name, data)
        return name

    def put_stream(self, source: BinaryIO) -> str:
        """Store an open file's content without holding it all in memory, and return its SHA-256."""
        chunk = source.read(_CHUNK_BYTES)
        if len(chunk) < _CHUNK_BYTES:
            return self.put(chunk)
        draft, hasher = self._new_draft_path(), hashlib.sha256()
        with open(draft, "wb") as out:
            while chunk:
                hasher.update(chunk)
                out.write(chunk)
                chunk = source.read(_CHUNK_BYTES)
        self._move_into_place(draft, hasher.hexdigest())
        return hasher.hexdigest()

    def path(self, name: str) -> Path:
        """Return the path of a blob's file. Raise CheckFailed if it is missing."""
        return Path(self._require_path(name))

    def size(self, name: str) -> int:
        """Return a blob's length in bytes. Raise CheckFailed if it is missing."""
        return os.stat(self._require_path(name)).st_size

    def read(self, name: str) -> bytes:
        """Return a blob's bytes. Raise CheckFailed if it is missing or does not match its hash."""
        with open(self._require_path(name), "rb", buffering=0) as file:
            data = file.readall()
        _check_digest(name, digest(data))
        return data

    def read_chunks(self, name: str) -> Iterator[bytes]:
        """Yield a blob in pieces. Raise CheckFailed if it is missing, or at the end if its hash is wrong."""
        hasher = hashlib.sha256()
        with open(self._require_path(name), "rb", buffering=0) as source:
            while chunk := source.read(_CHUNK_BYTES):
                hasher.update(chunk)
                yield chunk
        _check_digest(name, hasher.hexdigest())

    def copy_durably(self, names: Iterable[str], source: "BlobStore") -> None:
        """Copy blobs from another store and flush them to disk. Each gets its name only once it is complete."""
        drafts: dict[str, str] = {}
        try:
            for name in names:
                if name not in drafts and name not in self:
                    drafts[name] = self._new_draft_path()
                    write_new_file(drafts[name], source.read_chunks(name))
            for draft in drafts.values():
                fsync_path(draft)
            for name, draft in drafts.items():
                self._move_into_place(draft, name)
        except BaseException:
            for draft in drafts.values():
                Path(draft).unlink(missing_ok=True)
            raise
        if drafts:
            for folder in {str(self.root), *(f"{self.root}/{name[:2]}" for name in drafts)}:
                fsync_path(folder)

    def _require_path(self, name: str) -> str:
        if (found := self._find_path(name)) is None:
            raise CheckFailed(f"The record lacks blobs/{name[:2]}/{name}. Restore it from git or a backup.")
        return found

    def _find_path(self, name: str) -> str | None:
        if not _DIGEST.fullmatch(name):
            raise CheckFailed(f"{name[:80]!a} is not a SHA-256, so the record is damaged.")
        path = f"{self.root}/{name[:2]}/{name}"
        with suppress(OSError):
            if stat.S_ISREG(os.lstat(path).st_mode):
                return path
        return self._fallback._find_path(name) if self._fallback else None

    def _write(self, name: str, data: bytes) -> None:
        draft = self._new_draft_path()
        write_new_file(draft, [data])
        self._move_into_place(draft, name)

    def _new_draft_path(self) -> str:
        if not os.path.isdir(self.root):
            self.root.mkdir(parents=True, exist_ok=True)
        return f"{self.root}/.draft-{uuid.uuid4().hex}"

    def _move_into_place(self, draft: str, name: str) -> None:
        with suppress(FileExistsError):
            os.mkdir(f"{self.root}/{name[:2]}")
        os.replace(draft, f"{self.root}/{name[:2]}/{name}")


def _check_digest(name: str, found: str) -> None:
    if found != name:
        raise CheckFailed(
            f"blobs/{name[:2]}/{name} was changed: it no longer has the hash in its name. "
            "Restore it from git or a backup."
        )
