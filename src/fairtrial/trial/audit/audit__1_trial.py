"""Adds up the audits of a trial's phases."""

from collections.abc import Callable, Iterator, Sequence

from fairtrial.model.outcome import PhaseAudit
from fairtrial.model.outcome__2_outcome import PhaseOutcome, TrialOutcome
from fairtrial.trial.audit.checklist import AuditChecklist

_COUNTS = ("tool_calls", "turns", "conversations")


def audit_trial(
    watch: AuditChecklist, phases: Sequence[PhaseOutcome]
) -> tuple[tuple[str, ...], dict[str, float | None]]:
    audits = [(phase.name, phase.audit) for phase in phases]
    # A step that can reach no model, such as a formatter, does not make the whole unknown.
    modelled = [audit for name, audit in audits if name not in watch.modelless]
    metrics: dict[str, float | None] = {}
    for count in _COUNTS:
        each = [getattr(audit, count) for audit in modelled]
        metrics[count] = sum(each) if each and None not in each else None
        metrics |= {f"{name}.{count}": getattr(audit, count) for name, audit in audits}
    every = [audit for _, audit in audits]

    def ever(read: Callable[[PhaseAudit], bool | None]) -> bool | None:
        if any(map(read, every)):
            return True
        return False if every and None not in map(read, modelled or every) else None

    def has_acted(method: str) -> bool | None:
        return ever(lambda audit: audit.acted.get(method))

    acted = [has_acted(method) for method in watch.proofs]
    used = ever(lambda audit: audit.used)
    if watch.uptake_by_proofs:  # a planner's work must not hide an orchestrator that did nothing
        used = False if False in acted else None if None in acted else True
    metrics["uptake"] = None if used is None else float(used)
    checks = {
        "undelivered": any(_describe_undelivered(phases)),
        "contaminated": any(audit.foreign for _, audit in audits),
        "idle-method": False in acted,
        "question": any(audit.asked for _, audit in audits),
        "reached": any(audit.reached for _, audit in audits),
    }
    return tuple(flag for flag, raised in checks.items() if raised), metrics


def describe_undelivered(outcome: TrialOutcome) -> list[str]:
    return list(_describe_undelivered(outcome.phases))


def _describe_undelivered(phases: Sequence[PhaseOutcome]) -> Iterator[str]:
    rewritten: set[str] = set()
    for phase in phases:
        for what, how in phase.audit.undelivered.items():
            if what not in rewritten:
                yield f"In phase {phase.name}, {what} {how}."
        rewritten.update(phase.audit.rewrote)
