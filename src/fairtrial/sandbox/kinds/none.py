"""The sandbox "none", for any POSIX machine. It isolates nothing, so "auto" never chooses it.

A trial still gets its own tree, home, temporary folder and environment, with the operator's PATH. Its processes are
still ended, though outside Linux a detached process that clears its environment can escape.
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
from fairtrial.sandbox import process
from fairtrial.sandbox.base import Mount, ProcessResult, ProcessSpec, Sandbox
from fairtrial.sandbox.kinds import SandboxKind
from fairtrial.sandbox.python_env import PYTHON_PREFIX, prepare_python

_SUPERVISOR = resources.files("fairtrial.sandbox") / "supervisor.py"


class UnisolatedSandbox(Sandbox):
    """Runs commands directly on the host, under a supervisor that ends every process they start."""

    name = "none"
    isolated = False

    def __init__(self, scratch: Path, hidden: Sequence[Path]) -> None:
        self.python = prepare_python(str(PYTHON_PREFIX))
        self.path = os.environ.get("PATH", self.path)

    def path_inside(self, mount: Mount) -> str:
        return str(mount.source)

    def run(self, spec: ProcessSpec) -> ProcessResult:
        ours, theirs = socket.socketpair()
        with ours, tempfile.TemporaryFile("w+") as request:
            json.dump({"argv": list(spec.argv), "env": dict(spec.env), "cwd": spec.cwd}, request)
            request.seek(0)
            with theirs:
                descriptors = (request.fileno(), theirs.fileno())
                argv = [sys.executable, "-P", str(_SUPERVISOR), *map(str, descriptors)]
                # It needs only to find psutil, wherever ours was installed.
                child = process.start_process(argv, spec, {"PYTHONPATH": os.pathsep.join(sys.path)}, descriptors)
            stats = process.stats_for_descendants(child.pid)
            result = process.wait_for_process(child, spec, lambda: ours.shutdown(socket.SHUT_WR), stats)
            if ours.recv(16) != b"done":
                raise FaultError(FaultKind.SANDBOX, output_tail(result.stderr) or "the supervisor was killed")
            return result


SANDBOX = SandboxKind(UnisolatedSandbox.name, UnisolatedSandbox)
