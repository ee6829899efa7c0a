"""Advises on a design: ways to spend a budget of trials, what to change, and what the plan assumes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from fairtrial.analysis.follow_up import TARGET_POWER, estimate_verdict_chances
from fairtrial.analysis.phrases import format_effect_size, format_margin
from fairtrial.config.reachability import DecidingMetric, DesignShape, reachable_verdicts, smallest_usable_margin
from fairtrial.core.limits import PLANNED_TRIALS
from fairtrial.core.text import format_count
from fairtrial.model.experiment import Experiment
from fairtrial.model.scales import is_ratio
from fairtrial.planning.forecast import (
    PilotData,
    Prior,
    assume_true_effects,
    count_simulated_runs,
    estimate_prior,
    smallest_detectable_gain,
    smallest_equivalence_margin,
)

AS_DESIGNED = "as designed"
_HOW_TO_MEASURE = "`fairtrial run --pilot`, or plan with --from an earlier experiment"


@dataclass(frozen=True)
class BudgetOption:
    change: str
    metric: str
    scope: str
    arms: int
    tasks: int
    repeats: int
    trials: int
    detectable_effect: float | None
    equivalence_margin: float | None


def list_budget_options(experiment: Experiment, earlier: PilotData, trials: int) -> list[BudgetOption]:
    found = []
    for change, wanted in _list_design_variants(experiment, trials):
        if layout := _fit_to_budget(wanted, trials):
            beliefs = [estimate_prior(experiment, aim.metric, earlier) for aim in layout.aims]
            gain, margin = smallest_detectable_gain(layout, beliefs), smallest_equivalence_margin(layout, beliefs)
            found.append(
                BudgetOption(
                    change=change,
                    metric=layout.aims[0].metric,
                    scope="these-tasks" if layout.form == "within" else "similar-tasks",
                    arms=layout.arms,
                    tasks=layout.tasks,
                    repeats=layout.repeats,
                    trials=layout.trials,
                    detectable_effect=None if gain is None else beliefs[0].to_reported_effect(gain),
                    equivalence_margin=margin,
                )
            )
    return found


def _list_design_variants(experiment: Experiment, trials: int) -> Iterator[tuple[str, DesignShape]]:
    layout = DesignShape.from_experiment(experiment)
    main = layout.aims[0]
    yield AS_DESIGNED, layout
    if layout.sequential:
        yield "fixed stopping", replace(layout, sequential=False, futility=False)
    if layout.arms > 2:
        yield "two arms", replace(layout, arms=2)
    if len(layout.aims) > 1:
        yield "no guards", replace(layout, aims=(main,))
    if layout.form == "across":
        yield "only these tasks", replace(layout, form="within")
    if layout.form == "within" or layout.tasks < trials // layout.arms:
        yield "tasks like these, once each", replace(layout, form="across", tasks=trials // layout.arms)
    if not main.ratio:
        metered = all(any(phase.seats for phase in arm.phases) for arm in experiment.arms)
        cost = "cost_usd" if metered else "seconds"
        yield (
            f"decide on {cost} alone",
            replace(layout, aims=(DecidingMetric(cost, is_ratio(cost, experiment.metrics), 0.1),)),
        )


def _fit_to_budget(layout: DesignShape, trials: int) -> DesignShape | None:
    """As many of the tasks as fit, and then as many repeats."""
    blocks = trials // layout.arms
    tasks = min(layout.tasks, blocks // (2 if layout.form == "within" else 1))
    return replace(layout, tasks=tasks, repeats=blocks // tasks) if tasks else None


def describe_power_assumptions(layout: DesignShape, beliefs: Sequence[Prior], earlier: PilotData) -> Iterator[str]:
    for aim, belief in zip(layout.aims, beliefs, strict=True):
        learnt = f"Learnt from {format_count(belief.trial_count, 'trial')} of {earlier.source}, with a guess mixed in."
        basis = learnt if belief.trial_count else f"This is a guess: measure it with {_HOW_TO_MEASURE}."
        if aim.ratio:
            factor = math.exp(math.sqrt(belief.noise))
            yield f"{aim.metric} typically varies by a factor of {factor:.2f} between repeats. {basis}"
        else:
            kind = (
                "passes or fails" if belief.noise > 0.99 else f"has {belief.noise:.0%} of the variance of pass or fail"
            )
            low, high = f"{min(belief.control_means):.0%}", f"{max(belief.control_means):.0%}"
            level = low if low == high else f"{low} to {high}, by task,"
            yield f"On {aim.metric} a trial {kind}, and the control averages {level} of the best score. {basis}"
    even = (
        "is the same ratio on every task"
        if layout.aims[0].ratio
        else "closes the same share of each task's gap to the top"
    )
    uneven = " An effect that varies more between tasks needs more of them." * (layout.form == "across")
    yield f"A gain {even}.{uneven}"
    if len(layout.aims) > 1:
        yield "No guarded metric truly changes, and the metrics vary independently."
    if layout.arms > 2:
        yield "Chances are for each arm. Expected trials take every arm to have the same effect."
    if runs := count_simulated_runs(layout):
        yield f"Chances come from {runs:,} simulated runs, which adds an error of ±{math.ceil(100 / runs**0.5)} points."
    else:
        yield "At this size, chances and trials come from the normal approximation, which counts no stop for futility."


def describe_cost_assumptions(seconds: bool, usd: bool, jobs: int, earlier: PilotData) -> Iterator[str]:
    if seconds or usd:
        yield (
            f"Time and cost are the means in {earlier.source}, at {format_count(jobs, 'job')}. "
            "An arm that was not there counts as the control. "
            "Set-up, grading, the rehearsal, retries and trials under way at a stop are extra."
        )
    if not seconds:
        yield f"Hours and dollars are unknown. Learn them with {_HOW_TO_MEASURE}."
    elif not usd:
        yield "Dollars are unknown: those trials used no model, or one with no price. Give a model's under [prices]."


def suggest_design_changes(layout: DesignShape, beliefs: Sequence[Prior]) -> Iterator[str]:
    """What would make each verdict possible, and then likely."""
    main, belief, possible = layout.aims[0], beliefs[0], reachable_verdicts(layout)
    margin = format_margin(main.margin, belief.scale)
    for verdict in ("better", "equivalent"):
        if verdict not in possible:
            yield _explain_unreachable_verdict(layout, verdict)
    unit = math.log1p(main.margin) if main.ratio else main.margin
    if unit > belief.max_gain:
        room = format_effect_size(belief.to_reported_effect(belief.max_gain), belief.scale)
        yield f"The control leaves room for a gain of only {room}. Use harder tasks, or decide on cost."
    for gain in (unit, 2 * unit):
        if gain <= belief.max_gain and (size := _describe_needed_size(layout, beliefs, gain, "better")):
            yield f"To find a true gain of {format_effect_size(belief.to_reported_effect(gain), belief.scale)} four times in five takes {size}."
    if size := _describe_needed_size(layout, beliefs, 0.0, "equivalent"):
        wider = smallest_equivalence_margin(layout, beliefs)
        otherwise = f", or decision.margin = {_format_margin_rounded_up(wider)} at this size" if wider else ""
        yield f"To call equal arms equivalent within {margin} four times in five takes {size}{otherwise}."
    for guard, of_guard in zip(layout.aims[1:], beliefs[1:], strict=True):
        if size := _describe_needed_size(
            replace(layout, aims=(guard,), alpha=layout.alpha / len(layout.aims)), [of_guard], 0.0, "held"
        ):
            yield f"For the guard on {guard.metric} to hold four times in five takes {size}."
    if layout.futility:
        yield "design.futility stops most runs of equal arms before they can show equivalence."


def _explain_unreachable_verdict(layout: DesignShape, verdict: str) -> str:
    enough = layout.grow_until(lambda size: verdict in reachable_verdicts(size))
    remedy = f"at least {enough.describe_size()}" if enough else f"over {PLANNED_TRIALS:,} trials"
    if verdict == "equivalent" and len(layout.aims) == 1 and (least := smallest_usable_margin(layout)) < 0.99:
        remedy += f", or decision.margin = {_format_margin_rounded_up(least)}"
    return f'No data could make this design say "{verdict}". That needs {remedy}.'


def _describe_needed_size(layout: DesignShape, beliefs: Sequence[Prior], gain: float, outcome: str) -> str | None:
    """None if the design is large enough as it is."""
    size = layout.grow_until(
        lambda size: estimate_verdict_chances(size, assume_true_effects(size, beliefs, gain))[outcome] >= TARGET_POWER
    )
    return None if size == layout else f"about {size.describe_size()}" if size else f"over {PLANNED_TRIALS:,} trials"


def _format_margin_rounded_up(margin: float) -> str:
    scale = 100 if margin > 0.02 else 10_000
    return f"{(math.floor(margin * scale) + 1) / scale:g}"


def recommend_budget_option(
    found: Sequence[BudgetOption], layout: DesignShape, belief: Prior, trials: int
) -> Iterator[str]:
    budget, metric = format_count(trials, "trial"), layout.aims[0].metric
    neutral = belief.to_reported_effect(0.0)
    able = [(abs(o.detectable_effect - neutral), o) for o in found if o.metric == metric and o.detectable_effect]
    if not able:
        yield f"However they are spent, {budget} would probably miss even the largest gain on {metric}."
        return
    size, best = min(able, key=lambda pair: pair[0])
    # Simulation noise alone is no reason to change the design.
    best = next((option for gain, option in able if option.change == AS_DESIGNED and gain <= 1.04 * size), best)
    least = format_effect_size(best.detectable_effect or neutral, belief.scale)
    yield (
        f"With {budget}, the most sensitive choice is {format_count(best.repeats, 'repeat')} of {format_count(best.tasks, 'task')} "
        f"({best.change}). It would probably find a gain of {least} or more."
    )
    yield "For these tasks, a repeat is worth as much as a task. For tasks like these, a new task is worth more."
