"""Results from elsewhere as a Table: one look at everything, by a rule that nobody registered.

`analyze`, which reads results that were made elsewhere.
"""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from fairtrial.analysis.conclude import compute_result
from fairtrial.analysis.result import Result, Rule, Scale, Trial
from fairtrial.analysis.table import Table
from fairtrial.core.metrics import COST_METRICS
from fairtrial.core.text import format_count, join_names, shorten_to_line
from fairtrial.importers.checks import (
    TrialsByArmAndTask,
    check_duplicates_and_task_versions,
    check_full_factorial,
    check_metric_values,
    choose_scope,
    normalise_arm_names,
    normalise_task_names,
    resolve_control_arm,
)
from fairtrial.importers.observations import ImportedResults, ImportedTrial
from fairtrial.importers.options import AnalyzeOptions, normalise_column_name
from fairtrial.importers.sources import import_paths
from fairtrial.model.scales import built_in_scale
from fairtrial.stats.looks import plan_looks


def _import_table(paths: Sequence[Path], request: AnalyzeOptions) -> Table:
    reading = import_paths(paths, request)
    title = shorten_to_line(join_names([path.name or str(path) for path in paths], 3))
    names = normalise_arm_names(reading)
    check_full_factorial(list(names), request, title)
    control = resolve_control_arm(list(names.values()), request)
    normalise_task_names(reading, len(names))
    check_metric_values(reading, request)
    check_duplicates_and_task_versions(reading)
    cells: TrialsByArmAndTask = {arm: {} for arm in names.values()}
    for one in reading.trials:
        cells[names[one.levels]].setdefault(one.task, []).append(one)
    scope = choose_scope(cells, control, request, reading)
    looks = plan_looks(1, request.alpha / (len(names) - 1), sequential=False)
    rule = Rule(
        control=control,
        metric=request.metric,
        margin=request.margin,
        alpha=request.alpha,
        scope=scope,
        stopping="fixed",
        seed=0,
        scales={request.metric: request.scale, **_choose_secondary_metrics(reading, request.metric)},
        looks=tuple((look.size, look.z, look.alpha) for look in looks),
    )
    levels = {arm: dict(zip(request.arm_columns, cell, strict=True)) for cell, arm in names.items()}
    if not control:
        levels[control] = levels[min(levels)]  # a main effect's intervals need some level to start from
        reading.add_finding(
            "no-control",
            "No control was named, so no arm has a verdict. Differences between levels are measured from those of "
            f"{min(names.values())}, the first by name. The main effects' means and p-values do not depend on that.",
        )
    subject = join_names(request.factors) if request.factors else "the arm"
    return Table(
        name=title,
        question=f"Does {request.metric} depend on {subject}?",
        rule=rule,
        arms=tuple(sorted(cells, key=lambda arm: (arm != control, arm))),
        trials=tuple(
            _to_result_trial(one, arm, repeat, rule)
            for arm in sorted(cells)
            for task in sorted(cells[arm])
            for repeat, one in enumerate(cells[arm][task], 1)
        ),
        levels=levels if request.factors else {},
        import_findings=tuple(reading.findings),
    )


def _choose_secondary_metrics(reading: ImportedResults, metric: str) -> dict[str, Scale]:
    """The other metrics that have a known scale and some value."""
    graded = [one for one in reading.trials if one.metrics[metric] is not None]
    present = {name for one in graded for name, value in one.metrics.items() if value is not None}
    costs = {n: Scale(better="lower", range=None, floor=s.floor) for n in COST_METRICS if (s := built_in_scale(n))}
    known = reading.scales | costs
    scales = {name: scale for name, scale in known.items() if name in present and name != normalise_column_name(metric)}
    for name, scale in list(scales.items()):
        values = [(one, one.metrics.get(name)) for one in graded]
        if bad := next((one for one, value in values if value is not None and not 0 <= value < 1e100), None):
            del scales[name]
            reading.add_finding(
                "unread-metric", f"{name} is left out: at {bad.where} it is negative or infinite. Correct it."
            )
        elif gaps := [one for one, value in values if value is None or (scale.floor and not value)]:
            zero = f", or 0 (which a ratio counts as {scale.floor:g})," if scale.floor else ""
            reading.add_finding(
                "partial-metric",
                f"{name} is unknown{zero} for {format_count(len(gaps), 'trial')}, first at {gaps[0].where}. "
                f"Its figures may rest on fewer tasks than those of {metric}.",
            )
    return scales


def _to_result_trial(one: ImportedTrial, arm: str, repeat: int, rule: Rule) -> Trial:
    graded = one.metrics[rule.metric] is not None
    return Trial(
        id=f"{one.task}.{arm}.{repeat}",
        arm=arm,
        task=one.task,
        repeat=repeat,
        status="graded" if graded else "faulted",
        attempts=1,
        metrics={name: one.metrics.get(name) for name in rule.scales} if graded else {},
        passed=one.passed if graded else {},
        flags=one.flags,
    )


def analyze(
    paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    *,
    metric: str,
    control: str | None = None,
    arm: str | None = None,
    task: str | None = None,
    factors: Sequence[str] = (),
    margin: float = 0.10,
    alpha: float = 0.05,
    scope: str | None = None,
    range: tuple[float, float] | None = None,
    cost: bool = False,
) -> Result:
    """A fixed-n, unregistered verdict from tables, Harbor job folders or Inspect logs.

    The keywords are the options of `fairtrial analyze`. Only with `factors` may `control` be left out.
    """
    request = AnalyzeOptions(
        metric=metric,
        control=control,
        arm=arm,
        task=task,
        factors=(factors,) if isinstance(factors, str) else tuple(factors),
        margin=margin,
        alpha=alpha,
        scope=scope,
        range=None if range is None else tuple(map(float, range)),  # type: ignore[arg-type]  # Request checks its length
        cost=cost,
    )
    several = [paths] if isinstance(paths, str | os.PathLike) else paths
    return compute_result(_import_table([Path(path) for path in several], request))
