"""Writes stored trees to disk as folders, updates such folders, and caches those that many trials share."""

import errno
import os
import stat
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from fairtrial.core.cache import load_or_build
from fairtrial.core.errors import CheckFailed
from fairtrial.core.files import clear_untrusted_path, overwrite_untrusted_path, write_new_file
from fairtrial.core.text import output_tail
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.git import init_repository
from fairtrial.trees.scan import OPAQUE_XATTR, OverlayReader
from fairtrial.trees.tree import EMPTY_FOLDER, ChangeSet, Tree, diff_trees, implied_folders, load_tree, parent_paths

# Past either, `cp` saves more time than it takes to start.
_SMALL_FOLDER_ITEMS, _SMALL_FOLDER_BYTES = 100, 256 * 1024


def checkout_tree(tree: Tree, root: Path, blobs: BlobStore) -> Path:
    """Write a tree's files into the folder `root`, which must be new or empty, and return it."""
    needed = implied_folders(tree)
    if clashes := [path for path in needed & tree.keys() if tree[path].kind != "dir"]:
        raise CheckFailed(f"A stored tree holds {min(clashes)!a} both as a folder and as a file or link.")
    root.mkdir(parents=True, exist_ok=True)
    for folder in sorted(needed | {path for path, entry in tree.items() if entry.kind == "dir"}):
        os.mkdir(f"{root}/{folder}")
    for path, (kind, blob) in tree.items():
        if kind in ("file", "exec"):
            write_new_file(f"{root}/{path}", blobs.read_chunks(blob), 0o755 if kind == "exec" else 0o644)
    # Links go last, so that nothing is ever written through one.
    for path, (kind, blob) in tree.items():
        if kind == "link":
            os.symlink(blobs.read(blob), os.fsencode(f"{root}/{path}"))
    return root


def copy_folder(source: Path, root: Path) -> None:
    """Copy the contents of `source` into `root` with `cp`, which is quick and leaves Python to other trials."""
    env = {"PATH": os.defpath, "LC_ALL": "C"}
    done = subprocess.run(["cp", "-a", f"{source}/.", str(root)], capture_output=True, start_new_session=True, env=env)
    if done.returncode:
        is_full = b"No space left" in done.stderr or b"quota exceeded" in done.stderr
        raise OSError(errno.ENOSPC if is_full else errno.EIO, output_tail(done.stderr, lines=1))


def write_changes(changes: ChangeSet, root: Path, blobs: BlobStore) -> None:
    """Apply a change set to a folder on disk, replacing whatever an agent left in the way."""
    for path in sorted(changes, key=lambda path: changes[path] is not None):  # deletions first
        entry = changes[path]
        if entry and entry.kind in ("file", "exec"):
            overwrite_untrusted_path(root, path, blobs.read(entry.blob), 0o755 if entry.kind == "exec" else 0o644)
            continue
        clear_untrusted_path(root, path)
        if entry is None:
            with suppress(OSError):  # a folder goes with its last file; the change set names any that stays
                for folder in parent_paths(path):
                    (root / folder).rmdir()
        elif entry.kind == "dir":
            (root / path).mkdir()
        else:
            os.symlink(blobs.read(entry.blob), os.fsencode(root / path))


def update_checkout(before: Tree, after: Tree, root: Path, blobs: BlobStore, under: Sequence[Path] = ()) -> None:
    """Turn a folder that holds the tree `before` into `after`, writing only what differs.

    With `under`, `root` is the upper folder of an overlay on those lower layers.
    """
    changes = diff_trees(before, after)
    for path, entry in changes.items():
        if entry:
            for folder in reversed(list(parent_paths(path))):
                _make_folder(root / folder, is_overlay=bool(under))
            if entry == EMPTY_FOLDER:
                _make_folder(root / path, is_overlay=bool(under))
            else:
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
    deleted = [path for path, entry in changes.items() if entry is None]
    if not deleted:
        return set()
    remaining = implied_folders(after) | {path for path, entry in after.items() if entry == EMPTY_FOLDER}
    gone = ([each for each in (path, *parent_paths(path)) if each not in remaining] for path in deleted)
    return {paths[-1] for paths in gone if paths and paths[-1] not in after}


class _FolderItem(NamedTuple):
    path: str
    status: os.stat_result
    content: bytes | None  # None for a folder


def _read_small_folder(root: Path) -> list[_FolderItem] | None:
    """Return all that is in a folder, parents first. Return None unless it holds only a few small, plain files."""
    items, bytes_left = list[_FolderItem](), _SMALL_FOLDER_BYTES
    pending = [root]
    while pending:
        for path in pending.pop().iterdir():
            status = path.lstat()
            if is_folder := stat.S_ISDIR(status.st_mode):
                pending.append(path)
            elif not stat.S_ISREG(status.st_mode) or (bytes_left := bytes_left - status.st_size) < 0:
                return None
            items.append(_FolderItem(str(path.relative_to(root)), status, None if is_folder else path.read_bytes()))
            if len(items) > _SMALL_FOLDER_ITEMS:
                return None
    return items


class TreeCache:
    """Loads and checks out stored trees by hash, once each, so that many trials can share them."""

    def __init__(self, root: Path, blobs: BlobStore) -> None:
        self._root, self.blobs = root, blobs
        self.tree: Callable[[str], Tree] = lru_cache(maxsize=8)(lambda name: load_tree(name, blobs))
        self._read_small_folder = lru_cache(maxsize=64)(_read_small_folder)

    def checkout(self, name: str) -> Path:
        """Return a shared folder that holds the tree `name`. Do not change it."""
        return self._checkout_once(name, "", lambda _: None)

    def checkout_as_repository(self, name: str) -> Path:
        """Return a shared git repository whose one commit holds the tree `name`. Do not change it."""
        return self._checkout_once(name, "-git", init_repository)

    def copy_repository(self, name: str, root: Path) -> None:
        """Copy the repository of the tree `name` into the empty folder `root`, with its files' modes and times."""
        repository = self.checkout_as_repository(name)
        if (items := self._read_small_folder(repository)) is None:
            copy_folder(repository, root)
            return
        for path, status, content in items:
            if content is None:
                os.mkdir(f"{root}/{path}")
            else:
                write_new_file(f"{root}/{path}", [content], stat.S_IMODE(status.st_mode))
                os.utime(f"{root}/{path}", ns=(status.st_atime_ns, status.st_mtime_ns))

    def _checkout_once(self, name: str, suffix: str, finish: Callable[[Path], None]) -> Path:
        folder = self._root / (name[:16] + suffix)
        load_or_build(folder, Path.is_dir, lambda draft: finish(checkout_tree(self.tree(name), draft, self.blobs)))
        return folder
