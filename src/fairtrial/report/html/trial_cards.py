"""Trials side by side with the others of their block, with as much evidence as fits."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fairtrial.analysis.result import Result, Trial
from fairtrial.record.folder import Record
from fairtrial.report.html.asciicast import CastRenderer, Recording
from fairtrial.report.html.evidence import EvidenceFile, read_evidence_files, read_recording

_MAX_TRIALS_LISTED = 6_000
_MAX_OVERSIZED_BLOCKS = 5


@dataclass(frozen=True)
class TrialCard:
    trial: Trial
    faults: list[str]
    missed: list[tuple[str, str]]
    exhibits: list[EvidenceFile] | None  # None when they are left to the record
    recording: tuple[str, Recording | str] | None = None


@dataclass(frozen=True)
class RenderedBlocks:
    html: list[str]
    trials: int
    with_evidence: int


def select_blocks(result: Result) -> list[list[Trial]]:
    """The first blocks in launch order, so that which ones a large page shows owes nothing to their scores."""
    place = {arm.name: (arm.name != result.decision.control, n) for n, arm in enumerate(result.arms)}
    blocks = defaultdict(list)
    for trial in result.trials:
        blocks[trial.task, trial.repeat].append(trial)
    kept, total = [], 0
    for block in blocks.values():
        if any(trial.status != "unneeded" for trial in block):
            if (total := total + len(block)) > _MAX_TRIALS_LISTED:
                break
            kept.append(sorted(block, key=lambda trial: place[trial.arm]))
    return kept


def render_blocks_within_size(
    blocks: Sequence[list[Trial]], record: Record | None, render: Callable[[list[TrialCard]], str], room: int
) -> RenderedBlocks:
    """Spends `room` bytes on every block's scores first, and then on evidence."""
    html = []
    for block in blocks:
        brief = render([TrialCard(trial, [], [], None) for trial in block])
        if (size := len(brief.encode())) > room:
            break
        html.append(brief)
        room -= size
    blocks = blocks[: len(html)]
    with_evidence = misfits = 0
    projector = CastRenderer()
    for index, block in enumerate(blocks):
        if misfits == _MAX_OVERSIZED_BLOCKS:
            break
        if record is None and not any(trial.judged for trial in block):
            continue
        full = render([_build_card_with_evidence(trial, record, projector) for trial in block])
        if (growth := len(full.encode()) - len(html[index].encode())) > room:
            misfits += 1
        else:
            html[index], room, with_evidence = full, room - growth, with_evidence + len(block)
    order = sorted(range(len(html)), key=lambda index: (blocks[index][0].task, blocks[index][0].repeat))
    return RenderedBlocks([html[index] for index in order], sum(map(len, blocks)), with_evidence)


def _build_card_with_evidence(trial: Trial, record: Record | None, projector: CastRenderer) -> TrialCard:
    if record is None:
        return TrialCard(trial, [], [], [])
    attempts = record.history.counted_attempts(trial.id)
    faults = [f"Attempt {a.number}: {a.outcome.fault}" for a in attempts if a.outcome and a.outcome.fault]
    graded = record.history.graded_attempt(trial.id)
    grade = graded.outcome.grade if graded and graded.outcome else None
    missed = sorted(grade.missed.items()) if grade else []
    return TrialCard(
        trial, faults, missed, read_evidence_files(record, trial.id), read_recording(record, trial.id, projector)
    )
