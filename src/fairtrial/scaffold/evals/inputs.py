"""Reads the files that a case gives to the agent, and keeps the treatment and the answers out of them."""

import os
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fairtrial.config.skills import EVALS_FOLDER, SKILL_FILE
from fairtrial.core import limits
from fairtrial.core.files import read_untrusted_file
from fairtrial.core.text import shorten_to_line
from fairtrial.core.untrusted_json import as_dict, as_str
from fairtrial.scaffold.evals.cases import CannotConvert, Case, Notes
from fairtrial.scaffold.evals.documents import as_text
from fairtrial.scaffold.evals.values import EvalContext
from fairtrial.trees.tree import is_safe_relative_path, parent_paths

MAX_INPUT_FILES, MAX_INPUT_BYTES = 5000, 64 * limits.MB  # for one case
_ENTRY_KEYS = ("path", "name", "filename", "content")
_FIXTURES_FOLDER = re.compile(r"(?:.*[-_])?(?:evals?|fixtures?|tests?|testdata|inputs?)(?:[-_].*)?", re.IGNORECASE)


def find_evals_root(path: Path) -> Path:
    """Return the evals/ that holds a file or a case's folder, or else the folder that it is in."""
    return next((folder for folder in path.parents[:3] if folder.name == EVALS_FOLDER), path.parent)


def clean_path(given: str) -> str:
    """Return a path in its shortest form, with / between its parts. Raise CannotConvert if it leaves its folder."""
    path = posixpath.normpath(given.replace("\\", "/"))
    is_plain = path.isprintable() and all(len(part.encode()) < 256 for part in path.split("/")) and len(path) < 1000
    if not (is_plain and is_safe_relative_path(path)) or re.search(r"^~|^[a-z]:|(?:^|/)\.git(?:/|$)", path.lower()):
        raise CannotConvert(f"the path {shorten_to_line(given, 100)} is not inside the eval's folder")
    return path


def list_files(path: Path, root: Path) -> Iterator[Path]:
    """Yield the file `path`, or each file under that folder. Raise CannotConvert for a link that leaves `root`."""
    if not Path(os.path.realpath(path)).is_relative_to(root.resolve()):
        raise CannotConvert(f"the link {path.name} leads out of the eval's folder")
    if not path.is_dir():
        yield path
        return
    for folder, subfolders, names in os.walk(path):
        subfolders[:] = sorted(name for name in subfolders if name not in (".git", "__pycache__"))
        if link := next((name for name in subfolders if Path(folder, name).is_symlink()), None):
            raise CannotConvert(f"its input {link} is a link to a folder")
        for name in sorted(set(names) - {".git", ".DS_Store"}):
            yield from list_files(Path(folder, name), root)


def copy_file(case: Case, source: Path, target: str) -> None:
    """Put the file `source` at `target` in a case's starting tree."""
    data = read_untrusted_file(Path(os.path.realpath(source)), MAX_INPUT_BYTES)
    if data is None:
        most = limits.format_megabytes(MAX_INPUT_BYTES)
        raise CannotConvert(f"its input {source.name} is not an ordinary file of at most {most}")
    _add_file(case, clean_path(target), data)


def _add_file(case: Case, path: str, data: bytes) -> None:
    if any(parent in case.files for parent in parent_paths(path)) or any(p.startswith(f"{path}/") for p in case.files):
        raise CannotConvert(f"its inputs have a file and a folder of one name, at {path}")
    case.files[path] = data
    if len(case.files) > MAX_INPUT_FILES or sum(map(len, case.files.values())) > MAX_INPUT_BYTES:
        most = f"{MAX_INPUT_FILES:,} files or {limits.format_megabytes(MAX_INPUT_BYTES)}"
        raise CannotConvert(f"its inputs are over {most}")


def _is_named(path: str, prompt: str) -> bool:
    """Tell whether a prompt has a path, and not only a longer one, or a word that is spelt like a folder."""
    end = r"(?![\w-])" if re.search("[./]", path) else "/"
    return re.search(rf"(?<![\w/-]){re.escape(path)}{end}", prompt, re.ASCII) is not None


class InputFiles:
    """Finds what the `files` of one eval file name."""

    def __init__(self, eval_file: Path, context: EvalContext, notes: Notes) -> None:
        self._file, self._notes = eval_file.resolve(), notes
        self._evals = find_evals_root(eval_file).resolve()
        self._root = find_evals_root(eval_file).parent.resolve() if self._evals.name == EVALS_FOLDER else self._evals
        self._treatment = [folder.resolve() for folder in (*context.skills.values(), context.plugin) if folder]

    def add_to_case(self, case: Case, entries: list[Any]) -> None:
        """Put the files in a case's tree, and name in its prompt those that it does not name already."""
        added = [path for entry in entries if (path := self._add_entry(case, entry))]
        if unnamed := [path for path in dict.fromkeys(added) if not _is_named(path, case.prompt)]:
            case.prompt += "\n\nInput files:\n" + "\n".join(f"- {path}" for path in unnamed)

    def _add_entry(self, case: Case, entry: Any) -> str | None:
        keys = as_dict(entry)
        given = as_text(keys.get("path") or keys.get("name") or keys.get("filename") or entry)
        if not given:
            raise CannotConvert("one of its `files` is neither a path nor a `path` with `content`")
        self._notes.add_unread_keys([f"files.{key}" for key in keys if key not in _ENTRY_KEYS], case)
        if isinstance(keys.get("content"), str):
            _add_file(case, path := clean_path(given), as_str(keys["content"]).encode())
            return path
        source, path = self._locate(given)
        if self._is_part_of_treatment(source):
            if posixpath.basename(path) != SKILL_FILE and _is_named(path, case.prompt):
                raise CannotConvert(f"its prompt names {path}, a file of the treatment that the control must not get")
            self._notes.add_for_case(case, "`files` names the treatment's own files, which are not given as inputs.")
            return None
        for file in list_files(source, self._root):
            real = file.resolve()
            if real == self._file or self._is_part_of_treatment(real):
                raise CannotConvert(f"its input {path} holds the answers or the treatment")
            # A stranger's eval must not send the user's .env to a model.
            if not real.is_relative_to(self._evals) and real.name.startswith(".") and not self._is_fixture(real):
                raise CannotConvert(f"its input {path} holds a hidden file from outside {self._evals.name}/")
            copy_file(case, file, posixpath.join(path, file.relative_to(source)))
        return path

    def _locate(self, given: str) -> tuple[Path, str]:
        """Return where a listed file is, and its path in the starting tree."""
        spelt = given.replace("\\", "/")
        if spelt.startswith("../"):  # from the eval file, as in ../SKILL.md
            spelt = os.path.relpath(self._file.parent / spelt, self._root)
        path = clean_path(spelt)
        bases = (self._root, self._file.parent, self._file.parent / "files", self._file.parent / "fixtures")
        for base in (*bases, *self._treatment):
            if os.path.lexists(base / path):
                return base / path, path
        # The path may start above the skill, or with a name that its folder once had.
        _, is_in_evals, rest = path.partition(f"/{EVALS_FOLDER}/")
        if is_in_evals and os.path.lexists(self._evals / rest):
            return self._evals / rest, path
        raise CannotConvert(f"its input {path} does not exist")

    def _is_part_of_treatment(self, path: Path) -> bool:
        if path.is_relative_to(self._evals) and self._evals not in self._treatment:
            return False
        return any(path.is_relative_to(folder) for folder in self._treatment) and not self._is_fixture(path)

    def _is_fixture(self, path: Path) -> bool:
        """Tell whether a path is in a folder for test data, such as tests/ or fixtures/, below any skill's own."""
        base = max((f for f in (self._root, *self._treatment) if path.is_relative_to(f)), key=lambda f: len(f.parts))
        folders = (path if path.is_dir() else path.parent).relative_to(base).parts if path != base else ()
        return any(map(_FIXTURES_FOLDER.fullmatch, folders)) and not {"references", "scripts"} & set(folders)
