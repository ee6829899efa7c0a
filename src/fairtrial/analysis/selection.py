"""Decides each halving of a best-of-k selection, from a Table of its selection trials.

Variants are ranked by their total on the deciding metric so far, with costs totalled in logs. The better half, rounded
up, goes on, and the seed breaks ties. A halving waits for all of its trials, so `--jobs` cannot change the choice. The
control does not run until one variant is left, though every arm is rehearsed and a pilot runs only the control.
Selection trials are in no estimate, but they count in the spend, the budget and the findings.

Each halving is written to the ledger, and `verify` computes it again. Later changes have these effects, which
`record/amendments.py` works out:

- After a regrade, the halvings stand. If they would now differ, the result has the finding `selection-outdated`.
- If, before the choice, a variant is removed, or a task, the seed, the metric or `selection_repeats` changes, the
  halvings are taken again. They reuse the trials that still count.
- If, after the choice, a dropped variant is removed, or a task or the rule changes, the choice stands. Only the
  affected trials are set aside.
- If the chosen variant is removed, or the control changes, the halvings are taken again. The final comparison's trials
  are set aside.
- If a variant is added, or an arm changes, every trial is set aside.
- If `select` is removed, the final comparison's trials are kept only if its two arms are all that remain.
"""

import math
from collections.abc import Sequence
from statistics import geometric_mean

import numpy as np

from fairtrial.analysis.result import Halving
from fairtrial.analysis.scaling import to_higher_is_better, to_metric_units
from fairtrial.analysis.table import Table
from fairtrial.core.hashing import shuffle_by_seed
from fairtrial.stats.selection import keep_better_half


def compute_halving(table: Table, running: Sequence[str], number: int) -> Halving | None:
    """Return who goes on from halving `number`, counted from 1, or None while any value that it needs is missing."""
    assert table.registration
    experiment, rule = table.registration.experiment, table.rule
    repeats, scale = number * experiment.design.selection_repeats, rule.scales[rule.metric]
    values: dict[str, list[float]] = {arm: [] for arm in running}
    for trial in table.graded:
        value = table.scaled_value(trial, rule.metric)
        if trial.arm in values and trial.repeat <= repeats and value is not None:
            values[trial.arm].append(value)
    if any(len(found) != repeats * len(experiment.tasks) for found in values.values()):
        return None
    totals = [math.fsum(to_higher_is_better(value, scale) for value in values[arm]) for arm in running]
    tie_order = shuffle_by_seed(running, rule.seed, "ties")
    tie_ranks = np.array([tie_order.index(arm) for arm in running])
    goes_on = keep_better_half(np.array(totals), np.ones(len(running), dtype=np.bool_), tie_ranks)

    def mean(found: list[float]) -> float:
        if scale.range is None:
            return geometric_mean(found)
        return scale.range[0] + to_metric_units(math.fsum(found) / len(found), scale)

    kept = tuple(arm for arm, is_kept in zip(running, goes_on, strict=True) if is_kept)
    return Halving(means={arm: mean(found) for arm, found in values.items()}, kept=kept)
