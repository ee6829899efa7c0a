"""Puts estimates, margins and the side that an interval lies on into words, for the result and its reports."""

import math
from collections.abc import Sequence
from typing import Literal

from fairtrial.analysis.result import Comparison, Finding, Result, Rule, Scale
from fairtrial.analysis.scaling import SATURATION_TOLERANCE
from fairtrial.core.metrics import PRIMARY, label_metric
from fairtrial.core.text import format_count

# A result is shared and replayed elsewhere, so the command names no path of this machine.
HOW_TO_START = " To start one, run this in the experiment's folder: fairtrial init follow-up --from ./"


def format_effect(value: float, scale: Scale) -> str:
    """Format a signed difference, or a ratio, without its unit."""
    if scale.range is None:
        return f"{value:.3g}"
    return f"{value * 100:+.1f}" if scale.range == (0, 1) else f"{value:+.3g}"


def format_effect_with_unit(value: float, scale: Scale) -> str:
    """Format a signed difference, as in "+3.1 points", or a ratio, as in "×0.85"."""
    if scale.range is None:
        return f"×{format_effect(value, scale)}"
    return format_effect(value, scale) + (" points" if scale.range == (0, 1) else "")


def format_ratio_as_change(ratio: float) -> str:
    """Format a ratio as "15% less", "12% more", "about as much" or, from 2 up, "2.5 times as much"."""
    if _is_multiple(ratio):
        return f"{_format_multiple(ratio)} times as much"
    percent = round(abs(ratio - 1) * 100)
    if percent == 0:
        return "about as much"
    if ratio > 1:
        return f"{percent}% more"
    return f"{percent}% less" if percent < 100 else "over 99% less"


def format_ratio_with_interval(ratio: float, interval: tuple[float, float] | None, noun: str = "") -> str:
    """Format a ratio as "15% less time (37% less to 15% more)" or "2.5 times as much (1.5 to 4.2)"."""
    change = f"{format_ratio_as_change(ratio)} {noun}".rstrip()
    if interval is None:
        return change
    low, high = map(_format_multiple if _is_multiple(ratio) else format_ratio_as_change, interval)
    return f"{change} ({low} to {high})"


def _is_multiple(ratio: float) -> bool:
    return ratio >= 1.995  # from there, a percentage would round to 100


def _format_multiple(ratio: float) -> str:
    return f"{float(f'{ratio:.2g}'):,.10g}"


def format_effect_size(value: float, scale: Scale) -> str:
    """Format the size of a difference, or of a ratio's distance from 1, with its unit."""
    if scale.range is None:
        return f"{abs(value - 1) * 100:.3g}%" if value < 10 else f"{value:.3g} times"
    return f"{round(abs(value) * 100, 1):g} points" if scale.range == (0, 1) else f"{abs(value):.3g}"


def format_margin(margin: float, scale: Scale) -> str:
    """Format a margin as an effect of that size, in the metric's own units."""
    return format_effect_size(margin * (scale.range[1] - scale.range[0]) if scale.range else 1 + margin, scale)


def format_share_range(interval: tuple[float, float]) -> str:
    """Format the interval of a share as "10% to 45%", rounded outwards so that it never looks narrower than it is."""
    low, high = (round(100 * end, 6) for end in interval)
    return f"{math.floor(low)}% to {math.ceil(high)}%"


def label_score(metric: str, model_judged: Sequence[str]) -> str:
    """Return a metric's name for display, marked if a model judged it, or some of the checks that count in it."""
    return f"{metric} (model-judged)" if metric in model_judged else label_metric(metric)


def name_arm(arm: str) -> str:
    """Return an arm's name for use in a sentence, in quotes if it would read as part of that sentence."""
    return f"“{arm}”" if arm.lower() in ("with", "without") else arm


def name_metric_of(arm: str, metric: str) -> str:
    """Return the words for an arm's metric, as in "new's mean primary"."""
    return f"{arm}'s {metric}" if name_arm(arm) == arm else f"the {metric} of {name_arm(arm)}"


def has_one_arm(result: Result) -> bool:
    """Return whether an experiment only measures one set-up, and compares nothing."""
    return len(result.arms) == 1 and result.selection is None and not result.sections


def describe_scope(result: Result) -> str:
    """Return the words for where a verdict holds, such as "on these 4 tasks"."""
    tasks = result._compared_task_count
    if result.decision.scope == "these-tasks":
        return "on this task" if tasks == 1 else f"on these {tasks} tasks"
    return "on tasks like this one" if tasks == 1 else f"on tasks like these {tasks}"


def choose_bounded_metric(rule: Rule) -> str | None:
    """Return the metric whose ceiling or floor matters. For a decision on a cost, that is a guard, or else primary."""
    names = (name for name in (rule.metric, *rule.guards, PRIMARY) if name in rule.scales)
    return next((name for name in names if rule.scales[name].range), None)


def get_ceiling_or_floor_finding(result: Result) -> Finding | None:
    """Return the finding that every arm is at the ceiling or at the floor, if there is one."""
    return next((finding for finding in result.findings if finding.code in ("ceiling", "floor")), None)


def detect_ceiling_or_floor(result: Result, comparison: Comparison) -> str | None:
    """Return "ceiling" or "floor" if both arms of a finished comparison are there, and were not told apart there."""
    metric = choose_bounded_metric(result.decision)
    if metric is None or comparison.verdict == "incomplete":
        return None
    if metric == comparison.metric and (comparison.verdict in ("better", "worse") or hides_harm(result, comparison)):
        return None
    if finding := get_ceiling_or_floor_finding(result):
        return finding.code
    scale = result.decision.scales[metric]
    assert scale.range
    low, high = scale.range
    ends = {"floor": low, "ceiling": high} if scale.better == "higher" else {"floor": high, "ceiling": low}
    means = [arm.means.get(metric) for arm in result.arms if arm.name in (comparison.arm, comparison.control)]
    for name, end in ends.items():
        if means and all(mean is not None and abs(mean - end) <= SATURATION_TOLERANCE * (high - low) for mean in means):
            return name
    return None


def sort_interval_ends(interval: tuple[float, float], scale: Scale) -> tuple[float, float]:
    """Return the end of an interval that is worst for the arm, and then the end that is best."""
    return (interval[1], interval[0]) if scale.better == "lower" else interval


def find_interval_side(result: Result, comparison: Comparison) -> Literal["better", "worse"] | None:
    """Return the side of no effect on which a comparison's whole interval lies, if it lies on one."""
    if comparison.interval is None:
        return None
    scale = result.decision.scales[comparison.metric]
    (low, high), no_effect = comparison.interval, float(scale.range is None)
    if low <= no_effect <= high:
        return None
    return "better" if (low > no_effect) == (scale.better == "higher") else "worse"


def measure_gain(result: Result, comparison: Comparison) -> float:
    """Return a number by which to rank arms: the higher, the better the estimate. With none, it is the lowest."""
    if comparison.estimate is None:
        return -math.inf
    return comparison.estimate if result.decision.scales[comparison.metric].better == "higher" else -comparison.estimate


def hides_harm(result: Result, comparison: Comparison) -> bool:
    """Return whether the verdict is "no-gain" while the interval shows harm, for which that question has no verdict."""
    return comparison.verdict == "no-gain" and find_interval_side(result, comparison) == "worse"


def has_small_p(comparison: Comparison) -> bool:
    """Return whether a comparison's p is at most the alpha of its look."""
    return (comparison.p or 0) <= 1 - (comparison.confidence or 0)


def lacks_small_p(result: Result, comparison: Comparison) -> bool:
    """Return whether a comparison's p is too large for a rule that needs a small one, as a one-sided rule does not."""
    # With `pass_fail`, whether p was needed depends on the counts, and the verdict is what tells.
    was_decided = comparison.verdict in ("better", "worse") and "broken" not in comparison.guards.values()
    return result.decision.asks == "difference" and not was_decided and not has_small_p(comparison)


def format_effect_span(interval: tuple[float, float], scale: Scale) -> str:
    """Format an interval that lies on one side of no effect as "between 3 and 20 points"."""
    ends = interval if interval[0] > float(scale.range is None) else interval[::-1]
    nearest, farthest = (format_effect_size(end, scale) for end in ends)
    return f"between {nearest.removesuffix(' points')} and {farthest}"


def describe_trade_off(result: Result, comparison: Comparison) -> str:
    """Return what an arm costs and the most that it loses, if that is what a one-sided question was about, or ""."""
    rule, score = result.decision, choose_bounded_metric(result.decision)
    is_about_saving = rule.asks == "no-loss" or (rule.asks == "gain" and rule.metric == "cost_usd")
    if not is_about_saving or comparison.verdict == "incomplete":
        return ""
    if detect_ceiling_or_floor(result, comparison) == "floor":  # there, nothing could have been lost
        return ""
    by_metric = {each.metric: each for each in (*result.secondary, comparison) if each.arm == comparison.arm}
    margins = {rule.metric: rule.margin, **rule.guards}
    if score not in margins or score not in by_metric or not (interval := by_metric[score].interval):
        return ""
    loses = _describe_largest_loss(interval, rule.scales[score], margins[score])
    if score != PRIMARY or score in result.model_judged or len(margins) > 1:
        loses += f" on {label_score(score, result.model_judged)}"
    subject = f"Against {name_arm(comparison.control)}, {name_arm(comparison.arm)}"
    if (cost := by_metric.get("cost_usd")) and cost.estimate is not None:
        return f"{subject} costs {format_ratio_as_change(cost.estimate)}, and {loses}."
    means = [arm.means.get("cost_usd") for arm in result.arms if arm.name in (comparison.arm, comparison.control)]
    if None not in means and 0 in means:
        return f"{subject} {loses}. There is no ratio of costs, since {'one' if any(means) else 'each'} cost nothing."
    return f"{subject} {loses}. How their costs compare is unknown."


def _describe_largest_loss(interval: tuple[float, float], scale: Scale, margin: float) -> str:
    """Return words such as "loses at most 16 points", from the bad end of a score's interval, rounded up."""
    worst, best = (-end if scale.better == "higher" else end for end in sort_interval_ends(interval, scale))
    if worst <= 0:
        return "loses nothing"
    least = f"at least {format_effect_size(best, scale)} and " if best > 0 else ""
    whole_points = math.ceil(round(100 * worst, 6))
    # Rounding up must not carry a loss that is inside the margin beyond it.
    if scale.range == (0, 1) and not worst < margin < whole_points / 100:
        return f"loses {least}at most {format_count(whole_points, 'point')}"
    return f"loses {least}at most {format_effect_size(worst, scale)}"
