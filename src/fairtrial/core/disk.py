"""Provides temporary folders, and detects when their disk fills or they are deleted, which silently spoils work.

The disk counts as full when under 1 MB or 16 inodes are free. Every running attempt then gets the fault `disk-full` and
no score, even if room comes back, and a calibration or a regrade is thrown away whole. The disk is polled ten times a
second, so a program that fills it and cleans up at once can be missed. So can a user's quota that only the agent's own
write runs into.
"""

import fcntl
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from fairtrial.core.cache import cache_path
from fairtrial.core.errors import BadInput, Unfinished, is_disk_full_error
from fairtrial.core.faults import Fault, FaultKind
from fairtrial.core.files import remove_folder

_MIN_FREE_BYTES, _MIN_FREE_INODES = 1 << 20, 16
_POLL_SECONDS = 0.1
_SCRATCH_DELETED_REASON = "its temporary folder was deleted while it ran. Set TMPDIR to a folder that nothing cleans"
_CACHE_DELETED_REASON = "the cache was deleted while it ran. The next run builds it again, and FAIRTRIAL_CACHE moves it"
_FULL_FAULT = Fault(kind=FaultKind.DISK_FULL, detail="the temporary folder's disk was full while it ran")
_DELETED_FAULT = Fault(kind=FaultKind.INTERRUPTED, detail="the temporary folder or the cache was deleted while it ran")
_monitors: list["DiskMonitor"] = []
_quota_checks: list[Callable[[], bool]] = []


def is_disk_full(folder: Path | str) -> bool:
    """Return whether a folder's disk is almost out of bytes or inodes. A total of zero means no limit."""
    try:
        disk = os.statvfs(folder)
    except OSError:
        return False
    lacks_bytes = disk.f_blocks > 0 and disk.f_bavail * disk.f_frsize < _MIN_FREE_BYTES
    return lacks_bytes or (disk.f_files > 0 and disk.f_favail < _MIN_FREE_INODES)


def describe_full_temp_disk(folder: Path) -> str:
    """Return the message that the temporary folder's disk is full, with the remedy."""
    return f"the disk that holds the temporary folder {folder} is full. Free some space, or set TMPDIR to another disk"


def make_resumable_error(reason: str) -> Unfinished:
    """Return the error that stops a command for `reason` and tells the user how to resume."""
    return Unfinished(f"Stopped because {reason}. Run the same command to resume.")


class _DeletionDetector:
    """Detects that a working folder was deleted, even if another has since been made in its place."""

    def __init__(self, scratch: Path) -> None:
        # A folder that we are writing to can outlive its deletion, so a file in it is watched too.
        cache, marker = cache_path(), scratch / ".watched"
        with suppress(OSError):
            marker.touch()
        self._reasons = dict.fromkeys((scratch, marker), _SCRATCH_DELETED_REASON)
        # Every trial mounts these parts of the cache, and they are looked up only once in a run.
        self._reasons |= dict.fromkeys((cache / "python", cache / "agents"), _CACHE_DELETED_REASON)
        self._descriptors: dict[Path, int] = {}  # while a folder is open, no new one can have its inode
        self._lock = threading.Lock()

    def find_deletion_reason(self) -> str | None:
        """Return the reason to stop, if one of the folders that were there has gone."""
        with self._lock:
            for folder, reason in self._reasons.items():
                if folder not in self._descriptors:
                    with suppress(OSError):
                        self._descriptors[folder] = os.open(folder, os.O_RDONLY)
                    continue
                try:
                    if not os.path.samestat(os.fstat(self._descriptors[folder]), folder.stat()):
                        return reason
                except OSError:
                    return reason
        return None

    def close(self) -> None:
        with self._lock:
            self._reasons.clear()
            while self._descriptors:
                os.close(self._descriptors.popitem()[1])


class DiskMonitor:
    """Remembers whether the temporary disk was ever full, or a working folder deleted, during a command.

    Checking later would miss it, because cleaning up after one trial frees space while another still runs.
    """

    def __init__(self, folder: Path, on_full: Callable[[str], None]) -> None:
        self._folder, self._on_problem, self._seen = folder, on_full, False
        self.reason = describe_full_temp_disk(folder.parent)
        self._fault = _FULL_FAULT
        self.deletion_detector = _DeletionDetector(folder)
        self.deletion_detector.find_deletion_reason()  # which opens them

    def has_seen_problem(self) -> bool:
        """Check the disk now, and return whether it was ever full or a working folder was deleted."""
        if not self._seen and (reason := self.deletion_detector.find_deletion_reason()):
            self.reason, self._fault, self._seen = reason, _DELETED_FAULT, True
            self._on_problem(reason)
        if not self._seen and self._stays_full():
            self._seen = True
            self._on_problem(self.reason)
        return self._seen

    def _stays_full(self) -> bool:
        if not is_disk_full(self._folder) or any(is_over_quota() for is_over_quota in tuple(_quota_checks)):
            return False
        return is_disk_full(self._folder)  # the command that filled it may have been cleared while we asked

    def current_fault(self) -> Fault | None:
        """Return the fault to give running attempts if a disk problem spoiled their work, or else None."""
        return self._fault if self.has_seen_problem() else None


@contextmanager
def register_quota_check(is_over_quota: Callable[[], bool]) -> Iterator[None]:
    """Register a running command's disk-quota check, so that a disk which it alone fills does not stop the run."""
    _quota_checks.append(is_over_quota)
    try:
        yield
    finally:
        _quota_checks.remove(is_over_quota)


def check_disk_before_deleting() -> None:
    """Have every monitor check for a full disk before files are deleted, because deleting would hide it."""
    for monitor in tuple(_monitors):
        monitor.has_seen_problem()


@contextmanager
def monitor_disk(scratch: Path, on_full: Callable[[str], None] = lambda _: None) -> Iterator[DiskMonitor]:
    """Poll the disk during a `with` block. Once it has been full, turn any error into a resumable one."""
    monitor, ended = DiskMonitor(scratch, on_full), threading.Event()

    def poll() -> None:
        while not (ended.wait(_POLL_SECONDS) or monitor.has_seen_problem()):
            pass

    thread = threading.Thread(target=poll, name="disk-watch", daemon=True)
    thread.start()
    _monitors.append(monitor)
    try:
        yield monitor
    except Exception as error:
        if not isinstance(error, Unfinished) and monitor.has_seen_problem():
            raise make_resumable_error(monitor.reason) from None
        raise
    finally:
        _monitors.remove(monitor)
        ended.set()
        thread.join()
        monitor.deletion_detector.close()


@contextmanager
def fail_if_disk_fills(scratch: Path) -> Iterator[None]:
    """Raise a resumable error at the end of a `with` block if the disk was ever full during it."""
    with monitor_disk(scratch) as monitor:
        yield
        if monitor.has_seen_problem():
            raise make_resumable_error(monitor.reason)


def scratch_root() -> Path:
    """Return this user's private folder under TMPDIR, creating it if needed."""
    wanted = os.environ.get("TMPDIR") or "/tmp"
    # Python passes over a full one without a word, and may end up in the experiment's own folder.
    root = Path(wanted if is_disk_full(wanted) else tempfile.gettempdir()).resolve() / f"fairtrial-{os.getuid()}"
    try:
        root.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        if is_disk_full_error(error):
            raise make_resumable_error(describe_full_temp_disk(root)) from None
        raise
    if root.is_symlink() or root.stat().st_uid != os.getuid():
        raise BadInput(f"{root} belongs to someone else. Set TMPDIR to a folder of your own.")
    return root


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a new temporary folder and remove it on exit. First remove any that a killed command left."""
    root = scratch_root()
    _remove_abandoned_folders(root)
    if is_disk_full(root):
        raise make_resumable_error(describe_full_temp_disk(root))
    with ExitStack() as stack:
        with _lock_folder(root, wait=True):  # so that it is not taken for abandoned before it is locked
            folder = Path(tempfile.mkdtemp(prefix="", dir=root))
            stack.enter_context(_lock_folder(folder, wait=True))
        stack.callback(remove_folder, folder)
        yield folder


def _remove_abandoned_folders(root: Path) -> None:
    for old in root.iterdir():
        with suppress(OSError), ExitStack() as stack:
            with _lock_folder(root, wait=True):
                stack.enter_context(_lock_folder(old))
            remove_folder(old)


@contextmanager
def temporary_subfolder(parent: Path) -> Iterator[Path]:
    """Yield a new folder inside `parent`, and remove it on exit."""
    folder = Path(tempfile.mkdtemp(prefix="", dir=parent))
    try:
        yield folder
    finally:
        check_disk_before_deleting()
        remove_folder(folder)


@contextmanager
def _lock_folder(folder: Path, *, wait: bool = False) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)
