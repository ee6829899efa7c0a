"""Writes the short form's part on costs: the treatment's against the control's, and the experiment's own."""

from collections.abc import Callable, Iterator, Mapping

from fairtrial.analysis.phrases import format_ratio_as_change, format_ratio_with_interval, name_arm
from fairtrial.analysis.result import Comparison, Result
from fairtrial.core.text import format_count, format_duration, join_names
from fairtrial.report import wording
from fairtrial.report.answer.parts import Part

# metric -> its label, and how a value is written
_COSTS: dict[str, tuple[str, Callable[[float], str]]] = {
    "cost_usd": ("Dollars", wording.format_dollars),
    "seconds": ("Time", format_duration),
}
_FINDINGS_THAT_LOWER_COSTS = ("cost-at-least", "unmetered", "ended-early")
_MAX_NAMED = 4


def build_cost(result: Result, graded: int) -> Part:
    """Return what a trial costs, and what the experiment spent on its `graded` trials."""
    spend = _describe_spend(result, graded)
    if not any(arm.means.get(metric) is not None for arm in result.arms for metric in _COSTS):
        return Part("Cost", f"What a trial costs in dollars and time is unknown. {spend}")
    if result.sections:
        text, lines = f"{_describe_mean_trial(result)} With a section, against without it:", _list_for_sections(result)
    elif len(result.arms) == 1:
        text, lines = _describe_mean_trial(result), []
    elif not result.comparisons:
        text, lines = "The mean trial, over the arms:", [_describe_range_of_means(result, m) for m in _COSTS]
    elif len(result.comparisons) == 1:
        arm, control = (name_arm(name) for name in (result.comparisons[0].arm, result.decision.control))
        text, lines = f"A typical trial of {arm}, against one of {control}:", list(_list_for_two_arms(result))
    else:
        text = f"A typical trial of each arm, against one of {name_arm(result.decision.control)}:"
        lines = [_describe_spread(metric, _list_ratios(result, metric), len(result.comparisons)) for metric in _COSTS]
    if codes := [code for code in _FINDINGS_THAT_LOWER_COSTS if any(each.code == code for each in result.findings)]:
        lines.append(f"These may be too low ({join_names(codes)}).")
    return Part("Cost", text, [*lines, spend])


def build_spend(result: Result, graded: int) -> Part:
    """Return only what the experiment spent, since an arm's cost may be the score that decides."""
    return Part("Cost", _describe_spend(result, graded))


def _describe_spend(result: Result, graded: int) -> str:
    spend, trials = result.spend, format_count(graded, "trial")
    if not result.registered:
        totals = [arm.totals.get("cost_usd") for arm in result.arms]
        known = [total for total in totals if total is not None]
        return f"The {trials} cost {wording.format_dollars(sum(known))} in all." if known == totals else ""
    if spend.usd is None and not spend.known_usd:
        text = f"The spend on {trials} is unknown."
    else:
        least = "at least " if spend.usd is None or spend.unpriced_requests else ""
        text = f"Spent {least}{wording.format_dollars(spend.known_usd)} in all, for {trials}."
    return f"{text} {wording.describe_savings(result, with_dollars=False)}" if result.saved.trials else text


def _describe_mean_trial(result: Result) -> str:
    usd, seconds = (result.arms[0].means.get(metric) for metric in _COSTS)
    cost = "an unknown amount" if usd is None else wording.format_dollars(usd)
    time = "an unknown time" if seconds is None else format_duration(seconds)
    return f"The mean trial costs {cost} and takes {time}."


def _describe_range_of_means(result: Result, metric: str) -> str:
    label, format_value = _COSTS[metric]
    means = sorted((mean, arm.name) for arm in result.arms if (mean := arm.means.get(metric)) is not None)
    if len(means) < len(result.arms):
        return f"{label}: unknown{' for some arms' if means else ''}."
    low, high = (f"{format_value(mean)} ({name})" for mean, name in (means[0], means[-1]))
    return f"{label}: from {low} to {high}."


def _find_ratio_comparisons(result: Result, metric: str) -> list[Comparison]:
    found = (*result.comparisons, *result.secondary)
    return [each for each in found if each.metric == metric and each.scale == "ratio"]


def _list_ratios(result: Result, metric: str) -> dict[str, float]:
    return {name_arm(each.arm): each.estimate for each in _find_ratio_comparisons(result, metric) if each.estimate}


def _list_for_two_arms(result: Result) -> Iterator[str]:
    arms = {arm.name: arm for arm in result.arms}
    for metric, (label, format_value) in _COSTS.items():
        means = [arms[name].means.get(metric) for name in (result.comparisons[0].arm, result.decision.control)]
        ours, theirs = ("unknown" if mean is None else format_value(mean) for mean in means)
        figures = [] if means == [None, None] else [f"mean {ours} against {theirs}"]
        for ratio in _find_ratio_comparisons(result, metric):
            if ratio.estimate:
                figures.insert(0, format_ratio_with_interval(ratio.estimate, ratio.interval))
        yield f"{label}: {'; '.join(figures) or 'unknown'}."


def _list_for_sections(result: Result) -> list[str]:
    costs = {f"“{section.name}”": section.cost for section in result.sections if section.cost}
    by_metric = {m: {name: c.estimate for name, c in costs.items() if c.metric == m} for m in _COSTS}
    lines = [_describe_spread(metric, ratios, len(result.sections)) for metric, ratios in by_metric.items() if ratios]
    return lines or ["What each section adds is unknown."]


def _describe_spread(metric: str, ratios: Mapping[str, float], expected: int) -> str:
    """Return a line that gives each of a few ratios, or the lowest and the highest of many."""
    label, _ = _COSTS[metric]
    if not ratios:
        return f"{label}: no ratio is known."
    changes = {name: format_ratio_as_change(ratios[name]) for name in sorted(ratios, key=ratios.__getitem__)}
    if len(changes) <= _MAX_NAMED:
        text = ", ".join(f"{name} {change}" for name, change in changes.items())
    else:
        first, *_, last = changes
        text = f"from {changes[first]} ({first}) to {changes[last]} ({last})"
    return f"{label}: {text}{f'; unknown for {expected - len(ratios)} more' if len(ratios) < expected else ''}."
