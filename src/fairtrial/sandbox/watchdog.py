"""Ends a launch that passes its limit on disk, processes or memory. It needs no rights, and binds root too."""

import os
import signal
import threading
import time
from dataclasses import replace
from pathlib import Path

from fairtrial.core import limits
from fairtrial.core.disk import is_full
from fairtrial.core.faults import Faulted, FaultKind
from fairtrial.core.suspects import suspect
from fairtrial.sandbox.base import Ending, Launch, Sandbox, limit_notice
from fairtrial.sandbox.census import Census
from fairtrial.sandbox.footprint import Footprint, is_crowded

_SCARCE_BYTES, _SCARCE_POLL_SECONDS = 2048 * limits.MB, 0.004  # so little could go between two ordinary looks
_RECOVERY_SECONDS = 2.0


class Watchdog:
    """Serves one launch."""

    _last_full = 0.0  # when any launch found the disk full: its neighbours may have looked only before and after

    def __init__(self, launch: Launch, folder: Path, footprint: Footprint) -> None:
        if footprint.disk.f_bavail * footprint.disk.f_frsize < _SCARCE_BYTES:
            launch = replace(launch, poll_seconds=_SCARCE_POLL_SECONDS)
        self._launch, self._folder, self._footprint = launch, folder, footprint
        self._began, self._lock = time.monotonic(), threading.Lock()
        self._next_look = self._next_count = self._began + launch.poll_seconds / 2
        self._census = Census()
        self._passed = self._how = ""
        self._is_over = False

    def run(self, sandbox: Sandbox) -> Ending:
        """Past a limit, a launch ends as if it had been killed. Raises Faulted if others filled the disk."""
        with suspect(self._took_too_much):
            ending = sandbox.run(replace(self._launch, past_limit=self._must_end))
            self._census = Census()  # its process IDs may next be another's
            if self._took_too_much():
                self._clear()
            with self._lock:
                self._is_over = True
        if self._passed:
            said = ending.stderr + limit_notice(self._passed, f"the command {self._how}")
            return replace(ending, exit_code=128 + signal.SIGKILL, timed_out=False, stderr=said, exceeded=self._passed)
        if Watchdog._last_full >= self._began:
            raise full_disk_fault(self._folder)
        return ending

    def _must_end(self, census: Census) -> bool:
        if (now := time.monotonic()) < self._next_look:
            return False
        self._next_look, self._census = now + self._launch.poll_seconds / 2, census
        if now >= self._next_count and not self._passed:
            began = time.thread_time()
            self._count(census)
            self._next_count = now + min(50 * (time.thread_time() - began), 1.0)
        self._took_too_much(urgent=False)
        return bool(self._passed) or Watchdog._last_full >= self._began

    def _count(self, census: Census) -> None:
        memory, processes = self._launch.resources.memory, self._launch.resources.most_processes
        if census.has_more_threads_than(processes):
            self._note("processes", f"had more than {processes:,} processes and threads")
        elif memory and census.has_more_memory_than(memory):
            self._note("memory", f"held more than {limits.size(memory)} of memory")
        elif not memory and census.folder_bytes() > limits.SHARED_MEMORY_BYTES:
            self._note("memory", f"kept more than {limits.size(limits.SHARED_MEMORY_BYTES)} in /dev/shm")

    def _note(self, key: str, how: str) -> None:
        with self._lock:
            if not self._passed:
                self._passed, self._how = key, how

    def _took_too_much(self, urgent: bool = True) -> bool:
        """Of the disk. Any thread may ask."""
        with self._lock:
            if full := is_full(self._folder):
                Watchdog._last_full = time.monotonic()
            if self._is_over or self._passed == "disk":
                return self._passed == "disk"
            if how := self._footprint.excess(self._census, urgent=urgent or full):
                self._passed, self._how = "disk", how
            return bool(how)

    def _clear(self) -> None:
        if deleted := self._footprint.make_room():
            self._how += f", and the largest {deleted:,} of its files had to go"


def full_disk_fault(folder: Path) -> Faulted:
    """A trial that filled the disk is soon ended and cleared, and then its neighbours need only try again."""
    deadline = time.monotonic() + _RECOVERY_SECONDS
    while is_full(folder) or is_crowded(os.statvfs(folder)):
        if time.monotonic() > deadline:
            return Faulted(FaultKind.DISK_FULL, "the disk that holds the temporary folder is full")
        time.sleep(0.05)
    return Faulted(FaultKind.SANDBOX, "the disk that holds the temporary folder was full for a moment")


def check_disk(folder: Path) -> None:
    """Raise a fault if the disk is full. Work done on a full disk is not the arm's, though no process may say so."""
    if is_full(folder):
        raise full_disk_fault(folder)
