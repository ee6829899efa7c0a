"""Implements `fairtrial report`, which reads a record and runs nothing."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fairtrial.analysis.conclude import compute_result
from fairtrial.analysis.from_record import analyse_if_finished, build_table
from fairtrial.analysis.result import Result
from fairtrial.core.disk import scratch_folder
from fairtrial.core.errors import CheckFailed
from fairtrial.record.folder import Record, RecordWriter, open_frozen_record
from fairtrial.record.plausibility import check_history, untrusted_record
from fairtrial.report.forms import Presentation, render_result_as_markdown, render_result_as_text
from fairtrial.workflows.paths import ExperimentPaths

_IN_FULL = Presentation(full=True)


@contextmanager
def open_record_folder(paths: ExperimentPaths) -> Iterator[Path]:
    """Find the record in an experiment's folder, on its own, or in an export, which is unpacked for the block."""
    named = paths.root if paths.record == paths.root / "record" else paths.record
    if named.is_file():
        from fairtrial.record.archive import unpack

        with scratch_folder() as folder:
            yield unpack(named, folder)
    else:
        yield named if (named / "ledger.jsonl").exists() else paths.record


@contextmanager
def open_record(paths: ExperimentPaths) -> Iterator[Record]:
    """Open a record that may be a stranger's for reading, refusing links and implausible values."""
    with open_record_folder(paths) as folder:
        for name in ("ledger.jsonl", "blobs", "trials"):
            if (folder / name).is_symlink():
                raise CheckFailed(f"{folder / name} is a link, and a record holds only plain files.")
        record = open_frozen_record(folder)
        check_history(record.history)
        yield record


def result_from_record(record: Record) -> Result:
    """Compute the result, with its verdicts and findings, from a record's ledger."""
    return compute_result(build_table(record.history))


def is_complete(record: Record) -> bool:
    """Return whether a record needs no more trials."""
    return analyse_if_finished(record.history) is not None


def render_result(result: Result, form: str, record: Record | None = None, how: Presentation = _IN_FULL) -> str:
    """Return a result as text, md, json, csv or html. Only HTML shows evidence, and so uses `record`."""
    if form == "json":
        return _render_json(result)
    if form == "csv":
        from fairtrial.report.csv_format import render_csv

        return render_csv(result)
    if form == "html":
        from fairtrial.report.html.page import render_html

        return render_html(result, record)
    return (render_result_as_markdown if form == "md" else render_result_as_text)(result, how)


def _render_json(result: Result) -> str:
    """Return a result as JSON with one line for each trial, which reads well and saves memory."""
    document = result.to_dict()
    trials = ",\n  ".join(json.dumps(trial, allow_nan=False) for trial in document.pop("trials"))
    head = json.dumps(document, indent=1, allow_nan=False).removesuffix("\n}")
    return f'{head},\n "trials": [\n  {trials}\n ]\n}}\n'


def render_report(paths: ExperimentPaths, form: str, how: Presentation = _IN_FULL) -> str:
    """Open the record at `paths`, and return its result in the given format."""
    with untrusted_record(), open_record(paths) as record:
        return render_result(result_from_record(record), form, record, how)


def write_result_page(record: RecordWriter) -> Result:
    """Compute the result, write it to the record's report.html, and return it."""
    result = result_from_record(record)
    record.write_report(render_result(result, "html", record).encode(errors="replace"))
    return result
