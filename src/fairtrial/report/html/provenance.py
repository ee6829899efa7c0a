"""Builds the HTML report's sections on how the result came about: design, calibration, faults, timeline, versions."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from fairtrial.analysis.from_record import describe_regrade_verdicts
from fairtrial.core.errors import BadInput, CheckFailed
from fairtrial.core.text import format_count, join_names
from fairtrial.record import entries
from fairtrial.record.folder import Record
from fairtrial.record.history import History
from fairtrial.report import wording
from fairtrial.report.calibration import build_calibration_document
from fairtrial.report.document import Element, Paragraph, TextTable
from fairtrial.report.preregistration import describe_arms
from fairtrial.trees.untrusted_blobs import UntrustedBlobStore

_MAX_EVENTS = 200


class TimelineEvent(NamedTuple):
    """One dated entry in the HTML report's timeline, such as the freeze, a run or an amendment."""

    time: str
    title: str
    text: str = ""
    highlighted: bool = False


def build_timeline(history: History) -> list[TimelineEvent]:
    """Return the experiment's freeze, amendments, runs and looks as timeline events, oldest first."""
    events = [TimelineEvent(history.registrations[0][0], "Design frozen")]
    events += [_build_amendment_event(time, amendment) for time, amendment in history.amendments]
    ends = sorted(a.ended for a in history.all_attempts() if a.is_graded and a.purpose == "trial" and a.ended)
    if ends:
        events += [TimelineEvent(ends[0], "First trial graded"), TimelineEvent(ends[-1], "Latest trial graded")]
    events += [TimelineEvent(line.time, *_describe_ledger_entry(line.entry)) for line in history.events[:_MAX_EVENTS]]
    if rest := history.events[_MAX_EVENTS:]:
        title = f"{format_count(len(rest), 'more event')} of the driver"
        events.append(TimelineEvent(rest[0].time, title, "See ledger.jsonl."))
    return sorted(events, key=lambda event: event.time)


def _build_amendment_event(time: str, amendment: entries.AmendmentDetails) -> TimelineEvent:
    what = "Amended" if amendment.regraded is None else f"Regraded {format_count(amendment.regraded, 'trial')}"
    aside = f" {format_count(len(amendment.set_aside), 'trial')} set aside." if amendment.set_aside else ""
    text = f"“{amendment.reason}” Changed: {join_names(amendment.changed, 20) or 'nothing'}.{aside}"
    if amendment.reopens_selection:
        text += " The selection was reopened."
    when = "after scores existed" if amendment.after_data else "before any score"
    return TimelineEvent(time, f"{what}, {when}", f"{text} {describe_regrade_verdicts(amendment)}", highlighted=True)


def _describe_ledger_entry(entry: entries.LedgerEntry) -> tuple[str, str]:
    match entry:
        case entries.RunEntry():
            budget = "" if entry.budget_usd is None else f", budget {wording.format_dollars(entry.budget_usd)}"
            return "Run began", f"Sandbox {entry.sandbox}, {format_count(entry.jobs, 'job')}{budget}."
        case entries.RehearsalEntry():
            return "Rehearsal " + ("failed" if entry.problems else "passed"), " ".join(entry.problems)
        case entries.LookEntry():
            return f"Look {entry.number} at {entry.arm}", "It was the last." if entry.ends else "The trials went on."
        case entries.HalvingEntry():
            return f"Halving {entry.number}", f"It kept {join_names(entry.kept, 20)} of {len(entry.means)} variants."
        case entries.TryEntry():
            changed = f" The folder differed in {join_names(entry.changed, 20)}." if entry.changed else ""
            return f"Tried {entry.arm} on {entry.task}", f"Its scores were seen, and are not data.{changed}"
        case entries.StopEntry():
            return "Run ended", f"It stopped because {entry.reason}." if entry.reason else ""
    return entry.kind.capitalize(), ""


def describe_faults(history: History) -> Iterator[Element]:
    """Yield a count and a table of the infrastructure faults that ended attempts."""
    attempts = history.all_attempts()
    found = Counter(
        (fault.kind.value, fault.seat or "", fault.detail)
        for attempt in attempts
        if attempt.outcome and (fault := attempt.outcome.fault)
    )
    total = format_count(len(attempts), "attempt")
    yield Paragraph(f"{found.total() or 'None'} of {total} ended in an infrastructure fault.")
    if found:
        yield TextTable(("fault", "seat", "detail", "attempts"), [(*key, str(n)) for key, n in found.most_common()])


def describe_design(record: Record) -> list[Element]:
    """Return tables of the arms' settings, or a note if this copy of the record lacks their files."""
    try:
        return list(describe_arms(record.history.registration.experiment, UntrustedBlobStore(record.folder / "blobs")))
    except (BadInput, CheckFailed, OSError):
        return [Paragraph("This copy of the record lacks some of the arms' files. See PREREGISTRATION.md.")]


def describe_calibration(history: History) -> list[Element]:
    """Return the calibration tables of the registered tasks, or nothing if no suite was calibrated."""
    calibrations = history.registration.calibrations
    return list(build_calibration_document(calibrations)) if any(found.rows for found in calibrations.values()) else []


def describe_versions(history: History) -> Iterator[Element]:
    """Yield tables of the program versions that were frozen, and of the sandboxes and hosts that ran the trials."""
    yield TextTable(("program", "version when frozen"), list(history.registration.versions.items()))
    hosts = Counter(
        (line.entry.sandbox, ", ".join(f"{key} {value}" for key, value in line.entry.host.items()))
        for line in history.events
        if isinstance(line.entry, entries.RunEntry)
    )
    if hosts:
        yield TextTable(("sandbox", "host", "runs"), [(*host, str(runs)) for host, runs in hosts.items()])
