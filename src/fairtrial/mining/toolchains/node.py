"""Builds the recipes that install a JavaScript package or workspace, and run its tests with Jest or Vitest."""

import json
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from posixpath import basename, dirname, join
from typing import Any

from fairtrial.core.untrusted_json import as_dict
from fairtrial.mining.change import CommitChange, filter_under, is_test_path
from fairtrial.mining.toolchains import recipe
from fairtrial.mining.toolchains.recipe import SuiteRecipe, format_suite_step, make_relative_path, prefix_with_cd
from fairtrial.trees.tree import parent_paths

_LOCK_FILES = ("pnpm-lock.yaml", "yarn.lock", "package-lock.json", "npm-shrinkwrap.json", "bun.lock", "bun.lockb")
_MANIFESTS = ("package.json", "pnpm-workspace.yaml", ".npmrc", ".pnpmfile.cjs", ".yarnrc*", ".yarn/", "patches/")
_PNPM_VERSION_BY_LOCK_VERSION = {"5": "7", "6": "8"}
_BUILD_OUTPUT_FOLDER = re.compile(r"\"(?:\./)?(dist|build|out|lib|es|esm|cjs)/")
_MAX_TEST_FILES, _MAX_TEST_BYTES = 3, 40_000  # each file starts a worker and compiles what it imports
_TEST_FILE = re.compile(r"((^|[./])(test|spec)|(^|/)(__tests__|tests?)/[^/]*(?<!\.d))\.[cm]?[jt]sx?$")
_NAMED_AS_TEST = re.compile(r"(^|[./])(test|spec)\.\w+$")
_CONFIG_FILE_GLOBS = (
    *("vite.config.*", "vitest.config.*", "vitest.workspace.*", "vitest.projects.*", "jest.config.*"),
    *("babel.config.*", ".babelrc*", ".swcrc", "postcss.config.*", ".postcssrc*"),
)
_SETUP_FILE_REFERENCE = re.compile(
    r"\b(?:setupFiles\w*|globalSetup|globalTeardown|testEnvironment|testRunner|runner|snapshotSerializers)"
    r"[\"']?\s*:\s*(\[[^\]]*\]|.*)|(?:\bfrom|\bimport|\brequire\()\s*([\"']\.[^\"']*[\"'])"
)
_MODULE_SUFFIXES = ("", ".ts", ".js", ".mts", ".mjs", ".cjs", ".tsx")
_RUNNER_ARGUMENTS = {
    "vitest": "run --reporter=json --coverage.enabled=false",
    "jest": "--ci --json --coverage=false --bail=0 --watchman=false --runInBand --runTestsByPath",
}


def list_test_files(change: CommitChange) -> list[str]:
    """Return the JavaScript and TypeScript test files in the mined folder, if a package uses Jest or Vitest."""
    paths = filter_under(change.path, sorted(change.after))
    found = [path for path in paths if _TEST_FILE.search(path) and "node_modules/" not in path]
    packages = (dirname(path) for path in change.before if basename(path) == "package.json")
    if not found or not any(map(_NodeWorkspace(change).find_test_runner, packages)):
        return []
    # Where tests are named as such, the other files beside them are helpers.
    return [path for path in found if _NAMED_AS_TEST.search(path)] or found


def build_recipes(change: CommitChange, files: list[str]) -> list[SuiteRecipe]:
    """Return recipes that run a commit's Jest or Vitest tests: as they are, after a build, and after a full install."""
    workspace = _NodeWorkspace(change)
    first = next((p for p in files if p in change.changed_tests), recipe.choose_test_files(change, files, 1, 0)[0])
    folders = (*parent_paths(first), "")
    owner = next((folder for folder in folders if workspace.find_test_runner(folder)), None)
    if owner is None:
        return []
    runner = workspace.find_test_runner(owner)
    settings = {path for path in change.after if any(fnmatchcase(basename(path), glob) for glob in _CONFIG_FILE_GLOBS)}
    configured = {dirname(path) for path in settings if basename(path).startswith(runner[:4])}
    root = next(f for f in folders if f == owner or f in configured or workspace.has_test_configuration(f))
    chosen = recipe.choose_test_files(change, filter_under(root, files), _MAX_TEST_FILES, _MAX_TEST_BYTES)
    mocks = {path for path in change.after if "__mocks__/" in path}
    setup_files = {file for path in (*settings, join(root, "package.json")) for file in _find_setup_files(change, path)}
    hidden = recipe.choose_support_files(change, chosen, files) | settings | mocks
    targets = [make_relative_path(path, root) for path in chosen]
    if runner == "vitest":
        targets = [target.removeprefix("./") for target in targets]
    env = f'CI=true NO_COLOR=1 PATH="{_build_bin_path(root)}:$PATH" {workspace.format_node_options(root)}'
    command = prefix_with_cd(root, f"{env}{runner} {_RUNNER_ARGUMENTS[runner]} {shlex.join(targets)}")
    basic = SuiteRecipe(
        command=f'({command} --outputFile="$TMPDIR/report.json")\n{format_suite_step("jest")}',
        hidden_files=frozenset(hidden | setup_files.difference(change.changed_source)),
        scope_note=recipe.describe_suite_scope(len(chosen), len(files), "test files"),
        programs=("node", "npm", "npx"),
        task_keys=workspace.build_setup_keys(root, whole=False),
        missing_dependency="Cannot find (module|package)|Failed to (resolve|load)|ERR_MODULE_NOT_FOUND|bindings file",
        remove_patterns=(*_CONFIG_FILE_GLOBS, "*/__mocks__/*"),
    )
    builds, is_committed = workspace.list_build_commands(first)
    built = replace(basic, command="\n".join([*builds, basic.command]))
    found = [built] if is_committed or not builds else [basic, built]
    return [*found, replace(built, task_keys=workspace.build_setup_keys(root, whole=True))]


def _build_bin_path(root: str) -> str:
    """Return a PATH of the node_modules/.bin folders from `root` up to the top of the repository."""
    return ":".join(f"$PWD/{'../' * up}node_modules/.bin" for up in range(root.count("/") + 1 + bool(root)))


def _find_setup_files(change: CommitChange, settings: str) -> Iterator[str]:
    """Yield the files that a test runner's settings load before any test, and which could so decide every result."""
    for match in _SETUP_FILE_REFERENCE.finditer(change.read_text(settings)):
        for name in re.findall(r"[\"']([^\"']+)[\"']", match[1] or match[2]):
            path = os.path.normpath(join(dirname(settings), "") + name.replace("<rootDir>", "."))
            found = [path + ending for ending in _MODULE_SUFFIXES if path + ending in change.after]
            # What the settings import from the project's own source is the agent's to change.
            yield from (p for p in found if match[1] or not re.search(r"(^|/)(src|lib)/|\.json$", p))


class _NodeWorkspace:
    """Reads a JavaScript project's package.json files to find how it is installed, built and tested."""

    def __init__(self, change: CommitChange) -> None:
        self._change = change

    def read_package_json(self, folder: str) -> dict[str, Any]:
        with suppress(ValueError, RecursionError):
            return as_dict(json.loads(self._change.read_text(join(folder, "package.json"), old=True)))
        return {}

    def find_test_runner(self, folder: str) -> str:
        found = [name for name in ("vitest", "jest") if name in self._list_dependencies(folder)]
        return max(found, key=lambda name: name in self._get_script(folder, "test"), default="")

    def has_test_configuration(self, folder: str) -> bool:
        script = self._get_script(folder, "test")
        return "jest" in self.read_package_json(folder) or "jest" in script or "vitest" in script

    def format_node_options(self, folder: str) -> str:
        flag = "--experimental-vm-modules"
        return f"NODE_OPTIONS={flag} " if flag in self._get_script(folder, "test") else ""

    def build_setup_keys(self, folder: str, *, whole: bool) -> dict[str, Any]:
        """Return the task.toml keys that install the package's dependencies.

        Unless `whole`, the set-up sees only manifests and runs no scripts, so that it can leave no stale build.
        """
        folders = (folder, *parent_paths(folder), "")
        top, lock = next(((p, n) for p in folders for n in _LOCK_FILES if join(p, n) in self._change.before), ("", ""))
        if not lock:
            top = next((p for p in folders if "workspaces" in self.read_package_json(p)), folder)
        command, no_scripts = self._choose_install_command(top, lock, folder)
        setup = prefix_with_cd(top, command if whole else f"{command} {no_scripts}")
        return {"setup": setup} if whole else {"setup": setup, "setup_files": [*_MANIFESTS, *filter(None, [lock])]}

    def list_build_commands(self, test: str) -> tuple[list[str], bool]:
        """Return commands that rebuild the packages that a test imports, and whether an old build is committed."""
        manifests = [path for path in sorted(self._change.before) if basename(path) == "package.json"]
        folders = [dirname(path) for path in manifests if not is_test_path(path)]
        named = {str(self.read_package_json(folder).get("name")): folder for folder in folders}
        own = next((folder for folder in parent_paths(test) if folder in folders), "")
        order: list[str] = []
        self._append_in_dependency_order(own, named, order, set())
        if not re.search(r"[\"'][./]+/(dist|build|lib)\b", self._change.read_text(test)):
            order.remove(own)
        commands, is_committed = [], False
        for folder in order:
            entries = json.dumps([self.read_package_json(folder).get(key) for key in ("main", "module", "exports")])
            if (outputs := sorted(set(_BUILD_OUTPUT_FOLDER.findall(entries)))) and self._get_script(folder, "build"):
                kept = [name for name in outputs if filter_under(join(folder, name), self._change.before)]
                is_committed |= "dist" in kept
                stale = shlex.join(name for name in outputs if name == "dist" or name not in kept)
                build = prefix_with_cd(folder, f"rm -rf {stale} *.tsbuildinfo && npm run --silent build")
                commands.append(f"({build})")
        return commands, is_committed

    def _append_in_dependency_order(self, folder: str, named: dict[str, str], order: list[str], seen: set[str]) -> None:
        if folder not in seen:
            seen.add(folder)
            for name in sorted(self._list_dependencies(folder) & named.keys()):
                self._append_in_dependency_order(named[name], named, order, seen)
            order.append(folder)

    def _choose_install_command(self, top: str, lock: str, folder: str) -> tuple[str, str]:
        """Return the install command for a lock file, and its option that turns install scripts off."""
        # Package managers run through npx, which every Node.js has, at the version that the project names.
        pinned = re.match(r"\w+@(\d+\.\d+\.\d+)", str(self.read_package_json(top).get("packageManager")))
        text = self._change.read_text(join(top, lock), old=True)
        if lock == "pnpm-lock.yaml":
            form = re.search(r"lockfileVersion: '?(\d+)", text)
            version = pinned[1] if pinned else _PNPM_VERSION_BY_LOCK_VERSION.get(form[1] if form else "", "10")
            command = f'npx --yes pnpm@{version} install --frozen-lockfile --store-dir "$TMPDIR/pnpm"'
            if folder != top:
                command += f" --filter . --filter {shlex.quote('{./' + folder.removeprefix(f'{top}/') + '}...')}"
            return command, "--ignore-scripts"
        if lock == "yarn.lock" and "__metadata:" in text:
            settings = "YARN_NODE_LINKER=node-modules YARN_ENABLE_GLOBAL_CACHE=false YARN_ENABLE_MIRROR=false"
            yarn = f"npx --yes --package @yarnpkg/cli-dist@{pinned[1] if pinned else '4'} yarn"
            return f"{settings} YARN_ENABLE_TELEMETRY=0 {yarn} install", "--mode=skip-build"
        if lock == "yarn.lock":
            return "npx --yes yarn@1 install --frozen-lockfile --ignore-engines", "--ignore-scripts"
        if lock.startswith("bun"):
            return "npx --yes bun install --frozen-lockfile", "--ignore-scripts"
        return f"npm {'ci' if lock else 'install'} --no-audit --no-fund", "--ignore-scripts"

    def _list_dependencies(self, folder: str) -> set[str]:
        package = self.read_package_json(folder)
        return {*as_dict(package.get("dependencies")), *as_dict(package.get("devDependencies"))}

    def _get_script(self, folder: str, name: str) -> str:
        return str(as_dict(self.read_package_json(folder).get("scripts")).get(name, ""))


def build_installs(change: CommitChange) -> list[SuiteRecipe]:
    """Return the recipes that install the project."""
    return []
