"""A method that was set up, and never acted."""

from collections import Counter
from collections.abc import Iterator, Sequence

from fairtrial.analysis.result import Comparison, Finding
from fairtrial.analysis.table import Table
from fairtrial.core.text import format_count, join_names


def find(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    totals = Counter(trial.arm for trial in table.graded)
    idle = Counter(
        (method, trial.arm)
        for trial in table.graded
        if "idle-method" in trial.flags
        for method in _idle(table, trial.id)
    )
    said = []
    for method in sorted({method for method, _ in idle}):
        which = [
            f"{idle[method, a]} of {format_count(totals[a], 'trial')} of {a}" for a in table.arms if idle[method, a]
        ]
        said.append(f"{method} never acted in {join_names(which)}.")
    if said:
        yield Finding(
            code="idle-method",
            message=f"{' '.join(said)} They are all counted, so their scores show what was done without it.",
        )


def _idle(table: Table, trial: str) -> list[str]:
    outcome = table.run.outcomes.get(trial)
    audits = [phase.audit.acted for phase in outcome.phases] if outcome else []
    denied = {method for acted in audits for method, did in acted.items() if did is False}
    return [f"The method {name}" for name in denied if not any(acted.get(name) for acted in audits)] or ["A method"]
