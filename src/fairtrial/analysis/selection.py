"""Decides each halving of a best-of-k selection, from a Table of its selection trials."""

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
