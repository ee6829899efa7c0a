"""Assembles the Result of a Table, with each arm's summary and what published studies' rules would say."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from fairtrial.analysis.ablation import summarise_sections
from fairtrial.analysis.ablation_checks import summarise_ablation_checks
from fairtrial.analysis.checks import summarise_checks
from fairtrial.analysis.claims import list_supported_claims
from fairtrial.analysis.findings import collect_findings
from fairtrial.analysis.limitations import list_limitations
from fairtrial.analysis.result import ArmSummary, Finding, Result, RuleResult, Savings, Trial
from fairtrial.analysis.scaling import rescale_metric, to_metric_units
from fairtrial.analysis.table import Table
from fairtrial.analysis.task_choice import summarise_task_choice
from fairtrial.analysis.triggers import summarise_triggers
from fairtrial.analysis.verdicts import compare_arms, compare_secondary_metrics, is_finished, mark_unneeded_trials
from fairtrial.core.metrics import is_judged
from fairtrial.stats.published_rules import apply_noise_floor_rule, apply_pooled_margin_rule
from fairtrial.stats.rates import rate_interval


def compute_result(table: Table) -> Result:
    """Analyse a Table, and return its verdicts, summaries, findings and claims."""
    experiment = table.registration.experiment if table.registration else None
    simulated = experiment is not None and experiment.simulated
    comparisons = compare_arms(table)
    table = mark_unneeded_trials(table, comparisons)
    complete = table.is_complete and is_finished(table, comparisons)
    arms = tuple(_summarise_arm(table, arm) for arm in table.arms)
    findings = collect_findings(table, comparisons)
    reasons = tuple(_why_unpublishable(table, simulated, complete, findings))
    sections, checks = summarise_sections(table), summarise_checks(table, comparisons)
    result = Result(
        name=table.name,
        question=table.question,
        registered=experiment is not None,
        simulated=simulated,
        complete=complete,
        publishable=not reasons,
        unpublishable_because=reasons,
        stopped=None if complete else table.run_facts.stop_reason,
        decision=table.rule,
        arms=arms,
        comparisons=comparisons,
        rules=tuple(_apply_published_study_rules(table, arms)),
        findings=findings,
        amendments=tuple(amendment.summary for amendment in table.run_facts.amendments),
        spend=table.run_facts.spend,
        seats=table.run_facts.seat_audits,
        trials=tuple(_list_trials_with_quotes(table)),
        secondary=compare_secondary_metrics(table, comparisons),
        checks=checks,
        check_layers=table.check_layers,
        triggers=summarise_triggers(table, comparisons),
        selection=table.selection,
        sections=sections,
        ablation_checks=summarise_ablation_checks(table),
        task_choice=summarise_task_choice(experiment.tasks) if experiment else None,
        saved=_compute_early_stop_savings(table, arms),
        model_judged=_list_model_judged_metrics(table) if experiment else (),
    )
    # Most results have none of these, and so need not wait for their code to load.
    if any(task.checks for task in table.registered_tasks.values()):
        from fairtrial.analysis.treatments import summarise_treatments

        result = replace(result, treatments=tuple(summarise_treatments(table, comparisons, checks)))
    if table.levels:
        from fairtrial.analysis.factorial import compute_factorial_effects

        effects, interactions = compute_factorial_effects(table, comparisons)
        result = replace(result, effects=effects, interactions=interactions)
    if sections or any(comparison.verdict == "inconclusive" for comparison in comparisons):
        from fairtrial.analysis.follow_up import size_follow_up

        result = replace(result, follow_up=size_follow_up(table, comparisons, sections))
    shows, does_not_show = list_supported_claims(result), list_limitations(result, experiment)
    return replace(result, shows=tuple(shows), does_not_show=tuple(does_not_show))


def _list_trials_with_quotes(table: Table) -> Iterator[Trial]:
    if table.selection_table:
        yield from _list_trials_with_quotes(table.selection_table)
    yield from (_add_check_quotes(table, trial) for trial in table.trials)


def _add_check_quotes(table: Table, trial: Trial) -> Trial:
    if not (quotes := table.run_facts.check_quotes.get(trial.id)):
        return trial
    return replace(trial, checks=tuple(replace(each, evidence=quotes.get(each.name, ())) for each in trial.checks))


def _list_model_judged_metrics(table: Table) -> tuple[str, ...]:
    """Return the rubric's scores, and each layer in which a `judge` check counts."""
    checks = (check for task in table.registered_tasks.values() for check in task.checks_of_kind("judge"))
    layers = {layer for check in checks for layer in check.layers}
    return tuple(metric for metric in table.rule.scales if is_judged(metric) or metric in layers)


def _why_unpublishable(table: Table, simulated: bool, complete: bool, findings: Sequence[Finding]) -> Iterator[str]:
    facts = {"simulated": simulated, "unregistered": table.registration is None, "incomplete": not complete}
    yield from (reason for reason, holds in facts.items() if holds)
    yield from dict.fromkeys(f.code for f in findings if f.code in ("post-hoc", "unisolated", "alias-changed"))
    if not table.run_facts.replayable:
        yield "not replayable"


def _summarise_arm(table: Table, arm: str) -> ArmSummary:
    trials = table.graded_trials_of(arm)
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
    models = (model for key, served in table.run_facts.served_models.items() if key[0] == arm for model in served)
    return ArmSummary(
        name=arm,
        levels=table.levels.get(arm, {}),
        trials=len(trials),
        totals=totals,
        means=means,
        passed=passed,
        models=tuple(dict.fromkeys(models)),
        intervals=_compute_score_intervals(table, arm, [*passed, table.rule.metric]) if len(table.arms) == 1 else {},
    )


def _compute_score_intervals(table: Table, arm: str, metrics: Sequence[str]) -> dict[str, tuple[float, float]]:
    """Return an interval for the only arm's mean of each metric that has a range, once every trial is graded."""
    intervals = {}
    for metric in dict.fromkeys(metrics):
        scale = table.rule.scales.get(metric)
        if not (table.is_complete and scale and scale.range):
            continue
        # Tasks need not all have the same layers.
        cells = [table.cells[arm, task] for task in table.tasks if table.raw_values(arm, task, metric)]
        scores = [[rescale_metric(trial, metric, scale) for trial in cell] for cell in cells]
        known = [[score for score in cell if score is not None] for cell in scores]
        if known and known == scores:
            low, high = rate_interval(known, table.analysis_form, table.rule.alpha)
            start = scale.range[0]
            intervals[metric] = start + to_metric_units(low, scale), start + to_metric_units(high, scale)
    return intervals


def _compute_early_stop_savings(table: Table, arms: tuple[ArmSummary, ...]) -> Savings:
    """Count the trials that stopping early made unnecessary. Those already running at the stop are no saving."""
    unneeded = Counter(trial.arm for trial in table.trials if trial.status == "unneeded")
    costs = {arm.name: arm.means.get("cost_usd") for arm in arms}
    known = all(costs[arm] is not None for arm in unneeded) and any(cost is not None for cost in costs.values())
    usd = sum(number * (costs[arm] or 0.0) for arm, number in unneeded.items())
    return Savings(trials=unneeded.total(), usd=usd if known else None)


def _apply_published_study_rules(table: Table, arms: Sequence[ArmSummary]) -> Iterator[RuleResult]:
    if not table.treatment_arms or (table.waits_for_trials and not table.is_complete):
        return
    rule = table.rule
    summaries = {arm.name: arm for arm in arms}
    control_pooled = _pool_pass_counts(table, summaries[rule.control])
    control_values = {task: table.raw_values(rule.control, task, rule.metric) for task in table.tasks}
    for arm in table.treatment_arms:
        if control_pooled and (pooled := _pool_pass_counts(table, summaries[arm])):
            conclusion = apply_pooled_margin_rule(control_pooled, pooled, rule.margin)
            yield RuleResult(rule="pooled-margin", arm=arm, conclusion=conclusion)
        for task, control in control_values.items():
            noise = apply_noise_floor_rule(control, table.raw_values(arm, task, rule.metric))
            yield RuleResult(
                rule="noise-floor", arm=arm, task=task, floor=noise.floor, mean=noise.mean, conclusion=noise.conclusion
            )


def _pool_pass_counts(table: Table, arm: ArmSummary) -> tuple[float, float] | None:
    """Return tests passed and run or, where there are no counts, the sum of the scores and their number."""
    metric, scale = table.rule.metric, table.rule.scales[table.rule.metric]
    if metric in arm.passed or scale.range is None:
        return arm.passed.get(metric)
    values = (table.scaled_value(trial, metric) for trial in table.graded_trials_of(arm.name))
    known = [value for value in values if value is not None]
    if not known:
        return None
    total = math.fsum(known)
    return total if scale.better == "higher" else len(known) - total, len(known)
