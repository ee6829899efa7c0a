"""Builds the recipes that install a Python project and run its tests with pytest.

uv installs the test, development, lint and typing groups into .venv. Versions come from uv.lock, poetry.lock or
pdm.lock, or else are the newest on the day of the commit. An index without upload times gives today's versions. pytest
keeps only `-m`, `-p`, `--import-mode`, `--asyncio-mode` and `--ds` from the project's `addopts`.

`uv run`, `poetry run`, `pip install -e .`, tox 4 and common pre-commit hooks work in a trial, all on one Python.
Documentation groups, nox, Hatch and `just` are not installed. Compiled extensions are not rebuilt after an edit.
"""

import re
import shlex
from dataclasses import replace
from posixpath import basename, dirname, join

from fairtrial.mining.change import CommitChange, filter_under
from fairtrial.mining.toolchains import recipe
from fairtrial.mining.toolchains.python_commands import find_project_commands
from fairtrial.mining.toolchains.python_hooks import read_hooks
from fairtrial.mining.toolchains.python_install import build_setup_keys
from fairtrial.mining.toolchains.python_manifests import PROJECT_FILES, PythonProject
from fairtrial.mining.toolchains.python_requirements import get_package_name, look_up, read_toml
from fairtrial.mining.toolchains.recipe import SuiteRecipe, format_suite_step, make_relative_path, prefix_with_cd
from fairtrial.trees.tree import parent_paths

_MAX_TEST_FILES, _MAX_TEST_BYTES = 6, 50_000
_LARGE_SUITE_BYTES, _NEARBY_TEST_BYTES = 80_000, 15_000
_PYTEST_CONFIG_FILES = ("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml")
# The project's other addopts may ask for coverage, workers or a stop at the first failure.
_KEPT_PYTEST_OPTION = re.compile(r"(-m|-p|--import-mode|--asyncio-mode|--ds)=?(.*)")
_MISSING_DEPENDENCY = "ModuleNotFoundError|PackageNotFoundError|ImportError"


def list_test_files(change: CommitChange) -> list[str]:
    """Return the files in the mined folder that are named like Python tests."""
    paths = filter_under(change.path, sorted(change.after))
    return [path for path in paths if re.fullmatch(r"(test_.*|.*_test|tests?)\.py", basename(path))]


def build_recipes(change: CommitChange, files: list[str]) -> list[SuiteRecipe]:
    """Return recipes that run a commit's tests with pytest, one for each way of installing the project."""
    first = next((path for path in files if path in change.changed_tests), files[0])
    project = _find_project(change, first)
    chosen = recipe.choose_test_files(change, filter_under(project.root, files), _MAX_TEST_FILES, _MAX_TEST_BYTES)
    selection = _select_tests_of_large_files(change, chosen)
    note = recipe.describe_suite_scope(len(chosen), len(files), "test files")
    arguments = ["-o", "addopts=", *_list_kept_pytest_options(project), *selection]
    arguments += [make_relative_path(path, project.root) for path in chosen]
    settings = {path for path in change.after if basename(path) in ("conftest.py", *_PYTEST_CONFIG_FILES)}
    return [
        replace(
            install,
            command=prefix_with_cd(project.root, format_suite_step("pytest", *arguments)),
            hidden_files=frozenset(recipe.choose_support_files(change, chosen, files) | settings),
            scope_note=f"{note} Of a large file, it runs a part." if selection else note,
        )
        for install in _list_installs(project)
    ]


def build_installs(change: CommitChange) -> list[SuiteRecipe]:
    """Return the recipes that install the project, or none if the commit changed no Python project."""
    sources = [path for path in filter_under(change.path, change.changed_source) if path.endswith((".py", ".pyi"))]
    if not sources:
        return []
    installs = _list_installs(_find_project(change, sources[0]))
    return installs if any("setup" in install.task_keys for install in installs) else []


def _find_project(change: CommitChange, path: str) -> PythonProject:
    roots = (f for f in parent_paths(path) if any(join(f, name) in change.before for name in PROJECT_FILES))
    return PythonProject(change, next(roots, ""))


def _list_installs(project: PythonProject) -> list[SuiteRecipe]:
    """Return recipes with no command, the cheapest first: no set-up or a shared one, then the project's own build."""
    hooks = read_hooks(project.change)
    commands, tools = find_project_commands(project, hooks)
    declared = [*project.list_test_requirements(), *project.list_tool_requirements(), *hooks.requirements, *tools]
    needs_packages = bool(project.lock_file or set(map(get_package_name, declared)) - {"pytest"})
    choices = []
    if not project.needs_build:
        bare = {"env": {"PYTHONPATH": ":".join(_find_import_roots(project.change, project.root))}}
        keys = build_setup_keys(project, hooks, tools, shared=True) if needs_packages else {}
        if not (needs_packages and project.is_installable and project.name):  # so nothing puts the tree on the path
            keys["env"] = keys.get("env", {}) | bare["env"]
        choices.append(keys)
    if project.is_installable:
        choices.append(build_setup_keys(project, hooks, tools, shared=False))
    empty = SuiteRecipe("", frozenset(), "", missing_dependency=_MISSING_DEPENDENCY, project_commands=commands)
    return [replace(empty, task_keys=keys) for keys in choices]


def _find_import_roots(change: CommitChange, root: str) -> list[str]:
    folders = {dirname(path) for path in change.after if path.endswith(".py")}
    above = {parent for folder in folders for parent in (folder, *parent_paths(folder))}
    inner = [join(root, name) for name in ("src", "lib")]
    return [*(f for f in inner if f in above and f"{f}/__init__.py" not in change.after), root or "."]


def _list_kept_pytest_options(project: PythonProject) -> list[str]:
    """Return those of the project's addopts that say which tests run, and how they are loaded."""
    tables: list[object] = [read_toml(project.change, join(project.root, name)) for name in _PYTEST_CONFIG_FILES[2:]]
    tables += [project.read_ini(name) for name in _PYTEST_CONFIG_FILES[:2]]
    tables += [look_up(project.manifest, "tool", dict), project.read_ini("tox.ini"), project.setup_cfg]
    places = ("pytest.addopts", "pytest.ini_options.addopts", "tool:pytest.addopts")
    values = (look_up(table, place, list) or look_up(table, place, str) for table in tables for place in places)
    addopts = next(filter(None, values), "")
    try:
        words = shlex.split(addopts) if isinstance(addopts, str) else list(map(str, addopts))
    except ValueError:
        return []
    kept: list[str] = []
    for word, following in zip(words, [*words[1:], ""], strict=False):
        match = _KEPT_PYTEST_OPTION.fullmatch(word)
        if match and (value := match[2] or following).isprintable() and value:
            kept += [f"{match[1]}={value}"] if word.startswith("--") else [match[1], value]
    return kept


def _select_tests_of_large_files(change: CommitChange, chosen: list[str]) -> list[str]:
    """Return a `-k` option that runs only the changed and nearby tests of large files, if the suite is large."""
    if sum(map(change.get_file_size, chosen)) <= _LARGE_SUITE_BYTES:
        return []
    large = [path for path in chosen if change.get_file_size(path) > _NEARBY_TEST_BYTES // len(chosen)]
    words = []
    for path in chosen:
        new, old = change.read_definitions(path), change.read_definitions(path, old=True)
        names = [name for name in new if "test" in f"{name} {new[name]}".lower()]
        changed = [index for index, name in enumerate(names) if old.get(name) != new[name]]
        # A changed helper or table can alter any test in the file.
        if path not in large or not changed:
            words.append(basename(path))
            continue
        bytes_left = _NEARBY_TEST_BYTES // len(large)
        for distance, name in sorted((min(abs(i - at) for at in changed), name) for i, name in enumerate(names)):
            bytes_left -= len(new[name])
            if distance == 0 or bytes_left > 0:
                words.append(name)
    is_plain = all(re.fullmatch(r"[\w.-]+", word) for word in words)
    return ["-k", " or ".join(words)] if is_plain and words != [basename(path) for path in chosen] else []
