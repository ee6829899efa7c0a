"""Table to Result.

Each arm's means and pooled counts.

What stopping early saved. Trials that were already running when it stopped are not a saving.

What the rules of two published studies would say of the same trials.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from fairtrial.analysis.claims import list_limitations, list_supported_claims
from fairtrial.analysis.factorial import compute_factorial_effects
from fairtrial.analysis.findings import find_all
from fairtrial.analysis.follow_up import size_follow_up
from fairtrial.analysis.from_record import audit_seats, read_stop_reason, summarise_spend
from fairtrial.analysis.result import Amendment, ArmSummary, Finding, Result, RuleResult, Savings, Spend
from fairtrial.analysis.served_models import served_by_arm
from fairtrial.analysis.table import Table
from fairtrial.analysis.verdicts import compare_arms, compare_secondary_metrics, mark_unneeded_trials
from fairtrial.core.metrics import is_judged
from fairtrial.record.history import History
from fairtrial.stats.published_rules import apply_noise_floor_rule, apply_pooled_margin_rule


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


def _summarise_arm(table: Table, arm: str, models: tuple[str, ...]) -> ArmSummary:
    trials = [trial for trial in table.graded if trial.arm == arm]
    by_task: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    unknown: set[str] = set()
    passed: dict[str, tuple[float, float]] = {}
    for trial in trials:
        for metric, value in trial.metrics.items():
            if value is None:
                unknown.add(metric)
            else:
                by_task[metric][trial.task].append(value)
        for layer, (count, total) in trial.passed.items():
            so_far = passed.get(layer, (0, 0))
            passed[layer] = (so_far[0] + count, so_far[1] + total)
    # Tasks weigh equally, as they do in the verdict. A mean with a part unknown is unknown.
    means = {
        metric: None if metric in unknown else fmean(map(fmean, by_task[metric].values()))
        for metric in sorted({*by_task, *unknown})
    }
    costs = (metric for metric, scale in table.rule.scales.items() if scale.range is None and metric in means)
    totals = {m: None if m in unknown else math.fsum(map(math.fsum, by_task[m].values())) for m in costs}
    return ArmSummary(
        name=arm,
        levels=table.levels.get(arm, {}),
        trials=len(trials),
        totals=totals,
        means=means,
        passed=passed,
        models=models,
    )


def _compute_early_stop_savings(table: Table, arms: tuple[ArmSummary, ...]) -> Savings:
    unneeded = Counter(trial.arm for trial in table.trials if trial.status == "unneeded")
    costs = {arm.name: arm.means.get("cost_usd") for arm in arms}
    known = all(costs[arm] is not None for arm in unneeded) and any(cost is not None for cost in costs.values())
    usd = sum(number * (costs[arm] or 0.0) for arm, number in unneeded.items())
    return Savings(trials=unneeded.total(), usd=usd if known else None)


def _apply_published_study_rules(table: Table, arms: Sequence[ArmSummary]) -> Iterator[RuleResult]:
    if table.history and not table.complete:
        return
    rule = table.rule
    summaries = {arm.name: arm for arm in arms}
    for arm in table.treatment_arms:
        pooled = [_pool_pass_counts(table, summaries[name]) for name in (rule.control, arm)]
        if pooled[0] and pooled[1]:
            yield RuleResult(
                rule="pooled-margin", arm=arm, conclusion=apply_pooled_margin_rule(pooled[0], pooled[1], rule.margin)
            )
        for task in table.tasks:
            noise = apply_noise_floor_rule(
                table.values(rule.control, task, rule.metric), table.values(arm, task, rule.metric)
            )
            yield RuleResult(
                rule="noise-floor",
                arm=arm,
                task=task,
                floor=noise.floor,
                mean=noise.mean,
                conclusion=noise.conclusion,
            )


def _pool_pass_counts(table: Table, arm: ArmSummary) -> tuple[float, float] | None:
    """Tests passed and run, or where there are no counts, the sum of the scores and their number."""
    metric, scale = table.rule.metric, table.rule.scales[table.rule.metric]
    if metric in arm.passed or scale.range is None:
        return arm.passed.get(metric)
    known = [value for t in table.graded if t.arm == arm.name and (value := table.value(t, metric)) is not None]
    total = math.fsum(known)
    return (total if scale.better == "higher" else len(known) - total, len(known)) if known else None
