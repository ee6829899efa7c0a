"""Counts what a running launch holds, from outside it. Processes come and go meanwhile, so no error is one."""

import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass


@dataclass(frozen=True)
class ProcessStats:
    """The default sees nothing, as when the processes are a container engine's."""

    processes: Callable[[], Sequence[str]] = tuple  # their folders in /proc
    tmpfs_folders: Callable[[], Sequence[str]] = tuple  # file systems of its own that live in memory

    def has_more_threads_than(self, most: int) -> bool:
        with suppress(OSError, ValueError, IndexError), open("/proc/loadavg", "rb", buffering=0) as file:
            if int(file.read(200).split()[3].partition(b"/")[2]) <= most:  # those of the whole machine
                return False
        folders = self.processes()
        return len(folders) > most or sum(map(_count_threads, folders)) > most

    def has_more_memory_than(self, most: int) -> bool:
        """Without the cache of files, which the kernel can take back."""
        folders, in_folders = self.processes(), self.tmpfs_bytes()
        # The first is quick, but counts a shared page once for each process that has it.
        for file, names in (("status", (b"RssAnon:", b"RssShmem:")), ("smaps_rollup", (b"Pss_Anon:", b"Pss_Shmem:"))):
            own, shared = _sum_memory_fields([f"{folder}/{file}" for folder in folders], names)
            if own + max(shared, in_folders) <= most:
                return False
        return True

    def tmpfs_bytes(self) -> int:
        total = 0
        for folder in self.tmpfs_folders():
            with suppress(OSError):
                disk = os.statvfs(folder)
                total += (disk.f_blocks - disk.f_bfree) * disk.f_frsize + (disk.f_files - disk.f_ffree) * 1024
        return total

    def deleted_open_files(self) -> Iterator[os.stat_result]:
        """Deleted but still open, as temporary files often are."""
        for folder in self.processes():
            with suppress(OSError):
                for name in os.listdir(f"{folder}/fd"):
                    with suppress(OSError):
                        status = os.stat(f"{folder}/fd/{name}")
                        if stat.S_ISREG(status.st_mode) and not status.st_nlink:
                            yield status


def stats_for_namespace(first: Callable[[], int | None], memory_folders: Sequence[str]) -> ProcessStats:
    """For a sandbox with a /proc of its own. `first` gives its process 1, as the host numbers it."""

    def root() -> str | None:
        with suppress(OSError):
            # Until the sandbox is set up, that process still has the host's root.
            if (pid := first()) and os.stat(f"/proc/{pid}/root/proc/1").st_dev != os.stat("/proc").st_dev:
                return f"/proc/{pid}/root"
        return None

    def processes() -> list[str]:
        with suppress(OSError):
            if at := root():
                return [f"{at}/proc/{name}" for name in os.listdir(f"{at}/proc") if name.isdigit()]
        return []

    return ProcessStats(processes, lambda: [at + folder for folder in memory_folders] if (at := root()) else [])


def stats_for_descendants(pid: int) -> ProcessStats:
    """For the descendants of one process."""

    def processes() -> list[str]:
        import psutil

        with suppress(psutil.Error, OSError):
            return [f"/proc/{child.pid}" for child in psutil.Process(pid).children(recursive=True)]
        return []

    return ProcessStats(processes)


def _count_threads(folder: str) -> int:
    try:
        return os.stat(f"{folder}/task").st_nlink - 2
    except OSError:
        return 0


def _sum_memory_fields(paths: Sequence[str], names: Sequence[bytes]) -> list[int]:
    totals = [0] * len(names)
    for path in paths:
        with suppress(OSError, ValueError), open(path, "rb", buffering=0) as file:
            text = file.read(1 << 14)
            for index, name in enumerate(names):
                totals[index] += int(text.partition(b"\n" + name)[2].partition(b"kB")[0]) * 1024
    return totals
