"""The bubblewrap sandbox for Linux, which is the quickest to start."""

import json
import os
import re
import shutil
import signal
import stat
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path
from typing import IO

from fairtrial.core.disk import temporary_subfolder
from fairtrial.core.faults import FaultError, FaultKind
from fairtrial.core.text import output_tail
from fairtrial.sandbox import base, process
from fairtrial.sandbox.base import Mount, ProcessResult, ProcessSpec, Sandbox, SandboxUnavailable, paths_overlap
from fairtrial.sandbox.kinds import SandboxKind
from fairtrial.sandbox.python_env import PYTHON_PREFIX, prepare_python

# The rest of /etc can hold secrets and machine-wide settings for agents.
_ETC_VISIBLE = (
    *("alternatives", "ld.so.*", "ssl/certs", "ssl/openssl.cnf", "ssl/cert.pem", "ca-certificates"),
    *("pki/tls/certs", "pki/ca-trust", "os-release", "debian_version", "mime.types", "protocols", "services"),
    *("terminfo", "fonts", "java*", "maven", "perl", "php", "R"),
)
_ETC_FOR_NETWORK = ("resolv.conf", "hosts", "nsswitch.conf")
_ETC_GENERATED = {
    "passwd": "root:x:0:0::/sandbox/home:/bin/sh\nuser:x:1000:1000::/sandbox/home:/bin/bash\n",
    "group": "root:x:0:\nuser:x:1000:\n",
    "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
    "resolv.conf": "",
}
_ETC_MOUNTED = ("alternatives", "ssl/certs", "pki/tls/certs", "pki/ca-trust")  # too large to copy

_SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")
_PYTHON_PARTS = ("bin", "lib", "lib64", "include", "ssl", "share/terminfo")
_INTERPRETER_TARGET = "/sandbox/interpreter"

_NAMESPACE_OPTIONS = ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL")
_ORDINARY_USER_OPTIONS = ("--unshare-user", "--uid", "1000", "--gid", "1000")
# With a shell as process 1, bubblewrap exits only after the kernel has ended every other process.
_INIT_SCRIPT = '"$@"; exit $?'
# Shells differ on the option. It fails, harmlessly, where the user's own limit is lower.
_CAP_PROCESSES_SCRIPT = "{{ ulimit -u {0} || ulimit -p {0}; }} 2>/dev/null; "

_INSTALL_HINT = "Install it: sudo apt-get install bubblewrap (Linux only)."
_APPARMOR_HINT = (
    "On Ubuntu 24.04 and later, AppArmor blocks it. Allow it with:\n"
    "  sudo apt-get install apparmor-profiles\n"
    "  sudo install -m 644 /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/\n"
    "  sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict\n"
    "or with: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0\n"
    "Inside a container, the container must allow user namespaces."
)


class Bubblewrap(Sandbox):
    """Runs each command in new Linux namespaces, with a file system that holds only what is mounted."""

    name = "bubblewrap"

    def __init__(self, scratch: Path, hidden: Sequence[Path]) -> None:
        """Check that bubblewrap works. The `hidden` folders stay unreadable even inside something mounted."""
        program = shutil.which("bwrap")
        if program is None:
            raise SandboxUnavailable(f"bubblewrap (bwrap) is not installed. {_INSTALL_HINT}")
        self._program, self._scratch = program, scratch
        self._hidden = sorted({path.resolve() for path in hidden})
        self._in_system = any(PYTHON_PREFIX.is_relative_to(folder) for folder in _SYSTEM_FOLDERS)
        self.python = prepare_python(str(PYTHON_PREFIX) if self._in_system else _INTERPRETER_TARGET, "/sandbox/python")
        self._etc = _EtcFolder(Path(tempfile.mkdtemp(prefix="etc", dir=scratch)))
        self._common = list(self._common_arguments())
        self._user_options: Sequence[str] = _ORDINARY_USER_OPTIONS
        self._check_that_it_starts()
        self.version = subprocess.check_output([program, "--version"], text=True).split()[-1]

    @cached_property
    def has_overlays(self) -> bool:
        """Whether overlays work, found by trying: they need bubblewrap 0.10, Linux 5.11 and a suitable file system."""
        with temporary_subfolder(self._scratch) as folder:
            for path in ("upper", "lower/folder", "lower/gone"):
                (folder / path).mkdir(parents=True)
            mount = Mount(folder / "upper", "/sandbox/work", writable=True, lower_layers=(folder / "lower",))
            script = "test ! -e gone && rmdir folder && mkdir folder"
            with suppress(FaultError, OSError):
                os.mknod(folder / "upper/gone", stat.S_IFCHR)
                if self.run(ProcessSpec(["/bin/sh", "-c", script], {}, mount.target, [mount], 60)).exit_code == 0:
                    return os.getxattr(folder / "upper/folder", "user.overlay.opaque") == b"y"
            return False

    def run(self, spec: ProcessSpec) -> ProcessResult:
        with _open_nameless_file() as arguments, _open_nameless_file() as status:
            # In a file, the environment is not in the host's process list, and cannot act on bwrap itself.
            words = list(self._arguments(spec))
            if "\0" in "".join(words):  # it would end the word, and the rest would be options
                raise FaultError(FaultKind.SANDBOX, "a path or a variable holds a NUL character")
            arguments.write(os.fsencode("\0".join(words) + "\0"))
            arguments.seek(0)
            descriptors = (arguments.fileno(), status.fileno())
            argv = [self._program, "--args", str(descriptors[0]), "--json-status-fd", str(descriptors[1])]
            child = process.start_process([*argv, *self._init_command(spec), *spec.argv], spec, {}, descriptors)
            in_memory = [target for option, target in pairwise(words) if option in ("--dev", "--tmpfs")]
            stats = process.stats_for_namespace(lambda: _read_status(status).get("child-pid"), in_memory)
            result = process.wait_for_process(child, spec, lambda: _kill_sandbox(child, status), stats)
            if result.exit_code is not None and "exit-code" not in _read_status(status):
                raise FaultError(FaultKind.SANDBOX, output_tail(result.stderr) or "bubblewrap was killed")
            return result

    def _init_command(self, spec: ProcessSpec) -> list[str]:
        """Return process 1's command. It caps processes, except root's, above the limit that the watchdog enforces."""
        most = spec.resources.max_processes
        script = _INIT_SCRIPT
        if self._user_options and _is_process_limit_per_namespace():
            script = _CAP_PROCESSES_SCRIPT.format(most + max(most // 4, 64)) + script
        return ["/bin/sh", "-c", script, "sh"]

    def _check_that_it_starts(self) -> None:
        # Where user namespaces are off, root and a setuid bwrap still work, under their own user ID.
        for self._user_options in (_ORDINARY_USER_OPTIONS, ()):
            try:
                result = self.run(ProcessSpec([self.python.executable, "-I", "-S", "-c", ""], {}, "/", (), 60))
            except FaultError as error:
                problem = f"bubblewrap cannot start here ({error.fault.detail}).\n{_APPARMOR_HINT}"
                continue
            if result.exit_code == 0:
                return
            problem = (
                f"The Python at {PYTHON_PREFIX} does not start inside bubblewrap ({output_tail(result.stderr)}). "
                "Install fairtrial with the system's Python, or with one from uv."
            )
        raise SandboxUnavailable(problem)

    def _arguments(self, spec: ProcessSpec) -> Iterator[str]:
        yield from (*_NAMESPACE_OPTIONS, *self._user_options, "--as-pid-1", "--hostname", "sandbox", *self._common)
        if spec.network:
            yield "--share-net"
        yield from self._etc.arguments(spec.network, [mount.target for mount in spec.mounts])
        for mount in sorted(spec.mounts, key=lambda mount: mount.target):
            yield from self._mount_arguments(mount)
        # The interpreter may look for its own libraries at the path where it was built.
        if not self._in_system and not any(paths_overlap(str(PYTHON_PREFIX), mount.target) for mount in spec.mounts):
            yield from ("--symlink", _INTERPRETER_TARGET, str(PYTHON_PREFIX))
        yield from ("--remount-ro", "/", "--chdir", spec.cwd)
        for name, value in spec.env.items():
            yield from ("--setenv", name, value)

    def _common_arguments(self) -> Iterator[str]:
        for folder in map(Path, _SYSTEM_FOLDERS):
            if folder.is_symlink():
                yield from ("--symlink", os.readlink(folder), str(folder))
            elif folder.is_dir():
                yield from self._mount_arguments(Mount(folder, str(folder)))
        yield from ("--proc", "/proc", "--dev", "/dev")
        if not self._in_system:
            for mount in _list_interpreter_mounts(PYTHON_PREFIX):
                yield from self._mount_arguments(mount)
        yield from self._mount_arguments(Mount(self.python.folder, self.python.path_inside))

    def _mount_arguments(self, mount: Mount) -> Iterator[str]:
        if mount.lower_layers:
            work = mount.source.with_name(f"{mount.source.name}.overlay")
            work.mkdir(exist_ok=True)
            for layer in reversed(mount.lower_layers):
                yield from ("--overlay-src", str(layer))
            yield from ("--overlay", str(mount.source), str(work), mount.target)
            return
        yield from ("--bind" if mount.writable else "--ro-bind", str(mount.source), mount.target)
        for target in base.find_paths_to_mask(mount, self._hidden):
            yield from ("--tmpfs", target)


class _EtcFolder:
    """The reduced /etc that a bubblewrap sandbox sees. It is one folder of copies, since mounts are slow."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._copied, self._mounted = folder, list(_ETC_GENERATED), list[str]()
        folder.chmod(0o755)
        for name, content in _ETC_GENERATED.items():
            (folder / name).write_text(content)
        for path in (path for pattern in _ETC_VISIBLE for path in sorted(Path("/etc").glob(pattern))):
            name = str(path.relative_to("/etc"))
            if name not in _ETC_MOUNTED and _try_copy(path, folder / name):
                self._copied.append(name)
            elif path.exists():
                self._mounted.append(str(path))
                # Nothing can be made in a read-only folder, so each mount needs its place there beforehand.
                if path.is_dir():
                    (folder / name).mkdir(parents=True, exist_ok=True)
                else:
                    (folder / name).touch()

    def arguments(self, network: bool, targets: Sequence[str]) -> Iterator[str]:
        """Yield bubblewrap's options for /etc, with room for any of the later mounts at `targets` that are in it."""
        if any(paths_overlap(target, "/etc") for target in targets):
            for name in self._copied:
                if f"/etc/{name}" not in targets:
                    yield from ("--ro-bind", str(self._folder / name), f"/etc/{name}")
        else:
            yield from ("--ro-bind", str(self._folder), "/etc")
        for path in (*self._mounted, *(f"/etc/{name}" for name in _ETC_FOR_NETWORK if network)):
            yield from ("--ro-bind-try", path, path)


def _try_copy(source: Path, copy: Path) -> bool:
    copy.parent.mkdir(parents=True, exist_ok=True)
    try:
        if source.is_dir():
            shutil.copytree(source, copy, symlinks=True)
        else:
            shutil.copyfile(source, copy)
    except OSError:
        return False
    return True


def _list_interpreter_mounts(prefix: Path) -> list[Mount]:
    """Return the mounts that show the Python at `prefix`, and nothing else that is there, such as conda's settings."""
    with suppress(OSError):
        found = [*(path for path in prefix.iterdir() if path.name != "share"), *prefix.glob("share/*")]
        own = {prefix / part for part in (*_PYTHON_PARTS, "share/man")}
        if own.issuperset(found) and all(path.resolve() == path for path in found):
            return [Mount(prefix, _INTERPRETER_TARGET)]  # one mount is quicker than several
    return [Mount(prefix / part, f"{_INTERPRETER_TARGET}/{part}") for part in _PYTHON_PARTS if (prefix / part).is_dir()]


def _open_nameless_file() -> IO[bytes]:
    """Open a new temporary file, in memory where that can be done."""
    try:
        return open(os.memfd_create("fairtrial"), "r+b")
    except (AttributeError, OSError):
        return tempfile.TemporaryFile()


@cache
def _is_process_limit_per_namespace() -> bool:
    """Return whether this is Linux 5.14 or later. Before it, a process cap counts other trials' processes too."""
    return [int(number) for number in re.findall(r"\d+", os.uname().release)[:2]] >= [5, 14]


def _read_status(file: IO[bytes]) -> dict[str, int]:
    found = {}
    for line in os.pread(file.fileno(), 1 << 16, 0).splitlines():
        with suppress(ValueError):
            found.update(json.loads(line))
    return found


def _kill_sandbox(child: subprocess.Popen[bytes], status: IO[bytes]) -> None:
    """Kill the sandbox's process 1, which takes all the others with it."""
    while child.poll() is None:
        found = _read_status(status)
        if "child-pid" in found and "exit-code" not in found:
            with suppress(ProcessLookupError):
                os.kill(found["child-pid"], signal.SIGKILL)
            return
        with suppress(subprocess.TimeoutExpired):
            child.wait(0.01)


SANDBOX = SandboxKind(Bubblewrap.name, Bubblewrap, rank=10)
