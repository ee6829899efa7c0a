"""Finds the eval files and folders that come with a treatment.

Those are its evals/, an evals.json beside SKILL.md or in tests/, and a plugin's `experimental.evals`. In a folder, they
are the JSON, JSON Lines and YAML files with `eval`, `trigger`, `cases` or `queries` in their names.
"""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from fairtrial.config.skills import EVALS_FOLDER, SKILL_FILE
from fairtrial.core import limits
from fairtrial.core.files import read_untrusted_file
from fairtrial.core.untrusted_json import JsonObject, as_dict, as_str
from fairtrial.scaffold.evals.values import EvalContext
from fairtrial.trees.tree import is_safe_relative_path

PROMPT_FILE, CASE_FILE = "prompt.md", "case.yaml"
_PLUGIN_MANIFEST = ".claude-plugin/plugin.json"
_DATA_SUFFIXES = (".json", ".jsonl", ".yaml", ".yml")
_EVAL_FILE_NAME = re.compile(r"eval|trigger|cases|queries|^tests?$", re.IGNORECASE)
_OTHER_FILE_NAME = re.compile(r"result|benchmark|grading|schema|metadata|report|config|^\.", re.IGNORECASE)
_HOLDS_NO_CASES = re.compile(r"results?|runs|mocks|files|fixtures?|inputs?|outputs?|iteration-\d+|[._].*")
_NOT_THE_TREATMENT = re.compile(r"\.git|\.venv|node_modules|.*-workspace")
_MAX_DEPTH = 8


def find_eval_paths(treatment: Path) -> list[Path]:
    """Return the folders that hold the evals of a skill, of each skill in a collection, or of a plugin."""
    named = as_str(as_dict(read_plugin_manifest(treatment).get("experimental")).get("evals"))
    folders = [treatment / named] if named and is_safe_relative_path(named.rstrip("/")) else []
    folders += _walk_to_evals(treatment, set())
    return [folder for folder in dict.fromkeys(folders) if os.path.isdir(folder) and any(list_eval_sources(folder))]


def list_eval_sources(folder: Path, depth: int = 0) -> Iterator[Path]:
    """Yield the eval files and the cases' folders in a folder of evals, following no link out of it."""
    if is_case_folder(folder):
        yield folder
        return
    for path in _list_folder(folder):
        if path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(folder.resolve().parent):
            continue
        if not path.is_dir():
            if is_eval_file(path):
                yield path
        elif is_case_folder(path) or (depth < 2 and not _HOLDS_NO_CASES.fullmatch(path.name)):
            yield from list_eval_sources(path, depth + 1)


def list_other_data_files(folder: Path) -> list[Path]:
    """List the JSON and YAML files at the top of a folder of evals whose names do not mark them as evals."""
    files = [path for path in _list_folder(folder) if path.suffix.lower() in _DATA_SUFFIXES]
    return [path for path in files if not (is_eval_file(path) or path.name == CASE_FILE)]


def is_eval_file(path: Path) -> bool:
    """Tell by its name whether a file holds cases, and not results or other data."""
    is_data = path.suffix.lower() in _DATA_SUFFIXES
    return is_data and bool(_EVAL_FILE_NAME.search(path.stem)) and not _OTHER_FILE_NAME.search(path.stem)


def is_case_folder(path: Path) -> bool:
    """Tell whether a path is the folder of one plugin eval."""
    return os.path.isfile(path / PROMPT_FILE) or os.path.isfile(path / CASE_FILE)


def is_treatment_folder(path: Path) -> bool:
    """Tell whether a folder is a skill, a plugin or a project that has evals, and not itself a folder of evals."""
    marks = (SKILL_FILE, _PLUGIN_MANIFEST, EVALS_FOLDER, "skills")
    if path.name == EVALS_FOLDER or is_case_folder(path):
        return (path / SKILL_FILE).is_file()
    return any((path / mark).exists() for mark in marks) or any(path.glob(f"*/{SKILL_FILE}"))


def read_plugin_manifest(plugin: Path) -> JsonObject:
    """Return the keys of a plugin's manifest, or none if it cannot be read, which loading the plugin reports."""
    try:
        return as_dict(json.loads(read_untrusted_file(plugin / _PLUGIN_MANIFEST, limits.CONFIG_BYTES) or b"{}"))
    except (ValueError, RecursionError):
        return {}


def list_loadable_names(context: EvalContext) -> list[str]:
    """List what a `skill` check may name: the treatment's skills, and a plugin's commands, which load as they do."""
    commands = sorted(context.plugin.glob("commands/*.md")) if context.plugin else []
    return list(dict.fromkeys([*context.skills, *(command.stem for command in commands)]))


def _walk_to_evals(folder: Path, seen: set[Path], depth: int = 0) -> Iterator[Path]:
    if (real := folder.resolve()) in seen or depth > _MAX_DEPTH:
        return
    seen.add(real)
    yield folder / EVALS_FOLDER
    # What lies deeper in a skill is its material, such as an example of another skill.
    if (folder / SKILL_FILE).is_file() and not (folder / _PLUGIN_MANIFEST).is_file():
        return
    for path in _list_folder(folder):
        is_followed = not path.is_symlink() or os.path.isfile(path / SKILL_FILE)
        if is_followed and path.is_dir() and path.name != EVALS_FOLDER and not _NOT_THE_TREATMENT.fullmatch(path.name):
            yield from _walk_to_evals(path, seen, depth + 1)


def _list_folder(folder: Path) -> list[Path]:
    return sorted(folder.iterdir()) if os.access(folder, os.R_OK | os.X_OK) else []
