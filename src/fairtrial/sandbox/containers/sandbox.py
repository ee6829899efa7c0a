"""The sandbox back end that Docker and Podman share.

An image is pulled if the engine lacks it, and a short name means Docker Hub. A Dockerfile's build is cached by the
content of its folder. If a task's own image has a `python`, the default suite runs on it.

The kernel enforces `memory` by killing a process, and there is no swap. Past `processes`, where the engine can enforce
it, `fork` fails and the command goes on. It is flagged if it then ends before its timeout. `disk` does not count the
rest of the container's file system. A rootless engine needs cgroups v2, with the `cpu` and `memory` controllers
delegated.
"""

import copy
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from fairtrial.core.disk import temporary_subfolder
from fairtrial.core.errors import BadInput
from fairtrial.core.faults import FaultError
from fairtrial.sandbox.base import Mount, ProcessResult, ProcessSpec, ResourceLimits, Sandbox
from fairtrial.sandbox.containers import layers
from fairtrial.sandbox.containers.engine import DEFAULT_IMAGE, ContainerEngine, ContainerImage, ImageStore
from fairtrial.sandbox.containers.layers import LayerBuilder, LayerSpec, VolumeMount, python_layer
from fairtrial.sandbox.containers.lifecycle import CONTAINER_PYTHON, STDIN_TARGET, run_container

_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_PROBE = "test -x /bin/bash && echo /bin/bash || echo /bin/sh; command -v python3 || echo; cat /etc/passwd; exit 0"
_NO_LIMITS = ResourceLimits()
_READ_CGROUP_LIMITS_SCRIPT = """
cd /sys/fs/cgroup
cat memory.max || cat memory/memory.limit_in_bytes || echo
cat cpu.max || cat cpu/cpu.cfs_quota_us
"""


class ContainerSandbox(Sandbox):
    """Runs each command in a new Docker or Podman container, on the task's image or a default one."""

    has_images = True
    python = CONTAINER_PYTHON

    def __init__(self, name: str, scratch: Path, hidden: Sequence[Path]) -> None:
        self._engine = ContainerEngine(name)
        self.name, self.version, self.shares_loopback = name, self._engine.version, self._engine.shares_loopback
        self._scratch, self._hidden = scratch, sorted({path.resolve() for path in hidden})
        self._images, self._is_default_image = ImageStore(self._engine), True
        self._lock = threading.RLock()
        self._volumes: dict[str, VolumeMount] = {}
        self._checked_volumes: set[tuple[str, VolumeMount]] = set()
        self._checked_limits = {_NO_LIMITS}

    def with_image(
        self, name: str | None, context: Path | None, may_build: bool, say: Callable[[str], None]
    ) -> "ContainerSandbox":
        other = copy.copy(self)
        other._images = images = ImageStore(self._engine, may_build, say)
        other._is_default_image = not (name or context)
        other._image = images.find_or_build(context) if context else images.find_or_pull(name or DEFAULT_IMAGE)
        other._probe_output = other._probe_image()
        if other._is_default_image:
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
        return None if self._is_default_image else self._probe_output[1] or None

    @property
    def image_workdir(self) -> str | None:
        return ((self._engine.inspect_image(self.image_id) or {}).get("Config") or {}).get("WorkingDir") or None

    @property
    def image_env(self) -> Mapping[str, str]:
        return self._image.env

    @property
    def search_path(self) -> list[str]:
        """The entries of PATH. In a task's own image ours is left out, so that `python` is that image's."""
        return super().search_path if self._is_default_image else [self.path]

    def layer_builder(self, say: Callable[[str], None] | None = None) -> LayerBuilder:
        """Return a builder of layers on this sandbox's engine, which reports progress through `say`."""
        return LayerBuilder(replace(self._images, say=say or self._images.say), self._scratch)

    def ensure_volume(
        self, layer: LayerSpec, env: Mapping[str, str], say: Callable[[str], None] | None = None
    ) -> VolumeMount:
        """Return a layer's volume, building it if needed with the registry settings in the operator's `env`."""
        if layer.key not in self._volumes:
            with self._lock:
                if layer.key not in self._volumes:
                    self._volumes[layer.key] = self.layer_builder(say).build_volume(layer, env)
        return self._volumes[layer.key]

    def check_programs_start(self, mount: Mount) -> None:
        if not (isinstance(mount, VolumeMount) and mount.check) or (self.image_id, mount) in self._checked_volumes:
            return
        script = f"cd {mount.target}; export HOME=/tmp; ({mount.check}) 2>&1; printf '\\n%s' $?"
        output = self._run_script(script, [mount])
        if output[-1:] != ["0"]:
            raise BadInput(
                f"{mount.title} does not start in the image {self._image.name} ({' '.join(output[-4:-1]).strip()}). "
                "It needs an image for this machine's processor, with glibc 2.28 or later and libstdc++."
            )
        self._checked_volumes.add((self.image_id, mount))

    def run(self, spec: ProcessSpec) -> ProcessResult:
        self._check_limits_enforced(ResourceLimits(spec.resources.cpus, spec.resources.memory))
        mounts = list(spec.mounts)
        if spec.gateway or any(CONTAINER_PYTHON.path_inside in word for word in (*spec.argv, *spec.env.values())):
            mounts.append(self.ensure_volume(python_layer(), os.environ))
        for mount in mounts:
            self.check_programs_start(mount)
        return self._run(replace(spec, mounts=mounts), self._probe_output[2:])

    def _run(self, spec: ProcessSpec, accounts: Sequence[str] = ()) -> ProcessResult:
        limits, mounts = spec.resources, list(spec.mounts)
        wanted = _resolve_user_ids(self._image.user, accounts) if accounts else (0, 0)
        (uid, gid), options = self._engine.choose_user(wanted)
        options += [f"--user={uid}:{gid}", *self._engine.network_options(spec.network)]
        if limits.cpus:
            options.append(f"--cpus={limits.cpus}")
        if limits.memory:
            options += [f"--memory={limits.memory}", f"--memory-swap={limits.memory}"]
        with temporary_subfolder(self._scratch) as folder:
            if spec.stdin:
                mounts.append(Mount(spec.stdin, STDIN_TARGET))
            if accounts and not any(line.split(":")[2:3] == [str(uid)] for line in accounts):
                (folder / "passwd").write_text("\n".join([*accounts, f"user:x:{uid}:{gid}::/sandbox/home:/bin/sh\n"]))
                mounts.append(Mount(folder / "passwd", "/etc/passwd"))
            options += [*layers.mount_options(mounts, self._hidden, folder), self._image.id]
            # A volume that was pruned comes back empty, and the command would take the blame.
            needed = [f"{mount.target}/{layers.COMPLETE_MARKER}" for mount in mounts if isinstance(mount, VolumeMount)]
            return run_container(self._engine, options, needed, replace(spec, env={**self._image.env, **spec.env}))

    def _probe_image(self) -> list[str]:
        """Return the image's shell, its Python, and then the lines of its /etc/passwd."""
        try:
            with temporary_subfolder(self._scratch) as folder:
                return self._run_script(_PROBE, [Mount(folder, "/sandbox/work")])
        except FaultError as error:
            raise BadInput(
                f"The image {self._image.name} does not start ({error.fault.detail}). It needs /bin/sh and "
                f"/usr/bin/env, and {self.name} must be able to see {self._scratch.parent} (TMPDIR moves it)."
            ) from None

    def _run_script(self, script: str, mounts: Sequence[Mount], limits: ResourceLimits = _NO_LIMITS) -> list[str]:
        spec = ProcessSpec(["/bin/sh", "-c", script], {"PATH": self.path}, "/", mounts, 120, resources=limits)
        return self._run(spec).stdout.decode(errors="replace").splitlines()

    def _check_limits_enforced(self, limits: ResourceLimits) -> None:
        """Raise BadInput unless the kernel enforces these limits. An engine may drop one with only a warning."""
        if limits in self._checked_limits:
            return
        try:
            lines = [*self._run_script(_READ_CGROUP_LIMITS_SCRIPT, (), limits), "", ""]
            memory, cpu = lines[0].partition(" ")[0], lines[1].partition(" ")[0]
            has_memory_limit = not limits.memory or (memory.isdigit() and int(memory) <= limits.memory)
            has_cpu_limit = not limits.cpus or cpu.isdigit()
            problem = "" if has_memory_limit and has_cpu_limit else "it ignores them"
        except FaultError as error:
            self._run_script("true", ())  # if this fails too, the limits are not the cause
            problem = error.fault.detail
        if problem:
            raise BadInput(
                f"{self.name} cannot enforce a task's cpus and memory here ({problem}). Change or remove them in "
                "task.toml. Without root, an engine needs cgroups v2 with the cpu and memory controllers delegated."
            )
        self._checked_limits.add(limits)


def _resolve_user_ids(user: str, accounts: Sequence[str]) -> tuple[int, int]:
    """Return the user and group IDs of an image's USER, given the lines of its /etc/passwd."""
    for fields in (line.split(":") for line in accounts):
        if len(fields) > 3 and user in (fields[0], fields[2]) and fields[2].isdigit() and fields[3].isdigit():
            return int(fields[2]), int(fields[3])
    return (int(user), int(user)) if user.isdigit() else (0, 0)
