"""Without a sandbox every room has a path of its own, so an editable install must be pointed at it."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from fairtrial.core import limits
from fairtrial.core.files import read_untrusted_file


def _files_naming_path(root: Path, place: str) -> Iterator[str]:
    """The text files and links under `root` that name `place`."""
    wanted = os.fsencode(place)
    for folder, subfolders, names in os.walk(root):
        for path in (Path(folder, name) for name in (*subfolders, *names)):
            content = (
                os.fsencode(os.readlink(path)) if path.is_symlink() else read_untrusted_file(path, limits.MB) or b""
            )
            if wanted in content and b"\0" not in content:
                yield str(path.relative_to(root))


def rewrite_paths(root: Path, paths: Iterable[str], place: str) -> None:
    for path in (root / name for name in paths):
        if not path.parent.resolve().is_relative_to(root):  # the work has put a link in its way
            continue
        if path.is_symlink():
            target = os.readlink(path).replace(place, str(root))
            path.unlink()
            path.symlink_to(target)
        elif path.is_file():
            path.chmod(path.stat().st_mode | 0o200)
            path.write_bytes(path.read_bytes().replace(os.fsencode(place), os.fsencode(root)))
