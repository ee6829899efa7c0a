"""The runs in another tool's result file, and how they become imported trials.

`--metric`, `--arm`, `--task` and `--factor` can name any key of a run, such as `vars.language`.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

from fairtrial.analysis.result import Scale
from fairtrial.core.errors import BadInput, suggest_spelling
from fairtrial.core.text import escape_unprintable, shorten_to_line
from fairtrial.importers.options import AnalyzeOptions, column_key, normalise_text
from fairtrial.importers.results import ImportedResults, ImportedTrial, parse_number, quote_value
from fairtrial.importers.sheet import flatten_keys, missing_column_error

AS_REPORTED = "as_reported"  # the metric that is a tool's own figure, with whatever it scored a run that broke
_MAX_NAME_LENGTH = 80


@dataclass
class Run:
    """One run as its tool reported it."""

    where: str  # the file and the place in it, for messages
    arm: str  # "" if the whole file is one arm
    task: str
    values: dict[str, float | None]  # the metrics whose meaning is known, with None for an unknown value
    row: Mapping[str, Any] = field(default_factory=dict)  # all that the file says of it, for options to name
    counts: tuple[float, float] | None = None  # the passes and the total behind the tool's main metric
    flags: tuple[str, ...] = ()
    fault: str = ""  # why it has no score
    error: str = ""  # an error in spite of which its tool scored it
    repeat_id: str = ""
    task_version: str = ""

    @cached_property
    def columns(self) -> dict[str, Any]:
        """The row's values by column key, where a nested key is `outer.inner`."""
        return {column_key(name): value for name, value in flatten_keys(self.row)}


@dataclass
class ToolResults:
    """The runs in one file of a format that fairtrial knows."""

    format_name: str
    metric: str  # the one that the tool itself reports first
    runs: list[Run]
    other_scores: tuple[str, ...] = ()  # compared too, with no verdict
    findings: list[tuple[str, str]] = field(default_factory=list)  # each a code and a message
    cautions: dict[str, str] = field(default_factory=dict)  # what to say if one of these metrics is asked for
    first_arm_is_control: bool = False  # the order of the arms is the user's own


def import_runs(
    found: ToolResults, file_name: str, file_arm: str, alone: bool, options: AnalyzeOptions, results: ImportedResults
) -> None:
    """Add a file's runs to `results`. Unless it is `alone`, a file of one arm is the arm `file_arm`."""
    if not found.runs:
        raise BadInput(f"{file_name} is {found.format_name}, and holds no runs. Run the evaluation again.")
    key = column_key(options.metric)
    _require_metric(found.runs, options.metric, file_name)
    has_own_arms = alone or len({run.arm for run in found.runs}) > 1
    for run in found.runs:
        if options.arm or options.factors:
            option = "--factor" if options.factors else "--arm"
            levels = tuple(_read_label(run, column, option) for column in options.arm_columns)
        else:
            levels = (normalise_text(run.arm if has_own_arms else "") or file_arm,)
        value = _read_metric(run, key)
        results.trials.append(
            ImportedTrial(
                run.where,
                levels,
                _read_label(run, options.task, "--task") if options.task else shorten_name(run.task),
                run.values | {options.metric: value},
                passed={options.metric: run.counts} if run.counts and key == found.metric else {},
                flags=run.flags,
                fault=shorten_to_line(run.fault, 150) if value is None else "",
                error="" if value is None else shorten_to_line(run.error or run.fault, 150),
                repeat_id=run.repeat_id,
                task_version=run.task_version,
            )
        )
    results.scales |= dict.fromkeys((found.metric, *found.other_scores), Scale())
    for code, message in found.findings:
        results.add_finding(code, message)
    if caution := found.cautions.get(key.rpartition(".")[2]):
        results.add_finding("doubtful-metric", f"{file_name}: {caution}")
    if has_own_arms and not alone:
        results.joined_files.append(file_name)


def _require_metric(runs: list[Run], metric: str, file_name: str) -> None:
    key = column_key(metric)
    if any(key in run.values for run in runs) or any(key in run.columns for run in runs):
        return
    known = {name for run in runs for name, value in run.values.items() if value is not None}
    raise BadInput(f"{file_name} has no metric {quote_value(metric)}. {suggest_spelling(metric, sorted(known)[:100])}")


def _read_metric(run: Run, key: str) -> float | None:
    if key in run.values:
        return run.values[key]
    # The file's own figure for a run that broke is a placeholder, under whatever name it is asked for.
    return None if run.fault else parse_number(run.columns.get(key), run.where)


def _read_label(run: Run, column: str, option: str) -> str:
    label = ({"arm": run.arm, "task": run.task} | run.columns).get(column_key(column))
    if label is None or not str(label).strip():
        raise missing_column_error(run.where, column, option, run.columns)
    return shorten_name(str(label))


def shorten_name(text: str) -> str:
    """Return text as the name of an arm or a task. A long one ends in a hash, so that two stay different."""
    name = escape_unprintable(normalise_text(text))
    return name if len(name) <= _MAX_NAME_LENGTH else f"{name[: _MAX_NAME_LENGTH - 12]}… {hash_text(name)}"


def hash_text(text: str) -> str:
    """Return a short hash of text."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:10]


def read_costs(where: str, **costs: object) -> dict[str, float | None]:
    """Return built-in costs as numbers. A 0 is unknown, since these tools write it for what they did not measure."""
    numbers = {name: value if isinstance(value, int | float) else None for name, value in costs.items()}
    return {name: parse_number(value, where) or None for name, value in numbers.items()}


def elapsed_seconds(start: str | None, end: str | None) -> float | None:
    """Return the seconds between two ISO 8601 times, or None if either is absent."""
    if not (start and end):
        return None
    return (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds()
