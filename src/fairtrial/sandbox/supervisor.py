"""A program that runs an unisolated command, and then kills every process that the command started.

It acts when the command exits, or when the driver's end of their socket closes, which kill -9 does too.
"""

import ctypes
import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from typing import Any

_PR_SET_CHILD_SUBREAPER = 36
_MARK_VARIABLE = "FAIRTRIAL_PROCESS_MARK"


def adopt_orphans() -> bool:
    """Make detached descendants our children so that none can escape, on Linux. Return whether that worked."""
    return sys.platform == "linux" and not ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def has_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def find_own_processes(mark: str | None) -> list[Any]:
    """Return our descendants and, where orphans cannot be adopted, the processes that carry the random `mark`."""
    import psutil

    found = psutil.Process().children(recursive=True)
    for other in psutil.process_iter() if mark else ():
        with suppress(psutil.Error, OSError):
            if other.environ().get(_MARK_VARIABLE) == mark:
                found.append(other)
    return found


def kill_own_processes(mark: str | None) -> None:
    while (has_children() or mark) and (found := find_own_processes(mark)):
        for other in found:
            with suppress(Exception):
                other.kill()
        time.sleep(0.005)


def main(request_descriptor: int, lifeline_descriptor: int, adopts: bool) -> int:
    with open(request_descriptor) as file:
        request = json.load(file)
    lifeline = socket.socket(fileno=lifeline_descriptor)
    wake, waker = socket.socketpair()
    waker.setblocking(False)
    signal.set_wakeup_fd(waker.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    mark = None if adopts else uuid.uuid4().hex
    child = subprocess.Popen(
        ["/bin/sh", "-c", 'cd "$0" && "$@"; exit $?', request["cwd"], *request["argv"]],
        env=request["env"] | ({_MARK_VARIABLE: mark} if mark else {}),
        start_new_session=True,
    )
    while child.poll() is None and lifeline not in select.select([lifeline, wake], [], [])[0]:
        wake.recv(4096)
    if (code := child.returncode) is None:
        with suppress(OSError):  # at one stroke, since one by one is slower than a fork bomb
            os.killpg(child.pid, signal.SIGKILL)
    kill_own_processes(mark)
    with suppress(OSError):
        lifeline.sendall(b"done")
    return 1 if code is None else 128 - code if code < 0 else code


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), int(sys.argv[2]), adopt_orphans()))
