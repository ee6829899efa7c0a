"""Agents that are published on npm, and the Node.js that they run on."""

import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from fairtrial.agents.base import Package
from fairtrial.agents.installation_parts import Parts, Recipe, first_lines, offline, tool, which
from fairtrial.core.cache import load_or_build
from fairtrial.core.errors import BadInput
from fairtrial.core.files import cache_folder, remove

_OLDEST_NODE = 18
_FETCHED_NODE = 22


def fetch(package: Package, version: str, draft: Path, environ: Mapping[str, str], say: Callable[[str], None]) -> None:
    node = find_node(package.node or _OLDEST_NODE, environ, say)
    env = {**environ, "PATH": f"{node.parent}:{environ.get('PATH', os.defpath)}"}
    npm = which("npm", environ) or which("npm", env)
    if npm is None:
        raise BadInput(f"Installing {package.name} needs npm, which is not on PATH. Install it, then try again.")
    (draft / "package.json").write_text("{}")
    flags = ["--ignore-scripts", "--include=optional", "--no-audit", "--no-fund", "--no-update-notifier"]
    folder = draft / "node_modules" / package.name
    try:
        tool([npm, "install", "--prefix", draft, *flags, f"{package.name}@{version}", *package.pins], env, draft)
        manifest = _manifest(folder)
        # Given anything but a whole version, npm picks the newest release that suits this Node.js, and says nothing.
        if manifest.get("version") != version:
            raise BadInput(f"npm chose {manifest.get('version')} in its place. Give the whole version.")
        # Some put their native program in place with this script.
        if script := manifest.get("scripts", {}).get("postinstall"):
            runtime = Parts()
            runtime.add_runtime(".node", node)
            runtime.copy_to(draft)
            offline(["/bin/sh", "-c", script], draft, folder, [draft / ".node/bin"])
            remove(draft / ".node")
        program = (draft / "node_modules/.bin" / package.program).resolve()
        if not program.is_file():
            raise BadInput(f"that release has no program `{package.program}`.")
    except BadInput as error:
        raise BadInput(f"Cannot install {package.name} {version}: {error}") from None
    _recipe(Parts(), program, draft, version, lambda: node).build(draft)


def own(package: Package, program: Path, environ: Mapping[str, str], say: Callable[[str], None]) -> Recipe | None:
    """None if `program` is not part of an npm package."""
    if (root := _root(package, program)) is None:
        return None
    packages, links = _with_dependencies(root)
    base = Path(os.path.commonpath([path.parent for path in (*packages, *links)]))
    while "node_modules" in base.parts:
        base = base.parent
    parts = Parts()
    for folder in packages:
        parts.add(f"package/{folder.relative_to(base)}", folder)
    for link in links:
        parts.links[f"package/{link.relative_to(base)}"] = os.path.relpath(link.resolve(), link.parent)
    version = _manifest(root).get("version")
    return _recipe(
        parts, program, base, version, lambda: find_node(package.node or _OLDEST_NODE, environ, say), "package"
    )


def own_version(package: Package, program: Path) -> str | None:
    return _manifest(root).get("version") if (root := _root(package, program)) else None


def _root(package: Package, program: Path) -> Path | None:
    folders = [folder for folder in program.parents if (folder / "package.json").is_file()]
    return next((folder for folder in folders if _provides(folder, package, program)), None)


def _recipe(
    parts: Parts, program: Path, base: Path, version: str | None, node: Callable[[], Path], under: str = "."
) -> Recipe:
    words = [f"{under}/{program.relative_to(base)}"]
    shebang = [word.rpartition("/")[2] for word in first_lines(program).partition("\n")[0].split()]
    if "node" in shebang:
        executable = node()
        parts.add_runtime("node", executable)
        words = [f"node/bin/{executable.name}", *shebang[shebang.index("node") + 1 :], *words]
    return Recipe(parts, words, version)


def _manifest(folder: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        if isinstance(found := json.loads((folder / "package.json").read_bytes()), dict):
            return found
    return {}


def _provides(folder: Path, package: Package, program: Path) -> bool:
    manifest = _manifest(folder)
    programs = manifest.get("bin") or {}
    paths = programs.values() if isinstance(programs, dict) else [programs]
    return manifest.get("name") == package.name or any((folder / path).resolve() == program for path in paths)


def _with_dependencies(root: Path) -> tuple[set[Path], set[Path]]:
    """The folders of a package and of all that it loads, found as Node.js finds them, and the links on the way."""
    packages, links, pending = {root}, set(), [root]
    while pending:
        folder = pending.pop()
        manifest = _manifest(folder)
        for kind in ("dependencies", "optionalDependencies", "peerDependencies"):
            for name in manifest.get(kind) or ():
                places = (parent / "node_modules" / name for parent in (folder, *folder.parents))
                if place := next((place for place in places if place.is_dir()), None):
                    if place.is_symlink():
                        links.add(place)
                    if place.resolve() not in packages:
                        packages.add(place.resolve())
                        pending.append(place.resolve())
    return packages, links


def find_node(oldest: int, environ: Mapping[str, str], say: Callable[[str], None]) -> Path:
    """The operator's Node.js if it is new enough, else one from conda-forge."""
    have = "there is none on PATH"
    if node := which("node", environ):
        with suppress(BadInput, ValueError):
            # What is on PATH may be a version manager's shim.
            version, path = tool([node, "-p", "process.versions.node + ' ' + process.execPath"], environ).split(" ", 1)
            if int(version.partition(".")[0]) >= oldest:
                return Path(path.strip()).resolve()
            have = f"the one on PATH is {version}"
    major = max(oldest, _FETCHED_NODE)

    def build(folder: Path) -> None:
        conda = next(filter(None, (which(name, environ) for name in ("micromamba", "mamba", "conda"))), None)
        if conda is None:
            raise BadInput(
                f"This agent needs Node.js {oldest} or later, and {have}. Put a newer one first on PATH, "
                "or install micromamba, with which fairtrial fetches one for itself."
            )
        say(f"Installing Node.js {major} from conda-forge, since {have}")
        channel = ["--override-channels", "-c", "conda-forge"]
        tool([conda, "create", "-y", "-q", "-p", folder, *channel, f"nodejs={major}"], environ)
        (folder / ".whole").touch()

    def is_whole(folder: Path) -> bool:
        return (folder / ".whole").exists() and (folder / "bin/node").exists()

    folder = cache_folder() / f"node-{major}"
    load_or_build(folder, is_whole, build, in_place=True)  # a conda environment holds its own path
    return folder / "bin/node"
