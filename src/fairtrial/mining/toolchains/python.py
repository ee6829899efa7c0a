"""Builds the recipes that install a Python project's test requirements and run its tests with pytest."""

import configparser
import os
import re
import shlex
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from posixpath import basename, dirname, join
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from fairtrial.mining.change import CommitChange, filter_under
from fairtrial.mining.toolchains import recipe
from fairtrial.mining.toolchains.recipe import SuiteRecipe, format_suite_step, make_relative_path, prefix_with_cd
from fairtrial.trees.tree import parent_paths

_MAX_TEST_FILES, _MAX_TEST_BYTES = 20, 100_000
_LARGE_FILE_BYTES, _BYTES_RUN_OF_LARGE_FILE = 80_000, 15_000
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_PYTEST_CONFIG_FILES = ("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml")
_PIP_INSTALL = "python -m venv .venv && .venv/bin/pip install --quiet --disable-pip-version-check"
_TEST_DEPENDENCY_GROUPS = (("test", "tests", "testing"), ("dev", "develop", "development"))
_REQUIREMENTS_FILES = ("requirements-{}.txt", "requirements_{}.txt", "{}-requirements.txt", "requirements/{}.txt")
# Tools that no test imports. Without them, many projects need no set-up at all.
_UNNEEDED_PACKAGE = re.compile(
    r"(ruff|black|isort|flake8|pylint|mypy|pyright|types|sphinx|mkdocs|furo|tox|nox|pre-commit|twine|build|wheel"
    r"|hatch|flit|coverage|coveralls|codecov|pytest-(cov|xdist|randomly|sugar)|ipython|ipdb)(-.*)?"
)


def list_test_files(change: CommitChange) -> list[str]:
    """Return the files in the mined folder that are named like Python tests."""
    paths = filter_under(change.path, sorted(change.after))
    return [path for path in paths if re.fullmatch(r"(test_.*|.*_test|tests?)\.py", basename(path))]


def build_recipes(change: CommitChange, files: list[str]) -> list[SuiteRecipe]:
    """Return recipes that run a commit's tests with pytest: from the source tree, then after an editable install."""
    first = next((path for path in files if path in change.changed_tests), files[0])
    root = next((p for p in parent_paths(first) if any(join(p, name) in change.before for name in _PROJECT_FILES)), "")
    chosen = recipe.choose_test_files(change, filter_under(root, files), _MAX_TEST_FILES, _MAX_TEST_BYTES)
    selection = _select_tests_of_large_files(change, chosen)
    note = recipe.describe_suite_scope(len(chosen), len(files), "test files")
    # The project's addopts may ask for coverage, workers or a stop at the first failure.
    arguments = ["-o", "addopts=", *_find_import_mode_option(change, root), *selection]
    arguments += [make_relative_path(path, root) for path in chosen]
    settings = {path for path in change.after if basename(path) in ("conftest.py", *_PYTEST_CONFIG_FILES)}
    basic = SuiteRecipe(
        command=prefix_with_cd(root, format_suite_step("pytest", *arguments)),
        hidden_files=frozenset(recipe.choose_support_files(change, chosen, files) | settings),
        scope_note=f"{note} Of a large file, it runs a part." if selection else note,
        task_keys={"env": {"PYTHONPATH": ":".join(_find_import_roots(change, root))}},
        missing_dependency="ModuleNotFoundError|PackageNotFoundError|ImportError",
    )
    needed = read_test_requirements(change, root)
    install = f"{_PIP_INSTALL} {shlex.join(['pytest', *needed])}"
    if needed:  # named outright, so that every commit with these requirements shares one build
        basic = replace(basic, task_keys=basic.task_keys | {"setup": install, "setup_files": []})
    if not any(join(root, name) in change.before for name in _PROJECT_FILES):
        return [basic]
    # A starting tree has no tags to take a version from.
    setup = f"export SETUPTOOLS_SCM_PRETEND_VERSION=9999 && {install} -e {shlex.quote(f'./{root}')}"
    return [basic, replace(basic, task_keys={"setup": setup})]


def _find_import_roots(change: CommitChange, root: str) -> list[str]:
    folders = {dirname(path) for path in change.after if path.endswith(".py")}
    above = {parent for folder in folders for parent in (folder, *parent_paths(folder))}
    inner = [join(root, name) for name in ("src", "lib")]
    return [*(f for f in inner if f in above and f"{f}/__init__.py" not in change.after), root or "."]


def _find_import_mode_option(change: CommitChange, root: str) -> list[str]:
    text = "\n".join(change.read_text(join(root, name)) for name in (*_PYTEST_CONFIG_FILES, *_PROJECT_FILES, "tox.ini"))
    return [f"--import-mode={mode}" for mode in re.findall(r"--import-mode[=\s\"',]+(\w+)", text)[:1]]


def _select_tests_of_large_files(change: CommitChange, chosen: list[str]) -> list[str]:
    """Return a `-k` option that runs only the changed and nearby tests of very large files, if there are any."""
    words = []
    for path in chosen:
        new, old = change.read_definitions(path), change.read_definitions(path, old=True)
        names = [name for name in new if "test" in f"{name} {new[name]}".lower()]
        changed = [index for index, name in enumerate(names) if old.get(name) != new[name]]
        # A changed helper or table can alter any test in the file.
        if change.get_file_size(path) <= _LARGE_FILE_BYTES or not changed:
            words.append(basename(path))
            continue
        bytes_left = _BYTES_RUN_OF_LARGE_FILE
        for distance, name in sorted((min(abs(i - at) for at in changed), name) for i, name in enumerate(names)):
            bytes_left -= len(new[name])
            if distance == 0 or bytes_left > 0:
                words.append(name)
    is_plain = all(re.fullmatch(r"[\w.-]+", word) for word in words)
    return ["-k", " or ".join(words)] if is_plain and words != [basename(path) for path in chosen] else []


def read_test_requirements(change: CommitChange, root: str) -> list[str]:
    """Return the packages that a Python project's tests need, read from its manifests without running any code."""
    manifest: dict[str, Any] = {}
    with suppress(tomllib.TOMLDecodeError):
        manifest = tomllib.loads(change.read_text(join(root, "pyproject.toml"), old=True))
    try:
        base, groups = _read_declared_dependencies(manifest, change.read_text(join(root, "setup.cfg"), old=True))
        own = canonicalize_name(manifest.get("project", {}).get("name", ""))
    except (TypeError, AttributeError, configparser.Error):  # pip will say what is wrong with it
        return []
    for file in ("requirements.txt", "tests/requirements.txt"):
        base += _read_requirements_file(change, join(root, file))
    for names in _TEST_DEPENDENCY_GROUPS:
        found = [line for name in names for line in groups.get(name, ())]
        paths = [join(root, pattern.format(name)) for name in names for pattern in _REQUIREMENTS_FILES]
        found += [line for path in paths for line in _read_requirements_file(change, path)]
        if found:
            base += found
            break
    wanted = sorted(set(_expand_requirements(base, groups, own, set())))
    return [] if all(canonicalize_name(Requirement(line).name) == "pytest" for line in wanted) else wanted


def _read_declared_dependencies(manifest: dict[str, Any], setup_cfg: str) -> tuple[list[Any], dict[str, list[Any]]]:
    """Return the base dependencies and the optional groups that pyproject.toml and setup.cfg declare."""
    project, tool = manifest.get("project", {}), manifest.get("tool", {})
    poetry, ini = tool.get("poetry", {}), configparser.ConfigParser(interpolation=None, strict=False)
    ini.read_string(setup_cfg)
    extras = ini["options.extras_require"] if ini.has_section("options.extras_require") else {}
    tables = [
        project.get("optional-dependencies", {}),
        manifest.get("dependency-groups", {}),
        {name: group.get("dependencies", {}) for name, group in poetry.get("group", {}).items()},
        {"dev": [*poetry.get("dev-dependencies", {}), *tool.get("uv", {}).get("dev-dependencies", ())]},
        {name: lines.splitlines() for name, lines in extras.items()},
    ]
    groups: dict[str, list[Any]] = {}
    for table in tables:
        for name, lines in table.items():
            groups.setdefault(name, []).extend(lines)
    base = [*project.get("dependencies", ()), *(name for name in poetry.get("dependencies", {}) if name != "python")]
    return base + ini.get("options", "install_requires", fallback="").splitlines(), groups


def _read_requirements_file(change: CommitChange, path: str, depth: int = 0) -> Iterator[str]:
    for line in change.read_text(path, old=True).splitlines():
        if (other := re.match(r"(?:-r|--requirement)[ =]*(\S+)", line)) and depth < 3:
            yield from _read_requirements_file(change, os.path.normpath(f"{path}/../{other[1]}"), depth + 1)
        else:
            yield re.split(r"(?:^|\s)(?:#|--hash|\\$)", line)[0]


def _expand_requirements(lines: list[Any], groups: dict[str, list[Any]], own: str, seen: set[str]) -> Iterator[str]:
    """Yield requirements with included groups expanded, leaving out development tools and the project itself."""
    # A released copy of the project would hold later fixes.
    for line in lines:
        included = [line.get("include-group", "")] if isinstance(line, dict) else []
        with suppress(InvalidRequirement):
            needed = Requirement(line.strip() if isinstance(line, str) else "")
            if (name := canonicalize_name(needed.name)) == own:
                included = sorted(needed.extras)
            elif not _UNNEEDED_PACKAGE.fullmatch(name):
                yield str(needed)
        for group in set(included) - seen:
            seen.add(group)
            yield from _expand_requirements(groups.get(group, []), groups, own, seen)


def build_installs(change: CommitChange) -> list[SuiteRecipe]:
    """Return the recipes that install the project."""
    return []
