"""Estimates the chance of each verdict by formula, and uses that to size a follow-up to an inconclusive result.

The formula is the normal approximation. It draws no random numbers, so it gives the same figures everywhere.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist, fmean

from fairtrial.analysis.floor_cause import find_floor_cause
from fairtrial.analysis.phrases import HOW_TO_START
from fairtrial.analysis.result import Comparison, FollowUp, Scale, SectionResult
from fairtrial.analysis.scaling import SATURATION_TOLERANCE, build_goals, to_higher_is_better
from fairtrial.analysis.table import Table
from fairtrial.analysis.task_kinds import name_remedy
from fairtrial.config.reachability import DecidingMetric, DesignShape, can_reach_significance, critical_value
from fairtrial.core.limits import PLANNED_TRIALS
from fairtrial.core.text import format_count, join_names
from fairtrial.stats.distributions import normal_critical_value, t_critical_value

TARGET_POWER = 0.8
# The last of ten looks tests at about 0.6 alpha. All ten find a difference about as often as one test at 0.8 alpha.
_LAST_LOOK, _ALL_LOOKS = 0.6, 0.8
# A spread is known well enough from this many trials of an arm, and every report pays for reading them.
_MAX_SAMPLED_TRIALS = 2000


@dataclass(frozen=True)
class TrueEffect:
    """An assumed true effect on one metric, and its variance, in shares of the metric's range or in logs."""

    gain: float  # positive when the arm is the better
    variance: float  # of one observation: a block's difference, or for tasks like these, a task's
    fractional: bool = False  # whether an observation can be other than -1, 0 or 1


def verdict_chances(design: DesignShape, effects: Sequence[TrueEffect]) -> dict[str, float]:
    """Return the chance of each of the design's verdicts, and of some other outcomes on the first metric.

    "held" is that it would hold as a guard, and "equivalent" for a section that it is settled inside the margin.
    """
    if design.observations < 2:
        return dict.fromkeys((*design.verdicts, "held", "equivalent"), 0.0)
    main, *guards = (_chances_for_metric(design, *pair) for pair in zip(design.metrics, effects, strict=True))
    if design.sections:
        return {"helps": main["better"], "hurts": main["worse"], "equivalent": main["equivalent"]}
    held = math.prod(guard["held"] for guard in guards)
    unbroken = math.prod(1 - guard["worse"] for guard in guards)
    if design.asks == "gain":
        return main | {"better": main["better"] * held, "no-gain": main["no-gain"] * unbroken, "worse": 1 - unbroken}
    if design.asks == "no-loss":
        # A loss that is shown to be within the margin is no-loss, so it is neither worse nor a broken guard.
        worse = 1 - math.prod(1 - min(odds["worse"], 1 - odds["held"]) for odds in (main, *guards))
        return main | {"no-loss": main["held"] * held, "worse": worse}
    worse = 1 - math.prod(1 - odds["worse"] for odds in (main, *guards))
    return main | {"better": main["better"] * held, "worse": worse, "equivalent": main["equivalent"] * held}


def chance_of_any_verdict(design: DesignShape, effects: Sequence[TrueEffect]) -> float:
    """Return the chance that a comparison does not end inconclusive, or that a section is settled."""
    found = verdict_chances(design, effects)
    return sum(found[verdict] for verdict in design.verdicts) + (found["equivalent"] if design.sections else 0.0)


def _chances_for_metric(design: DesignShape, deciding: DecidingMetric, effect: TrueEffect) -> dict[str, float]:
    n, error = design.observations, max(math.sqrt(effect.variance / design.observations), 1e-9)
    last, overall = (design.shared_alpha * (share if design.sequential else 1) for share in (_LAST_LOOK, _ALL_LOOKS))
    half, shown = (_half_width(design, deciding, effect, alpha) for alpha in (last, overall))
    if design.needs_significance(deciding) and not can_reach_significance(design, last):
        shown = math.inf
    if deciding.ratio:
        margin = math.log1p(deciding.margin)
    elif design.sections or design.uses_pass_fail_interval(deciding):
        margin = deciding.margin
        # These intervals take a difference as large as the margin to vary at least as much as a count would.
        half = max(half, (0.5 + normal_critical_value(last / 2) * math.sqrt(n * margin * (1 - margin))) / n)
    else:
        margin = deciding.margin * (n + 1) / n
    cdf, inside = NormalDist(effect.gain, error).cdf, min(margin - half, shown)
    return {
        "better": 1 - cdf(shown),
        "worse": cdf(-shown),
        "equivalent": max(cdf(inside) - cdf(-inside), 0.0),
        "no-gain": cdf(inside),
        "held": 1 - cdf(half - margin),
    }


def _half_width(design: DesignShape, deciding: DecidingMetric, effect: TrueEffect, alpha: float) -> float:
    """Return how far the estimate must be from a value for the design's interval to exclude that value."""
    n, z = design.observations, normal_critical_value(alpha / 2)
    if design.sections:
        correction = 0.0 if deciding.ratio else 0.5 / n
        variance = effect.variance + (2 / n if effect.fractional and not deciding.ratio else 0.0)
        return correction + z * math.sqrt(variance / (n - z**2)) if n > z**2 else math.inf
    if deciding.ratio:
        freedom = 2 * design.tasks * (design.repeats - 1) if design.form == "within" else n - 1
        return float(t_critical_value(freedom, alpha / 2)) * max(math.sqrt(effect.variance / n), 1e-9)
    if design.uses_pass_fail_interval(deciding):
        variance_if_equal = effect.variance + effect.gain**2 * design.repeats / (2 * design.repeats - 1)
        return (0.5 + z * math.sqrt((n * (effect.variance + variance_if_equal) + 1) / 2)) / n
    pad = 2 if design.form == "within" else 2 * (1 + abs(effect.gain)) ** 2
    return (1 + critical_value(design, alpha) * math.sqrt(n * effect.variance + pad)) / n


@dataclass(frozen=True)
class _ObservedEffect:
    """The effect that one arm had on one metric, with the two means that it lies between."""

    effect: TrueEffect
    levels: tuple[float, float]  # the control's mean and the arm's, higher being better


def size_follow_up(
    table: Table, comparisons: Sequence[Comparison], sections: Sequence[SectionResult] = ()
) -> FollowUp | None:
    """Size a new experiment that would probably settle what is left open, if the estimates are true.

    The size allows for a little more noise than was seen, so near 0% or 100% it exceeds that of `plan --from`. A
    factorial is sized for the comparisons between its cells, and an ablation to settle each open section.
    """
    if sections:
        return _size_for_sections(table, sections)
    unsettled = [comparison for comparison in comparisons if comparison.verdict == "inconclusive"]
    if not unsettled:
        return None
    arms = [unsettled[0].control, *(comparison.arm for comparison in unsettled)]
    subject = "a new experiment"
    if table.registration and table.registration.experiment.design.select:
        deciding_trials = tuple(trial for trial in table.trials if trial.stage == "deciding" and trial.arm in arms)
        table = replace(table, arms=tuple(arms), trials=deciding_trials)
        subject += f" on {arms[1]} alone"
    design = _design_of_table(table)
    measured = [[_measure_effect(table, design, each, deciding) for deciding in design.metrics] for each in unsettled]
    if any(None in arm for arm in measured):
        return None
    known = [[metric for metric in arm if metric] for arm in measured]
    levels = [] if design.metrics[0].ratio else [level for arm in known for level in arm[0].levels]
    promise = f"If the true difference is near this estimate, {subject} with {{}} would probably settle it."
    effects = [[metric.effect for metric in arm] for arm in known]
    saturated = _describe_saturation(design, levels, arms, table)
    return _build_follow_up(table, design, effects, saturated or promise)


def _size_for_sections(table: Table, sections: Sequence[SectionResult]) -> FollowUp | None:
    """Size an ablation of the same file, for the sections whose intervals hold both no effect and a large one."""
    low, high = build_goals(table.rule)[table.rule.metric].equivalence_band
    unsettled = [
        section
        for section in sections
        if section.verdict == "not-found"
        and not (section.interval and low < section.interval[0] and section.interval[1] < high)
    ]
    design = replace(_design_of_table(table), sections=len(sections))
    effects = [[effect] for section in unsettled if (effect := _measure_section(table, design, section))]
    if not effects:
        return None
    names = join_names([section.name for section in unsettled])
    if len(unsettled) == 1:
        promise = f"The section {names} is not settled. If its true effect is near the estimate, a new experiment "
        return _build_follow_up(table, design, effects, promise + "with {} would probably settle it.")
    promise = f"The sections {names} are not settled. If their true effects are near the estimates, a new experiment "
    return _build_follow_up(table, design, effects, promise + "with {} would probably settle each.")


def _build_follow_up(
    table: Table, design: DesignShape, effects: Sequence[Sequence[TrueEffect]], wording: str
) -> FollowUp:
    """Return the follow-up that probably settles each of `effects`. Its size replaces the last {} in `wording`."""
    # The same size again has just failed, so a follow-up is always larger.
    start = design.with_stages(design.stages + 1)
    found = start.grow_until(lambda size: all(chance_of_any_verdict(size, each) >= TARGET_POWER for each in effects))
    size = found or design.with_stages(max(design.stages, design.max_stages))
    usd = _estimate_cost(table, size)
    if found:
        before, _, after = wording.rpartition("{}")  # a name before it may hold braces too
        advice = before + _describe_size(size, usd) + after
    else:
        advice = f"Even {PLANNED_TRIALS:,} trials would probably not settle this, so a follow-up needs a wider margin."
    if table.registration:
        advice += HOW_TO_START
    return FollowUp(repeats=size.repeats, tasks=size.tasks, trials=size.trials, usd=usd, advice=advice)


def _design_of_table(table: Table) -> DesignShape:
    rule, tasks = table.rule, len(table.tasks)
    margins = {rule.metric: rule.margin, **rule.guards}
    metrics = tuple(DecidingMetric(name, rule.scales[name].range is None, margin) for name, margin in margins.items())
    return DesignShape(
        metrics=metrics,
        arms=len(table.arms),
        tasks=tasks,
        repeats=max(1, round(len(table.trials) / (tasks * len(table.arms)))),
        form=table.analysis_form,
        alpha=rule.alpha,
        sequential=rule.stopping == "sequential",
        asks=rule.asks,
        pass_fail=rule.pass_fail,
    )


def _measure_section(table: Table, design: DesignShape, section: SectionResult) -> TrueEffect | None:
    """Return a section's estimated effect, with the variance of a block's difference with and without it."""
    metric = table.rule.metric
    scale = table.rule.scales[metric]
    blocks: dict[tuple[str, int], list[float]] = {}
    for trial in table.graded:
        if (value := table.scaled_value(trial, metric)) is not None:
            sign = 1 if section.name in (trial.sections or ()) else -1
            blocks.setdefault((trial.task, trial.repeat), []).append(sign * to_higher_is_better(value, scale))
    by_task: dict[str, list[float]] = {}
    for (task, _), pair in blocks.items():
        if len(pair) == 2:
            by_task.setdefault(task, []).append(sum(pair))
    if not by_task or section.estimate is None:
        return None
    if design.form == "within":
        differences = [difference for cell in by_task.values() for difference in cell]
    else:
        differences = [fmean(cell) for cell in by_task.values()]
    variance = _mix_in_noise(_sample_variance(differences), len(differences) - 1)
    return TrueEffect(_to_gain(section.estimate, scale), variance, not set(differences) <= {-1, 0, 1})


def _mix_in_noise(variance: float, freedom: int) -> float:
    """Return a variance with one observation as noisy as two coins mixed in, since a few trials often agree by luck."""
    return (variance * freedom + 0.5) / (freedom + 1)


def _to_gain(estimate: float, scale: Scale) -> float:
    gain = estimate / (scale.range[1] - scale.range[0]) if scale.range else math.log(estimate)
    return gain if scale.better == "higher" else -gain


def _measure_effect(
    table: Table, design: DesignShape, comparison: Comparison, deciding: DecidingMetric
) -> _ObservedEffect | None:
    tasks = table.tasks[:: math.ceil(len(table.tasks) / (_MAX_SAMPLED_TRIALS / 2))]  # evenly spaced
    scale, depth = table.rule.scales[deciding.metric], _MAX_SAMPLED_TRIALS // len(tasks)

    def cell(arm: str, task: str) -> list[float]:
        values = (table.scaled_value(trial, deciding.metric) for trial in table.cells.get((arm, task), [])[:depth])
        return [to_higher_is_better(value, scale) for value in values if value is not None]

    pairs = [pair for task in tasks if all(pair := (cell(comparison.control, task), cell(comparison.arm, task)))]
    if not pairs:
        return None
    differences = [fmean(arm) - fmean(control) for control, arm in pairs]
    if design.form == "within":
        variance = fmean([_sample_variance(control) + _sample_variance(arm) for control, arm in pairs])
        freedom = sum(min(map(len, pair)) - 1 for pair in pairs)
    else:
        variance, freedom = _sample_variance(differences), len(pairs) - 1
    variance, gain = _mix_in_noise(variance, freedom), fmean(differences)
    if deciding.metric == comparison.metric and comparison.estimate is not None:
        gain = _to_gain(comparison.estimate, scale)
    levels = fmean([fmean(control) for control, _ in pairs]), fmean([fmean(arm) for _, arm in pairs])
    return _ObservedEffect(TrueEffect(gain, variance), levels)


def _sample_variance(values: Sequence[float]) -> float:
    mean = fmean(values)
    return math.fsum((value - mean) ** 2 for value in values) / max(len(values) - 1, 1)


def _estimate_cost(table: Table, size: DesignShape) -> float | None:
    costs: dict[str, list[float]] = {arm: [] for arm in table.arms}
    for trial in table.graded:
        if (cost := trial.metrics.get("cost_usd")) is None:
            return None
        costs[trial.arm].append(cost)
    return math.fsum(map(fmean, costs.values())) * size.tasks * size.repeats if all(costs.values()) else None


def _describe_size(size: DesignShape, usd: float | None) -> str:
    price = "" if usd is None else f", about ${usd:,.2f}"
    total = f"{'at most ' if size.sequential else ''}{format_count(size.trials, 'trial')}{price}"
    return f"{format_count(size.repeats, 'repeat')} of {format_count(size.tasks, 'task')} ({total})"


def _describe_saturation(design: DesignShape, levels: Sequence[float], arms: Sequence[str], table: Table) -> str | None:
    """Return the advice for arms that all score at the top or the bottom, with {} for the size, or else None."""
    if not levels or (min(levels) < 1 - SATURATION_TOLERANCE and max(levels) > SATURATION_TOLERANCE):
        return None
    end, limit = ("top", "ceiling") if levels[0] > 0.5 else ("bottom", "floor")
    if design.asks == "no-loss" and limit == "ceiling":  # a loss would show there
        return None
    cause = find_floor_cause(table, table.tasks) if limit == "floor" else None
    remedy = cause.remedy if cause else name_remedy(table.classify_tasks(table.tasks), limit)
    outcome = {"difference": "equivalence", "gain": "that there is no gain", "no-loss": "that there is nothing to lose"}
    return (
        f"The arms {join_names(arms)} score at the {end}, so a follow-up needs {remedy}. "
        f"{'As it is' if cause else 'On the present ones'}, even {{}} could show little but {outcome[design.asks]}."
    )
