"""The `analyze` command: imports results that were made elsewhere into a Table, and analyses it.

There is one look at everything, by a rule that nobody registered.
"""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from fairtrial.analysis.conclude import compute_result
from fairtrial.analysis.result import Result, Rule, Scale, Trial
from fairtrial.analysis.table import Table
from fairtrial.core.errors import BadInput
from fairtrial.core.metrics import COST_METRICS
from fairtrial.core.text import format_count, join_names, shorten_to_line
from fairtrial.importers import checks, files
from fairtrial.importers.options import AnalyzeOptions, column_key
from fairtrial.importers.pass_fail import count_as_pass_or_fail
from fairtrial.importers.results import ImportedResults, ImportedTrial
from fairtrial.importers.sources import Source, open_sources
from fairtrial.model.experiment import built_in_scale
from fairtrial.stats.decision import plan_looks, share_alpha


def analyze(
    paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    *,
    metric: str | None = None,
    control: str | None = None,
    arm: str | None = None,
    task: str | None = None,
    factors: Sequence[str] = (),
    margin: float = 0.10,
    alpha: float = 0.05,
    scope: str | None = None,
    range: tuple[float, float] | None = None,
    cost: bool = False,
    asks: str = "difference",
    pass_fail: bool = False,
) -> Result:
    """Return a fixed-n, unregistered verdict from tables, other tools' results, Harbor jobs or Inspect logs.

    The keywords are the options of `fairtrial analyze`. A table needs `metric`, and `control` unless it has `factors`.
    """
    given = [Path(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    results = ImportedResults()
    try:
        sources = open_sources(given)
        first = next(sources)
        options = AnalyzeOptions(
            metric=_choose_metric(first, results) if metric is None else metric,
            control=control,
            arm=arm,
            task=task,
            factors=(factors,) if isinstance(factors, str) else tuple(factors),
            margin=margin,
            alpha=alpha,
            scope=scope,
            range=None if range is None else tuple(map(float, range)),  # type: ignore[arg-type]  # checked there
            cost=cost,
            asks=asks,  # type: ignore[arg-type]  # checked there
            pass_fail=pass_fail,
        )
        _add_trials(chain([first], sources), options, results)
    except OSError as error:
        raise BadInput(f"{error.filename or given[0]}: {error.strerror or error}. Check the path.") from None
    return compute_result(_build_table(given, options, results))


def _choose_metric(source: Source, results: ImportedResults) -> str:
    metric, format_name = source.choose_metric()
    message = f"{source.path} is {format_name}, so the metric is {metric}. Choose another with --metric."
    results.add_finding("chosen-metric", message)
    return metric


def _add_trials(sources: Iterable[Source], options: AnalyzeOptions, results: ImportedResults) -> None:
    for source in sources:
        source.add_trials(options, results)
        results.has_table |= source.is_table
        files.check_row_limit(len(results.trials), str(source.path))


def _build_table(paths: Sequence[Path], options: AnalyzeOptions, results: ImportedResults) -> Table:
    title = shorten_to_line(join_names([path.name or str(path) for path in paths], 3))
    names = checks.normalise_arm_names(results)
    checks.check_full_factorial(list(names), options, title)
    control = checks.resolve_control_arm(list(names.values()), options, results)
    checks.normalise_task_names(results, len(names))
    checks.check_metric_values(results, options)
    checks.check_duplicates(results)
    cells: checks.TrialsByArmAndTask = {arm: {} for arm in names.values()}
    for trial in results.trials:
        cells[names[trial.levels]].setdefault(trial.task, []).append(trial)
    scope = checks.choose_scope(cells, control, options, results)
    looks = plan_looks(1, share_alpha(options.alpha, len(names) - 1, options.asks), sequential=False)
    rule = Rule(
        control=control,
        metric=options.metric,
        margin=options.margin,
        alpha=options.alpha,
        scope=scope,
        stopping="fixed",
        seed=0,
        scales={options.metric: options.scale, **_choose_secondary_metrics(results, options.metric)},
        looks=tuple((look.size, look.z, look.alpha) for look in looks),
        asks=options.asks,
        pass_fail=options.pass_fail,
    )
    levels = {arm: dict(zip(options.arm_columns, cell, strict=True)) for cell, arm in names.items()}
    if not control:
        levels[control] = levels[min(levels)]  # a main effect's intervals need some level to start from
        results.add_finding(
            "no-control",
            "No control was named, so no arm has a verdict. Differences between levels are measured from those of "
            f"{min(names.values())}, the first by name. The main effects' means and p-values do not depend on that.",
        )
    table = Table(
        name=title,
        question=_phrase_question(options, control, [arm for arm in cells if arm != control]),
        rule=rule,
        arms=tuple(sorted(cells, key=lambda arm: (arm != control, arm))),
        trials=tuple(
            _to_result_trial(trial, arm, repeat, rule)
            for arm in sorted(cells)
            for task in sorted(cells[arm])
            for repeat, trial in enumerate(cells[arm][task], 1)
        ),
        levels=levels if options.factors else {},
    )
    if options.pass_fail:
        table = count_as_pass_or_fail(table, results)
    return replace(table, import_findings=tuple(results.findings))


def _phrase_question(options: AnalyzeOptions, control: str, others: Sequence[str]) -> str:
    arm = others[0] if len(others) == 1 else "any arm"
    if options.asks == "gain":
        return f"Is {arm} better than {control} on {options.metric}?"
    if options.asks == "no-loss":
        return f"Does {arm} lose anything against {control} on {options.metric}?"
    subject = join_names(options.factors) if options.factors else "the arm"
    return f"Does {options.metric} depend on {subject}?"


def _choose_secondary_metrics(results: ImportedResults, metric: str) -> dict[str, Scale]:
    """Return the scales of the other metrics that can be compared, and warn of those with gaps or bad values."""
    graded = [trial for trial in results.trials if trial.metrics[metric] is not None]
    present = {name for trial in graded for name, value in trial.metrics.items() if value is not None}
    costs = {n: Scale(better="lower", range=None, floor=s.floor) for n in COST_METRICS if (s := built_in_scale(n))}
    known = results.scales | costs
    scales = {name: scale for name, scale in known.items() if name in present and name != column_key(metric)}
    for name, scale in list(scales.items()):
        values = [(trial, trial.metrics.get(name)) for trial in graded]
        most = scale.range[1] if scale.range else math.nextafter(1e100, 0)
        if bad := next((trial for trial, value in values if value is not None and not 0 <= value <= most), None):
            del scales[name]
            problem = f"outside 0 to {most:g}" if scale.range else "negative or infinite"
            message = f"{name} is left out: at {bad.where} it is {problem}. Correct it."
            results.add_finding("unread-metric", message)
        elif gaps := [trial for trial, value in values if value is None or (scale.floor and not value)]:
            zero = f", or 0 (which a ratio counts as {scale.floor:g})," if scale.floor else ""
            results.add_finding(
                "partial-metric",
                f"{name} is unknown{zero} for {format_count(len(gaps), 'trial')}, first at {gaps[0].where}. "
                f"Its figures may rest on fewer tasks than those of {metric}.",
            )
    return scales


def _to_result_trial(trial: ImportedTrial, arm: str, repeat: int, rule: Rule) -> Trial:
    graded = trial.metrics[rule.metric] is not None
    return Trial(
        id=f"{trial.task}.{arm}.{repeat}",
        arm=arm,
        task=trial.task,
        repeat=repeat,
        status="graded" if graded else "faulted",
        attempts=1,
        metrics={name: trial.metrics.get(name) for name in rule.scales} if graded else {},
        passed=trial.passed if graded else {},
        flags=trial.flags,
    )
