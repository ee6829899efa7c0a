"""Reads what a Python project is and what it needs from the starting tree's manifests, without running any code."""

import configparser
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from posixpath import dirname, join, normpath
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from fairtrial.mining.change import CommitChange, filter_under
from fairtrial.mining.toolchains.python_requirements import (
    convert_poetry_range,
    convert_poetry_table,
    expand_includes,
    look_up,
    parse_requirement,
    read_locked_versions,
    read_toml,
    read_uv_versions,
)
from fairtrial.trees.tree import parent_paths

PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
UNKNOWN_VERSION = "9999"  # a starting tree has no tags to take a version from
TEST_GROUP = re.compile(r"test(s|ing)?")
DEV_GROUP = re.compile(r"dev(elop(ment)?)?")
# The other groups, extras, requirements files and tox environments whose packages a contributor uses.
TOOL_GROUP = re.compile(
    r"lint(ing|ers?)?|typ(ing|es?|e-?check(ing)?)|mypy|style|format(ting)?|fmt|checks?|qa|quality|pre-commit"
    r"|flake8|ruff|black|tests?-(random|parallel|cov|coverage|core|base|common|unit)"
)
_LOCK_FILES = ("uv.lock", "poetry.lock", "pdm.lock")
_REQUIREMENTS_FILE = re.compile(r"requirements[-_/]([\w-]+)\.txt|(\w+)[-_/]requirements\.txt")
_VERSION_LINE = re.compile(r"""^(?:__version__|VERSION)\b[^=\n]*=\s*["']([^"'\n]+)["']""", re.MULTILINE)
# Signs that only the build backend can make the project importable: it compiles code, or writes a version file.
_BUILD_STEP = re.compile(r"ext[-_]modules|maturin|scikit[-_]build|mesonpy|write_to|version[-_]file")


@dataclass(frozen=True)
class PythonProject:
    """The Python project in the folder `root` of a commit's starting tree. What is malformed counts as absent."""

    change: CommitChange
    root: str

    def read_text(self, name: str) -> str:
        """Return the text of a file in the project's folder, or ""."""
        return self.change.read_text(join(self.root, name), old=True)

    def read_ini(self, name: str) -> dict[str, dict[str, str]]:
        """Return the sections of an INI file in the project's folder."""
        return _parse_ini(self.read_text(name))

    @cached_property
    def manifest(self) -> dict[str, Any]:
        """The content of pyproject.toml."""
        return read_toml(self.change, join(self.root, "pyproject.toml"))

    @cached_property
    def setup_cfg(self) -> dict[str, dict[str, str]]:
        """The sections of setup.cfg."""
        return self.read_ini("setup.cfg")

    @cached_property
    def tox_ini(self) -> dict[str, dict[str, str]]:
        """The sections of tox.ini, which pyproject.toml may hold as text."""
        return _parse_ini(self.read_text("tox.ini") or look_up(self.manifest, "tool.tox.legacy_tox_ini", str))

    @cached_property
    def lock_file(self) -> str:
        """The path of the lock file, or "". A member of a uv workspace has the one above it."""
        paths = [join(self.root, name) for name in _LOCK_FILES]
        above = [join(folder, "uv.lock") for folder in (*parent_paths(self.root), "")] if self.root else []
        paths += [path for path in above if self.root in _list_local_folders(self.change, path)]
        return next((path for path in paths if look_up(read_toml(self.change, path), "package", list)), "")

    @property
    def uses_uv_lock(self) -> bool:
        """Whether its lock file is uv's."""
        return self.lock_file.endswith("uv.lock")

    @cached_property
    def locked_versions(self) -> list[str] | None:
        """A requirement for each locked package, or None if there is no lock file or only uv can read it."""
        lock = read_toml(self.change, self.lock_file)
        if self.uses_uv_lock:
            return read_uv_versions(lock)
        return read_locked_versions(lock) if lock else None

    @property
    def uses_poetry(self) -> bool:
        """Whether Poetry manages it."""
        return self.lock_file.endswith("poetry.lock") or bool(look_up(self.manifest, "tool.poetry", dict))

    @property
    def uses_pip(self) -> bool:
        """Whether it has no other installer. Only then is pip installed, since pip holds copies of popular packages."""
        return not (self.uses_uv_lock or self.uses_poetry)

    @property
    def uses_tox(self) -> bool:
        """Whether it has environments for tox, and does not only keep other tools' settings in tox.ini."""
        has_sections = any(section.startswith("testenv") for section in self.tox_ini)
        return has_sections or bool(self.read_text("tox.toml") or look_up(self.manifest, "tool.tox", dict))

    @cached_property
    def name(self) -> str:
        """The project's normalised name, or "" if only running setup.py would tell."""
        name = self._read_field("name")
        return canonicalize_name(name) if re.fullmatch(r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?", name, re.ASCII) else ""

    @property
    def version(self) -> str:
        """The version that the manifest or the package's own files state."""
        package = join(self.import_folder, self.name.replace("-", "_"))
        endings = (".py", "/__init__.py", "/__about__.py", "/_version.py", "/version.py", "/__version__.py")
        texts = (self.change.read_text(package + ending, old=True) for ending in endings)
        for text in (self._read_field("version"), *(found for each in texts for found in _VERSION_LINE.findall(each))):
            try:
                return str(Version(text))
            except InvalidVersion:
                continue
        return UNKNOWN_VERSION

    @cached_property
    def import_folder(self) -> str:
        """The folder that holds the project's packages."""
        sources = [path for path in filter_under(self.root, self.change.before) if path.endswith(".py")]
        package = self.name.replace("-", "_")
        own = [dirname(dirname(path)) for path in sources if f"/{path}".endswith(f"/{package}/__init__.py")]
        usual = [join(self.root, name) for name in ("src", "lib")]
        usual = [f for f in usual if filter_under(f, sources) and f"{f}/__init__.py" not in self.change.before]
        return self.root if self.root in own else next(iter(usual + sorted(own, key=len)), self.root)

    @property
    def python_range(self) -> str:
        """The versions of Python that the project allows, as a specifier."""
        poetry = look_up(self.manifest, "tool.poetry.dependencies.python", str)
        return convert_poetry_range(look_up(self.manifest, "project.requires-python", str) or poetry)

    @property
    def entry_points(self) -> dict[str, dict[str, Any]]:
        """The project's entry points by group, its programs included."""
        groups = look_up(self.manifest, "tool.poetry.plugins", dict) | look_up(
            self.manifest, "project.entry-points", dict
        )
        for group, text in self.setup_cfg.get("options.entry_points", {}).items():
            groups[group] = dict(re.findall(r"(\S+?)\s*=\s*(\S+)", text))
        for place in ("tool.poetry.scripts", "project.scripts"):
            if scripts := look_up(self.manifest, place, dict):
                groups["console_scripts"] = scripts
        return {group: table for group, table in groups.items() if isinstance(table, dict)}

    @property
    def is_installable(self) -> bool:
        """Whether the project is a package, and not only a folder with settings for its tools."""
        is_marked_off = re.search(r"^package(-mode)?\s*=\s*false", self.read_text("pyproject.toml"), re.MULTILINE)
        return bool(self.name or self.read_text("setup.py")) and not is_marked_off

    @property
    def needs_build(self) -> bool:
        """Whether only its build backend can install the project, or say what it needs."""
        script, dynamic = self.read_text("setup.py"), look_up(self.manifest, "project.dynamic", list)
        hides_needs = re.search("install_requires|extras_require|entry_points", script) or (
            "dependencies" in dynamic and not self.uses_poetry
        )
        return self.is_installable and bool(
            hides_needs or _BUILD_STEP.search(script + self.read_text("pyproject.toml"))
        )

    @property
    def build_requirements(self) -> list[str]:
        """What an editable install needs, if it is to fetch nothing."""
        found = self._expand(look_up(self.manifest, "build-system.requires", list) or ["setuptools"])
        more = {"hatchling": "editables", "pdm-backend": "editables", "setuptools": "wheel"}
        return found + [extra for backend, extra in more.items() if any(line.startswith(backend) for line in found)]

    @property
    def dependencies(self) -> list[str]:
        """What the project needs in order to run."""
        poetry = look_up(self.manifest, "tool.poetry.dependencies", dict)
        required = {name: keys for name, keys in poetry.items() if not look_up(keys, "optional", bool)}
        lines = [*look_up(self.manifest, "project.dependencies", list), *convert_poetry_table(required)]
        return self._expand(lines + self.setup_cfg.get("options", {}).get("install_requires", "").splitlines())

    @cached_property
    def groups(self) -> dict[str, list[Any]]:
        """The lines of each extra, dependency group and requirements file, by its normalised name."""
        manifest, poetry = self.manifest, look_up(self.manifest, "tool.poetry", dict)
        groups: dict[str, list[Any]] = defaultdict(list)
        places = (
            "project.optional-dependencies",
            "dependency-groups",
            "tool.pdm.dev-dependencies",
            "tool.poetry.extras",
        )
        for place in places:
            for name, lines in look_up(manifest, place, dict).items():
                groups[canonicalize_name(name)] += lines if isinstance(lines, list) else []
        for name, group in look_up(poetry, "group", dict).items():
            groups[canonicalize_name(name)] += convert_poetry_table(look_up(group, "dependencies", dict))
        groups["dev"] += convert_poetry_table(look_up(poetry, "dev-dependencies", dict))
        groups["dev"] += look_up(manifest, "tool.uv.dev-dependencies", list)
        for name, text in self.setup_cfg.get("options.extras_require", {}).items():
            groups[canonicalize_name(name)] += text.splitlines()
        for path in sorted(filter_under(self.root, self.change.before)) if not self.lock_file else ():
            relative = path.removeprefix(f"{self.root}/")
            if match := _REQUIREMENTS_FILE.fullmatch(relative):
                groups[canonicalize_name(match[1] or match[2])] += self._read_requirements_file(relative)
        return dict(groups)

    def list_test_requirements(self) -> list[str]:
        """Return what the project's tests cannot do without."""
        lines = self._list_group_lines(TEST_GROUP) or self._list_group_lines(DEV_GROUP)
        if not self.lock_file:
            lines += self._read_requirements_file("requirements.txt")
        return sorted({*self.dependencies, *self._expand(lines)})

    def list_tool_requirements(self) -> list[str]:
        """Return the packages of the development, lint and typing groups, and those that tox would install."""
        lines = self._list_group_lines(DEV_GROUP) + self._list_group_lines(TOOL_GROUP)
        lines += [{"include-group": name} for name in look_up(self.manifest, "tool.uv.default-groups", list)]
        for section, keys in self.tox_ini.items():
            if section == "testenv" or TOOL_GROUP.fullmatch(section.removeprefix("testenv:")):
                deps = keys.get("deps", "").replace("{toxinidir}/", "").splitlines()
                lines += expand_includes(self.change, deps, self.root)
        return self._expand(lines)

    @cached_property
    def local_projects(self) -> list["PythonProject"]:
        """The projects in the tree that must be importable: this one, and the others that uv.lock names."""
        others = _list_local_folders(self.change, self.lock_file) if self.uses_uv_lock else []
        folders = sorted({self.root, *others})
        return [self if folder == self.root else PythonProject(self.change, folder) for folder in folders]

    def _read_field(self, key: str) -> str:
        found = look_up(self.manifest, f"project.{key}", str) or look_up(self.manifest, f"tool.poetry.{key}", str)
        return found or self.setup_cfg.get("metadata", {}).get(key, "")

    def _read_requirements_file(self, name: str) -> Iterator[str]:
        return expand_includes(self.change, [f"-r {name}"], self.root)

    def _list_group_lines(self, names: re.Pattern[str]) -> list[Any]:
        return [line for name, lines in self.groups.items() if names.fullmatch(name) for line in lines]

    def _expand(self, lines: Iterable[object]) -> list[str]:
        """Return requirements with included groups expanded. The project is left out: a release may hold the fix."""
        found, seen, pending = set(), set[str](), list(lines)
        while pending:
            line = pending.pop()
            included = {look_up(line, "include-group", str)}
            if needed := parse_requirement(line):
                if canonicalize_name(needed.name) == self.name:
                    included = needed.extras
                else:
                    found.add(str(needed))
            for group in set(map(canonicalize_name, included)) - seen:
                seen.add(group)
                pending += self.groups.get(group, [])
        return sorted(found)


def _list_local_folders(change: CommitChange, lock_file: str) -> list[str]:
    """Return the folders of the tree that a uv.lock installs packages from."""
    packages = look_up(read_toml(change, lock_file), "package", list)
    paths = [look_up(each, f"source.{kind}", str) for each in packages for kind in ("editable", "virtual", "directory")]
    folders = (normpath(f"/{dirname(lock_file)}/{path}").strip("/") for path in paths if path)
    return [folder for folder in folders if any(join(folder, name) in change.before for name in PROJECT_FILES)]


def _parse_ini(text: str) -> dict[str, dict[str, str]]:
    ini = configparser.ConfigParser(interpolation=None, strict=False)
    ini.optionxform = str  # type: ignore[assignment,method-assign]  # the names of entry points keep their case
    try:
        ini.read_string(text)
    except (configparser.Error, AttributeError):
        return {}
    return {section: dict(ini[section]) for section in ini.sections()}
