"""Opens a record's folder for reading, or for writing under a lock.

Only one driver can use a record at a time, and a second exits 3. `run` reserves 16 MB on the record's disk, and does
not start without it. When that disk fills, no new attempt starts, and the running ones are saved in the reserve. One
that does not fit gets the fault `disk-full`.
"""

import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from fairtrial.core import disk, limits
from fairtrial.core.errors import BadInput, CheckFailed, Unfinished, is_disk_full_error
from fairtrial.core.files import fsync_path, read_untrusted_file, write_atomically
from fairtrial.core.hashing import digest
from fairtrial.record import entries
from fairtrial.record.contents import (
    GITHUB_FILE_BYTES,
    attempt_path,
    can_replay,
    find_latest_evidence,
    flatten_to_files,
    github_size_warning,
)
from fairtrial.record.history import Attempt, History
from fairtrial.record.ledger import Ledger
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import is_safe_relative_path, referenced_blobs
from fairtrial.trees.untrusted_blobs import UntrustedBlobStore

PREREGISTRATION_FILE = "PREREGISTRATION.md"
REPORT_FILE = "report.html"
# These make the record survive git, whatever the repository around it ignores or converts.
GIT_FILES = {
    ".gitattributes": b"* -text -filter -ident -working-tree-encoding\nblobs/** linguist-generated\n",
    ".gitignore": b"!*\n/.lock\n.draft-*\n",
}
RESERVED_BYTES = 16 * limits.MB


class Record:
    """A record's folder, opened for reading: its ledger, the history that the ledger gives, and its blobs."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.blobs = BlobStore(folder / "blobs")
        self.ledger = Ledger(folder)
        self.history = History(
            replayable=lambda: can_replay(self.history, self.blobs),
            read_evidence=self._read_evidence,
            blobs=UntrustedBlobStore(folder / "blobs"),
        )
        for line in self.ledger.read():
            self.history.add(line)

    @property
    def is_frozen(self) -> bool:
        """Whether a design has been registered."""
        return bool(self.history.registrations)

    def attempt_folder(self, trial: str, attempt: int) -> Path:
        """Return the folder of an attempt's evidence. Raise CheckFailed if the trial's name would lead elsewhere."""
        if not is_safe_relative_path(trial) or "/" in trial:
            raise CheckFailed(f"The ledger names the trial {trial[:80]!a}, which cannot be a folder's name.")
        return self.folder / attempt_path(trial, attempt)

    def _read_evidence(self, attempt: Attempt, name: str) -> bytes | None:
        files = attempt.outcome.files if attempt.outcome else {}
        if (latest := find_latest_evidence(files, name)) is None:
            return None
        data = read_untrusted_file(self.attempt_folder(attempt.trial, attempt.number) / latest, limits.OUTPUT_BYTES)
        return data if data is not None and digest(data) == files[latest] else None


class RecordWriter(Record):
    """A record opened for writing. Content goes to disk before its ledger line, so no line ever lacks evidence."""

    def __init__(self, folder: Path, say: Callable[[str], None] = lambda _: None) -> None:
        from concurrent.futures import ThreadPoolExecutor  # commands that only read never load it

        super().__init__(folder)
        self._blob_writers = ThreadPoolExecutor(limits.JOBS, "write-blobs")
        self._say = say
        self._large: set[str] = set()
        self._lock = threading.Lock()
        self._reserve: _ReservedSpace | None = None
        for draft in (*folder.glob(".draft-*"), *self.blobs.root.glob(".draft-*")):
            draft.unlink()  # a crash left it
        with _attribute_full_disk(folder):
            if self.is_frozen:
                self._write_preregistration()
            self.ledger.repair()

    @contextmanager
    def reserve_space(self, halt: Callable[[str], None]) -> Iterator[None]:
        """Hold back disk space. If the disk fills in this block, tell `halt` why, and go on writing in that space."""
        with _attribute_full_disk(self.folder):
            self._reserve = held = _ReservedSpace(self.folder, lambda: halt(_disk_full_message(self.folder)))
        try:
            yield
        finally:
            self._reserve = None
            held.close()

    def append(self, entry: entries.LedgerEntry) -> None:
        """Add an entry to the ledger and to the history. Any thread may call it."""
        with self._lock:
            self._write_using_reserve(lambda: self.history.add(self.ledger.append(entry)))

    def append_registration(self, entry: entries.FreezeEntry, source: BlobStore) -> None:
        """Save a freeze, amendment or regrade: its content from `source`, its ledger line and PREREGISTRATION.md."""
        with _attribute_full_disk(self.folder):
            self.blobs.copy_durably([*entry.registration.required_blobs(source), entry.document], source)
            if isinstance(entry, entries.AmendEntry):
                self._drop_unlogged_regrade()
                if isinstance(entry, entries.RegradeEntry):
                    for regraded in entry.grades:
                        self._write_evidence(regraded.trial, regraded.attempt, regraded.files, source)
                # No page is better than one that a crash leaves with scores that no longer count.
                (self.folder / REPORT_FILE).unlink(missing_ok=True)
            # The head comes last, so that `verify` can tell a document that a crash kept back from an edited one.
            self.history.add(self.ledger.append(entry, update_head=False))
            self._write_preregistration()
            self.ledger.repair()
        self._warn_about_large_files(entry.registration.experiment.inputs, self.blobs)

    def write_report(self, page: bytes) -> None:
        """Replace the record's report.html."""
        self._write_using_reserve(lambda: write_atomically(self.folder / REPORT_FILE, page))

    def save_attempt(self, entry: entries.CheckpointEntry, source: BlobStore) -> None:
        """Save an attempt's work and evidence from `source`, and then add its checkpoint or end to the ledger."""
        self._write_using_reserve(lambda: self._write_attempt(entry, source))
        self.append(entry)
        for changes in set(entry.outcome.change_sets()):
            self._warn_about_large_files({"": changes}, source, f" of the trial {entry.trial}")

    def _warn_about_large_files(self, named: Mapping[str, str], blobs: BlobStore, whose: str = "") -> None:
        """Name each file that GitHub would refuse, once. Work is kept whole, even what its .gitignore lists."""
        for name, blob in flatten_to_files(named, blobs).items():
            if blob not in self._large and (size := blobs.size(blob)) > GITHUB_FILE_BYTES:
                self._large.add(blob)
                self._say(f"Warning: {github_size_warning([f'{name}{whose} ({limits.format_megabytes(size)})'])}")

    def _write_using_reserve(self, write: Callable[[], None]) -> None:
        with _attribute_full_disk(self.folder):
            try:
                write()
            except OSError as error:
                if not (is_disk_full_error(error) and self._reserve):
                    raise
                self._reserve.release()
                write()

    def _drop_unlogged_regrade(self) -> None:
        """Delete the output of a regrade that crashed, which would pass for that of the next amendment."""
        for attempt in self.history.all_attempts():
            folder = self.attempt_folder(attempt.trial, attempt.number)
            for path in folder.glob(f"regrade{len(self.history.amendments) + 1}.*"):
                path.unlink()

    def _write_attempt(self, entry: entries.CheckpointEntry, source: BlobStore) -> None:
        """Write an attempt's blobs and its evidence side by side, since each mostly waits for the disk."""
        needed = [blob for changes in set(entry.outcome.change_sets()) for blob in referenced_blobs(changes, source)]
        copying = self._blob_writers.submit(self.blobs.copy_durably, needed, source)
        try:
            self._write_new_evidence(entry, source)
        finally:
            copying.result()

    def _write_new_evidence(self, entry: entries.CheckpointEntry, source: BlobStore) -> None:
        outcome, folder = entry.outcome, self.attempt_folder(entry.trial, entry.attempt)
        checkpoint = self.history.attempts[entry.trial][entry.attempt - 1].checkpoint
        kept = checkpoint.files if checkpoint else {}
        for path in folder.glob("*"):
            if path.name not in kept:  # a crash left it, and no line names it
                path.unlink()
        new = {name: blob for name, blob in outcome.files.items() if name not in kept}
        self._write_evidence(entry.trial, entry.attempt, new, source)

    def _write_evidence(self, trial: str, attempt: int, files: dict[str, str], source: BlobStore) -> None:
        folder = self.attempt_folder(trial, attempt)
        if not files:
            return
        folder.mkdir(parents=True, exist_ok=True)
        for name, blob in files.items():
            with (folder / name).open("wb") as file:
                file.writelines(source.read_chunks(blob))
        for path in [*(folder / name for name in files), folder, *folder.parents[:3]]:
            fsync_path(path)

    def _write_preregistration(self) -> None:
        """Write PREREGISTRATION.md if it is missing or stale, as a crash after the ledger's line can leave it."""
        path, document = self.folder / PREREGISTRATION_FILE, self.blobs.read(self.history.document)
        if not path.is_file() or path.read_bytes() != document:
            write_atomically(path, document)


def _disk_full_message(folder: Path) -> str:
    needed = limits.format_megabytes(RESERVED_BYTES)
    return f"the disk that holds the record {folder} is full. Free some space: a run needs more than {needed}"


@contextmanager
def _attribute_full_disk(folder: Path) -> Iterator[None]:
    """Mark a disk-full error from this block as being about `folder`, which a failed write does not say."""
    try:
        yield
    except OSError as error:
        if is_disk_full_error(error):
            error.filename = folder
        raise


def open_frozen_record(folder: Path) -> Record:
    """Open a record for reading. Raise BadInput if nothing has been frozen there."""
    if not folder.parent.is_dir():
        raise BadInput(f"There is no folder {folder.parent}. Name an experiment's folder.")
    record = Record(folder)
    if not record.is_frozen:
        if folder.name == "record" and not (folder.exists() or (folder.parent / "experiment.toml").exists()):
            raise BadInput(
                f"There is no record or experiment.toml in {folder.parent}. Name an experiment's folder, "
                "or make one with: fairtrial init"
            )
        raise BadInput(f"There is no record in {folder} yet. Make one with: fairtrial run (or fairtrial freeze)")
    return record


@contextmanager
def open_record_writer(folder: Path, say: Callable[[str], None] = lambda _: None) -> Iterator[RecordWriter]:
    """Lock a record, making its folder if need be, and open it for writing. `say` is given any warnings."""
    try:
        with _lock_record(folder):
            yield RecordWriter(folder, say)
    except OSError as error:
        if is_disk_full_error(error) and error.filename == folder:
            raise disk.make_resumable_error(_disk_full_message(folder)) from None
        raise


def require_usable_folder(folder: Path) -> None:
    """Raise BadInput if a folder holds files, and is not a record."""
    ours = {".lock", "ledger.jsonl", *GIT_FILES}
    if folder.is_dir() and (names := {path.name for path in folder.iterdir()}) and not names & ours:
        raise BadInput(f"{folder} holds other files, so it cannot be the record. Name a new or empty folder.")


@contextmanager
def _lock_record(folder: Path) -> Iterator[None]:
    from filelock import FileLock, Timeout

    require_usable_folder(folder)
    lock = FileLock(folder / ".lock")
    try:
        with _attribute_full_disk(folder):
            folder.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=0)
    except Timeout:
        raise Unfinished(
            f"Another fairtrial holds the lock on {folder}. Watch it with `fairtrial status`, "
            "and try again when it has ended."
        ) from None
    try:
        for name, content in GIT_FILES.items():
            if not (folder / name).exists():
                with _attribute_full_disk(folder):
                    write_atomically(folder / name, content)
        yield
    finally:
        lock.release()


class _ReservedSpace:
    """Disk space held back beside the record, so that trials that end just as the disk fills can still be saved."""

    def __init__(self, folder: Path, on_release: Callable[[], None]) -> None:
        self._on_release, self._lock = on_release, threading.Lock()
        # It has no name, so not even kill -9 leaves it behind.
        self._file = tempfile.TemporaryFile(dir=folder, prefix=".draft-", buffering=0)  # noqa: SIM115
        try:
            self._allocate()
        except BaseException:
            self._file.close()
            raise

    def release(self) -> None:
        """Report the full disk, once, and free the space."""
        with self._lock:
            if not self._file.closed:
                disk.check_disk_before_deleting()
                self._on_release()
                self._file.close()

    def close(self) -> None:
        self._file.close()

    def _allocate(self) -> None:
        try:
            os.posix_fallocate(self._file.fileno(), 0, RESERVED_BYTES)
        except (AttributeError, OSError) as error:  # macOS and some file systems cannot
            if is_disk_full_error(error):
                raise
            while self._file.tell() < RESERVED_BYTES:
                self._file.write(os.urandom(limits.MB))
