"""Advises on a design: ways to spend a budget of trials, what to change, and what the plan assumes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from fairtrial.analysis.follow_up import TARGET_POWER, verdict_chances
from fairtrial.analysis.phrases import format_effect_size, format_margin
from fairtrial.analysis.task_kinds import TaskKind, classify_tasks, name_remedy
from fairtrial.config.reachability import DecidingMetric, DesignShape, reachable_verdicts, smallest_usable_margin
from fairtrial.core.limits import PLANNED_TRIALS
from fairtrial.core.text import format_count
from fairtrial.model.experiment import Experiment, is_ratio
from fairtrial.planning import forecast
from fairtrial.planning.dollars import PriceGuess
from fairtrial.planning.priors import PilotData, Prior, estimate_prior, true_effects

_AS_DESIGNED = "as designed"
_HOW_TO_MEASURE = "`fairtrial run --pilot`, or name an earlier experiment with --from"
# The right answer for equal arms -> what it shows, with {} for the margin
_IF_EQUAL = {
    "equivalent": "call equal arms equivalent within {}",
    "no-gain": "rule out a gain of {} between equal arms",
    "no-loss": "rule out a loss of {} between equal arms",
}


@dataclass(frozen=True)
class BudgetOption:
    """One way to spend a budget of trials, with the smallest gain and margin that it could show."""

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
    """Return variants of the design that fit in `trials` trials, with what each could show."""
    options = []
    for change, wanted in _list_design_variants(experiment, trials):
        if design := fit_to_budget(wanted, trials):
            priors = [estimate_prior(experiment, deciding.metric, earlier) for deciding in design.metrics]
            gain = forecast.smallest_detectable_gain(design, priors)
            options.append(
                BudgetOption(
                    change=change,
                    metric=design.metrics[0].metric,
                    scope="these-tasks" if design.form == "within" else "similar-tasks",
                    arms=design.arms,
                    tasks=design.tasks,
                    repeats=design.repeats,
                    trials=design.trials,
                    detectable_effect=None if gain is None else priors[0].to_reported_effect(gain),
                    equivalence_margin=forecast.smallest_equivalence_margin(design, priors),
                )
            )
    return options


def _list_design_variants(experiment: Experiment, trials: int) -> Iterator[tuple[str, DesignShape]]:
    design = DesignShape.from_experiment(experiment)
    if design.arms == 1:  # no way to spend them finds a gain
        return
    main = design.metrics[0]
    yield _AS_DESIGNED, design
    if design.sequential:
        yield "fixed stopping", replace(design, sequential=False, futility=False)
    if design.arms > 2 and not design.selection_trials:  # which would not answer which variant to take
        yield "two arms", replace(design, arms=2)
    if len(design.metrics) > 1:
        yield "no guards", replace(design, metrics=(main,))
    if design.form == "across":
        yield "only these tasks", replace(design, form="within")
    once_each = replace(design, form="across", repeats=1)
    most_tasks = once_each.count_stages_within(trials)
    if design.form == "within" or design.tasks < most_tasks:
        yield "tasks like these, once each", once_each.with_stages(most_tasks)
    if not main.ratio and classify_tasks(experiment.tasks) != "triggering":
        metered = all(any(phase.seats for phase in arm.phases) for arm in experiment.arms)
        cost = "cost_usd" if metered else "seconds"
        deciding = DecidingMetric(cost, is_ratio(cost, experiment.metrics), 0.1)
        yield f"decide on {cost} alone", replace(design, metrics=(deciding,))


def fit_to_budget(design: DesignShape, trials: int) -> DesignShape | None:
    """Return the design with as many of its tasks as fit in `trials`, and then as many repeats."""
    one_task = replace(design, tasks=1, repeats=2 if design.form == "within" else 1)
    if not (tasks := min(design.tasks, trials // one_task.trials)):
        return None
    return replace(design, tasks=tasks, repeats=replace(design, tasks=tasks, form="within").count_stages_within(trials))


def describe_power_assumptions(design: DesignShape, priors: Sequence[Prior], earlier: PilotData) -> Iterator[str]:
    """Yield a sentence for each assumption behind the chances in a plan."""
    for deciding, prior in zip(design.metrics, priors, strict=True):
        learnt = f"Learnt from {format_count(prior.trial_count, 'trial')} of {earlier.source}."
        basis = learnt if prior.trial_count else f"This is a guess: measure it with {_HOW_TO_MEASURE}."
        if deciding.ratio:
            factor = math.exp(math.sqrt(prior.noise))
            yield f"{deciding.metric} typically varies by a factor of {factor:.2f} between repeats. {basis}"
        else:
            kind = "passes or fails" if prior.noise > 0.99 else f"has {prior.noise:.0%} of the variance of pass or fail"
            low, high = f"{min(prior.control_means):.0%}", f"{max(prior.control_means):.0%}"
            level = low if low == high else f"{low} to {high}, by task,"
            yield f"On {deciding.metric} a trial {kind}, and the control averages {level} of the best score. {basis}"
    uneven = " An effect that varies more between tasks needs more of them." if design.form == "across" else ""
    if design.metrics[0].ratio:
        yield f"A gain is the same ratio on every task.{uneven}"
    elif design.sections:
        yield f"The control has the whole file. Without a section that helps, each task loses the same share.{uneven}"
    else:
        yield f"An effect moves each task by the same share of its distance from the top, or the bottom.{uneven}"
    if len(design.metrics) > 1:
        yield "No guarded metric truly changes, and the metrics vary independently."
    if design.sections:
        yield "One section has the effect, whichever others are there, and the rest have none."
    elif design.selection_trials:
        yield "One variant has the gain, and the others equal the control. A loss is that of every variant."
    elif design.arms > 2:
        yield "Chances are for each arm. Expected trials take every arm to have the same effect."
    if runs := forecast.count_simulated_runs(design):
        yield f"Chances come from {runs:,} simulated runs, which adds an error of ±{math.ceil(100 / runs**0.5)} points."
    else:
        yield "At this size, chances and trials come from the normal approximation, which counts no stop for futility."


def describe_lucky_pilot(design: DesignShape, priors: Sequence[Prior]) -> Iterator[str]:
    """Yield how the chances would fall if a control that never varied in earlier trials did so only by luck."""
    prior = priors[0]
    if design.sections or not prior.never_varies:
        return
    one_in, verdict = prior.trial_count + 2, design.verdict_if_equal  # by Laplace's rule of succession
    cautious = [each.with_surprises(1 / one_in) if each.never_varies else each for each in priors]
    as_seen, if_lucky = (forecast.chance_of_verdict(design, each, 0.0, verdict) for each in (priors, cautious))
    yield (
        f"The control's score on a task never varied, and the chances take that as exact. If one trial in {one_in:,} "
        f'went the other way, equal arms would get "{verdict}" {if_lucky:.0%} of the time, against {as_seen:.0%}.'
    )


def describe_check_assumptions(experiment: Experiment, prior: Prior) -> Iterator[str]:
    """Yield a caveat on the guess of pass or fail, if the deciding score is a share of several checks."""
    metric = experiment.decision.metric
    if prior.trial_count or experiment.decision.pass_fail or prior.noise < 1:
        return
    if any(sum(metric in c.layers for c in task.checks) > 1 for task in experiment.tasks):
        yield "A share of several checks varies less than a pass or a fail, so the design may find smaller gains."


def describe_cost_assumptions(
    seconds: bool, usd: bool, guess: PriceGuess | None, jobs: int, earlier: PilotData
) -> Iterator[str]:
    """Yield sentences on where a plan's hours and dollars come from, or why they are unknown."""
    if seconds or usd:
        yield (
            f"Time and cost are the means in {earlier.source}, at {format_count(jobs, 'job')}. "
            "An arm that was not there counts as the control. "
            "Set-up, grading, any judge, the rehearsal, retries and trials under way at a stop are extra."
        )
    if guess and not usd:
        yield f"{guess.assumption} A judge is extra. Measure time and cost with {_HOW_TO_MEASURE}."
    elif not seconds:
        yield f"Hours and dollars are unknown. Learn them with {_HOW_TO_MEASURE}."
    elif not usd:
        yield "Dollars are unknown: those trials used no model, or one with no price. Give a model's under [prices]."


def suggest_design_changes(design: DesignShape, priors: Sequence[Prior], kind: TaskKind) -> Iterator[str]:
    """Yield the changes to a design that would make each verdict possible, and then likely."""
    main, prior, possible = design.metrics[0], priors[0], reachable_verdicts(design)
    margin = format_margin(main.margin, prior.scale)
    wanted = dict.fromkeys([design.hoped_verdict] + ([] if design.sections else [design.verdict_if_equal]))
    for verdict in wanted:
        if verdict not in possible:
            yield _explain_unreachable_verdict(design, verdict)
    if design.asks != "no-loss":
        yield from _suggest_sizes_for_gains(design, priors, kind)
    if design.sections:
        idle = true_effects(design, priors, 0.0)
        size = design.grow_until(lambda size: verdict_chances(size, idle)["equivalent"] >= TARGET_POWER)
        if size != design:
            yield f"To show that an idle section is worth under {margin} four times in five takes {_about(size)}."
    elif needed := _describe_needed_size(design, priors, 0.0, design.verdict_if_equal):
        wider = forecast.smallest_equivalence_margin(design, priors)
        otherwise = f", or decision.margin = {format_margin_rounded_up(wider)} at this size" if wider else ""
        yield f"To {_IF_EQUAL[design.verdict_if_equal].format(margin)} four times in five takes {needed}{otherwise}."
    for guard, guard_prior in zip(design.metrics[1:], priors[1:], strict=True):
        guard_alone = replace(design, metrics=(guard,), alpha=design.alpha / len(design.metrics))
        if (size := _size_for_guard(guard_alone, guard_prior)) != guard_alone:
            yield f"For the guard on {guard.metric} to hold four times in five takes {_about(size)}."
    if design.futility:
        yield "design.futility stops most runs of equal arms before they can show equivalence."


def _suggest_sizes_for_gains(design: DesignShape, priors: Sequence[Prior], kind: TaskKind) -> Iterator[str]:
    prior, unit = priors[0], design.margin_as_gain
    largest = prior.largest_effect(design)
    if unit > largest and design.sections:
        yield f"The whole file scores too low for a section to be worth much. Use {name_remedy(kind, 'floor')}."
    elif unit > largest:
        most = format_effect_size(prior.to_reported_effect(largest), prior.scale)
        room = f"room for a gain of only {most}" if largest else "no room for a gain"
        otherwise = "" if kind == "triggering" else ", or decide on cost"
        yield f"The control leaves {room}. Use {name_remedy(kind, 'ceiling')}{otherwise}."
    for gain in (unit, 2 * unit):
        if gain <= largest and (size := _describe_needed_size(design, priors, gain, design.hoped_verdict)):
            effect = format_effect_size(prior.to_reported_effect(gain), prior.scale)
            aim = "find a true gain of"
            if design.sections or design.selection_trials:
                aim = "find a section worth" if design.sections else "choose and confirm a variant that gains"
            yield f"To {aim} {effect} four times in five takes {size}."


def _size_for_guard(design: DesignShape, prior: Prior) -> DesignShape | None:
    unchanged = true_effects(design, [prior], 0.0)
    return design.grow_until(lambda size: verdict_chances(size, unchanged)["held"] >= TARGET_POWER)


def _explain_unreachable_verdict(design: DesignShape, verdict: str) -> str:
    enough = design.grow_until(lambda size: verdict in reachable_verdicts(size))
    remedy = f"at least {enough.describe_size()}" if enough else f"over {PLANNED_TRIALS:,} trials"
    if verdict == "equivalent" and len(design.metrics) == 1 and (least := smallest_usable_margin(design)) < 0.99:
        remedy += f", or decision.margin = {format_margin_rounded_up(least)}"
    return f'No data could make this design say "{verdict}". That needs {remedy}.'


def _describe_needed_size(design: DesignShape, priors: Sequence[Prior], gain: float, outcome: str) -> str | None:
    """Return the size that makes `outcome` likely, in words, or None if the design is large enough as it is."""
    if forecast.chance_of_verdict(design, priors, gain, outcome) >= TARGET_POWER:
        return None
    size = forecast.find_needed_size(design, priors, gain, outcome)
    return None if size and size.trials <= design.trials and size.stages <= design.stages else _about(size)


def _about(size: DesignShape | None) -> str:
    return f"about {size.describe_size()}" if size else f"over {PLANNED_TRIALS:,} trials"


def format_margin_rounded_up(margin: float) -> str:
    """Return a margin as the user would write it, a little wider than it is."""
    scale = 100 if margin > 0.02 else 10_000
    return f"{(math.floor(margin * scale) + 1) / scale:g}"


def recommend_budget(options: Sequence[BudgetOption], design: DesignShape, prior: Prior, trials: int) -> Iterator[str]:
    """Yield sentences that name the budget option which finds the smallest gain."""
    if design.asks == "no-loss":  # it finds no gain
        return
    budget, metric = format_count(trials, "trial"), design.metrics[0].metric
    neutral = prior.to_reported_effect(0.0)
    sensitive = [(abs(o.detectable_effect - neutral), o) for o in options if o.metric == metric and o.detectable_effect]
    if not sensitive:
        yield f"However they are spent, {budget} would probably miss even the largest gain on {metric}."
        return
    size, best = min(sensitive, key=lambda pair: pair[0])
    # Simulation noise alone is no reason to change the design.
    best = next((option for gain, option in sensitive if option.change == _AS_DESIGNED and gain <= 1.04 * size), best)
    least = format_effect_size(best.detectable_effect or neutral, prior.scale)
    yield (
        f"With {budget}, the most sensitive choice is {format_count(best.repeats, 'repeat')} of "
        f"{format_count(best.tasks, 'task')} ({best.change}). It would probably find a gain of {least} or more."
    )
    yield "For these tasks, a repeat is worth as much as a task. For tasks like these, a new task is worth more."
