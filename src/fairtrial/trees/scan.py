"""Reads folders into trees without git and without following links: a user's inputs, or an agent's work so far."""

import os
import re
import stat
import time
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from fairtrial.core import limits
from fairtrial.core.errors import BadInput
from fairtrial.core.secrets import Scrubber
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import EMPTY_FOLDER, Tree, TreeEntry, implied_folders

OPAQUE_XATTR = "user.overlay.opaque"  # on an upper folder: nothing below shows through it
# Caches and dependency folders. docs/record.md states this rule.
_IGNORED_NAMES = frozenset(
    {".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".tox", ".nox"}
    | {".venv", "node_modules", ".DS_Store"}
)
_CACHE_MARKER_FILES = frozenset({"pyvenv.cfg", "CACHEDIR.TAG"})
# What a virtual environment puts in its folder, which may hold source files too.
_VENV_PART = re.compile(
    r"pyvenv\.cfg|CACHEDIR\.TAG|\.gitignore|\.lock|lib64|(lib|include)/(site|(python|pypy)\d[^/]*)"
    r"|bin/((python|pypy|pip|wheel)[-\d.t]*|\U0001d70bthon|(de)?[aA]ctivate([._].*)?|pydoc\.bat)"
)
_VENV_FOLDERS = ("bin", "etc", "include", "man", "share")
# A file written this recently could be written again within the same tick of a coarse clock.
_CLOCK_TICK_NS = 50_000_000
_COARSE_TICK_NS = 2_000_000_000
_SMALL_FILE_BYTES = 1 << 16  # one read gives it whole

_StatStamp = tuple[int, int, int, int]
_Listing = dict[str, os.stat_result | None]


class OverlayReader:
    """Reads an overlay file system from outside: an upper folder of changes over lower ones that never change.

    List a folder only after its parent. With no lower folders, this reads a plain folder.
    """

    def __init__(self, upper: Path, lower: Sequence[Path] = ()) -> None:
        self.upper = upper
        self._lower_by_folder: dict[str, Sequence[Path]] = {"": lower}  # the layers that show through each folder

    def list_folder(self, folder: str) -> _Listing:
        """Return each name that the overlay shows in `folder` with its status, or None if only a lower layer has it."""
        with os.scandir(f"{self.upper}/{folder}") as items:
            found: _Listing = {item.name: item.stat(follow_symlinks=False) for item in items}
        layers = self._lower_by_folder.get(folder)
        if not layers or self._is_opaque(folder):
            return self._without_whiteouts(found) if self._lower_by_folder[""] else found
        hidden: set[str] = set()  # a file in a nearer layer hides a folder in a farther one
        for layer in layers:
            with os.scandir(f"{layer}/{folder}") as items:
                for item in items:
                    if found.setdefault(item.name) is None or item.name in hidden:
                        continue
                    if item.is_dir(follow_symlinks=False):
                        path = f"{folder}/{item.name}" if folder else item.name
                        self._lower_by_folder[path] = [*self._lower_by_folder.get(path, ()), layer]
                    else:
                        hidden.add(item.name)
        return self._without_whiteouts(found)

    def is_visible_from_lower(self, path: str) -> bool:
        """Return whether a lower layer shows `path`. The upper folder must have its parents."""
        layers, folder = self._lower_by_folder[""], ""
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
    def _without_whiteouts(found: _Listing) -> _Listing:
        return {n: s for n, s in found.items() if s is None or not (stat.S_ISCHR(s.st_mode) and s.st_rdev == 0)}


class _ContainsEverything:
    def __contains__(self, _: object) -> bool:
        return True


KEEP_EVERYTHING: Container[str] = _ContainsEverything()  # as `keep`, it leaves out nothing but .git


def walk_folder(
    root: Path,
    keep: Container[str],
    on_error: Callable[[str, OSError | None], bool],
    under: Sequence[Path] = (),
    untouched: Callable[[str], None] = lambda _: None,
    on_packages: Callable[[str], None] | None = None,
) -> Iterator[tuple[str, os.stat_result]]:
    """Yield each file, link, special file and empty folder under `root`, skipping caches that are not in `keep`.

    `on_error` is called for a folder that is unreadable or (with None) too deep, and returns whether to try again.
    If `root` is an overlay's upper folder, `untouched` is called for each path that shows through from `under`.
    `on_packages`, given for an agent's work, is called for each `node_modules` and virtual environment skipped.
    With it, source files that share a virtual environment's folder are kept.
    """
    pending, layers = [""], OverlayReader(root, under)
    venvs: list[str] = []
    while pending:
        folder = pending.pop()
        if folder.count("/") >= limits.TREE_DEPTH:
            on_error(folder, None)
            continue
        try:
            found = layers.list_folder(folder)
        except OSError as error:
            if on_error(folder, error):
                pending.append(folder)
            continue
        if folder and folder not in keep and not _CACHE_MARKER_FILES.isdisjoint(found):
            if on_packages is None or "pyvenv.cfg" not in found:
                continue
            on_packages(folder)
            venvs.append(folder)
        if folder and not found and not any(folder.startswith(f"{venv}/") for venv in venvs):
            yield folder, os.lstat(f"{root}/{folder}")
        for name, status in found.items():
            path = f"{folder}/{name}" if folder else name
            if name in _IGNORED_NAMES and (name == ".git" or path not in keep):
                if on_packages and name in (".venv", "node_modules") and status and stat.S_ISDIR(status.st_mode):
                    on_packages(path)
                continue
            if venvs and any(_belongs_to_venv(venv, path) for venv in venvs):
                continue
            if status is None:
                untouched(path)
            elif stat.S_ISDIR(status.st_mode):
                pending.append(path)
            else:
                yield path, status


def _belongs_to_venv(venv: str, path: str) -> bool:
    if not path.startswith(f"{venv}/"):
        return False
    inner = path.removeprefix(f"{venv}/")
    # Packages put programs and data in these. Only the folder's name tells whether the agent's own may be there too.
    is_named_env = "env" in venv.rpartition("/")[2].lower()
    return bool(_VENV_PART.fullmatch(inner)) or (is_named_env and inner in _VENV_FOLDERS)


def store_entry(
    path: str, status: os.stat_result, blobs: BlobStore, clean: Callable[[bytes], bytes] | None = None
) -> TreeEntry | None:
    """Store a file, link or empty folder, and return its tree entry. Return None for a pipe, socket or device."""
    if stat.S_ISDIR(status.st_mode):
        return EMPTY_FOLDER
    if stat.S_ISLNK(status.st_mode):
        target = os.fsencode(os.readlink(path))
        return TreeEntry("link", blobs.put(clean(target) if clean else target))
    if not stat.S_ISREG(status.st_mode):
        return None
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        if (
            status.st_size < _SMALL_FILE_BYTES
            and len(data := os.read(descriptor, status.st_size + 1)) == status.st_size
        ):
            blob = blobs.put(clean(data) if clean else data)
        else:
            with open(descriptor, "rb", closefd=False) as file:
                file.seek(0)  # a small file has changed size, and some of it has been read
                blob = blobs.put(clean(file.read())) if clean else blobs.put_stream(file)
    finally:
        os.close(descriptor)
    return TreeEntry("exec" if status.st_mode & stat.S_IXUSR else "file", blob)


def read_folder(
    root: Path,
    blobs: BlobStore,
    skip: Callable[[str], bool] = lambda _: False,
    keep: Container[str] = (),
    on_packages: Callable[[str], None] | None = None,
) -> Tree:
    """Store a user's folder as a tree. Raise BadInput if any of it is unreadable or it is too large."""

    def refuse(path: str, error: OSError | None) -> bool:
        reason = error.strerror if error else f"more than {limits.TREE_DEPTH} folders deep"
        raise BadInput(f"Cannot read {root / path}: {reason}. Fix that, or move it out of the folder.")

    found: dict[str, os.stat_result] = {}
    total = 0
    for path, status in walk_folder(root, keep, refuse, on_packages=on_packages):
        if not skip(path):
            found[path] = status
            total += status.st_size
            check_input_size(str(root), len(found), total)
    tree = {}
    for path, status in found.items():
        try:
            entry = store_entry(f"{root}/{path}", status, blobs)
        except PermissionError as error:
            refuse(path, error)
        if entry:
            tree[path] = entry
    return tree


def check_input_size(name: str, files: int, total: int) -> None:
    """Raise BadInput if an input tree has too many files or bytes."""
    if files > limits.TREE_FILES or total > limits.INPUT_BYTES:
        raise BadInput(
            f"{name} holds more than {limits.TREE_FILES:,} files or {limits.format_megabytes(limits.INPUT_BYTES)}. "
            "Name a smaller folder, and give large data to trials through `mounts`."
        )


class Snapshotter:
    """Takes snapshots of an agent's working folder as trees, reading only the files that changed.

    At first `root`, over the lower layers `under`, must hold the tree `start`. Anything else that it then holds is
    a dependency, and is in no snapshot unless it changes.
    """

    def __init__(self, root: Path, start: Tree, blobs: BlobStore, scrub: Scrubber, under: Sequence[Path] = ()) -> None:
        self._root, self._start, self._blobs, self._scrub, self._under = root, start, blobs, scrub, under
        self._dependencies: dict[str, _StatStamp] = {}
        self._keep = implied_folders(start) | start.keys()
        self._unlocked: set[str] = set()
        self._known: dict[str, tuple[_StatStamp, TreeEntry]] = {}
        self.left_out: dict[str, str] = {}  # path -> why
        self.scrubbed: set[str] = set()
        self.package_folders: list[str] = []  # each node_modules and virtual environment that was left out
        now = time.time_ns()
        for path, status in self._walk():
            if path in start:
                self._remember_if_unchanged(path, status, start[path], now)
            else:
                self._dependencies[path] = _stat_stamp(status)

    def take_snapshot(self) -> Tree:
        """Return the folder's content as a tree, with secrets scrubbed. Nothing may run in it meanwhile."""
        now = time.time_ns()
        self._unlocked.clear()
        self.left_out.clear()
        self.package_folders.clear()
        tree, unread = self._split_known_from_unread()
        files_left, bytes_left = limits.DELIVERED_FILES, limits.DELIVERED_BYTES
        # Past a limit, what is most like source code goes first: files of the task, then the shallow and small.
        for path, status in sorted(unread, key=lambda item: self._read_order(*item)):
            is_new = path not in self._start
            if status.st_size > bytes_left or (is_new and files_left == 0):
                self.left_out[path] = "past the limit on delivered files or bytes"
            elif entry := self._store_scrubbed(path, status):
                tree[self._scrub.scrub_text(path) if is_new else path] = entry
                self._remember_if_unchanged(path, status, entry, now)
                if is_new:
                    files_left -= 1
                if entry != self._start.get(path):
                    bytes_left -= status.st_size
        return tree

    def _split_known_from_unread(self) -> tuple[dict[str, TreeEntry], list[tuple[str, os.stat_result]]]:
        tree: dict[str, TreeEntry] = {}
        unread: list[tuple[str, os.stat_result]] = []
        untouched: set[str] = set()
        for path, status in self._walk(untouched.add):
            stamp, entry = self._known.get(path, (None, None))
            if entry and stamp == _stat_stamp(status):
                tree[path] = entry
            elif self._dependencies.get(path) == _stat_stamp(status):
                continue
            elif len(unread) < limits.TREE_FILES:
                unread.append((path, status))
            else:
                self.left_out[path] = "past the limit on files, as is all that follows it"
                break
        if untouched := untouched & self._keep:
            for folder in sorted(self._keep - self._start.keys()):  # a parent sorts before what it holds
                if folder.rpartition("/")[0] in untouched:
                    untouched.add(folder)
            tree |= {p: e for p, e in self._start.items() if p in untouched or p.rpartition("/")[0] in untouched}
        return tree, unread

    def _walk(self, untouched: Callable[[str], None] = lambda _: None) -> Iterator[tuple[str, os.stat_result]]:
        return walk_folder(self._root, self._keep, self._on_error, self._under, untouched, self.package_folders.append)

    def _read_order(self, path: str, status: os.stat_result) -> tuple[bool, int, int, str]:
        return path not in self._start, status.st_size // limits.MB, path.count("/"), path

    def _store_scrubbed(self, path: str, status: os.stat_result) -> TreeEntry | None:
        def clean(data: bytes) -> bytes:
            cleaned = self._scrub(data)
            if cleaned != data:
                self.scrubbed.add(path)
            return cleaned

        location = f"{self._root}/{path}"
        if len(os.fsencode(path)) > 2048:  # it could not be rebuilt under a longer folder name
            self.left_out[path] = "its path is too long"
            return None
        if stat.S_ISREG(status.st_mode) and not status.st_mode & stat.S_IRUSR:
            os.chmod(location, status.st_mode | stat.S_IRUSR)
        entry = store_entry(location, status, self._blobs, clean if self._scrub else None)
        if entry is None:
            self.left_out[path] = "a pipe, socket or device"
        return entry

    def _remember_if_unchanged(self, path: str, status: os.stat_result, entry: TreeEntry, now: int) -> None:
        # Only unchanged files are remembered, so that the limits count every change at every snapshot.
        tick = _CLOCK_TICK_NS if status.st_ctime_ns % 1_000_000_000 else _COARSE_TICK_NS
        if entry == self._start.get(path) and status.st_ctime_ns < now - tick:
            self._known[path] = (_stat_stamp(status), entry)

    def _on_error(self, folder: str, error: OSError | None) -> bool:
        if isinstance(error, PermissionError) and folder not in self._unlocked:
            self._unlocked.add(folder)
            with suppress(OSError):
                os.chmod(self._root / folder, 0o755)
            return True
        self.left_out[folder] = str(error.strerror) if error else "nested too deep"
        return False


def _stat_stamp(status: os.stat_result) -> _StatStamp:
    # No program can set ctime, so restoring a file's size and mtime hides nothing.
    return status.st_ctime_ns, status.st_ino, status.st_size, status.st_mode
