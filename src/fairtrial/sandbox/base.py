"""The `Sandbox` interface that every back end implements, and the values that it takes and returns."""

import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fairtrial.core import limits
from fairtrial.core.errors import BadInput
from fairtrial.sandbox.python_env import SandboxPython

# For each of a task's keys, the flag of a trial that exceeds that limit.
LIMIT_FLAGS = {"memory": "out-of-memory", "disk": "out-of-disk", "processes": "too-many-processes"}


@dataclass(frozen=True)
class Mount:
    """A host file or folder to show at a path inside a sandbox."""

    source: Path
    target: str
    writable: bool = False
    lower_layers: tuple[Path, ...] = ()  # shown through it, nearest first, and never changed. Needs `has_overlays`


@dataclass(frozen=True)
class ResourceLimits:
    """The CPU, memory, disk and process limits of a sandboxed command. None means the default."""

    cpus: float | None = None
    memory: int | None = None  # bytes
    disk: int | None = None  # bytes
    processes: int | None = None  # and threads

    @property
    def max_processes(self) -> int:
        """The limit on processes and threads, or the default if the task sets none."""
        return self.processes or limits.PROCESSES


def format_limit_notice(key: str, what: str) -> bytes:
    """Return the line that says which limit a command passed. It goes last in the output, which messages quote."""
    return f"\nfairtrial: {what}. If the task needs more, raise `{key}` in task.toml.\n".encode()


@dataclass(frozen=True)
class ProcessStats:
    """Measures a running command's threads, memory and open files from outside, through /proc.

    Processes come and go meanwhile, so errors are ignored. The default sees nothing, as for a container's processes.
    """

    processes: Callable[[], Sequence[str]] = tuple  # their folders in /proc
    tmpfs_folders: Callable[[], Sequence[str]] = tuple  # file systems of its own that live in memory

    def has_more_threads_than(self, most: int) -> bool:
        """Return whether the command has more than `most` processes and threads."""
        with suppress(OSError, ValueError, IndexError), open("/proc/loadavg", "rb", buffering=0) as file:
            if int(file.read(200).split()[3].partition(b"/")[2]) <= most:  # those of the whole machine
                return False
        folders = self.processes()
        return len(folders) > most or sum(map(_count_threads, folders)) > most

    def has_more_memory_than(self, most: int) -> bool:
        """Return whether the command holds more than `most` bytes, leaving out the kernel's file cache."""
        folders, in_folders = self.processes(), self.tmpfs_bytes()
        # The first is quick, but counts a shared page once for each process that has it.
        for file, names in (("status", (b"RssAnon:", b"RssShmem:")), ("smaps_rollup", (b"Pss_Anon:", b"Pss_Shmem:"))):
            own, shared = _sum_memory_fields([f"{folder}/{file}" for folder in folders], names)
            if own + max(shared, in_folders) <= most:
                return False
        return True

    def tmpfs_bytes(self) -> int:
        """Return the bytes used in the sandbox's in-memory file systems, such as /dev/shm."""
        total = 0
        for folder in self.tmpfs_folders():
            with suppress(OSError):
                disk = os.statvfs(folder)
                total += (disk.f_blocks - disk.f_bfree) * disk.f_frsize + (disk.f_files - disk.f_ffree) * 1024
        return total

    def deleted_open_files(self) -> Iterator[os.stat_result]:
        """Yield the status of each file that is deleted but still open, as temporary files often are."""
        for folder in self.processes():
            with suppress(OSError):
                for name in os.listdir(f"{folder}/fd"):
                    with suppress(OSError):
                        status = os.stat(f"{folder}/fd/{name}")
                        if stat.S_ISREG(status.st_mode) and not status.st_nlink:
                            yield status


def _count_threads(folder: str) -> int:
    try:
        return os.stat(f"{folder}/task").st_nlink - 2
    except OSError:
        return 0


def _sum_memory_fields(paths: Sequence[str], names: Sequence[bytes]) -> list[int]:
    totals = [0] * len(names)
    for path in paths:
        with suppress(OSError, ValueError), open(path, "rb", buffering=0) as file:
            text = file.read(1 << 14)
            for index, name in enumerate(names):
                totals[index] += int(text.partition(b"\n" + name)[2].partition(b"kB")[0]) * 1024
    return totals


@dataclass(frozen=True)
class ProcessSpec:
    """A command to run in a sandbox, with its environment, mounts, timeout and limits."""

    argv: Sequence[str]
    env: Mapping[str, str]
    cwd: str
    mounts: Sequence[Mount]
    timeout: float
    stdin: Path | None = None
    network: bool = False
    should_stop: Callable[[], bool] = lambda: False
    uncharged_seconds: Callable[[], float] = lambda: 0.0  # seconds so far that do not count against the timeout
    resources: ResourceLimits = ResourceLimits()
    gateway: tuple[int, Path] | None = None  # a port inside, to join to a socket outside. Needs `has_images`
    is_over_limit: Callable[[ProcessStats], bool] = lambda _: False
    poll_seconds: float = 0.05  # the longest wait between calls of the three functions above
    on_output: Callable[[str, bytes], None] | None = None  # given "stdout" or "stderr", and each piece as it comes


@dataclass(frozen=True)
class ProcessResult:
    """How a sandboxed command ended: its exit code, time and output, and any limit that it passed."""

    exit_code: int | None  # None when we ended it
    timed_out: bool
    seconds: float
    stdout: bytes
    stderr: bytes
    truncated: bool
    start_problem: str = ""  # why the task's services did not start
    exceeded: str = ""  # the key in LIMIT_FLAGS of the limit that it passed
    paused: float = 0.0  # seconds for which we were suspended meanwhile, which are not part of `seconds`

    @property
    def stopped(self) -> bool:
        """Whether we killed the command for a reason other than its timeout."""
        return self.exit_code is None and not self.timed_out


def paths_overlap(first: str, second: str) -> bool:
    """Return whether one of two normalised paths is the other, or lies inside it."""
    first, second = first.rstrip("/") + "/", second.rstrip("/") + "/"
    return first.startswith(second) or second.startswith(first)


def find_paths_to_mask(mount: Mount, hidden: Sequence[Path]) -> Iterator[str]:
    """Yield the sandbox paths to cover, so that a read-only mount shows none of the sorted folders `hidden`."""
    if mount.writable:
        return
    source = os.path.realpath(mount.source).rstrip("/") + "/"
    masked: list[Path] = []
    for path in hidden:
        inside = str(path).startswith(source) and str(path) != source and path.is_dir()
        if inside and not any(path.is_relative_to(other) for other in masked):
            masked.append(path)
            yield f"{mount.target}/{path.relative_to(source)}"


class SandboxUnavailable(Exception):
    """Raised when a kind of sandbox cannot start on this machine. The message gives the remedy."""


class NotBuiltError(BadInput):
    """Raised when a task's image or dependencies are missing on this machine, and building is not allowed."""


class Sandbox(ABC):
    """A back end that runs commands apart from the host, such as bubblewrap or a container engine."""

    name: str
    version = ""
    python: SandboxPython
    isolated = True
    has_images = False
    shares_loopback = True  # with the operator's machine, when a command has the network
    image_id = ""  # names the content of the image, where there is one
    path = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin:/usr/local/go/bin"
    shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"

    @property
    def has_overlays(self) -> bool:
        """Whether a mount can have lower layers, which saves copying a large tree."""
        return False

    @property
    def image_python(self) -> str | None:
        """The path of Python in a task's own image, which has that task's packages, or None."""
        return None

    @property
    def image_env(self) -> Mapping[str, str]:
        """The environment variables that the container image sets, if there is one."""
        return {}

    @property
    def search_path(self) -> list[str]:
        """The entries of PATH for commands in this sandbox. The last is the system's."""
        return [f"{self.python.path_inside}/bin", self.path]

    @property
    def image_workdir(self) -> str | None:
        """The working directory that the container image sets, or None."""
        return None

    def with_image(
        self, name: str | None, context: Path | None, may_build: bool, say: Callable[[str], None]
    ) -> "Sandbox":
        """Return this sandbox on the image `name`, or on one built from `context`/Dockerfile. Needs `has_images`."""
        return self

    def check_programs_start(self, mount: Mount) -> None:  # noqa: B027
        """Raise BadInput if the programs in `mount` cannot start on this image."""

    def path_inside(self, mount: Mount) -> str:
        """Return the path at which a sandboxed process sees `mount`."""
        return mount.target

    @abstractmethod
    def run(self, spec: ProcessSpec) -> ProcessResult:
        """Run a command, and return once all its processes are gone. Raise FaultError if the sandbox itself fails."""
