"""Calls the Docker or Podman command line, and finds, pulls and builds images with it.

A command runs as the image's USER under rootless Podman, and where the engine runs in a virtual machine. Elsewhere it
runs under the operator's user ID, as it does with Docker Desktop on WSL 2 (https://github.com/moby/moby/issues/41490).
Either way, the files that it writes belong to the operator.

In a virtual machine and under rootless Docker, `network = "open"` gives the engine's default network, which does not
include the operator's loopback. Podman's `crun` refuses a host with both kinds of cgroups, which therefore needs
`runc`.
"""

import hashlib
import io
import json
import os
import re
import resource
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairtrial.core import limits
from fairtrial.core.cache import ensure_cache_folder, lock_cache_entry
from fairtrial.core.errors import BadInput
from fairtrial.core.files import write_atomically
from fairtrial.core.hashing import digest_json
from fairtrial.core.text import output_tail
from fairtrial.sandbox.base import NotBuiltError, SandboxUnavailable

# Podman asks for more than some hosts allow, and lowers its own count of processes to the kernel's.
_ULIMIT_CEILINGS = (("nofile", resource.RLIMIT_NOFILE, 1 << 20), ("nproc", resource.RLIMIT_NPROC, 1 << 15))
_EMPTY_IMAGE = "localhost/fairtrial-empty:1"
_NOT_FOUND_EXIT_CODE = 127
_INSTALL_HINTS = {
    "podman": "Install it: sudo apt-get install podman, or on macOS brew install podman && podman machine init --now",
    "docker": "Install Docker Engine or Docker Desktop.",
}
_START_HINTS = {
    "podman": "On macOS, run: podman machine start",
    "docker": "Start Docker, and check that you may use it.",
}
_CONFINEMENT_OPTIONS = (
    *("--cap-drop=ALL", "--security-opt=no-new-privileges"),
    # SELinux would otherwise need the operator's files relabelled, and a log would keep output unscrubbed.
    *("--security-opt=label=disable", "--log-driver=none"),
    *("--pull=never", "--no-healthcheck", "--hostname=sandbox", "--workdir=/"),
)

# For a task that names none: it has git, a compiler and Python. Our own Python is taken from it too.
DEFAULT_IMAGE = "docker.io/library/python:3.12-bookworm"
_DEFAULT_NODE_VERSION = 22


class ContainerEngine:
    """Docker's or Podman's command line, with the options that it needs to start containers on this machine."""

    def __init__(self, name: str) -> None:
        program = shutil.which(name)
        if program is None:
            raise SandboxUnavailable(f"{name} is not installed. {_INSTALL_HINTS[name]}")
        self.name, self.command = name, [program]
        self.ulimit_options: list[str] = []
        asked = self.run_cli("info", "--format", "{{json .}}")
        try:
            self._parse_info(json.loads(asked.stdout))
        except (ValueError, KeyError, TypeError):
            output = output_tail(asked.stderr)
            raise SandboxUnavailable(f"{name} does not answer ({output}). {_START_HINTS[name]}") from None
        self._find_working_options()

    def run_cli(self, *arguments: str, given: bytes = b"", timeout: float = 120) -> subprocess.CompletedProcess[bytes]:
        """Run one engine command. If it cannot start or times out, return exit code 125 and do not raise."""
        argv = [*self.command, *arguments]
        try:
            return subprocess.run(argv, input=given, capture_output=True, timeout=timeout, check=False)
        except (OSError, subprocess.TimeoutExpired) as error:
            return subprocess.CompletedProcess(argv, 125, b"", str(error).encode())

    def inspect_image(self, image: str) -> dict[str, Any] | None:
        """Return the engine's description of a local image, or None if it has no such image."""
        asked = self.run_cli("image", "inspect", "--", image)
        return None if asked.returncode else dict(json.loads(asked.stdout)[0])

    def run_options(self, processes: int) -> list[str]:
        """Return the `run` options that confine a container and limit its processes."""
        return [*_CONFINEMENT_OPTIONS, f"--pids-limit={processes}", *self.ulimit_options]

    def network_options(self, is_open: bool) -> list[str]:
        """Return the `run` options that allow or deny the network. In a VM, "host" would let trials meet there."""
        if not is_open:
            return ["--network=none"]
        return ["--network=host"] if self.shares_loopback else []

    def choose_user(self, wanted: tuple[int, int]) -> tuple[tuple[int, int], list[str]]:
        """Return the container's user, `wanted` if possible, and options that make the operator own its files."""
        uid, gid = wanted
        if self.is_podman and self._is_rootless:
            return wanted, [f"--userns=keep-id:uid={uid},gid={gid}"] if uid else []
        if self._maps_owners:  # a shared folder belongs to whoever asks
            return wanted, []
        return (0, 0) if self._is_rootless else (os.getuid(), os.getgid()), []

    def lost_engine_exit_codes(self) -> tuple[int, ...]:
        """Return the exit codes by which `exec` may report that it lost the engine."""
        # Docker's gives 1 for a broken stream, 255 if the engine is gone, and 0 if the stream ends and the process
        # lives.
        return (1, 125) if self.is_podman else (0, 1, 125, 255)

    def removal_command(self, container: str) -> list[str]:
        """Return the command that force-removes a container and its anonymous volumes."""
        no_wait = ["--time=0"] if self.is_podman else []
        return [*self.command, "rm", "--force", "--volumes", *no_wait, container]

    def _parse_info(self, info: dict[str, Any]) -> None:
        self.is_podman = "host" in info  # a `docker` may be Podman under another name
        if self.is_podman:
            self.version, rootless = info["version"]["Version"], info["host"]["security"]["rootless"]
            in_vm, in_wsl = sys.platform != "linux", False
        else:
            if not info["ServerVersion"]:
                raise ValueError
            self.version, rootless = info["ServerVersion"], "name=rootless" in (info["SecurityOptions"] or ())
            in_vm = sys.platform != "linux" or "Docker Desktop" in info["OperatingSystem"]
            in_wsl = "microsoft" in str(info.get("KernelVersion")).lower()
        # WSL 2 keeps a shared folder's owner, as Linux does, and root with no capabilities cannot write there.
        self._is_rootless, self._maps_owners = rootless, in_vm and not in_wsl
        self.shares_loopback = not in_vm and (self.is_podman or not rootless)

    def _find_working_options(self) -> None:
        """Try options until a container starts. To find no program in an empty image shows that all else worked."""
        if self.inspect_image(_EMPTY_IMAGE) is None:
            self.run_cli("import", "-", _EMPTY_IMAGE, given=_empty_archive())
        choice_file, program = ensure_cache_folder() / f"{self.name}-options", self.command[0]
        problems: list[str] = []
        choices = list(self._candidate_options())
        with suppress(OSError):
            last = choice_file.read_text()
            choices.sort(key=lambda choice: repr(choice) != last)
        for choice in choices:
            self.command, self.ulimit_options = [program, *choice[0]], choice[1]
            options = self.run_options(limits.PROCESSES)
            tried = self.run_cli("run", "--rm", "--network=none", *options, _EMPTY_IMAGE, "/absent")
            if tried.returncode == _NOT_FOUND_EXIT_CODE and b"/absent" in tried.stderr:
                if problems:
                    write_atomically(choice_file, repr(choice).encode())
                return
            problems.append(output_tail(tried.stderr))
        output = "; ".join(dict.fromkeys(problems))
        remedy = "If it names cgroups, install runc." if self.is_podman else _START_HINTS["docker"]
        raise SandboxUnavailable(f"{self.name} cannot start a container here ({output}). {remedy}")

    def _candidate_options(self) -> Iterator[tuple[list[str], list[str]]]:
        """Yield the engine's defaults, then options for a host with low limits, no systemd, or mixed cgroups."""
        ulimits = []
        for name, kind, ceiling in _ULIMIT_CEILINGS:
            hard = resource.getrlimit(kind)[1]
            most = ceiling if hard == resource.RLIM_INFINITY else min(hard, ceiling)
            ulimits.append(f"--ulimit={name}={most}:{most}")
        yield [], []
        yield [], ulimits
        if self.is_podman and sys.platform == "linux":
            plain = ["--cgroup-manager=cgroupfs", "--events-backend=none"]
            yield plain, ulimits
            yield [*plain, "--runtime=runc"], ulimits


def _empty_archive() -> bytes:
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("empty"))
    return data.getvalue()


def node_image(oldest: int | None = None) -> str:
    """Return the name of a Node.js image whose major version is at least `oldest`."""
    return f"docker.io/library/node:{max(oldest or 0, _DEFAULT_NODE_VERSION)}-bookworm-slim"


@dataclass(frozen=True)
class ContainerImage:
    """A local container image: its ID and name, and the variables and user that it sets."""

    id: str
    name: str
    env: dict[str, str]
    user: str


@dataclass(frozen=True)
class ImageStore:
    """Finds a container engine's local images, and pulls or builds missing ones if that is allowed."""

    engine: ContainerEngine
    may_build: bool = True
    say: Callable[[str], None] = lambda _: None

    def find(self, name: str) -> ContainerImage | None:
        """Return the local image of this name, or None."""
        if (found := self.engine.inspect_image(name)) is None:
            return None
        config = found.get("Config") or {}
        env = dict(entry.partition("=")[::2] for entry in config.get("Env") or ())
        user = (config.get("User") or "").partition(":")[0]
        return ContainerImage(found["Id"].removeprefix("sha256:"), name, env, user)

    def find_or_pull(self, name: str) -> ContainerImage:
        """Return the image of this name, pulling it if the engine lacks it."""
        if not re.fullmatch(r"\w[\w.:/@-]*", name):
            raise BadInput(f'image = "{name}" is not the name of an image. Give one such as "python:3.12".')

        def pull() -> None:
            self.say(f"Pulling {name}.")
            what = f"pull {name}. Check its name, or pull it yourself"
            self._call_or_raise(what, "pull", "--quiet", _full_image_name(name))

        return self.find_or_make(name, f"The image {name}", pull)

    def find_or_build(self, context: Path) -> ContainerImage:
        """Return the image of the Dockerfile in `context`, building it if the folder's content is new."""
        tag = f"localhost/fairtrial-task:{_digest_build_context(context)[:32]}"

        def build() -> None:
            self.say("Building an image from a task's Dockerfile.")
            options = ["--force-rm", *self.engine.network_options(True), *self.engine.ulimit_options]
            options += ["--tag", tag, "--file", str(context / "Dockerfile")]
            self._call_or_raise("build the task's image. Fix its Dockerfile", "build", *options, str(context))

        return self.find_or_make(tag, "The image of a task's Dockerfile", build)

    def find_or_make(self, name: str, what: str, make: Callable[[], None]) -> ContainerImage:
        """Return a local image, calling `make` under a lock if it is missing. `what` names it in errors."""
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

    def lock(self, name: str) -> AbstractContextManager[object]:
        """Lock one image against other threads and processes, for the length of a `with` block."""
        return lock_cache_entry(ensure_cache_folder() / "images" / digest_json([self.engine.name, name])[:32])

    def _call_or_raise(self, what: str, *arguments: str) -> None:
        done = self.engine.run_cli(*arguments, timeout=limits.SETUP_SECONDS)
        if done.returncode:
            output = output_tail(done.stdout, done.stderr, lines=12).splitlines()
            raise BadInput(f"{self.engine.name} could not {what}." + "".join(f"\n    | {line}" for line in output))


def _full_image_name(name: str) -> str:
    """Add docker.io/ to a short image name. Docker assumes that, where Podman would ask or refuse."""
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
