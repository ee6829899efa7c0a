"""Code measures against score."""

from dataclasses import dataclass

from fairtrial.analysis.result import Result, Scale, Trial
from fairtrial.core.metrics import COST_METRICS, PRIMARY
from fairtrial.report.html.axis import ChartAxis, build_value_axis
from fairtrial.report.html.score_tables import MeanWithCount, average_by_arm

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
