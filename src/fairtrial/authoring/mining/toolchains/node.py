"""Jest and Vitest, in a single package or a workspace."""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase

from fairtrial.authoring.mining.split import Change, folder_of, inside, name_of, under
from fairtrial.authoring.mining.toolchains.recipe import Recipe, choose, helper, relative, scope, support, within
from fairtrial.authoring.mining.toolchains.workspace import Workspace
from fairtrial.trees.tree import parents

_FILES, _BYTES = 3, 40_000  # each file starts a worker and compiles what it imports
_TEST_FILE = re.compile(r"((^|[./])(test|spec)|(^|/)(__tests__|tests?)/[^/]*(?<!\.d))\.[cm]?[jt]sx?$")
_NAMED_AS_TEST = re.compile(r"(^|[./])(test|spec)\.\w+$")
_SETTINGS = (
    *("vite.config.*", "vitest.config.*", "vitest.workspace.*", "vitest.projects.*", "jest.config.*"),
    *("babel.config.*", ".babelrc*", ".swcrc", "postcss.config.*", ".postcssrc*"),
)
_HOOKS = re.compile(
    r"\b(?:setupFiles\w*|globalSetup|globalTeardown|testEnvironment|testRunner|runner|snapshotSerializers)"
    r"[\"']?\s*:\s*(\[[^\]]*\]|.*)|(?:\bfrom|\bimport|\brequire\()\s*([\"']\.[^\"']*[\"'])"
)
_ENDINGS = ("", ".ts", ".js", ".mts", ".mjs", ".cjs", ".tsx")
_RUN = {
    "vitest": "run --reporter=json --coverage.enabled=false",
    "jest": "--ci --json --coverage=false --bail=0 --watchman=false --runInBand --runTestsByPath",
}


def test_files(change: Change) -> list[str]:
    found = [p for p in under(change.path, sorted(change.after)) if _TEST_FILE.search(p) and "node_modules/" not in p]
    # Where tests are named as such, the other files beside them are helpers.
    found = [path for path in found if _NAMED_AS_TEST.search(path)] or found
    return found if found and any(Workspace(change).runner(folder) for folder in _packages(change)) else []


def recipes(change: Change, files: list[str]) -> list[Recipe]:
    workspace = Workspace(change)
    first = next((path for path in files if path in change.tests), choose(change, files, 1, 0)[0])
    owner = next((folder for folder in (*parents(first), "") if workspace.runner(folder)), None)
    if owner is None:
        return []
    runner = workspace.runner(owner)
    settings = {path for path in change.after if any(fnmatchcase(name_of(path), glob) for glob in _SETTINGS)}
    configured = {folder_of(path) for path in settings if name_of(path).startswith(runner[:4])}
    root = next(f for f in (*parents(first), "") if f == owner or f in configured or workspace.scripts_tests(f))
    chosen = choose(change, under(root, files), _FILES, _BYTES)
    mocks = {path for path in change.after if "__mocks__/" in path}
    hooks = {hook for path in (*settings, inside(root, "package.json")) for hook in _hooks(change, path)}
    start = f'CI=true NO_COLOR=1 PATH="{_bins(root)}:$PATH" {workspace.node_options(root)}{runner} {_RUN[runner]}'
    targets = shlex.join(relative(path, root).removeprefix("./" * (runner == "vitest")) for path in chosen)
    run = f'({within(root, f"{start} {targets}")} --outputFile="$TMPDIR/report.json")\n{helper("jest")}'
    light = Recipe(
        command=run,
        hidden=frozenset(support(change, chosen, files) | settings | mocks | (hooks - {*change.source})),
        scope=scope(len(chosen), len(files), "test files"),
        needs=("node", "npm", "npx"),
        keys=workspace.install(root, whole=False),
        lacking="Cannot find (module|package)|Failed to (resolve|load)|ERR_MODULE_NOT_FOUND|bindings file",
        clear=(*_SETTINGS, "*/__mocks__/*"),
    )
    builds, is_committed = workspace.builds(first)
    built = replace(light, command="\n".join([*builds, run]))
    found = [built] if is_committed or not builds else [light, built]
    return [*found, replace(built, keys=workspace.install(root, whole=True))]


def _packages(change: Change) -> list[str]:
    return [folder_of(path) for path in change.before if name_of(path) == "package.json"]


def _bins(root: str) -> str:
    return ":".join(f"$PWD/{'../' * up}node_modules/.bin" for up in range(root.count("/") + 1 + bool(root)))


def _hooks(change: Change, settings: str) -> Iterator[str]:
    """The files that a runner's settings load before any test, and which could therefore decide every result."""
    for match in _HOOKS.finditer(change.text(settings)):
        for name in re.findall(r"[\"']([^\"']+)[\"']", match[1] or match[2]):
            path = os.path.normpath(inside(folder_of(settings), name.replace("<rootDir>", ".")))
            found = [path + ending for ending in _ENDINGS if path + ending in change.after]
            # What the settings import from the project's own source is the agent's to change.
            yield from (p for p in found if match[1] or not re.search(r"(^|/)(src|lib)/|\.json$", p))
