"""Finds the files and folders that `analyze` was given, tells their formats, and hands each to its reader.

A folder stands for the `benchmark.json` or `aggregate-result.json` in it. Among several files, one that holds a single
arm is named after the file. In the others, arms of the same name are joined.
"""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairtrial.core.errors import BadInput
from fairtrial.core.untrusted_json import as_dict
from fairtrial.importers import benchmarks, files, harnesses, json_rows, promptfoo, sheet, skill_evals
from fairtrial.importers.columns import import_sheet
from fairtrial.importers.options import AnalyzeOptions, normalise_text
from fairtrial.importers.results import ImportedResults, quote_value
from fairtrial.importers.runs import ToolResults, import_runs

# Terminal-Bench's file has SWE-bench's lists of IDs too, so it comes first.
_JSON_READERS = (
    skill_evals.read_skill_benchmark,
    skill_evals.read_plugin_eval,
    promptfoo.read_promptfoo_json,
    benchmarks.read_terminal_bench,
    benchmarks.read_swe_bench_report,
    benchmarks.read_swe_bench_instances,
)
_RESULT_FILE_NAMES = ("benchmark.json", "aggregate-result.json")
_JOB_FOLDER_DEPTH = 3  # TASK/ARM/TIME


@dataclass
class Source:
    """One file or folder of results. Each format is a subclass."""

    path: Path
    arm: str  # its name as an arm, if it is one
    alone: bool  # it is the only source

    @property
    def is_table(self) -> bool:
        """Whether the user laid it out, so that nothing is known of what its names mean."""
        return False

    def choose_metric(self) -> tuple[str, str]:
        """Return the metric that its format decides on, and the format's name. Raise BadInput if there is none."""
        raise BadInput(f"{self.path} is in no format with a usual metric. Name its column or scorer with --metric.")

    def add_trials(self, options: AnalyzeOptions, results: ImportedResults) -> None:
        """Add its trials to `results`."""
        raise NotImplementedError


class _HarborJob(Source):
    def choose_metric(self) -> tuple[str, str]:
        return "reward", "a Harbor job"

    def add_trials(self, options: AnalyzeOptions, results: ImportedResults) -> None:
        _refuse_column_options(self.path, options)
        harnesses.import_harbor_job(self.path, self.arm, self.alone, options.metric, results)


class _InspectLog(Source):
    def add_trials(self, options: AnalyzeOptions, results: ImportedResults) -> None:
        _refuse_column_options(self.path, options)
        harnesses.import_inspect_log(self.path, self.arm, options.metric, results)


def _refuse_column_options(path: Path, options: AnalyzeOptions) -> None:
    if options.arm or options.factors or options.task:
        raise BadInput(f"{path} has no columns: it names its own arm and tasks. Drop --arm, --task and --factor.")


@dataclass
class _ToolFile(Source):
    found: ToolResults

    def choose_metric(self) -> tuple[str, str]:
        return self.found.metric, self.found.format_name

    def add_trials(self, options: AnalyzeOptions, results: ImportedResults) -> None:
        import_runs(self.found, str(self.path), self.arm, self.alone, options, results)
        results.first_arm_is_control = self.found.first_arm_is_control


class _Table(Source):
    @property
    def is_table(self) -> bool:
        return True

    def read_sheet(self, options: AnalyzeOptions) -> sheet.Sheet:
        raise NotImplementedError

    def add_trials(self, options: AnalyzeOptions, results: ImportedResults) -> None:
        is_arm = not (self.alone or options.arm or options.factors)
        import_sheet(self.read_sheet(options), options, self.arm if is_arm else None, results)


class _Workbook(_Table):
    def read_sheet(self, options: AnalyzeOptions) -> sheet.Sheet:
        return sheet.read_workbook(self.path, options)


@dataclass
class _TextTable(_Table):
    text: str
    is_json_lines: bool = False

    def read_sheet(self, options: AnalyzeOptions) -> sheet.Sheet:
        if self.is_json_lines:
            return sheet.read_json_rows(sheet.parse_json_lines(self.text, str(self.path)), str(self.path), options)
        return sheet.read_csv(self.text, str(self.path), options)


@dataclass
class _JsonTable(_Table):
    document: Any

    def choose_metric(self) -> tuple[str, str]:
        raise json_rows.describe_missing_metric(self.document, str(self.path))

    def read_sheet(self, options: AnalyzeOptions) -> sheet.Sheet:
        key, rows = json_rows.find_rows(self.document, str(self.path), options)
        name = f"{self.path}, under {quote_value(key)}" if key else str(self.path)
        return sheet.read_json_rows(enumerate(rows, 1), name, options)


def open_sources(paths: Sequence[Path]) -> Iterator[Source]:
    """Yield a source for each file, job or log. Each is read only when its turn comes."""
    if not paths:
        raise BadInput("There is nothing to analyse. Name a table, a tool's results, a Harbor job or an Inspect log.")
    found = [source for path in paths for source in _expand_folder(path)]
    names = _name_arms_after_paths(found)
    if all(path.is_dir() for path in found):
        names = harnesses.name_arms_of_split_jobs(found) or names
    for path, name in zip(found, names, strict=True):
        yield _open_source(path, name, len(found) == 1)


def _expand_folder(path: Path) -> list[Path]:
    if not path.is_dir() or harnesses.is_harbor_job(path):
        return [path]
    inside = [p for p in sorted(path.iterdir()) if (harnesses.is_harbor_job(p) if p.is_dir() else _is_inspect_log(p))]
    inside = inside or [path / name for name in _RESULT_FILE_NAMES if (path / name).is_file()]
    if not (inside := inside or list(_find_harbor_jobs(path, _JOB_FOLDER_DEPTH))):
        raise BadInput(
            f"{path} holds no Harbor trials, Harbor jobs, Inspect logs, {' or '.join(_RESULT_FILE_NAMES)}. For other "
            "results, name their file."
        )
    return inside


def _find_harbor_jobs(folder: Path, depth: int) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.is_dir() and not path.name.startswith("."):
            if harnesses.is_harbor_job(path):
                yield path
            elif depth > 1:
                yield from _find_harbor_jobs(path, depth - 1)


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


def _open_source(path: Path, arm: str, alone: bool) -> Source:
    if path.is_dir():
        return _HarborJob(path, arm, alone)
    if _is_inspect_log(path):
        return _InspectLog(path, arm, alone)
    data, name = files.read_limited(path), str(path)
    if data.startswith(b"PK\x03\x04"):
        return _Workbook(path, arm, alone)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise BadInput(f"{path} is an old or password-protected workbook. Save it as xlsx with no password, or as CSV.")
    text = re.sub(r"(?m)^```\w*$", "", files.decode_table_text(data, name))  # as copied from Markdown
    if not (start := text.lstrip()[:100]):
        raise BadInput(f"{path} is empty. Give a header, and one row for each trial.")
    is_json = "".join(start.split()).startswith(("{", "[{")) or path.suffix.lower() in (".jsonl", ".ndjson", ".json")
    if not is_json:
        found = promptfoo.read_promptfoo_csv(text, name)
        return _ToolFile(path, arm, alone, found) if found else _TextTable(path, arm, alone, text)
    if (first_row := _parse_first_of_json_lines(text)) is None:
        document = files.parse_json(text, name)
    elif promptfoo.is_promptfoo_row(first_row):
        document = {"results": [row for _, row in sheet.parse_json_lines(text, name)]}
    else:
        return _TextTable(path, arm, alone, text, is_json_lines=True)
    with files.refusing_wrong_shape("a tool's result", name):
        for read in _JSON_READERS:
            if found := read(as_dict(document), name):
                return _ToolFile(path, arm, alone, found)
    return _JsonTable(path, arm, alone, document)


def _parse_first_of_json_lines(text: str) -> Any:
    """Return the first row of JSON Lines, or None if the text is not a whole object on a line and then more."""
    lines = re.finditer(r"\S[^\n]*", text)
    first, second = next(lines)[0], next(lines, None)
    if second is None or not first.startswith("{"):
        return None
    try:
        return files.parse_json(first, "")
    except BadInput:
        return None
