"""Puts a new experiment's files in its folder: all of them or none, and never over a file of the user's."""

import json
import os
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from fairtrial.config.load import EXPERIMENT_FILE
from fairtrial.core.errors import BadInput
from fairtrial.core.files import remove_folder, write_atomically
from fairtrial.scaffold.compare.experiment_file import FROM_REPO_HEADER, find_decision_table, replace_decision_table
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.checkout import checkout_tree
from fairtrial.trees.git import disable_line_ending_conversion
from fairtrial.trees.scan import KEEP_EVERYTHING, read_folder
from fairtrial.trees.tree import Tree

DEFAULT_FOLDER = "fairtrial-experiment"
# The texts of experiment.toml that are init's own, and so may be replaced as more tasks are mined.
_WRITTEN_FILE = "tasks/.mine/experiment.json"


class EditedFileError(BadInput):
    """Raised when a file is not as `init` wrote it, and is therefore left alone."""


def choose_experiment_folder(folder: Path, repository: Path | None) -> Path:
    """Return `folder`, or a subfolder of it if it is a repository's root or holds the repository's other files."""
    if os.path.lexists(folder) and not folder.is_dir():
        raise BadInput(f"{folder} is a file. Name a new folder for the experiment.")
    is_ours = (folder / EXPERIMENT_FILE).exists() or (folder / "tasks/.mine").is_dir()
    is_inside = repository is not None and folder.resolve().is_relative_to(repository)
    is_in_use = folder.is_dir() and is_inside and any(folder.iterdir())
    is_root = (folder / ".git").exists() or folder.resolve() == repository
    return folder / DEFAULT_FOLDER if is_root or (is_in_use and not is_ours) else folder


def check_nothing_overwritten(folder: Path, parts: Mapping[str, Tree], blobs: BlobStore, *, may_resume: bool) -> None:
    """Raise BadInput if `folder` holds files in the way of `parts`. `may_resume` allows those of the same command."""
    file, tasks = folder / EXPERIMENT_FILE, folder / "tasks"
    is_resumed = may_resume and file.is_file() and file.read_bytes().startswith(FROM_REPO_HEADER.encode())
    if (os.path.lexists(file) and not is_resumed) or (folder / "record/ledger.jsonl").exists():
        raise BadInput(f"{folder} already holds an experiment. Nothing was changed: name a new folder.")
    is_empty = tasks.is_dir() and not any(tasks.glob("*"))
    if os.path.lexists(tasks) and not (is_empty or (may_resume and (tasks / ".mine").is_dir())):
        raise BadInput(f"{tasks} holds something else. Nothing was changed: name a new folder.")
    for name, tree in parts.items():
        if os.path.lexists(path := folder / name):
            if not may_resume:
                raise BadInput(f"{folder} already holds {name}. Nothing was changed: name a new folder.")
            if not (path.is_dir() and read_folder(path, blobs, keep=KEEP_EVERYTHING) == tree):
                raise _make_conflict_error(path)


def write_experiment(folder: Path, text: str, parts: Mapping[str, Tree], blobs: BlobStore, *, may_resume: bool) -> None:
    """Write each of `parts` as a folder and then experiment.toml, so that a folder which has that file is complete.

    With `may_resume`, an experiment.toml that an earlier call wrote is brought up to date.
    """
    check_nothing_overwritten(folder, parts, blobs, may_resume=may_resume)
    file, data = folder / EXPERIMENT_FILE, text.encode()
    written = _read_written_texts(folder) if may_resume else []
    if file.exists():
        data = _keep_edited_decision(file, text, written)
    if may_resume:  # first, so that after a kill at any point the file is still known to be unedited
        _save_written_texts(folder, [*written, text])
    with ExitStack() as undo:
        for name, tree in parts.items():
            if (path := folder / name).exists():
                continue
            for parent in reversed([each for each in path.parents if not each.exists()]):
                parent.mkdir()
                undo.callback(remove_folder, parent)
            remove_folder(draft := path.with_name(".draft-init"))
            undo.callback(remove_folder, draft)
            checkout_tree(tree, draft, blobs).rename(path)
            undo.callback(remove_folder, path)
        if not os.path.lexists(attributes := folder / ".gitattributes"):
            undo.callback(attributes.unlink, missing_ok=True)
        disable_line_ending_conversion(folder)
        write_atomically(file, data)
        undo.pop_all()
    if may_resume:
        _save_written_texts(folder, [text])


def _keep_edited_decision(file: Path, text: str, written: list[str]) -> bytes:
    """Return `text` with the file's [decision] table if the user changed that. Raise if they changed anything else."""
    found, new = file.read_bytes(), text.encode()
    table, earlier = find_decision_table(found), [each.encode() for each in written]
    if found in earlier:
        return new
    if not any(replace_decision_table(each, table) == found for each in (*earlier, new)):
        raise _make_conflict_error(file)
    return replace_decision_table(new, table)


def _read_written_texts(folder: Path) -> list[str]:
    with suppress(OSError, ValueError, TypeError):
        return [text for text in json.loads((folder / _WRITTEN_FILE).read_bytes()) if isinstance(text, str)]
    return []


def _save_written_texts(folder: Path, texts: list[str]) -> None:
    write_atomically(folder / _WRITTEN_FILE, json.dumps(texts).encode())


def _make_conflict_error(path: Path) -> EditedFileError:
    return EditedFileError(
        f"{path} is not what this command would write, and is left as it is. "
        "Delete it and give the command again, which keeps the tasks; or name a new folder."
    )
