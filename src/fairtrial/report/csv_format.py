"""Renders a result as CSV."""

import csv
import io

from fairtrial.analysis.result import Result
from fairtrial.core.text import shorten_to_line
from fairtrial.model.experiment import CHECK_ID_PREFIX
from fairtrial.report.check_rows import list_labels

_FIXED_COLUMNS = ("id", "arm", "task", "repeat", "status", "attempts", "simulated", "flags", "seats")
_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")
_SECTION_PREFIX = "section::"
_MAX_CHECK_COLUMNS = 10_000  # a spreadsheet holds 16,384 columns in all


def render_csv(result: Result) -> str:
    """Return a result as CSV, with one row for each planned trial.

    In a check's column, 1 is a pass. In that of an ablation's section, 1 means that the trial had it.

    An ablation's arms, `half-a` and `half-b`, only tell a block's trials apart. In a selection, the column `stage` is
    "selection" or "deciding".
    """
    metrics = sorted({name for trial in result.trials for name in trial.metrics})
    metrics.sort(key=lambda name: name != result.decision.metric)
    layers = sorted({layer for trial in result.trials for layer in trial.passed})
    levels = {arm.name: arm.levels for arm in result.arms}
    factors = list(result.arms[0].levels)
    stage = ["stage"] if result.selection else []
    header = [*_FIXED_COLUMNS, *stage, *(f"{layer}_{part}" for layer in layers for part in ("passed", "total"))]
    checks = sorted({check.name for trial in result.trials for check in trial.checks})[:_MAX_CHECK_COLUMNS]
    prefixes = tuple(start for start, used in ((CHECK_ID_PREFIX, checks), (_SECTION_PREFIX, result.sections)) if used)
    for kind, names in (("factor", factors), ("metric", metrics)):
        for name in names:
            # A metric that an agent named "arm" must not pass for that column, nor for a check's.
            is_taken = name.lower() in map(str.lower, header) or name.lower().startswith(prefixes)
            header.append(f"{kind}.{name}" if is_taken else name)
    if result.model_judged:
        header.append("model_judged")
    header += _name_check_columns(result, checks)
    header += (_SECTION_PREFIX + section.name for section in result.sections)
    out = io.StringIO()
    writer = csv.writer(out, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(map(_escape_formula, header))
    for trial in result.trials:
        cells = [trial.id, trial.arm, trial.task, trial.repeat, trial.status, trial.attempts]
        cells += [str(result.simulated).lower(), " ".join(trial.flags), " ".join(dict.fromkeys(trial.seats.values()))]
        if result.selection:
            cells.append(trial.stage)
        numbers = [number for layer in layers for number in trial.passed.get(layer, (None, None))]
        row = [*cells, *numbers, *map(levels.get(trial.arm, {}).get, factors), *map(trial.metrics.get, metrics)]
        if result.model_judged:
            row.append(" ".join(result.model_judged))
        passed = {check.name: int(check.passed) for check in trial.checks}
        row += map(passed.get, checks)
        row += (int(section.name in (trial.sections or ())) for section in result.sections)
        writer.writerow([_escape_formula(cell) if isinstance(cell, str) else cell for cell in row])
    return out.getvalue()


def _name_check_columns(result: Result, names: list[str]) -> list[str]:
    """Return each check's ID with its labels, as in "check::warns (model-judged)"."""
    # An ablation has no results by check. There, a reason shows that the judge decided one.
    labels = {check.name: "model-judged" for trial in result.trials for check in trial.checks if check.reason}
    labels |= {c.name: ", ".join(list_labels(model_judged=c.model_judged, scored=c.scored)) for c in result.checks}
    return [CHECK_ID_PREFIX + name + (f" ({labels[name]})" if labels.get(name) else "") for name in names]


def _escape_formula(text: str) -> str:
    """Return a CSV cell with a quote mark before anything that a spreadsheet would run as a formula."""
    # Some spreadsheets split cells at a semicolon, even in quotes, so each such part is escaped.
    parts = shorten_to_line(text, 1000).split(";")
    return ";".join(f"'{part}" if part.lstrip(' "').startswith(_FORMULA_STARTS) else part for part in parts)
