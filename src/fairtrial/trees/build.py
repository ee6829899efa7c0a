"""Rebuilds a tree as a folder."""

import errno
import os
import shutil
import stat
import subprocess
from contextlib import suppress
from pathlib import Path

from fairtrial.core.errors import CheckFailed
from fairtrial.core.files import clear_inside, write_inside
from fairtrial.core.text import last_words
from fairtrial.trees.blobs import Blobs
from fairtrial.trees.layers import OPAQUE
from fairtrial.trees.tree import EMPTY_FOLDER, Changes, Tree, difference, folders, parents

_C = {"PATH": os.defpath, "LC_ALL": "C"}


def build(tree: Tree, root: Path, blobs: Blobs) -> Path:
    """Write `tree` into `root`, which must be new or empty."""
    needed = folders(tree)
    if clashes := [path for path in needed & tree.keys() if tree[path].kind != "dir"]:
        raise CheckFailed(f"A stored tree holds {min(clashes)!a} both as a folder and as a file or link.")
    root.mkdir(parents=True, exist_ok=True)
    for folder in sorted(needed | {path for path, entry in tree.items() if entry.kind == "dir"}):
        os.mkdir(f"{root}/{folder}")
    for path, (kind, blob) in tree.items():
        if kind in ("file", "exec"):
            mode = 0o755 if kind == "exec" else 0o644
            with open(os.open(f"{root}/{path}", os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as out:
                blobs.copy_to(blob, out)
    # Links go last, so that nothing is ever written through one.
    for path, (kind, blob) in tree.items():
        if kind == "link":
            os.symlink(blobs.read(blob), os.fsencode(f"{root}/{path}"))
    return root


def copy_folder(source: Path, root: Path, *, many: bool) -> None:
    """Copy what `source` holds into `root`. With `many` files, another process is quicker and holds no lock of ours."""
    if not many:
        shutil.copytree(source, root, symlinks=True, dirs_exist_ok=True)
        return
    done = subprocess.run(["cp", "-a", f"{source}/.", str(root)], capture_output=True, start_new_session=True, env=_C)
    if done.returncode:
        is_full = b"No space left" in done.stderr or b"quota exceeded" in done.stderr
        raise OSError(errno.ENOSPC if is_full else errno.EIO, last_words(done.stderr, lines=1))


def change_over(before: Tree, after: Tree, upper: Path, blobs: Blobs) -> None:
    """Turn an overlay that shows `before` into one that shows `after`, by writing in its `upper` folder."""
    changes = difference(before, after)
    _write_over(changes, upper, blobs, is_overlay=True)
    for path in _gone(changes, after):
        clear_inside(upper, path)
        os.mknod(upper / path, stat.S_IFCHR)  # a whiteout


def change_in_place(before: Tree, after: Tree, root: Path, blobs: Blobs) -> None:
    """Turn a folder that holds `before` into one that holds `after`."""
    changes = difference(before, after)
    for path in _gone(changes, after):
        clear_inside(root, path)
    _write_over(changes, root, blobs, is_overlay=False)


def _write_over(changes: Changes, root: Path, blobs: Blobs, *, is_overlay: bool) -> None:
    for path, entry in changes.items():
        if entry:
            hiding = [p for p in (*parents(path), path) if is_overlay and _hides_lower(root / p)]
            lay_over({path: entry}, root, blobs)
            # What an earlier command deleted below must not show again through a folder of ours.
            for folder in hiding:
                if (folder != path or entry == EMPTY_FOLDER) and (root / folder).is_dir():
                    os.setxattr(root / folder, OPAQUE, b"y")


def _hides_lower(path: Path) -> bool:
    return os.path.lexists(path) and not stat.S_ISDIR(path.lstat().st_mode)


def _gone(changes: Changes, after: Tree) -> set[str]:
    """The highest paths that are no more."""
    deleted = [path for path, entry in changes.items() if entry is None]
    standing = folders(after) | {path for path, entry in after.items() if entry == EMPTY_FOLDER} if deleted else set()
    highest = ([p for p in (path, *parents(path)) if p not in standing][-1:] for path in deleted)
    return {path for found in highest for path in found if path not in after}


def lay_over(changes: Changes, root: Path, blobs: Blobs) -> None:
    """Make `changes` in a folder that is in use."""
    for path in sorted(changes, key=lambda path: changes[path] is not None):  # deletions first
        entry = changes[path]
        if entry and entry.kind in ("file", "exec"):
            write_inside(root, path, blobs.read(entry.blob), 0o755 if entry.kind == "exec" else 0o644)
            continue
        clear_inside(root, path)
        if entry is None:
            with suppress(OSError):  # a folder goes with its last file; the change set names any that stays
                for folder in parents(path):
                    (root / folder).rmdir()
        elif entry.kind == "dir":
            (root / path).mkdir()
        else:
            os.symlink(blobs.read(entry.blob), os.fsencode(root / path))
