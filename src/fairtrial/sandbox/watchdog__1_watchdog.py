"""Ends a launch that passes its limit on disk, processes or memory. It needs no rights, and binds root too."""

import os
import signal
import threading
import time
from dataclasses import replace
from pathlib import Path

from fairtrial.core import limits
from fairtrial.core.disk import register_quota_check
from fairtrial.core.disk__1_disk import is_disk_full
from fairtrial.core.faults import FaultError, FaultKind
from fairtrial.sandbox.base import ProcessResult, ProcessSpec, Sandbox, format_limit_notice
from fairtrial.sandbox.process_stats import ProcessStats
from fairtrial.sandbox.watchdog import DiskUsage, is_nearly_full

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
