"""Frozen copies of agents. Each is one folder of the cache, with its own Node.js or Python, and is never changed."""

import json
import os
import re
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from fairtrial.agents import installation_linux as linux
from fairtrial.agents import installation_npm as npm
from fairtrial.agents import installation_pypi as pypi
from fairtrial.agents.base import Agent, Package
from fairtrial.agents.installation_parts import LAUNCHER, QUIET, Parts, Recipe, offline, tool, which
from fairtrial.core.cache import load_or_build, lock_cache_entry
from fairtrial.core.errors import BadInput
from fairtrial.core.files import cache_folder, replace_file
from fairtrial.core.hashing import digest_json
from fairtrial.core.values import Value
from fairtrial.sandbox.base import Mount, Sandbox
from fairtrial.sandbox.containers.sandbox import Container
from fairtrial.sandbox.room import Room

_VERSION = r"\d+(?:\.\d+)+(?:[-+.]?[0-9A-Za-z]+)*"
_PROGRAMS = ("node/bin", "node_modules/.bin")

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", 'Field name "copy"')  # it shadows a method that pydantic has deprecated

    class Installed(Value):
        agent: str
        version: str
        package: str
        copy: str = Field(pattern=r"^\w[\w.+-]*$")  # type: ignore[assignment]  # its name in the cache
        source: Package | None = None  # enough to install it again


@dataclass(frozen=True)
class Located:
    program: Path
    folders: tuple[Path, ...]  # to mount read-only at their own paths
    path: tuple[Path, ...]  # to add to PATH, for a method
    volume: Mount | None = None  # in a container, this takes the place of the folders

    def show(self, room: Room) -> None:
        for folder in self.folders:
            room.mount(folder, str(folder))
        if self.volume:
            room.show(self.volume)


def install(
    agent: Agent, args: Sequence[str], version: str | None, environ: Mapping[str, str], say: Callable[[str], None]
) -> Installed | None:
    """Exactly `version` from the agent's registry, or else a copy of the operator's own installation."""
    package = agent.package(args)
    if package is None:
        return None
    if version is None:
        return _copy_own(agent.name, package, environ, say)
    return _fetch(agent.name, package, version, environ, say)


def locate(installed: Installed, environ: Mapping[str, str], say: Callable[[str], None]) -> Located:
    """The frozen copy. If the cache lost it, that same version is installed again: never another."""
    folder = _store() / installed.copy
    if not (folder / LAUNCHER).is_file():
        folder = _store() / _recover(installed, environ, say).copy
    return Located(folder / LAUNCHER, (folder,), tuple(folder / name for name in _PROGRAMS if (folder / name).is_dir()))


def install_in(
    sandbox: Sandbox,
    agent: Agent,
    args: Sequence[str],
    version: str | None,
    environ: Mapping[str, str],
    say: Callable[[str], None],
) -> Installed | None:
    """A container cannot run the operator's copy: it gets the published release of that version, or the current one."""
    package = agent.package(args)
    if package is None or not isinstance(sandbox, Container):
        return install(agent, args, version, environ, say)
    version = version or _own_version(package, environ) or linux.current_version(package, sandbox, environ, say)
    _check_version(package, version)
    name = _published_name(package, version)
    installed = Installed(agent=agent.name, version=version, package=package.name, copy=name, source=package)
    locate_in(sandbox, installed, environ, say)
    return installed


def locate_in(
    sandbox: Sandbox, installed: Installed, environ: Mapping[str, str], say: Callable[[str], None]
) -> Located:
    if not isinstance(sandbox, Container):
        return locate(installed, environ, say)
    if (package := installed.source) is None:
        raise BadInput(f"The registered copy of {installed.agent} cannot run in a container. Use bubblewrap.")
    _check_version(package, installed.version)
    if installed.copy != (name := _published_name(package, installed.version)):
        say(f"In a container, the published release of {installed.agent} {installed.version} takes the copy's place.")
    volume = sandbox.volume(linux.layer_of(package, installed.version, name), environ, say)
    programs = tuple(Path(volume.target, name) for name in _PROGRAMS if package.registry == "npm")
    return Located(Path(volume.target, LAUNCHER), (), programs, volume)


def other_version(installed: Installed, environ: Mapping[str, str]) -> str | None:
    """This machine's own version, if that differs from a frozen copy of somebody's own that the cache lacks."""
    package = installed.source
    if package is None or installed.copy == _published_name(package, installed.version):
        return None
    own = None if (_store() / installed.copy / LAUNCHER).is_file() else _own_version(package, environ)
    return own if own != installed.version else None


def _own_version(package: Package, environ: Mapping[str, str]) -> str | None:
    if (found := which(package.program, environ)) is None:
        return None
    with suppress(OSError, BadInput), tempfile.TemporaryDirectory() as home:
        program = found.resolve()
        if version := npm.own_version(package, program) or getattr(pypi.own(package, program, environ), "version", ""):
            return version
        env = QUIET | {"HOME": home, "PATH": environ.get("PATH", os.defpath)}
        if printed := re.search(_VERSION, tool([found, "--version"], env, Path(home))):
            return printed[0]
    raise BadInput(
        f"{found} does not tell its version, which containers need in order to install it. Set agent_version."
    )


def _check_version(package: Package, version: str) -> None:
    if not re.fullmatch(_VERSION, version):
        raise BadInput(f'agent_version must name one release of {package.name}, such as "1.2.3", not "{version}".')


def _store() -> Path:
    folder = cache_folder() / "agents"
    folder.mkdir(exist_ok=True)
    return folder


def _name(package: Package, version: str, key: str) -> str:
    return f"{package.program}-{version}-{key[:16]}"


def _is_whole(folder: Path) -> bool:
    return (folder / LAUNCHER).is_file()


def _recover(installed: Installed, environ: Mapping[str, str], say: Callable[[str], None]) -> Installed:
    package = installed.source
    lost = f"The cache has lost the registered copy of {installed.agent} {installed.version}"
    if package is None:
        raise BadInput(f"{lost}. Restore the cache, or amend the registration.")
    if installed.copy != _published_name(package, installed.version):
        try:
            own = _copy_own(installed.agent, package, environ, say)
        except BadInput:
            own = None
        if own and own.copy == installed.copy:
            return own
        say(f"{lost}, so the published release of that version takes its place.")
    try:
        return _fetch(installed.agent, package, installed.version, environ, say)
    except BadInput as error:
        raise BadInput(f"{lost}, and no other version may stand in for it.\n{error}") from None


def _published_name(package: Package, version: str) -> str:
    return _name(package, version, digest_json([package.registry, package.name, version, package.pins]))


def _fetch(
    agent: str, package: Package, version: str, environ: Mapping[str, str], say: Callable[[str], None]
) -> Installed:
    _check_version(package, version)
    folder = _store() / _published_name(package, version)

    def build(draft: Path) -> None:
        say(f"Installing {package.name} {version}")
        fetch = npm.fetch if package.registry == "npm" else pypi.fetch
        fetch(package, version, draft, environ, say)

    load_or_build(folder, _is_whole, build)
    return Installed(agent=agent, version=version, package=package.name, copy=folder.name, source=package)


def _copy_own(agent: str, package: Package, environ: Mapping[str, str], say: Callable[[str], None]) -> Installed:
    found = which(package.program, environ)
    if found is None:
        raise BadInput(
            f"The agent {agent} needs the program `{package.program}`, which is not on PATH. "
            f"Install {package.name}, or set agent_version to have fairtrial install that release."
        )
    program = found.resolve()
    try:
        recipe = npm.own(package, program, environ, say) or pypi.own(package, program, environ) or _single(program)
        stamp = recipe.parts.stamp()
        note = _store() / f".seen-{digest_json([stamp, recipe.launcher])[:32]}"
        with lock_cache_entry(note):
            version, name = json.loads(note.read_bytes()) if note.exists() else (None, None)
            if name is None or not _is_whole(_store() / name):
                say(f"Keeping a copy of {found}")
                version, name = _keep(package, recipe, stamp)
                replace_file(note, json.dumps([version, name]).encode())
    except (OSError, BadInput) as error:
        raise BadInput(
            f"Cannot keep a working copy of {found}: {error}\n"
            f"Set agent_version to have fairtrial install {package.name} itself."
        ) from None
    return Installed(agent=agent, version=version, package=package.name, copy=name, source=package)


def _single(program: Path) -> Recipe:
    parts = Parts()
    parts.add(f"bin/{program.name}", program)
    return Recipe(parts, [f"bin/{program.name}"])


def _keep(package: Package, recipe: Recipe, stamp: str) -> tuple[str, str]:
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=_store()) as scratch:
        draft = Path(scratch, "copy")
        content = recipe.build(draft)
        if recipe.parts.stamp() != stamp:
            raise BadInput("it changed while it was being copied. Try again.")
        version = recipe.version
        if version is None:
            printed = re.search(_VERSION, offline([str(draft / LAUNCHER), "--version"], draft))
            version = printed[0] if printed else None
        if version is None or not re.fullmatch(_VERSION, version):
            raise BadInput("it does not tell its version.")
        folder = _store() / _name(package, version, content)
        load_or_build(folder, _is_whole, draft.rename, in_place=True)
    return version, folder.name
