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
from fairtrial.importers import files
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
from fairtrial.importers.columns import import_sheet
from fairtrial.importers.harnesses import import_harbor_job, import_inspect_log, is_harbor_job
from fairtrial.importers.observations import ImportedResults, ImportedTrial
from fairtrial.importers.options import AnalyzeOptions, normalise_column_name, normalise_text
from fairtrial.importers.sheet import Sheet, read_delimited, read_json_lines
from fairtrial.importers.workbook import read_workbook
from fairtrial.model.scales import built_in_scale
from fairtrial.stats.looks import plan_looks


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


def import_paths(paths: Sequence[Path], request: AnalyzeOptions) -> ImportedResults:
    if not paths:
        raise BadInput("There is nothing to analyse. Name a table, a Harbor job folder or an Inspect log.")
    reading = ImportedResults()
    try:
        sources = [source for path in paths for source in _expand_folder(path)]
        for path, name in zip(sources, _name_arms_after_paths(sources), strict=True):
            _import_source(path, name, len(sources) == 1, request, reading)
            files.check_row_limit(len(reading.trials), str(path))
    except OSError as error:
        raise BadInput(f"{error.filename or paths[0]}: {error.strerror or error}. Check the path.") from None
    return reading


def _expand_folder(path: Path) -> Iterator[Path]:
    if not path.is_dir() or is_harbor_job(path):
        yield path
    elif inside := [
        one for one in sorted(path.iterdir()) if (is_harbor_job(one) if one.is_dir() else _is_inspect_log(one))
    ]:
        yield from inside
    else:
        raise BadInput(f"{path} holds no Harbor trials, Harbor jobs or Inspect logs. For a table, name its file.")


def _is_inspect_log(path: Path) -> bool:
    return path.suffix.lower() == ".eval"


def _name_arms_after_paths(sources: list[Path]) -> list[str]:
    """What each would be called as an arm. Two of one name are told apart by their folders, never pooled."""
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


def _import_source(path: Path, name: str, alone: bool, request: AnalyzeOptions, reading: ImportedResults) -> None:
    by_column = bool(request.arm or request.factors)
    if not path.is_dir() and not _is_inspect_log(path):
        import_sheet(_read_sheet(path, request), request, None if alone or by_column else name, reading)
    elif by_column or request.task:
        raise BadInput(f"{path} has no columns: it names its own arm and tasks. Drop --arm, --task and --factor.")
    elif path.is_dir():
        import_harbor_job(path, name, alone, request.metric, reading)
    else:
        import_inspect_log(path, name, request.metric, reading)


def _read_sheet(path: Path, request: AnalyzeOptions) -> Sheet:
    data = files.read_bytes(path)
    if data.startswith(b"PK\x03\x04"):
        return read_workbook(path, request)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise BadInput(f"{path} is an old or password-protected workbook. Save it as xlsx with no password, or as CSV.")
    text = re.sub(r"(?m)^```\w*$", "", files.decode_table_text(data, str(path)))  # as copied from Markdown
    if not (start := text.lstrip()[:100]):
        raise BadInput(f"{path} is empty. Give a header, and one row for each trial.")
    is_json = "".join(start.split()).startswith(("{", "[{")) or path.suffix.lower() in (".jsonl", ".ndjson", ".json")
    return (read_json_lines if is_json else read_delimited)(text, str(path), request)
