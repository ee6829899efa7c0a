"""Makes layers.

The sandbox that runs each launch in a container of its own.
"""

import copy
import os
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from fairtrial.core import limits
from fairtrial.core.errors import BadInput
from fairtrial.core.faults import FaultError
from fairtrial.core.hashing import digest_json
from fairtrial.core.scratch import temporary_subfolder
from fairtrial.core.text import output_tail
from fairtrial.sandbox.base import Mount, ProcessResult, ProcessSpec, ResourceLimits, Sandbox
from fairtrial.sandbox.containers import lifecycle
from fairtrial.sandbox.containers.engine import DEFAULT_IMAGE, ContainerEngine, ContainerImage, ImageStore
from fairtrial.sandbox.containers.layers import (
    COMPLETE_MARKER,
    CONTAINER_PYTHON,
    LAYER_INPUTS_FOLDER,
    LayerSpec,
    VolumeMount,
    mount_options,
    python_layer,
)

_REGISTRY_VARIABLES = re.compile(r"(https?|no)_proxy|pip_(extra_)?index_url|npm_config_registry", re.IGNORECASE)
_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "PIP_CERT")
_FILL_VOLUME_SCRIPT = f"""
test -e /volume/{COMPLETE_MARKER} && exit
rm -rf /volume/* && cp -PR --preserve=timestamps "$0"/. /volume && sync -f /volume && : >/volume/{COMPLETE_MARKER}
"""


@dataclass(frozen=True)
class LayerBuilder:
    images: ImageStore
    scratch: Path

    def build_volume(self, layer: LayerSpec, environ: Mapping[str, str]) -> VolumeMount:
        base = self.images.find_or_pull(layer.base)
        tag = f"localhost/fairtrial-layer:{digest_json([layer.key, base.id])[:32]}"

        def make() -> None:
            self.images.say(f"Installing {layer.title} for containers")
            if not layer.download:
                self._run_script(layer, base, layer.script, None, tag)
                return
            try:
                self._run_script(layer, base, layer.download, environ, draft := f"{tag}-draft")
                self._run_script(layer, self.images.find_or_pull(draft), layer.script, None, tag)
            finally:
                self.images.engine.call("rmi", f"{tag}-draft")

        image = self.images.find_or_make(tag, f"The layer of {layer.title}", make)
        volume = VolumeMount(Path(f"fairtrial-{image.id[:32]}"), layer.target, title=layer.title, check=layer.check)
        with self.images.lock(image.id):
            argv = ["/bin/sh", "-c", _FILL_VOLUME_SCRIPT, layer.target]
            self._run(layer, image, argv, {}, [replace(volume, target="/volume", writable=True)])
        return volume

    def capture_download_output(self, layer: LayerSpec, environ: Mapping[str, str]) -> str:
        """What the layer's download prints. Nothing is kept."""
        return self._run_script(layer, self.images.find_or_pull(layer.base), layer.download, environ, "")

    def _run_script(
        self, layer: LayerSpec, image: ContainerImage, script: str, environ: Mapping[str, str] | None, keep_as: str
    ) -> str:
        """With the operator's `environ` it has the network, and their way to the registries."""
        env = {name: value for name, value in (environ or {}).items() if _REGISTRY_VARIABLES.fullmatch(name)}
        with temporary_subfolder(self.scratch) as given:
            for name, text in layer.files.items():
                (given / name).write_text(text, "utf-8")
            layer.write_extra_files(given)
            if environ and (certificates := Path(environ.get("SSL_CERT_FILE", ""))).is_file():
                (given / "certificates.pem").write_bytes(certificates.read_bytes())
                env |= dict.fromkeys(_CERTIFICATE_VARIABLES, f"{LAYER_INPUTS_FOLDER}/certificates.pem")
            for path in (given, *given.rglob("*")):  # root, with no capabilities, reads only what anyone may
                path.chmod(0o755 if path.is_dir() else 0o644)
            argv = ["/bin/sh", "-ec", script]
            return self._run(layer, image, argv, env, [Mount(given, LAYER_INPUTS_FOLDER)], environ is not None, keep_as)

    def _run(
        self,
        layer: LayerSpec,
        image: ContainerImage,
        argv: Sequence[str],
        env: Mapping[str, str],
        mounts: Sequence[Mount],
        network: bool = False,
        keep_as: str = "",
    ) -> str:
        engine = self.images.engine
        launch = ProcessSpec(argv, {**image.env, "HOME": "/tmp", **env}, "/", mounts, limits.SETUP_SECONDS)
        with temporary_subfolder(self.scratch) as folder:
            options = ["--user=0:0", *engine.network_options(network), *mount_options(mounts, (), folder), image.id]
            try:
                ending = lifecycle.run_container(engine, options, (), launch, keep_as)
            except FaultError as error:
                raise BadInput(f"Cannot install {layer.title}: {error.fault.detail}") from None
        if ending.exit_code != 0:
            said = re.sub(r"//[^/\s]*@", "//", output_tail(ending.stdout, ending.stderr, lines=10))  # no passwords
            raise BadInput(f"Cannot install {layer.title} in {layer.base}:\n{said}")
        return ending.stdout.decode(errors="replace")


_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_PROBE_IMAGE_SCRIPT = (
    "test -x /bin/bash && echo /bin/bash || echo /bin/sh; command -v python3 || echo; cat /etc/passwd; exit 0"
)
_READ_CGROUP_LIMITS_SCRIPT = """
cd /sys/fs/cgroup
cat memory.max || cat memory/memory.limit_in_bytes || echo
cat cpu.max || cat cpu/cpu.cfs_quota_us
"""


class ContainerSandbox(Sandbox):
    has_images = True
    python = CONTAINER_PYTHON

    def __init__(self, name: str, scratch: Path, hidden: Sequence[Path]) -> None:
        self._engine = ContainerEngine(name)
        self.name, self.version, self.shares_loopback = name, self._engine.version, self._engine.shares_loopback
        self._scratch, self._hidden = scratch, sorted({path.resolve() for path in hidden})
        self._images, self._is_default = ImageStore(self._engine), True
        self._lock = threading.RLock()
        self._volumes: dict[str, VolumeMount] = {}
        self._started: set[tuple[str, VolumeMount]] = set()
        self._enforced = {ResourceLimits()}

    def with_image(
        self, name: str | None, context: Path | None, may_build: bool, say: Callable[[str], None]
    ) -> "ContainerSandbox":
        other = copy.copy(self)
        other._images, other._is_default = ImageStore(self._engine, may_build, say), not (name or context)
        other._image = (
            other._images.find_or_build(context) if context else other._images.find_or_pull(name or DEFAULT_IMAGE)
        )
        other._probe_output = other._probe_image()
        if other._is_default:
            other.ensure_volume(python_layer(), os.environ)
        return other

    @cached_property
    def _image(self) -> ContainerImage:
        return self._images.find_or_pull(DEFAULT_IMAGE)

    @cached_property
    def _probe_output(self) -> list[str]:
        return self._probe_image()

    @property
    def image_id(self) -> str:  # type: ignore[override]
        return self._image.id

    @property
    def path(self) -> str:  # type: ignore[override]
        return self._image.env.get("PATH", _DEFAULT_PATH)

    @property
    def shell(self) -> str:  # type: ignore[override]
        return self._probe_output[0]

    @property
    def image_python(self) -> str | None:
        return None if self._is_default else self._probe_output[1] or None

    @property
    def image_workdir(self) -> str | None:
        return ((self._engine.inspect_image(self.image_id) or {}).get("Config") or {}).get("WorkingDir") or None

    @property
    def image_env(self) -> Mapping[str, str]:
        return self._image.env

    @property
    def search_path(self) -> list[str]:
        """In a task's own image, `python` is that image's."""
        return super().search_path if self._is_default else [self.path]

    def layer_builder(self, say: Callable[[str], None] | None = None) -> LayerBuilder:
        return LayerBuilder(replace(self._images, say=say or self._images.say), self._scratch)

    def ensure_volume(
        self, layer: LayerSpec, env: Mapping[str, str], say: Callable[[str], None] | None = None
    ) -> VolumeMount:
        """Makes the layer if the engine lacks it. `env` is the operator's, for the way to their registries."""
        if layer.key not in self._volumes:
            with self._lock:
                if layer.key not in self._volumes:
                    self._volumes[layer.key] = self.layer_builder(say).build_volume(layer, env)
        return self._volumes[layer.key]

    def check_programs_start(self, mount: Mount) -> None:
        if not (isinstance(mount, VolumeMount) and mount.check) or (self.image_id, mount) in self._started:
            return
        said = self._run_script(
            f"cd {mount.target}; export HOME=/tmp; ({mount.check}) 2>&1; printf '\\n%s' $?", [mount], ResourceLimits()
        )
        if said[-1:] != ["0"]:
            raise BadInput(
                f"{mount.title} does not start in the image {self._image.name} ({' '.join(said[-4:-1]).strip()}). "
                "It needs an image for this machine's processor, with glibc 2.28 or later and libstdc++."
            )
        self._started.add((self.image_id, mount))

    def run(self, launch: ProcessSpec) -> ProcessResult:
        self._check_limits_enforced(ResourceLimits(launch.resources.cpus, launch.resources.memory))
        mounts = list(launch.mounts)
        if launch.gateway or any(CONTAINER_PYTHON.path_inside in word for word in (*launch.argv, *launch.env.values())):
            mounts.append(self.ensure_volume(python_layer(), os.environ))
        for mount in mounts:
            self.check_programs_start(mount)
        return self._run(replace(launch, mounts=mounts), self._probe_output[2:])

    def _run(self, launch: ProcessSpec, accounts: Sequence[str] = ()) -> ProcessResult:
        limits, mounts = launch.resources, list(launch.mounts)
        (uid, gid), options = self._engine.choose_user(
            _resolve_user_ids(self._image.user, accounts) if accounts else (0, 0)
        )
        options += [f"--user={uid}:{gid}", *self._engine.network_options(launch.network)]
        if limits.cpus:
            options.append(f"--cpus={limits.cpus}")
        if limits.memory:
            options += [f"--memory={limits.memory}", f"--memory-swap={limits.memory}"]
        with temporary_subfolder(self._scratch) as folder:
            if launch.stdin:
                mounts.append(Mount(launch.stdin, lifecycle.STDIN_TARGET))
            if accounts and not any(line.split(":")[2:3] == [str(uid)] for line in accounts):
                (folder / "passwd").write_text("\n".join([*accounts, f"user:x:{uid}:{gid}::/sandbox/home:/bin/sh\n"]))
                mounts.append(Mount(folder / "passwd", "/etc/passwd"))
            options += [*mount_options(mounts, self._hidden, folder), self._image.id]
            # A volume that was pruned comes back empty, and the command would take the blame.
            needed = [f"{mount.target}/{COMPLETE_MARKER}" for mount in mounts if isinstance(mount, VolumeMount)]
            return lifecycle.run_container(
                self._engine, options, needed, replace(launch, env={**self._image.env, **launch.env})
            )

    def _probe_image(self) -> list[str]:
        """The image's shell, its Python, and then its accounts."""
        try:
            with temporary_subfolder(self._scratch) as folder:
                return self._run_script(_PROBE_IMAGE_SCRIPT, [Mount(folder, "/sandbox/work")], ResourceLimits())
        except FaultError as error:
            raise BadInput(
                f"The image {self._image.name} does not start ({error.fault.detail}). It needs /bin/sh and "
                f"/usr/bin/env, and {self.name} must be able to see {self._scratch.parent} (TMPDIR moves it)."
            ) from None

    def _run_script(self, script: str, mounts: Sequence[Mount], limits: ResourceLimits) -> list[str]:
        launch = ProcessSpec(["/bin/sh", "-c", script], {"PATH": self.path}, "/", mounts, 120, resources=limits)
        return self._run(launch).stdout.decode(errors="replace").splitlines()

    def _check_limits_enforced(self, limits: ResourceLimits) -> None:
        """Engines drop a limit that they cannot enforce with only a warning, so the kernel is asked."""
        if limits in self._enforced:
            return
        try:
            memory, cpu = (
                *(line.partition(" ")[0] for line in self._run_script(_READ_CGROUP_LIMITS_SCRIPT, (), limits)),
                "",
                "",
            )[:2]
            is_met = (not limits.memory or (memory.isdigit() and int(memory) <= limits.memory)) and (
                not limits.cpus or cpu.isdigit()
            )
            problem = "" if is_met else "it ignores them"
        except FaultError as error:
            self._run_script("true", (), ResourceLimits())  # if this fails too, the limits are not the cause
            problem = error.fault.detail
        if problem:
            raise BadInput(
                f"{self.name} cannot enforce a task's cpus and memory here ({problem}). Change or remove them in "
                "task.toml. Without root, an engine needs cgroups v2 with the cpu and memory controllers delegated."
            )
        self._enforced.add(limits)


def _resolve_user_ids(user: str, accounts: Sequence[str]) -> tuple[int, int]:
    """The numbers of an image's USER."""
    for fields in (line.split(":") for line in accounts):
        if len(fields) > 3 and user in (fields[0], fields[2]) and fields[2].isdigit() and fields[3].isdigit():
            return int(fields[2]), int(fields[3])
    return (int(user), int(user)) if user.isdigit() else (0, 0)
