"""Measures how long this process has been suspended, as by Ctrl-Z or a virtual machine that sleeps.

Watches one process: collects its output, up to a limit, and keeps its time.
"""

import os
import selectors
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence

from fairtrial.core import limits
from fairtrial.sandbox.base import ProcessResult, ProcessSpec
from fairtrial.sandbox.process_stats import ProcessStats

_TICK_SECONDS = 0.25
_MIN_PAUSE_SECONDS = 1.0  # a busy machine delays a thread, but hardly ever by this much


class _PauseClock:
    """Looks at the time often. A long gap in which the process used no CPU time is a pause."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._total = 0.0
        self._idle_at_last_sample: float | None = None

    def total_seconds(self) -> float:
        with self._lock:
            # CPU time is left out because a long call that holds the GIL also keeps every thread from looking.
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


def start_pause_timer() -> Callable[[], float]:
    """Return a function that gives the seconds for which this process has been suspended since now."""
    before = _PAUSE_CLOCK.total_seconds()
    return lambda: _PAUSE_CLOCK.total_seconds() - before


class _BoundedOutput:
    """Keeps the start and the end of a stream, since an agent's summary comes last."""

    def __init__(self) -> None:
        self._half = limits.OUTPUT_BYTES // 2
        self._head, self._tail = bytearray(), bytearray()
        self.dropped = 0

    def add(self, chunk: bytes) -> None:
        room = self._half - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        if (extra := len(self._tail) - self._half) > 0:
            del self._tail[:extra]
            self.dropped += extra

    def value(self) -> bytes:
        if not self.dropped:
            return bytes(self._head + self._tail)
        # Cut at whitespace, so that no half of a secret is left for the scrubber to miss.
        head = self._head[:-4096] + b"".join(self._head[-4096:].rpartition(b"\n")[:2])
        tail = self._tail[:4096].partition(b"\n")[2] + self._tail[4096:]
        return bytes(head + f"\n[about {self.dropped:,} bytes left out]\n".encode() + tail)


def start_process(
    argv: Sequence[str], launch: ProcessSpec, env: Mapping[str, str], descriptors: Sequence[int]
) -> subprocess.Popen[bytes]:
    with open(launch.stdin or os.devnull, "rb") as stdin:
        # In a session of its own, Ctrl-C cannot reach it and be scored as the arm's failure.
        return subprocess.Popen(
            argv,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=env,
            cwd="/",
            pass_fds=descriptors,
            start_new_session=True,
        )


def wait_for_process(
    process: subprocess.Popen[bytes], launch: ProcessSpec, end: Callable[[], None], census: ProcessStats
) -> ProcessResult:
    """`end` must make `process` exit, and `process` must outlive all that it started."""
    assert process.stdout
    assert process.stderr
    began, paused = time.monotonic(), start_pause_timer()
    stdout, stderr = _BoundedOutput(), _BoundedOutput()
    timed_out = ended = False

    def charged_seconds() -> float:
        # The time is read first, so that a pause which falls between the two readings is never charged.
        return time.monotonic() - began - paused() - launch.uncharged_seconds()

    with process, selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ, stdout)
        selector.register(process.stderr, selectors.EVENT_READ, stderr)
        try:
            while _read_available_output(selector, process, launch.poll_seconds):
                if not ended:
                    timed_out = charged_seconds() > launch.timeout
                    if ended := timed_out or launch.should_stop() or launch.is_over_limit(census):
                        end()
        except BaseException:
            end()
            raise
    return ProcessResult(
        exit_code=None if ended else process.returncode,
        timed_out=timed_out,
        seconds=max(charged_seconds(), 0.001),
        paused=paused(),
        stdout=stdout.value(),
        stderr=stderr.value(),
        truncated=bool(stdout.dropped or stderr.dropped),
    )


def _read_available_output(selector: selectors.BaseSelector, process: subprocess.Popen[bytes], seconds: float) -> bool:
    """Wait a moment for output. False once the process is gone and all is read."""
    if not selector.get_map():
        try:
            process.wait(seconds)
        except subprocess.TimeoutExpired:
            return True
        return False
    gone = process.poll() is not None
    ready = selector.select(0 if gone else seconds)
    for key, _ in ready:
        if chunk := os.read(key.fd, 1 << 16):
            key.data.add(chunk)
        else:
            selector.unregister(key.fileobj)
    return bool(ready) or not gone
