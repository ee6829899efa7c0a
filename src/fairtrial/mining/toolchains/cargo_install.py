"""Builds the `setup` that fetches a Cargo workspace's dependencies and compiles them, but none of its own code."""

import os
import re
import shlex
from datetime import UTC, datetime
from posixpath import dirname, join

from fairtrial.core.globs import path_to_pattern
from fairtrial.host import rustup
from fairtrial.mining.change import CommitChange
from fairtrial.mining.toolchains import cargo_packages
from fairtrial.mining.toolchains.cargo_packages import Manifest, get_list, get_table, read_toml
from fairtrial.mining.toolchains.recipe import SuiteRecipe
from fairtrial.trees.tree import parent_paths

CONFIG_FILE = re.compile(r"(.*/)?\.cargo/config(\.toml)?")
# Debugging information would be most of what each trial is given, and much of the time that linking takes.
_PREPARE = """\
set -e
export CARGO_HOME="$HOME/.cargo" RUSTUP_AUTO_INSTALL=0
mkdir -p "$CARGO_HOME"
printf '[profile.dev]\\ndebug = false\\n' > "$CARGO_HOME/config.toml"
"""
_WRITE_STUBS = """\
# Cargo loads no package without these files, and setup sees none of the real ones.
set -- {paths}
for file; do mkdir -p "$(dirname "$file")"; echo 'fn main() {{}}' > "$file"; done
"""
# Cargo calls this option unstable, and applies it only where the index has dates.
_RESOLVE_AS_OF = """\
RUSTC_BOOTSTRAP=1 cargo -Zunstable-options generate-lockfile --publish-time {date}
if grep -q '^source = "registry' Cargo.lock && ! grep -rqs pubtime "$CARGO_HOME/registry/index"; then
  echo 'error: the registry does not say when its packages were published' >&2; exit 1
fi
"""
_REFUSE_OWN_RELEASES = """\
for name in {names}; do
  if ls "$CARGO_HOME"/registry/cache/*/"$name"-[0-9]*.crate 2>/dev/null; then
    echo "error: a dependency needs a release of $name, which may hold the fix" >&2; exit 1
  fi
done
"""
# The sources of other platforms' packages are many files. Cargo unpacks again whatever a build needs.
_FETCH = """\
cargo fetch
rm -rf "$CARGO_HOME/registry/src"
printf '[net]\\noffline = true\\n' >> "$CARGO_HOME/config.toml"
"""
_REMOVE_OWN_BUILDS = """\
# Cargo goes by times of change, so it could take a build of the empty files for one of the real code.
for name in {names}; do
  if grep -qxF "name = \\"$name\\"" Cargo.lock; then cargo clean --quiet --package "$name"; fi
done
"""
_REMOVE_STUBS = 'for file; do rm "$file"; rmdir -p "$(dirname "$file")" 2>/dev/null || true; done\n'


def build_workspace_installs(change: CommitChange, root: str, builds: list[str]) -> list[SuiteRecipe]:
    """Return the recipes, with no command, that install the workspace in the folder `root`. The truest is first.

    `builds` are the Cargo commands whose dependencies are to be compiled.
    """
    manifests = _list_local_manifests(change, root)
    stubs = sorted({path for manifest in manifests for path in manifest.list_required_files(change.before)})
    names = shlex.join(sorted({manifest.name for manifest in manifests} - {""}))
    lock = join(root, "Cargo.lock")
    if lock in change.before:
        ways = {"": ""}
    else:
        date = datetime.fromisoformat(change.date).astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        undated = " With no Cargo.lock, it has the NEWEST dependencies: those of the commit's date did not work."
        ways = {f" With no Cargo.lock, it has the dependencies of {date[:10]}.": _RESOLVE_AS_OF.format(date=date)}
        ways[undated] = "cargo fetch\n" + _REFUSE_OWN_RELEASES.format(names=names)
    start = _PREPARE + _WRITE_STUBS.format(paths=shlex.join(f"./{path}" for path in stubs))
    enter = f"cd {shlex.quote(f'./{root}')}\n" if root else ""
    # A dependency that does not compile may be one that no test needs, so the suite is left to say.
    compile_all = "".join(f"CARGO_INCREMENTAL=0 {command} --quiet || true\n" for command in builds)
    end = _FETCH + compile_all + _REMOVE_OWN_BUILDS.format(names=names)
    end += ('cd "$OLDPWD"\n' if root else "") + _REMOVE_STUBS
    seen = {lock, *(manifest.path for manifest in manifests), *filter(CONFIG_FILE.fullmatch, change.before)}
    seen |= {dirname(dirname(path)) + "/" for path in change.before if path.endswith(cargo_packages.VENDOR_MARK)}
    patterns = sorted(path_to_pattern(path) for path in seen)
    keys, toolchain_note = _choose_toolchain(change, root)
    return [
        SuiteRecipe(
            command="",
            hidden_files=frozenset(),
            scope_note=note + toolchain_note,
            programs=("cargo",),
            task_keys={"setup": start + enter + resolve + end, "setup_files": patterns, **keys},
        )
        for note, resolve in ways.items()
    ]


def list_new_dependencies(change: CommitChange, root: str) -> list[str]:
    """Return the packages from a registry or from git that the workspace needs after the commit, and not before."""
    if (lock := join(root, "Cargo.lock")) in change.before and lock in change.after:
        old, new = (get_list(read_toml(change, lock, old=old), "package", dict) for old in (True, False))
        known = [(package.get("name"), package.get("version")) for package in old]
        added = [each for each in new if "source" in each and (each.get("name"), each.get("version")) not in known]
        return sorted(str(package.get("name")) for package in added)
    before, after = (
        {
            str(keys.get("package", name))
            for manifest in _list_local_manifests(change, root, old=old)
            for name, keys in manifest.list_dependencies()
            if "path" not in keys and "workspace" not in keys
        }
        for old in (True, False)
    )
    return sorted(after - before)


def _list_local_manifests(change: CommitChange, root: str, *, old: bool = True) -> list[Manifest]:
    """Return the manifests of a workspace, and of what it depends on by path."""
    manifests = cargo_packages.read_manifests(change, old=old)
    found = [each for each in manifests.values() if cargo_packages.find_workspace_folder(manifests, each) == root]
    for manifest in found:  # which grows
        folders = [manifest.locate(keys["path"]) for _, keys in manifest.list_dependencies() if "path" in keys]
        for folder in (*folders, cargo_packages.find_workspace_folder(manifests, manifest)):
            if folder in manifests and manifests[folder] not in found:
                found.append(manifests[folder])
    return found


def _choose_toolchain(change: CommitChange, root: str) -> tuple[dict[str, object], str]:
    """Return the task's keys that select the project's pinned Rust, or else a sentence that says it is missing."""
    folders = (root, *parent_paths(root), "")
    paths = (join(folder, name) for folder in folders for name in ("rust-toolchain", "rust-toolchain.toml"))
    path = next((path for path in paths if path in change.before), "")
    channel = get_table(read_toml(change, path, old=True), "toolchain").get("channel")
    name = str(channel or change.read_text(path, old=True)).strip()
    if not re.fullmatch(r"[\w.-]+", name):
        return {}, ""
    if rustup.find_toolchain(name, os.environ):
        return {"env": {"RUSTUP_TOOLCHAIN": name}}, ""
    return {}, f" The project pins Rust {name}, which was not installed, so the default one is used."
