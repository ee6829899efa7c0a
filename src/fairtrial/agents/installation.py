"""Installs agents as frozen copies, and finds them again.

On the host, a copy is one folder of the cache, with its own Node.js or Python, and is never changed. For a container,
it is the published Linux release, installed into a layer whatever the operator's system is.

A container's version is `agent_version`, or else that of the agent on the operator's PATH, or else the registry's
current one. npm agents are installed in node:22-bookworm-slim, or a later Node.js if they need it, and PyPI agents in
python:3.12-bookworm, so the task's image needs neither. A method's package is installed in the same way, but a supplied
method needs bubblewrap.
"""

import json
import os
import re
import shlex
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fairtrial.agents import installation_recipe, package_managers
from fairtrial.agents.base import Agent
from fairtrial.agents.installation_recipe import LAUNCHER, NO_TELEMETRY_ENV, CopyRecipe, find_on_path, run_host_command
from fairtrial.agents.installed import AgentPackage, InstalledAgent
from fairtrial.agents.package_managers import STARTER_SCRIPT, Say
from fairtrial.core.cache import ensure_cache_folder, load_or_build, lock_cache_entry
from fairtrial.core.errors import BadInput
from fairtrial.core.files import write_atomically
from fairtrial.core.hashing import digest_json
from fairtrial.sandbox.base import Mount, Sandbox
from fairtrial.sandbox.containers.engine import DEFAULT_IMAGE, node_image
from fairtrial.sandbox.containers.layers import GATHER_SCRIPT, LAYER_INPUTS_FOLDER, LayerSpec
from fairtrial.sandbox.containers.sandbox import ContainerSandbox
from fairtrial.sandbox.session import SandboxSession

_VERSION_PATTERN = r"\d+(?:\.\d+)+(?:[-+.]?[0-9A-Za-z]+)*"
_BIN_FOLDERS = ("node/bin", "node_modules/.bin")

# These scripts install a package into a container's layer. _define_container_layer sets their variables.
_NPM_DOWNLOAD_SCRIPT = """
mkdir -p "$top/node/bin" && cd "$top" && echo '{}' >package.json
npm install --cache /tmp/downloads --ignore-scripts --include=optional --no-audit --no-fund --no-update-notifier "$@"
rm -rf /tmp/downloads
"""
# As on the host, no script of a dependency runs. The package's own may put its native program in place.
_NPM_INSTALL_SCRIPT = """
cd "$top"
found=$(node -p "require('./node_modules/$name/package.json').version")
test "$found" = "$version" || { echo "npm chose $found in its place. Give the whole version." >&2; exit 1; }
(cd "node_modules/$name" && sh -c "$(node -p "(require('./package.json').scripts || {}).postinstall || ''")")
file=$(readlink -f "node_modules/.bin/$program")
test -f "$file" || { echo "That release has no program $program." >&2; exit 1; }
before=
if head -c 200 "$file" | head -n 1 | grep -aq '^#!.*[/ ]node'; then
    cp "$(node -p process.execPath)" node/bin/node
    before="$top/node/bin/node $(head -n 1 "$file" | tr -d '\\r' | sed 's|^#!.*[/ ]node||')"
fi
printf '#!/bin/sh\\nexec %s "%s" "$@"\\n' "$before" "$file" >"$launcher"
"""
_NPM_CHECK_SCRIPT = f"if test -e node/bin/node; then node/bin/node --version; else ./{LAUNCHER} --version; fi"
_PYPI_DOWNLOAD_SCRIPT = """
python3 -m venv /tmp/pip
/tmp/pip/bin/python -m pip install -q --no-cache-dir --disable-pip-version-check --no-compile --target /tmp/site "$@"
rm -rf /tmp/pip
"""
_PYPI_INSTALL_SCRIPT = f"""
python3 -I {LAYER_INPUTS_FOLDER}/{GATHER_SCRIPT.name} "$top/python" /tmp/site
cp {LAYER_INPUTS_FOLDER}/{STARTER_SCRIPT.name} "$top/start.py"
(cd "$top" && ln -s python/lib/python*/site-packages site)
printf '#!/bin/sh\\nexec "%s" -I "%s" "%s" "$@"\\n' "$top/python/bin/python" "$top/start.py" "$program" >"$launcher"
rm -rf /tmp/site
"""


@dataclass(frozen=True)
class InstalledPaths:
    """Where a frozen copy of an agent is on this machine, and what a sandbox must mount to run it."""

    program: Path
    folders: tuple[Path, ...]  # to mount read-only at their own paths
    bin_folders: tuple[Path, ...]  # to add to PATH, for a method
    volume: Mount | None = None  # in a container, this takes the place of the folders

    def mount_into(self, session: SandboxSession) -> None:
        """Mount the copy's folders or volume in a sandbox session."""
        for folder in self.folders:
            session.mount(folder, str(folder))
        if self.volume:
            session.add_mount(self.volume)


def install_on_host(
    agent: Agent, args: Sequence[str], version: str | None, environ: Mapping[str, str], say: Say
) -> InstalledAgent | None:
    """Freeze exactly `version` of an agent from its registry, or with no version, the operator's own installation."""
    package = agent.get_package(args)
    if package is None:
        return None
    if version is None:
        return _copy_local_installation(agent.name, package, environ, say)
    return _install_published_release(agent.name, package, version, environ, say)


def locate_on_host(installed: InstalledAgent, environ: Mapping[str, str], say: Say) -> InstalledPaths:
    """Return the paths of a frozen copy. If the cache lost it, install that same version again, and never another."""
    folder = _get_agents_cache() / installed.copy
    if not _is_complete_copy(folder):
        folder = _get_agents_cache() / _reinstall_lost_copy(installed, environ, say).copy
    bin_folders = tuple(folder / name for name in _BIN_FOLDERS if (folder / name).is_dir())
    return InstalledPaths(folder / LAUNCHER, (folder,), bin_folders)


def install_for_sandbox(
    sandbox: Sandbox, agent: Agent, args: Sequence[str], version: str | None, environ: Mapping[str, str], say: Say
) -> InstalledAgent | None:
    """Install a frozen copy of an agent that can run in `sandbox`. Return None if the agent needs none."""
    # A container cannot run the operator's copy, so it gets the published release of that version, or else the latest.
    package = agent.get_package(args)
    if package is None or not isinstance(sandbox, ContainerSandbox):
        return install_on_host(agent, args, version, environ, say)
    version = version or _detect_local_version(package, environ)
    version = version or _find_latest_version(package, sandbox, environ, say)
    _require_exact_version(package, version)
    name = _published_copy_name(package, version)
    installed = InstalledAgent(agent=agent.name, version=version, package=package.name, copy=name, source=package)
    locate_for_sandbox(sandbox, installed, environ, say)
    return installed


def locate_for_sandbox(
    sandbox: Sandbox, installed: InstalledAgent, environ: Mapping[str, str], say: Say
) -> InstalledPaths:
    """Return the paths at which a frozen copy runs in `sandbox`, installing it again if it is missing."""
    if not isinstance(sandbox, ContainerSandbox):
        return locate_on_host(installed, environ, say)
    if (package := installed.source) is None:
        raise BadInput(f"The registered copy of {installed.agent} cannot run in a container. Use bubblewrap.")
    _require_exact_version(package, installed.version)
    if installed.copy != (name := _published_copy_name(package, installed.version)):
        say(f"In a container, the published release of {installed.agent} {installed.version} takes the copy's place.")
    volume = sandbox.ensure_volume(_define_container_layer(package, installed.version, name), environ, say)
    bin_folders = tuple(Path(volume.target, name) for name in _BIN_FOLDERS) if package.registry == "npm" else ()
    return InstalledPaths(Path(volume.target, LAUNCHER), (), bin_folders, volume)


def find_conflicting_local_version(installed: InstalledAgent, environ: Mapping[str, str]) -> str | None:
    """Return this machine's version of an agent if it differs from a registered local copy that the cache lacks."""
    package = installed.source
    if package is None or installed.copy == _published_copy_name(package, installed.version):
        return None
    if _is_complete_copy(_get_agents_cache() / installed.copy):
        return None
    local = _detect_local_version(package, environ)
    return local if local != installed.version else None


def _detect_local_version(package: AgentPackage, environ: Mapping[str, str]) -> str | None:
    if (found := find_on_path(package.program, environ)) is None:
        return None
    with suppress(OSError, BadInput), tempfile.TemporaryDirectory() as home:
        if version := package_managers.read_local_version(package, found.resolve(), environ):
            return version
        env = NO_TELEMETRY_ENV | {"HOME": home, "PATH": environ.get("PATH", os.defpath)}
        if printed := re.search(_VERSION_PATTERN, run_host_command([found, "--version"], env, Path(home))):
            return printed[0]
    raise BadInput(
        f"{found} does not tell its version, which containers need in order to install it. Set agent_version."
    )


def _require_exact_version(package: AgentPackage, version: str) -> None:
    if not re.fullmatch(_VERSION_PATTERN, version):
        raise BadInput(f'agent_version must name one release of {package.name}, such as "1.2.3", not "{version}".')


def _get_agents_cache() -> Path:
    folder = ensure_cache_folder() / "agents"
    folder.mkdir(exist_ok=True)
    return folder


def _format_copy_name(package: AgentPackage, version: str, key: str) -> str:
    return f"{package.program}-{version}-{key[:16]}"


def _is_complete_copy(folder: Path) -> bool:
    return (folder / LAUNCHER).is_file()


def _reinstall_lost_copy(installed: InstalledAgent, environ: Mapping[str, str], say: Say) -> InstalledAgent:
    package = installed.source
    lost = f"The cache has lost the registered copy of {installed.agent} {installed.version}"
    if package is None:
        raise BadInput(f"{lost}. Restore the cache, or amend the registration.")
    if installed.copy != _published_copy_name(package, installed.version):
        with suppress(BadInput):
            local = _copy_local_installation(installed.agent, package, environ, say)
            if local.copy == installed.copy:
                return local
        say(f"{lost}, so the published release of that version takes its place.")
    try:
        return _install_published_release(installed.agent, package, installed.version, environ, say)
    except BadInput as error:
        raise BadInput(f"{lost}, and no other version may stand in for it.\n{error}") from None


def _published_copy_name(package: AgentPackage, version: str) -> str:
    return _format_copy_name(package, version, digest_json([package.registry, package.name, version, package.pins]))


def _install_published_release(
    agent: str, package: AgentPackage, version: str, environ: Mapping[str, str], say: Say
) -> InstalledAgent:
    _require_exact_version(package, version)
    folder = _get_agents_cache() / _published_copy_name(package, version)

    def build(draft: Path) -> None:
        say(f"Installing {package.name} {version}")
        install = package_managers.install_from_npm if package.registry == "npm" else package_managers.install_from_pypi
        install(package, version, draft, environ, say)

    load_or_build(folder, _is_complete_copy, build)
    return InstalledAgent(agent=agent, version=version, package=package.name, copy=folder.name, source=package)


def _copy_local_installation(agent: str, package: AgentPackage, environ: Mapping[str, str], say: Say) -> InstalledAgent:
    found = find_on_path(package.program, environ)
    if found is None:
        raise BadInput(
            f"The agent {agent} needs the program `{package.program}`, which is not on PATH. "
            f"Install {package.name}, or set agent_version to have fairtrial install that release."
        )
    program = found.resolve()
    try:
        recipe = package_managers.make_local_copy_recipe(package, program, environ, say)
        metadata_hash = recipe.contents.hash_metadata()
        # The memo names the copy that was made of these very files, which saves copying them to learn its name.
        memo_file = _get_agents_cache() / f".seen-{digest_json([metadata_hash, recipe.launcher])[:32]}"
        with lock_cache_entry(memo_file):
            version, name = json.loads(memo_file.read_bytes()) if memo_file.exists() else (None, None)
            if name is None or not _is_complete_copy(_get_agents_cache() / name):
                say(f"Keeping a copy of {found}")
                version, name = _build_copy_in_cache(package, recipe, metadata_hash)
                write_atomically(memo_file, json.dumps([version, name]).encode())
    except (OSError, BadInput) as error:
        raise BadInput(
            f"Cannot keep a working copy of {found}: {error}\n"
            f"Set agent_version to have fairtrial install {package.name} itself."
        ) from None
    return InstalledAgent(agent=agent, version=version, package=package.name, copy=name, source=package)


def _build_copy_in_cache(package: AgentPackage, recipe: CopyRecipe, metadata_hash: str) -> tuple[str, str]:
    """Build `recipe` into a cache folder named for its content. Return the agent's version and the folder's name."""
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=_get_agents_cache()) as scratch:
        draft = Path(scratch, "copy")
        content = recipe.build(draft)
        if recipe.contents.hash_metadata() != metadata_hash:
            raise BadInput("it changed while it was being copied. Try again.")
        version = recipe.version
        if version is None:
            output = installation_recipe.run_isolated([str(draft / LAUNCHER), "--version"], draft)
            printed = re.search(_VERSION_PATTERN, output)
            version = printed[0] if printed else None
        if version is None or not re.fullmatch(_VERSION_PATTERN, version):
            raise BadInput("it does not tell its version.")
        folder = _get_agents_cache() / _format_copy_name(package, version, content)
        load_or_build(folder, _is_complete_copy, draft.rename, in_place=True)
    return version, folder.name


def _define_container_layer(package: AgentPackage, version: str, name: str) -> LayerSpec:
    top, is_npm = f"/sandbox/agents/{name}", package.registry == "npm"
    variables = {"top": top, "launcher": f"{top}/{LAUNCHER}", "name": package.name, "version": version}
    lines = [f"{key}={shlex.quote(value)}" for key, value in (variables | {"program": package.program}).items()]
    lines += [
        "export " + " ".join(f"{key}={value}" for key, value in NO_TELEMETRY_ENV.items()),
        "set -- " + shlex.join([f"{package.name}{'@' if is_npm else '=='}{version}", *package.pins]),
    ]
    download = "\n".join([*lines, _NPM_DOWNLOAD_SCRIPT if is_npm else _PYPI_DOWNLOAD_SCRIPT])
    script = "\n".join([*lines, _NPM_INSTALL_SCRIPT if is_npm else _PYPI_INSTALL_SCRIPT, 'chmod 755 "$launcher"'])
    title = f"{package.name} {version}"
    if is_npm:
        return LayerSpec(title, node_image(package.node), top, script, download, {}, check=_NPM_CHECK_SCRIPT)
    files = {path.name: path.read_text("utf-8") for path in (GATHER_SCRIPT, STARTER_SCRIPT)}
    return LayerSpec(title, DEFAULT_IMAGE, top, script, download, files, check="")


def _find_latest_version(package: AgentPackage, sandbox: ContainerSandbox, environ: Mapping[str, str], say: Say) -> str:
    """Ask the registry for the latest version, from a container, since the operator may have neither npm nor pip."""
    name = shlex.quote(package.name)
    if package.registry == "npm":
        base = node_image(package.node)
        script = f'found=$(npm view --no-update-notifier {name} version); echo "($found)"'
    else:
        base, script = DEFAULT_IMAGE, f"python3 -m venv /tmp/pip; /tmp/pip/bin/python -m pip index versions {name}"
    layer = LayerSpec(package.name, base, "", "", download=script)
    output = sandbox.layer_builder(say).capture_download_output(layer, environ)
    if found := re.search(r"\((\d[^)\s]*)\)", output):
        return found[1]
    raise BadInput(f"The registry names no current release of {package.name}. Set agent_version.")
