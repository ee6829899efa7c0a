"""Writes the `setup` that installs a JavaScript project's package manager and its dependencies."""

import re
import shlex
from datetime import datetime
from posixpath import join
from typing import Any, NamedTuple

from fairtrial.core.untrusted_json import as_dict, as_str
from fairtrial.host.dependencies import TOOLS_FOLDER
from fairtrial.mining.toolchains.node_workspace import NodeWorkspace, list_folders_upward
from fairtrial.mining.toolchains.recipe import prefix_with_cd

_MANAGER_BY_LOCK_FILE = {
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "package-lock.json": "npm",
    "npm-shrinkwrap.json": "npm",
    "bun.lock": "bun",
    "bun.lockb": "bun",
}
_MANIFESTS = ("package.json", "pnpm-workspace.yaml", ".npmrc", ".pnpmfile.cjs", ".yarnrc*", ".yarn/", "patches/")
_PNPM_VERSION_BY_LOCK_VERSION = {"5": "7", "6": "8"}
_YARN_VERSION_BY_LOCK_VERSION = {"4": "2", "5": "3", "6": "3"}
_MANAGER_PREFIX = '"$HOME/.toolchain/manager"'
# By a link, since node_modules remembers the store's path, and a trial has no shared one.
_SHARE_PNPM_STORE = '[ -z "$FAIRTRIAL_DOWNLOADS" ] || ln -s "$FAIRTRIAL_DOWNLOADS" "$TMPDIR/pnpm"'

# It stands on PATH for the package manager. Offline, a real install would fail, and `npm ci` or pnpm would delete
# node_modules first. So a plain install does nothing while the manifests ask for the packages that `setup` installed.
_WRAPPER = """\
cat >>"$tools/{name}" <<'END'
list_dependencies() {{
  find "$top" -name node_modules -prune -o -name package.json -exec sed -n '/ependencies" *:/,/}}/p' {{}} ';' | sort
}}
case $(for word; do case $word in (-[vh]|--version|--help|--*-only) echo x;; (-*) ;; (*) echo "$word";; esac; done) in
  {verbs})
    [ -e "$HOME/.toolchain/installed" ] || {{ list_dependencies >"$HOME/.toolchain/installed"; exit; }}
    if [ -d "$top/node_modules" ] && list_dependencies | cmp -s - "$HOME/.toolchain/installed"; then
      echo "Already up to date"
      exit
    fi
esac
exec "$program" "$@"
END"""


class _Install(NamedTuple):
    """How one package manager is fetched, set up and told to install."""

    packages: tuple[str, ...]  # of npm's registry: the first that works is used. With none, the operator's npm is
    command: str  # with {options} where more options go
    env: str = ""  # exported in `setup` and in every trial
    no_scripts: str = "--ignore-scripts"
    before: tuple[str, ...] = ()  # commands that prepare for the install


def find_install_folder(workspace: NodeWorkspace, folder: str) -> tuple[str, str]:
    """Return the folder in which a package is installed, and the name of the lock file there or ""."""
    folders, tree = list_folders_upward(folder), workspace.change.before
    for place in folders:
        if locks := [name for name in _MANAGER_BY_LOCK_FILE if join(place, name) in tree]:
            named, _ = _read_pinned_manager(workspace, place)
            return place, max(locks, key=lambda name: _MANAGER_BY_LOCK_FILE[name] == named)
    for place in folders:
        if "workspaces" in workspace.read_package_json(place) or join(place, "pnpm-workspace.yaml") in tree:
            return place, ""
    return folder, ""


def build_setup_keys(workspace: NodeWorkspace, folder: str, *, whole: bool) -> dict[str, Any]:
    """Return the task.toml keys that install a package's dependencies, and put its package manager on PATH.

    Unless `whole`, the set-up sees only manifests and runs no scripts, so that it can leave no stale build.
    """
    top, lock = find_install_folder(workspace, folder)
    name, install = _choose_install(workspace, top, lock, folder)
    env = f"export npm_config_update_notifier=false {install.env}".rstrip()
    lines = ["set -e", env, f'tools="$HOME/{TOOLS_FOLDER}"', 'mkdir -p "$tools"']
    if install.packages:
        fetch = f"npm install --global --prefix {_MANAGER_PREFIX} --engine-strict --no-audit --no-fund"
        lines.append(" || ".join(f"{fetch} {package}" for package in install.packages))
        lines.append(f"program={_MANAGER_PREFIX}/bin/{name}")
    else:
        lines.append("program=$(command -v npm)")
    # Install scripts may call the package manager by its name.
    lines += [prefix_with_cd(top, 'export PATH="$PATH:${program%/*}"'), *install.before]
    lines += [install.command.replace("{options}", "" if whole else install.no_scripts).rstrip()]
    lines += _write_wrapper(name, env)
    setup = "\n".join(lines) + "\n"
    return {"setup": setup} if whole else {"setup": setup, "setup_files": [*_MANIFESTS, *filter(None, [lock])]}


def _write_wrapper(name: str, env: str) -> list[str]:
    """Return the commands that put the package manager on PATH. Its first `install` only notes what is installed."""
    lines = [
        f'printf \'#!/bin/sh\\ntop="%s" program="%s"\\n%s\\n\' "$PWD" "$program" {shlex.quote(env)} >"$tools/{name}"',
        _WRAPPER.format(name=name, verbs="install|''" if name == "yarn" else "install|i|ci"),
    ]
    if name in ("pnpm", "yarn"):
        # Guides begin with `corepack enable`, which would write in a read-only folder.
        script = '#!/bin/sh\\ncase $1 in enable|prepare|install) exit;; esac\\nexec "$@"\\n'
        lines.append(f"printf '{script}' >\"$tools/corepack\"")
    if name == "bun":
        lines.append(f'ln -s {_MANAGER_PREFIX}/bin/bunx "$tools"')
    return [*lines, 'chmod +x "$tools"/*', f'"$tools/{name}" install']


def _read_pinned_manager(workspace: NodeWorkspace, top: str) -> tuple[str, str]:
    """Return the package manager that package.json names and its exact version, each "" if it names none."""
    package = workspace.read_package_json(top)
    engine = as_dict(as_dict(package.get("devEngines")).get("packageManager"))
    pins = [as_str(package.get("packageManager")), f"{engine.get('name')}@{engine.get('version')}"]
    pins += [f"{name}@{version}" for name, version in as_dict(package.get("volta")).items()]
    found = (re.match(r"(npm|pnpm|yarn|bun)@[\^~]?(\d{1,4}\.\d{1,4}\.\d{1,4})", pin, re.ASCII) for pin in pins)
    return next(((match[1], match[2]) for match in found if match), ("", ""))


def _choose_install(workspace: NodeWorkspace, top: str, lock: str, folder: str) -> tuple[str, _Install]:
    """Return the name of the project's package manager, and how it installs."""
    change = workspace.change
    named, version = _read_pinned_manager(workspace, top)
    is_pnpm_workspace = join(top, "pnpm-workspace.yaml") in change.before
    name = _MANAGER_BY_LOCK_FILE.get(lock) or named or ("pnpm" if is_pnpm_workspace else "npm")
    version = version if name == named else ""
    text = change.read_text(join(top, lock), old=True) if lock else ""
    # Only npm can resolve by a date, so it also installs for Yarn 1 and Bun, which run on its node_modules.
    by_date = f"npm install --no-audit --no-fund --no-package-lock --before={shlex.quote(change.date)} {{options}}"
    by_date = f"{by_date} || {by_date} --legacy-peer-deps"
    if name == "pnpm":
        package = folder.removeprefix(f"{top}/") if folder != top else ""
        return name, _install_with_pnpm(version, text, package, change.date)
    if name == "yarn" and ("__metadata:" in text or (not lock and not version.startswith("1."))):
        return name, _install_with_yarn_berry(version, text, change.read_text(join(top, ".yarnrc.yml"), old=True))
    if name == "yarn":
        packages = (f"yarn@{version if version.startswith('1.') else '1'}",)
        env = "YARN_IGNORE_ENGINES=true YARN_DISABLE_SELF_UPDATE_CHECK=true"
        if not lock:
            return name, _Install(packages, by_date, env)
        # Its lock file has whole addresses, which would bypass the operator's registry. This change is not kept.
        own_registry = 'sed -E "s#https://registry.(yarnpkg.com|npmjs.org)/#${registry%/}/#" yarn.lock >"$TMPDIR/lock"'
        before = ("registry=$(npm config get registry)", own_registry, 'cp "$TMPDIR/lock" yarn.lock')
        command = '"$program" install --frozen-lockfile --registry "$registry" {options}'
        return name, _Install(packages, command, env, before=before)
    if name == "bun":
        command = 'BUN_INSTALL_CACHE_DIR="$TMPDIR/bun" "$program" install --frozen-lockfile {options}'
        return name, _Install((f"bun@{version or '1'}",), command if lock else by_date)
    command = by_date
    if lock:  # an older npm wrote lock files that a newer one finds incomplete
        command = '"$program" ci --no-audit --no-fund {options}'
        command += f" || {command} --legacy-peer-deps"
    return name, _Install((f"npm@{version}", "npm@10") if version else (), command)


def _install_with_pnpm(version: str, lock: str, package: str, date: str) -> _Install:
    form = re.search(r"lockfileVersion: '?(\d+)", lock)
    usual = _PNPM_VERSION_BY_LOCK_VERSION.get(form[1] if form else "", "10")
    numbers = tuple(map(int, version.split("."))) if version else ()
    # The oldest releases cannot download on Node.js 20 or later, and the newest refuse an old Node.js.
    is_too_old = numbers < (7, 33) or (8,) <= numbers < (8, 3, 1)
    packages = (f"pnpm@{usual}",) if is_too_old else (f"pnpm@{version}", f"pnpm@{usual}")
    command = '"$program" install --config.engine-strict=false {options}'
    if lock:
        command += " --frozen-lockfile"
    else:  # pnpm 10.16 and later take an age in minutes, and earlier ones ignore it
        minute = int(datetime.fromisoformat(date).timestamp()) // 60
        command += f" --no-lockfile --config.minimum-release-age=$(($(date +%s) / 60 - {minute}))"
    if package:
        command += f" --filter . --filter {shlex.quote('{./' + package + '}...')}"
    settings = ('store_dir="$TMPDIR/pnpm"', "manage_package_manager_versions=false", "verify_deps_before_run=false")
    prefixes = ("npm", "pnpm") if numbers >= (11,) else ("npm",)
    env = [f"{prefix}_config_{setting}" for prefix in prefixes for setting in settings]
    return _Install(packages, command, " ".join(env), before=(_SHARE_PNPM_STORE,))


def _install_with_yarn_berry(version: str, lock: str, settings: str) -> _Install:
    form = re.search(r"__metadata:\s+version: (\d+)", lock)
    major = version.partition(".")[0] or _YARN_VERSION_BY_LOCK_VERSION.get(form[1] if form else "", "4")
    packages = tuple(f"@yarnpkg/cli-dist@{wanted}" for wanted in (version, major) if wanted)
    env = "YARN_NODE_LINKER=node-modules YARN_ENABLE_GLOBAL_CACHE=false YARN_ENABLE_MIRROR=false"
    before = ['[ -z "$HTTPS_PROXY" ] || export YARN_HTTPS_PROXY="$HTTPS_PROXY"']
    if "npmRegistryServer" not in settings:
        before.append('export YARN_NPM_REGISTRY_SERVER="$(npm config get registry)"')
    command = f'YARN_ENABLE_IMMUTABLE_INSTALLS={str(bool(lock)).lower()} "$program" install {{options}}'
    no_scripts = "--skip-builds" if major == "2" else "--mode=skip-build"
    return _Install(packages, command, f"{env} YARN_ENABLE_TELEMETRY=0", no_scripts, tuple(before))
