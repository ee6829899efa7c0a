"""The verdicts, and their intervals against the margin."""

from collections import Counter
from dataclasses import dataclass, replace

from fairtrial.analysis.phrases import describe_scope, detect_ceiling_or_floor, format_margin
from fairtrial.analysis.result import Comparison, LookResult, Result
from fairtrial.core.text import format_count, join_names
from fairtrial.report import wording
from fairtrial.report.html.axis import ChartAxis, build_effect_axis


@dataclass(frozen=True)
class IntervalAxis:
    """What a set of intervals is drawn against."""

    axis: ChartAxis
    null: float
    margin: tuple[float, float]
    margin_words: str
    left: str
    right: str


def ruler(result: Result, drawn: tuple[Comparison, ...] | tuple[LookResult, ...]) -> IntervalAxis:
    rule = result.decision
    scale = rule.scales[rule.metric]
    if scale.range is None:
        null, margin = 1.0, (1 / (1 + rule.margin), 1 + rule.margin)
    else:
        reach = rule.margin * (scale.range[1] - scale.range[0])
        null, margin = 0.0, (-reach, reach)
    values = [value for each in drawn for value in (each.estimate, *(each.interval or ())) if value is not None]
    left, right = ("worse", "better") if scale.better == "higher" else ("better", "worse")
    axis = build_effect_axis([*values, *margin], scale)
    return IntervalAxis(axis, null, margin, format_margin(rule.margin, scale), left, right)


def headline(result: Result, comparison: Comparison) -> str:
    """Return the page's largest word. A tie at the ceiling or the floor must not pass for a finding."""
    limit = detect_ceiling_or_floor(result, comparison)
    if limit and comparison.verdict in ("equivalent", "inconclusive"):
        return f"At the {limit}"
    return (comparison.verdict or "").capitalize()


def sentence(result: Result, comparison: Comparison) -> str:
    """The verdict's sentence without its first word, if the page sets that apart."""
    said = headline(result, comparison).lower()
    return wording.verdict_sentence(result, comparison).removeprefix(f"Verdict: {said}. ")


def tally(result: Result) -> str:
    verdicts = Counter(comparison.verdict for comparison in result.comparisons)
    counts = join_names([f"{number} {verdict}" for verdict, number in verdicts.most_common()])
    return f"{format_count(verdicts.total(), 'arm')} against {result.decision.control}, {describe_scope(result)}: {counts}."


def look_words(result: Result, comparison: Comparison, look: LookResult) -> tuple[str, str]:
    then = replace(comparison, estimate=look.estimate, interval=look.interval, confidence=look.confidence)
    return wording.estimate_words(result, then)
