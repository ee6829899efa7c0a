"""Reads a JavaScript project's package.json files, and finds the builds that its tests need."""

import json
import re
import shlex
from contextlib import suppress
from posixpath import basename, dirname, join
from typing import Any

from fairtrial.core.untrusted_json import as_dict, as_str
from fairtrial.mining.change import CommitChange, filter_under, is_test_path
from fairtrial.mining.toolchains.node_scripts import ScriptCommand, list_script_commands
from fairtrial.mining.toolchains.recipe import prefix_with_cd
from fairtrial.trees.tree import parent_paths

_BUILD_OUTPUT_FOLDER = re.compile(r"\"(?:\./)?(dist|build|out|lib|es|esm|cjs)/")


def list_folders_upward(folder: str) -> list[str]:
    """Return `folder` and each folder above it, ending with "" for the top of the repository."""
    return list(dict.fromkeys([folder, *parent_paths(folder), ""]))


def format_bin_path(folder: str) -> str:
    """Return the PATH=... of a command in `folder`, with each node_modules/.bin from there to the top first."""
    places = (f"$PWD/{'../' * up}node_modules/.bin" for up in range(len(list_folders_upward(folder))))
    return f'PATH="{":".join(places)}:$PATH"'


class NodeWorkspace:
    """The packages of a repository, as they were before a commit."""

    def __init__(self, change: CommitChange) -> None:
        self.change = change
        manifests = (path for path in sorted(change.before) if basename(path) == "package.json")
        self.folders = [dirname(path) for path in manifests if "node_modules/" not in path]
        self._manifests: dict[str, dict[str, Any]] = {}

    def read_package_json(self, folder: str) -> dict[str, Any]:
        """Return a folder's package.json, or {} if it is missing or malformed."""
        if folder not in self._manifests:
            self._manifests[folder] = {}
            with suppress(ValueError, RecursionError):
                text = self.change.read_text(join(folder, "package.json"), old=True)
                self._manifests[folder] = as_dict(json.loads(text))
        return self._manifests[folder]

    def find_package(self, path: str) -> str | None:
        """Return the folder of the nearest package that holds a file, or None."""
        return next((folder for folder in list_folders_upward(dirname(path)) if folder in self.folders), None)

    def list_dependencies(self, folder: str) -> dict[str, str]:
        """Return the versions that a package asks for, by name, its development tools included."""
        package = self.read_package_json(folder)
        both = as_dict(package.get("dependencies")) | as_dict(package.get("devDependencies"))
        return {name: as_str(version) for name, version in both.items()}

    def list_scripts(self, folder: str) -> dict[str, str]:
        """Return a package's scripts by name."""
        scripts = as_dict(self.read_package_json(folder).get("scripts"))
        return {name: as_str(text).replace("\0", "") for name, text in scripts.items()}

    def list_test_commands(self, folder: str) -> list[ScriptCommand]:
        """Return the commands of a package's test scripts, those of `test` first and then those for unit tests."""
        scripts = self.list_scripts(folder)
        names = [name for name in scripts if re.search("test|unit|spec|mocha|jest", name)]
        names.sort(key=lambda name: (name != "test", "unit" not in name, len(name)))
        return [command for name in names for command in list_script_commands(scripts, name)]

    def list_build_commands(self, test: str) -> tuple[list[str], bool]:
        """Return commands that rebuild the packages that a test imports, and whether an old build is committed."""
        folders = [folder for folder in self.folders if not is_test_path(join(folder, "package.json"))]
        named = {str(self.read_package_json(folder).get("name")): folder for folder in folders}
        own = next((folder for folder in parent_paths(test) if folder in folders), "")
        order: list[str] = []
        self._append_in_dependency_order(own, named, order, set())
        if not self._imports_own_build(test, own):
            order.remove(own)
        commands, is_committed = [], False
        for folder in order:
            entries = json.dumps([self.read_package_json(folder).get(key) for key in ("main", "module", "exports")])
            outputs = sorted(set(_BUILD_OUTPUT_FOLDER.findall(entries)))
            if outputs and self.list_scripts(folder).get("build"):
                kept = [name for name in outputs if filter_under(join(folder, name), self.change.before)]
                is_committed |= "dist" in kept
                stale = shlex.join(name for name in outputs if name == "dist" or name not in kept)
                build = prefix_with_cd(folder, f"rm -rf {stale} *.tsbuildinfo && npm run --silent build")
                commands.append(f"({build})")
        return commands, is_committed

    def _imports_own_build(self, test: str, folder: str) -> bool:
        """Return whether a test imports a build folder, or its own package, whose entry point may lie in one."""
        name = re.escape(as_str(self.read_package_json(folder).get("name")) or "..")
        pattern = rf"[\"'][./]+/(dist|build|lib)\b|(from |require\()[\"'](\.\.[./]*|{name})[\"']"
        return re.search(pattern, self.change.read_text(test)) is not None

    def _append_in_dependency_order(self, folder: str, named: dict[str, str], order: list[str], seen: set[str]) -> None:
        if folder not in seen:
            seen.add(folder)
            for name in sorted(self.list_dependencies(folder).keys() & named.keys()):
                self._append_in_dependency_order(named[name], named, order, seen)
            order.append(folder)
