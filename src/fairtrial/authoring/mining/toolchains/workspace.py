"""A JavaScript project's packages: how they are installed, and which must be built before tests can import them."""

import json
import re
import shlex
from contextlib import suppress
from typing import Any

from fairtrial.authoring.mining.split import Change, folder_of, inside, is_test, name_of, under
from fairtrial.authoring.mining.toolchains.recipe import within
from fairtrial.trees.tree import parents

_LOCKS = ("pnpm-lock.yaml", "yarn.lock", "package-lock.json", "npm-shrinkwrap.json", "bun.lock", "bun.lockb")
_MANIFESTS = ("package.json", "pnpm-workspace.yaml", ".npmrc", ".pnpmfile.cjs", ".yarnrc*", ".yarn/", "patches/")
_PNPM_BY_LOCK = {"5": "7", "6": "8"}
_OUTPUT = re.compile(r"\"(?:\./)?(dist|build|out|lib|es|esm|cjs)/")


class Workspace:
    def __init__(self, change: Change) -> None:
        self._change = change

    def manifest(self, folder: str) -> dict[str, Any]:
        with suppress(ValueError, RecursionError):
            if isinstance(found := json.loads(self._change.text(inside(folder, "package.json"), old=True)), dict):
                return found
        return {}

    def runner(self, folder: str) -> str:
        found = [name for name in ("vitest", "jest") if name in self._needs(folder)]
        return max(found, key=lambda name: name in self._script(folder, "test"), default="")

    def scripts_tests(self, folder: str) -> bool:
        return "jest" in self.manifest(folder) or re.search("jest|vitest", self._script(folder, "test")) is not None

    def node_options(self, folder: str) -> str:
        flag = "--experimental-vm-modules"
        return f"NODE_OPTIONS={flag} " if flag in self._script(folder, "test") else ""

    def install(self, folder: str, *, whole: bool) -> dict[str, Any]:
        """Unless `whole`, it sees only manifests and runs no scripts, so that it can leave no stale build."""
        places = (folder, *parents(folder), "")
        top, lock = next(((p, n) for p in places for n in _LOCKS if inside(p, n) in self._change.before), ("", ""))
        if not lock:
            top = next((p for p in places if "workspaces" in self.manifest(p)), folder)
        command, no_scripts = self._installer(top, lock, folder)
        setup = within(top, command if whole else f"{command} {no_scripts}")
        return {"setup": setup} if whole else {"setup": setup, "setup_files": [*_MANIFESTS, *filter(None, [lock])]}

    def builds(self, test: str) -> tuple[list[str], bool]:
        """Commands that build afresh what the test's package imports, and whether an old build is committed."""
        folders = [folder_of(p) for p in sorted(self._change.before) if name_of(p) == "package.json" and not is_test(p)]
        named = {str(self.manifest(folder).get("name")): folder for folder in folders}
        own = next((folder for folder in parents(test) if folder in folders), "")
        order: list[str] = []
        self._after_its_needs(own, named, order, set())
        if not re.search(r"[\"'][./]+/(dist|build|lib)\b", self._change.text(test)):
            order.remove(own)
        commands, is_committed = [], False
        for folder in order:
            entries = json.dumps([self.manifest(folder).get(key) for key in ("main", "module", "exports")])
            if (outputs := sorted(set(_OUTPUT.findall(entries)))) and self._script(folder, "build"):
                kept = [name for name in outputs if under(inside(folder, name), self._change.before)]
                is_committed |= "dist" in kept
                stale = shlex.join(name for name in outputs if name == "dist" or name not in kept)
                commands.append(f"({within(folder, f'rm -rf {stale} *.tsbuildinfo && npm run --silent build')})")
        return commands, is_committed

    def _after_its_needs(self, folder: str, named: dict[str, str], order: list[str], seen: set[str]) -> None:
        if folder not in seen:
            seen.add(folder)
            for name in sorted(self._needs(folder) & named.keys()):
                self._after_its_needs(named[name], named, order, seen)
            order.append(folder)

    def _installer(self, top: str, lock: str, folder: str) -> tuple[str, str]:
        """Through npx, which every Node.js has, at the version that the project names."""
        pinned = re.match(r"\w+@(\d+\.\d+\.\d+)", str(self.manifest(top).get("packageManager")))
        text = self._change.text(inside(top, lock), old=True)
        if lock == "pnpm-lock.yaml":
            form = re.search(r"lockfileVersion: '?(\d+)", text)
            version = pinned[1] if pinned else _PNPM_BY_LOCK.get(form[1] if form else "", "10")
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

    def _needs(self, folder: str) -> set[str]:
        tables = (self.manifest(folder).get(key) for key in ("dependencies", "devDependencies"))
        return {name for table in tables if isinstance(table, dict) for name in table}

    def _script(self, folder: str, name: str) -> str:
        scripts = self.manifest(folder).get("scripts")
        return str(scripts.get(name, "")) if isinstance(scripts, dict) else ""
