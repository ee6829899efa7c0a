"""A graded attempt's metrics."""

import math
from collections.abc import Sequence

from fairtrial.core.metrics import COST_METRICS
from fairtrial.model.outcome__1_judgement import Judgement
from fairtrial.model.outcome__2_outcome import Grade, PhaseOutcome


def trial_metrics(
    phases: Sequence[PhaseOutcome], grade: Grade | None, judgement: Judgement | None = None
) -> dict[str, float | None]:
    metrics: dict[str, float | None] = dict.fromkeys(COST_METRICS)
    for name in dict.fromkeys(name for phase in phases for name in phase.reported):
        total = sum(phase.reported.get(name, 0.0) for phase in phases)
        metrics[name] = total if math.isfinite(total) else None
    metrics["seconds"] = round(sum(phase.seconds for phase in phases), 3)
    for phase in phases:
        metrics |= {f"{phase.name}.seconds": phase.seconds, f"{phase.name}.changed": phase.changed}
    if grade:
        metrics |= grade.metrics | grade.scores()
    if judgement:
        metrics |= judgement.metrics()
    return metrics
