"""Jest and Vitest, in a single package or a workspace."""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase

from fairtrial.mining.changes import CommitChange, filter_paths_under, get_file_name, get_folder, join_path
from fairtrial.mining.toolchains.node import _NodeWorkspace
from fairtrial.mining.toolchains.recipe import (
    SuiteRecipe,
    build_suite_program_command,
    choose_support_files,
    choose_test_files,
    describe_suite_scope,
    make_relative_path,
    prefix_with_cd,
)
from fairtrial.trees.tree import parent_paths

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


def test_files(change: CommitChange) -> list[str]:
    found = [
        p
        for p in filter_paths_under(change.path, sorted(change.after))
        if _TEST_FILE.search(p) and "node_modules/" not in p
    ]
    # Where tests are named as such, the other files beside them are helpers.
    found = [path for path in found if _NAMED_AS_TEST.search(path)] or found
    return (
        found
        if found and any(_NodeWorkspace(change).find_test_runner(folder) for folder in _list_package_folders(change))
        else []
    )


def recipes(change: CommitChange, files: list[str]) -> list[SuiteRecipe]:
    workspace = _NodeWorkspace(change)
    first = next((path for path in files if path in change.changed_tests), choose_test_files(change, files, 1, 0)[0])
    owner = next((folder for folder in (*parent_paths(first), "") if workspace.find_test_runner(folder)), None)
    if owner is None:
        return []
    runner = workspace.find_test_runner(owner)
    settings = {
        path for path in change.after if any(fnmatchcase(get_file_name(path), glob) for glob in _CONFIG_FILE_GLOBS)
    }
    configured = {get_folder(path) for path in settings if get_file_name(path).startswith(runner[:4])}
    root = next(
        f for f in (*parent_paths(first), "") if f == owner or f in configured or workspace.has_test_configuration(f)
    )
    chosen = choose_test_files(change, filter_paths_under(root, files), _MAX_TEST_FILES, _MAX_TEST_BYTES)
    mocks = {path for path in change.after if "__mocks__/" in path}
    hooks = {hook for path in (*settings, join_path(root, "package.json")) for hook in _find_setup_files(change, path)}
    start = f'CI=true NO_COLOR=1 PATH="{_build_bin_path(root)}:$PATH" {workspace.format_node_options(root)}{runner} {_RUNNER_ARGUMENTS[runner]}'
    targets = shlex.join(make_relative_path(path, root).removeprefix("./" * (runner == "vitest")) for path in chosen)
    run = f'({prefix_with_cd(root, f"{start} {targets}")} --outputFile="$TMPDIR/report.json")\n{build_suite_program_command("jest")}'
    light = SuiteRecipe(
        command=run,
        hidden_files=frozenset(
            choose_support_files(change, chosen, files) | settings | mocks | (hooks - {*change.changed_source})
        ),
        scope_note=describe_suite_scope(len(chosen), len(files), "test files"),
        programs=("node", "npm", "npx"),
        task_keys=workspace.build_setup_keys(root, whole=False),
        missing_dependency_pattern="Cannot find (module|package)|Failed to (resolve|load)|ERR_MODULE_NOT_FOUND|bindings file",
        patterns_to_remove=(*_CONFIG_FILE_GLOBS, "*/__mocks__/*"),
    )
    builds, is_committed = workspace.list_build_commands(first)
    built = replace(light, command="\n".join([*builds, run]))
    found = [built] if is_committed or not builds else [light, built]
    return [*found, replace(built, task_keys=workspace.build_setup_keys(root, whole=True))]


def _list_package_folders(change: CommitChange) -> list[str]:
    return [get_folder(path) for path in change.before if get_file_name(path) == "package.json"]


def _build_bin_path(root: str) -> str:
    return ":".join(f"$PWD/{'../' * up}node_modules/.bin" for up in range(root.count("/") + 1 + bool(root)))


def _find_setup_files(change: CommitChange, settings: str) -> Iterator[str]:
    """The files that a runner's settings load before any test, and which could therefore decide every result."""
    for match in _SETUP_FILE_REFERENCE.finditer(change.read_text(settings)):
        for name in re.findall(r"[\"']([^\"']+)[\"']", match[1] or match[2]):
            path = os.path.normpath(join_path(get_folder(settings), name.replace("<rootDir>", ".")))
            found = [path + ending for ending in _MODULE_SUFFIXES if path + ending in change.after]
            # What the settings import from the project's own source is the agent's to change.
            yield from (p for p in found if match[1] or not re.search(r"(^|/)(src|lib)/|\.json$", p))
