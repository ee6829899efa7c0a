"""Builds the recipes for a JavaScript package or workspace: finds its test runner, and the files that it must hide.

node_install.py installs the project, node_commands.py finds its linters, and each runner has a module of its own.

The lock file chooses npm, pnpm, Yarn or Bun. Without one, npm resolves versions as of the commit's date, but Yarn 2 or
later and pnpm before 10.16 get today's. In a trial, `install` does nothing until the agent changes the dependencies.
Install scripts run only if the tests fail without them. A pnpm workspace gets only its top, the tested package and what
that needs. Yarn's Plug'n'Play and Vitest's type tests are off. Checks can come from ESLint, Biome, oxlint, standard,
xo, Prettier, tsc and tsd.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from posixpath import basename, dirname, join, normpath

from fairtrial.mining.change import CommitChange, filter_under
from fairtrial.mining.toolchains import node_jest, node_mocha, node_test_runner, recipe
from fairtrial.mining.toolchains.node_commands import list_project_commands
from fairtrial.mining.toolchains.node_install import build_setup_keys
from fairtrial.mining.toolchains.node_runner import RunnerRequest
from fairtrial.mining.toolchains.node_scripts import ScriptCommand, get_program_name, keep_options
from fairtrial.mining.toolchains.node_workspace import NodeWorkspace, format_bin_path, list_folders_upward
from fairtrial.mining.toolchains.recipe import SuiteRecipe, format_suite_step, make_relative_path, prefix_with_cd

_RUNNERS = {
    "vitest": node_jest.build_vitest_command,
    "jest": node_jest.build_jest_command,
    "mocha": node_mocha.build_command,
    "node:test": node_test_runner.build_command,
}
_SETTINGS_GLOBS = {
    "vitest": ("vite.config.*", "vitest.config.*", "vitest.*.config.*", "vitest.workspace.*", "vitest.projects.*"),
    "jest": ("jest.config.*",),
    "mocha": (".mocharc*", "mocha.opts"),
    "node:test": (),
}
_COMPILER_SETTINGS_GLOBS = ("babel.config.*", ".babelrc*", ".swcrc", "postcss.config.*", ".postcssrc*")
_MAX_TEST_FILES, _MAX_TEST_BYTES = 3, 40_000  # each file starts a worker and compiles what it imports
_NAMED_AS_TEST = re.compile(r"(^|[./])(test|spec)\.[cm]?[jt]sx?$")
_IN_TEST_FOLDER = re.compile(r"(^|/)(__tests__|tests?|specs?)/.*(?<!\.d)(?<!-d)\.[cm]?[jt]sx?$")
_NOT_TESTS = re.compile(r"(^|/)(node_modules|_*fixtures?_*)/")
_DEFINES_TEST = re.compile(r"^\s*(await )?(describe|it|test|suite)(\.\w+)*[(`]", re.MULTILINE)
_IMPORTS_NODE_TEST = re.compile(r"[\"']node:test[\"']")
_SETUP_FILE_REFERENCE = re.compile(
    r"\b(?:setupFiles\w*|globalSetup|globalTeardown|testEnvironment|testRunner|runner|snapshotSerializers)"
    r"[\"']?\s*:\s*(\[[^\]]*\]|.*)|(?:\bfrom|\bimport|\brequire\()\s*([\"']\.[^\"']*[\"'])"
)
# In NODE_OPTIONS or in Mocha's settings, which may be JSON, JavaScript, YAML or bare options.
_PRELOADED_FILES = re.compile(r"(?:\b(?:require|file|import|loader)|-r)[\"']?[:= ] *(\[[^\]]*\]|(?:\s*\n *- .*)+|\S+)")
_PROJECT_SOURCE = re.compile(r"(^|/)(src|lib)/|\.json$")  # the agent's to change, even if the settings load it
_LISTS_PROJECTS = re.compile(r"vitest\.(workspace|projects)\.|\b(projects|workspace)\s*:")
_MODULE_SUFFIXES = ("", ".ts", ".js", ".mts", ".mjs", ".cjs", ".tsx", "/index.js")
_MISSING_DEPENDENCY = "Cannot find (module|package)|Failed to (resolve|load)|ERR_MODULE_NOT_FOUND|bindings file"


def list_test_files(change: CommitChange) -> list[str]:
    """Return the JavaScript and TypeScript test files in the mined folder, if a known runner runs any."""
    paths = [path for path in filter_under(change.path, sorted(change.after)) if not _NOT_TESTS.search(path)]
    named = {path for path in paths if _NAMED_AS_TEST.search(path)}
    # Where the tests of a folder are named as such, the other files there are helpers.
    taken = {dirname(path) for path in named}
    others = (path for path in paths if _IN_TEST_FOLDER.search(path) and dirname(path) not in taken)
    found = sorted([*named, *(path for path in others if _DEFINES_TEST.search(change.read_text(path)))])
    workspace = NodeWorkspace(change)
    one_per_package = {workspace.find_package(path): path for path in found}
    return found if any(_find_runner(workspace, path) for path in one_per_package.values()) else []


def build_recipes(change: CommitChange, files: list[str]) -> list[SuiteRecipe]:
    """Return recipes that run a commit's tests: as they are, after a build, and after an install with scripts."""
    workspace = NodeWorkspace(change)
    first = next((p for p in files if p in change.changed_tests), recipe.choose_test_files(change, files, 1, 0)[0])
    if not (found := _find_runner(workspace, first)):
        return []
    runner, owner = found
    roots = _list_start_folders(workspace, runner, owner, first)
    package = workspace.find_package(first) or ""
    light, whole = _build_installs(workspace, package)
    inside = filter_under(max(roots[0], package, key=len), files)
    # A project may keep tests for two runners side by side.
    inside = [path for path in inside if _imports_node_test(change, path) == _imports_node_test(change, first)]
    chosen = recipe.choose_test_files(change, inside, _MAX_TEST_FILES, _MAX_TEST_BYTES)
    basic = [_add_suite(light, workspace, runner, root, chosen, files) for root in roots]
    builds, is_committed = workspace.list_build_commands(first)
    built = [replace(way, command="\n".join([*builds, way.command])) for way in basic]
    recipes = built if is_committed or not builds else [*basic, *built]
    return [*recipes, *(replace(way, task_keys=whole.task_keys) for way in built)]


def build_installs(change: CommitChange) -> list[SuiteRecipe]:
    """Return recipes with no command that install the package which the commit changed, or none if there is none."""
    workspace = NodeWorkspace(change)
    packages = (workspace.find_package(path) for path in (*change.changed_source, join(change.path, "package.json")))
    package = next((folder for folder in packages if folder is not None), None)
    return [] if package is None else list(_build_installs(workspace, package))


def _build_installs(workspace: NodeWorkspace, package: str) -> tuple[SuiteRecipe, SuiteRecipe]:
    """Return an install from the manifests alone, and one that sees the whole tree and runs install scripts."""
    light = SuiteRecipe(
        command="",
        hidden_files=frozenset(),
        scope_note="",
        programs=("node", "npm", "npx"),
        task_keys=build_setup_keys(workspace, package, whole=False),
        missing_dependency=_MISSING_DEPENDENCY,
        project_commands=list_project_commands(workspace, package),
    )
    return light, replace(light, task_keys=build_setup_keys(workspace, package, whole=True))


def _add_suite(
    install: SuiteRecipe, workspace: NodeWorkspace, runner: str, root: str, chosen: list[str], files: list[str]
) -> SuiteRecipe:
    """Return the recipe that runs the chosen test files from `root`, with nothing of the agent's to set them up."""
    change = workspace.change
    globs = (*_SETTINGS_GLOBS[runner], *_COMPILER_SETTINGS_GLOBS)
    script, arguments = _find_script(workspace, root, runner) or (ScriptCommand((), (runner,)), [])
    own_settings = {*_match_names(change, _SETTINGS_GLOBS[runner])}
    own_settings.update(_resolve(change, root, keep_options(arguments, ("--config", "-c", "--opts"), ())))
    text = "\n".join(change.read_text(path) for path in sorted(own_settings))
    text += f"\n{workspace.read_package_json(root).get(runner, '')}"
    targets = [make_relative_path(path, root) for path in chosen]
    run = _RUNNERS[runner](RunnerRequest(workspace, root, targets, script, arguments, sorted(own_settings), text))

    settings = own_settings | set(_match_names(change, globs))
    loaded = {file for path in (*settings, join(root, "package.json")) for file in _find_setup_files(change, path)}
    preloads = " ".join(_PRELOADED_FILES.findall(script.format_env() + (text if runner == "mocha" else "")))
    named = _resolve(change, root, [*run.options, *re.findall(r"[\w@./-]+", preloads)])
    loaded |= {path for path in named if not _PROJECT_SOURCE.search(path)}
    mocks = {path for path in change.after if "__mocks__/" in path}
    hidden = recipe.choose_support_files(change, chosen, files) | settings | mocks

    command = prefix_with_cd(root, f"export CI=true {script.format_env()}{format_bin_path(root)}")
    top = 'export SUITE_TREE="$PWD"; ' if run.helpers else ""
    return replace(
        install,
        command=f"({top}{command} || exit\n{run.command})\n{format_suite_step(run.report_step)}",
        hidden_files=frozenset(hidden | loaded.difference(change.changed_source)),
        scope_note=recipe.describe_suite_scope(len(chosen), len(files), "test files"),
        remove_patterns=(*globs, "*/__mocks__/*", *run.remove_patterns),
        extra_files={name: Path(__file__).with_name(name).read_bytes() for name in run.helpers},
    )


def _find_runner(workspace: NodeWorkspace, test: str) -> tuple[str, str] | None:
    """Return the runner of a test file, and the folder of the nearest package that uses it."""
    folders = [folder for folder in list_folders_upward(dirname(test)) if folder in workspace.folders]
    if folders and _imports_node_test(workspace.change, test):
        return "node:test", next((f for f in folders if _find_script(workspace, f, "node:test")), folders[0])
    for folder in folders:
        scripted = (name for script in workspace.list_test_commands(folder) for name in _RUNNERS if _runs(script, name))
        installed = (name for name in _RUNNERS if name in workspace.list_dependencies(folder))
        if runner := next(scripted, None) or next(installed, None):
            return runner, folder
    return None


def _imports_node_test(change: CommitChange, test: str) -> bool:
    return _IMPORTS_NODE_TEST.search(change.read_text(test)) is not None


def _runs(script: ScriptCommand, runner: str) -> bool:
    """Return whether a command starts a runner, perhaps under another program such as a coverage tool."""
    return "--test" in script.words if runner == "node:test" else runner in map(get_program_name, script.words)


def _find_script(workspace: NodeWorkspace, folder: str, runner: str) -> tuple[ScriptCommand, list[str]] | None:
    """Return the first command of a package's test scripts that starts a runner, and its words for that runner."""
    for script in workspace.list_test_commands(folder):
        if _runs(script, runner):
            names = ("node", "tsx") if runner == "node:test" else (runner,)
            start = next((n for n, word in enumerate(script.words) if get_program_name(word) in names), 0)
            return script, script.values[start + 1 :]
    return None


def _list_start_folders(workspace: NodeWorkspace, runner: str, owner: str, test: str) -> list[str]:
    """Return where to start the runner: nearest the test with a script or settings, then above with `projects`."""
    settings = [path for path in _match_names(workspace.change, _SETTINGS_GLOBS[runner]) if "mocha.opts" not in path]
    configured = {dirname(path) for path in settings}
    folders = list_folders_upward(dirname(test))
    nearest = next(f for f in folders if f == owner or f in configured or runner in workspace.read_package_json(f))
    # Settings that list several projects may be imported by each of them, and then work only from their own folder.
    listing = {dirname(path) for path in settings if _LISTS_PROJECTS.search(path + workspace.change.read_text(path))}
    return [nearest, *[folder for folder in list_folders_upward(nearest)[1:] if folder in listing][:1]]


def _match_names(change: CommitChange, globs: Iterable[str]) -> list[str]:
    """Return the commit's files whose names match one of the globs."""
    return [path for glob in globs for path in change.after if fnmatchcase(basename(path), glob)]


def _resolve(change: CommitChange, folder: str, names: Iterable[str]) -> Iterator[str]:
    """Yield the commit's files that these module names or `--option=name` words stand for, seen from `folder`."""
    for name in names:
        path = normpath(join(folder, name.rpartition("=")[2].replace("<rootDir>", ".")))
        candidates = [*(path + ending for ending in _MODULE_SUFFIXES), re.sub(r"js$", "ts", path)]
        yield from (candidate for candidate in candidates if candidate in change.after)


def _find_setup_files(change: CommitChange, settings: str) -> Iterator[str]:
    """Yield the files that a test runner's settings load before any test, and which could so decide every result."""
    for match in _SETUP_FILE_REFERENCE.finditer(change.read_text(settings)):
        found = _resolve(change, dirname(settings), re.findall(r"[\"']([^\"']+)[\"']", match[1] or match[2]))
        yield from (path for path in found if match[1] or not _PROJECT_SOURCE.search(path))
