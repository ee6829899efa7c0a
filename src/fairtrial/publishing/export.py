"""`export`: packs a record for strangers, less what its owner withholds."""

import hashlib
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fairtrial.analysis.conclude import compute_result
from fairtrial.analysis.from_record import build_table
from fairtrial.core.disk import scratch_folder
from fairtrial.core.errors import BadInput, CheckFailed, suggest_spelling
from fairtrial.core.files import fsync_path
from fairtrial.core.text import format_count, join_names
from fairtrial.publishing import withholding
from fairtrial.publishing.verification import Verification
from fairtrial.publishing.verify import CheckedRecord, check_record
from fairtrial.publishing.withholding import WITHHELD_FILE, WITHHOLDING_KINDS, WithheldList, classify_content
from fairtrial.record import archive
from fairtrial.record.contents import all_activities, all_change_sets, blob_path, evidence_files
from fairtrial.record.folder import GIT_FILES, REPORT_FILE, Record
from fairtrial.report.html.page import render_html
from fairtrial.trees.tree import referenced_blobs
from fairtrial.workflows.project import ExperimentPaths
from fairtrial.workflows.report import open_record_folder

_GUESSABLE_BYTES = 8


@dataclass(frozen=True)
class ExportSummary:
    """What `export` wrote: the archive's path and hash, what it withholds, and warnings for its author."""

    out: str
    sha256: str
    head: str | None
    files: int
    withheld: tuple[str, ...]
    withheld_files: int
    replayable: bool
    warnings: tuple[str, ...]


def export(paths: ExperimentPaths, out: Path, withhold: Iterable[str] = ()) -> ExportSummary:
    """Verify a record and pack it into the archive `out`, less the kinds of content named in `withhold`."""
    kinds, as_zip, result = _parse_withholding_kinds(withhold), archive.is_zip(out), Verification()
    if out.is_dir() or not out.parent.is_dir():
        raise BadInput(f"--out {out} must name a file in a folder that exists.")
    with open_record_folder(paths) as folder, scratch_folder() as work:
        found = check_record(folder, work, result)
        if found is None or result.problems:
            problems = "".join(f"\n  {problem}" for problem in list(result.problems)[:10])
            raise CheckFailed(f"The record does not verify, so nothing was exported.{problems}")
        left_out, still_there = _choose_withheld_paths(found, kinds)
        all_kinds = tuple(kind for kind in WITHHOLDING_KINDS if kind in (*kinds, *result.withheld))
        listing = WithheldList(all_kinds, frozenset({*left_out, *result.withheld_files}))
        record = _copy_record(found, listing, work / "record")
        copied = {path.relative_to(record.folder).as_posix(): path for path in record.folder.rglob("*")}
        files = {name: path for name, path in copied.items() if path.is_file()}
        sha256, replayable = _write_archive(files, out, as_zip), record.history.replayable()
    warnings = tuple(_export_warnings(all_kinds, still_there, replayable))
    return ExportSummary(str(out), sha256, result.head, len(files), all_kinds, len(listing.paths), replayable, warnings)


def _parse_withholding_kinds(withhold: Iterable[str]) -> set[str]:
    kinds = {kind.strip() for each in withhold for kind in each.split(",")}
    if unknown := sorted(kinds - set(WITHHOLDING_KINDS)):
        raise BadInput(f"--withhold cannot take '{unknown[0]}'. {suggest_spelling(unknown[0], WITHHOLDING_KINDS)}")
    return kinds


def _choose_withheld_paths(found: CheckedRecord, kinds: set[str]) -> tuple[set[str], list[str]]:
    """Return the paths to leave out, and those that stay although they quote what was left out."""
    files, privacy = found.files, classify_content(found.history, found.files, kinds)
    private = privacy.private - privacy.public
    texts = [(files.read(blob) for blob in blobs if blob in files) for blobs in (private, privacy.public)]
    quotes = withholding.QuoteDetector(*texts)
    left_out = privacy.withheld_paths()
    if "source" not in kinds:
        # A hash cannot hide a few bytes, and withholding them would only stop a replay of work that has them too.
        change_sets = all_change_sets(found.history) - all_activities(found.history)
        work = {blob_path(blob) for changes in change_sets for blob in referenced_blobs(changes, files)}
        left_out -= {path for path in work if files.sizes.get(path, _GUESSABLE_BYTES) < _GUESSABLE_BYTES}
    kept = sorted({*found.named, "ledger.jsonl"} & files.hashes.keys() - left_out) if private else []
    quoting = {path for path in kept if quotes.is_quoted_in((files.folder / path).read_bytes())}
    left_out |= quoting & evidence_files(found.history).keys()
    shared = {blob_path(blob) for blob in privacy.private & privacy.public if files.sizes.get(blob_path(blob))}
    return left_out, sorted(quoting - left_out | shared)


def _copy_record(found: CheckedRecord, listing: WithheldList, folder: Path) -> Record:
    """Copy to `folder` only what the ledger names and is not withheld, so that no stray file is published."""
    for path in found.named - listing.paths | {"ledger.jsonl"}:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(found.files.folder / path, folder / path)
    made = GIT_FILES | {"ledger.head": f"{len(found.hashes)} {found.hashes[-1]}\n".encode()}
    if listing.kinds:
        made[WITHHELD_FILE] = listing.encode()
    for name, data in made.items():
        (folder / name).write_bytes(data)
    record = Record(folder)
    if record.ledger.head != found.hashes[-1]:
        raise CheckFailed("The record grew while it was being exported. Wait until the run has ended.")
    # The page beside the record quotes transcripts and diffs, so it is made anew from what is left.
    page = render_html(compute_result(build_table(record.history)), record)
    (folder / REPORT_FILE).write_bytes(page.encode(errors="replace"))
    return record


def _write_archive(files: dict[str, Path], out: Path, as_zip: bool) -> str:
    """Pack `files` into `out`, which appears whole or not at all. Return its SHA-256."""
    draft = out.with_name(f".draft-{uuid.uuid4().hex}")
    try:
        with draft.open("xb") as file:
            archive.pack(files, file, as_zip=as_zip)
        fsync_path(draft)
        draft.replace(out)
    finally:
        draft.unlink(missing_ok=True)
    with out.open("rb") as written:
        return hashlib.file_digest(written, "sha256").hexdigest()


def _export_warnings(kinds: Sequence[str], still_there: list[str], replayable: bool) -> Iterator[str]:
    if public := [kind for kind in ("suites", "references") if kind not in kinds]:
        yield (
            f"This export holds the {join_names(public)}. Publishing a suite or its answers uses its tasks up: "
            f"models may be trained on them. To keep them private, add --withhold {','.join(public)}."
        )
    if kinds:
        yield (
            "The ledger, PREREGISTRATION.md and the frozen settings are never withheld. They show the instructions, "
            "prompts, commands and checks, the names of files and tests, which tests failed, short quotes in "
            "faults and audits, and any judge's reasons."
        )
    if still_there:
        yield (
            f"Withheld content is also in {format_count(len(still_there), 'file')} that the export keeps, such as an "
            f"agent's own work or another input: {join_names(still_there, 3)}."
        )
    if not replayable:
        yield "Nobody can replay this export, so its report says that it is not publishable."
