"""Manages the machine's cache: where it is, building each folder in it once, and detecting later damage."""

import hashlib
import json
import os
import stat
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, TypeVar

from fairtrial.core.errors import BadInput
from fairtrial.core.files import remove_folder

INVENTORY_FILE = "inventory.json"
_FOLDER = "folder"

T = TypeVar("T")


def cache_path() -> Path:
    """Return where the cache is, without making it."""
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("FAIRTRIAL_CACHE") or Path(base, "fairtrial")).resolve()


def ensure_cache_folder() -> Path:
    """Return the cache's folder, creating it if needed. Raise BadInput if it cannot be made."""
    folder = cache_path()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(
            f"Cannot make the cache folder {folder} ({error.strerror}). "
            "Set FAIRTRIAL_CACHE to a folder that you can write to."
        ) from None
    return folder


def lock_cache_entry(entry: Path) -> AbstractContextManager[object]:
    """Lock one file or folder of a cache against other threads and processes, for the length of a `with` block."""
    entry.parent.mkdir(parents=True, exist_ok=True)
    from filelock import FileLock

    return FileLock(f"{entry}.lock").acquire(poll_interval=0.01)


def load_or_build(
    folder: Path, load: Callable[[Path], T], build: Callable[[Path], object], *, in_place: bool = False
) -> T:
    """Return `load(folder)`, after replacing the folder under its lock if that gives None or False.

    `build` fills an empty draft, which is then renamed, so the folder is whole or absent. With `in_place` it makes
    the folder itself, for content that holds its own path.
    """
    if found := load(folder):
        return found
    with lock_cache_entry(folder):
        if found := load(folder):  # another thread or process has just built it
            return found
        remove_folder(folder)
        if in_place:
            build(folder)
        else:
            draft = folder.with_name(f".draft-{uuid.uuid4().hex}")
            draft.mkdir()
            try:
                build(draft)
                draft.rename(folder)
            finally:
                remove_folder(draft)
        return load(folder)


class FileSignature(NamedTuple):
    """What an inventory holds of one file, to tell whether it has changed."""

    stamp: str  # quick to read. While it is the same, the content is taken to be the same
    content: str


class Inventory:
    """A list of a cached folder's files and their hashes, used to detect damage before it costs a score.

    Only a lost or changed file is damage. An added file is not, and nor is anything in `__pycache__`.
    """

    def __init__(self, folder: Path, items: dict[str, FileSignature]) -> None:
        self.folder, self.items = folder, items
        self.known_damage = ""
        self._folders = [str(folder), *(f"{folder}/{p}" for p, item in items.items() if item.content == _FOLDER)]
        self._folder_times: list[int] = []

    @classmethod
    def scan(cls, folder: Path) -> "Inventory":
        """Return an inventory of `folder` as it is now."""
        return cls(folder, {path: _read_signature(f"{folder}/{path}") for path in _list_paths(folder)})

    def save(self) -> None:
        """Write the inventory into the folder that it lists."""
        # The ID tells a folder that was built again from the one that a running trial was given.
        (self.folder / INVENTORY_FILE).write_text(json.dumps({"id": uuid.uuid4().hex, "items": self.items}))

    @classmethod
    def load_if_intact(cls, folder: Path) -> "Inventory | None":
        """Return a folder's saved inventory, or None if there is none or the folder no longer matches it."""
        try:
            own = _read_signature(f"{folder}/{INVENTORY_FILE}")
            saved = json.loads((folder / INVENTORY_FILE).read_bytes())["items"]
            items = {path: FileSignature(*item) for path, item in saved.items()}
        except (OSError, ValueError, TypeError, KeyError, AttributeError):
            return None
        inventory = cls(folder, items | {INVENTORY_FILE: own})
        return None if inventory.find_damage(thorough=True) else inventory

    def find_damage(self, *, thorough: bool) -> str:
        """Describe the first lost or changed file, or return "". Once damage is found, the answer stays.

        Unless `thorough`, files are checked only if some folder's listing has changed. That finds every lost file.
        """
        if self.known_damage:
            return self.known_damage
        try:
            times = [os.lstat(folder).st_ctime_ns for folder in self._folders]
            if thorough or times != self._folder_times:
                for path in self.items:
                    if not self.is_file_unchanged(path, f"{self.folder}/{path}"):
                        self.known_damage = f"{path} has changed"
                        break
                else:
                    self._folder_times = times
        except OSError as error:
            lost = os.path.relpath(error.filename or self.folder, self.folder)
            self.known_damage = "everything is lost" if lost == "." else f"{lost} is lost"
        return self.known_damage

    def is_file_unchanged(self, path: str, location: str) -> bool:
        """Return whether the file at `location` matches the inventory's entry for `path`."""
        item, status = self.items[path], os.lstat(location)
        if item.stamp == _stat_stamp(status):
            return True
        if item.content != _describe_content(location, status):
            return False
        if location == f"{self.folder}/{path}":  # the cache was copied, as a CI system does. Hash each file only once
            self.items[path] = FileSignature(_stat_stamp(status), item.content)
        return True


def _list_paths(folder: Path) -> Iterator[str]:
    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        prefix = "" if parent == str(folder) else os.path.relpath(parent, folder) + "/"
        yield from (prefix + name for name in (*subfolders, *names))


def _read_signature(location: str) -> FileSignature:
    status = os.lstat(location)
    return FileSignature(_stat_stamp(status), _describe_content(location, status))


def _stat_stamp(status: os.stat_result) -> str:
    return _FOLDER if stat.S_ISDIR(status.st_mode) else f"{status.st_mode} {status.st_size} {status.st_mtime_ns}"


def _describe_content(location: str, status: os.stat_result) -> str:
    if stat.S_ISDIR(status.st_mode):
        return _FOLDER
    if stat.S_ISLNK(status.st_mode):
        return f"link {os.readlink(location)}"
    if not (stat.S_ISREG(status.st_mode) and status.st_mode & stat.S_IRUSR):
        return "unreadable"
    kind = "program" if status.st_mode & stat.S_IXUSR else "file"
    with open(location, "rb") as file:
        return f"{kind} {hashlib.file_digest(file, 'sha256').hexdigest()[:32]}"
