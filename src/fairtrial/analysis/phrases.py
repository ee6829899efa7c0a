"""Estimates and margins in words, for every place that states them."""

from collections import Counter

from fairtrial.analysis.result import Comparison, Finding, Result, Rule, Scale
from fairtrial.analysis.scaling import SATURATION_TOLERANCE
from fairtrial.core.metrics import PRIMARY


def format_effect(value: float, scale: Scale) -> str:
    """A difference or a ratio, without its unit."""
    if scale.range is None:
        return f"{value:.3g}"
    return f"{value * 100:+.1f}" if scale.range == (0, 1) else f"{value:+.3g}"


def format_unit(scale: Scale) -> str:
    return " times" if scale.range is None else " points" * (scale.range == (0, 1))


def format_effect_size(value: float, scale: Scale) -> str:
    """The size of a difference, or of a ratio's distance from 1."""
    if scale.range is None:
        return f"{abs(value - 1) * 100:.3g}%" if value < 10 else f"{value:.3g} times"
    return f"{round(abs(value) * 100, 1):g} points" if scale.range == (0, 1) else f"{abs(value):.3g}"


def format_margin(margin: float, scale: Scale) -> str:
    return format_effect_size(margin * (scale.range[1] - scale.range[0]) if scale.range else 1 + margin, scale)


def describe_scope(result: Result) -> str:
    tasks = len({trial.task for trial in result.trials})
    if not result.registered:  # there, a task that only one arm ran is compared with nothing
        ran = Counter(task for task, _ in {(t.task, t.arm) for t in result.trials if t.status == "graded"})
        tasks = sum(arms > 1 for arms in ran.values())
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
    if metric == comparison.metric and comparison.verdict in ("better", "worse"):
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
