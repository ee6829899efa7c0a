"""The `analyze` command: imports results that were made elsewhere into a Table, and analyses it.

There is one look at everything, by a rule that nobody registered.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from fairtrial.analysis.conclude import compute_result
from fairtrial.analysis.result import Result, Rule, Scale, Trial
from fairtrial.analysis.table import Table
from fairtrial.core.errors import BadInput
from fairtrial.core.metrics import COST_METRICS
from fairtrial.core.text import format_count, join_names, shorten_to_line
from fairtrial.importers import checks, files
from fairtrial.importers.columns import import_sheet
from fairtrial.importers.harnesses import import_harbor_job, import_inspect_log, is_harbor_job
from fairtrial.importers.options import AnalyzeOptions, column_key, normalise_text
from fairtrial.importers.results import ImportedResults, ImportedTrial
from fairtrial.importers.sheet import Sheet, read_csv, read_json_lines, read_workbook
from fairtrial.model.experiment import built_in_scale
from fairtrial.stats.decision import plan_looks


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
    """Return a fixed-n, unregistered verdict from tables, Harbor job folders or Inspect logs.

    The keywords are the options of `fairtrial analyze`. Only with `factors` may `control` be left out.
    """
    options = AnalyzeOptions(
        metric=metric,
        control=control,
        arm=arm,
        task=task,
        factors=(factors,) if isinstance(factors, str) else tuple(factors),
        margin=margin,
        alpha=alpha,
        scope=scope,
        range=None if range is None else tuple(map(float, range)),  # type: ignore[arg-type]  # its length is checked
        cost=cost,
    )
    several = [paths] if isinstance(paths, str | os.PathLike) else paths
    return compute_result(_import_table([Path(path) for path in several], options))


def _import_table(paths: Sequence[Path], options: AnalyzeOptions) -> Table:
    results = _import_paths(paths, options)
    title = shorten_to_line(join_names([path.name or str(path) for path in paths], 3))
    names = checks.normalise_arm_names(results)
    checks.check_full_factorial(list(names), options, title)
    control = checks.resolve_control_arm(list(names.values()), options)
    checks.normalise_task_names(results, len(names))
    checks.check_metric_values(results, options)
    checks.check_duplicates(results)
    cells: checks.TrialsByArmAndTask = {arm: {} for arm in names.values()}
    for trial in results.trials:
        cells[names[trial.levels]].setdefault(trial.task, []).append(trial)
    scope = checks.choose_scope(cells, control, options, results)
    looks = plan_looks(1, options.alpha / (len(names) - 1), sequential=False)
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
    )
    levels = {arm: dict(zip(options.arm_columns, cell, strict=True)) for cell, arm in names.items()}
    if not control:
        levels[control] = levels[min(levels)]  # a main effect's intervals need some level to start from
        results.add_finding(
            "no-control",
            "No control was named, so no arm has a verdict. Differences between levels are measured from those of "
            f"{min(names.values())}, the first by name. The main effects' means and p-values do not depend on that.",
        )
    subject = join_names(options.factors) if options.factors else "the arm"
    return Table(
        name=title,
        question=f"Does {options.metric} depend on {subject}?",
        rule=rule,
        arms=tuple(sorted(cells, key=lambda arm: (arm != control, arm))),
        trials=tuple(
            _to_result_trial(trial, arm, repeat, rule)
            for arm in sorted(cells)
            for task in sorted(cells[arm])
            for repeat, trial in enumerate(cells[arm][task], 1)
        ),
        levels=levels if options.factors else {},
        import_findings=tuple(results.findings),
    )


def _choose_secondary_metrics(results: ImportedResults, metric: str) -> dict[str, Scale]:
    """Return the scales of the other metrics that can be compared, and warn of those with gaps or bad values."""
    graded = [trial for trial in results.trials if trial.metrics[metric] is not None]
    present = {name for trial in graded for name, value in trial.metrics.items() if value is not None}
    costs = {n: Scale(better="lower", range=None, floor=s.floor) for n in COST_METRICS if (s := built_in_scale(n))}
    known = results.scales | costs
    scales = {name: scale for name, scale in known.items() if name in present and name != column_key(metric)}
    for name, scale in list(scales.items()):
        values = [(trial, trial.metrics.get(name)) for trial in graded]
        if bad := next((trial for trial, value in values if value is not None and not 0 <= value < 1e100), None):
            del scales[name]
            message = f"{name} is left out: at {bad.where} it is negative or infinite. Correct it."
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


def _import_paths(paths: Sequence[Path], options: AnalyzeOptions) -> ImportedResults:
    """Read every path with the importer for its format."""
    if not paths:
        raise BadInput("There is nothing to analyse. Name a table, a Harbor job folder or an Inspect log.")
    results = ImportedResults()
    try:
        sources = [source for path in paths for source in _expand_folder(path)]
        for path, name in zip(sources, _name_arms_after_paths(sources), strict=True):
            _import_source(path, name, len(sources) == 1, options, results)
            files.check_row_limit(len(results.trials), str(path))
    except OSError as error:
        raise BadInput(f"{error.filename or paths[0]}: {error.strerror or error}. Check the path.") from None
    return results


def _expand_folder(path: Path) -> Iterator[Path]:
    if not path.is_dir() or is_harbor_job(path):
        yield path
        return
    inside = [p for p in sorted(path.iterdir()) if (is_harbor_job(p) if p.is_dir() else _is_inspect_log(p))]
    if not inside:
        raise BadInput(f"{path} holds no Harbor trials, Harbor jobs or Inspect logs. For a table, name its file.")
    yield from inside


def _is_inspect_log(path: Path) -> bool:
    return path.suffix.lower() == ".eval"


def _name_arms_after_paths(sources: list[Path]) -> list[str]:
    """Return the name that each path has as an arm. Two of one name are told apart by their folders, never pooled."""
    seen: dict[tuple[int, int], Path] = {}
    for path in sources:
        status = path.stat()
        if (identity := (status.st_dev, status.st_ino)) in seen:
            raise BadInput(f"{path} is given twice, so its trials would count twice. Give it once.")
        seen[identity] = path
    whole = [Path(os.path.abspath(path)) for path in sources]
    names = [path.name if path.is_dir() else path.stem for path in whole]
    for candidates in (names, [f"{path.parent.name}/{name}" for path, name in zip(whole, names, strict=True)]):
        if len({normalise_text(name).casefold() for name in candidates}) == len(candidates):
            return list(map(normalise_text, candidates))
    return list(map(str, whole))


def _import_source(path: Path, name: str, alone: bool, options: AnalyzeOptions, results: ImportedResults) -> None:
    by_column = bool(options.arm or options.factors)
    if not path.is_dir() and not _is_inspect_log(path):
        import_sheet(_read_sheet(path, options), options, None if alone or by_column else name, results)
    elif by_column or options.task:
        raise BadInput(f"{path} has no columns: it names its own arm and tasks. Drop --arm, --task and --factor.")
    elif path.is_dir():
        import_harbor_job(path, name, alone, options.metric, results)
    else:
        import_inspect_log(path, name, options.metric, results)


def _read_sheet(path: Path, options: AnalyzeOptions) -> Sheet:
    data = files.read_limited(path)
    if data.startswith(b"PK\x03\x04"):
        return read_workbook(path, options)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise BadInput(f"{path} is an old or password-protected workbook. Save it as xlsx with no password, or as CSV.")
    text = re.sub(r"(?m)^```\w*$", "", files.decode_table_text(data, str(path)))  # as copied from Markdown
    if not (start := text.lstrip()[:100]):
        raise BadInput(f"{path} is empty. Give a header, and one row for each trial.")
    is_json = "".join(start.split()).startswith(("{", "[{")) or path.suffix.lower() in (".jsonl", ".ndjson", ".json")
    return read_json_lines(text, str(path), options) if is_json else read_csv(text, str(path), options)
