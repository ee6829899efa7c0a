"""`sandbox = "none"`: no isolation, on any POSIX machine. Processes are still ended reliably.

No isolation, and so no rank.
"""

import json
import os
import socket
import sys
import tempfile
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

from fairtrial.core.faults import FaultError, FaultKind
from fairtrial.core.text import output_tail
from fairtrial.sandbox import process, process_stats
from fairtrial.sandbox.base import Mount, ProcessResult, ProcessSpec, Sandbox
from fairtrial.sandbox.kinds import SandboxKind
from fairtrial.sandbox.python_env import PYTHON_PREFIX, prepare_python

_SUPERVISOR = resources.files("fairtrial.sandbox") / "supervisor.py"


class UnisolatedSandbox(Sandbox):
    name = "none"
    isolated = False

    def __init__(self, scratch: Path, hidden: Sequence[Path]) -> None:
        self.python = prepare_python(str(PYTHON_PREFIX))
        self.path = os.environ.get("PATH", self.path)

    def path_inside(self, mount: Mount) -> str:
        return str(mount.source)

    def run(self, launch: ProcessSpec) -> ProcessResult:
        ours, theirs = socket.socketpair()
        with ours, tempfile.TemporaryFile("w+") as order:
            json.dump({"argv": list(launch.argv), "env": dict(launch.env), "cwd": launch.cwd}, order)
            order.seek(0)
            with theirs:
                descriptors = (order.fileno(), theirs.fileno())
                argv = [sys.executable, "-P", str(_SUPERVISOR), *map(str, descriptors)]
                # It needs only to find psutil, wherever ours was installed.
                child = process.start_process(argv, launch, {"PYTHONPATH": os.pathsep.join(sys.path)}, descriptors)
            ending = process.wait_for_process(
                child, launch, lambda: ours.shutdown(socket.SHUT_WR), process_stats.stats_for_descendants(child.pid)
            )
            if ours.recv(16) != b"done":
                raise FaultError(FaultKind.SANDBOX, output_tail(ending.stderr) or "the supervisor was killed")
            return ending


SANDBOX = SandboxKind(UnisolatedSandbox.name, UnisolatedSandbox)
