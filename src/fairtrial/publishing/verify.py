"""`verify`: checks a record that may be a stranger's, and names every mismatch.

These are checked:
- each ledger line, against its hash, the line before, ledger.head and any tag for this record;
- PREREGISTRATION.md, blobs and evidence, against their hashes in the ledger;
- the experiment's files beside the record, against the registration;
- the stored design, starting trees and looks, against the stored experiment.toml and task files;
- each attempt, against the registration in force at the time;
- each amendment, against what it had to set aside or mark `post-hoc`;
- each halving of a selection against the trials before it, and each of its trials against the halvings before it;
- each trial's sections in an ablation, against the seed;
- each grade, against the stored suite output and the scoring key;
- each metric and token count, against the grade, the phases and the logged requests;
- the verdicts, against those stored at the last stop and at each regrade.

Evidence of an attempt that the ledger lacks is a problem. What a crash leaves, such as an attempt with no end, is only
a note. Links in a record are never followed.
"""

import os
from pathlib import Path
from typing import NamedTuple

from fairtrial.analysis.from_record import describe_regrade_verdicts
from fairtrial.config.load import EXPERIMENT_FILE
from fairtrial.core.disk import fail_if_disk_fills, scratch_folder
from fairtrial.core.errors import BadInput
from fairtrial.core.run_control import Progress
from fairtrial.core.text import join_names
from fairtrial.publishing.attempt_checks import check_code_measures, check_read_checks
from fairtrial.publishing.design_checks import check_inputs_beside_record, check_sections_of_trials
from fairtrial.publishing.file_checks import RecordFiles, check_files
from fairtrial.publishing.ledger_checks import LedgerChecker, check_hash_chain
from fairtrial.publishing.replay import host_for_replay, replay_trials
from fairtrial.publishing.tags import check_tags
from fairtrial.publishing.verification import Verification
from fairtrial.record.contents import GITHUB_FILE_BYTES, github_size_warning
from fairtrial.record.entries import FreezeEntry
from fairtrial.record.history import History
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.git import explain_line_ending_change
from fairtrial.workflows.project import ExperimentPaths, open_project
from fairtrial.workflows.report import open_record_folder


class CheckedRecord(NamedTuple):
    """A record as verification has read it: its files, its history and its ledger's hashes."""

    files: RecordFiles
    history: History
    hashes: list[str]  # of the ledger's lines
    named: set[str]  # the paths that the ledger names


def verify(
    paths: ExperimentPaths, *, replay_in: str | None = None, build: bool = False, progress: Progress | None = None
) -> Verification:
    """Check a record or an export, and return all that was found. With `replay_in`, grade again in that sandbox."""
    result = Verification()
    with open_record_folder(paths) as folder, scratch_folder() as work, fail_if_disk_fills(work):
        if (found := check_record(folder, work, result)) is None:
            return result
        with result.catch_errors("The git tags"):
            check_tags(folder, found.hashes, result)
        _add_caveats(found.history, result)
        if large := [path for path, size in found.files.sizes.items() if size > GITHUB_FILE_BYTES]:
            result.add_note(github_size_warning(large))
        if folder == paths.record and os.path.lexists(paths.root / EXPERIMENT_FILE):
            with result.catch_errors("The files beside the record"):
                blobs = BlobStore(work / "blobs", behind=found.files)
                check_inputs_beside_record(paths.root, folder, found.history.registration.experiment, blobs, result)
        if replay_in:
            root = paths.root if paths.root.is_dir() else folder
            with open_project(ExperimentPaths(root, folder), progress) as project:
                host = host_for_replay(project, replay_in, found.history, found.files, build)
                replay_trials(found.history, found.files, host, project, result)
            check_code_measures(found.history, found.files, result, deciding=False)
    return result


def check_record(folder: Path, work: Path, result: Verification) -> CheckedRecord | None:
    """Run all the checks that need only the record. Return None if it has no registration to check against."""
    if not any(os.path.lexists(folder / name) for name in ("ledger.jsonl", "ledger.head", "trials")):
        raise BadInput(f"There is no record in {folder}. Name an experiment's folder, a record or an export.")
    if folder.is_symlink():
        raise BadInput(f"{folder} is a link, and verify follows none. Name its target with --record.")
    with result.catch_errors("The record"):
        files = RecordFiles(folder, result)
        if "ledger.jsonl" not in files.hashes:
            result.add_problem("ledger.jsonl is missing.")
            return None
        if converted := files.find_line_ending_changes():
            result.add_problem(explain_line_ending_change(converted))
        if (chain := check_hash_chain(folder, result)) is None:
            return None
        checker = LedgerChecker(files, work, result)
        if first := next((line for line in chain.lines if type(line.entry) is FreezeEntry), None):
            checker.check([first, *(line for line in chain.lines if line is not first)])
        if not checker.history.registrations:
            result.add_problem("ledger.jsonl holds no sound registration, so nothing else can be checked.")
            return None
        with result.catch_errors("The verdicts"):
            checker.compute_verdicts()
            check_code_measures(checker.history, files, result, deciding=True)
            check_read_checks(checker.history, files, result)
            check_sections_of_trials(checker.history, files, result)
        documents = [line.entry.document for line in chain.lines if isinstance(line.entry, FreezeEntry)]
        midway = isinstance(chain.lines[-1].entry, FreezeEntry) and chain.confirmed < chain.lines[-1].number
        named = check_files(files, checker.history, documents, result, midway=midway)
        return CheckedRecord(files, checker.history, chain.hashes, named)
    return None


def _add_caveats(history: History, result: Verification) -> None:
    """Add the notes that a sceptic should read even of a record that verifies."""
    result.add_note("report.html is not checked. Draw your own from the record with: fairtrial report --out FILE.html")
    if not result.checked["git tags"]:
        result.add_note("No git tag was found here, so nothing shows that the design was frozen before the trials.")
    for time, amendment in history.amendments:
        if amendment.after_data and (amendment.regraded or amendment.set_aside or amendment.post_hoc):
            verdicts = describe_regrade_verdicts(amendment)
            result.add_note(f"Amended on {time[:10]}, after scores existed: {amendment.reason} {verdicts}")
    if evidence := [path for path in result.withheld_files if path.startswith("trials/") and "suite." not in path]:
        result.add_note(f"Among the withheld files is trials' own evidence: {join_names(evidence, 3)}.")
