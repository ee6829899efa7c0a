"""Each arm's means and pooled counts."""

import math
from collections import defaultdict
from statistics import fmean

from fairtrial.analysis.result import ArmSummary
from fairtrial.analysis.table import Table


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
