"""Turns a folder that holds one tree into one that holds another, writing only what differs."""

import os
import stat
from collections.abc import Sequence
from pathlib import Path

from fairtrial.core.files import clear_inside
from fairtrial.trees.blobs import Blobs
from fairtrial.trees.build import lay_over
from fairtrial.trees.layers import OPAQUE, Layers
from fairtrial.trees.tree import EMPTY_FOLDER, Changes, Tree, difference, folders, parents


def change_folder(before: Tree, after: Tree, root: Path, blobs: Blobs, under: Sequence[Path] = ()) -> None:
    """With `under`, `root` is the upper folder of an overlay on those."""
    changes = difference(before, after)
    for path, entry in changes.items():
        if entry:
            for folder in [*parents(path)][::-1] + [path] * (entry == EMPTY_FOLDER):
                _make_folder(root / folder, is_overlay=bool(under))
            if entry != EMPTY_FOLDER:
                lay_over({path: entry}, root, blobs)
    for path in _gone(changes, after):
        clear_inside(root, path)
        if under and Layers(root, under).shows(path):
            os.mknod(root / path, stat.S_IFCHR)  # a whiteout


def _make_folder(path: Path, *, is_overlay: bool) -> None:
    if not os.path.lexists(path):
        path.mkdir()
    elif not stat.S_ISDIR(path.lstat().st_mode):
        path.unlink()
        path.mkdir()
        if is_overlay:  # what was hidden below must stay hidden
            os.setxattr(path, OPAQUE, b"y")


def _gone(changes: Changes, after: Tree) -> set[str]:
    """The highest paths that are no more."""
    deleted = [path for path, entry in changes.items() if entry is None]
    standing = folders(after) | {path for path, entry in after.items() if entry == EMPTY_FOLDER} if deleted else set()
    highest = ([p for p in (path, *parents(path)) if p not in standing][-1:] for path in deleted)
    return {path for found in highest for path in found if path not in after}
