"""`report` and `status`, which read the record alone."""

import json
from collections import Counter
from typing import Any

from fairtrial.analysis.conclude import conclude, why_stopped
from fairtrial.analysis.from_record import table_of
from fairtrial.analysis.result import Result
from fairtrial.analysis.seats import spend_of
from fairtrial.analysis.verdicts import compare_arms, without_unneeded
from fairtrial.api.opening import open_record
from fairtrial.api.session import Place, open_session
from fairtrial.design.schedule import schedule
from fairtrial.record.plausible import check_plausible, distrusting
from fairtrial.record.record import Record, Writer
from fairtrial.report.document import as_markdown, as_text
from fairtrial.report.summary import result_document
from fairtrial.report.table import as_csv


def result_of(record: Record) -> Result:
    return conclude(table_of(record.history))


def is_complete(record: Record) -> bool:
    return all(comparison.verdict != "incomplete" for comparison in compare_arms(table_of(record.history)))


def render(result: Result, form: str, record: Record | None = None) -> str:
    """Only the HTML page shows evidence, and so needs the record."""
    if form == "json":
        return _json(result)
    if form == "csv":
        return as_csv(result)
    if form == "html":
        from fairtrial.report.html.page import render_html

        return render_html(result, record)
    return (as_markdown if form == "md" else as_text)(result_document(result))


def _json(result: Result) -> str:
    """One line for each trial, which reads well and takes a fraction of the memory."""
    document = result.to_dict()
    trials = ",\n  ".join(json.dumps(trial, allow_nan=False) for trial in document.pop("trials"))
    head = json.dumps(document, indent=1, allow_nan=False).removesuffix("\n}")
    return f'{head},\n "trials": [\n  {trials}\n ]\n}}\n'


def report(place: Place, form: str) -> str:
    with distrusting(), open_record(place) as record:
        return render(result_of(record), form, record)


def publish(record: Writer) -> Result:
    """The result, also written beside the ledger as a page."""
    result = result_of(record)
    record.write_page(render(result, "html", record).encode(errors="replace"))
    return result


@distrusting()
def status(place: Place) -> dict[str, Any]:
    """Progress, faults and spend. It holds no score, so looking at it cannot bias anything."""
    record = Record(place.record)
    history = record.history
    if record.frozen:
        check_plausible(history)
        experiment = history.registration.experiment
        table = table_of(history)
        states = Counter(trial.status for trial in without_unneeded(table, compare_arms(table)).trials)
    else:
        with open_session(place) as session:
            experiment = session.experiment
        states = Counter({"pending": len(schedule(experiment))})
    faults = Counter(a.outcome.fault.kind.value for a in history.all_attempts() if a.outcome and a.outcome.fault)
    return {
        "planned": states.total(),
        **{state: states[state] for state in ("graded", "pending", "faulted", "unneeded")},
        "spend_usd": spend_of(history).usd if record.frozen else None,
        "faults": dict(faults),
        "stopped": why_stopped(history) if states["pending"] + states["faulted"] else None,
        "frozen": record.frozen,
        "simulated": experiment.simulated,
    }
