"""Lists the files and stored trees that a ledger names, and gives their paths in the record.

A rehearsal's evidence is in trials/rehearsal.ARM/, and the folder of a selection's trial begins with "selection.". An
attempt's reply, commits and diff are there for reading, and grading uses the copies in blobs/. Empty files are not
written.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from fairtrial.core import limits
from fairtrial.core.errors import CheckFailed
from fairtrial.core.files import read_untrusted_file
from fairtrial.core.text import join_names
from fairtrial.model.activity import needs_activity
from fairtrial.model.outcome import TrialOutcome
from fairtrial.model.registration import Registration
from fairtrial.model.schedule import plan_pilot, plan_trials
from fairtrial.record.history import Attempt, History
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import load_changes, referenced_blobs

GITHUB_FILE_BYTES = 100 * limits.MB
SUITE_OUTPUT_NAME = re.compile(r"(regrade\d+\.)?suite\.")  # how the name of a suite's evidence file begins
REPLY_FILE, COMMITS_FILE = "reply.md", "commits.txt"
# What shows each check's outcome, as JSON: the check's name -> its quotes.
CHECK_QUOTES_FILE, JUDGE_QUOTES_FILE = "checks.quotes.json", "judge.checks.quotes.json"
ABLATED_FILE = "sections.md"  # in an ablation, the file as the attempt was given it
REGRADE_PREFIX = re.compile(r"regrade(\d{1,9})\.")


def blob_path(name: str) -> str:
    """Return where the blob with this hash lies, relative to the record's folder."""
    return f"blobs/{name[:2]}/{name}"


def attempt_path(trial: str, number: int) -> str:
    """Return where an attempt's evidence lies, relative to the record's folder."""
    return f"trials/{trial}/attempt-{number}"


def evidence_files(history: History) -> dict[str, str]:
    """Return the hash of every attempt's evidence files, by their paths in the record."""
    return {
        f"{attempt_path(attempt.trial, attempt.number)}/{name}": blob
        for attempt in history.all_attempts()
        if (outcome := attempt.outcome or attempt.checkpoint)
        for name, blob in outcome.files.items()
    }


def find_latest_evidence(files: Mapping[str, str], name: str) -> str | None:
    """Return the name that an evidence file has from the last regrade that wrote it, or else from its attempt."""
    prefixes = (match for other in files if (match := REGRADE_PREFIX.fullmatch(other.removesuffix(name))))
    latest = max(prefixes, key=lambda match: int(match[1]), default=None)
    if latest:
        return latest[0] + name
    return name if name in files else None


def flatten_to_files(named: Mapping[str, str], blobs: BlobStore) -> dict[str, str]:
    """Return each file's hash by its name. In `named`, a name that is empty or ends in a slash is a stored tree's."""
    files: dict[str, str] = {}
    for name, content in named.items():
        if name.endswith("/") or not name:
            files |= {name + path: e.blob for path, e in load_changes(content, blobs).items() if e and e.blob}
        else:
            files[name] = content
    return files


def line_ending_changes(root: Path, inputs: Mapping[str, str], changed: Sequence[str], blobs: BlobStore) -> list[str]:
    """Return those of the `changed` files under `root` that differ from the frozen `inputs` only in line endings."""
    from fairtrial.trees.git import differs_only_in_line_endings  # slow to load, and a report never gets here

    frozen = flatten_to_files(inputs, blobs) if changed else {}
    return [
        name
        for name in changed
        if name in frozen
        and (root / name).resolve() == root / name  # a stranger's record must not make us follow a link
        and (data := read_untrusted_file(root / name, limits.DELIVERED_BYTES))
        and differs_only_in_line_endings(data, frozen[name])
    ]


def github_size_warning(names: Sequence[str]) -> str:
    """Return the warning that these files of the record are too large to push to GitHub."""
    return (
        f"GitHub refuses a file over {limits.format_megabytes(GITHUB_FILE_BYTES)}, and the record holds "
        f"{join_names(names, 3)}. Do not commit the record: share it as one file, with `fairtrial export`."
    )


def frozen_trees(registration: Registration) -> set[str]:
    """Return the hash of every stored tree that a registration names."""
    experiment = registration.experiment
    named = [experiment.tools, *(task.suite.tests for task in experiment.tasks if task.suite)]
    starts = (tree for by_arm in registration.starts.values() for tree in by_arm.values())
    return {*experiment.tree_hashes(), *filter(None, named), *starts}


def all_change_sets(history: History) -> set[str]:
    """Return the hash of every change set that any attempt has stored."""
    outcomes = (attempt.outcome or attempt.checkpoint for attempt in history.all_attempts())
    return {changes for outcome in outcomes if outcome for changes in outcome.change_sets()}


def all_activities(history: History) -> set[str]:
    """Return the hash of every attempt's stored activity. These are among the change sets."""
    outcomes = (attempt.outcome or attempt.checkpoint for attempt in history.all_attempts())
    return {outcome.activity for outcome in outcomes if outcome and outcome.activity}


def replayable_attempts(history: History) -> Iterator[tuple[str, str, Attempt]]:
    """Yield the task, the arm and the attempt of each grade that counts."""
    experiment = history.registration.experiment
    for trial in (*plan_trials(experiment), *plan_pilot(experiment)):
        if (attempt := history.graded_attempt(trial.id)) and attempt.outcome and attempt.outcome.grade:
            yield trial.task, trial.arm, attempt


def trees_needed_for_replay(registration: Registration, task_name: str, arm: str) -> list[str]:
    """List the stored trees that grading a trial again needs, besides the trial's own changes."""
    task = registration.experiment.task(task_name)
    tests = [task.suite.tests] if task.suite and task.suite.tests else []
    return [task.repo, registration.starts[task_name][arm], *tests]


def changes_needed_for_replay(outcome: TrialOutcome, *, with_activity: bool) -> list[str]:
    """List the stored change sets of a trial that grading it again needs."""
    optional = [outcome.prepared, outcome.packages, outcome.activity if with_activity else None]
    return [outcome.delivered or "", *filter(None, optional)]


def can_replay(history: History, blobs: BlobStore) -> bool:
    """Return whether every blob that a replay needs is present. Checking their hashes is left to `verify`."""
    found = list(replayable_attempts(history))
    experiment, wanted = history.registration.experiment, set()
    try:
        reads = {task.name: needs_activity(task, blobs) for task in experiment.tasks}
        for task, _, attempt in found:
            assert attempt.outcome
            wanted.update(changes_needed_for_replay(attempt.outcome, with_activity=reads[task]))
        for task, arm in {(task, arm) for task, arm, _ in found}:
            wanted.update(trees_needed_for_replay(history.registration, task, arm))
        return all(blob in blobs for blob in {blob for tree in wanted for blob in referenced_blobs(tree, blobs)})
    except (CheckFailed, OSError):
        return False
