"""Ends a command that passes its limit on disk, processes or memory. It needs no privileges, and binds root too.

The command ends with exit code 137 and a last line that names the key. A suite that exceeds a limit is run once more,
and scored on what it had reported. Calibration refuses a task whose suite exceeds a limit on a correct reference.

`disk` counts the files that all phases make or change in the tree, the home, /tmp and the folders for results. Each
file counts at least 4 kB, and bubblewrap also counts /dev/shm. On Linux, outside containers, deleted files that are
still open count too. Past the limit, what stays is at most 512 MB, half the limit and a sixteenth of the disk. Where a
task states no `disk`, a trial's share of a small disk is counted in both bytes and files.

Under bubblewrap, for an ordinary user on Linux 5.14 or later, `fork` also fails at a quarter above `processes`, or 64
above it if that is more. `memory` counts private and shared pages once each, without the file cache. With `sandbox =
"none"` outside Linux, neither threads nor memory are counted.

The watchdog looks every 50 ms, or every 4 ms when under 2 GB of disk is free, and counts processes at least once a
second. A shorter peak goes unseen. Under root or with `sandbox = "none"`, nothing else slows a fork bomb meanwhile. It
does not count files in a folder that the command has made unreadable, or at a path of over 4,096 bytes.
"""

import os
import signal
import stat
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from fairtrial.core import limits
from fairtrial.core.disk import is_disk_full, register_quota_check
from fairtrial.core.faults import FaultError, FaultKind
from fairtrial.sandbox.base import ProcessResult, ProcessSpec, ProcessStats, Sandbox, format_limit_notice

_BLOCK_BYTES = 4096  # what even an empty file counts as
_ROUTINE_WALK_SECONDS = 10.0  # a disk that compresses, or is being cleared by others, hides growth
_LOW_DISK_BYTES, _LOW_DISK_POLL_SECONDS = 2048 * limits.MB, 0.004  # so little could fill between two usual polls
_RECOVERY_SECONDS = 2.0
_KILLED_EXIT_CODE = 128 + signal.SIGKILL


class DiskUsage:
    """Tracks how much a session's commands have written to disk, leaving out what was there before the first.

    Walking the folder is slow, so it is walked mainly when the disk's own count has grown enough.
    """

    def __init__(self, folder: Path, limit: int | None) -> None:
        self._folder, self._since = folder, time.time_ns()
        self.limit, self._has_own_limit = limit or limits.DISK_BYTES, limit is not None
        self.disk = os.statvfs(folder)
        self._bytes = self._files = 0  # at most
        self._next_walk, self._routine_walk = 0.0, time.monotonic() + _ROUTINE_WALK_SECONDS

    def check_quota(self, stats: ProcessStats, *, urgent: bool) -> str:
        """Update the count, and describe how the session has passed its disk limit, or return ""."""
        before, self.disk = self.disk, os.statvfs(self._folder)
        new_files = max(before.f_ffree - self.disk.f_ffree, 0)
        self._files += new_files
        self._bytes += max(before.f_bfree - self.disk.f_bfree, 0) * self.disk.f_frsize + new_files * _BLOCK_BYTES
        in_memory, now = stats.tmpfs_bytes(), time.monotonic()
        if now < self._routine_walk and not (self._describe_excess(in_memory) and (urgent or now >= self._next_walk)):
            return ""
        began = time.thread_time()
        self._recount(chain((status for _, status in self._walk_written_files()), stats.deleted_open_files()))
        took, now = time.thread_time() - began, time.monotonic()
        self._next_walk, self._routine_walk = now + 3 * took, now + max(_ROUTINE_WALK_SECONDS, 200 * took)
        return self._describe_excess(in_memory)

    def delete_largest_files(self) -> int:
        """Delete the largest new files so that the rest can be graded, and return how many. Nothing may be running."""
        written = self._walk_written_files()
        files = [(_bytes_on_disk(s), s.st_ctime_ns, path) for path, s in written if not stat.S_ISDIR(s.st_mode)]
        # The record and the suite each need a copy of what stays.
        kept = min(limits.DELIVERED_BYTES, self.limit // 2, self.disk.f_blocks * self.disk.f_frsize // 16)
        to_free, deleted = sum(file[0] for file in files) - kept, 0
        for cost, _, path in sorted(files, reverse=True):
            if to_free <= 0 and not 0 < self.disk.f_files // 16 < len(files) - deleted:
                break
            with suppress(OSError):
                os.unlink(path)
                to_free, deleted = to_free - cost, deleted + 1
        return deleted

    def _describe_excess(self, in_memory: int) -> str:
        if self._bytes + in_memory > self.limit:
            return f"wrote more than {limits.format_megabytes(self.limit)}"
        # A disk may be smaller than the default. If the task states its need, a disk that cannot meet it is at fault.
        disk = self.disk
        blocks = self._bytes // disk.f_frsize
        shares = ((blocks, disk.f_bavail, disk.f_blocks), (self._files, disk.f_favail, disk.f_files))
        if not self._has_own_limit and any(own > whole / 4 and free < whole / 5 for own, free, whole in shares):
            return "took over a quarter of a disk that is nearly full"
        return ""

    def _recount(self, files: Iterable[os.stat_result]) -> None:
        self._bytes = self._files = 0
        seen: set[tuple[int, int]] = set()
        for status in files:
            if status.st_nlink != 1 and not stat.S_ISDIR(status.st_mode):
                if (status.st_dev, status.st_ino) in seen or status.st_ctime_ns < self._since:
                    continue
                seen.add((status.st_dev, status.st_ino))
            self._bytes += _bytes_on_disk(status)
            self._files += 1

    def _walk_written_files(self) -> Iterator[tuple[str, os.stat_result]]:
        pending = [str(self._folder)]
        while pending:
            with suppress(OSError), os.scandir(pending.pop()) as items:
                for item in items:
                    try:
                        status = item.stat(follow_symlinks=False)
                    except OSError:
                        continue
                    if stat.S_ISDIR(status.st_mode):
                        pending.append(item.path)
                    if status.st_ctime_ns >= self._since:
                        yield item.path, status


def _is_nearly_full(disk: os.statvfs_result) -> bool:
    return disk.f_bavail < disk.f_blocks / 5 or disk.f_favail < disk.f_files / 5


def _bytes_on_disk(status: os.stat_result) -> int:
    return max(status.st_blocks * 512, _BLOCK_BYTES)


class Watchdog:
    """Runs one command in a sandbox, and kills it if it passes its limit on disk, processes or memory."""

    _last_full = 0.0  # when any command found the disk full: the others may have polled only before and after

    def __init__(self, spec: ProcessSpec, folder: Path, disk_usage: DiskUsage) -> None:
        if disk_usage.disk.f_bavail * disk_usage.disk.f_frsize < _LOW_DISK_BYTES:
            spec = replace(spec, poll_seconds=_LOW_DISK_POLL_SECONDS)
        self._spec, self._folder, self._disk_usage = spec, folder, disk_usage
        self._began, self._lock = time.monotonic(), threading.Lock()
        self._next_poll = self._next_count = self._began + spec.poll_seconds / 2
        self._stats = ProcessStats()
        self._exceeded = self._excess = ""
        self._is_finished = False

    def run(self, sandbox: Sandbox) -> ProcessResult:
        """Run the command, reporting a passed limit as a kill. Raise FaultError if something else filled the disk."""
        with register_quota_check(self._is_over_disk_quota):
            result = sandbox.run(replace(self._spec, is_over_limit=self._should_kill))
            self._stats = ProcessStats()  # its process IDs may next be another's
            if self._is_over_disk_quota() and (deleted := self._disk_usage.delete_largest_files()):
                self._excess += f", and the largest {deleted:,} of its files had to go"
            with self._lock:
                self._is_finished = True
        if self._exceeded:
            output = result.stderr + format_limit_notice(self._exceeded, f"the command {self._excess}")
            return replace(result, exit_code=_KILLED_EXIT_CODE, timed_out=False, stderr=output, exceeded=self._exceeded)
        if Watchdog._last_full >= self._began:
            raise _full_disk_fault(self._folder)
        return result

    def _should_kill(self, stats: ProcessStats) -> bool:
        if (now := time.monotonic()) < self._next_poll:
            return False
        self._next_poll, self._stats = now + self._spec.poll_seconds / 2, stats
        if now >= self._next_count and not self._exceeded:
            began = time.thread_time()
            self._check_processes_and_memory(stats)
            self._next_count = now + min(50 * (time.thread_time() - began), 1.0)
        self._is_over_disk_quota(urgent=False)
        return bool(self._exceeded) or Watchdog._last_full >= self._began

    def _check_processes_and_memory(self, stats: ProcessStats) -> None:
        memory, processes = self._spec.resources.memory, self._spec.resources.max_processes
        if stats.has_more_threads_than(processes):
            self._record_excess("processes", f"had more than {processes:,} processes and threads")
        elif memory and stats.has_more_memory_than(memory):
            self._record_excess("memory", f"held more than {limits.format_megabytes(memory)} of memory")
        elif not memory and stats.tmpfs_bytes() > limits.SHARED_MEMORY_BYTES:
            limit = limits.format_megabytes(limits.SHARED_MEMORY_BYTES)
            self._record_excess("memory", f"kept more than {limit} in /dev/shm")

    def _record_excess(self, key: str, excess: str) -> None:
        with self._lock:
            if not self._exceeded:
                self._exceeded, self._excess = key, excess

    def _is_over_disk_quota(self, urgent: bool = True) -> bool:
        """Return whether this command has passed its disk limit. Any thread may call it."""
        with self._lock:
            if full := is_disk_full(self._folder):
                Watchdog._last_full = time.monotonic()
            if self._is_finished or self._exceeded == "disk":
                return self._exceeded == "disk"
            if excess := self._disk_usage.check_quota(self._stats, urgent=urgent or full):
                self._exceeded, self._excess = "disk", excess
            return bool(excess)


def _full_disk_fault(folder: Path) -> FaultError:
    """Return a fault to retry if the disk soon recovers, as when one trial filled it, or else one to stop the run."""
    deadline = time.monotonic() + _RECOVERY_SECONDS
    while is_disk_full(folder) or _is_nearly_full(os.statvfs(folder)):
        if time.monotonic() > deadline:
            return FaultError(FaultKind.DISK_FULL, "the disk that holds the temporary folder is full")
        time.sleep(0.05)
    return FaultError(FaultKind.SANDBOX, "the disk that holds the temporary folder was full for a moment")


def check_disk(folder: Path) -> None:
    """Raise FaultError if the disk is full, because work done on a full disk is spoiled even if nothing says so."""
    if is_disk_full(folder):
        raise _full_disk_fault(folder)
