"""The packages that a Python project's tests need, read from its manifests without running any of them."""

import configparser
import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from fairtrial.mining.changes import CommitChange, join_path

_TEST_DEPENDENCY_GROUPS = (("test", "tests", "testing"), ("dev", "develop", "development"))
_REQUIREMENTS_FILE_PATTERNS = (
    "requirements-{}.txt",
    "requirements_{}.txt",
    "{}-requirements.txt",
    "requirements/{}.txt",
)
# Tools that no test imports. Without them, many projects need no set-up at all.
_UNNEEDED_PACKAGE = re.compile(
    r"(ruff|black|isort|flake8|pylint|mypy|pyright|types|sphinx|mkdocs|furo|tox|nox|pre-commit|twine|build|wheel"
    r"|hatch|flit|coverage|coveralls|codecov|pytest-(cov|xdist|randomly|sugar)|ipython|ipdb)(-.*)?"
)


def read_test_requirements(change: CommitChange, root: str) -> list[str]:
    manifest: dict[str, Any] = {}
    with suppress(tomllib.TOMLDecodeError):
        manifest = tomllib.loads(change.read_text(join_path(root, "pyproject.toml"), old=True))
    try:
        base, groups = _read_declared_dependencies(manifest, change.read_text(join_path(root, "setup.cfg"), old=True))
        own = canonicalize_name(manifest.get("project", {}).get("name", ""))
    except (TypeError, AttributeError, configparser.Error):  # pip will say what is wrong with it
        return []
    base += [
        *_read_requirements_file(change, join_path(root, "requirements.txt")),
        *_read_requirements_file(change, join_path(root, "tests/requirements.txt")),
    ]
    for names in _TEST_DEPENDENCY_GROUPS:
        found = [line for name in names for line in groups.get(name, ())]
        found += [
            line
            for name in names
            for form in _REQUIREMENTS_FILE_PATTERNS
            for line in _read_requirements_file(change, join_path(root, form.format(name)))
        ]
        if found:
            base += found
            break
    wanted = sorted(set(_expand_and_filter_requirements(base, groups, own, set())))
    return [] if all(canonicalize_name(Requirement(line).name) == "pytest" for line in wanted) else wanted


def _read_declared_dependencies(manifest: dict[str, Any], setup_cfg: str) -> tuple[list[Any], dict[str, list[Any]]]:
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


def _expand_and_filter_requirements(
    lines: list[Any], groups: dict[str, list[Any]], own: str, seen: set[str]
) -> Iterator[str]:
    """Never the project itself: a released copy would hold later fixes."""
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
            yield from _expand_and_filter_requirements(groups.get(group, []), groups, own, seen)
