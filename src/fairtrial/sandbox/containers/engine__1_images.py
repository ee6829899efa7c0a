"""Finds, pulls and builds images."""

import hashlib
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from fairtrial.core import limits
from fairtrial.core.errors import BadInput
from fairtrial.core.files import ensure_cache_folder
from fairtrial.core.hashing import digest_json
from fairtrial.core.text import output_tail
from fairtrial.sandbox.base import NotBuiltError
from fairtrial.sandbox.containers.engine import ContainerEngine

# For a task that names none: it has git, a compiler and Python. Our own Python is taken from it too.
DEFAULT_IMAGE = "docker.io/library/python:3.12-bookworm"
_DEFAULT_NODE_VERSION = 22


def node_image(oldest: int | None = None) -> str:
    return f"docker.io/library/node:{max(oldest or 0, _DEFAULT_NODE_VERSION)}-bookworm-slim"


@dataclass(frozen=True)
class ContainerImage:
    id: str
    name: str
    env: dict[str, str]
    user: str


@dataclass(frozen=True)
class ImageStore:
    engine: ContainerEngine
    may_build: bool = True
    say: Callable[[str], None] = lambda _: None

    def find(self, name: str) -> ContainerImage | None:
        if (found := self.engine.inspect_image(name)) is None:
            return None
        config = found.get("Config") or {}
        env = dict(entry.partition("=")[::2] for entry in config.get("Env") or ())
        return ContainerImage(
            found["Id"].removeprefix("sha256:"), name, env, (config.get("User") or "").partition(":")[0]
        )

    def find_or_pull(self, name: str) -> ContainerImage:
        if not re.fullmatch(r"\w[\w.:/@-]*", name):
            raise BadInput(f'image = "{name}" is not the name of an image. Give one such as "python:3.12".')

        def pull() -> None:
            self.say(f"Pulling {name}.")
            self._call_or_raise(
                f"pull {name}. Check its name, or pull it yourself", "pull", "--quiet", _qualify_image_name(name)
            )

        return self.find_or_make(name, f"The image {name}", pull)

    def find_or_build(self, context: Path) -> ContainerImage:
        tag = f"localhost/fairtrial-task:{_digest_build_context(context)[:32]}"

        def build() -> None:
            self.say("Building an image from a task's Dockerfile.")
            network = self.engine.network_options(True)
            options = [
                "--force-rm",
                *network,
                *self.engine.ulimit_options,
                "--tag",
                tag,
                "--file",
                str(context / "Dockerfile"),
            ]
            self._call_or_raise("build the task's image. Fix its Dockerfile", "build", *options, str(context))

        return self.find_or_make(tag, "The image of a task's Dockerfile", build)

    def find_or_make(self, name: str, what: str, make: Callable[[], None]) -> ContainerImage:
        if image := self.find(name):
            return image
        if not self.may_build:
            raise NotBuiltError(f"{what} is not on this machine.")
        with self.lock(name):
            if self.find(name) is None:
                make()
        if image := self.find(name):
            return image
        raise BadInput(f"{what} was made, but {self.engine.name} does not list it. Check that it keeps images locally.")

    def lock(self, name: str) -> FileLock:
        (folder := ensure_cache_folder() / "images").mkdir(exist_ok=True)
        return FileLock(folder / f"{digest_json([self.engine.name, name])[:32]}.lock")

    def _call_or_raise(self, what: str, *arguments: str) -> None:
        done = self.engine.call(*arguments, timeout=limits.SETUP_SECONDS)
        if done.returncode:
            said = output_tail(done.stdout, done.stderr, lines=12).splitlines()
            raise BadInput(f"{self.engine.name} could not {what}." + "".join(f"\n    | {line}" for line in said))


def _qualify_image_name(name: str) -> str:
    """Docker reads a short name as Docker Hub's, where Podman would ask or refuse."""
    first, slash, _ = name.partition("/")
    return name if slash and (first == "localhost" or "." in first or ":" in first) else f"docker.io/{name}"


def _digest_build_context(context: Path) -> str:
    entries = {}
    for parent, folders, files in os.walk(context):
        for path in (Path(parent, name) for name in (*folders, *files)):
            if path.is_symlink():
                entry = f"link {os.fsencode(path.readlink()).hex()}"
            elif path.is_dir():
                entry = "folder"
            else:
                with path.open("rb") as file:
                    entry = f"{path.stat().st_mode & 0o100} {hashlib.file_digest(file, 'sha256').hexdigest()}"
            entries[os.fsencode(path.relative_to(context)).hex()] = entry
    return digest_json(sorted(entries.items()))
