"""Checks every file in a record against the hash that the ledger has for it."""

import hashlib
import os
import stat
from collections.abc import Iterable, Sequence
from pathlib import Path

from fairtrial.core import limits
from fairtrial.core.errors import CheckFailed
from fairtrial.core.files import read_untrusted_file
from fairtrial.core.text import format_count
from fairtrial.publishing.verification import Verification
from fairtrial.publishing.withholding import WITHHELD_FILE, classify_content, read_withheld
from fairtrial.record import archive
from fairtrial.record.contents import all_change_sets, attempt_path, blob_path, evidence_files, frozen_trees
from fairtrial.record.folder import PREREGISTRATION_FILE
from fairtrial.record.history import History
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.git import differs_only_in_line_endings
from fairtrial.trees.tree import referenced_blobs

_MAX_DEPTH = 4  # trials/ID/attempt-N/FILE


class RecordFiles(BlobStore):
    """The plain files of an untrusted record, each hashed once. As a blob store, it has only the unchanged blobs."""

    def __init__(self, folder: Path, result: Verification) -> None:
        super().__init__(folder / "blobs")
        self.folder = folder
        self.hashes: dict[str, str] = {}
        self.sizes: dict[str, int] = {}
        self._bytes_left = archive.MAX_BYTES
        self._scan("", result)

    def _find_path(self, name: str) -> str | None:
        return f"{self.folder}/{blob_path(name)}" if self.hashes.get(blob_path(name)) == name else None

    def read(self, name: str) -> bytes:
        if self.sizes.get(blob_path(name), 0) > limits.LEDGER_LINE_BYTES:
            raise CheckFailed(f"{blob_path(name)} is too large to read whole.")
        return super().read(name)

    def find_line_ending_changes(self) -> list[str]:
        """Return the stored files whose line endings were changed, as git does if .gitattributes is left behind."""
        names = {path: path.rpartition("/")[2] for path in self.hashes if path.startswith("blobs/")}
        return [
            path
            for path, name in names.items()
            if self.hashes[path] != name
            and (data := read_untrusted_file(self.folder / path, limits.DELIVERED_BYTES))
            and differs_only_in_line_endings(data, name)
        ]

    def _scan(self, prefix: str, result: Verification) -> None:
        for name in sorted(os.listdir(self.folder / prefix)):
            path = prefix + name
            status = os.lstat(self.folder / path)
            self._bytes_left -= status.st_size
            if self._bytes_left < 0 or len(self.hashes) > archive.MAX_FILES:
                raise CheckFailed(f"It is past the limit of {limits.format_megabytes(archive.MAX_BYTES)} or of files.")
            if name.startswith(".draft-") or path in (".git", ".lock") or name == ".DS_Store":
                continue
            if stat.S_ISREG(status.st_mode):
                with (self.folder / path).open("rb") as file:
                    self.hashes[path] = hashlib.file_digest(file, "sha256").hexdigest()
                self.sizes[path] = status.st_size
            elif stat.S_ISDIR(status.st_mode) and path.count("/") < _MAX_DEPTH - 1:
                self._scan(f"{path}/", result)
            else:
                result.add_problem(f"{path} is a link or is otherwise not a plain file, and was not followed.")


def check_files(
    files: RecordFiles, history: History, documents: Sequence[str], result: Verification, *, midway: bool
) -> set[str]:
    """Report each file that is changed, missing or unexpected, and return every path that the ledger names.

    `midway` says that a crash may have come between the last registration's line and its PREREGISTRATION.md.
    """
    blobs, evidence = _describe_named_blobs(files, history, documents, result), evidence_files(history)
    wanted = {blob_path(blob): blob for blob in blobs} | evidence | {PREREGISTRATION_FILE: history.document}
    withheld: set[str] = set()
    with result.catch_errors(WITHHELD_FILE):
        withheld = _check_withheld_list(files, history, set(evidence), result)
    previous = documents[-2] if len(documents) > 1 else None
    is_behind = midway and files.hashes.get(PREREGISTRATION_FILE) == previous != history.document
    if is_behind:
        remedy = "`fairtrial freeze` writes it."
        result.add_note(f"A crash came before PREREGISTRATION.md was written for the last line. {remedy}")
    for path, blob in sorted(wanted.items()):
        if is_behind and path == PREREGISTRATION_FILE:
            continue
        label = f"{path} ({blobs[blob]})" if path.startswith("blobs/") else path
        if path in files.hashes:  # withheld or not: the list excuses only an absence
            result.checked["evidence files" if path in evidence else "stored files"] += 1
            if files.hashes[path] != blob:
                result.add_problem(f"{label} was changed: it does not have the hash that the ledger names.")
        elif path in withheld:
            result.withheld_files.append(path)
        else:
            result.add_problem(f"{label} is missing.")
    _check_unnamed_files(files, history, set(wanted), result)
    return set(wanted)


def _describe_named_blobs(
    files: RecordFiles, history: History, documents: Iterable[str], result: Verification
) -> dict[str, str]:
    """Return the hash of each blob that the ledger names, with what it is in words."""
    named = dict.fromkeys(documents, f"a {PREREGISTRATION_FILE}")
    trees = dict.fromkeys(all_change_sets(history), "an agent's changes")
    for attempt in history.all_attempts():
        if attempt.outcome:
            trees |= dict.fromkeys(attempt.outcome.change_sets(), f"work of {attempt.trial}")
    for _, registration in history.registrations:
        inputs = {blob: name for name, blob in registration.experiment.inputs.items()}
        named |= {blob: inputs.get(blob, "an instruction") for blob in registration.experiment.file_hashes()}
        trees |= {tree: inputs.get(tree, "a frozen tree") for tree in frozen_trees(registration)}
    for tree, what in trees.items():
        named[tree] = f"the list of files in {what}"
        if tree in files:
            with result.catch_errors(what):
                for blob in referenced_blobs(tree, files):
                    named.setdefault(blob, f"a file in {what}")
    return named


def _check_withheld_list(files: RecordFiles, history: History, evidence: set[str], result: Verification) -> set[str]:
    """Report each path that withheld.json may not list, and return those that it rightly lists."""
    if WITHHELD_FILE not in files.hashes or not (listed := read_withheld(files.folder)).kinds:
        return set()
    result.withheld = listed.kinds
    allowed = classify_content(history, files, listed.kinds).withheld_paths()
    if set(listed.kinds) != {"transcripts"}:
        allowed |= evidence  # any of it may quote a withheld file
    kinds = ", ".join(listed.kinds)
    for path in sorted(listed.paths - allowed):
        result.add_problem(f"{WITHHELD_FILE} lists {path}, which withholding {kinds} does not cover.")
    return allowed & listed.paths


def _check_unnamed_files(files: RecordFiles, history: History, wanted: set[str], result: Verification) -> None:
    attempts = {attempt_path(a.trial, a.number): a for a in history.all_attempts()}
    unnamed_blobs = 0
    for path in sorted(files.hashes.keys() - wanted):
        folder, _, name = path.rpartition("/")
        if path.startswith("blobs/"):
            unnamed_blobs += 1
            if files.hashes[path] != name:
                result.add_problem(f"{path} does not have the hash in its name.")
        elif not path.startswith("trials/"):
            continue
        elif folder not in attempts:
            result.add_problem(f"{folder} holds evidence of an attempt that the ledger does not know: was it removed?")
        elif name.startswith(f"regrade{len(history.amendments) + 1}."):
            result.add_note("There is output of a regrade that was never logged: it crashed, or its line was removed.")
        elif attempts[folder].outcome:
            result.add_problem(f"{path} is not evidence that the ledger names.")
    if unnamed_blobs:
        count = format_count(unnamed_blobs, "stored file")
        result.add_note(f"The ledger does not name {count}. A crash, or removed lines, leave such.")
