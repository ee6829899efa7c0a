"""What stopping early saved. Trials that were already running when it stopped are not a saving."""

from collections import Counter

from fairtrial.analysis.result import ArmSummary, Savings
from fairtrial.analysis.table import Table


def _compute_early_stop_savings(table: Table, arms: tuple[ArmSummary, ...]) -> Savings:
    unneeded = Counter(trial.arm for trial in table.trials if trial.status == "unneeded")
    costs = {arm.name: arm.means.get("cost_usd") for arm in arms}
    known = all(costs[arm] is not None for arm in unneeded) and any(cost is not None for cost in costs.values())
    usd = sum(number * (costs[arm] or 0.0) for arm, number in unneeded.items())
    return Savings(trials=unneeded.total(), usd=usd if known else None)
