"""Sends each path to the reader for its format."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from fairtrial.core.errors import BadInput
from fairtrial.importers import files
from fairtrial.importers.columns import import_sheet
from fairtrial.importers.harbor_job import import_harbor_job, is_harbor_job
from fairtrial.importers.inspect_log import import_inspect_log
from fairtrial.importers.observations import ImportedResults
from fairtrial.importers.options import AnalyzeOptions, normalise_text
from fairtrial.importers.sheet import Sheet
from fairtrial.importers.text_tables import read_delimited, read_json_lines
from fairtrial.importers.workbook import read_workbook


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
