"""Runs in an image that has Python, and makes a copy of it that runs in any other image, whatever its C library.

Usage: gather_program.py FOLDER PACKAGES
"""

import compileall
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

_NOT_NEEDED = ("site-packages", "dist-packages", "test", "idlelib", "turtledemo", "config-*", "__pycache__")
_VERSIONED = f"python{sys.version_info.major}.{sys.version_info.minor}"


def copy_libraries(programs: list[Path], folder: Path, own: Path) -> str:
    """Returns the name of the loader."""
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True, check=False).stdout
    found = {Path(path) for path in re.findall(r"(/\S+) \(0x", listing)}
    folder.mkdir()
    for path in found:
        if not path.is_relative_to(own):
            shutil.copy(path, folder / path.name)
    return next(path.name for path in found if path.name.startswith(("ld-linux", "ld64.")))


def write_script(path: Path, line: str) -> None:
    path.write_text(f'#!/bin/sh\nexec {line} "$@"\n')
    path.chmod(0o755)


def main(top: Path, packages: Path) -> None:
    library, interpreter = top / "lib" / _VERSIONED, Path(sys.executable).resolve()
    shutil.copytree(
        Path(os.__file__).parent, library, ignore=shutil.ignore_patterns(*_NOT_NEEDED), ignore_dangling_symlinks=True
    )
    shutil.copytree(packages, library / "site-packages")
    shutil.copy(interpreter, top / "interpreter")
    loader = copy_libraries([interpreter, *library.rglob("*.so")], top / "system", top)
    (top / "bin").mkdir()
    # Python finds its library, and a virtual environment made from it, by the name that it was started under.
    start = f'{top}/system/{loader} --library-path {top}/system --argv0 "$0" {top}/interpreter'
    write_script(top / "bin" / _VERSIONED, start)
    for name in ("python", "python3"):
        (top / "bin" / name).symlink_to(_VERSIONED)
    write_script(top / "bin/pytest", f"{top}/bin/python -P -m pytest")
    # The folder is read-only in a trial, so Python could not cache its own byte code there.
    compileall.compile_dir(library, quiet=2)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
