"""Rebuilds a tree as a folder."""

import errno
import os
import subprocess
from contextlib import suppress
from pathlib import Path

from fairtrial.core.errors import CheckFailed
from fairtrial.core.files import clear_untrusted_path, overwrite_untrusted_path
from fairtrial.core.text import output_tail
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import ChangeSet, Tree, implied_folders, parent_paths

_BUFFER_BYTES = 1 << 16  # named, so that Python need not ask whether the file is a terminal
_C_LOCALE_ENV = {"PATH": os.defpath, "LC_ALL": "C"}


def checkout_tree(tree: Tree, root: Path, blobs: BlobStore) -> Path:
    """Write `tree` into `root`, which must be new or empty."""
    needed = implied_folders(tree)
    if clashes := [path for path in needed & tree.keys() if tree[path].kind != "dir"]:
        raise CheckFailed(f"A stored tree holds {min(clashes)!a} both as a folder and as a file or link.")
    root.mkdir(parents=True, exist_ok=True)
    for folder in sorted(needed | {path for path, entry in tree.items() if entry.kind == "dir"}):
        os.mkdir(f"{root}/{folder}")
    for path, (kind, blob) in tree.items():
        if kind in ("file", "exec"):
            mode = 0o755 if kind == "exec" else 0o644
            with open(
                os.open(f"{root}/{path}", os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb", buffering=_BUFFER_BYTES
            ) as out:
                blobs.copy_to(blob, out)
    # Links go last, so that nothing is ever written through one.
    for path, (kind, blob) in tree.items():
        if kind == "link":
            os.symlink(blobs.read(blob), os.fsencode(f"{root}/{path}"))
    return root


def copy_folder(source: Path, root: Path) -> None:
    """Copy what `source` holds into `root`. Another process is quicker, and leaves Python to the other trials."""
    done = subprocess.run(
        ["cp", "-a", f"{source}/.", str(root)], capture_output=True, start_new_session=True, env=_C_LOCALE_ENV
    )
    if done.returncode:
        is_full = b"No space left" in done.stderr or b"quota exceeded" in done.stderr
        raise OSError(errno.ENOSPC if is_full else errno.EIO, output_tail(done.stderr, lines=1))


def write_changes(changes: ChangeSet, root: Path, blobs: BlobStore) -> None:
    """Make `changes` in a folder that is in use."""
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
