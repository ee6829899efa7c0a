"""Writes files durably, and safely reads, overwrites and removes files that an agent has left."""

import os
import stat
import subprocess
import uuid
from collections.abc import Iterable
from pathlib import Path

from fairtrial.core.removal import remove_tree


def fsync_path(path: Path | str) -> None:
    """Flush a file or folder to disk, so that it survives a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_new_file(path: Path | str, chunks: Iterable[bytes], mode: int = 0o666) -> None:
    """Create a file that does not exist yet. It makes half as many system calls as the built-in `open` would."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        for chunk in chunks:
            while chunk:
                chunk = chunk[os.write(descriptor, chunk) :]
    finally:
        os.close(descriptor)


def write_atomically(path: Path, data: bytes) -> None:
    """Replace a file's content so that a crash leaves the old content or the new, never a part."""
    draft = path.with_name(f".draft-{uuid.uuid4().hex}")
    try:
        draft.write_bytes(data)
        fsync_path(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read_untrusted_file(path: Path | str, most: int) -> bytes | None:
    """Return a regular file's bytes, or None if it is over `most` bytes, missing, a link or a special file."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return None
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode) or status.st_size > most:
            return None
        with open(descriptor, "rb", closefd=False) as file:
            return file.read(status.st_size)
    finally:
        os.close(descriptor)


def remove_folder(folder: Path) -> None:
    """Remove a folder, however deep it is and whatever permissions were left in it."""
    try:
        remove_tree(str(folder))
    except (OSError, RecursionError):
        if folder.is_dir() and not folder.is_symlink():
            for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
                subprocess.run([*command, str(folder)], capture_output=True, check=False)


def overwrite_untrusted_path(root: Path, path: str, data: bytes, mode: int = 0o644) -> None:
    """Write a file in a folder that an agent has used, replacing whatever it left in the way."""
    clear_untrusted_path(root, path)
    write_new_file(root / path, [data], mode)


def clear_untrusted_path(root: Path, path: str) -> None:
    """Delete whatever is at `path` under `root`, and make its parents real folders, following no link."""
    *folders, name = path.split("/")
    for folder in folders:
        root.chmod(0o755)
        root /= folder
        if root.is_symlink() or not root.is_dir():
            root.unlink(missing_ok=True)
            root.mkdir()
    root.chmod(0o755)
    if (root / name).is_dir() and not (root / name).is_symlink():
        remove_folder(root / name)
    (root / name).unlink(missing_ok=True)
