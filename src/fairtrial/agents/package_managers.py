"""Installs an agent's package from npm or PyPI, or copies a local one, with the Node.js or Python that it runs on.

A release is installed with its dependencies as of that day. Only the npm package's own `postinstall` script runs, in
bubblewrap with no network where that is available. If the operator's Node.js is too old, version 22 comes from
conda-forge, which needs micromamba, mamba or conda. A wrapper around a program in the operator's home cannot be copied,
and nor can an editable Python installation.
"""

import compileall
import json
import os
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from fairtrial.agents.installation_recipe import CopyRecipe, FilesToCopy, find_on_path, run_host_command, run_isolated
from fairtrial.agents.installed import AgentPackage
from fairtrial.core.cache import ensure_cache_folder, load_or_build
from fairtrial.core.errors import BadInput
from fairtrial.core.files import remove_folder
from fairtrial.core.untrusted_json import JsonObject, as_dict

_MIN_NODE_VERSION = 18
_NODE_VERSION_TO_INSTALL = 22
# Its text is hashed into the name of a frozen copy, so any edit to it would orphan registered copies.
STARTER_SCRIPT = Path(__file__).with_name("installation_program.py")
_SKIPPED_STDLIB_FOLDERS = ("site-packages", "dist-packages", "test", "idlelib", "turtledemo")
_DESCRIBE_PYTHON_SCRIPT = """
import json, os, site, sys
print(json.dumps({
    "executable": os.path.realpath(sys._base_executable), "library": os.path.dirname(os.path.realpath(os.__file__)),
    "version": "%d.%d.%d" % sys.version_info[:3], "venv": sys.prefix != sys.base_prefix,
    "sites": ([site.getusersitepackages()] if site.ENABLE_USER_SITE else []) + site.getsitepackages(),
}))
"""

Say = Callable[[str], None]  # prints a line of progress


def make_local_copy_recipe(package: AgentPackage, program: Path, environ: Mapping[str, str], say: Say) -> CopyRecipe:
    """Return the recipe for copying a local `program`: with its npm or Python package, or else as a single file."""
    if recipe := _local_npm_recipe(package, program, environ, say):
        return recipe
    if recipe := _local_pypi_recipe(package, program, environ):
        return recipe
    contents = FilesToCopy()
    contents.add(f"bin/{program.name}", program)
    return CopyRecipe(contents, [f"bin/{program.name}"])


def read_local_version(package: AgentPackage, program: Path, environ: Mapping[str, str]) -> str | None:
    """Return the version in the metadata of the npm or Python package that a local `program` belongs to, if any."""
    root = _find_package_root(package, program)
    if root and (version := _read_package_json(root).get("version")):
        return str(version)
    recipe = _local_pypi_recipe(package, program, environ)
    return recipe.version if recipe else None


def install_from_npm(package: AgentPackage, version: str, draft: Path, environ: Mapping[str, str], say: Say) -> None:
    """Install one release from npm into the folder `draft`, with a launcher and, if it needs one, its own Node.js."""
    node = find_or_install_node(package.node or _MIN_NODE_VERSION, environ, say)
    env = {**environ, "PATH": f"{node.parent}:{environ.get('PATH', os.defpath)}"}
    npm = find_on_path("npm", environ) or find_on_path("npm", env)
    if npm is None:
        raise BadInput(f"Installing {package.name} needs npm, which is not on PATH. Install it, then try again.")
    (draft / "package.json").write_text("{}")
    flags = ["--ignore-scripts", "--include=optional", "--no-audit", "--no-fund", "--no-update-notifier"]
    wanted = [f"{package.name}@{version}", *package.pins]
    folder = draft / "node_modules" / package.name
    try:
        run_host_command([npm, "install", "--prefix", draft, *flags, *wanted], env, draft)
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
    _make_npm_recipe(FilesToCopy(), program, draft, version, lambda: node).build(draft)


def _local_npm_recipe(package: AgentPackage, program: Path, environ: Mapping[str, str], say: Say) -> CopyRecipe | None:
    """Return the recipe for copying the npm package that `program` is part of, or None if there is none."""
    if (root := _find_package_root(package, program)) is None:
        return None
    packages, links = _collect_npm_dependencies(root)
    base = Path(os.path.commonpath([path.parent for path in (*packages, *links)]))
    while "node_modules" in base.parts:
        base = base.parent
    contents = FilesToCopy()
    for folder in packages:
        contents.add(f"package/{folder.relative_to(base)}", folder)
    for link in links:
        contents.links[f"package/{link.relative_to(base)}"] = os.path.relpath(link.resolve(), link.parent)
    version = _read_package_json(root).get("version")
    find_node = partial(find_or_install_node, package.node or _MIN_NODE_VERSION, environ, say)
    return _make_npm_recipe(contents, program, base, version, find_node, under="package")


def _find_package_root(package: AgentPackage, program: Path) -> Path | None:
    """Return the nearest folder above `program` whose package.json names this package or this program."""
    for folder in [folder for folder in program.parents if (folder / "package.json").is_file()]:
        manifest = _read_package_json(folder)
        programs = manifest.get("bin") or {}
        paths = programs.values() if isinstance(programs, dict) else [programs]
        if manifest.get("name") == package.name or any((folder / path).resolve() == program for path in paths):
            return folder
    return None


def _make_npm_recipe(
    contents: FilesToCopy, program: Path, base: Path, version: str | None, node: Callable[[], Path], under: str = "."
) -> CopyRecipe:
    words = [f"{under}/{program.relative_to(base)}"]
    shebang = [word.rpartition("/")[2] for word in _read_script_head(program).partition("\n")[0].split()]
    if "node" in shebang:
        executable = node()
        contents.add_interpreter("node", executable)
        words = [f"node/bin/{executable.name}", *shebang[shebang.index("node") + 1 :], *words]
    return CopyRecipe(contents, words, version)


def _read_package_json(folder: Path) -> JsonObject:
    with suppress(OSError, ValueError):
        return as_dict(json.loads((folder / "package.json").read_bytes()))
    return {}


def _collect_npm_dependencies(root: Path) -> tuple[set[Path], set[Path]]:
    """Return the folders of a package and of all that it loads, as Node.js finds them, and the links on the way."""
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


def find_or_install_node(oldest: int, environ: Mapping[str, str], say: Say) -> Path:
    """Return the operator's Node.js if its major version is at least `oldest`, or else install conda-forge's."""
    problem = "there is none on PATH"
    if node := find_on_path("node", environ):
        with suppress(BadInput, ValueError):
            # What is on PATH may be a version manager's shim.
            printed = run_host_command([node, "-p", "process.versions.node + ' ' + process.execPath"], environ)
            version, path = printed.split(" ", 1)
            if int(version.partition(".")[0]) >= oldest:
                return Path(path.strip()).resolve()
            problem = f"the one on PATH is {version}"
    major = max(oldest, _NODE_VERSION_TO_INSTALL)

    def build(folder: Path) -> None:
        conda = next(filter(None, (find_on_path(name, environ) for name in ("micromamba", "mamba", "conda"))), None)
        if conda is None:
            raise BadInput(
                f"This agent needs Node.js {oldest} or later, and {problem}. Put a newer one first on PATH, "
                "or install micromamba, with which fairtrial fetches one for itself."
            )
        say(f"Installing Node.js {major} from conda-forge, since {problem}")
        channel = ["--override-channels", "-c", "conda-forge"]
        run_host_command([conda, "create", "-y", "-q", "-p", folder, *channel, f"nodejs={major}"], environ)
        (folder / ".whole").touch()

    def is_complete(folder: Path) -> bool:
        return (folder / ".whole").exists() and (folder / "bin/node").exists()

    folder = ensure_cache_folder() / f"node-{major}"
    load_or_build(folder, is_complete, build, in_place=True)  # a conda environment holds its own path
    return folder / "bin/node"


def install_from_pypi(package: AgentPackage, version: str, draft: Path, environ: Mapping[str, str], say: Say) -> None:
    """Install one release from PyPI into the folder `draft`, with a launcher and its own Python."""
    site, problems = draft / "site", []
    wanted = ["--target", str(site), f"{package.name}=={version}", *package.pins]
    # A release may not support the Python that fairtrial runs on.
    fallbacks = [find_on_path(name, environ) for name in ("python3.12", "python3.11")]
    for python in filter(None, [Path(sys.executable), *fallbacks]):
        try:
            if uv := find_on_path("uv", environ):
                command: list[str | Path] = [uv, "pip", "install", "-q", "--link-mode=copy", "--python", python]
                run_host_command([*command, *wanted], environ, draft)
            else:
                run_host_command([python, "-m", "venv", draft / "pip"], environ)
                run_host_command([draft / "pip/bin/python", "-m", "pip", "install", "-q", *wanted], environ, draft)
                remove_folder(draft / "pip")
        except BadInput as error:
            problems.append(error)
            remove_folder(site)
            remove_folder(draft / "pip")
            continue
        if python == Path(sys.executable):  # the copy is read-only in a trial, so Python could not cache byte code
            compileall.compile_dir(site, quiet=2, ddir="site")
        _make_pypi_recipe(FilesToCopy(), package, _describe_python(python, environ), version).build(draft)
        return
    raise BadInput(f"Cannot install {package.name} {version}: {problems[0]}")


def _local_pypi_recipe(package: AgentPackage, program: Path, environ: Mapping[str, str]) -> CopyRecipe | None:
    """Return the recipe for copying the Python package of which `program` is a script, or None if it is not one."""
    # Where the path is long or holds a space, installers write a shell line that starts Python.
    head = _read_script_head(program)
    named = re.match(r"""#!/bin/sh\n'''exec' ["']?(/.*?/python[\d.]*)["' ]|#!(/.*/python[\d.]*)\s""", head)
    if named is None:
        return None
    python = _describe_python(Path(named[1] or named[2]), environ)
    found = {
        canonicalize_name(each.name or ""): each
        for site in reversed(python["sites"])
        for each in metadata.distributions(path=[site])
    }
    main = found.get(canonicalize_name(package.name))
    if main is None:
        return None
    if json.loads(main.read_text("direct_url.json") or "{}").get("dir_info", {}).get("editable"):
        raise BadInput("it is an editable installation, whose code is elsewhere.")
    contents = FilesToCopy()
    if python["venv"]:  # whole, since people add plug-ins to a tool's environment
        contents.add("site", Path(str(main.locate_file(""))))
    else:
        for each in _collect_pypi_dependencies(package.name, found, python["version"]):
            for file in each.files or ():
                if ".." not in file.parts:
                    contents.add(f"site/{file}", Path(str(each.locate_file(file))))
    return _make_pypi_recipe(contents, package, python, main.version)


def _describe_python(python: Path, environ: Mapping[str, str]) -> JsonObject:
    return dict(json.loads(run_host_command([python, "-E", "-c", _DESCRIBE_PYTHON_SCRIPT], environ, Path("/"))))


def _collect_pypi_dependencies(
    name: str, found: Mapping[Any, metadata.Distribution], version: str
) -> list[metadata.Distribution]:
    python = {"python_full_version": version, "python_version": version.rpartition(".")[0]}
    seen: set[tuple[str, str]] = set()
    pending = [(canonicalize_name(name), "")]
    while pending:
        key, extra = pending.pop()
        if key in found and (key, extra) not in seen:
            seen.add((key, extra))
            for need in map(Requirement, found[key].requires or ()):
                if not need.marker or need.marker.evaluate({**python, "extra": extra}):
                    pending += [(canonicalize_name(need.name), each) for each in ("", *need.extras)]
    return [found[key] for key in {key for key, _ in seen}]


def _make_pypi_recipe(contents: FilesToCopy, package: AgentPackage, python: JsonObject, version: str) -> CopyRecipe:
    executable, library = Path(python["executable"]), Path(python["library"])
    contents.add_interpreter("python", executable, sorted(library.glob("lib-dynload/*.so")))
    libraries = "python/lib" if any(name.startswith("python/lib/") for name in contents.files) else None
    contents.add(f"python/{library.parent.name}/{library.name}", library, _SKIPPED_STDLIB_FOLDERS)
    contents.add("start.py", STARTER_SCRIPT)
    launcher = [f"python/bin/{executable.name}", "-I", "./start.py", package.program]
    return CopyRecipe(contents, launcher, version, libraries)


def _read_script_head(program: Path) -> str:
    """Return the first kilobyte of a script, or "" for a binary."""
    with program.open("rb") as file:
        start = file.read(1024)
    return start.decode(errors="replace") if start.startswith(b"#!") else ""
