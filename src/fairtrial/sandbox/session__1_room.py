"""The layout that a trial or a suite sees: a tree, a home and a temporary folder of its own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from fairtrial.core.faults import FaultError, FaultKind
from fairtrial.core.values import Command
from fairtrial.sandbox.base import Mount, ProcessResult, ProcessSpec, ResourceLimits, Sandbox
from fairtrial.sandbox.session import ServiceStarter
from fairtrial.sandbox.watchdog import DiskUsage
from fairtrial.sandbox.watchdog__1_watchdog import Watchdog

_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO")
_DEFAULT_LIMITS = ResourceLimits()
_BRIDGE_SCRIPT = Path(__file__).with_name("bridge.py")
BRIDGE_PORT = 28417


class SandboxSession:
    """Nothing of the operator's environment enters, and no path names a task or an arm."""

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
        self.is_used_by_arm = False  # by an arm, whose work alone can excuse services that do not start
        self._footprint: DiskUsage | None = None
        self._under: dict[Path, tuple[Path, ...]] = {}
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
        """Show `source` to later launches, in place of whatever was at `target`. Returns its path there."""
        return self.add_mount(Mount(source, target, writable))

    def add_mount(self, mount: Mount) -> str:
        self._mounts[mount.target] = mount
        return self.sandbox.path_inside(mount)

    def add_lower_layer(self, place: Path, layer: Path) -> None:
        """Show `layer` through the tree or the home, below what is there. `place` then holds only the changes."""
        self._under[place] = (*self.lower_layers(place), layer)

    def lower_layers(self, place: Path) -> tuple[Path, ...]:
        return self._under.get(place, ())

    def mount_certificates(self, environ: Mapping[str, str]) -> None:
        """A company's proxy signs what it passes on."""
        if (certificates := Path(environ.get("SSL_CERT_FILE", ""))).is_file():
            self.env |= dict.fromkeys(_CERTIFICATE_VARIABLES, self.mount(certificates, "/sandbox/certificates.pem"))

    def mount_script(self, script: Path) -> list[str]:
        """The command that runs one of our own scripts, out of reach of the tree and of PYTHON variables."""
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
    ) -> ProcessResult:
        """`gateway` is a socket, which the command then finds at BRIDGE_PORT on its own loopback.

        Raises Faulted if the whole run is stopping, or the disk is full. `abort` ends just this command.
        """

        def should_stop() -> bool:
            return self.should_stop() or abort()

        if self.should_stop():
            raise FaultError(FaultKind.INTERRUPTED)
        whole_env = {**self.env, "PATH": ":".join(self.path), **env}
        launch = ProcessSpec(
            self._argv(command),
            whole_env,
            self.cwd,
            (),
            timeout,
            stdin,
            network,
            should_stop,
            uncharged,
            self._resources,
        )
        services = (
            ServiceStarter(self.folder, self._argv(self.services_command), not self.is_used_by_arm)
            if self.services_command
            else None
        )
        if services:
            launch = services.wrap_spec(launch, self.mount(services.folder, "/sandbox/services", writable=True))
        extra = []
        if gateway and self.sandbox.has_images:
            launch = replace(launch, gateway=(BRIDGE_PORT, gateway))
        elif gateway:
            extra = [Mount(gateway, "/sandbox/gateway.sock")]
            bridge = [*self.mount_script(_BRIDGE_SCRIPT), str(BRIDGE_PORT), self.sandbox.path_inside(extra[0])]
            launch = replace(launch, argv=[*bridge, *launch.argv])
        mounts = [replace(mount, lower_layers=self.lower_layers(mount.source)) for mount in self._mounts.values()]
        self._footprint = self._footprint or DiskUsage(self.folder, self._resources.disk)
        ending = Watchdog(replace(launch, mounts=[*mounts, *extra]), self.folder, self._footprint).run(self.sandbox)
        if ending.stopped and self.should_stop():
            raise FaultError(FaultKind.INTERRUPTED)
        return services.add_start_problem(ending) if services else ending

    def _argv(self, command: Command | Sequence[str]) -> list[str]:
        return [self.env["SHELL"], "-c", command] if isinstance(command, str) else list(command)
