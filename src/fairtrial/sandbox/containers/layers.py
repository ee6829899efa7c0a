"""Builds and mounts the layers that fairtrial adds to a task's image: its own Python, and each agent or method.

A layer is built once, as an image. Trials see it through a read-only volume, so one copy serves every task's image.
"""

import csv
import io
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from fairtrial.core import limits
from fairtrial.core.disk import temporary_subfolder
from fairtrial.core.errors import BadInput
from fairtrial.core.faults import FaultError
from fairtrial.core.hashing import digest_json
from fairtrial.core.text import output_tail
from fairtrial.sandbox.base import Mount, ProcessSpec, find_paths_to_mask
from fairtrial.sandbox.containers.engine import DEFAULT_IMAGE, ContainerImage, ImageStore
from fairtrial.sandbox.containers.lifecycle import CONTAINER_PYTHON, RELAY_SCRIPT, run_container
from fairtrial.sandbox.python_env import copy_supplied_packages, describe_supplied_packages

LAYER_INPUTS_FOLDER = "/sandbox/given"
COMPLETE_MARKER = ".whole"
GATHER_SCRIPT = Path(__file__).with_name("gather_program.py")
_PACKAGE_ROOT = Path(__file__).resolve().parents[2]
_REGISTRY_VARIABLES = re.compile(r"(https?|no)_proxy|pip_(extra_)?index_url|npm_config_registry", re.IGNORECASE)
_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "PIP_CERT")
_FILL_VOLUME_SCRIPT = f"""
test -e /volume/{COMPLETE_MARKER} && exit
rm -rf /volume/* && cp -PR --preserve=timestamps "$0"/. /volume && sync -f /volume && : >/volume/{COMPLETE_MARKER}
"""


@dataclass(frozen=True)
class LayerSpec:
    """The recipe for software to add to containers: a base image, install scripts and the folder that they fill."""

    title: str
    base: str  # the image in which `script` runs
    target: str  # the folder that it fills, and where trials see it
    script: str  # runs with no network
    download: str = ""  # runs first, with the network
    files: Mapping[str, str] = field(default_factory=dict)  # it finds these in LAYER_INPUTS_FOLDER,
    write_extra_files: Callable[[Path], None] = lambda _: None  # and these,
    extra_files_key: str = ""  # which this must describe in full
    check: str = ""  # a command, run in `target`, that fails in an image where the layer's programs cannot start

    @property
    def key(self) -> str:
        """A hash of everything that decides the layer's content."""
        files = sorted(self.files.items())
        return digest_json([self.base, self.target, self.download, self.script, files, self.extra_files_key])


@dataclass(frozen=True)
class VolumeMount(Mount):
    """A mount of a container engine's named volume that holds a layer. `source` is the volume's name."""

    title: str = ""
    check: str = ""


@cache
def python_layer() -> LayerSpec:
    """Return the recipe for the layer that holds fairtrial's own Python, with pytest and the relay."""
    programs = (GATHER_SCRIPT, Path(__file__).with_name("relay_program.py"))
    inputs, target = LAYER_INPUTS_FOLDER, CONTAINER_PYTHON.path_inside
    return LayerSpec(
        "fairtrial's Python",
        DEFAULT_IMAGE,
        target,
        f"python3 -I {inputs}/{GATHER_SCRIPT.name} {target} {inputs}/site "
        f"&& cp {inputs}/relay_program.py {RELAY_SCRIPT}",
        files={program.name: program.read_text("utf-8") for program in programs},
        write_extra_files=lambda folder: copy_supplied_packages(folder / "site"),
        extra_files_key=digest_json(describe_supplied_packages()),
    )


@dataclass(frozen=True)
class LayerBuilder:
    """Runs a layer's install scripts in containers, and keeps the result in a volume."""

    images: ImageStore
    scratch: Path

    def build_volume(self, layer: LayerSpec, environ: Mapping[str, str]) -> VolumeMount:
        """Build a layer if the engine lacks it, and return the mount of the volume that holds it."""
        base = self.images.find_or_pull(layer.base)
        tag = f"localhost/fairtrial-layer:{digest_json([layer.key, base.id])[:32]}"

        def make() -> None:
            self.images.say(f"Installing {layer.title} for containers")
            if not layer.download:
                self._run_script(layer, base, layer.script, None, tag)
                return
            draft = f"{tag}-draft"
            try:
                self._run_script(layer, base, layer.download, environ, draft)
                self._run_script(layer, self.images.find_or_pull(draft), layer.script, None, tag)
            finally:
                self.images.engine.run_cli("rmi", draft)

        image = self.images.find_or_make(tag, f"The layer of {layer.title}", make)
        volume = VolumeMount(Path(f"fairtrial-{image.id[:32]}"), layer.target, title=layer.title, check=layer.check)
        with self.images.lock(image.id):
            argv = ["/bin/sh", "-c", _FILL_VOLUME_SCRIPT, layer.target]
            env, mounts = {**image.env, "HOME": "/tmp"}, [replace(volume, target="/volume", writable=True)]
            self._run_as_root(layer, image, ProcessSpec(argv, env, "/", mounts, limits.SETUP_SECONDS))
        return volume

    def capture_download_output(self, layer: LayerSpec, environ: Mapping[str, str]) -> str:
        """Run only a layer's download script, keep nothing, and return what it printed."""
        return self._run_script(layer, self.images.find_or_pull(layer.base), layer.download, environ, "")

    def _run_script(
        self, layer: LayerSpec, image: ContainerImage, script: str, environ: Mapping[str, str] | None, keep_as: str
    ) -> str:
        """Run one of a layer's scripts. Given the operator's `environ`, it gets the network and their registries."""
        env = {name: value for name, value in (environ or {}).items() if _REGISTRY_VARIABLES.fullmatch(name)}
        with temporary_subfolder(self.scratch) as inputs:
            for name, text in layer.files.items():
                (inputs / name).write_text(text, "utf-8")
            layer.write_extra_files(inputs)
            if environ and (certificates := Path(environ.get("SSL_CERT_FILE", ""))).is_file():
                (inputs / "certificates.pem").write_bytes(certificates.read_bytes())
                env |= dict.fromkeys(_CERTIFICATE_VARIABLES, f"{LAYER_INPUTS_FOLDER}/certificates.pem")
            for path in (inputs, *inputs.rglob("*")):  # root, with no capabilities, reads only what anyone may
                path.chmod(0o755 if path.is_dir() else 0o644)
            env, mounts = {**image.env, "HOME": "/tmp", **env}, [Mount(inputs, LAYER_INPUTS_FOLDER)]
            spec = ProcessSpec(["/bin/sh", "-ec", script], env, "/", mounts, limits.SETUP_SECONDS)
            return self._run_as_root(layer, image, replace(spec, network=environ is not None), keep_as)

    def _run_as_root(self, layer: LayerSpec, image: ContainerImage, spec: ProcessSpec, keep_as: str = "") -> str:
        engine = self.images.engine
        with temporary_subfolder(self.scratch) as folder:
            options = ["--user=0:0", *engine.network_options(spec.network), *mount_options(spec.mounts, (), folder)]
            try:
                result = run_container(engine, [*options, image.id], (), spec, keep_as)
            except FaultError as error:
                raise BadInput(f"Cannot install {layer.title}: {error.fault.detail}") from None
        if result.exit_code != 0:
            output = re.sub(r"//[^/\s]*@", "//", output_tail(result.stdout, result.stderr, lines=10))  # no passwords
            raise BadInput(f"Cannot install {layer.title} in {layer.base}:\n{output}")
        return result.stdout.decode(errors="replace")


def mount_options(mounts: Sequence[Mount], hidden: Sequence[Path], folder: Path) -> Iterator[str]:
    """Yield the engine's `--mount` options, masking `hidden`. The scratch `folder` must outlast the container."""
    (blank := folder / "blank").mkdir()
    targets = {mount.target for mount in mounts}
    for number, mount in enumerate(sorted(mounts, key=lambda mount: mount.target)):
        if isinstance(mount, VolumeMount):
            yield _format_mount_option("volume", mount.source, mount.target, mount.writable)
            continue
        source = mount.source.resolve()
        # An engine in a virtual machine sees the scratch folder, but not always the place where we are installed.
        if source.is_relative_to(_PACKAGE_ROOT) and source.is_file():
            source = Path(shutil.copy(source, folder / str(number)))
        yield _format_mount_option("bind", source, mount.target, mount.writable)
        for target in find_paths_to_mask(mount, hidden):
            if target not in targets:  # not a tmpfs, which Podman would fill with what it covers
                yield _format_mount_option("bind", blank, target, False)


def _format_mount_option(kind: str, source: Path, target: str, writable: bool) -> str:
    line = io.StringIO()
    fields = [f"type={kind}", f"source={source}", f"target={target}"]
    csv.writer(line).writerow(fields if writable else [*fields, "ro"])
    return "--mount=" + line.getvalue().removesuffix("\r\n")
