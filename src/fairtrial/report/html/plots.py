"""Trials as dots: by task and arm, and against their cost.

Code measures against score.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from fairtrial.analysis.result import Result, Scale, Trial
from fairtrial.core.metrics import COST_METRICS, PRIMARY, is_built_in
from fairtrial.report.html.axis import ChartAxis, build_value_axis
from fairtrial.report.html.score_tables import MeanWithCount, average_by_arm

_DOT_BINS = 50  # dots nearer than a fiftieth of the axis would hide each other
_DOT_SPACING_PIXELS = 9  # pixels
_MAX_STACK_PIXELS = 90
_MAX_SCATTER_POINTS = 600
_COST_AXIS_LABELS = {"cost_usd": "dollars a trial, at list prices", "seconds": "seconds a trial"}


@dataclass(frozen=True)
class DotPlotRow:
    arm: str
    dots: list[tuple[Trial, float, int]]  # with its value and its height
    height: int
    mean: float | None
    absent: int  # trials with no dot


@dataclass(frozen=True)
class DotPlot:
    axis: ChartAxis
    tasks: dict[str, list[DotPlotRow]]
    valueless: int  # graded trials
    as_worst: bool  # whether the verdict counts those


@dataclass(frozen=True)
class CostScatter:
    cost: str
    cost_words: str
    quality: str
    scale: Scale
    across: ChartAxis
    up: ChartAxis
    means: list[tuple[str, float, float]]
    points: list[tuple[str, float, float]]


def build_dot_plot(result: Result, trials: Sequence[Trial]) -> DotPlot:
    metric = result.decision.metric
    cells: dict[str, dict[str, list[Trial]]] = defaultdict(lambda: defaultdict(list))
    for trial in trials:
        if trial.status != "unneeded":
            cells[trial.task][trial.arm].append(trial)
    values = (value for trial in trials if (value := trial.metrics.get(metric)) is not None)
    scale = result.decision.scales[metric]
    axis = build_value_axis(values, scale)
    tasks = {
        task: [
            _build_dot_plot_row(arm.name, by_arm[arm.name], metric, axis) for arm in result.arms if arm.name in by_arm
        ]
        for task, by_arm in sorted(cells.items())
    }
    valueless = sum(trial.status == "graded" and trial.metrics.get(metric) is None for trial in trials)
    return DotPlot(axis, tasks, valueless, result.registered and not is_built_in(metric) and scale.range is not None)


def _build_dot_plot_row(arm: str, trials: list[Trial], metric: str, axis: ChartAxis) -> DotPlotRow:
    piles: dict[int, list[tuple[Trial, float]]] = defaultdict(list)
    for trial in trials:
        if trial.status == "graded" and (value := trial.metrics.get(metric)) is not None:
            piles[round(axis.percent_along(value) * _DOT_BINS / 100)].append((trial, value))
    gaps = max(map(len, piles.values()), default=1) - 1
    spread = min(gaps * _DOT_SPACING_PIXELS, _MAX_STACK_PIXELS)
    placed = [
        (trial, value, round(13 + spread / 2 + (place - (len(pile) - 1) / 2) * spread / (gaps or 1)))
        for pile in piles.values()
        for place, (trial, value) in enumerate(pile)
    ]
    mean = fmean(value for _, value, _ in placed) if placed else None
    return DotPlotRow(arm, placed, spread + 26, mean, len(trials) - len(placed))


def build_cost_scatter(result: Result) -> CostScatter | None:
    """None unless one cost and the quality are known for every arm that has run."""
    rule, arms = result.decision, [arm for arm in result.arms if arm.trials]
    on_cost = rule.metric.rpartition(".")[2] in COST_METRICS
    quality = PRIMARY if on_cost else rule.metric
    for cost in (rule.metric,) if on_cost else _COST_AXIS_LABELS:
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
    across = build_value_axis((x for _, x, _ in means + points), Scale(range=None))
    up = build_value_axis((y for _, _, y in means + points), scale)
    return CostScatter(cost, _COST_AXIS_LABELS.get(cost, f"{cost} a trial"), quality, scale, across, up, means, points)


_MAX_CODE_PLOT_POINTS = 600
_CODE_METRIC_TITLES = {
    "code.lines": "Lines",
    "code.files": "Files",
    "code.functions": "Functions",
    "code.classes": "Classes",
    "code.complexity": "Complexity a function",
    "code.unused": "Unused definitions",
}


@dataclass(frozen=True)
class CodeMetricPlot:
    title: str
    across: ChartAxis
    points: list[tuple[Trial, float, float]]
    means: dict[str, MeanWithCount]  # over all trials, drawn or not


@dataclass(frozen=True)
class CodeMetricsSection:
    quality: str
    scale: Scale
    up: ChartAxis
    plots: list[CodeMetricPlot]
    drawn: int
    graded: int


def build_code_metrics_section(result: Result) -> CodeMetricsSection | None:
    metric = result.decision.metric
    quality = PRIMARY if metric in _CODE_METRIC_TITLES or metric.rpartition(".")[2] in COST_METRICS else metric
    graded = [trial for trial in result.trials if trial.status == "graded"]
    if not any(trial.metrics.get("code.files") for trial in graded):
        return None
    scored = [(trial, y) for trial in graded[:_MAX_CODE_PLOT_POINTS] if (y := trial.metrics.get(quality)) is not None]
    plots = []
    for name, title in _CODE_METRIC_TITLES.items():
        if means := average_by_arm((trial.arm, trial.metrics.get(name)) for trial in graded):
            points = [(trial, x, y) for trial, y in scored if (x := trial.metrics.get(name)) is not None]
            # An axis to at least 4 has whole numbers for ticks.
            plots.append(
                CodeMetricPlot(
                    title, build_value_axis([4, *(x for _, x, _ in points)], Scale(range=None)), points, means
                )
            )
    scale = result.decision.scales.get(quality, Scale())
    return CodeMetricsSection(
        quality, scale, build_value_axis((y for _, y in scored), scale), plots, len(scored), len(graded)
    )
