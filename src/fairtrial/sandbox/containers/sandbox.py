"""Makes layers."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fairtrial.core import limits
from fairtrial.core.errors import BadInput
from fairtrial.core.faults import FaultError
from fairtrial.core.hashing import digest_json
from fairtrial.core.scratch import temporary_subfolder
from fairtrial.core.text import output_tail
from fairtrial.sandbox.base import Mount, ProcessSpec
from fairtrial.sandbox.containers import lifecycle as life
from fairtrial.sandbox.containers.engine__1_images import ContainerImage, ImageStore
from fairtrial.sandbox.containers.layers import COMPLETE_MARKER, LAYER_INPUTS_FOLDER, LayerSpec, VolumeMount
from fairtrial.sandbox.containers.layers__1_mounts import mount_options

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
                ending = life.run_container(engine, options, (), launch, keep_as)
            except FaultError as error:
                raise BadInput(f"Cannot install {layer.title}: {error.fault.detail}") from None
        if ending.exit_code != 0:
            said = re.sub(r"//[^/\s]*@", "//", output_tail(ending.stdout, ending.stderr, lines=10))  # no passwords
            raise BadInput(f"Cannot install {layer.title} in {layer.base}:\n{said}")
        return ending.stdout.decode(errors="replace")
