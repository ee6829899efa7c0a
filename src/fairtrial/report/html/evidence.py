"""Builds the HTML report's card for each trial, with as many of its prompts, transcripts and diffs as fit.

The record may be a stranger's, so each file is read with a size limit and checked against its hash.
"""

import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from fairtrial.analysis.result import Trial
from fairtrial.core.errors import CheckFailed
from fairtrial.core.files import read_untrusted_file
from fairtrial.core.hashing import digest
from fairtrial.core.text import format_count
from fairtrial.model.experiment import CHECK_ID_PREFIX
from fairtrial.record.contents import (
    ABLATED_FILE,
    CHECK_QUOTES_FILE,
    COMMITS_FILE,
    JUDGE_QUOTES_FILE,
    REGRADE_PREFIX,
    REPLY_FILE,
    SUITE_OUTPUT_NAME,
)
from fairtrial.record.folder import Record
from fairtrial.record.history import Attempt
from fairtrial.report.html.asciicast import CastRenderer, Recording
from fairtrial.report.html.trial_activity import ShownActivity, read_activity
from fairtrial.trees.tree import is_safe_relative_path

_MAX_FILE_BYTES = 16_000_000
_MAX_FILES = 60
_MAX_TEXT_LENGTH = 16_000
_MAX_TURN_LENGTH = 1_500
_MAX_TURNS = 80
_PHASE_FILE_NAME = re.compile(r"(\d{1,6})-(.+)\.(prompt\.txt|trajectory\.json|stdout\.txt|stderr\.txt)")
_TITLES_BY_SUFFIX = {
    "prompt.txt": "Prompt",
    "trajectory.json": "Transcript",
    "stdout.txt": "Output",
    "stderr.txt": "Error output",
}
_SHOWN_ELSEWHERE = (REPLY_FILE, COMMITS_FILE, CHECK_QUOTES_FILE)
_CHECK_JUDGING_PREFIX = JUDGE_QUOTES_FILE.removesuffix("quotes.json")
_MAX_TRIALS_LISTED = 6_000
_MAX_OVERSIZED_BLOCKS = 5


@dataclass(frozen=True)
class EvidenceFile:
    """One of a trial's files as the HTML report shows it: text, a transcript's turns, or a note on why it is absent."""

    title: str
    path: str  # in the trial's folder
    note: str = ""
    text: str = ""
    turns: list[tuple[str, str]] = field(default_factory=list)


@dataclass(frozen=True)
class TrialCard:
    """What the HTML report shows for one trial: its scores, faults, reply, missed tests, files and recording."""

    trial: Trial
    faults: list[str]
    missed: list[tuple[str, str]]
    files: list[EvidenceFile] | None  # None when they are left to the record
    recording: tuple[str, Recording | str] | None = None
    activity: ShownActivity = field(default_factory=ShownActivity)


@dataclass(frozen=True)
class RenderedBlocks:
    """The HTML of each block of trials that fits in the report, with counts of the trials shown and with evidence."""

    html: list[str]
    trials: int
    with_evidence: int


def select_blocks(trials: Sequence[Trial], arms: Sequence[str]) -> list[list[Trial]]:
    """Return those blocks of trials that the HTML report lists: the first in launch order, whatever their scores.

    Within a block, the trials are in the order of `arms`.
    """
    arm_order = {arm: number for number, arm in enumerate(arms)}
    blocks = defaultdict(list)
    for trial in trials:
        blocks[trial.task, trial.repeat].append(trial)
    kept, total = [], 0
    for block in blocks.values():
        if any(trial.status != "unneeded" for trial in block):
            if (total := total + len(block)) > _MAX_TRIALS_LISTED:
                break
            kept.append(sorted(block, key=lambda trial: arm_order[trial.arm]))
    return kept


def render_blocks(
    blocks: Sequence[list[Trial]], record: Record | None, render: Callable[[list[TrialCard]], str], bytes_left: int
) -> RenderedBlocks:
    """Render blocks of trials as HTML within `bytes_left`: first all the scores, then as much evidence as fits."""
    html = []
    for block in blocks:
        scores_only = render([TrialCard(trial, [], [], None) for trial in block])
        if (size := len(scores_only.encode())) > bytes_left:
            break
        html.append(scores_only)
        bytes_left -= size
    blocks = blocks[: len(html)]
    with_evidence = oversized = 0
    renderer = CastRenderer()
    for index, block in enumerate(blocks):
        if oversized == _MAX_OVERSIZED_BLOCKS:
            break
        if record is None and not any(trial.judged for trial in block):
            continue
        full = render([_build_card(trial, record, renderer) for trial in block])
        if (growth := len(full.encode()) - len(html[index].encode())) > bytes_left:
            oversized += 1
        else:
            html[index], bytes_left, with_evidence = full, bytes_left - growth, with_evidence + len(block)
    order = sorted(range(len(html)), key=lambda index: (blocks[index][0].task, blocks[index][0].repeat))
    return RenderedBlocks([html[index] for index in order], sum(map(len, blocks)), with_evidence)


def _build_card(trial: Trial, record: Record | None, renderer: CastRenderer) -> TrialCard:
    if record is None:
        return TrialCard(trial, [], [], [])
    attempts = record.history.counted_attempts(trial.id)
    faults = [f"Attempt {a.number}: {a.outcome.fault}" for a in attempts if a.outcome and a.outcome.fault]
    graded = record.history.graded_attempt(trial.id)
    grade = graded.outcome.grade if graded and graded.outcome else None
    check_ids = {CHECK_ID_PREFIX + check.name for check in trial.checks}
    missed = sorted(item for item in grade.missed.items() if item[0] not in check_ids) if grade else []
    files, recording = read_evidence_files(record, trial.id), read_recording(record, trial.id, renderer)
    last, activity = graded or next(reversed(attempts), None), ShownActivity()
    if last and last.outcome:
        activity = read_activity(record, last.outcome, partial(_read_verified_bytes, record, last))
    return TrialCard(trial, faults, missed, files, recording, activity)


def read_evidence_files(record: Record, trial: str) -> list[EvidenceFile]:
    """Read a trial's prompts, transcripts, diff and output for display, from its graded or else its last attempt.

    For a resumed attempt, the early phases' files come from the attempts that ran them.
    """
    attempts = record.history.counted_attempts(trial)
    if not attempts:
        return []
    last = record.history.graded_attempt(trial) or attempts[-1]
    found = dict.fromkeys(_list_current_files(last), last)
    if (outcome := last.outcome or last.checkpoint) and "resumed" in outcome.flags:
        for earlier in reversed([attempt for attempt in attempts if attempt.number < last.number]):
            first = min(map(_parse_phase_number, found), default=len(outcome.phases) + 1)
            limit = min(first, len(outcome.phases) + 1)
            found |= {name: earlier for name in _get_file_hashes(earlier) if _parse_phase_number(name) < limit}
    played = _find_first_cast(last) if last.is_graded else None
    names = sorted(found.keys() - {played}, key=_file_sort_key)
    names = [name for name in names if _strip_regrade_prefix(name) not in _SHOWN_ELSEWHERE]
    casts = [name for name in names if name.endswith(".cast")]
    # These hold the reply again for each time that the judge was asked, and its reasons are with the checks.
    names = [name for name in names if not _strip_regrade_prefix(name).startswith(_CHECK_JUDGING_PREFIX)]
    names = [name for name in names if not name.endswith(".cast")]
    shown = [_read_evidence_file(record, found[name], name) for name in names[:_MAX_FILES]]
    folder = f"attempt-{last.number}/"
    if casts:
        title = format_count(len(casts), "more recording")
        shown.append(EvidenceFile(title, folder, text="\n".join(casts[:_MAX_FILES])))
    if rest := names[_MAX_FILES:]:
        shown.append(EvidenceFile(format_count(len(rest), "more file"), folder, "They are in the record."))
    return shown


def read_recording(record: Record, trial: str, renderer: CastRenderer) -> tuple[str, Recording | str] | None:
    """Return the path of a graded trial's first terminal recording, with its frames or the reason for having none."""
    attempt = record.history.graded_attempt(trial)
    if attempt is None or (name := _find_first_cast(attempt)) is None:
        return None
    data = _read_verified_bytes(record, attempt, name)
    return f"attempt-{attempt.number}/{name}", data if isinstance(data, str) else renderer.render(data)


def _strip_regrade_prefix(name: str) -> str:
    return name[match.end() :] if (match := REGRADE_PREFIX.match(name)) else name


def _find_first_cast(attempt: Attempt) -> str | None:
    return min((name for name in _list_current_files(attempt) if name.endswith(".cast")), default=None)


def _list_current_files(attempt: Attempt) -> list[str]:
    """Return the names of an attempt's files, without suite output that a regrade has replaced."""
    names = _get_file_hashes(attempt)
    return [name for name in names if not SUITE_OUTPUT_NAME.match(name) or name.startswith(attempt.suite_prefix)]


def _get_file_hashes(attempt: Attempt) -> dict[str, str]:
    outcome = attempt.outcome or attempt.checkpoint
    return outcome.files if outcome else {}


def _parse_phase_number(name: str) -> float:
    """Return the number of the phase that wrote a file, or infinity for any other file."""
    return int(match[1]) if (match := _PHASE_FILE_NAME.fullmatch(name)) else float("inf")


def _file_sort_key(name: str) -> tuple[float, int, str]:
    if match := _PHASE_FILE_NAME.fullmatch(name):
        return _parse_phase_number(name), list(_TITLES_BY_SUFFIX).index(match[3]), name
    return _parse_phase_number(name), bool(SUITE_OUTPUT_NAME.match(name)) + name.endswith(".xml"), name


def _choose_title(name: str) -> str:
    if match := _PHASE_FILE_NAME.fullmatch(name):
        return _TITLES_BY_SUFFIX[match[3]] + ("" if match[2] == "main" else f" of {match[2]}")
    if match := SUITE_OUTPUT_NAME.match(name):
        return "Suite " + _TITLES_BY_SUFFIX.get(name[match.end() :], "report").lower()
    return {"delivered.diff": "Diff", "left-out.txt": "Left out", ABLATED_FILE: "The file that it got"}.get(
        name, "File"
    )


def _read_evidence_file(record: Record, attempt: Attempt, name: str) -> EvidenceFile:
    title, path = _choose_title(name), f"attempt-{attempt.number}/{name}"
    data = _read_verified_bytes(record, attempt, name)
    if isinstance(data, str):
        return EvidenceFile(title, path, note=data)
    text = data.decode(errors="replace").replace("\r\n", "\n")
    if name.endswith(".trajectory.json") and (turns := _parse_transcript_turns(text)):
        if (extra := len(turns) - _MAX_TURNS) > 0:
            turns[_MAX_TURNS // 2 : -_MAX_TURNS // 2] = [("…", f"[{format_count(extra, 'turn')} left to the record]")]
        turns = [(who[:100], cut_out_middle(words, _MAX_TURN_LENGTH)) for who, words in turns]
        return EvidenceFile(title, path, turns=turns)
    return EvidenceFile(title, path, text=cut_out_middle(text, _MAX_TEXT_LENGTH))


def _read_verified_bytes(record: Record, attempt: Attempt, name: str) -> bytes | str:
    """Return an evidence file's content if it matches the ledger's hash, or else a sentence on why it is not shown."""
    refused = "Not read: its path is a link, or leads outside the record."
    try:
        folder = record.attempt_folder(attempt.trial, attempt.number)
        if not is_safe_relative_path(name) or "/" in name:
            return refused
        path, trial_folder = f"{folder}/{name}", os.path.dirname(folder)
        if any(map(os.path.islink, (path, str(folder), trial_folder, os.path.dirname(trial_folder)))):
            return refused
        if not os.path.exists(path):
            return "Withheld or missing from this copy of the record. The ledger keeps its hash."
        data = read_untrusted_file(path, _MAX_FILE_BYTES)
    except (CheckFailed, OSError, ValueError):
        return refused
    if data is None:
        return "Left to the record: it is too large for this page, or not a plain file."
    if digest(data) != _get_file_hashes(attempt)[name]:
        return "Not shown: it does not have the hash that the ledger gives it. Run fairtrial verify."
    return data


def cut_out_middle(text: str, limit: int) -> str:
    """Return at most `limit` characters of a text, from its start and its end, with a mark where it was cut."""
    if len(text) <= limit:
        return text
    left_out = format_count(len(text) - limit, "character")
    return f"{text[: limit // 2]}\n[… {left_out} left to the record …]\n{text[-limit // 2 :]}"


def _parse_transcript_turns(text: str) -> list[tuple[str, str]] | None:
    """Return (speaker, text) for each turn of an ATIF trajectory, or None if it is malformed."""
    try:
        document = json.loads(text)
        turns = list(_list_trajectory_turns(document))
        for number, other in enumerate(document.get("subagent_trajectories", ()), 2):
            turns += [(f"conversation {number}: {who}", words) for who, words in _list_trajectory_turns(other)]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None
    return turns


def _list_trajectory_turns(document: Any) -> Iterator[tuple[str, str]]:
    for step in document["steps"]:
        if reasoning := step.get("reasoning_content"):
            yield "reasoning", str(reasoning)
        if message := step.get("message"):
            yield str(step["source"]), str(message)
        for call in step.get("tool_calls", ()):
            yield f"calls {call['function_name']}", json.dumps(call["arguments"], ensure_ascii=False, indent=1)
        for answer in step.get("observation", {}).get("results", ()):
            yield "result", str(answer["content"])
