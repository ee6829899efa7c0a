"""Keeps an attempt's small blobs in memory until the record takes them."""

from collections.abc import Iterator
from pathlib import Path

from fairtrial.core import limits
from fairtrial.core.hashing import digest
from fairtrial.trees.blobs import BlobStore

_MAX_BUFFERED_BYTES = limits.MB


class BufferedBlobStore(BlobStore):
    """A temporary blob store that holds its first megabyte in memory. Asking for a blob's path writes it to disk.

    Most attempts store a few small files, which take far longer to create and delete than to copy into the record.
    """

    def __init__(self, root: Path, behind: BlobStore) -> None:
        super().__init__(root, behind)
        self._buffered: dict[str, bytes] = {}
        self._bytes_left = _MAX_BUFFERED_BYTES

    def __contains__(self, name: str) -> bool:
        return name in self._buffered or super().__contains__(name)

    def put(self, data: bytes) -> str:
        if len(data) > self._bytes_left:
            return super().put(data)
        if (name := digest(data)) not in self._buffered:
            self._buffered[name] = data
            self._bytes_left -= len(data)
        return name

    def size(self, name: str) -> int:
        return len(self._buffered[name]) if name in self._buffered else super().size(name)

    def read(self, name: str) -> bytes:
        return self._buffered[name] if name in self._buffered else super().read(name)

    def read_chunks(self, name: str) -> Iterator[bytes]:
        return iter([self._buffered[name]]) if name in self._buffered else super().read_chunks(name)

    def _find_path(self, name: str) -> str | None:
        if name in self._buffered and super()._find_path(name) is None:
            self._write(name, self._buffered[name])
        return super()._find_path(name)
