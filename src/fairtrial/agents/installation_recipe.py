"""Lists and copies the files of an agent's frozen copy, and runs the commands that installing one needs."""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fairtrial.core.errors import BadInput
from fairtrial.core.hashing import digest_json
from fairtrial.core.text import output_tail
from fairtrial.sandbox.base import Sandbox, SandboxUnavailable
from fairtrial.sandbox.kinds.bubblewrap import Bubblewrap
from fairtrial.sandbox.session import SandboxSession

LAUNCHER = "start"
_SYSTEM_LIBRARY_FOLDERS = ("/usr/lib", "/usr/lib64", "/lib", "/lib64", "/nix/store")
_MACH_O_MAGIC_NUMBERS = (b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")  # for one processor, and for several
_MACH_O_HEADER_BYTES = 1 << 17
_RELATIVE_LIBRARY = re.compile(rb"@(?:rpath|loader_path|executable_path)/(?:\.\./lib/)?([\w.+-]+\.dylib)\0")
NO_TELEMETRY_ENV = {"DO_NOT_TRACK": "1", "DISABLE_TELEMETRY": "1", "DISABLE_AUTOUPDATER": "1", "CI": "1"}


class FilesToCopy:
    """The files and symbolic links that make up an agent's frozen copy, by their paths in it."""

    def __init__(self) -> None:
        self.files: dict[str, Path] = {}
        self.links: dict[str, str] = {}

    def add(self, name: str, source: Path, without: Collection[str] = ()) -> None:
        """Add a file, or a folder less its entries `without`, as `name`. No link leads back to the original."""
        if source.is_file():
            self.files[name] = source
        for folder, folders, files in os.walk(source):
            top = folder == str(source)
            folders[:] = [each for each in folders if each != ".git" and not (top and each in without)]
            for entry in (*folders, *files):
                path = Path(folder, entry)
                inside = f"{name}/{path.relative_to(source)}"
                if path.is_file():
                    self.files[inside] = path
                elif path.is_symlink() and path.resolve().is_relative_to(source):
                    self.links[inside] = os.path.relpath(path.resolve(), folder)

    def add_interpreter(self, name: str, executable: Path, others: Sequence[Path] = ()) -> None:
        """Add an interpreter, with the shared libraries that a sandbox would not otherwise see."""
        self.add(f"{name}/bin/{executable.name}", executable)
        for library in _find_macos_libraries([executable, *others], executable.parent.parent / "lib"):
            self.add(f"{name}/lib/{library.name}", library)
        if ldd := shutil.which("ldd", path=os.defpath):
            command = [ldd, str(executable), *map(str, others)]
            listing = subprocess.run(command, env={}, capture_output=True, text=True, check=False).stdout
            for library, path in re.findall(r"^\s*([^\s/]+) => (/.*) \(0x", listing, re.MULTILINE):
                if not any(Path(path).resolve().is_relative_to(folder) for folder in _SYSTEM_LIBRARY_FOLDERS):
                    self.add(f"{name}/lib/{library}", Path(path))

    def _list_without_bytecode(self) -> list[tuple[str, Path]]:
        return sorted(item for item in self.files.items() if "/__pycache__/" not in item[0])

    def hash_metadata(self) -> str:
        """Hash the files' inodes, sizes and times, to notice a change without reading any file."""
        stats = ((name, path.stat()) for name, path in self._list_without_bytecode())
        return digest_json([self.links, [(n, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for n, s in stats]])

    def copy_to(self, folder: Path) -> str:
        """Copy the files and links into `folder`, and return a digest of their content."""
        for name, source in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source, folder / name)
        for name, target in self.links.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).symlink_to(target)
        digests = {}
        for name, _ in self._list_without_bytecode():
            with open(folder / name, "rb") as file:
                digests[name] = hashlib.file_digest(file, "sha256").hexdigest()
        return digest_json([self.links, digests])


def _find_macos_libraries(programs: Sequence[Path], folder: Path) -> set[Path]:
    """Return the libraries in `folder` that macOS programs name relative to themselves, such as Homebrew's libnode."""
    # macOS has no ldd, and otool comes only with the developer tools, so the names are read from each header.
    found: set[Path] = set()
    pending = list(programs)
    while pending:
        with pending.pop().open("rb") as file:
            header = file.read(_MACH_O_HEADER_BYTES)
        if header.startswith(_MACH_O_MAGIC_NUMBERS):
            named = {folder / name.decode() for name in _RELATIVE_LIBRARY.findall(header)}
            new = {path for path in named - found if path.is_file()}
            found |= new
            pending += new
    return found


@dataclass(frozen=True)
class CopyRecipe:
    """How to build an agent's frozen copy: the files to copy, and the command that its launcher script runs."""

    contents: FilesToCopy
    launcher: Sequence[str]  # a command line; a word with a slash is a path in the copy
    version: str | None = None
    library_folder: str | None = None  # a folder in the copy that its interpreter cannot find unaided

    def build(self, folder: Path) -> str:
        """Copy the files into `folder` and write the launcher script. Return a digest of both."""
        content = self.contents.copy_to(folder)
        words = [f'"$here"/{shlex.quote(word)}' if "/" in word else shlex.quote(word) for word in self.launcher]
        lines = ["#!/bin/sh", 'here="${0%/*}"']
        if self.library_folder:
            lines.append(f'export LD_LIBRARY_PATH="$here/{self.library_folder}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"')
        (folder / LAUNCHER).write_text("\n".join([*lines, f'exec {" ".join(words)} "$@"\n']))
        (folder / LAUNCHER).chmod(0o755)
        return digest_json([content, list(self.launcher)])


def find_on_path(program: str, environ: Mapping[str, str]) -> Path | None:
    """Return the absolute path of `program` on the PATH of `environ`, or None."""
    found = shutil.which(program, path=environ.get("PATH", os.defpath))
    return Path(found).absolute() if found else None


def run_host_command(argv: Sequence[str | Path], environ: Mapping[str, str], cwd: Path | None = None) -> str:
    """Run a command outside any sandbox and return its stdout. Raise BadInput if it fails."""
    name = Path(argv[0]).name
    try:
        done = subprocess.run(argv, env=environ, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, timeout=1800)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BadInput(f"{name} did not run: {error}") from None
    if done.returncode:
        raise BadInput(f"{name} failed:\n{output_tail(done.stdout, done.stderr, lines=10)}")
    return done.stdout.decode(errors="replace")


def run_isolated(argv: Sequence[str], draft: Path, cwd: Path | None = None, path: Sequence[Path] = ()) -> str:
    """Run an agent's own code with none of the operator's variables and, given bubblewrap, no files or network."""
    argv = ["/bin/sh", "-c", 'cd "$0" && exec "$@"', str(cwd or draft), *argv]
    env = NO_TELEMETRY_ENV | {"PATH": ":".join([*map(str, path), "/usr/local/bin:/usr/bin:/bin"])}
    with tempfile.TemporaryDirectory() as scratch:
        try:
            sandbox: Sandbox = Bubblewrap(Path(scratch), ())
        except SandboxUnavailable:
            return run_host_command(argv, env | {"HOME": scratch})
        session = SandboxSession(sandbox, Path(scratch, "session"), lambda: False)
        session.mount(draft, str(draft), writable=True)
        result = session.run(argv, timeout=300, env=env)
    if result.exit_code != 0:
        raise BadInput(f"it does not start apart from its installation:\n{output_tail(result.stdout, result.stderr)}")
    return (result.stdout + result.stderr).decode(errors="replace")
