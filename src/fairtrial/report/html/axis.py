"""Where a value falls on a chart. Positions are percentages, so charts fit any width and their text never shrinks."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from fairtrial.analysis.result import Scale
from fairtrial.report import wording

_RATIO_TICKS = ((0.8, 0.9, 1, 1.1, 1.25), (0.5, 0.7, 1, 1.4, 2), (0.25, 0.5, 1, 2, 4))


@dataclass(frozen=True)
class ChartAxis:
    low: float
    high: float
    ticks: tuple[tuple[float, str], ...]
    log: bool = False

    def percent_along(self, value: float) -> float:
        """From 0 to 100. What lies beyond the axis is drawn at its end."""
        low, high, value = self.low, self.high, min(max(value, self.low), self.high)
        if self.log:
            low, high, value = math.log(low), math.log(high), math.log(value)
        return (value - low) / (high - low) * 100

    def x(self, value: float) -> str:
        return f"{self.percent_along(value):.4g}%"

    def y(self, value: float) -> str:
        return f"{100 - self.percent_along(value):.4g}%"

    def width(self, start: float, end: float) -> str:
        return f"{self.percent_along(end) - self.percent_along(start):.4g}%"


def format_metric_value(value: float | None, scale: Scale) -> str:
    return f"{value:.1%}" if value is not None and scale.range == (0, 1) else wording.number(value)


def build_value_axis(values: Iterable[float], scale: Scale) -> ChartAxis:
    """For a metric in its own units: its whole range, or from zero."""
    ends = [*values, *(scale.range or (0,))]
    low, high = min(ends), max(ends)
    high = high if high > low else low + 1
    if scale.range is None:
        step = _choose_tick_step(high - low)
        high = math.ceil(high / step) * step
    return _build_linear_axis(low, high, wording.percent if scale.range == (0, 1) else _abbreviate_number)


def build_effect_axis(values: Iterable[float], scale: Scale) -> ChartAxis:
    """For differences or ratios, with no effect in the middle, so that neither side looks the larger."""
    if scale.range is not None:
        reach = max(map(abs, values)) * 1.12 or 1
        times = 100 if scale.range == (0, 1) else 1
        return _build_linear_axis(
            -reach, reach, lambda tick: ("+" if tick > 0 else "") + _abbreviate_number(tick * times)
        )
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
