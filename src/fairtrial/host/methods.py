"""Installs the programs that methods need, and mounts them into a session.

A method comes from a package, which is frozen as an agent is, or is local: a folder that the operator installed.

A package's program runs on its own Node.js. Scripts that call `node` get the system's, or the package's if the system
has none.

A trial sees a local folder read-only at its own path, with the interpreter of any .venv in it or one level down. The
programs in its bin/, node_modules/.bin/ and .venv are on PATH, and its variable is set. A folder that is not a checkout
is hashed whole for its version.

An exact copy of one of a method's own files, as set-up left them, counts neither as proof nor for a phase's `produces`.
In an arm with no `uptake`, `skills` or `mcp` key, the metric `uptake` is 1 when all of its methods acted. An arm's own
`reply` wins over a method's, and the first method's wins over later ones. The agents `chat` and `mini-swe-agent` cannot
take a reply.
"""

import hashlib
import os
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from fairtrial.agents.base import Agent, AgentCall, AgentCommand
from fairtrial.agents.installation import InstalledPaths
from fairtrial.agents.installed import AgentPackage, InstalledAgent
from fairtrial.config.methods import MethodFile
from fairtrial.core.errors import BadInput
from fairtrial.core.hashing import digest_json
from fairtrial.host.host import Host
from fairtrial.model.experiment import Experiment, Method, MethodPackage
from fairtrial.sandbox.session import SandboxSession
from fairtrial.trees.git import GitFailed, run_git

_VENV_PLACES = (".", ".venv", "*/.venv")
_PROGRAM_FOLDERS = ("bin", "node_modules/.bin")
_INTERPRETER_PARTS = ("bin", "lib", "lib64")
_ALWAYS_MOUNTED = ("/usr", "/bin", "/nix/store")
_SETTINGS_SUFFIXES = (".yaml", ".yml", ".json", ".toml")
_NOT_CONTENT = {".git", "__pycache__"}
_SHORT_HASH_LENGTH = 12


class _MethodAsAgent(Agent):
    """Presents a method's package as an agent, so that it is installed and frozen in the same way."""

    def __init__(self, name: str, package: MethodPackage) -> None:
        self.name = name
        self._package = AgentPackage(package.registry, package.name, package.program, package.pins, package.node)

    def get_package(self, args: Sequence[str]) -> AgentPackage:
        return self._package

    def build_command(self, call: AgentCall) -> AgentCommand:
        raise NotImplementedError


def install_methods(
    experiment: Experiment, earlier: Mapping[str, InstalledAgent], host: Host
) -> dict[str, InstalledAgent]:
    """Install a frozen copy of each method's package, keeping any that `earlier` has frozen."""
    found: dict[str, InstalledAgent | None] = {}
    for method in (method for arm in experiment.arms for method in arm.methods):
        if method.installation and host.sandbox.has_images:
            raise BadInput(
                f"The method {method.name} runs from your own installation, which a container cannot use. "
                'Set sandbox = "bubblewrap".'
            )
        if (package := method.package) and package.key not in found:
            toolkit = _MethodAsAgent(method.name, package)
            found[package.key] = earlier.get(package.key) or host.install(toolkit, (), package.version)
    return {key: installed for key, installed in found.items() if installed}


def mount_method(session: SandboxSession, method: Method, installed: Mapping[str, InstalledAgent], host: Host) -> None:
    """Mount a method's tools, package or local folder into a session, and put its programs on PATH."""
    if method.tools:
        session.path.insert(0, session.mount(host.tree_cache.checkout(method.tools), f"/sandbox/methods/{method.name}"))
    if method.installation:
        _mount_local_method(session, method.installation, _local_method_folder(method.name, method, host.environ))
    if package := method.package:
        _mount_package(session, method.name, package, host.mount_installed(session, installed[package.key]))


def _mount_package(session: SandboxSession, name: str, package: MethodPackage, located: InstalledPaths) -> None:
    programs = session.folder / "toolkits" / name
    programs.mkdir(parents=True)
    (programs / package.program).write_text(f'#!/bin/sh\nexec {shlex.quote(str(located.program))} "$@"\n')
    (programs / package.program).chmod(0o755)
    session.path.insert(0, session.mount(programs, f"/sandbox/toolkits/{name}"))
    # Last, so that where the system has a Node.js, the task's own commands run on the same one in every arm.
    session.path += map(str, located.bin_folders)


def local_method_versions(experiment: Experiment, environ: Mapping[str, str]) -> dict[str, str]:
    """Return the version of each local method's folder, under the key that the registration has for it."""
    methods = {method.name: method for arm in experiment.arms for method in arm.methods if method.installation}
    folders = {name: _local_method_folder(name, method, environ) for name, method in methods.items()}
    return {f"method {name}": _folder_version(folder) for name, folder in folders.items()}


def check_local_method(name: str, file: MethodFile, environ: Mapping[str, str]) -> tuple[bool, str]:
    """Return whether a local method is installed, with its version and folder or else the problem."""
    try:
        folder = _local_method_folder(name, file, environ)
        return True, f"{_folder_version(folder)}, in {folder}"
    except BadInput as error:
        return False, str(error)


def _mount_local_method(session: SandboxSession, variable: str, folder: Path) -> None:
    # At its own path, which a virtual environment has written into its programs.
    session.env[variable] = session.mount(folder, str(folder))
    for environment in _virtual_environments(folder):
        for source, target in _interpreter_mounts(environment, folder):
            session.mount(source, str(target))
    blank_file, blank_folder = session.folder / "blank-file", session.folder / "blank-folder"
    blank_file.touch()
    blank_folder.mkdir(exist_ok=True)
    for path in _private_files(folder):
        session.mount(blank_folder if path.is_dir() else blank_file, str(path))
    programs = [folder / name for name in _PROGRAM_FOLDERS] + [venv / "bin" for venv in _virtual_environments(folder)]
    # After the trial's own Python, so that `python` and `pytest` mean the same in every arm.
    session.path[-1:-1] = [str(path) for path in dict.fromkeys(programs) if path.is_dir()]


def expand_method_folders(args: Sequence[str], methods: Iterable[Method], session: SandboxSession) -> tuple[str, ...]:
    """Return `args` with each local method's ${VARIABLE} replaced by its folder."""
    for variable in (method.installation for method in methods if method.installation):
        args = [word.replace(f"${{{variable}}}", session.env[variable]) for word in args]
    return tuple(args)


def _local_method_folder(name: str, method: Method | MethodFile, environ: Mapping[str, str]) -> Path:
    variable = method.installation or ""
    advice = f"Install {name} as its makers describe at {method.homepage}, and set {variable} to its folder."
    if not (value := environ.get(variable)):
        raise BadInput(f"The method {name} has no package, and {variable} is not set. {advice}")
    folder = Path(os.path.expanduser(value)).resolve()
    if not (folder.is_dir() and any(folder.iterdir())):
        raise BadInput(f"{variable} is {value}, which is not a folder with files in it. {advice}")
    if Path(environ.get("HOME") or "/").resolve().is_relative_to(folder):
        raise BadInput(f"{variable} is {value}, which would show your whole home folder to every trial. {advice}")
    for environment in _virtual_environments(folder):
        if not (environment / "bin/python").exists():
            raise BadInput(f"The Python of {environment} is gone. {advice}")
    return folder


def _virtual_environments(folder: Path) -> list[Path]:
    return [path.parent for place in _VENV_PLACES for path in sorted(folder.glob(f"{place}/pyvenv.cfg"))]


def _interpreter_mounts(environment: Path, folder: Path) -> Iterator[tuple[Path, Path]]:
    """Yield the mounts that let a virtual environment find its interpreter, through each link on the way."""
    step = environment / "bin/python"
    real = step.resolve()
    steps = [real]
    while step.is_symlink():
        step = Path(os.path.normpath(step.parent / step.readlink()))
        steps.append(step)
    for line in (environment / "pyvenv.cfg").read_text(errors="replace").splitlines():
        key, _, home = line.partition("=")
        if key.strip() == "home" and real.is_relative_to(folder):  # the interpreter was copied, but not its library
            real = Path(home.strip(), "python3").resolve()
            steps += [real, Path(home.strip(), "python3")]
    shown = (str(folder), *_ALWAYS_MOUNTED)
    for prefix in {step.parent.parent for step in steps if not any(step.is_relative_to(each) for each in shown)}:
        for part in _INTERPRETER_PARTS:
            if (source := real.parent.parent / part).is_dir():
                yield source, prefix / part


def _private_files(folder: Path) -> set[Path]:
    """Return the operator's own settings and git data in a method's folder, which may hold keys or turn tracing on."""
    found = {*folder.glob(".env"), *folder.glob("*/.env"), *folder.glob(".git")}
    ignored = ("ls-files", "--others", "--ignored", "--exclude-standard", "--directory")
    ignored_names = _git_paths(folder, *ignored) if _head_commit(folder) else []
    for name in ignored_names:
        path = folder / name
        is_settings = path.suffix in _SETTINGS_SUFFIXES or path.name.startswith(".env")
        if name.count("/") < 2 and path.is_file() and is_settings:
            found.add(path)
    return {path for path in found if not path.is_symlink() and not (path / "pyvenv.cfg").exists()}


def _folder_version(folder: Path) -> str:
    """Describe a folder's version: its commit, then hashes of any edits, built programs and installed packages."""
    commit = _head_commit(folder)
    if commit is None:
        return f"content {_hash_files(folder, _content_files(folder))}"
    edited = _git_paths(folder, "diff", "--name-only", "--no-renames", "HEAD")
    edited += _git_paths(folder, "ls-files", "--others", "--exclude-standard")
    built = _git_paths(folder, "ls-files", "--others", "bin")
    packages = sorted(path.name for each in _virtual_environments(folder) for path in each.glob("lib/*/*/*.dist-info"))
    names = {name for name in (*edited, *built) if _NOT_CONTENT.isdisjoint(name.split("/"))}
    parts = [commit[:_SHORT_HASH_LENGTH]]
    if names:
        parts.append(f"changes {_hash_files(folder, names)}")
    if packages:
        parts.append(f"packages {digest_json(packages)[:_SHORT_HASH_LENGTH]}")
    return ", ".join(parts)


def _head_commit(folder: Path) -> str | None:
    """Return the commit of the checkout at `folder`, or None if the folder is not the top of one."""
    try:
        return run_git(folder, "rev-parse", "HEAD", ours=True).decode().strip() if (folder / ".git").exists() else None
    except GitFailed:
        return None


def _git_paths(folder: Path, command: str, *arguments: str) -> list[str]:
    listing = run_git(folder, "--no-optional-locks", command, "-z", *arguments, ours=True)
    return [os.fsdecode(name) for name in listing.split(b"\0") if name]


def _content_files(folder: Path) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        folders[:] = set(folders) - _NOT_CONTENT
        yield from (os.path.relpath(os.path.join(parent, name), folder) for name in files if name != ".env")


def _hash_files(folder: Path, names: Iterable[str]) -> str:
    whole = hashlib.sha256()
    for name in sorted(names):
        path, content = folder / name, b""
        if path.is_symlink():
            content = os.fsencode(path.readlink())
        elif path.is_file():
            try:
                with path.open("rb") as file:
                    content = hashlib.file_digest(file, "sha256").digest()
            except OSError as error:
                raise BadInput(f"{path} cannot be read ({error.strerror}). Fix its permissions.") from None
        whole.update(os.fsencode(name) + b"\0" + content + b"\0")
    return whole.hexdigest()[:_SHORT_HASH_LENGTH]
