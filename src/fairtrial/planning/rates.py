"""Forecasts how wide the intervals of a design's rates will be, and how many trials a check's reading needs."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from fairtrial.analysis.triggers import group_skill_checks
from fairtrial.config.reachability import DecidingMetric, DesignShape, can_reach_significance, reachable_verdicts
from fairtrial.core.text import format_count
from fairtrial.model.experiment import Experiment
from fairtrial.stats.rates import rate_interval

_PASS_OR_FAIL = DecidingMetric("check", ratio=False, margin=0.0)


@dataclass(frozen=True)
class RatePrecision:
    """The intervals that one of a result's rates would get, if half of its observations were 1, and if none were."""

    rate: str
    observations: int
    unit: str  # what counts as an observation: a trial, a task or a prompt
    if_half: tuple[float, float]
    if_none: tuple[float, float]


def list_rate_precisions(experiment: Experiment, design: DesignShape) -> Iterator[RatePrecision]:
    """Yield the precision of each trigger rate and, with one arm, of its mean score."""
    for (skill, should_load), checks in group_skill_checks(experiment).items():
        rate = f"{'miss' if should_load else 'false-trigger'} rate of {skill}"
        yield _compute_precision(rate, len(checks), "prompt", design.alpha)
    if design.arms == 1 and not design.metrics[0].ratio:
        unit = "trial" if design.form == "within" else "task"
        yield _compute_precision(f"mean {design.metrics[0].metric}", design.observations, unit, design.alpha)


def _compute_precision(rate: str, size: int, unit: str, alpha: float) -> RatePrecision:
    half = [0.0, 1.0] * (size // 2) + [0.5] * (size % 2)
    if_half, if_none = (rate_interval([values], "within", alpha) for values in (half, [0.0] * size))
    return RatePrecision(rate, size, unit, if_half, if_none)


def advise_on_rates(experiment: Experiment, design: DesignShape, trials: int | None) -> Iterator[str]:
    """Yield what would narrow the rates' intervals and, for one arm, how to spend a budget of `trials`."""
    groups = group_skill_checks(experiment)
    if any(task.tests_only_triggering for task in experiment.tasks):
        yield "A trigger rate's interval counts each prompt once. To narrow it, add prompts rather than repeats."
        for skill in dict.fromkeys(skill for skill, _ in groups):
            if (skill, False) not in groups:
                yield f"For a false-trigger rate, add prompts that should not load {skill}, with expect = false."
    if design.arms > 1:
        return
    yield "For a verdict, add a second arm to compare this one with."
    if trials and trials >= design.tasks:
        yield f"{format_count(trials, 'trial')} allow design.repeats = {trials // design.tasks}."
    elif trials is not None:
        yield f"{format_count(trials, 'trial')} cannot run each of the {design.tasks:,} tasks once."


def advise_on_readings(experiment: Experiment, design: DesignShape) -> Iterator[str]:
    """Yield a sentence if some checks have too few trials to be read as helping or hurting, whatever they score."""
    tasks_by_check = Counter(check.name for task in experiment.tasks for check in task.checks if check.layers)
    if design.arms == 1 or design.sections or not tasks_by_check:
        return
    smallest_p = design.alpha / (len(tasks_by_check) * design.compared_arms)  # that Holm's method asks for
    one_check = DesignShape(
        (_PASS_OR_FAIL,), 2, design.tasks, design.repeats, design.form, design.looks[-1].alpha, False
    )

    def is_enough(size: DesignShape) -> bool:
        return can_reach_significance(size, smallest_p) and "better" in reachable_verdicts(size)

    too_few = [tasks for tasks in tasks_by_check.values() if not is_enough(replace(one_check, tasks=tasks))]
    enough = replace(one_check, tasks=min(too_few)).grow_until(is_enough) if too_few else None
    if enough is None:
        return
    if design.form == "within":
        remedy = f"design.repeats = {enough.repeats}"
    else:
        remedy = f"a check that {enough.tasks} tasks share"
    yield (
        f'There are too few trials to count on a reading of "helps" or "hurts" for {len(too_few):,} of the '
        f"{format_count(len(tasks_by_check), 'check')}, even if the arms always differ. That takes {remedy}. "
        "The verdict pools the checks, and needs no reading."
    )
