"""Runs a command while following its writes to a record, and kills it at a chosen point of its work."""

import ctypes
import os
import select
import signal
import struct
import time
from contextlib import contextmanager, suppress
from typing import NamedTuple

import psutil

from fairtrial.record.status_file import STATUS_FILE
from support.lab import wait_until

_libc = ctypes.CDLL(None, use_errno=True)
_MODIFY, _OPEN, _MOVED_TO, _CREATE, _DELETE, _IS_FOLDER = 0x2, 0x20, 0x80, 0x100, 0x200, 0x40000000
_SET_CHILD_SUBREAPER = 36


class Moment(NamedTuple):
    """When to kill a command. Both count from its taking the record's lock, so that no kill lands in imports."""

    writes: float = float("inf")
    seconds: float = float("inf")


class Life(NamedTuple):
    """How a command ended, and how many writes and seconds it had had."""

    code: int
    writes: int
    seconds: float
    said: str


class _Writes:
    def __init__(self, record):
        self.descriptor, self._folders = _libc.inotify_init1(os.O_CLOEXEC), {}
        assert self.descriptor >= 0, os.strerror(ctypes.get_errno())
        self.locked, self.count = None, 0
        record.mkdir(exist_ok=True)
        for folder, _, _ in os.walk(record):
            self._follow(folder, _OPEN if folder == str(record) else 0)

    def _follow(self, folder, more=0):
        mask = _MODIFY | _MOVED_TO | _CREATE | _DELETE | more
        self._folders[_libc.inotify_add_watch(self.descriptor, os.fsencode(folder), mask)] = folder

    def read(self):
        events = os.read(self.descriptor, 1 << 16)
        while events:
            watch, mask, _, size = struct.unpack_from("iIII", events)
            name, events = os.fsdecode(events[16 : 16 + size].rstrip(b"\0")), events[16 + size :]
            if name == ".lock":
                self.locked = self.locked or time.monotonic()
            elif mask & _IS_FOLDER and mask & _CREATE:
                self._follow(f"{self._folders[watch]}/{name}")
            elif not (mask & _OPEN or name.startswith(STATUS_FILE)):  # which is written by the clock
                self.count += 1

    def seconds(self):
        return time.monotonic() - self.locked if self.locked else 0.0


def live(lab, arguments, env, moment):
    """Run a command and kill it at `moment`. A code of -9 means that it was still running then."""
    writes, deadline = _Writes(lab.record), time.monotonic() + 600
    with lab.start(*arguments, env=env) as process:
        try:
            while process.poll() is None and writes.count < moment.writes and writes.seconds() < moment.seconds:
                assert time.monotonic() < deadline, "it hangs"
                wait = max(0, min(0.05, moment.seconds - writes.seconds()))
                if select.select([writes.descriptor], [], [], wait)[0]:
                    writes.read()
        finally:
            process.kill()
            os.close(writes.descriptor)
        seconds, (_, said) = writes.seconds(), process.communicate(timeout=60)
    return Life(process.returncode, writes.count, seconds, said)


def suspend(driver, seconds, with_children):
    """Stop a running command, and its children if asked, for this many seconds."""
    children = psutil.Process(driver.pid).children(recursive=True) if with_children else []
    processes = [psutil.Process(driver.pid), *children]
    try:
        for process in processes:
            process.send_signal(signal.SIGSTOP)
        time.sleep(seconds)
    finally:
        for process in processes:
            process.send_signal(signal.SIGCONT)


@contextmanager
def adopting_orphans():
    """Yield a function that waits until every process that a killed command left has ended."""
    before = set(psutil.Process().children())

    def orphans():
        for child in set(psutil.Process().children()) - before:
            with suppress(ChildProcessError):
                os.waitpid(child.pid, os.WNOHANG)
        return set(psutil.Process().children()) - before

    def wait():
        with suppress(AssertionError):
            wait_until(lambda: not orphans(), 30)
        assert not [(child.name(), child.cmdline()) for child in orphans()]

    _libc.prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        yield wait
    finally:
        for child in orphans():
            child.kill()
        _libc.prctl(_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
