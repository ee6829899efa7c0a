"""Computes the axes, points and captions of the HTML report's charts: intervals, dot plots and scatter plots."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from fairtrial.analysis.correctness import shows_loss_on_tests
from fairtrial.analysis.phrases import (
    detect_ceiling_or_floor,
    find_interval_side,
    format_margin,
    hides_harm,
)
from fairtrial.analysis.result import Comparison, LookResult, Result, Scale, SectionResult, Trial
from fairtrial.core.metrics import COST_METRICS, PRIMARY, is_built_in
from fairtrial.model.outcome import ENDED_EARLY_FLAG
from fairtrial.report import wording
from fairtrial.report.html.score_tables import MeanWithCount, average_by_arm

_RATIO_TICKS = ((0.8, 0.9, 1, 1.1, 1.25), (0.5, 0.7, 1, 1.4, 2), (0.25, 0.5, 1, 2, 4))
_DOT_BINS = 50  # dots nearer than a fiftieth of the axis would hide each other
_DOT_SPACING_PIXELS = 9
_MAX_STACK_PIXELS = 90
_MAX_SCATTER_POINTS = 600
_COST_AXIS_LABELS = {"cost_usd": "dollars a trial, at list prices", "seconds": "seconds a trial"}
_HEADLINES = {"no-gain": "No gain that matters", "no-loss": "No loss that matters"}
_CODE_METRIC_TITLES = {
    "code.lines": "Lines",
    "code.files": "Files",
    "code.functions": "Functions",
    "code.classes": "Classes",
    "code.complexity": "Complexity a function",
    "code.unused": "Unused definitions",
}


@dataclass(frozen=True)
class ChartAxis:
    """Maps values to positions on a chart, as percentages, so that it fits any width and its text never shrinks."""

    low: float
    high: float
    ticks: tuple[tuple[float, str], ...]
    log: bool = False

    def percent_along(self, value: float) -> float:
        """Return how far along the axis a value lies, from 0 to 100. A value beyond the axis is put at its end."""
        low, high, value = self.low, self.high, min(max(value, self.low), self.high)
        if self.log:
            low, high, value = math.log(low), math.log(high), math.log(value)
        return (value - low) / (high - low) * 100

    def to_x(self, value: float) -> str:
        """Return the SVG x coordinate of a value."""
        return f"{self.percent_along(value):.4g}%"

    def to_y(self, value: float) -> str:
        """Return the SVG y coordinate of a value, with higher values nearer the top."""
        return f"{100 - self.percent_along(value):.4g}%"

    def to_width(self, start: float, end: float) -> str:
        """Return the SVG width of the span between two values."""
        return f"{self.percent_along(end) - self.percent_along(start):.4g}%"


SHARE_AXIS = ChartAxis(0, 1, tuple((n / 4, f"{n * 25}%") for n in range(5)))


def _build_value_axis(values: Iterable[float], scale: Scale) -> ChartAxis:
    """Return an axis in a metric's own units, over its whole range or else from zero."""
    ends = [*values, *(scale.range or (0,))]
    low, high = min(ends), max(ends)
    high = high if high > low else low + 1
    if scale.range is None:
        step = _choose_tick_step(high - low)
        high = math.ceil(high / step) * step
    return _build_linear_axis(low, high, wording.format_percent if scale.range == (0, 1) else _abbreviate_number)


def _build_effect_axis(values: Iterable[float], scale: Scale) -> ChartAxis:
    """Return an axis for differences or ratios, centred on no effect, so that neither side looks the larger."""
    if scale.range is not None:
        reach = max(map(abs, values)) * 1.12 or 1
        times = 100 if scale.range == (0, 1) else 1
        return _build_linear_axis(-reach, reach, lambda t: ("+" if t > 0 else "") + _abbreviate_number(t * times))
    reach = max(abs(math.log(value)) for value in values if 0 < value < math.inf)
    high = math.exp(min(max(reach * 1.12, 0.12), 200))
    power = 10.0 ** max(1, math.floor(math.log10(high)))
    wide = (1 / power, 1, power) if high >= 10 else (0.2, 1, 5)
    ticks = next((ticks for ticks in _RATIO_TICKS if high < ticks[-1] * 1.55), wide)
    return ChartAxis(1 / high, high, tuple((t, f"{t:g}×") for t in ticks if 1 / high <= t <= high), log=True)


def _build_linear_axis(low: float, high: float, label: Callable[[float], str]) -> ChartAxis:
    step = _choose_tick_step(high - low)
    steps = range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)
    return ChartAxis(low, high, tuple((n * step, label(n * step)) for n in steps))


def _choose_tick_step(span: float) -> float:
    power = 10.0 ** math.floor(math.log10(span / 5))
    return next(power * times for times in (1, 2, 2.5, 5, 10) if span / (power * times) <= 5 + 1e-9)


def _abbreviate_number(value: float) -> str:
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"


@dataclass(frozen=True)
class IntervalAxis:
    """The axis on which confidence intervals are drawn, with the no-effect line, the margin and the ends' labels."""

    axis: ChartAxis
    null: float
    margin: tuple[float, float]
    margin_label: str
    left: str
    right: str


def build_interval_axis(result: Result, drawn: Sequence[Comparison | LookResult | SectionResult]) -> IntervalAxis:
    """Return an axis that fits these confidence intervals and the margin, on each side that was asked about."""
    rule = result.decision
    scale = rule.scales[rule.metric]
    if scale.range is None:
        null, margin = 1.0, (1 / (1 + rule.margin), 1 + rule.margin)
    else:
        reach = rule.margin * (scale.range[1] - scale.range[0])
        null, margin = 0.0, (-reach, reach)
    values = [value for each in drawn for value in (each.estimate, *(each.interval or ())) if value is not None]
    left, right = ("worse", "better") if scale.better == "higher" else ("better", "worse")
    axis = _build_effect_axis([*values, *margin], scale)
    label = format_margin(rule.margin, scale)
    if rule.asks != "difference":
        is_gain = rule.asks == "gain"
        margin = (null, margin[1]) if is_gain == (scale.better == "higher") else (margin[0], null)
        label = f"a {'gain' if is_gain else 'loss'} of {label}"
    return IntervalAxis(axis, null, margin, label, left, right)


def choose_headline(result: Result, comparison: Comparison) -> str:
    """Return the page's headline: the verdict, or "At the ceiling" or "At the floor" for a tie that says little."""
    if limit := _find_limit_that_leads(result, comparison):
        return f"At the {limit}"
    return _name_verdict(result, comparison) + wording.qualify_verdict(result, comparison)


def _name_verdict(result: Result, comparison: Comparison) -> str:
    if hides_harm(result, comparison):
        return "No gain, and the interval shows harm"
    if comparison.verdict == "no-loss" and find_interval_side(result, comparison) == "worse":
        return "A small loss, inside the margin"
    return _HEADLINES.get(comparison.verdict or "", (comparison.verdict or "").capitalize())


def _find_limit_that_leads(result: Result, comparison: Comparison) -> str | None:
    """Return "ceiling" or "floor" if that says more about a comparison than its verdict does."""
    limit = detect_ceiling_or_floor(result, comparison)
    is_tie = comparison.verdict in ("equivalent", "inconclusive", "no-gain", "no-loss")
    says_little = limit and is_tie and wording.empties_a_tie(result, limit)
    return limit if says_little and not shows_loss_on_tests(result, comparison) else None


def choose_tone(result: Result, comparison: Comparison) -> str:
    """Return the CSS class that colours a comparison: its verdict, or "worse" wherever the interval shows harm."""
    if hides_harm(result, comparison):
        return "worse"
    is_mixed = comparison.verdict != "worse" and shows_loss_on_tests(result, comparison)
    return "inconclusive" if is_mixed else comparison.verdict or ""


def choose_headline_tone(result: Result, comparison: Comparison) -> str:
    """Return the CSS class that colours the page's headline."""
    return "inconclusive" if _find_limit_that_leads(result, comparison) else choose_tone(result, comparison)


def describe_verdict_after_headline(result: Result, comparison: Comparison) -> str:
    """Return the verdict's sentences, without the opening "Verdict: ..." if the headline already says that."""
    sentences = wording.describe_verdict(result, comparison)
    return sentences if _find_limit_that_leads(result, comparison) else sentences.partition(". ")[2]


def format_look_estimate(result: Result, comparison: Comparison, look: LookResult) -> tuple[str, str]:
    """Return a comparison's estimate and confidence interval as they stood at one look, as two strings."""
    then = replace(comparison, estimate=look.estimate, interval=look.interval, confidence=look.confidence)
    return wording.format_estimate(result, then)


@dataclass(frozen=True)
class DotPlotRow:
    """One row of the dot plot: one arm's trials on one task, and their mean."""

    arm: str
    dots: list[tuple[Trial, float, int]]  # each trial with its value and its y in pixels
    height: int
    mean: float | None
    absent: int  # trials with no dot


@dataclass(frozen=True)
class DotPlot:
    """The chart that draws each trial's score as a dot, with a row for each task and arm."""

    axis: ChartAxis
    tasks: dict[str, list[DotPlotRow]]
    without_value: int  # graded trials that lack the metric
    missing_counts_as_worst: bool  # whether the verdict gives those the worst score


@dataclass(frozen=True)
class CostScatter:
    """The scatter plot of score against cost or time, with each arm's mean and the single trials."""

    cost: str
    cost_label: str
    quality: str
    scale: Scale
    x_axis: ChartAxis
    y_axis: ChartAxis
    means: list[tuple[str, float, float]]
    points: list[tuple[str, float, float]]


def build_dot_plot(result: Result, trials: Sequence[Trial]) -> DotPlot:
    """Build the dot plot of these trials' scores, by task and arm."""
    metric = result.decision.metric
    cells: dict[str, dict[str, list[Trial]]] = defaultdict(lambda: defaultdict(list))
    for trial in trials:
        if trial.status != "unneeded":
            cells[trial.task][trial.arm].append(trial)
    values = (value for trial in trials if (value := trial.metrics.get(metric)) is not None)
    scale = result.decision.scales[metric]
    axis = _build_value_axis(values, scale)
    tasks = {
        task: [_build_dot_row(arm.name, by_arm[arm.name], metric, axis) for arm in result.arms if arm.name in by_arm]
        for task, by_arm in sorted(cells.items())
    }
    without_value = sum(trial.status == "graded" and trial.metrics.get(metric) is None for trial in trials)
    counts_as_worst = result.registered and not is_built_in(metric) and scale.range is not None
    return DotPlot(axis, tasks, without_value, counts_as_worst)


def _build_dot_row(arm: str, trials: list[Trial], metric: str, axis: ChartAxis) -> DotPlotRow:
    stacks: dict[int, list[tuple[Trial, float]]] = defaultdict(list)
    for trial in trials:
        if trial.status == "graded" and (value := trial.metrics.get(metric)) is not None:
            stacks[round(axis.percent_along(value) * _DOT_BINS / 100)].append((trial, value))
    gaps = max(map(len, stacks.values()), default=1) - 1
    spread = min(gaps * _DOT_SPACING_PIXELS, _MAX_STACK_PIXELS)
    placed = [
        (trial, value, round(13 + spread / 2 + (place - (len(stack) - 1) / 2) * spread / (gaps or 1)))
        for stack in stacks.values()
        for place, (trial, value) in enumerate(stack)
    ]
    mean = fmean(value for _, value, _ in placed) if placed else None
    return DotPlotRow(arm, placed, spread + 26, mean, len(trials) - len(placed))


def build_cost_scatter(result: Result) -> CostScatter | None:
    """Build the plot of score against cost. Return None with one arm, or if either is unknown for an arm."""
    # What a trial had spent when it was ended is not what its work would have cost.
    if len(result.arms) == 1 or any(ENDED_EARLY_FLAG in trial.flags for trial in result.trials):
        return None
    rule, arms = result.decision, [arm for arm in result.arms if arm.trials]
    on_cost = rule.metric.rpartition(".")[2] in COST_METRICS
    quality = PRIMARY if on_cost else rule.metric
    costs = [rule.metric] if on_cost else list(_COST_AXIS_LABELS)
    for cost in costs:
        means = [
            (arm.name, x, y)
            for arm in arms
            if (x := arm.means.get(cost)) is not None and (y := arm.means.get(quality)) is not None
        ]
        if len(means) == len(arms) and any(x for _, x, _ in means):
            break
    else:
        return None
    points = [
        (trial.arm, x, y)
        for trial in result.trials
        if (x := trial.metrics.get(cost)) is not None and (y := trial.metrics.get(quality)) is not None
    ]
    points = points if len(points) <= _MAX_SCATTER_POINTS else []
    scale = rule.scales.get(quality, Scale())
    x_axis = _build_value_axis((x for _, x, _ in means + points), Scale(range=None))
    y_axis = _build_value_axis((y for _, _, y in means + points), scale)
    label = _COST_AXIS_LABELS.get(cost, f"{cost} a trial")
    return CostScatter(cost, label, quality, scale, x_axis, y_axis, means, points)


@dataclass(frozen=True)
class CodeMetricPlot:
    """A scatter plot of trials' scores against one measure of their code, such as lines or complexity."""

    title: str
    x_axis: ChartAxis
    points: list[tuple[Trial, float, float]]
    means: dict[str, MeanWithCount]  # over all trials, drawn or not


@dataclass(frozen=True)
class CodeMetricsSection:
    """The HTML report's section that plots trials' scores against measures of the code that they wrote."""

    quality: str
    scale: Scale
    y_axis: ChartAxis
    plots: list[CodeMetricPlot]
    drawn: int
    graded: int


def build_code_metrics_section(result: Result) -> CodeMetricsSection | None:
    """Build a plot of score against each code measure. Return None if the work had no code, or was mostly replies."""
    metric = result.decision.metric
    quality = PRIMARY if metric in _CODE_METRIC_TITLES or metric.rpartition(".")[2] in COST_METRICS else metric
    graded = [trial for trial in result.trials if trial.status == "graded"]
    with_code = sum(bool(trial.metrics.get("code.files")) for trial in graded)
    only_replied = sum(bool(trial.checks) and trial.metrics.get("code.files") == 0 for trial in graded)
    if not with_code or (only_replied > with_code and metric not in _CODE_METRIC_TITLES):
        return None
    scored = [(trial, y) for trial in graded[:_MAX_SCATTER_POINTS] if (y := trial.metrics.get(quality)) is not None]
    plots = []
    for name, title in _CODE_METRIC_TITLES.items():
        if means := average_by_arm((trial.arm, trial.metrics.get(name)) for trial in graded):
            points = [(trial, x, y) for trial, y in scored if (x := trial.metrics.get(name)) is not None]
            # An axis to at least 4 has whole numbers for ticks.
            x_axis = _build_value_axis([4, *(x for _, x, _ in points)], Scale(range=None))
            plots.append(CodeMetricPlot(title, x_axis, points, means))
    scale = result.decision.scales.get(quality, Scale())
    y_axis = _build_value_axis((y for _, y in scored), scale)
    return CodeMetricsSection(quality, scale, y_axis, plots, len(scored), len(graded))
