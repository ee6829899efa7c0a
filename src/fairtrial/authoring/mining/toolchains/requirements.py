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

from fairtrial.authoring.mining.split import Change, inside

_GROUPS = (("test", "tests", "testing"), ("dev", "develop", "development"))
_FILES = ("requirements-{}.txt", "requirements_{}.txt", "{}-requirements.txt", "requirements/{}.txt")
# Tools that no test imports. Without them, many projects need no set-up at all.
_UNNEEDED = re.compile(
    r"(ruff|black|isort|flake8|pylint|mypy|pyright|types|sphinx|mkdocs|furo|tox|nox|pre-commit|twine|build|wheel"
    r"|hatch|flit|coverage|coveralls|codecov|pytest-(cov|xdist|randomly|sugar)|ipython|ipdb)(-.*)?"
)


def requirements(change: Change, root: str) -> list[str]:
    manifest: dict[str, Any] = {}
    with suppress(tomllib.TOMLDecodeError):
        manifest = tomllib.loads(change.text(inside(root, "pyproject.toml"), old=True))
    try:
        base, groups = _declared(manifest, change.text(inside(root, "setup.cfg"), old=True))
        own = canonicalize_name(manifest.get("project", {}).get("name", ""))
    except (TypeError, AttributeError, configparser.Error):  # pip will say what is wrong with it
        return []
    base += [*_file(change, inside(root, "requirements.txt")), *_file(change, inside(root, "tests/requirements.txt"))]
    for names in _GROUPS:
        found = [line for name in names for line in groups.get(name, ())]
        found += [line for name in names for form in _FILES for line in _file(change, inside(root, form.format(name)))]
        if found:
            base += found
            break
    wanted = sorted(set(_usable(base, groups, own, set())))
    return [] if all(canonicalize_name(Requirement(line).name) == "pytest" for line in wanted) else wanted


def _declared(manifest: dict[str, Any], setup_cfg: str) -> tuple[list[Any], dict[str, list[Any]]]:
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


def _file(change: Change, path: str, depth: int = 0) -> Iterator[str]:
    for line in change.text(path, old=True).splitlines():
        if (other := re.match(r"(?:-r|--requirement)[ =]*(\S+)", line)) and depth < 3:
            yield from _file(change, os.path.normpath(f"{path}/../{other[1]}"), depth + 1)
        else:
            yield re.split(r"(?:^|\s)(?:#|--hash|\\$)", line)[0]


def _usable(lines: list[Any], groups: dict[str, list[Any]], own: str, seen: set[str]) -> Iterator[str]:
    """Never the project itself: a released copy would hold later fixes."""
    for line in lines:
        included = [line.get("include-group", "")] if isinstance(line, dict) else []
        with suppress(InvalidRequirement):
            needed = Requirement(line.strip() if isinstance(line, str) else "")
            if (name := canonicalize_name(needed.name)) == own:
                included = sorted(needed.extras)
            elif not _UNNEEDED.fullmatch(name):
                yield str(needed)
        for group in set(included) - seen:
            seen.add(group)
            yield from _usable(groups.get(group, []), groups, own, seen)
