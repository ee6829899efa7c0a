"""What the rules of two published studies would say of the same trials."""

import math
from collections.abc import Iterator, Sequence

from fairtrial.analysis.result import ArmSummary, RuleResult
from fairtrial.analysis.table import Table
from fairtrial.stats.published_rules import apply_noise_floor_rule, apply_pooled_margin_rule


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
