"""Puts a run's status into words, for `fairtrial status` and for the progress that `fairtrial run` shows."""

from collections.abc import Iterator

from fairtrial.core.run_status import RunningTrial, RunStatus, SpendStatus, WaitStatus
from fairtrial.core.text import format_count, format_dollars, format_duration, shorten_to_line
from fairtrial.report.document import Element, Paragraph, TextTable, build_section

RUNNING_HEADER = ("trial", "phase", "time", "spend", "last action")
_STATES = ("planned", "graded", "pending", "faulted", "unneeded")


def build_status_document(status: RunStatus) -> Iterator[Element]:
    """Yield what `fairtrial status` prints: the trials in each state, the spend, the faults and the running trials."""
    yield from build_totals(status)
    rows = list(map(list_running_cells, status["running"]))
    yield from build_section("Running", TextTable(RUNNING_HEADER, rows, ends_in_prose=True))


def build_totals(status: RunStatus) -> Iterator[Element]:
    """Yield all of the status but its running trials."""
    if status["simulated"]:
        yield Paragraph("This experiment is simulated.")
    if not status["frozen"]:
        yield Paragraph("The design is not frozen yet.")
    counts = {**status}
    yield TextTable((*_STATES, "spend"), [(*(str(counts[state]) for state in _STATES), format_spend(status))])
    if status["in_progress"] and not status["running"]:
        yield Paragraph(f"A run is under way, {describe_wait(status) or 'with no trial running just now'}.")
    if status["stopped"]:
        yield Paragraph(f"The last run stopped because {status['stopped']}.")
    faults = [(kind, str(attempts)) for kind, attempts in status["faults"].items()]
    yield from build_section("Faults", TextTable(("kind", "attempts"), faults))


def format_spend(spend: SpendStatus) -> str:
    """Format a spend by the report's rule: as an amount, as "at least" an amount, or as "unknown"."""
    if spend["spend_usd"] is None and not spend["known_usd"]:
        return "unknown"
    return ("at least " if spend["unpriced_requests"] else "") + format_dollars(spend["known_usd"])


def describe_wait(wait: WaitStatus) -> str:
    """Return words such as "waiting 30s after rate-limit", or "" if nothing is being waited for."""
    if not wait["waiting"]:
        return ""
    seconds = wait["wait_seconds"]
    return shorten_to_line(f"waiting {format_duration(seconds) if seconds else ''} {wait['waiting']}")


def list_running_cells(trial: RunningTrial) -> tuple[str, ...]:
    """Return a running trial's cells under RUNNING_HEADER, each as one printable line."""
    requests = format_count(trial["requests"], "request") if trial["requests"] else ""
    action = describe_wait(trial) or trial["last_tool_call"] or requests
    spend = format_spend(trial) if trial["requests"] else "-"
    return tuple(map(shorten_to_line, (trial["id"], trial["phase"], format_duration(trial["seconds"]), spend, action)))


def describe_running_trial(trial: RunningTrial) -> str:
    """Return one line on a running trial, for a log."""
    name, phase, time, spend, action = list_running_cells(trial)
    return ", ".join(filter(None, [f"{name}: {phase}", time, f"spend {spend}" if trial["requests"] else "", action]))


def describe_activity(status: RunStatus) -> str:
    """Return a line such as "Spend so far: $1.20. 4 running, 1 waiting.", without the parts that do not apply."""
    waiting = sum(bool(trial["waiting"]) for trial in status["running"])
    counts = {"running": len(status["running"]) - waiting, "waiting": waiting}
    doing = describe_wait(status) or ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    return f"Spend so far: {format_spend(status)}." + (f" {doing[0].upper()}{doing[1:]}." if doing else "")


def describe_totals(status: RunStatus) -> str:
    """Return one line with the counts of trials, the faults and the spend, for a log."""
    counts = {**status}
    parts = [f"{status['graded']}/{status['planned']} graded"]
    parts += [f"{counts[state]} {state}" for state in ("faulted", "unneeded") if counts[state]]
    if faults := sum(status["faults"].values()):
        parts.append(format_count(faults, "fault"))
    return f"{', '.join(parts)}. {describe_activity(status)}"
