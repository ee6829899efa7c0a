"""pytest, with the project's own settings and plugins."""

import re
import shlex
from dataclasses import replace

from fairtrial.authoring.mining.definitions import definitions
from fairtrial.authoring.mining.split import Change, folder_of, inside, name_of, under
from fairtrial.authoring.mining.toolchains.recipe import Recipe, choose, helper, relative, scope, support, within
from fairtrial.authoring.mining.toolchains.requirements import requirements
from fairtrial.trees.tree import parents

_FILES, _BYTES = 20, 100_000
_LARGE_FILE, _OF_A_LARGE_FILE = 80_000, 15_000
_PROJECT = ("pyproject.toml", "setup.py", "setup.cfg")
_SETTINGS = ("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml")
_PIP = "python -m venv .venv && .venv/bin/pip install --quiet --disable-pip-version-check"


def test_files(change: Change) -> list[str]:
    paths = under(change.path, sorted(change.after))
    return [path for path in paths if re.fullmatch(r"(test_.*|.*_test|tests?)\.py", name_of(path))]


def recipes(change: Change, files: list[str]) -> list[Recipe]:
    first = next((path for path in files if path in change.tests), files[0])
    root = next((p for p in parents(first) if any(inside(p, name) in change.before for name in _PROJECT)), "")
    chosen = choose(change, under(root, files), _FILES, _BYTES)
    # The project's addopts may ask for coverage, workers or a stop at the first failure.
    arguments = ["-o", "addopts=", *_import_mode(change, root), *(narrowed := _narrowed(change, chosen))]
    arguments += [relative(path, root) for path in chosen]
    settings = {path for path in change.after if name_of(path) in ("conftest.py", *_SETTINGS)}
    light = Recipe(
        command=within(root, helper("pytest", *arguments)),
        hidden=frozenset(support(change, chosen, files) | settings),
        scope=scope(len(chosen), len(files), "test files") + " Of a large file, it runs a part." * bool(narrowed),
        keys={"env": {"PYTHONPATH": ":".join(_roots(change, root))}},
        lacking="ModuleNotFoundError|PackageNotFoundError|ImportError",
    )
    wanted = shlex.join(["pytest", *(needed := requirements(change, root))])
    if needed:  # named outright, so that every commit with these requirements shares one build
        light = replace(light, keys=light.keys | {"setup": f"{_PIP} {wanted}", "setup_files": []})
    if not any(inside(root, name) in change.before for name in _PROJECT):
        return [light]
    # A starting tree has no tags to take a version from.
    setup = f"export SETUPTOOLS_SCM_PRETEND_VERSION=9999 && {_PIP} {wanted} -e {shlex.quote(f'./{root}')}"
    return [light, replace(light, keys={"setup": setup})]


def _roots(change: Change, root: str) -> list[str]:
    folders = {folder_of(path) for path in change.after if path.endswith(".py")}
    above = {parent for folder in folders for parent in (folder, *parents(folder))}
    inner = [inside(root, name) for name in ("src", "lib")]
    return [*(f for f in inner if f in above and f"{f}/__init__.py" not in change.after), root or "."]


def _import_mode(change: Change, root: str) -> list[str]:
    text = "\n".join(change.text(inside(root, name)) for name in (*_SETTINGS, *_PROJECT, "tox.ini"))
    return [f"--import-mode={mode}" for mode in re.findall(r"--import-mode[=\s\"',]+(\w+)", text)[:1]]


def _narrowed(change: Change, chosen: list[str]) -> list[str]:
    """Of a very large file, the changed classes and functions and those beside them."""
    words = []
    for path in chosen:
        new, old = definitions(change.text(path)), definitions(change.text(path, old=True))
        names = [name for name in new if "test" in f"{name} {new[name]}".lower()]
        changed = [index for index, name in enumerate(names) if old.get(name) != new[name]]
        # A changed helper or table can alter any test in the file.
        if change.size(path) <= _LARGE_FILE or not changed:
            words.append(name_of(path))
            continue
        room = _OF_A_LARGE_FILE
        for distance, name in sorted((min(abs(i - at) for at in changed), name) for i, name in enumerate(names)):
            room -= len(new[name])
            words += [name] * (distance == 0 or room > 0)
    is_plain = all(re.fullmatch(r"[\w.-]+", word) for word in words)
    return ["-k", " or ".join(words)] if is_plain and words != [name_of(path) for path in chosen] else []
