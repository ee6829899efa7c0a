"""Estimates what each section of an ablated file does and costs, look by look."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from fairtrial.analysis.result import SectionCost, SectionResult, Trial
from fairtrial.analysis.scaling import build_goals, to_metric_units
from fairtrial.analysis.table import Table
from fairtrial.core.metrics import TOKEN_METRICS
from fairtrial.stats.ablation import (
    SECTION_VERDICTS,
    SectionEffects,
    decide_sections,
    estimate_sections,
    sign_differences,
)
from fairtrial.stats.decision import PlannedLook
from fairtrial.stats.interval import FloatArray

_ALL_TOKENS = "tokens"  # of every kind, since a cache moves a file's tokens from one kind to another
_Block = tuple[Trial, Trial]


class AblationState(NamedTuple):
    """Where an ablation stands: each section's result without its cost, and how many looks have been taken."""

    sections: tuple[SectionResult, ...]
    looks: int

    @property
    def is_settled(self) -> bool:
        """Whether every section has its verdict."""
        return all(section.verdict != "incomplete" for section in self.sections)


def assess_sections(table: Table) -> AblationState:
    """Take each look whose trials are all graded, until every section is settled."""
    rule, scale = table.rule, table.rule.scales[table.rule.metric]
    sections = tuple(SectionResult(name=section.name, characters=section.characters) for section in table.sections)
    unknown = (trial for trial in table.trials if table.scaled_value(trial, rule.metric) is None)
    first_gap = min(map(table.smallest_look_size, unknown), default=rule.looks[-1][0] + 1)
    if first_gap <= rule.looks[0][0]:
        return AblationState(sections, 0)
    blocks, goal = pair_trials(table, first_gap - 1), build_goals(rule)[rule.metric]
    signed = _sign_blocks(table, blocks, lambda trial: table.scaled_value(trial, rule.metric), ratio=goal.ratio)
    looks, stages = [PlannedLook(*look) for look in rule.looks], first_gap - 1
    decisions = decide_sections(goal, looks, signed, signed.shape[-1] // stages)
    assert decisions is not None
    results = []
    for index, section in enumerate(sections):
        look, (estimate, interval) = looks[decisions.look[index]], _read_effect(decisions.effects, index)
        results.append(
            replace(
                section,
                estimate=to_metric_units(estimate, scale),
                interval=interval and (to_metric_units(interval[0], scale), to_metric_units(interval[1], scale)),
                verdict=SECTION_VERDICTS[decisions.verdict[index]] if decisions.settled[index] else "incomplete",
                confidence=1 - look.alpha,
                blocks=look.size * len(blocks) // stages,
            )
        )
    return AblationState(tuple(results), int(decisions.look.max()) + 1)


def summarise_sections(table: Table) -> tuple[SectionResult, ...]:
    """Return each section's result, with its cost over the blocks of the last look. Only an ablation has any."""
    if not table.sections:
        return ()
    state = assess_sections(table)
    if not state.looks:
        return state.sections
    blocks = pair_trials(table, table.rule.looks[state.looks - 1][0])
    whole = [block for block in blocks if block[0].task not in table.tasks_that_end_early]
    metric = _choose_cost_metric(table, [trial for block in whole for trial in block])
    if metric is None:
        return state.sections
    costs = _estimate_costs(table, state.sections, whole, metric)
    return tuple(replace(section, cost=cost) for section, cost in zip(state.sections, costs, strict=True))


def pair_trials(table: Table, size: int) -> list[_Block]:
    """Return the two trials of each block in a look of this size, in launch order."""
    blocks = defaultdict(list)
    for trial in table.trials:
        if table.smallest_look_size(trial) <= size:
            blocks[trial.task, trial.repeat].append(trial)
    return [(first, second) for first, second in blocks.values()]


def _sign_blocks(
    table: Table, blocks: Sequence[_Block], read: Callable[[Trial], float | None], *, ratio: bool
) -> FloatArray:
    """Return the signed differences, shaped (sections, blocks). Across tasks, each task's mean is one block."""
    values = np.array([[read(trial) for trial in block] for block in blocks], dtype=np.float64)
    in_first = [[section.name in (first.sections or ()) for first, _ in blocks] for section in table.sections]
    signed = sign_differences(values[:, 0], values[:, 1], np.array(in_first), ratio=ratio)
    if table.analysis_form == "within":
        return signed
    tasks = len({first.task for first, _ in blocks})  # a task's repeats are launched together
    return np.asarray(signed.reshape(len(signed), tasks, -1).mean(axis=-1))


def _read_effect(effects: SectionEffects, index: int) -> tuple[float, tuple[float, float] | None]:
    estimate, low, high = (float(values[index]) for values in effects)
    return estimate + 0.0, None if math.isnan(low) else (low + 0.0, high + 0.0)  # adding 0.0 drops a negative zero


def _choose_cost_metric(table: Table, trials: Sequence[Trial]) -> str | None:
    """Return the first of dollars, tokens and seconds that all these trials have."""
    for metric in ("cost_usd", _ALL_TOKENS, "seconds"):
        is_spent = metric == _ALL_TOKENS or any(trial.metrics.get(metric) for trial in trials)  # a model may be free
        if trials and is_spent and all(_read_cost(table, trial, metric) for trial in trials):
            return metric
    return None


def _read_cost(table: Table, trial: Trial, metric: str) -> float | None:
    if metric == _ALL_TOKENS:
        counts = [trial.metrics.get(name) for name in TOKEN_METRICS]
        return None if None in counts else sum(count or 0 for count in counts)
    # A cost to which the user gave a range is a score, and has no ratio.
    return None if table.rule.scales[metric].range else table.scaled_value(trial, metric)


def _estimate_costs(
    table: Table, sections: Sequence[SectionResult], blocks: Sequence[_Block], metric: str
) -> Iterator[SectionCost]:
    signed = _sign_blocks(table, blocks, lambda trial: _read_cost(table, trial, metric), ratio=True)
    effects = estimate_sections(signed, -NormalDist().inv_cdf(table.rule.alpha / 2), ratio=True)
    for index, section in enumerate(sections):
        estimate, interval = _read_effect(effects, index)
        if metric == table.rule.metric and section.estimate is not None:  # one quantity must not get two figures
            estimate, interval = section.estimate, section.interval
        yield SectionCost(metric=metric, estimate=estimate, interval=interval)
