import os
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from fairtrial.core import limits
from fairtrial.core.secrets import Scrubber
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.scan import store_entry, walk_folder
from fairtrial.trees.tree import Tree, TreeEntry, implied_folders

# A file written this recently could be written again within the same tick of a coarse clock.
_CLOCK_TICK_NS = 50_000_000
_COARSE_TICK_NS = 2_000_000_000

_StatStamp = tuple[int, int, int, int]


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
