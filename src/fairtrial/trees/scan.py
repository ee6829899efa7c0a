"""Reads an overlay from outside: an upper folder of changes, over lower ones that never change."""

import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

OPAQUE_XATTR = "user.overlay.opaque"  # on an upper folder: nothing below shows through it

FolderListing = dict[str, os.stat_result | None]


class OverlayReader:
    """List a folder only after its parent. With no lower folders, this is a plain folder."""

    def __init__(self, upper: Path, lower: Sequence[Path] = ()) -> None:
        self.upper = upper
        self._below: dict[str, Sequence[Path]] = {"": lower}  # the layers that show through each folder

    def list_folder(self, folder: str) -> FolderListing:
        """What the overlay shows in `folder`. None stands for what only a lower layer has, with all that it holds."""
        with os.scandir(f"{self.upper}/{folder}") as items:
            found: FolderListing = {item.name: item.stat(follow_symlinks=False) for item in items}
        layers = self._below.get(folder)
        if not layers or self._is_opaque(folder):
            return self._without_whiteouts(found) if self._below[""] else found
        settled: set[str] = set()  # a file in a nearer layer hides a folder in a farther one
        for layer in layers:
            with os.scandir(f"{layer}/{folder}") as items:
                for item in items:
                    if found.setdefault(item.name) is None or item.name in settled:
                        continue
                    if item.is_dir(follow_symlinks=False):
                        path = f"{folder}/{item.name}" if folder else item.name
                        self._below[path] = [*self._below.get(path, ()), layer]
                    else:
                        settled.add(item.name)
        return self._without_whiteouts(found)

    def is_visible_from_lower(self, path: str) -> bool:
        """Whether a lower layer shows `path`, whose folders the upper one must have."""
        layers, folder = self._below[""], ""
        for name in path.split("/"):
            if self._is_opaque(folder):
                return False
            layers = [layer for layer in layers if not (layer / folder).is_symlink()]
            folder = f"{folder}/{name}" if folder else name
        return any(os.path.lexists(layer / path) for layer in layers)

    def _is_opaque(self, folder: str) -> bool:
        with suppress(OSError):
            return os.getxattr(f"{self.upper}/{folder}", OPAQUE_XATTR) == b"y"
        return False

    @staticmethod
    def _without_whiteouts(found: FolderListing) -> FolderListing:
        return {n: s for n, s in found.items() if s is None or not (stat.S_ISCHR(s.st_mode) and s.st_rdev == 0)}
