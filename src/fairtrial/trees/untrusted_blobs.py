"""Reads the blobs of a record that may be a stranger's."""

from fairtrial.core.files import read_untrusted_file
from fairtrial.core.hashing import digest
from fairtrial.trees.blobs import BlobStore

_MAX_BLOB_BYTES = 64_000_000


class UntrustedBlobStore(BlobStore):
    """A blob store that reads only regular files with the right hash, as a stranger's blob may be a link or a pipe."""

    def read(self, name: str) -> bytes:
        data = read_untrusted_file(self.path(name), _MAX_BLOB_BYTES)
        if data is None or digest(data) != name:
            raise FileNotFoundError(name)
        return data
