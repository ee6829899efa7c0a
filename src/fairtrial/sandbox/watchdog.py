"""What a room's commands have written to disk. Walking the room is dear, so the disk's own count says when to."""

import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from fairtrial.core import limits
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
