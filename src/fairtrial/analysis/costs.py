"""Prices a trial's tokens, and chooses stand-ins for costs that are zero or unknown.

A total with any part unknown is unknown. A ratio of geometric means cannot take a zero, and one unknown value would
leave an experiment with no verdict for good, so the statistics take stand-ins. A trial's own metrics stay as they are.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import fmean, geometric_mean

from fairtrial.analysis.result import Rule, Trial, Usage
from fairtrial.core.metrics import TOKEN_METRICS
from fairtrial.core.usage import Tokens
from fairtrial.model.experiment import built_in_scale
from fairtrial.model.outcome import PhaseOutcome
from fairtrial.model.prices import PriceList

CostMetrics = dict[str, float | None]

_COST_METRICS = (*TOKEN_METRICS, "cost_usd", "cache_neutral_cost_usd")
# Counts whose floor of a half is near enough to their other values, so that a zero needs no stand-in.
_SMALL_COUNT_METRICS = ("tool_calls", "turns", "conversations")


def price_usage(phases: Sequence[PhaseOutcome], prices: PriceList) -> Iterator[Usage]:
    """Yield the tokens and dollars that each phase used of each model, at the given prices."""
    for phase in phases:
        for model, requests in phase.usage.items():
            costs = [prices.cost(model, tokens) for tokens in requests]
            counts = [_sum_or_none(None if tokens is None else tokens[i] for tokens in requests) for i in range(4)]
            yield Usage(
                phase=phase.name,
                seat=phase.seat or "",
                model=model,
                requests=len(requests),
                **dict(zip(TOKEN_METRICS, counts, strict=True)),
                cost_usd=_sum_or_none(cost.billed if cost else None for cost in costs),
                cache_neutral_cost_usd=_sum_or_none(cost.cache_neutral if cost else None for cost in costs),
            )


def sum_cost_metrics(phases: Sequence[PhaseOutcome], usage: Sequence[Usage]) -> CostMetrics:
    """Return a trial's tokens and dollars as metrics, by phase and in all."""
    # A trial with no model gets none: its command may have spent anything.
    metrics: CostMetrics = {}
    for name in _COST_METRICS:
        for phase in (phase.name for phase in phases if phase.seat):
            metrics[f"{phase}.{name}"] = _sum_or_none(getattr(part, name) for part in usage if part.phase == phase)
            metrics[name] = _sum_or_none(getattr(part, name) for part in usage)
    return metrics


def estimate_cost_metrics(phases: Sequence[PhaseOutcome], scale: float, prices: PriceList) -> CostMetrics:
    """Return the cost metrics with each uncounted request taken as `scale` times the mean of its phase's others."""
    filled = [phase.replace(usage=_fill_in_tokens(phase, scale)) for phase in phases]
    return sum_cost_metrics(filled, list(price_usage(filled, prices)))


def _fill_in_tokens(phase: PhaseOutcome, scale: float) -> dict[str, tuple[Tokens | None, ...]]:
    usage, of_any_model = {}, [tokens for requests in phase.usage.values() for tokens in requests if tokens]
    for model, requests in phase.usage.items():
        known = [tokens for tokens in requests if tokens] or of_any_model
        mean = Tokens(*(round(scale * fmean(counts)) for counts in zip(*known, strict=True))) if known else None
        usage[model] = tuple(tokens or mean for tokens in requests)
    return usage


def _sum_or_none(values: Iterable[float | None]) -> float | None:
    total: float = 0
    for value in values:
        if value is None:
            return None
        total += value
    return round(total, 12)


def compute_stand_ins(
    trials: Sequence[Trial],
    rule: Rule,
    look_size: Callable[[Trial], int],
    replace_zeros: bool,
    estimates: dict[str, CostMetrics] | None,
) -> dict[tuple[str, str], float]:
    """Return the value to compare in place of each zero or unknown cost of graded trials, by (trial, metric).

    `estimates` has each trial's costs with its missing token counts filled in. If None, an unknown cost stays unknown.
    """
    by_arm: dict[str, list[Trial]] = defaultdict(list)
    for trial in trials:
        by_arm[trial.arm].append(trial)
    stand_ins = {}
    for metric in _list_ratio_cost_metrics(rule):
        decides = metric == rule.metric or metric in rule.guards
        for arm_trials in by_arm.values():
            costs = _ArmCosts(arm_trials, metric, rule, look_size)
            for trial in arm_trials:
                value = trial.metrics.get(metric)
                if is_zero_cost(trial, metric):
                    value = costs.stand_in_for_zero(trial) if replace_zeros else None
                elif value is None and decides and estimates is not None and not _lacks_price(trial, metric):
                    value = estimates.get(trial.id, {}).get(metric) or costs.stand_in_for_unknown(trial)
                else:
                    continue
                if value:
                    stand_ins[trial.id, metric] = value
    return stand_ins


def is_zero_cost(trial: Trial, metric: str) -> bool:
    """Return whether the trial used none of a cost, or ended before the phase that the cost belongs to."""
    phase, _, kind = metric.rpartition(".")
    if phase and metric not in trial.metrics and f"{phase}.seconds" not in trial.metrics:
        return True
    return trial.metrics.get(metric) == 0 and kind not in _SMALL_COUNT_METRICS


def _list_ratio_cost_metrics(rule: Rule) -> Iterator[str]:
    """Yield the harness's own costs, less any to which the user gave a range or a floor."""
    for metric, scale in rule.scales.items():
        usual = built_in_scale(metric)
        if usual and scale.range is None and scale.floor == usual.floor:
            yield metric


def is_unpriced(usage: Usage) -> bool:
    """Return whether the tokens were counted, but their model has no price."""
    return usage.cost_usd is None and usage.output_tokens is not None


def _lacks_price(trial: Trial, metric: str) -> bool:
    return metric.endswith("cost_usd") and any(map(is_unpriced, trial.usage))


class _ArmCosts:
    """One arm's values of one cost, from which its stand-ins come.

    A trial draws only on those in the first look that holds it, so that no later trial changes a look.
    """

    def __init__(self, trials: Sequence[Trial], metric: str, rule: Rule, look_size: Callable[[Trial], int]) -> None:
        self._trials, self._metric, self._look_size = trials, metric, look_size
        self._sizes = [look[0] for look in rule.looks]
        self._by_look: dict[int, tuple[dict[str, list[float]], list[float], int]] = {}

    def stand_in_for_zero(self, trial: Trial) -> float | None:
        """Return half the smallest positive value, and less the more often the arm has none."""
        values, share = self._positive_values(trial)
        return min(values) / 2 * share if values else None

    def stand_in_for_unknown(self, trial: Trial) -> float | None:
        """Return the geometric mean of the positive values."""
        values, _ = self._positive_values(trial)
        return geometric_mean(values) if values else None

    def _positive_values(self, trial: Trial) -> tuple[list[float], float]:
        """Return the positive values on the trial's task, or else on any, and the share of trials that have one."""
        size = next((size for size in self._sizes if size >= self._look_size(trial)), self._sizes[-1])
        if size not in self._by_look:
            in_look = [peer for peer in self._trials if self._look_size(peer) <= size]
            by_task: dict[str, list[float]] = defaultdict(list)
            for peer in in_look:
                if (value := peer.metrics.get(self._metric) or 0) > 0:
                    by_task[peer.task].append(value)
            self._by_look[size] = by_task, [value for values in by_task.values() for value in values], len(in_look)
        by_task, everywhere, count = self._by_look[size]
        return by_task.get(trial.task) or everywhere, len(everywhere) / count
