"""A real Dask scheduler and workers on loopback. The workers cannot see the folders that they are told to hide."""

import json
import os
import subprocess
import sys
from contextlib import suppress

import psutil
from distributed import Client

from support.lab import wait_until

_DASK = [sys.executable, "-m", "dask"]


class Cluster:
    """A scheduler process, and the worker processes that are added to it. All are killed on exit."""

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
        """Start workers, wait until they have joined, and return their processes."""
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

    def client(self):
        """Return a Dask client for a test to look at the scheduler with."""
        return Client(self.address, set_as_default=False)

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


def count_tasks(client):
    """Return what the dashboard's progress bars draw: how many tasks of each kind have reached each state."""

    def count(dask_scheduler):  # nested, so that it is sent by value: the scheduler cannot import the tests
        return {name: dict(prefix.state_counts) for name, prefix in dask_scheduler.task_prefixes.items()}

    return client.run_on_scheduler(count)


def repeat_task_elsewhere(client, worker):
    """Have Dask run again on another worker the task that `worker` is running, and return its key."""

    def repeat(dask_scheduler):
        (task,) = dask_scheduler.workers[worker].processing
        dask_scheduler.set_restrictions({task.key: set(dask_scheduler.workers) - {worker}})
        dask_scheduler._reschedule(task.key, stimulus_id="test")
        return task.key

    return client.run_on_scheduler(repeat)
