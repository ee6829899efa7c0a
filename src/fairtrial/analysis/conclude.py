"""Table to Result."""

from collections.abc import Iterator
from dataclasses import replace

from fairtrial.analysis.claims import list_limitations, list_supported_claims
from fairtrial.analysis.conclude__1_summary import _summarise_arm
from fairtrial.analysis.conclude__2_savings import _compute_early_stop_savings
from fairtrial.analysis.conclude__3_study_rules import _apply_published_study_rules
from fairtrial.analysis.factorial import compute_factorial_effects
from fairtrial.analysis.findings import find_all
from fairtrial.analysis.follow_up import size_follow_up
from fairtrial.analysis.from_record__2_seats import audit_seats, summarise_spend
from fairtrial.analysis.result import Amendment, Finding, Result, Spend
from fairtrial.analysis.served_models import served_by_arm
from fairtrial.analysis.table import Table
from fairtrial.analysis.verdicts import compare_arms, mark_unneeded_trials
from fairtrial.analysis.verdicts__1_secondary import compare_secondary_metrics
from fairtrial.core.metrics import is_judged
from fairtrial.record.entries import RunEntry, StopEntry
from fairtrial.record.history import History


def compute_result(table: Table) -> Result:
    history = table.history
    simulated = history is not None and history.registration.experiment.simulated
    comparisons = compare_arms(table)
    table = mark_unneeded_trials(table, comparisons)
    complete = table.complete and all(comparison.verdict != "incomplete" for comparison in comparisons)
    models = served_by_arm(table)
    arms = tuple(_summarise_arm(table, arm, models[arm]) for arm in table.arms)
    findings = find_all(table, comparisons)
    reasons = tuple(_list_unpublishable_reasons(table, simulated, complete, findings))
    effects, interactions = compute_factorial_effects(table, comparisons)
    result = Result(
        name=table.name,
        question=table.question,
        registered=history is not None,
        simulated=simulated,
        complete=complete,
        publishable=not reasons,
        unpublishable_because=reasons,
        stopped=read_stop_reason(history) if history and not complete else None,
        decision=table.rule,
        arms=arms,
        comparisons=comparisons,
        rules=tuple(_apply_published_study_rules(table, arms)),
        findings=findings,
        amendments=_summarise_amendments(history) if history else (),
        spend=summarise_spend(history) if history else Spend(),
        seats=tuple(audit_seats(table, history)) if history else (),
        trials=table.trials,
        secondary=compare_secondary_metrics(table, comparisons),
        effects=effects,
        interactions=interactions,
        follow_up=size_follow_up(table, comparisons),
        saved=_compute_early_stop_savings(table, arms),
        model_judged=tuple(filter(is_judged, table.rule.scales)) if history else (),
    )
    return replace(
        result, shows=tuple(list_supported_claims(result)), does_not_show=tuple(list_limitations(result, table))
    )


def _list_unpublishable_reasons(
    table: Table, simulated: bool, complete: bool, findings: tuple[Finding, ...]
) -> Iterator[str]:
    facts = {"simulated": simulated, "unregistered": table.history is None, "incomplete": not complete}
    yield from (reason for reason, holds in facts.items() if holds)
    yield from dict.fromkeys(f.code for f in findings if f.code in ("post-hoc", "unisolated", "alias-changed"))
    if table.history and not table.history.replayable():
        yield "not replayable"


def read_stop_reason(history: History) -> str | None:
    last = next((line.entry for line in reversed(history.events) if isinstance(line.entry, RunEntry | StopEntry)), None)
    return last.reason or None if isinstance(last, StopEntry) else None


def _summarise_amendments(history: History) -> tuple[Amendment, ...]:
    return tuple(
        Amendment(
            time=time,
            reason=a.reason,
            changed=a.changed,
            after_data=a.after_data,
            set_aside=len(a.set_aside),
            regraded=a.regraded,
            verdict_before={s.arm: s.verdict for s in a.before},
            verdict_after={s.arm: s.verdict for s in a.after},
        )
        for time, a in history.amendments
    )
