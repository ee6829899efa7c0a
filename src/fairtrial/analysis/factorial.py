"""Computes a factorial's main effects and two-factor interactions, on the deciding metric.

Effects use the complete blocks of the last look that every comparison reached, so there are none while a verdict is
"incomplete". Imported results use the tasks that have a value in every arm. Tasks weigh equally, and so do the levels
of the other factors. Interactions of three or more factors are not reported.

Each level is contrasted with the control's level by the usual interval. For similar tasks, or if any cell has one
trial, a contrast takes one value for each task. A claim about similar tasks rests on these contrasts, since the
permutation tests only the tasks that ran.

A factor differs if its Holm-adjusted p is at most alpha, and some contrast's p and interval both show a difference at
alpha divided by the number of contrasts. With early stopping, both conditions use the look's alpha.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product

import numpy as np

from fairtrial.analysis.result import Comparison, Effect, Interaction, Rule, Scale
from fairtrial.analysis.scaling import build_comparison, to_metric_units
from fairtrial.analysis.table import Table
from fairtrial.analysis.verdicts import list_two_sided_alphas
from fairtrial.stats.factorial import interaction_p, interaction_residuals, main_effect_p
from fairtrial.stats.interval import AnalysisForm, FloatArray, IntArray
from fairtrial.stats.paired import Stratum, adjust_holm, compare_ratios, compare_scores


@dataclass(frozen=True)
class _FactorialData:
    """A factorial's usable scores or log costs, in arrays with one axis for tasks and one for each factor."""

    rule: Rule
    factors: dict[str, list[str]]
    form: AnalysisForm
    values: FloatArray  # flat, cell after cell
    sizes: IntArray
    means: FloatArray
    variances: FloatArray

    @property
    def scale(self) -> Scale:
        return self.rule.scales[self.rule.metric]

    def cell_indices(self, *factors: str) -> IntArray:
        """Return the cells' positions, with shape (tasks, other factors' cells, levels of each of `factors`)."""
        axes = [1 + list(self.factors).index(factor) for factor in factors]
        moved = np.moveaxis(np.arange(self.sizes.size).reshape(self.sizes.shape), axes, range(-len(axes), 0))
        return moved.reshape(len(moved), -1, *moved.shape[-len(axes) :])


def compute_factorial_effects(
    table: Table, comparisons: Sequence[Comparison]
) -> tuple[tuple[Effect, ...], tuple[Interaction, ...]]:
    """Return a factorial's main effects and interactions, at the last look that every comparison reached."""
    if not table.levels or (table.waits_for_trials and any(c.verdict == "incomplete" for c in comparisons)):
        return (), ()
    look = min(len(c.looks) for c in comparisons) - 1 if table.waits_for_trials else 0
    data = _collect_factorial_data(table, table.rule.looks[look][0])
    if data is None:
        return (), ()
    alpha = table.rule.alpha
    contrast_alpha = alpha / sum(len(levels) - 1 for levels in data.factors.values())
    if len(table.rule.looks) > 1:
        # The look's alpha is shared among the arms, and they are no fewer than the contrasts.
        alpha = list_two_sided_alphas(table)[look]
        contrast_alpha = min(contrast_alpha, alpha)
    effects = _compute_main_effects(data, table.levels[table.rule.control], alpha, contrast_alpha)
    return tuple(effects), _compute_interactions(data)


def _find_crossed_factors(table: Table) -> dict[str, list[str]]:
    """Return the levels of each factor that varies, or nothing unless each combination is exactly one arm."""
    names = table.levels.get(table.rule.control, {}).keys()
    cells = [table.levels.get(arm, {}) for arm in table.arms]
    if any(cell.keys() != names for cell in cells):
        return {}
    factors = {name: list(dict.fromkeys(cell[name] for cell in cells)) for name in names}
    distinct = {tuple(cell[name] for name in names) for cell in cells}
    crossed = len(cells) == len(distinct) == math.prod(map(len, factors.values()))
    return {name: levels for name, levels in factors.items() if len(levels) > 1} if crossed else {}


def _collect_factorial_data(table: Table, size: int) -> _FactorialData | None:
    factors, rule = _find_crossed_factors(table), table.rule
    if not factors:
        return None
    found: dict[tuple[str, str], list[float]] = defaultdict(list)
    for trial in table.trials:
        if table.smallest_look_size(trial) > size:
            continue
        value = table.scaled_value(trial, rule.metric)
        if value is not None:
            found[trial.task, trial.arm].append(value if rule.scales[rule.metric].range else math.log(value))
        elif table.waits_for_trials:
            return None
    arm_at = {tuple(table.levels[arm][factor] for factor in factors): arm for arm in table.arms}
    arms = [arm_at[levels] for levels in product(*factors.values())]
    # A task that lacks a cell would pass its difficulty off as an effect.
    tasks = [task for task in table.tasks if all((task, arm) in found for arm in arms)]
    if not tasks:
        return None
    cells = [sorted(found[task, arm]) for task in tasks for arm in arms]
    values, sizes = np.array([value for cell in cells for value in cell]), np.array([len(cell) for cell in cells])
    means = np.array([cell[0] if cell[0] == cell[-1] else math.fsum(cell) / len(cell) for cell in cells])
    squares = np.add.reduceat((values - means.repeat(sizes)) ** 2, sizes.cumsum() - sizes)
    shape = (len(tasks), *map(len, factors.values()))
    form = table.analysis_form if sizes.min() > 1 else "across"
    variances = squares / np.maximum(sizes - 1, 1)
    sizes, means, variances = sizes.reshape(shape), means.reshape(shape), variances.reshape(shape)
    return _FactorialData(rule, factors, form, values, sizes, means, variances)


def _compute_main_effects(
    data: _FactorialData, control: dict[str, str], alpha: float, contrast_alpha: float
) -> Iterator[Effect]:
    """Yield the main effect of each factor. `alpha` is the bar for its adjusted p-value."""
    p_values = [_test_main_effect(data, factor) for factor in data.factors]
    contrasts = {name: list(_compare_levels(data, name, control[name], contrast_alpha)) for name in data.factors}
    adjusted_contrasts = iter(adjust_holm([c.p or 0.0 for found in contrasts.values() for c in found]))
    for (factor, levels), p, adjusted in zip(data.factors.items(), p_values, adjust_holm(p_values), strict=True):
        means = data.means.take(data.cell_indices(factor)).mean(axis=(0, 1))
        lowest = data.scale.range[0] if data.scale.range else 0.0
        differs = adjusted <= alpha and any(_shows_a_difference(c, contrast_alpha) for c in contrasts[factor])
        yield Effect(
            factor=factor,
            means={level: lowest + _to_reported_units(m, data.scale) for level, m in zip(levels, means, strict=True)},
            p=p,
            p_adjusted=adjusted,
            conclusion="differs" if differs else "inconclusive",
            contrasts=tuple(replace(c, p_adjusted=next(adjusted_contrasts)) for c in contrasts[factor]),
        )


def _test_main_effect(data: _FactorialData, factor: str) -> float:
    strata, levels = np.divmod(np.argsort(data.cell_indices(factor), axis=None), len(data.factors[factor]))
    if data.rule.scope == "similar-tasks":
        return main_effect_p(data.means.ravel(), strata, levels, data.rule.seed)
    sizes = data.sizes.ravel()
    return main_effect_p(data.values, strata.repeat(sizes), levels.repeat(sizes), data.rule.seed)


def _compare_levels(data: _FactorialData, factor: str, control: str, alpha: float) -> Iterator[Comparison]:
    cells, levels, scale = data.cell_indices(factor), data.factors[factor], data.scale
    base = cells[..., levels.index(control)]
    of_control = _values_by_stratum(data, base)
    for index, level in enumerate(levels):
        if level == control:
            continue
        strata: list[Stratum] = list(zip(of_control, _values_by_stratum(data, cells[..., index]), strict=True))
        contrast = (compare_scores if scale.range else compare_ratios)(strata, data.form, alpha, data.rule.seed)
        blocks = int(np.minimum(data.sizes.take(base), data.sizes.take(cells[..., index])).sum())
        yield replace(build_comparison(level, control, data.rule.metric, scale, contrast, alpha), blocks=blocks)


def _values_by_stratum(data: _FactorialData, cells: IntArray) -> list[list[float]]:
    """Return one level's values in each stratum, as scores or costs."""
    natural = np.asarray if data.scale.range else np.exp
    if data.form == "across":
        # Cells of one task share whatever is special about it, so across tasks they count once.
        return [[mean] for mean in natural(data.means.take(cells).mean(axis=1)).tolist()]
    values: list[float] = natural(data.values).tolist()
    ends, sizes = data.sizes.cumsum().take(cells.ravel()), data.sizes.take(cells.ravel())
    return [values[end - size : end] for end, size in zip(ends, sizes, strict=True)]


def _shows_a_difference(contrast: Comparison, alpha: float) -> bool:
    if contrast.interval is None or contrast.p is None:
        return False
    low, high = contrast.interval
    return contrast.p <= alpha and not low <= float(contrast.scale == "ratio") <= high


def _compute_interactions(data: _FactorialData) -> tuple[Interaction, ...]:
    found = []
    for pair in combinations(data.factors, 2):
        cells = data.cell_indices(*pair)
        means, bounded = data.means.take(cells), data.scale.range is not None
        names = map("+".join, product(*(data.factors[factor] for factor in pair)))
        # Rounding drops floating-point error, and adding 0.0 drops a negative zero.
        residuals = interaction_residuals(means.mean(axis=(0, 1))).ravel().round(14) + 0.0
        p = interaction_p(means, data.variances.take(cells), data.sizes.take(cells), data.form, bounded=bounded)
        by_cell = {name: _to_reported_units(value, data.scale) for name, value in zip(names, residuals, strict=True)}
        found.append(Interaction(factors=pair, residuals=by_cell, p=p, p_adjusted=None))
    adjusted = zip(found, adjust_holm([1.0 if item.p is None else item.p for item in found]), strict=True)
    return tuple(item if item.p is None else replace(item, p_adjusted=p) for item, p in adjusted)


def _to_reported_units(value: float, scale: Scale) -> float:
    return to_metric_units(float(value), scale) if scale.range else math.exp(value)
