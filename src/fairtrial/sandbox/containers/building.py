"""Makes layers."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fairtrial.core import limits
from fairtrial.core.errors import BadInput
from fairtrial.core.faults import Faulted
from fairtrial.core.hashing import digest_json
from fairtrial.core.scratch import subfolder
from fairtrial.core.text import last_words
from fairtrial.sandbox.base import Launch, Mount
from fairtrial.sandbox.containers import life
from fairtrial.sandbox.containers.images import Image, Images
from fairtrial.sandbox.containers.layers import GIVEN, WHOLE, Layer, Volume
from fairtrial.sandbox.containers.mounts import mount_options

_REGISTRIES = re.compile(r"(https?|no)_proxy|pip_(extra_)?index_url|npm_config_registry", re.IGNORECASE)
_CERTIFICATES = ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "PIP_CERT")
_FILL = f"""
test -e /volume/{WHOLE} && exit
rm -rf /volume/* && cp -PR --preserve=timestamps "$0"/. /volume && sync -f /volume && : >/volume/{WHOLE}
"""


@dataclass(frozen=True)
class Builder:
    images: Images
    scratch: Path

    def volume(self, layer: Layer, environ: Mapping[str, str]) -> Volume:
        base = self.images.named(layer.base)
        tag = f"localhost/fairtrial-layer:{digest_json([layer.key, base.id])[:32]}"

        def make() -> None:
            self.images.say(f"Installing {layer.title} for containers")
            if not layer.download:
                self._step(layer, base, layer.script, None, tag)
                return
            try:
                self._step(layer, base, layer.download, environ, draft := f"{tag}-draft")
                self._step(layer, self.images.named(draft), layer.script, None, tag)
            finally:
                self.images.engine.call("rmi", f"{tag}-draft")

        image = self.images.cached(tag, f"The layer of {layer.title}", make)
        volume = Volume(Path(f"fairtrial-{image.id[:32]}"), layer.target, title=layer.title, check=layer.check)
        with self.images.lock(image.id):
            argv = ["/bin/sh", "-c", _FILL, layer.target]
            self._run(layer, image, argv, {}, [replace(volume, target="/volume", writable=True)])
        return volume

    def ask(self, layer: Layer, environ: Mapping[str, str]) -> str:
        """What the layer's download prints. Nothing is kept."""
        return self._step(layer, self.images.named(layer.base), layer.download, environ, "")

    def _step(self, layer: Layer, image: Image, script: str, environ: Mapping[str, str] | None, keep_as: str) -> str:
        """With the operator's `environ` it has the network, and their way to the registries."""
        env = {name: value for name, value in (environ or {}).items() if _REGISTRIES.fullmatch(name)}
        with subfolder(self.scratch) as given:
            for name, text in layer.files.items():
                (given / name).write_text(text, "utf-8")
            layer.more_files(given)
            if environ and (certificates := Path(environ.get("SSL_CERT_FILE", ""))).is_file():
                (given / "certificates.pem").write_bytes(certificates.read_bytes())
                env |= dict.fromkeys(_CERTIFICATES, f"{GIVEN}/certificates.pem")
            for path in (given, *given.rglob("*")):  # root, with no capabilities, reads only what anyone may
                path.chmod(0o755 if path.is_dir() else 0o644)
            argv = ["/bin/sh", "-ec", script]
            return self._run(layer, image, argv, env, [Mount(given, GIVEN)], environ is not None, keep_as)

    def _run(
        self,
        layer: Layer,
        image: Image,
        argv: Sequence[str],
        env: Mapping[str, str],
        mounts: Sequence[Mount],
        network: bool = False,
        keep_as: str = "",
    ) -> str:
        engine = self.images.engine
        launch = Launch(argv, {**image.env, "HOME": "/tmp", **env}, "/", mounts, limits.SETUP_SECONDS)
        with subfolder(self.scratch) as folder:
            options = ["--user=0:0", *engine.network_options(network), *mount_options(mounts, (), folder), image.id]
            try:
                ending = life.run(engine, options, (), launch, keep_as)
            except Faulted as error:
                raise BadInput(f"Cannot install {layer.title}: {error.fault.detail}") from None
        if ending.exit_code != 0:
            said = re.sub(r"//[^/\s]*@", "//", last_words(ending.stdout, ending.stderr, lines=10))  # no passwords
            raise BadInput(f"Cannot install {layer.title} in {layer.base}:\n{said}")
        return ending.stdout.decode(errors="replace")
