"""Runs fairtrial under caps of the test's own, so that a limit that fails cannot hurt the machine."""

import os
import resource
import shlex
import shutil
import signal
import subprocess
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.lab import FAIRTRIAL, wait_until

GB = 1 << 30


def capped(lab, *arguments, code=0, memory=2 * GB, seconds=60, prefix=(), env=None):
    """`memory` binds each process. The command's output comes back with its messages."""
    script = f'ulimit -d {memory // 1024} 2>/dev/null; exec "$@"'
    done = subprocess.run(
        [*prefix, "/bin/sh", "-c", script, "sh", *FAIRTRIAL, *map(str, arguments)],
        cwd=lab.root,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"} | (env or {}),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=seconds,
    )
    assert done.returncode == code, f"exit {done.returncode}\n{done.stdout[-2000:]}\n{done.stderr[-2000:]}"
    assert "Traceback" not in done.stderr, done.stderr[-2000:]
    return done


@contextmanager
def capped_here(memory=GB, seconds=300):
    """The same caps on this process. `memory` is beyond what it holds now, and binds only on Linux."""
    before, status = resource.getrlimit(resource.RLIMIT_DATA), Path("/proc/self/status")
    if status.exists():
        held = int(status.read_text().partition("VmData:")[2].split()[0]) * 1024
        resource.setrlimit(resource.RLIMIT_DATA, (held + memory, before[1]))
    handler = signal.signal(signal.SIGALRM, lambda *_: pytest.fail(f"it took over {seconds} seconds"))
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, handler)
        resource.setrlimit(resource.RLIMIT_DATA, before)


def stalling(program, seconds, folder):
    """An environment in which the Python program of this name takes that long to start."""
    stall = f"import sys, time\nif any({program!r} in word for word in sys.orig_argv): time.sleep({seconds})\n"
    (folder / "sitecustomize.py").write_text(stall)
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))}


def on_own_disk(folder, options, first="true", image=None):
    """Options for `capped` that put scratch space on a new tmpfs or `image`, which only that command sees."""
    unshare = ["unshare", "--mount", *["--map-current-user", "--keep-caps"] * (os.getuid() != 0)]
    folder.mkdir(exist_ok=True)
    # bubblewrap refuses to start for an ordinary user who holds capabilities.
    plain = "setpriv --inh-caps=-all --ambient-caps=-all" * (os.getuid() != 0)
    source = shlex.quote(str(image)) if image else "-t tmpfs tmpfs"
    prefix = [*unshare, "sh", "-c", f'mount -o {options} {source} "$0" && {first} && exec {plain} "$@"', folder]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("nothing can be mounted here")
    return {"prefix": prefix, "env": {"TMPDIR": str(folder)}}


@contextmanager
def few_processes(most):
    """Options for `capped` under which the kernel refuses more than `most` processes."""
    if os.getuid():
        yield {"prefix": ["prlimit", f"--nproc={most}"]}
        return
    parents = [path for path in (Path("/sys/fs/cgroup/pids"), Path("/sys/fs/cgroup")) if os.access(path, os.W_OK)]
    if not parents:
        pytest.skip("root needs a cgroup to cap processes")
    (group := parents[0] / f"fairtrial-test-{uuid.uuid4().hex}").mkdir()
    try:
        if not (group / "pids.max").exists():
            pytest.skip("cgroups cannot cap processes here")
        (group / "pids.max").write_text(str(most))
        yield {"prefix": ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', group]}
        assert (group / "pids.events").read_text().split()[1] == "0", "only the test's own cap stopped it"
    finally:
        if (group / "pids.max").exists():
            (group / "pids.max").write_text("0")
            wait_until(lambda: _is_emptied(group))
        group.rmdir()


def _is_emptied(group):
    if members := (group / "cgroup.procs").read_text().split():
        subprocess.run(["sh", "-c", 'kill -9 "$@"', "sh", *members], capture_output=True)
    return not members
