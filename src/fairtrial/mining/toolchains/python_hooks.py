"""Reads a project's pre-commit hooks, and restates them so that they run on installed tools with no network."""

import json
import re
import shlex
from dataclasses import dataclass
from typing import Any, NamedTuple

from fairtrial.mining.change import CommitChange
from fairtrial.mining.toolchains.python_requirements import look_up, parse_requirement

HOOKS_FILE = ".pre-commit-config.yaml"
_PYTHON, _TEXT = ("python", "pyi"), ("text",)
_KEPT_KEYS = ("alias", "args", "files", "exclude", "types", "types_or", "exclude_types", "stages", "pass_filenames")


class _KnownHook(NamedTuple):
    package: str  # on PyPI, where its versions are the tags of the hook's repository
    entry: str
    types: tuple[str, ...] = _PYTHON
    default_arguments: tuple[str, ...] = ()


_KNOWN_HOOKS = {
    "ruff": _KnownHook("ruff", "ruff check --force-exclude"),
    "ruff-check": _KnownHook("ruff", "ruff check --force-exclude"),
    "ruff-format": _KnownHook("ruff", "ruff format --force-exclude"),
    "black": _KnownHook("black", "black"),
    "isort": _KnownHook("isort", "isort", _PYTHON, ("--filter-files",)),
    "flake8": _KnownHook("flake8", "flake8", ("python",)),
    "pyupgrade": _KnownHook("pyupgrade", "pyupgrade", ("python",)),
    "mypy": _KnownHook("mypy", "mypy", _PYTHON, ("--ignore-missing-imports", "--scripts-are-modules")),
    "codespell": _KnownHook("codespell", "codespell", _TEXT),
    "trailing-whitespace": _KnownHook("pre-commit-hooks", "trailing-whitespace-fixer", _TEXT),
    "debug-statements": _KnownHook("pre-commit-hooks", "debug-statement-hook", ("python",)),
    **{
        name: _KnownHook("pre-commit-hooks", name, (kind,))
        for kind, names in {
            "text": ("end-of-file-fixer", "check-merge-conflict", "fix-byte-order-marker", "mixed-line-ending"),
            "python": ("check-ast", "check-builtin-literals"),
            "json": ("check-json",),
            "toml": ("check-toml",),
            "yaml": ("check-yaml",),
        }.items()
        for name in names
    },
}


@dataclass(frozen=True)
class Hooks:
    """A project's pre-commit hooks, in the forms that a task needs."""

    requirements: list[str]  # the tools, at the versions that the hooks pin
    commands: list[str]  # what each hook runs, less the files
    offline_config: str  # "" if the project has no hooks


def read_yaml(change: CommitChange, path: str) -> object:
    """Return a YAML file of the starting tree with every scalar as text, or None if it is absent or malformed."""
    import yaml

    try:
        return yaml.load(change.read_text(path, old=True), yaml.BaseLoader)  # which keeps `rev: 23.10` whole
    except (yaml.YAMLError, RecursionError):
        return None


def read_hooks(change: CommitChange) -> Hooks:
    """Return the hooks of the starting tree. One that only its own repository could supply is shown as skipped."""
    config, text = read_yaml(change, HOOKS_FILE), change.read_text(HOOKS_FILE, old=True)
    frozen = dict(re.findall(r"rev:\W*(\w+)\W*# frozen: (\S+)", text))  # `autoupdate --freeze` puts the tag there
    requirements, commands, restated = [], [], []
    for repo in look_up(config, "repos", list):
        revision = look_up(repo, "rev", str)
        version = re.fullmatch(r"v?(\d+\.[\w.]+)", frozen.get(revision, revision))
        for hook in look_up(repo, "hooks", list):
            name, keys = look_up(hook, "id", str), _keep_plain_keys(hook)
            known, is_local = _KNOWN_HOOKS.get(name), look_up(repo, "repo", str) == "local"
            language = look_up(hook, "language", str)
            if is_local and language in ("system", "script", "pygrep", "fail", "python", "unsupported"):
                keys |= {"entry": look_up(hook, "entry", str), "language": language.replace("python", "system")}
            elif known and not is_local:
                keys = {"types_or": known.types, "args": known.default_arguments, **keys, "entry": known.entry}
                requirements.append(f"{known.package}=={version[1]}" if version else known.package)
            else:
                restated.append({"id": name, "name": f"{name} (not available offline)", "entry": "true", "files": "^$"})
                continue
            requirements += look_up(hook, "additional_dependencies", list)
            commands.append(" ".join([keys["entry"], *map(shlex.quote, keys.get("args", ()))]))
            restated.append({"id": name, "name": name, **keys})
    top = {key: value for key in ("files", "exclude") if (value := look_up(config, key, str))}
    local = {"repo": "local", "hooks": [{"language": "system", **hook} for hook in restated]}
    valid = sorted({str(found) for found in map(parse_requirement, requirements) if found})
    return Hooks(valid, commands, json.dumps({**top, "repos": [local]}) if restated else "")


def _keep_plain_keys(hook: object) -> dict[str, Any]:
    """Return the keys of a hook that choose its files and arguments."""
    keys: dict[str, Any] = {}
    for key in _KEPT_KEYS:
        if key == "pass_filenames":
            keys |= {key: False} if look_up(hook, key, str).lower() in ("false", "no") else {}
        elif key in ("alias", "files", "exclude"):
            keys |= {key: text} if (text := look_up(hook, key, str)) else {}
        elif isinstance(hook, dict) and key in hook:
            keys[key] = [word for word in look_up(hook, key, list) if isinstance(word, str)]
    return keys
