"""Turns a folder that holds one tree into one that holds another, writing only what differs."""

import os
import stat
from collections.abc import Sequence
from pathlib import Path

from fairtrial.core.files import clear_untrusted_path
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.checkout import write_changes
from fairtrial.trees.scan import OPAQUE_XATTR, OverlayReader
from fairtrial.trees.tree import EMPTY_FOLDER, ChangeSet, Tree, diff_trees, implied_folders, parent_paths


def update_checkout(before: Tree, after: Tree, root: Path, blobs: BlobStore, under: Sequence[Path] = ()) -> None:
    """With `under`, `root` is the upper folder of an overlay on those."""
    changes = diff_trees(before, after)
    for path, entry in changes.items():
        if entry:
            for folder in [*parent_paths(path)][::-1] + [path] * (entry == EMPTY_FOLDER):
                _make_folder(root / folder, is_overlay=bool(under))
            if entry != EMPTY_FOLDER:
                write_changes({path: entry}, root, blobs)
    for path in _topmost_deleted_paths(changes, after):
        clear_untrusted_path(root, path)
        if under and OverlayReader(root, under).is_visible_from_lower(path):
            os.mknod(root / path, stat.S_IFCHR)  # a whiteout


def _make_folder(path: Path, *, is_overlay: bool) -> None:
    if not os.path.lexists(path):
        path.mkdir()
    elif not stat.S_ISDIR(path.lstat().st_mode):
        path.unlink()
        path.mkdir()
        if is_overlay:  # what was hidden below must stay hidden
            os.setxattr(path, OPAQUE_XATTR, b"y")


def _topmost_deleted_paths(changes: ChangeSet, after: Tree) -> set[str]:
    """The highest paths that are no more."""
    deleted = [path for path, entry in changes.items() if entry is None]
    standing = (
        implied_folders(after) | {path for path, entry in after.items() if entry == EMPTY_FOLDER} if deleted else set()
    )
    highest = ([p for p in (path, *parent_paths(path)) if p not in standing][-1:] for path in deleted)
    return {path for found in highest for path in found if path not in after}
