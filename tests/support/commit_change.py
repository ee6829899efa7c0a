"""Builds the change of a commit to mine, without git."""

from fairtrial.mining.change import CommitChange
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import TreeEntry, changed_files


def change_of(tmp_path, files, changes=None):
    """Return the change that writes `changes` over `files`."""
    blobs = BlobStore(tmp_path / "blobs")
    before, after = (
        {path: TreeEntry("file", blobs.put(text.encode())) for path, text in side.items()}
        for side in (files, files | (changes or {}))
    )
    return CommitChange(before, after, tuple(changed_files(before, after)), "", blobs, "2024-01-01T00:00:00+00:00")
