"""Remembers in DIR/.mine what earlier runs found, so that mining resumes and never overwrites the user's edits."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from textwrap import shorten
from typing import Any

from filelock import FileLock, Timeout

from fairtrial.core.errors import Unfinished
from fairtrial.core.files import remove_folder, write_atomically
from fairtrial.mining.history import Commit, MinedRepository
from fairtrial.mining.results import CommitRejectedError, MineOptions, SuiteNotStartedError
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.scan import read_folder
from fairtrial.trees.tree import store_tree

_DRAFT_FOLDER_PREFIX = ".mining-"
_OPTIONS_FILE = "options.json"
_MAX_LOG_CHARACTERS = 200_000


def make_task_name(commit: Commit) -> str:
    """Return the folder name for a commit's task: the first words of its subject, and its short hash."""
    words = " ".join(re.findall(r"[a-z0-9]+", re.sub(r"#\d+", "", commit.subject.lower())))
    return "-".join([*shorten(words, 40, placeholder="").split(), commit.hash[:8]])


def load_last_options(out: Path) -> tuple[Path, MineOptions] | None:
    """Return the repository and the options with which the folder `out` was last mined, or None if it does not say."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        data = json.loads((out / ".mine" / _OPTIONS_FILE).read_bytes())
        options = MineOptions(**data["options"])
        return out / data["repo"], replace(options, task_defaults=options.task_defaults and out / options.task_defaults)
    return None


class MiningState:
    """The saved outcome of each commit that `mine` has tried. `key` is a hash of the options that shape a task."""

    def __init__(self, out: Path, key: str, blobs: BlobStore) -> None:
        self._out, self._folder, self._key, self._blobs = out, out / ".mine", key, blobs

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Lock the output folder against another `mine`, and delete the drafts that a killed run left."""
        self._folder.mkdir(parents=True, exist_ok=True)
        (self._folder / ".gitignore").write_text("*\n")
        try:
            lock = FileLock(self._folder / "lock", timeout=0).acquire()
        except Timeout:
            raise Unfinished(f"Another mine is writing to {self._out}. Wait for it to end.") from None
        with lock:
            for leftover in self._out.glob(f"{_DRAFT_FOLDER_PREFIX}*"):
                remove_folder(leftover)
            yield

    def save_options(self, repository: MinedRepository, options: MineOptions) -> None:
        """Remember how this folder is being mined, so that more tasks can be added in the same way."""
        defaults = options.task_defaults and os.path.relpath(options.task_defaults.resolve(), self._out)
        saved = asdict(options) | {"path": repository.path, "task_defaults": defaults, "jobs": None, "skip_tasks": []}
        data = {"repo": os.path.relpath(repository.root, self._out), "options": saved}
        write_atomically(self._folder / _OPTIONS_FILE, json.dumps(data).encode())

    def get_draft_folder(self, commit: Commit) -> Path:
        """Return where a commit's task is drafted: beside the final folder, so that relative paths hold in both."""
        return self._out / f"{_DRAFT_FOLDER_PREFIX}{commit.hash[:12]}"

    def is_kept(self, commit: Commit) -> bool:
        """Return whether a commit already has its task. Raise CommitRejectedError if it must not be tried again."""
        entry, name = self._read_entry(commit), make_task_name(commit)
        exists = (self._out / name).exists()
        if entry.get("kept") == self._key:
            if not exists:
                raise CommitRejectedError("its task was deleted. To mine it again, delete .mine too")
            return True
        if exists and self._hash_folder(self._out / name) not in entry.get("written", ()):
            raise SuiteNotStartedError(f"{name} was edited, or written by something else, and is left as it is")
        if reason := entry.get("rejected", {}).get(self._key):
            if reason in entry.get("untried", ()):
                raise SuiteNotStartedError(reason)
            raise CommitRejectedError(reason)
        return False

    def record_rejection(self, commit: Commit, rejection: CommitRejectedError) -> None:
        """Keep a rejected commit's output and, if the rejection is final, have runs with the same options skip it."""
        log = self._folder / f"{commit.hash[:8]}.log"
        log.unlink(missing_ok=True)
        if rejection.output:
            write_atomically(log, rejection.output[-_MAX_LOG_CHARACTERS:].encode(errors="replace"))
        if not rejection.is_final:
            return
        entry, reason = self._read_entry(commit), rejection.reason
        untried = list(entry.get("untried", ()))
        if isinstance(rejection, SuiteNotStartedError):
            untried.append(reason)
        self._update_entry(commit, rejected=entry.get("rejected", {}) | {self._key: reason}, untried=untried)

    def find_log(self, commit: Commit) -> str:
        """Return the path from the tasks' folder to the output of a rejected commit, or "" if it has none."""
        log = self._folder / f"{commit.hash[:8]}.log"
        return str(log.relative_to(self._out)) if log.exists() else ""

    def promote_draft(self, commit: Commit) -> None:
        """Rename a commit's draft to its final task folder, and save that it was kept."""
        # The hash is saved first, so that after a kill at any point the folder is still known to be unedited.
        draft, folder = self.get_draft_folder(commit), self._out / make_task_name(commit)
        written = [*self._read_entry(commit).get("written", ()), self._hash_folder(draft)]
        self._update_entry(commit, kept=None, written=written)
        if folder.exists():
            self.is_kept(commit)  # it may have been edited meanwhile
            remove_folder(folder.rename(f"{draft}-old"))
        draft.rename(folder)
        self._update_entry(commit, kept=self._key)

    def _hash_folder(self, folder: Path) -> str:
        return store_tree(read_folder(folder, self._blobs), self._blobs)

    def _read_entry(self, commit: Commit) -> dict[str, Any]:
        with suppress(OSError, ValueError, TypeError):
            return dict(json.loads((self._folder / f"{commit.hash}.json").read_bytes()))
        return {}

    def _update_entry(self, commit: Commit, **changes: Any) -> None:
        write_atomically(self._folder / f"{commit.hash}.json", json.dumps(self._read_entry(commit) | changes).encode())
