"""Sizes each question that could be asked of the same arms, and names the cheapest that a budget can answer.

The margin matters more than the question. On six tasks with no pilot, "no-loss" with `pass_fail` takes 1,536 trials at
a margin of 5 points, 396 at 10 points and 108 at 20 points. Deciding on cost with a guard of 5 points takes 2,232
trials, nearly all of them for the guard.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from fairtrial.analysis.phrases import format_effect_size, format_margin
from fairtrial.config.reachability import DesignShape
from fairtrial.core.text import format_count
from fairtrial.planning import forecast
from fairtrial.planning.advice import fit_to_budget, format_margin_rounded_up
from fairtrial.planning.priors import Prior
from fairtrial.stats.decision import Question

# (question, verdict) -> what that answer shows, with {} for the margin
_QUESTIONS: dict[tuple[Question, str], str] = {
    ("difference", "better"): "a gain of {} in a two-sided test",
    ("difference", "equivalent"): "equivalence within {}",
    ("gain", "better"): "a gain of {}",
    ("no-loss", "no-loss"): "no loss of {} or more",
}


@dataclass(frozen=True)
class QuestionSize:
    """The size at which one question gets its answer four times in five. None is that no size would do."""

    asks: Question
    pass_fail: bool
    verdict: str
    tasks: int | None = None
    repeats: int | None = None
    selection_repeats: int | None = None
    trials: int | None = None
    usd: float | None = None

    def describe(self, margin: str) -> str:
        """Return what the answer shows, such as "a gain of 10 points"."""
        return _QUESTIONS[self.asks, self.verdict].format(margin)


def size_questions(
    design: DesignShape, priors: Sequence[Prior], price: Callable[[DesignShape], float | None]
) -> list[QuestionSize]:
    """Return the size of each question at the design's margin. `price` gives the dollars of a size."""
    if design.arms == 1 or design.sections:
        return []
    sizes = []
    for variant in _list_variants(design, priors):
        for verdict in (verdict for asks, verdict in _QUESTIONS if asks == variant.asks):
            gain = design.margin_as_gain if verdict == "better" else 0.0
            found = QuestionSize(variant.asks, variant.pass_fail, verdict)
            if gain <= priors[0].max_gain and (size := forecast.find_needed_size(variant, priors, gain, verdict)):
                found = replace(found, tasks=size.tasks, repeats=size.repeats, trials=size.trials, usd=price(size))
                found = replace(found, selection_repeats=size.selection_repeats or None)
            sizes.append(found)
    return sizes


def _list_variants(design: DesignShape, priors: Sequence[Prior]) -> list[DesignShape]:
    """Return the design as it is, and then with each other question."""
    scores = [prior for prior in priors if prior.control_means]
    # Where trials earn partial credit, pass_fail would measure something else. At the ceiling they have earned none.
    can_pass_or_fail = bool(scores) and all(prior.noise == 1 for prior in scores)
    variants = [design, replace(design, asks="difference")]
    if design.alpha < 0.5:
        one_sided = replace(design, futility=False, pass_fail=design.pass_fail or can_pass_or_fail)
        variants += [replace(one_sided, asks="gain"), replace(one_sided, asks="no-loss")]
    return list(dict.fromkeys(variants))


def describe_pass_fail_assumption(sizes: Sequence[QuestionSize], design: DesignShape) -> Iterator[str]:
    """Yield what `pass_fail` means, if a question is sized with it and the design lacks it."""
    if not design.pass_fail and any(size.pass_fail for size in sizes):
        yield "With pass_fail, a trial passes only if its whole layer does. Leave it out if partial credit matters."


def recommend_question(
    sizes: Sequence[QuestionSize], design: DesignShape, priors: Sequence[Prior], trials: int | None
) -> Iterator[str]:
    """Yield the cheapest question, and how to ask it. If `trials` can answer none, yield what they can show."""
    margin = format_margin(design.metrics[0].margin, priors[0].scale)
    within_reach = [size for size in sizes if size.trials and (trials is None or size.trials <= trials)]
    if within_reach:
        cheapest, *others = sorted(within_reach, key=lambda size: size.trials or 0)
        within = "" if trials is None else f" within {format_count(trials, 'trial')}"
        keys = _list_changed_keys(design, cheapest.asks, cheapest.pass_fail)
        size = replace(design, tasks=cheapest.tasks or 0, repeats=cheapest.repeats or 0)
        size = replace(size, selection_repeats=cheapest.selection_repeats or 0)
        aim = cheapest.describe(margin)
        is_this_design = not keys and size.describe_size() == design.describe_size()
        takes = "This design is already set for that" if is_this_design else f"It takes {keys}{size.describe_size()}"
        yield f"The cheapest thing to show{within} is {aim}. {takes}."
        aims = [other for other in dict.fromkeys(each.describe(margin) for each in others) if other != aim]
        if aims and trials is not None:
            yield f"The budget is also enough to show {', or '.join(aims)}."
    elif sizes and trials is not None:
        yield f"No question at a margin of {margin} is likely to be answered in {format_count(trials, 'trial')}."
    if sizes and trials is not None:
        yield from _describe_wider_questions(design, priors, trials)


def _describe_wider_questions(design: DesignShape, priors: Sequence[Prior], trials: int) -> Iterator[str]:
    """Yield the least gain that `trials` could find, and the least loss that they could rule out."""
    scale = priors[0].scale
    for variant in {variant.asks: variant for variant in _list_variants(design, priors)}.values():
        if not (size := fit_to_budget(variant, trials)) or size.tasks < min(design.tasks, 2):
            continue
        keys = _list_changed_keys(design, size.asks, size.pass_fail)
        shape = f"{format_count(size.repeats, 'repeat')} of {format_count(size.tasks, 'task')}"
        if size.asks == "gain" and (gain := forecast.smallest_detectable_gain(size, priors)):
            effect = format_effect_size(priors[0].to_reported_effect(gain), scale)
            yield f"The budget can show a gain of {effect}, with {keys}{shape}."
        elif size.asks == "no-loss" and (least := forecast.smallest_equivalence_margin(size, priors)):
            margin = format_margin_rounded_up(least)
            loss = format_margin(float(margin), scale)
            yield f"The budget can show no loss of {loss} or more, with decision.margin = {margin}, {keys}{shape}."


def _list_changed_keys(design: DesignShape, asks: Question, pass_fail: bool) -> str:
    """Return the settings that would ask another question, each followed by a comma."""
    keys = f'decision.asks = "{asks}", ' if asks != design.asks else ""
    if pass_fail and not design.pass_fail:
        keys += "decision.pass_fail = true, "
    if design.futility and asks != "difference":
        keys += "no design.futility, "
    return keys
