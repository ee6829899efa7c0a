"""Starts a process and waits for it, collecting its output and enforcing its timeout and limits."""

import os
import selectors
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from subprocess import PIPE, Popen, TimeoutExpired

from fairtrial.core import limits
from fairtrial.sandbox.base import ProcessResult, ProcessSpec, ProcessStats

_TICK_SECONDS = 0.25
_MIN_PAUSE_SECONDS = 1.0  # a busy machine delays a thread, but hardly ever by this much


class _PauseClock:
    """Measures how long fairtrial was suspended, as by Ctrl-Z, from long gaps in which it used no CPU time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._total = 0.0
        self._idle_at_last_sample: float | None = None

    def total_seconds(self) -> float:
        with self._lock:
            # CPU time is left out because a long call that holds the GIL also keeps every thread from sampling.
            idle = time.monotonic() - time.process_time()
            if self._idle_at_last_sample is None:
                threading.Thread(target=self._sample_forever, name="pause-clock", daemon=True).start()
            elif (gap := idle - self._idle_at_last_sample) > _MIN_PAUSE_SECONDS + _TICK_SECONDS:
                self._total += gap
            self._idle_at_last_sample = idle
            return self._total

    def _sample_forever(self) -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            self.total_seconds()


_PAUSE_CLOCK = _PauseClock()


class _BoundedOutput:
    """Keeps only the start and the end of a long stream, since an agent's summary comes last."""

    def __init__(self, name: str = "", on_output: Callable[[str, bytes], None] | None = None) -> None:
        self._name, self._on_output = name, on_output
        self._half = limits.OUTPUT_BYTES // 2
        self._head, self._tail = bytearray(), bytearray()
        self.dropped = 0

    def add(self, chunk: bytes) -> None:
        if self._on_output:
            self._on_output(self._name, chunk)
        head_space = self._half - len(self._head)
        self._head += chunk[:head_space]
        self._tail += chunk[head_space:]
        if (extra := len(self._tail) - self._half) > 0:
            del self._tail[:extra]
            self.dropped += extra

    def contents(self) -> bytes:
        if not self.dropped:
            return bytes(self._head + self._tail)
        # Cut at line ends, so that no half of a secret is left for the scrubber to miss.
        head = self._head[:-4096] + b"".join(self._head[-4096:].rpartition(b"\n")[:2])
        tail = self._tail[:4096].partition(b"\n")[2] + self._tail[4096:]
        return bytes(head + f"\n[about {self.dropped:,} bytes left out]\n".encode() + tail)


def start_process(
    argv: Sequence[str], spec: ProcessSpec, env: Mapping[str, str], descriptors: Sequence[int]
) -> Popen[bytes]:
    """Start a process in its own session, with its output piped and the given file descriptors kept open."""
    with open(spec.stdin or os.devnull, "rb", buffering=0) as stdin:
        # In a session of its own, Ctrl-C cannot reach it and be scored as the arm's failure.
        return Popen(
            argv, stdin=stdin, stdout=PIPE, stderr=PIPE, env=env, cwd="/", pass_fds=descriptors, start_new_session=True
        )


def wait_for_process(
    process: Popen[bytes], spec: ProcessSpec, kill: Callable[[], None], stats: ProcessStats
) -> ProcessResult:
    """Collect a process's output until it exits, calling `kill` on a timeout, a stop request or a passed limit.

    `kill` must make `process` exit, and `process` must outlive all that it started.
    """
    assert process.stdout and process.stderr
    began, paused_before = time.monotonic(), _PAUSE_CLOCK.total_seconds()
    stdout, stderr = _BoundedOutput("stdout", spec.on_output), _BoundedOutput("stderr", spec.on_output)
    timed_out = killed = False

    def charged_seconds() -> float:
        # The time is read first, so that a pause which falls between the two readings is never charged.
        return time.monotonic() - began - (_PAUSE_CLOCK.total_seconds() - paused_before) - spec.uncharged_seconds()

    with process, selectors.PollSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ, stdout)
        selector.register(process.stderr, selectors.EVENT_READ, stderr)
        try:
            while _read_available_output(selector, process, spec.poll_seconds):
                if not killed:
                    timed_out = charged_seconds() > spec.timeout
                    if killed := timed_out or spec.should_stop() or spec.is_over_limit(stats):
                        kill()
        except BaseException:
            kill()
            raise
    return ProcessResult(
        exit_code=None if killed else process.returncode,
        timed_out=timed_out,
        seconds=max(charged_seconds(), 0.001),
        paused=_PAUSE_CLOCK.total_seconds() - paused_before,
        stdout=stdout.contents(),
        stderr=stderr.contents(),
        truncated=bool(stdout.dropped or stderr.dropped),
    )


def _read_available_output(selector: selectors.BaseSelector, process: Popen[bytes], seconds: float) -> bool:
    """Wait up to `seconds` for output and read it. Return False once the process is gone and all is read."""
    if not selector.get_map():
        return not _wait_for_exit(process, seconds)
    gone = process.poll() is not None
    ready = selector.select(0 if gone else seconds)
    for key, _ in ready:
        if chunk := os.read(key.fd, 1 << 16):
            key.data.add(chunk)
        else:
            selector.unregister(key.fileobj)
    return bool(ready) or not gone


def _wait_for_exit(process: Popen[bytes], seconds: float) -> bool:
    """Wait up to `seconds` for a process to exit, and return whether it has."""
    if process.poll() is not None:
        return True
    try:
        descriptor = os.pidfd_open(process.pid)
    except (AttributeError, OSError):  # it needs Linux 5.3. This other way sleeps between looks, so it wakes late
        with suppress(TimeoutExpired):
            process.wait(seconds)
    else:
        with open(descriptor, "rb", buffering=0), selectors.PollSelector() as selector:
            selector.register(descriptor, selectors.EVENT_READ)
            selector.select(seconds)
    return process.poll() is not None


def stats_for_namespace(init_pid: Callable[[], int | None], tmpfs_folders: Sequence[str]) -> ProcessStats:
    """Return statistics on a sandbox with its own /proc. `init_pid` gives the host's ID for its process 1."""

    def root() -> str | None:
        with suppress(OSError, ValueError):  # another thread may ask after the source of `init_pid` is closed
            # Until the sandbox is set up, that process still has the host's root.
            if (pid := init_pid()) and os.stat(f"/proc/{pid}/root/proc/1").st_dev != os.stat("/proc").st_dev:
                return f"/proc/{pid}/root"
        return None

    def processes() -> list[str]:
        with suppress(OSError):
            if prefix := root():
                return [f"{prefix}/proc/{name}" for name in os.listdir(f"{prefix}/proc") if name.isdigit()]
        return []

    return ProcessStats(processes, lambda: [prefix + folder for folder in tmpfs_folders] if (prefix := root()) else [])


def stats_for_descendants(pid: int) -> ProcessStats:
    """Return statistics on all the descendants of one process."""

    def processes() -> list[str]:
        import psutil

        with suppress(psutil.Error, OSError):
            return [f"/proc/{child.pid}" for child in psutil.Process(pid).children(recursive=True)]
        return []

    return ProcessStats(processes)
