"""Builds the Python environment for trials and suites: our interpreter, with only pytest and `fairtrial.terminal`.

Packages in that interpreter's base Python can be read in a trial, but not imported.
"""

import compileall
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from fairtrial.core.cache import Inventory, ensure_cache_folder, load_or_build
from fairtrial.core.errors import BadInput
from fairtrial.core.hashing import digest_json

_TERMINAL_PACKAGE = Path(__file__).parent.with_name("terminal")
_VERSIONED_NAME = f"python{sys.version_info.major}.{sys.version_info.minor}"

PYTHON_PREFIX = Path(sys.base_prefix).resolve()
_INTERPRETER = Path(getattr(sys, "_base_executable", sys.executable)).resolve()


@dataclass(frozen=True)
class SandboxPython:
    """The Python virtual environment that a sandbox offers, and where it is on the host and inside."""

    folder: Path  # a virtual environment, on the host
    path_inside: str
    repair: Callable[[], Inventory] | None = field(default=None, compare=False)  # builds it again if it is damaged

    @property
    def executable(self) -> str:
        """The path of the Python interpreter inside the sandbox."""
        return f"{self.path_inside}/bin/python"


def prepare_python(prefix_inside: str, path_inside: str | None = None) -> SandboxPython:
    """Build or reuse the cached Python environment of a sandbox that shows the interpreter at `prefix_inside`."""
    inside = _INTERPRETER.is_relative_to(PYTHON_PREFIX)
    interpreter = Path(prefix_inside, _INTERPRETER.relative_to(PYTHON_PREFIX)) if inside else _INTERPRETER
    key = digest_json([sys.version, str(interpreter), *describe_supplied_packages()])

    def build(folder: Path) -> None:
        (folder / "pyvenv.cfg").write_text(f"home = {interpreter.parent}\ninclude-system-site-packages = false\n")
        (folder / "bin").mkdir()
        for name in ("python", "python3", _VERSIONED_NAME):
            (folder / "bin" / name).symlink_to(interpreter)
        (folder / "bin/pytest").write_text('#!/bin/sh\nexec "${0%/*}/python" -P -m pytest "$@"\n')
        (folder / "bin/pytest").chmod(0o755)
        site = folder / "lib" / _VERSIONED_NAME / "site-packages"
        copy_supplied_packages(site)
        # The folder is read-only in a sandbox, so Python could not cache its own byte code there.
        compileall.compile_dir(site, quiet=2, ddir="site-packages")
        Inventory.scan(folder).save()

    # Earlier releases use python/ itself, and keep no inventory there.
    folder = ensure_cache_folder() / "python/listed" / key[:16]

    def repair() -> Inventory:
        if inventory := load_or_build(folder, Inventory.load_if_intact, build):
            return inventory
        raise BadInput(f"{folder} is damaged, and could not be replaced. Delete it.")

    repair()
    return SandboxPython(folder, path_inside or str(folder), repair)


def describe_supplied_packages() -> list[object]:
    """Return a cache key for the packages that sandboxes get. It changes whenever their files do."""
    versions = {name: package.version for name, package in _find_supplied_packages().items()}
    return [versions, sorted(_read_terminal_sources().items())]


def copy_supplied_packages(site: Path) -> None:
    """Copy pytest, pyte, their dependencies and `fairtrial.terminal` into a site-packages folder."""
    for package in _find_supplied_packages().values():
        for file in package.files or ():
            if ".." not in file.parts and file.suffix != ".pyc":
                (site / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(str(package.locate_file(file)), site / file)
    (site / "fairtrial/terminal").mkdir(parents=True)
    for name, source in _read_terminal_sources().items():
        (site / "fairtrial" / name).write_text(source, "utf-8")


def _read_terminal_sources() -> dict[str, str]:
    # The package's own __init__ stays behind: it names modules that are not supplied.
    sources = {f"terminal/{path.name}": path.read_text("utf-8") for path in _TERMINAL_PACKAGE.glob("*.py")}
    return {"__init__.py": "", **sources}


def _find_supplied_packages() -> dict[str, metadata.Distribution]:
    found: dict[str, metadata.Distribution] = {}
    pending = ["pytest", "pyte"]
    while pending:
        name = pending.pop().lower()
        if name not in found:
            found[name] = metadata.distribution(name)
            needs = map(Requirement, found[name].requires or ())
            pending += [need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
    return found
