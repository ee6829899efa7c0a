"""What earlier runs found, in DIR/.mine, so that mining resumes and never overwrites the user's edits."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from textwrap import shorten
from typing import Any

from filelock import FileLock, Timeout

from fairtrial.core.errors import Unfinished
from fairtrial.core.files import remove_folder, write_atomically
from fairtrial.mining.history import Commit
from fairtrial.mining.results import CommitRejectedError, SuiteNotStartedError
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.scan import read_folder
from fairtrial.trees.tree import store_tree

_DRAFT_FOLDER_PREFIX = ".mining-"


def make_task_name(commit: Commit) -> str:
    words = " ".join(re.findall(r"[a-z0-9]+", re.sub(r"#\d+", "", commit.subject.lower())))
    return "-".join([*shorten(words, 40, placeholder="").split(), commit.hash[:8]])


class MiningState:
    """`key` stands for the options that shape a task."""

    def __init__(self, out: Path, key: str, blobs: BlobStore) -> None:
        self._out, self._folder, self._key, self._blobs = out, out / ".mine", key, blobs

    @contextmanager
    def lock(self) -> Iterator[None]:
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

    def get_draft_folder(self, commit: Commit) -> Path:
        """As deep as the task's own folder, so that its relative paths hold in both."""
        return self._out / f"{_DRAFT_FOLDER_PREFIX}{commit.hash[:12]}"

    def is_kept(self, commit: Commit) -> bool:
        """False if it is still to be mined. Raises Rejected if it was, and gave no task."""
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
        entry, reason = self._read_entry(commit), rejection.reason
        untried = list(entry.get("untried", ()))
        if isinstance(rejection, SuiteNotStartedError):
            untried.append(reason)
        self._update_entry(commit, rejected=entry.get("rejected", {}) | {self._key: reason}, untried=untried)

    def promote_draft(self, commit: Commit) -> None:
        """In an order that leaves, after a kill at any point, only folders that are known to be ours."""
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
