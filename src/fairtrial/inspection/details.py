"""Reads all that `show` and `try` print about one trial from a record, which may be a stranger's."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from fairtrial.analysis.from_record import read_one_trial
from fairtrial.analysis.result import Trial
from fairtrial.core.secrets import Scrubber
from fairtrial.execution.answer_summary import summarise_call
from fairtrial.grading.results import PASSED
from fairtrial.inspection.lookup import find_trial
from fairtrial.model.experiment import Task
from fairtrial.model.schedule import PlannedTrial
from fairtrial.record.contents import COMMITS_FILE, REPLY_FILE, attempt_path, find_latest_evidence
from fairtrial.record.folder import Record
from fairtrial.record.history import Attempt, History
from fairtrial.record.plausibility import untrusted_record
from fairtrial.report.html.evidence import EvidenceFile, read_evidence_files
from fairtrial.transcripts.messages import ToolCall
from fairtrial.trial.audit import describe_undelivered
from fairtrial.workflows.project import ExperimentPaths
from fairtrial.workflows.report import is_complete, open_record

_PHASE_FILE = re.compile(r"attempt-\d+/\d+-(?P<phase>.+?)(\.reply\d+)?\.(?P<kind>prompt|trajectory|stdout|stderr)\.\w+")
_TURN_SOURCE = re.compile(r"(conversation (?P<number>\d+): )?(?P<who>agent|result|…|calls (?P<tool>.*))", re.DOTALL)
_FAILURE_FLAGS = ("exit", "timeout")

StepKind = Literal["prompt", "text", "call", "result", "stdout", "stderr", "note"]


@dataclass(frozen=True)
class Step:
    """One thing that happened in a phase. A note says why something is not shown."""

    phase: str
    kind: StepKind
    text: str
    conversation: int = 1  # the others are those of subagents, titles and summaries


@dataclass(frozen=True)
class TrialDetails:
    """One trial with its evidence. A text is empty if there was none, and None if it cannot be read."""

    trial: Trial
    task: Task
    simulated: bool
    has_failed: bool  # by a fault, or by how a phase ended
    faults: list[str]
    delivery_problems: list[str]
    steps: list[Step]
    diff: str | None
    reply: str | None
    commits: str | None
    tests: dict[str, str]  # each of the suite's tests -> passed, failed, skipped or absent
    suite_output: str
    folder: str  # of its last attempt, in the record


def read_recorded_trial(paths: ExperimentPaths, name: str) -> tuple[TrialDetails, bool]:
    """Return a trial from a record or an export, and whether it is data of a run that is not finished."""
    with untrusted_record(), open_record(paths) as record:
        trial = find_trial(record.history, name)
        is_interim = record.history.attempts[name][0].purpose == "trial" and not is_complete(record)
        return read_details(record, trial), is_interim


def read_details(record: Record, planned: PlannedTrial) -> TrialDetails:
    """Read a trial's graded attempt, or else the last one that ended."""
    history, experiment = record.history, record.history.registration.experiment
    ended = [attempt for attempt in history.counted_attempts(planned.id) if attempt.outcome]
    last = history.graded_attempt(planned.id) or ended[-1]
    outcome = last.outcome
    assert outcome
    trial, key = read_one_trial(history, planned), history.registration.calibrations[planned.task].key
    has_failed = outcome.fault is not None or any(flag in _FAILURE_FLAGS for flag in outcome.flags)
    agent_phases = [phase.name for phase in experiment.arm(planned.arm).phases if phase.agent]
    # An attempt that only graded an earlier one's work has no diff of its own.
    same_work = [each for each in ended if each.outcome and each.outcome.delivered == outcome.delivered]

    def read(name: str, attempts: Sequence[Attempt] = (last,)) -> str | None:
        return _read_text(history, attempts, name) if outcome.delivered else None

    return TrialDetails(
        trial=trial,
        task=experiment.task(planned.task),
        simulated=experiment.simulated,
        has_failed=has_failed,
        faults=[f"Attempt {a.number}: {a.outcome.fault}" for a in ended if a.outcome and a.outcome.fault],
        delivery_problems=[
            *describe_undelivered(outcome.phases),
            *(f"In phase {p.name}, the model was given {name}." for p in outcome.phases for name in p.audit.foreign),
            *(f"Phase {phase.name} did not produce {name}." for phase in outcome.phases for name in phase.missing),
        ],
        steps=list(_list_steps(read_evidence_files(record, planned.id), agent_phases, has_failed)),
        diff=read("delivered.diff", same_work),
        reply=read(REPLY_FILE) if outcome.activity and last.is_graded else None,  # the first release kept no reply
        commits=read(COMMITS_FILE) if outcome.activity and last.is_graded else None,
        tests={test: outcome.grade.missed.get(test, PASSED) for test in key.test_ids()} if outcome.grade else {},
        suite_output="".join(read(f"suite.{stream}.txt") or "" for stream in ("stdout", "stderr")),
        folder=attempt_path(planned.id, last.number),
    )


def _read_text(history: History, attempts: Sequence[Attempt], name: str) -> str | None:
    for attempt in reversed(attempts):
        if attempt.outcome and find_latest_evidence(attempt.outcome.files, name):
            data = history.read_evidence(attempt, name)
            return None if data is None else data.decode(errors="replace")
    return ""  # an empty file is never stored


def _list_steps(files: Sequence[EvidenceFile], agent_phases: Sequence[str], has_failed: bool) -> Iterator[Step]:
    found = [(file, match) for file in files if (match := _PHASE_FILE.fullmatch(file.path))]
    transcribed = {match["phase"] for file, match in found if file.turns}
    for file, match in found:
        phase, kind = match["phase"], match["kind"]
        # An agent's own output repeats its transcript as JSON, so it helps only where something went wrong.
        is_repeat = phase in agent_phases and phase in transcribed and not (has_failed and kind == "stderr")
        if kind in ("stdout", "stderr") and is_repeat:
            continue
        if file.note:
            yield Step(phase, "note", f"{file.path}: {file.note}")
        elif kind == "trajectory":
            yield from _list_turns(phase, file.turns)
        else:
            yield Step(phase, "prompt" if kind == "prompt" else "stdout" if kind == "stdout" else "stderr", file.text)


def _list_turns(phase: str, turns: Sequence[tuple[str, str]]) -> Iterator[Step]:
    """Yield what the model said and called, and what it got back. System prompts are left to the record."""
    kinds: dict[str, StepKind] = {"agent": "text", "result": "result", "…": "note"}
    for who, words in turns:
        if source := _TURN_SOURCE.fullmatch(who):
            text = _describe_call(source["tool"], words) if source["tool"] is not None else words
            yield Step(phase, kinds.get(source["who"], "call"), text, int(source["number"] or 1))


def _describe_call(tool: str, arguments: str) -> str:
    """Return a call as `try` streams it. Long arguments come with their middle cut out, and so are no longer JSON."""
    parsed: object = None
    for text in (arguments, arguments.partition("\n[…")[0].rstrip("\\") + '"}'):
        with suppress(ValueError, RecursionError):
            parsed = parsed or json.loads(text)
    given = parsed if isinstance(parsed, dict) else {"arguments": arguments}
    return str(summarise_call(ToolCall("", tool, given), Scrubber()))
