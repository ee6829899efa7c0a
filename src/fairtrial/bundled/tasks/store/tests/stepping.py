"""Kill a program at a chosen change to a folder, with no race against it.

Linux can send any signal to any process when a folder changes (F_NOTIFY). Here it sends SIGSTOP to the
writer, which therefore halts before it returns from the system call that made the change. The suite
looks at its leisure, then sends SIGCONT or SIGKILL. Load on the machine cannot move that moment.

Elsewhere the program runs under this file as a script, and stops itself after each built-in call that
changed the folder. That is as repeatable, but coarser: it cannot stop inside a C library.
"""

import contextlib
import fcntl
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

Listing = dict[str, tuple[int, int, int]]


def listing(folder: Path) -> Listing:
    """The size, inode and modification time of every file below the folder."""
    stats = {str(path): path.stat() for path in folder.rglob("*") if path.is_file()}
    return {name: (stat.st_size, stat.st_ino, stat.st_mtime_ns) for name, stat in stats.items()}


def kill_at_change(
    argv: list[str], stdin: bytes, env: dict[str, str], folder: Path, when: Callable[[int], bool], timeout: float
) -> int:
    """Run [python, script, ...] until `when(changes so far)` holds, and return its exit status."""
    notify = _kernel_notifies()
    if not notify:
        argv = [argv[0], __file__, str(folder), *argv[1:]]
    with tempfile.TemporaryFile() as source, contextlib.ExitStack() as cleanup:
        source.write(stdin)
        source.seek(0)
        # The shell halts first, so that the watch is in place before the program starts.
        process = subprocess.Popen(
            ["/bin/sh", "-c", 'kill -STOP $$; exec "$@"', "sh", *argv],
            stdin=source,
            stdout=subprocess.DEVNULL,
            cwd=folder.parent,
            env=env,
            start_new_session=True,
        )
        cleanup.callback(kill_group, process.pid)
        expired = threading.Event()
        timer = threading.Timer(timeout, lambda: (expired.set(), kill_group(process.pid)))
        timer.start()
        cleanup.callback(timer.cancel)

        watched: set[int] = set()
        changes = 0
        while os.WIFSTOPPED(status := os.waitpid(process.pid, os.WUNTRACED)[1]):
            if changes and when(changes):
                kill_group(process.pid)
                continue
            if notify:
                _watch_new_folders(folder, process.pid, watched, cleanup)
            changes += 1
            os.killpg(process.pid, signal.SIGCONT)
        process.returncode = os.waitstatus_to_exitcode(status)
    if expired.is_set():
        raise subprocess.TimeoutExpired(argv, timeout)
    return process.returncode


def kill_group(group: int) -> None:
    # macOS answers EPERM when only zombies are left.
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)


def _kernel_notifies() -> bool:
    with tempfile.TemporaryDirectory() as folder:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.fcntl(descriptor, fcntl.F_NOTIFY, fcntl.DN_CREATE)
        except (AttributeError, OSError):
            return False
        finally:
            os.close(descriptor)
    return True


def _watch_new_folders(root: Path, group: int, watched: set[int], cleanup: contextlib.ExitStack) -> None:
    """A watch covers one folder only, and the writer may make more as it goes."""
    events = fcntl.DN_CREATE | fcntl.DN_MODIFY | fcntl.DN_DELETE | fcntl.DN_RENAME | fcntl.DN_MULTISHOT
    for folder, _, _ in os.walk(root):
        if (inode := os.stat(folder).st_ino) not in watched:
            watched.add(inode)
            descriptor = os.open(folder, os.O_RDONLY)
            cleanup.callback(os.close, descriptor)
            # The owner comes first: without one, F_NOTIFY would signal this process.
            fcntl.fcntl(descriptor, fcntl.F_SETOWN, -group)
            fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGSTOP)
            fcntl.fcntl(descriptor, fcntl.F_NOTIFY, events)


def _run_stopping_at_changes(folder: Path, argv: list[str]) -> None:
    calls = {"open", "write", "flush", "close", "__exit__", "truncate", "ftruncate", "fsync", "sendfile"}
    calls |= {"rename", "replace", "link", "remove", "unlink", "connect", "execute", "commit"}
    seen = listing(folder)

    def check(_frame: object, event: str, function: object) -> None:
        nonlocal seen
        if event.startswith("c_") and getattr(function, "__name__", "") in calls:
            before, seen = seen, listing(folder)
            if seen != before:
                os.kill(os.getpid(), signal.SIGSTOP)

    sys.argv = argv
    sys.path[0] = os.path.dirname(argv[0])
    sys.setprofile(check)
    runpy.run_path(argv[0], run_name="__main__")


if __name__ == "__main__":
    _run_stopping_at_changes(Path(sys.argv[1]), sys.argv[2:])
