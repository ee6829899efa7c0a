"""What a room's commands have written to disk. Walking the room is dear, so the disk's own count says when to.

Ends a launch that passes its limit on disk, processes or memory. It needs no rights, and binds root too.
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
from fairtrial.sandbox.base import ProcessResult, ProcessSpec, Sandbox, format_limit_notice
from fairtrial.sandbox.process_stats import ProcessStats

_BLOCK_BYTES = 4096  # what even an empty file counts as
_ROUTINE_WALK_SECONDS = 10.0  # a disk that compresses, or is being cleared by others, hides growth


def is_nearly_full(disk: os.statvfs_result) -> bool:
    return disk.f_bavail < disk.f_blocks / 5 or disk.f_favail < disk.f_files / 5


class DiskUsage:
    """Made before the room's first command. What was there already, such as the starting tree, does not count."""

    def __init__(self, folder: Path, limit: int | None) -> None:
        self._folder, self._since = folder, time.time_ns()
        self.limit, self._is_stated = limit or limits.DISK_BYTES, limit is not None
        self.disk = os.statvfs(folder)
        self._bytes = self._files = 0  # at most
        self._next_walk, self._routine_walk = 0.0, time.monotonic() + _ROUTINE_WALK_SECONDS

    def check_quota(self, census: ProcessStats, *, urgent: bool) -> str:
        """How the room is past its limit, if it is."""
        before, self.disk = self.disk, os.statvfs(self._folder)
        new_files = max(before.f_ffree - self.disk.f_ffree, 0)
        self._files += new_files
        self._bytes += max(before.f_bfree - self.disk.f_bfree, 0) * self.disk.f_frsize + new_files * _BLOCK_BYTES
        in_memory, now = census.tmpfs_bytes(), time.monotonic()
        if now < self._routine_walk and not (self._describe_excess(in_memory) and (urgent or now >= self._next_walk)):
            return ""
        began = time.thread_time()
        self._recount(chain((status for _, status in self._walk_written_files()), census.deleted_open_files()))
        took, now = time.thread_time() - began, time.monotonic()
        self._next_walk, self._routine_walk = now + 3 * took, now + max(_ROUTINE_WALK_SECONDS, 200 * took)
        return self._describe_excess(in_memory)

    def delete_largest_files(self) -> int:
        """Delete the largest and then the newest files, so that the rest can be kept and graded. Says how many.

        Nothing may run in the room meanwhile.
        """
        files = [
            (_bytes_on_disk(s), s.st_ctime_ns, path)
            for path, s in self._walk_written_files()
            if not stat.S_ISDIR(s.st_mode)
        ]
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
        if not self._is_stated and any(own > whole / 4 and free < whole / 5 for own, free, whole in shares):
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


def _bytes_on_disk(status: os.stat_result) -> int:
    return max(status.st_blocks * 512, _BLOCK_BYTES)


_LOW_DISK_BYTES, _LOW_DISK_POLL_SECONDS = 2048 * limits.MB, 0.004  # so little could go between two ordinary looks
_RECOVERY_SECONDS = 2.0


class Watchdog:
    """Serves one launch."""

    _last_full = 0.0  # when any launch found the disk full: its neighbours may have looked only before and after

    def __init__(self, launch: ProcessSpec, folder: Path, footprint: DiskUsage) -> None:
        if footprint.disk.f_bavail * footprint.disk.f_frsize < _LOW_DISK_BYTES:
            launch = replace(launch, poll_seconds=_LOW_DISK_POLL_SECONDS)
        self._launch, self._folder, self._footprint = launch, folder, footprint
        self._began, self._lock = time.monotonic(), threading.Lock()
        self._next_look = self._next_count = self._began + launch.poll_seconds / 2
        self._census = ProcessStats()
        self._exceeded = self._how = ""
        self._is_over = False

    def run(self, sandbox: Sandbox) -> ProcessResult:
        """Past a limit, a launch ends as if it had been killed. Raises Faulted if others filled the disk."""
        with register_quota_check(self._is_over_disk_quota):
            ending = sandbox.run(replace(self._launch, is_over_limit=self._should_kill))
            self._census = ProcessStats()  # its process IDs may next be another's
            if self._is_over_disk_quota():
                self._free_disk_space()
            with self._lock:
                self._is_over = True
        if self._exceeded:
            said = ending.stderr + format_limit_notice(self._exceeded, f"the command {self._how}")
            return replace(
                ending, exit_code=128 + signal.SIGKILL, timed_out=False, stderr=said, exceeded=self._exceeded
            )
        if Watchdog._last_full >= self._began:
            raise full_disk_fault(self._folder)
        return ending

    def _should_kill(self, census: ProcessStats) -> bool:
        if (now := time.monotonic()) < self._next_look:
            return False
        self._next_look, self._census = now + self._launch.poll_seconds / 2, census
        if now >= self._next_count and not self._exceeded:
            began = time.thread_time()
            self._check_processes_and_memory(census)
            self._next_count = now + min(50 * (time.thread_time() - began), 1.0)
        self._is_over_disk_quota(urgent=False)
        return bool(self._exceeded) or Watchdog._last_full >= self._began

    def _check_processes_and_memory(self, census: ProcessStats) -> None:
        memory, processes = self._launch.resources.memory, self._launch.resources.max_processes
        if census.has_more_threads_than(processes):
            self._record_exceeded_limit("processes", f"had more than {processes:,} processes and threads")
        elif memory and census.has_more_memory_than(memory):
            self._record_exceeded_limit("memory", f"held more than {limits.format_megabytes(memory)} of memory")
        elif not memory and census.tmpfs_bytes() > limits.SHARED_MEMORY_BYTES:
            self._record_exceeded_limit(
                "memory", f"kept more than {limits.format_megabytes(limits.SHARED_MEMORY_BYTES)} in /dev/shm"
            )

    def _record_exceeded_limit(self, key: str, how: str) -> None:
        with self._lock:
            if not self._exceeded:
                self._exceeded, self._how = key, how

    def _is_over_disk_quota(self, urgent: bool = True) -> bool:
        """Of the disk. Any thread may ask."""
        with self._lock:
            if full := is_disk_full(self._folder):
                Watchdog._last_full = time.monotonic()
            if self._is_over or self._exceeded == "disk":
                return self._exceeded == "disk"
            if how := self._footprint.check_quota(self._census, urgent=urgent or full):
                self._exceeded, self._how = "disk", how
            return bool(how)

    def _free_disk_space(self) -> None:
        if deleted := self._footprint.delete_largest_files():
            self._how += f", and the largest {deleted:,} of its files had to go"


def full_disk_fault(folder: Path) -> FaultError:
    """A trial that filled the disk is soon ended and cleared, and then its neighbours need only try again."""
    deadline = time.monotonic() + _RECOVERY_SECONDS
    while is_disk_full(folder) or is_nearly_full(os.statvfs(folder)):
        if time.monotonic() > deadline:
            return FaultError(FaultKind.DISK_FULL, "the disk that holds the temporary folder is full")
        time.sleep(0.05)
    return FaultError(FaultKind.SANDBOX, "the disk that holds the temporary folder was full for a moment")


def check_disk(folder: Path) -> None:
    """Raise a fault if the disk is full. Work done on a full disk is not the arm's, though no process may say so."""
    if is_disk_full(folder):
        raise full_disk_fault(folder)
