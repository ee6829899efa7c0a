"""Captures the packages that an agent installed, which a snapshot of the tree leaves out with their whole folder.

A package that is new is kept, so that the suite, a regrade and a replay all get it. A change to one of the task's own
packages is not: the suite runs on those, so the change could decide the score.

A kept package is in no diff or code measure. Packages in the agent's home or in its own virtual environment are left
out too, and the trial's left-out.txt names them. Those elsewhere, such as in a container's /usr, are not seen.
"""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from fairtrial.core import limits
from fairtrial.core.cache import Inventory
from fairtrial.core.secrets import Scrubber
from fairtrial.host.dependencies import Dependencies
from fairtrial.sandbox.session import SandboxSession
from fairtrial.trees import tree
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.scan import KEEP_EVERYTHING, store_entry, walk_folder

MAX_PACKAGE_FILES = 20_000
MAX_PACKAGE_BYTES = 256 * limits.MB

# Each matches the start of a path: the folder of packages, then the name of one package or program in it.
NODE_PACKAGE = re.compile(r"((?:.*?/)??node_modules/)((?:@[^/]+/|\.pnpm/|\.bin/)[^/]+|[^/.@][^/]*)")
PYTHON_PACKAGE = re.compile(r"(.*?/lib/[^/]+/site-packages/)([^/]+)")
_HOME_PACKAGE_PATTERNS = {
    ".local/lib": r"[^/]+/site-packages/[^/]+",
    "go/pkg/mod": r"[^@]+@v\d[^/]+",
    ".cargo/registry/cache": r".+\.crate",
    ".m2/repository": r".+\.jar",
    ".gradle/caches/modules-2": r".+\.jar",
}
# Every new virtual environment has some of these, and the suite has a pytest of its own.
_STANDARD_VENV_PACKAGES = re.compile(
    r"(pip|setuptools|wheel|pkg_resources|_distutils_hack|_virtualenv|_?pytest|pluggy|iniconfig|packaging|pygments|py)"
    r"(\.py)?|.*\.(dist-info|pth)"
)
# Tools write these inside their own package when they run, as Vitest does when it checks types.
_NODE_TOOL_CACHE = re.compile(r"\.tsbuildinfo$|/node_modules/\.(cache|vite|vite-temp|vitest)/")
_NOT_MODULES = (".pth", ".dist-info", ".egg-info", ".libs")

FileStats = dict[str, os.stat_result]


@dataclass
class AddedPackages:
    """The packages that an agent installed: the files that the suite will get, and those that it will not."""

    added: dict[str, tree.TreeEntry] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # package -> why the suite will not get it
    scrubbed: bool = False


class PackageReader:
    """Finds the packages that an agent installed in a session. `workdir` is the tree's path in a sandbox."""

    def __init__(
        self,
        session: SandboxSession,
        workdir: str,
        dependencies: Dependencies | None,
        blobs: BlobStore,
        scrub: Scrubber,
    ) -> None:
        self._session, self._workdir, self._blobs, self._scrub = session, workdir, blobs, scrub
        self._given = dependencies.inventory if dependencies else Inventory(session.folder, {})
        self._relocated = set(dependencies.to_relocate if dependencies else ())

    def read(self, folders: Iterable[str]) -> AddedPackages:
        """Store the new packages in `folders` (node_modules and virtual environments), and list those left out."""
        found = AddedPackages()
        new: FileStats = {}
        for folder in folders:
            is_node = folder.rpartition("/")[2] == "node_modules"
            for package, files in self._files_by_package(folder, is_node, found).items():
                name = package.rpartition("/")[2]
                if not is_node and f"work/{folder}/pyvenv.cfg" not in self._given.items:
                    if "/site-packages/" in package and not _STANDARD_VENV_PACKAGES.fullmatch(name):
                        found.left_out[package] = "in a virtual environment that the task's setup did not make"
                elif f"work/{package}" in self._given.items:
                    own_files = (path for path in files if not _NODE_TOOL_CACHE.search(path))
                    if not _is_installer_metadata(package) and any(map(self._differs_from_task, own_files)):
                        found.left_out[package] = "a change to one of the task's own dependencies"
                elif self._shadows_task_package(package):
                    found.left_out[package] = "it would take the place of one of the task's own dependencies"
                else:
                    new |= files
        if len(new) > MAX_PACKAGE_FILES or sum(status.st_size for status in new.values()) > MAX_PACKAGE_BYTES:
            size = limits.format_megabytes(MAX_PACKAGE_BYTES)
            found.left_out["all added packages"] = f"past the limit of {MAX_PACKAGE_FILES:,} files or {size}"
        else:
            self._store(new, found)
        found.left_out |= dict.fromkeys(self._added_to_home(), "installed in the home folder, outside the tree")
        return found

    def _files_by_package(self, folder: str, is_node: bool, found: AddedPackages) -> dict[str, FileStats]:
        packages: dict[str, FileStats] = defaultdict(dict)
        for inner, status in _walk_files(self._session.tree / folder, folder, found.left_out):
            path = f"{folder}/{inner}"
            if is_node:
                match = NODE_PACKAGE.match(path)
                # A package there is a folder or a link. Only a program is a plain file.
                if match and (match[0] != path or "/.bin/" in path or stat.S_ISLNK(status.st_mode)):
                    packages[match[0]][path] = status
                elif match and path.endswith((".js", ".json")) and self._differs_from_task(path):
                    found.left_out[path] = "a loose file among the packages"
            elif match := PYTHON_PACKAGE.match(path):
                packages[match[0]][path] = status
            elif inner.rpartition("/")[0] == "bin":
                packages[path][path] = status
        return packages

    def _differs_from_task(self, path: str) -> bool:
        given, on_disk = f"work/{path}", f"{self._session.tree}/{path}"
        if given in self._relocated:
            return False
        return given not in self._given.items or not self._given.is_file_unchanged(given, on_disk)

    def _shadows_task_package(self, package: str) -> bool:
        """Return whether an import would find this new package in place of one that the task has."""
        if match := PYTHON_PACKAGE.fullmatch(package):
            return not package.endswith(_NOT_MODULES) and _module_path(match) in self._task_modules
        match = NODE_PACKAGE.fullmatch(package)
        if match is None or match[2].startswith("."):
            return False
        outer = ["", *(f"{folder}/" for folder in tree.parent_paths(match[1].rstrip("/")))]
        return any(f"work/{folder}node_modules/{match[2]}" in self._given.items for folder in outer)

    @cached_property
    def _task_modules(self) -> set[str]:
        paths = (path.removeprefix("work/") for path in self._given.items if not path.endswith(_NOT_MODULES))
        return {_module_path(match) for path in paths if (match := PYTHON_PACKAGE.fullmatch(path))}

    def _store(self, files: FileStats, found: AddedPackages) -> None:
        own_path = os.fsencode(self._session.tree)

        def clean(data: bytes) -> bytes:
            cleaned = self._scrub(data)
            found.scrubbed |= cleaned != data
            if self._session.sandbox.isolated or b"\0" in cleaned:
                return cleaned
            return cleaned.replace(own_path, os.fsencode(self._workdir))  # without a sandbox, each session has its own

        for path, status in files.items():
            is_readable = stat.S_ISLNK(status.st_mode) or status.st_mode & stat.S_IRUSR
            if not (is_readable and tree.is_safe_relative_path(path) and len(os.fsencode(path)) <= 2048):
                found.left_out[path[:200]] = "it cannot be read, or its path is too long"
            elif entry := store_entry(f"{self._session.tree}/{path}", status, self._blobs, clean):
                found.added[self._scrub.scrub_text(path)] = entry

    def _added_to_home(self) -> Iterator[str]:
        for folder, pattern in _HOME_PACKAGE_PATTERNS.items():
            place = f"{self._session.home}/{folder}"
            if os.path.isdir(place) and os.path.realpath(place) == f"{self._session.home.resolve()}/{folder}":
                for inner, _ in _walk_files(Path(place), folder, {}):
                    match = re.match(pattern, inner)
                    if match and f"home/{folder}/{match[0]}" not in self._given.items:
                        yield f"~/{folder}/{match[0]}"


def _walk_files(root: Path, name: str, left_out: dict[str, str]) -> Iterator[tuple[str, os.stat_result]]:
    def unreadable(folder: str, error: OSError | None) -> bool:
        left_out[f"{name}/{folder}"[:200]] = "it cannot be read, or is nested too deep"
        return False

    for path, status in walk_folder(root, KEEP_EVERYTHING, unreadable):
        # An overlay marks a deletion with a device. The suite gets what was deleted back, which costs no score.
        if not stat.S_ISCHR(status.st_mode) and "__pycache__" not in path.split("/"):
            yield path, status


def _module_path(package: re.Match[str]) -> str:
    """Return the path of a Python package, less the ending of a module that is one file."""
    return package[1] + package[2].partition(".")[0]


def _is_installer_metadata(package: str) -> bool:
    """Return whether an installer rewrites this path whenever it runs."""
    is_program = package.rpartition("/")[0].endswith(("/bin", "/.bin"))
    return is_program or package.endswith((".dist-info", "/.pnpm/node_modules"))
