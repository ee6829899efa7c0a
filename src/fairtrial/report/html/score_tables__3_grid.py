"""A factorial's cells as a shaded grid."""

from collections.abc import Sequence
from dataclasses import dataclass

from fairtrial.analysis.result import ArmSummary, Result, Trial
from fairtrial.record.folder__1_record import Record
from fairtrial.report.html.asciicast import CastRenderer, Recording
from fairtrial.report.html.evidence import read_recording

_SHADE_LEVELS = 5
_MAX_CELL_RECORDINGS = 36


@dataclass(frozen=True)
class FactorialGrid:
    down: list[str]
    across: str
    columns: list[str]
    rows: dict[tuple[str, ...], dict[str, tuple[ArmSummary, int]]]  # each cell with its shade


def read_cell_recordings(
    result: Result, trials: Sequence[Trial], record: Record | None
) -> dict[str, tuple[Trial, Recording | str]]:
    """Each cell's first recording in launch order, so that the choice owes nothing to its score."""
    found: dict[str, tuple[Trial, Recording | str]] = {}
    if record and any(arm.levels for arm in result.arms):
        projector = CastRenderer()
        for trial in trials:
            if trial.arm not in found and (made := read_recording(record, trial.id, projector)):
                found[trial.arm] = trial, made[1] if len(found) < _MAX_CELL_RECORDINGS else "Left to the trial's view."
    return found


def build_factorial_grid(result: Result) -> FactorialGrid | None:
    arms, metric = [arm for arm in result.arms if arm.levels], result.decision.metric
    if not arms:
        return None
    *down, across = arms[0].levels
    scale = result.decision.scales[metric]
    # Shading by the metric's range, not the cells', keeps a trivial difference from looking large.
    low, high = scale.range or (0, max(arm.means.get(metric) or 0 for arm in arms) or 1)
    rows: dict[tuple[str, ...], dict[str, tuple[ArmSummary, int]]] = {}
    for arm in arms:
        mean = arm.means.get(metric)
        share = 0 if mean is None else min(max((mean - low) / (high - low), 0), 1)
        row = rows.setdefault(tuple(arm.levels[factor] for factor in down), {})
        row[arm.levels[across]] = (arm, round(share * _SHADE_LEVELS))
    return FactorialGrid(down, across, list(dict.fromkeys(arm.levels[across] for arm in arms)), rows)
