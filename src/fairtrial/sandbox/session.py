"""Runs a series of sandboxed commands that share a working tree, a home, a temporary folder and a task's services.

The environment holds only HOME, TMPDIR, PATH, USER, LOGNAME, SHELL, LANG, TERM, TZ, the FAIRTRIAL_ variables, and the
task's and the arm's `env`. The prompt is at /sandbox/prompt.txt, and the metrics file is in /sandbox/out.

A tree of over 1,000 files is mounted as an overlay, if bubblewrap supports that. Calling rename(2) on one of its
original folders then fails with EXDEV. `mv` still works, because it falls back to copying.
"""

import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from shlex import join, quote

from fairtrial.core import limits
from fairtrial.core.faults import FaultError, FaultKind
from fairtrial.core.files import read_untrusted_file
from fairtrial.core.text import format_duration, output_tail
from fairtrial.core.values import Command
from fairtrial.sandbox.base import Mount, ProcessResult, ProcessSpec, ResourceLimits, Sandbox
from fairtrial.sandbox.watchdog import DiskUsage, Watchdog

_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO")
_DEFAULT_LIMITS = ResourceLimits()
_BRIDGE_SCRIPT = Path(__file__).with_name("bridge.py")
BRIDGE_PORT = 28417


class SandboxSession:
    """A private working tree, home and temporary folder in a sandbox, in which commands run one after another.

    None of the operator's environment enters, and no path names a task or an arm.
    """

    def __init__(
        self,
        sandbox: Sandbox,
        folder: Path,
        should_stop: Callable[[], bool],
        workdir: str = "/sandbox/work",
        resources: ResourceLimits = _DEFAULT_LIMITS,
    ) -> None:
        self.sandbox, self.folder, self.should_stop, self._resources = sandbox, folder, should_stop, resources
        self.services_command: Command | None = None  # brings up services before each command
        self.is_used_by_arm = False  # only an arm's work can excuse services that do not start
        self._disk_usage: DiskUsage | None = None
        self._lower_layers: dict[Path, tuple[Path, ...]] = {}
        self.tree, self.home = folder / "work", folder / "home"
        self._mounts: dict[str, Mount] = {}
        for name in ("work", "home", "tmp"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        self.cwd = self.mount(self.tree, workdir, writable=True)
        self.path = sandbox.search_path
        self.env = {
            "HOME": self.mount(self.home, "/sandbox/home", writable=True),
            "TMPDIR": self.mount(folder / "tmp", "/tmp", writable=True),
            "USER": "user",
            "LOGNAME": "user",
            "SHELL": sandbox.shell,
            "LANG": sandbox.image_env.get("LANG", "C.UTF-8"),
            "TERM": "dumb",
            "TZ": sandbox.image_env.get("TZ", "UTC"),
        }

    def mount(self, source: Path, target: str, *, writable: bool = False) -> str:
        """Mount `source` at `target` for later commands, replacing any mount there, and return its path inside."""
        return self.add_mount(Mount(source, target, writable))

    def add_mount(self, mount: Mount) -> str:
        """Add a ready-made `Mount` for later commands, and return its path inside the sandbox."""
        self._mounts[mount.target] = mount
        return self.sandbox.path_inside(mount)

    def add_lower_layer(self, folder: Path, layer: Path) -> None:
        """Overlay the working tree or the home on a read-only `layer`. `folder` then holds only the changes."""
        self._lower_layers[folder] = (*self.lower_layers(folder), layer)

    def lower_layers(self, folder: Path) -> tuple[Path, ...]:
        """Return the read-only overlay layers beneath the working tree or the home, nearest first."""
        return self._lower_layers.get(folder, ())

    def mount_certificates(self, environ: Mapping[str, str]) -> None:
        """Make commands trust the operator's SSL_CERT_FILE, which a company's proxy may need."""
        if (certificates := Path(environ.get("SSL_CERT_FILE", ""))).is_file():
            self.env |= dict.fromkeys(_CERTIFICATE_VARIABLES, self.mount(certificates, "/sandbox/certificates.pem"))

    def mount_script(self, script: Path) -> list[str]:
        """Mount one of our Python scripts, and return a command that runs it isolated from the tree's modules."""
        return [self.sandbox.python.executable, "-I", self.mount(script, f"/sandbox/programs/{script.name}")]

    def run(
        self,
        command: Command | Sequence[str],
        *,
        timeout: float,
        env: Mapping[str, str],
        stdin: Path | None = None,
        network: bool = False,
        gateway: Path | None = None,
        abort: Callable[[], bool] = lambda: False,
        uncharged: Callable[[], float] = lambda: 0.0,
        on_output: Callable[[str, bytes], None] | None = None,
    ) -> ProcessResult:
        """Run a command in the sandbox, after starting the task's services, and return how it ended.

        `gateway` is a socket, which the command finds at BRIDGE_PORT on its own loopback. `abort` ends just this
        command. Raise FaultError if the whole run is stopping, or the disk is full.
        """

        def should_stop() -> bool:
            return self.should_stop() or abort()

        if self.should_stop():
            raise FaultError(FaultKind.INTERRUPTED)
        env = {**self.env, "PATH": ":".join(self.path), **env}
        argv, resources = self._to_argv(command), self._resources
        spec = ProcessSpec(argv, env, self.cwd, (), timeout, stdin, network, should_stop, uncharged, resources)
        if on_output:
            spec = replace(spec, on_output=on_output)
        services = None
        if self.services_command:
            services = _ServiceStarter(self.folder, self._to_argv(self.services_command), not self.is_used_by_arm)
            spec = services.wrap_spec(spec, self.mount(services.folder, "/sandbox/services", writable=True))
        extra = []
        if gateway and self.sandbox.has_images:
            spec = replace(spec, gateway=(BRIDGE_PORT, gateway))
        elif gateway:
            extra = [Mount(gateway, "/sandbox/gateway.sock")]
            bridge = [*self.mount_script(_BRIDGE_SCRIPT), str(BRIDGE_PORT), self.sandbox.path_inside(extra[0])]
            spec = replace(spec, argv=[*bridge, *spec.argv])
        mounts = [replace(mount, lower_layers=self.lower_layers(mount.source)) for mount in self._mounts.values()]
        self._disk_usage = self._disk_usage or DiskUsage(self.folder, self._resources.disk)
        result = Watchdog(replace(spec, mounts=[*mounts, *extra]), self.folder, self._disk_usage).run(self.sandbox)
        if result.stopped and self.should_stop():
            raise FaultError(FaultKind.INTERRUPTED)
        return services.add_start_problem(result) if services else result

    def _to_argv(self, command: Command | Sequence[str]) -> list[str]:
        return [self.env["SHELL"], "-c", command] if isinstance(command, str) else list(command)


class _ServiceStarter:
    """Starts a task's services before one command, without counting the time against it.

    The command waits until we have read the start script's exit status, so it cannot forge that.
    """

    def __init__(self, parent: Path, start: Sequence[str], required: bool) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="services-", dir=parent))
        self._command, self._began = start, time.monotonic()
        self._duration: float | None = None
        self._problem = ""
        self._required = required  # if so, the command does not run without them

    def wrap_spec(self, spec: ProcessSpec, path_inside: str) -> ProcessSpec:
        at = quote(path_inside)
        script = (
            f"{join(self._command)} </dev/null >{at}/log 2>&1; echo $? >{at}/status; "
            f'until [ -e {at}/go ]; do sleep 0.01; done; exec "$@"'
        )
        return replace(
            spec,
            argv=["/bin/sh", "-c", script, "sh", *spec.argv],
            uncharged_seconds=lambda: spec.uncharged_seconds() + self._poll_start_seconds(),
            should_stop=lambda: spec.should_stop() or self._should_give_up(),
        )

    def add_start_problem(self, result: ProcessResult) -> ProcessResult:
        if self._duration is None and not self._problem and not result.stopped:
            how = f"passed the limit on `{result.exceeded}`" if result.exceeded else "ended its own sandbox"
            self._problem = self._describe_failure(how)
        return replace(result, start_problem=self._problem)

    def _poll_start_seconds(self) -> float:
        status = read_untrusted_file(self.folder / "status", 16) if self._duration is None else None
        if status and status.endswith(b"\n"):
            self._duration = time.monotonic() - self._began
            if code := status.decode(errors="replace").strip().removeprefix("0"):
                self._problem = self._describe_failure(f"exited {code}")
            if not (self._problem and self._required):
                (self.folder / "go").unlink(missing_ok=True)
                (self.folder / "go").touch(exist_ok=False)
        return time.monotonic() - self._began if self._duration is None else self._duration

    def _should_give_up(self) -> bool:
        if self._duration is None and self._poll_start_seconds() > limits.START_SECONDS:
            how = f"did not return in {format_duration(limits.START_SECONDS)}"
            self._problem = self._describe_failure(f"{how} (it must leave its services in the background)")
            return True
        return self._required and bool(self._problem)

    def _describe_failure(self, how: str) -> str:
        output = output_tail(read_untrusted_file(self.folder / "log", limits.OUTPUT_BYTES) or b"", lines=4)
        return f"the task's start {how}: {output}" if output else f"the task's start {how}"
