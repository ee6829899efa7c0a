"""Finds the record that a command was pointed at: in an experiment's folder, on its own, or in an export."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fairtrial.core.errors import CheckFailed
from fairtrial.core.scratch import scratch_folder
from fairtrial.record.archive import unpack
from fairtrial.record.folder__1_record import Record, read_record
from fairtrial.record.plausibility import check_history
from fairtrial.workflows.project import ExperimentPaths


@contextmanager
def open_record_folder(paths: ExperimentPaths) -> Iterator[Path]:
    """An export is unpacked to scratch, which lasts until the block ends."""
    named = paths.root if paths.record == paths.root / "record" else paths.record
    if named.is_file():
        with scratch_folder() as folder:
            yield unpack(named, folder)
    else:
        yield named if (named / "ledger.jsonl").exists() else paths.record


@contextmanager
def open_record(paths: ExperimentPaths) -> Iterator[Record]:
    with open_record_folder(paths) as folder:
        for name in ("ledger.jsonl", "blobs", "trials"):
            if (folder / name).is_symlink():
                raise CheckFailed(f"{folder / name} is a link, and a record holds only plain files.")
        record = read_record(folder)
        check_history(record.history)
        yield record
