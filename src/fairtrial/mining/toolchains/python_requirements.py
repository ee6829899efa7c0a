"""Reads Python requirements in the forms that projects write them: lines, requirements files, and Poetry's tables."""

import os
import platform
import re
import tomllib
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, TypeVar

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from fairtrial.mining.change import CommitChange

T = TypeVar("T")
_MAX_INCLUDE_DEPTH = 3


def read_toml(change: CommitChange, path: str) -> dict[str, Any]:
    """Return a TOML file of the starting tree, or nothing if it is absent or malformed."""
    return _parse_toml(change.read_text(path, old=True))


@lru_cache(maxsize=16)  # a lock file is long, and is read several times for each commit
def _parse_toml(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError):
        return {}


def look_up(table: object, path: str, kind: type[T]) -> T:
    """Return the value at a dotted path in nested tables, or an empty `kind` if it is absent or of another type."""
    for key in path.split("."):
        table = table.get(key) if isinstance(table, dict) else None
    return table if isinstance(table, kind) else kind()


def parse_requirement(line: object) -> Requirement | None:
    """Return the requirement that a line states, or None if it states none that can be fetched."""
    if not isinstance(line, str):
        return None
    line = " ".join(re.split(r"(?:^|\s)(?:#|--hash|\\$)", line)[0].split())
    try:
        found = Requirement(line)
    except (InvalidRequirement, RecursionError):
        return None
    return found if line.isprintable() and (not found.url or re.match(r"(git\+)?https?://", found.url)) else None


def get_package_name(requirement: str) -> str:
    """Return the normalised name in a valid requirement."""
    return canonicalize_name(Requirement(requirement).name)


def drop_version(requirement: str) -> str:
    """Return a valid requirement with its extras and markers, but for any version."""
    parsed = Requirement(requirement)
    parsed.specifier, parsed.url = SpecifierSet(), None
    return str(parsed)


def expand_includes(change: CommitChange, lines: list[str], folder: str, depth: int = 0) -> Iterator[str]:
    """Yield the lines of a requirements file in `folder`, with those of each file that it includes."""
    for line in lines:
        if (other := re.match(r"\s*(?:-r|--requirement)[ =]*(\S+)", line)) and depth < _MAX_INCLUDE_DEPTH:
            path = os.path.normpath(os.path.join(folder, other[1]))
            text = change.read_text(path, old=True)
            yield from expand_includes(change, text.splitlines(), os.path.dirname(path), depth + 1)
        else:
            yield line


def convert_poetry_table(table: dict[str, Any]) -> Iterator[str]:
    """Yield a table of Poetry's dependencies as ordinary requirements."""
    for name, value in table.items():
        for choice in value if isinstance(value, list) else [value]:
            keys = {"version": choice} if isinstance(choice, str) else choice
            if name == "python" or look_up(keys, "path", str):
                continue
            extras = ",".join(map(str, look_up(keys, "extras", list)))
            pythons = SpecifierSet(convert_poetry_range(look_up(keys, "python", str)))
            markers = sorted(f"python_version {each.operator} '{each.version}'" for each in pythons)
            markers += [f"({text})" for text in [look_up(keys, "markers", str)] if text]
            markers += [f"sys_platform == '{text}'" for text in [look_up(keys, "platform", str)] if text]
            which = convert_poetry_range(look_up(keys, "version", str))
            if url := look_up(keys, "git", str):
                revision = look_up(keys, "rev", str) or look_up(keys, "tag", str) or look_up(keys, "branch", str)
                which = f" @ git+{url}@{revision or 'HEAD'}"
            yield f"{name}[{extras}]{which}" + (f" ; {' and '.join(markers)}" if markers else "")


def convert_poetry_range(text: str) -> str:
    """Return a range such as `^1.2` as an ordinary specifier. One that has no such form gives "", which allows all."""
    parts = []
    for operator, version in re.findall(r"([~^<>=!]*)\s*(\d[\w.*+]*)", "" if "|" in text else text):
        numbers = [int(number) for number in re.findall(r"\d{1,9}", re.split(r"[^\d.]", version)[0])]
        if operator == "^":
            raised = next((index for index, number in enumerate(numbers) if number), len(numbers) - 1)
        elif operator == "~":
            raised = min(1, len(numbers) - 1)
        else:
            parts.append(f"{'==' if operator in ('', '=') else operator}{version}")
            continue
        parts += [f">={version.removesuffix('.*')}", "<" + ".".join(map(str, [*numbers[:raised], numbers[raised] + 1]))]
    try:
        return str(SpecifierSet(",".join(parts)))
    except ValueError:
        return ""


def read_locked_versions(lock: dict[str, Any]) -> list[str]:
    """Return a requirement for the exact version of each package in poetry.lock or pdm.lock."""
    choices: dict[str, list[tuple[bool, Version, str]]] = {}
    for package in look_up(lock, "package", list):
        name, version = look_up(package, "name", str), look_up(package, "version", str)
        pin = f"{name}=={version}"
        if look_up(package, "source.type", str) == "git":
            pin = f"{name} @ git+{look_up(package, 'source.url', str)}"
            pin += f"@{look_up(package, 'source.resolved_reference', str)}"
        try:
            if parse_requirement(pin):
                choices.setdefault(canonicalize_name(name), []).append((_fits_here(package), Version(version), pin))
        except ValueError:
            continue
    # A lock file may hold one version for each Python.
    return [max(choices[name])[2] for name in sorted(choices)]


def read_uv_versions(lock: dict[str, Any]) -> list[str] | None:
    """Return a requirement for the exact version of each package in uv.lock, or None if that would not say it all.

    It would not for a workspace, an override, or a package from anywhere but PyPI.
    """
    packages = look_up(lock, "package", list)
    released = [each for each in packages if look_up(each, "source.registry", str) == "https://pypi.org/simple"]
    if len(packages) - len(released) > 1 or look_up(lock, "manifest", dict) or look_up(lock, "conflicts", list):
        return None
    pins = []
    for package in released:
        marker = " or ".join(f"({text})" for text in look_up(package, "resolution-markers", list))
        pin = f"{look_up(package, 'name', str)}=={look_up(package, 'version', str)}"
        pins.append(f"{pin} ; {marker}" if marker else pin)
    return pins if all(map(parse_requirement, pins)) else None


def _fits_here(package: object) -> bool:
    pythons = SpecifierSet(convert_poetry_range(look_up(package, "python-versions", str)))
    marker = look_up(package, "markers", str)
    try:
        return pythons.contains(platform.python_version()) and (not marker or Marker(marker).evaluate())
    except (ValueError, KeyError):
        return True
