"""A real Dask scheduler and workers on loopback. The workers cannot see the folders that they are told to hide."""

import json
import os
import subprocess
import sys
from contextlib import suppress

import psutil

from support.lab import wait_until

_DASK = [sys.executable, "-m", "dask"]


class Cluster:
    def __init__(self, folder, env=None, options=()):
        self.folder, self._options, self._processes = folder, options, []
        self._env = {name: value for name, value in os.environ.items() if "KEY" not in name} | (env or {})
        folder.mkdir()
        self.file = folder / "scheduler.json"
        place = ["--host", "127.0.0.1", "--port", "0", "--dashboard-address", "127.0.0.1:0"]
        self.scheduler = self._start([*_DASK, "scheduler", *place, "--scheduler-file", self.file, *options], {})
        self.identity = wait_until(self._identity)
        self.address = self.identity["address"]

    def add_workers(self, count, hide=(), threads=1, env=None, mounts=()):
        masks = [word for path in hide for word in ("--tmpfs", path)]
        place = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-nanny", "--nthreads", threads]
        argv = ["bwrap", "--dev-bind", "/", "/", *masks, *mounts, "--die-with-parent", *_DASK, "worker", self.address]
        before, workers = self.logs().count("Registered to:"), []
        for _ in range(count):
            temporary = self.folder / f"worker-{len(self._processes)}"
            temporary.mkdir()
            workers.append(self._start([*argv, *place, *self._options], {"TMPDIR": str(temporary)} | (env or {})))
        wait_until(lambda: self.logs().count("Registered to:") >= before + count)
        return [psutil.Process(worker.pid).children()[0] for worker in workers]

    def logs(self):
        return "".join(path.read_text(errors="replace") for path in self.folder.glob("*.log"))

    def _identity(self):
        with suppress(OSError, ValueError):
            return json.loads(self.file.read_text())

    def _start(self, argv, env):
        with (self.folder / f"{len(self._processes)}.log").open("w") as log:
            process = subprocess.Popen(list(map(str, argv)), stdout=log, stderr=log, env=self._env | env, cwd="/")
        self._processes.append(process)
        return process

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in reversed(self._processes):
            process.kill()
            process.wait()
