"""A container engine's command line, and the options with which it starts containers on this machine."""

import io
import json
import os
import resource
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from fairtrial.core.files import ensure_cache_folder, write_atomically
from fairtrial.core.limits import PROCESSES
from fairtrial.core.text import output_tail
from fairtrial.sandbox.base import SandboxUnavailable

_CALL_TIMEOUT_SECONDS = 120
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


class ContainerEngine:
    def __init__(self, name: str) -> None:
        program = shutil.which(name)
        if program is None:
            raise SandboxUnavailable(f"{name} is not installed. {_INSTALL_HINTS[name]}")
        self.name, self.command = name, [program]
        self.ulimit_options: list[str] = []
        asked = self.call("info", "--format", "{{json .}}")
        try:
            self._parse_info(json.loads(asked.stdout))
        except (ValueError, KeyError, TypeError):
            raise SandboxUnavailable(
                f"{name} does not answer ({output_tail(asked.stderr)}). {_START_HINTS[name]}"
            ) from None
        self._find_working_options()

    def call(
        self, *arguments: str, given: bytes = b"", timeout: float = _CALL_TIMEOUT_SECONDS
    ) -> subprocess.CompletedProcess[bytes]:
        argv = [*self.command, *arguments]
        try:
            return subprocess.run(argv, input=given, capture_output=True, timeout=timeout, check=False)
        except (OSError, subprocess.TimeoutExpired) as error:
            return subprocess.CompletedProcess(argv, 125, b"", str(error).encode())

    def inspect_image(self, image: str) -> dict[str, Any] | None:
        asked = self.call("image", "inspect", "--", image)
        return None if asked.returncode else dict(json.loads(asked.stdout)[0])

    def run_options(self, processes: int) -> list[str]:
        return [*_CONFINEMENT_OPTIONS, f"--pids-limit={processes}", *self.ulimit_options]

    def network_options(self, is_open: bool) -> list[str]:
        """In a virtual machine, "host" would be that machine, where trials would meet each other's ports."""
        return ["--network=host"] * self.shares_loopback if is_open else ["--network=none"]

    def choose_user(self, wanted: tuple[int, int]) -> tuple[tuple[int, int], list[str]]:
        """The user to be, `wanted` if possible, and the options that make what that user writes the operator's."""
        uid, gid = wanted
        if self.is_podman and self._is_rootless:
            return wanted, [f"--userns=keep-id:uid={uid},gid={gid}"] * bool(uid)
        if self._maps_owners:  # a shared folder belongs to whoever asks
            return wanted, []
        return (0, 0) if self._is_rootless else (os.getuid(), os.getgid()), []

    def lost_engine_exit_codes(self) -> tuple[int, ...]:
        """Return the exit codes by which `exec` may report that it lost the engine.

        Docker's gives 1 for a broken stream, 255 if the engine is gone, and 0 if the stream ends and the process lives.
        """
        return (1, 125) if self.is_podman else (0, 1, 125, 255)

    def removal_command(self, container: str) -> list[str]:
        return [*self.command, "rm", "--force", "--volumes", *["--time=0"] * self.is_podman, container]

    def _parse_info(self, info: dict[str, Any]) -> None:
        self.is_podman = "host" in info  # a `docker` may be Podman under another name
        if self.is_podman:
            self.version, rootless = info["version"]["Version"], info["host"]["security"]["rootless"]
            in_machine, in_wsl = sys.platform != "linux", False
        else:
            if not info["ServerVersion"]:
                raise ValueError
            self.version, rootless = info["ServerVersion"], "name=rootless" in (info["SecurityOptions"] or ())
            in_machine = sys.platform != "linux" or "Docker Desktop" in info["OperatingSystem"]
            in_wsl = "microsoft" in str(info.get("KernelVersion")).lower()
        # WSL 2 keeps a shared folder's owner, as Linux does, and root with no capabilities cannot write there.
        self._is_rootless, self._maps_owners = rootless, in_machine and not in_wsl
        self.shares_loopback = not in_machine and (self.is_podman or not rootless)

    def _find_working_options(self) -> None:
        """Only a try can tell. An engine that finds no program in an empty image has done everything else."""
        if self.inspect_image(_EMPTY_IMAGE) is None:
            self.call("import", "-", _EMPTY_IMAGE, given=_empty_archive())
        note, program = ensure_cache_folder() / f"{self.name}-options", self.command[0]
        problems: list[str] = []
        choices = list(self._candidate_options())
        with suppress(OSError):
            last = note.read_text()
            choices.sort(key=lambda choice: repr(choice) != last)
        for choice in choices:
            self.command, self.ulimit_options = [program, *choice[0]], choice[1]
            tried = self.call("run", "--rm", "--network=none", *self.run_options(PROCESSES), _EMPTY_IMAGE, "/absent")
            if tried.returncode == _NOT_FOUND_EXIT_CODE and b"/absent" in tried.stderr:
                if problems:
                    write_atomically(note, repr(choice).encode())
                return
            problems.append(output_tail(tried.stderr))
        said = "; ".join(dict.fromkeys(problems))
        remedy = "If it names cgroups, install runc." if self.is_podman else _START_HINTS["docker"]
        raise SandboxUnavailable(f"{self.name} cannot start a container here ({said}). {remedy}")

    def _candidate_options(self) -> Iterator[tuple[list[str], list[str]]]:
        """The engine's defaults, then those for a host with low limits, with no systemd, or with mixed cgroups."""
        limits = []
        for name, kind, ceiling in _ULIMIT_CEILINGS:
            hard = resource.getrlimit(kind)[1]
            most = ceiling if hard == resource.RLIM_INFINITY else min(hard, ceiling)
            limits.append(f"--ulimit={name}={most}:{most}")
        yield [], []
        yield [], limits
        if self.is_podman and sys.platform == "linux":
            plain = ["--cgroup-manager=cgroupfs", "--events-backend=none"]
            yield plain, limits
            yield [*plain, "--runtime=runc"], limits


def _empty_archive() -> bytes:
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("empty"))
    return data.getvalue()
