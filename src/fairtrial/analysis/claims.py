"""Writes the sentences on what a result shows."""

import math
from collections.abc import Iterator

from fairtrial.analysis.correctness import shows_loss_on_tests
from fairtrial.analysis.phrases import (
    describe_scope,
    describe_trade_off,
    format_effect_size,
    format_effect_span,
    format_margin,
    format_ratio_with_interval,
    format_share_range,
    has_one_arm,
    label_score,
    lacks_small_p,
    name_arm,
    name_metric_of,
)
from fairtrial.analysis.result import Comparison, Result
from fairtrial.core.metrics import PRIMARY


def list_supported_claims(result: Result) -> Iterator[str]:
    """Yield a sentence for each thing that the result shows."""
    for comparison in result.comparisons:
        if comparison.verdict != "incomplete":
            if trade_off := describe_trade_off(result, comparison):
                yield trade_off
            yield from _describe_effect(result, comparison)
            yield from _describe_guards(result, comparison)
            if shows_loss_on_tests(result, comparison) and comparison.guards.get(PRIMARY) != "broken":
                yield f"{name_arm(comparison.arm)} does worse on the hidden tests ({PRIMARY})."
            yield from _describe_cost_ratio(result, comparison)
    if has_one_arm(result):
        yield from _describe_only_arm(result)
    yield from _describe_sections(result)
    for effect in result.effects:
        if effect.conclusion == "differs":
            yield f"That {effect.factor} matters, averaged over the other factors."


def _describe_sections(result: Result) -> Iterator[str]:
    """Yield the effect of each section of an ablation that was found, and the most that any other could have."""
    rule, where = result.decision, describe_scope(result)
    scale = rule.scales[rule.metric]
    what = f"mean {label_score(rule.metric, result.model_judged)}" if scale.range else f"typical {rule.metric}"
    for section in result.sections:
        if section.verdict in ("helps", "hurts") and section.interval:
            moves = "raises" if section.interval[0] > float(scale.range is None) else "lowers"
            span = format_effect_span(section.interval, scale)
            yield f"The section “{section.name}” {moves} the {what} by {span} {where}."
    rest = [section.interval for section in result.sections if section.verdict == "not-found"]
    if rest and result.complete and len(intervals := [each for each in rest if each]) == len(rest):
        lows, highs = zip(*intervals, strict=True)
        width = scale.range[1] - scale.range[0] if scale.range else math.inf
        if max(-min(lows), max(highs)) < width:
            which = "No section" if len(rest) == len(result.sections) else "No other section"
            up, down = format_effect_size(max(highs), scale), format_effect_size(min(lows), scale)
            yield f"{which} raises the {what} by more than {up}, or lowers it by more than {down}, {where}."


def _describe_only_arm(result: Result) -> Iterator[str]:
    (arm,) = result.arms
    for rates in result.triggers:
        for interval, does, should in (
            (rates.miss_interval, "fails to load", "should"),
            (rates.false_trigger_interval, "loads", "should not"),
        ):
            if interval:
                span = format_share_range(interval)
                yield f"The agent {does} {rates.skill} on {span} of prompts like those that {should} load it."
    for metric, (low, high) in arm.intervals.items():
        is_share = result.decision.scales[metric].range == (0, 1)
        span = format_share_range((low, high)) if is_share else f"{low:.3g} to {high:.3g}"
        yield f"The mean {label_score(metric, result.model_judged)} is {span} {describe_scope(result)}."


def _describe_effect(result: Result, comparison: Comparison) -> Iterator[str]:
    if comparison.interval is None:
        return
    arm, control, metric = name_arm(comparison.arm), name_arm(comparison.control), comparison.metric
    scale, where = result.decision.scales[metric], describe_scope(result)
    (low, high), no_effect = comparison.interval, float(scale.range is None)
    label = label_score(metric, result.model_judged)
    what = f"typical {metric}" if scale.range is None else f"mean {label}"
    subject = name_metric_of(comparison.arm, what)
    other = f"{control}'s" if control == comparison.control else f"that of {control}"
    if low > no_effect or high < no_effect:
        direction = "higher" if low > no_effect else "lower"
        hedge = "The interval alone suggests this: " if lacks_small_p(result, comparison) else ""
        nearest, farthest = (low, high) if low > no_effect else (high, low)
        span = f"{format_effect_size(nearest, scale)} to {format_effect_size(farthest, scale)}"
        sentence = f"{hedge}{subject} is {direction} than {other} {where}, by {span}."
        yield sentence if arm == comparison.arm else sentence[0].upper() + sentence[1:]
        return
    width = scale.range[1] - scale.range[0] if scale.range else float("inf")
    ruled_out = [
        f"more than {format_effect_size(end, scale)} {direction}"
        for end, direction in ((high, "higher"), (low, "lower"))
        if abs(end) < width
    ]
    if ruled_out:
        yield f"It rules out that {subject} is {' or '.join(ruled_out)} than {other} {where}."
    else:
        yield (
            f"A difference of any size in {label} between {arm} and {control} remains possible: "
            "there are too few trials or tasks."
        )


def _describe_guards(result: Result, comparison: Comparison) -> Iterator[str]:
    for metric, status in comparison.guards.items():
        loss = format_margin(result.decision.guards[metric], result.decision.scales[metric])
        label = label_score(metric, result.model_judged)
        if status == "held":
            yield f"{name_arm(comparison.arm)} loses less than {loss} on {label}."
        elif status == "broken":
            yield f"{name_arm(comparison.arm)} is worse on {label}, which was guarded."


def _describe_cost_ratio(result: Result, comparison: Comparison) -> Iterator[str]:
    ratios = {other.metric: other for other in result.secondary if other.arm == comparison.arm}
    for metric, verb, noun in (("cost_usd", "costs", ""), ("seconds", "takes", "time")):
        if comparison.metric == metric:
            return
        if (ratio := ratios.get(metric)) and ratio.estimate is not None:
            change = format_ratio_with_interval(ratio.estimate, ratio.interval, noun)
            yield f"Against {name_arm(ratio.control)}, a typical trial of {name_arm(ratio.arm)} {verb} {change}."
            return
