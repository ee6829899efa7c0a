"""Agents that are published on npm, and the Node.js that they run on."""

import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from fairtrial.agents.base import AgentPackage
from fairtrial.agents.installation_recipe import (
    CopyRecipe,
    FilesToCopy,
    find_on_path,
    read_script_head,
    run_host_command,
    run_isolated,
)
from fairtrial.core.cache import ensure_cache_folder, load_or_build
from fairtrial.core.errors import BadInput
from fairtrial.core.files import remove_folder

_MIN_NODE_VERSION = 18
_NODE_VERSION_TO_INSTALL = 22


def install_release(
    package: AgentPackage, version: str, draft: Path, environ: Mapping[str, str], say: Callable[[str], None]
) -> None:
    node = find_or_install_node(package.node or _MIN_NODE_VERSION, environ, say)
    env = {**environ, "PATH": f"{node.parent}:{environ.get('PATH', os.defpath)}"}
    npm = find_on_path("npm", environ) or find_on_path("npm", env)
    if npm is None:
        raise BadInput(f"Installing {package.name} needs npm, which is not on PATH. Install it, then try again.")
    (draft / "package.json").write_text("{}")
    flags = ["--ignore-scripts", "--include=optional", "--no-audit", "--no-fund", "--no-update-notifier"]
    folder = draft / "node_modules" / package.name
    try:
        run_host_command(
            [npm, "install", "--prefix", draft, *flags, f"{package.name}@{version}", *package.pins], env, draft
        )
        manifest = _read_package_json(folder)
        # Given anything but a whole version, npm picks the newest release that suits this Node.js, and says nothing.
        if manifest.get("version") != version:
            raise BadInput(f"npm chose {manifest.get('version')} in its place. Give the whole version.")
        # Some put their native program in place with this script.
        if script := manifest.get("scripts", {}).get("postinstall"):
            runtime = FilesToCopy()
            runtime.add_interpreter(".node", node)
            runtime.copy_to(draft)
            run_isolated(["/bin/sh", "-c", script], draft, folder, [draft / ".node/bin"])
            remove_folder(draft / ".node")
        program = (draft / "node_modules/.bin" / package.program).resolve()
        if not program.is_file():
            raise BadInput(f"that release has no program `{package.program}`.")
    except BadInput as error:
        raise BadInput(f"Cannot install {package.name} {version}: {error}") from None
    _make_recipe(FilesToCopy(), program, draft, version, lambda: node).build(draft)


def make_local_copy_recipe(
    package: AgentPackage, program: Path, environ: Mapping[str, str], say: Callable[[str], None]
) -> CopyRecipe | None:
    """None if `program` is not part of an npm package."""
    if (root := _find_package_root(package, program)) is None:
        return None
    packages, links = _collect_dependencies(root)
    base = Path(os.path.commonpath([path.parent for path in (*packages, *links)]))
    while "node_modules" in base.parts:
        base = base.parent
    parts = FilesToCopy()
    for folder in packages:
        parts.add(f"package/{folder.relative_to(base)}", folder)
    for link in links:
        parts.links[f"package/{link.relative_to(base)}"] = os.path.relpath(link.resolve(), link.parent)
    version = _read_package_json(root).get("version")
    return _make_recipe(
        parts,
        program,
        base,
        version,
        lambda: find_or_install_node(package.node or _MIN_NODE_VERSION, environ, say),
        "package",
    )


def read_local_version(package: AgentPackage, program: Path) -> str | None:
    return _read_package_json(root).get("version") if (root := _find_package_root(package, program)) else None


def _find_package_root(package: AgentPackage, program: Path) -> Path | None:
    folders = [folder for folder in program.parents if (folder / "package.json").is_file()]
    return next((folder for folder in folders if _is_package_of_program(folder, package, program)), None)


def _make_recipe(
    parts: FilesToCopy, program: Path, base: Path, version: str | None, node: Callable[[], Path], under: str = "."
) -> CopyRecipe:
    words = [f"{under}/{program.relative_to(base)}"]
    shebang = [word.rpartition("/")[2] for word in read_script_head(program).partition("\n")[0].split()]
    if "node" in shebang:
        executable = node()
        parts.add_interpreter("node", executable)
        words = [f"node/bin/{executable.name}", *shebang[shebang.index("node") + 1 :], *words]
    return CopyRecipe(parts, words, version)


def _read_package_json(folder: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        if isinstance(found := json.loads((folder / "package.json").read_bytes()), dict):
            return found
    return {}


def _is_package_of_program(folder: Path, package: AgentPackage, program: Path) -> bool:
    manifest = _read_package_json(folder)
    programs = manifest.get("bin") or {}
    paths = programs.values() if isinstance(programs, dict) else [programs]
    return manifest.get("name") == package.name or any((folder / path).resolve() == program for path in paths)


def _collect_dependencies(root: Path) -> tuple[set[Path], set[Path]]:
    """The folders of a package and of all that it loads, found as Node.js finds them, and the links on the way."""
    packages, links, pending = {root}, set(), [root]
    while pending:
        folder = pending.pop()
        manifest = _read_package_json(folder)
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


def find_or_install_node(oldest: int, environ: Mapping[str, str], say: Callable[[str], None]) -> Path:
    """The operator's Node.js if it is new enough, else one from conda-forge."""
    have = "there is none on PATH"
    if node := find_on_path("node", environ):
        with suppress(BadInput, ValueError):
            # What is on PATH may be a version manager's shim.
            version, path = run_host_command(
                [node, "-p", "process.versions.node + ' ' + process.execPath"], environ
            ).split(" ", 1)
            if int(version.partition(".")[0]) >= oldest:
                return Path(path.strip()).resolve()
            have = f"the one on PATH is {version}"
    major = max(oldest, _NODE_VERSION_TO_INSTALL)

    def build(folder: Path) -> None:
        conda = next(filter(None, (find_on_path(name, environ) for name in ("micromamba", "mamba", "conda"))), None)
        if conda is None:
            raise BadInput(
                f"This agent needs Node.js {oldest} or later, and {have}. Put a newer one first on PATH, "
                "or install micromamba, with which fairtrial fetches one for itself."
            )
        say(f"Installing Node.js {major} from conda-forge, since {have}")
        channel = ["--override-channels", "-c", "conda-forge"]
        run_host_command([conda, "create", "-y", "-q", "-p", folder, *channel, f"nodejs={major}"], environ)
        (folder / ".whole").touch()

    def is_whole(folder: Path) -> bool:
        return (folder / ".whole").exists() and (folder / "bin/node").exists()

    folder = ensure_cache_folder() / f"node-{major}"
    load_or_build(folder, is_whole, build, in_place=True)  # a conda environment holds its own path
    return folder / "bin/node"
