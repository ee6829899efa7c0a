"""What the findings on the audit's flags share."""

from collections import Counter
from collections.abc import Callable, Iterable

from fairtrial.analysis.table import Table
from fairtrial.core.text import format_count, join_names
from fairtrial.model.outcome import PhaseAudit


def flagged(table: Table, flag: str) -> str:
    """Such as "2 of 5 trials of plain"; empty if no trial has the flag."""
    totals = Counter(trial.arm for trial in table.graded)
    hits = Counter(trial.arm for trial in table.graded if flag in trial.flags)
    return join_names(
        [f"{hits[arm]} of {format_count(totals[arm], 'trial')} of {arm}" for arm in table.arms if hits[arm]]
    )


def details(table: Table, flag: str, read: Callable[[PhaseAudit], Iterable[str]]) -> str:
    """What the audits of the flagged trials say, in brackets; empty for results from elsewhere."""
    phases = (phase for outcome in table.run.outcomes.values() if flag in outcome.flags for phase in outcome.phases)
    said = list(dict.fromkeys(detail for phase in phases for detail in read(phase.audit)))
    return f" ({join_names(said)})" if said else ""
