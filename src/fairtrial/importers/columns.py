"""Turns a Sheet's columns into imported trials, reading numbers however people spell them.

An empty cell, `NA`, `n/a`, `NaN`, `null`, `None`, `-` and a spreadsheet's error are missing values. A number such as
`1,250` is refused if neither its column nor the metric's range shows how to read it.
"""

import re
from functools import cache

from fairtrial.analysis.result import Scale
from fairtrial.core.errors import BadInput
from fairtrial.core.metrics import COST_METRICS
from fairtrial.importers.options import AnalyzeOptions, column_key, normalise_text
from fairtrial.importers.results import ImportedResults, ImportedTrial, quote_value
from fairtrial.importers.sheet import CellValue, Sheet, missing_column_error
from fairtrial.model.experiment import ABLATION_ARMS

_MAX_SECONDARY_LAYERS = 20
_SUMMARY_ROW_LABELS = {"total", "totals", "grand total", "subtotal", "sum", "mean", "average", "avg", "overall"}
_MISSING_WORDS = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "-", "–", "—"}
_MISSING_WORDS |= {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}  # as they read in xlsx
_PASS_WORDS = {"pass", "passed", "true", "yes", "y", "success", "correct", "✓", "✔", "✅", "wahr", "vrai", "verdadero"}
_FAIL_WORDS = {"fail", "failed", "false", "no", "n", "failure", "incorrect", "✗", "✘", "❌", "falsch", "faux", "falso"}
_NUMBER_WITH_UNIT = re.compile(r"'?([$€£]?) ?([-+]?[0-9.,][0-9.,' ’e+-]{0,60}?) ?([%$€£]?)")
_NUMBER_BY_DECIMAL_MARK = {
    mark: re.compile(
        rf"[-+]?(([0-9]+|[1-9][0-9]{{0,2}}([{group}' ’][0-9]{{3}})+)([{mark}][0-9]*)?|[{mark}][0-9]+)(e[-+]?[0-9]+)?"
    )
    for mark, group in (".,", ",.")
}


def import_sheet(sheet: Sheet, options: AnalyzeOptions, arm: str | None, results: ImportedResults) -> None:
    """Add a sheet's rows to `results` as trials. `arm` names them all if the sheet has no column for the arm."""
    size, option = len(sheet.row_numbers), "--factor" if options.factors else "--arm"
    if not size:
        raise BadInput(f"{sheet.name} has no rows under its header. Give one row for each trial.")
    if arm and "arm" not in sheet.columns:
        levels = [[arm] * size]
    else:
        levels = [_read_label_column(sheet, column, option, results) for column in options.arm_columns]
    _refuse_rows_of_other_designs(sheet, levels[0])
    if options.task or "task" in sheet.columns:
        tasks = _read_label_column(sheet, options.task or "task", "--task", results)
    else:
        tasks = ["all"] * size
        results.add_finding(
            "one-task",
            f"{sheet.name} has no column 'task', so its rows count as independent repeats of one task. "
            "If they are different tasks, name their column with --task.",
        )
    repeats = map(_cell_to_label, sheet.columns.get("repeat") or [""] * size)
    trials = [
        ImportedTrial(sheet.cite_row(index), cell, task, {}, repeat_id=repeat)
        for index, (cell, task, repeat) in enumerate(zip(zip(*levels, strict=True), tasks, repeats, strict=True))
    ]
    _read_metric_column(sheet, options.metric, options.scale, trials)
    for index, error in sheet.errors.items():
        if trials[index].metrics[options.metric] is None:
            trials[index].fault = error
        else:
            trials[index].error = error
    for name, scale in _find_secondary_columns(sheet, options).items():
        try:
            _read_metric_column(sheet, name, scale, trials)
        except BadInput as error:
            results.add_finding("unread-metric", f"{name} is left out of the other metrics. {error}")
        else:
            if scale.range:
                results.scales[name] = scale
    results.trials += trials


def _refuse_rows_of_other_designs(sheet: Sheet, arms: list[str]) -> None:
    """Raise BadInput for the trials of a selection or an ablation, on which comparing the arms would mislead."""
    stages = sheet.columns.get("stage", [])
    if "selection" in stages and set(stages) <= {"selection", "deciding"}:
        raise BadInput(
            f"{sheet.cite_row(stages.index('selection'))}: this trial helped to choose the best variant, so it would "
            "flatter that variant. Remove the rows whose stage is selection, or use: fairtrial report"
        )
    if set(arms) == set(ABLATION_ARMS) and any(key.startswith("section") for key in sheet.header):
        raise BadInput(
            f"{sheet.name} holds the trials of an ablation, whose two arms are random halves and not treatments. "
            "For each section's effect, use: fairtrial report"
        )


def _cell_to_label(cell: CellValue) -> str:
    return normalise_text(cell) if isinstance(cell, str) else repr(cell).removesuffix(".0")


def _read_label_column(sheet: Sheet, column: str, option: str, results: ImportedResults) -> list[str]:
    if column_key(column) not in sheet.columns:
        raise missing_column_error(sheet.name, column, option, sheet.header)
    labels = list(map(cache(_cell_to_label), sheet.columns[column_key(column)]))
    for label in dict.fromkeys(labels):
        if not label:
            raise BadInput(f"{sheet.cite_row(labels.index(label))}: {column} is empty. Fill it in, or remove the row.")
        if label.casefold().rstrip(":") in _SUMMARY_ROW_LABELS:
            problem = (
                f"{sheet.cite_row(labels.index(label))}: {column} is {quote_value(label)}, which looks like a summary"
            )
            if option != "--task":
                raise BadInput(f"{problem} of other rows. Remove the row, or rename it if it is a trial.")
            remedy = "It counts as a task: remove it if it is not one."
            results.add_finding("summary-row", f"{problem} of other rows. {remedy}")
    return labels


def _find_secondary_columns(sheet: Sheet, options: AnalyzeOptions) -> dict[str, Scale]:
    totals = [key.removesuffix("_total") for key in sheet.columns if key.endswith("_total")]
    layers = [name for name in totals if f"{name}_passed" in sheet.columns][:_MAX_SECONDARY_LAYERS]
    scales = dict.fromkeys(layers, Scale()) | {key: Scale(range=None) for key in COST_METRICS if key in sheet.columns}
    return {name: scale for name, scale in scales.items() if name != column_key(options.metric)}


def _read_metric_column(sheet: Sheet, name: str, scale: Scale, trials: list[ImportedTrial]) -> None:
    """Set the metric on every trial, from its own column or from its counts, or raise BadInput and set it on none."""
    key = column_key(name)
    stated = _parse_numbers(sheet, key, scale) if key in sheet.columns else None
    counted = {f"{key}_passed", f"{key}_total"} <= sheet.columns.keys()
    if stated is not None and (not counted or scale != Scale()):
        for trial, value in zip(trials, stated, strict=True):
            trial.metrics[name] = value
        return
    if scale != Scale():
        raise BadInput(f"{sheet.name}: {key}_passed over {key}_total is a score from 0 to 1. Drop --range and --cost.")
    counts: list[tuple[float, float] | None] = []
    passes, totals = _parse_numbers(sheet, f"{key}_passed", None), _parse_numbers(sheet, f"{key}_total", None)
    for at, (passed, total) in enumerate(zip(passes, totals, strict=True)):
        if passed is not None and not (total and 0 <= passed <= total < 1e15):
            raise BadInput(
                f"{sheet.cite_row(at)}: {key}_total must be above 0, and {key}_passed from 0 to that. "
                f"Correct them, or leave {key}_passed empty if the value is missing."
            )
        counts.append((passed, total) if passed is not None and total else None)
        share, pair = stated[at] if stated else None, counts[-1]
        if share is not None and (pair is None or abs(share - pair[0] / pair[1]) > 0.00501):  # allows for rounding
            raise BadInput(f"{sheet.cite_row(at)}: {key} is not {key}_passed over {key}_total. Correct or rename it.")
    for trial, pair in zip(trials, counts, strict=True):
        trial.metrics[name] = pair[0] / pair[1] if pair else None
        if pair:
            trial.passed[name] = pair


def _parse_numbers(sheet: Sheet, column: str, scale: Scale | None) -> list[float | None]:
    """Return a column as numbers, with None for a missing value. `scale` is None for counts."""
    cells, commas = sheet.columns[column], sheet.may_have_decimal_commas
    readings: dict[CellValue, dict[str, float]] = {}
    units: set[str] = set()
    try:
        for cell in dict.fromkeys(cells):
            readings[cell] = _parse_cell_candidates(cell, scale, units)
        marks = {mark for candidates in readings.values() if len(candidates) == 1 for mark in candidates} - {""}
        values: dict[CellValue, float | None] = {}
        for cell, candidates in readings.items():
            values[cell] = _choose_cell_reading(candidates, marks, scale, commas and isinstance(cell, str), str(cell))
    except ValueError as error:
        raise BadInput(f"{sheet.cite_row(cells.index(cell))}, column {column}: {quote_value(cell)} {error}") from None
    return [values[cell] for cell in cells]


def _parse_cell_candidates(cell: CellValue, scale: Scale | None, units: set[str]) -> dict[str, float]:
    """Return a cell's value under each decimal mark that fits, or under "" if the mark makes no difference."""
    if isinstance(cell, float):
        return {} if cell != cell else {"": cell}
    text = normalise_text(cell).casefold().replace("−", "-")
    if text in _MISSING_WORDS:
        return {}
    if text in _PASS_WORDS or text in _FAIL_WORDS:
        if scale and (scale.range != (0, 1) or scale.better == "lower"):
            raise ValueError("has no place on this metric's scale. Write a number, or drop --range and --cost.")
        return {"": float(text in _PASS_WORDS)}
    match = _NUMBER_WITH_UNIT.fullmatch(text)
    before, digits, after = match.groups() if match else ("", "", "")
    candidates = {
        mark: float(re.sub(f"[^-+0-9e{mark}]", "", digits).replace(",", "."))
        for mark, spelling in _NUMBER_BY_DECIMAL_MARK.items()
        if spelling.fullmatch(digits)
    }
    if not candidates:
        raise ValueError("is not a number, pass or fail. Correct it, or leave the cell empty if the value is missing.")
    if before or after:
        units.add(before + after)
        if len(units) > 1:
            raise ValueError("is in another unit than a cell above it. Use one unit.")
    if after == "%":
        if scale is None or scale.range is None or scale.range not in ((0, 1), (0, 100)):
            raise ValueError("is a percentage, but the range is not 0 to 1 or 0 to 100. Write a plain number.")
        candidates = {mark: value / (100 / scale.range[1]) for mark, value in candidates.items()}
    return {"": candidates["."]} if candidates.get(".") == candidates.get(",") else candidates


def _choose_cell_reading(
    candidates: dict[str, float], marks: set[str], scale: Scale | None, commas: bool, text: str
) -> float | None:
    """Choose among a cell's readings by the decimal marks of its column, and failing that by the metric's range."""
    if len(candidates) < 2:
        return next(iter(candidates.values()), None)
    if len(marks) == 1:
        return candidates[next(iter(marks))]
    if "." in text and not commas and not marks:
        return candidates["."]
    low, high = scale.range if scale and scale.range else (0, 0)
    if len(inside := [value for value in candidates.values() if low <= value <= high]) == 1:
        return inside[0]
    small, large = sorted(candidates.values())
    raise ValueError(f"could be {small:g} or {large:g}. Write it as {small:.4f} or as {large:g}.")
