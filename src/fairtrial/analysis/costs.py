"""A trial's tokens and dollars, at the registered prices. A total with any part unknown is unknown."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

from fairtrial.analysis.result import Usage
from fairtrial.core.metrics import TOKEN_METRICS
from fairtrial.core.usage import Tokens
from fairtrial.model.outcome__2_outcome import PhaseOutcome
from fairtrial.model.prices import PriceList
from fairtrial.record.history import SpentRequest

_COST_METRICS = (*TOKEN_METRICS, "cost_usd", "cache_neutral_cost_usd")


def price_usage(phases: Sequence[PhaseOutcome], prices: PriceList) -> Iterator[Usage]:
    for phase in phases:
        for model, requests in phase.usage.items():
            costs = [prices.cost(model, tokens) for tokens in requests]
            counts = [
                _sum_if_all_known(None if tokens is None else tokens[index] for tokens in requests)
                for index in range(4)
            ]
            yield Usage(
                phase=phase.name,
                seat=phase.seat or "",
                model=model,
                requests=len(requests),
                **dict(zip(TOKEN_METRICS, counts, strict=True)),
                cost_usd=_sum_if_all_known(cost and cost.billed for cost in costs),
                cache_neutral_cost_usd=_sum_if_all_known(cost and cost.cache_neutral for cost in costs),
            )


def sum_cost_metrics(phases: Sequence[PhaseOutcome], usage: Sequence[Usage]) -> dict[str, float | None]:
    """Nothing for a trial with no model: its command may have spent anything."""
    metrics: dict[str, float | None] = {}
    for name in _COST_METRICS:
        for phase in (phase.name for phase in phases if phase.seat):
            metrics[f"{phase}.{name}"] = _sum_if_all_known(getattr(part, name) for part in usage if part.phase == phase)
            metrics[name] = _sum_if_all_known(getattr(part, name) for part in usage)
    return metrics


def estimate_cost_metrics(
    phases: Sequence[PhaseOutcome], requests: Sequence[SpentRequest], prices: PriceList
) -> dict[str, float | None]:
    """Return the cost metrics with each unknown request counted as the mean of its phase's other requests.

    Where the unknown `requests` were the larger ones, in bytes, that mean is scaled up to match.
    """
    counted = [spent.size for spent in requests if spent.ok and spent.tokens]
    uncounted = [spent.size for spent in requests if spent.ok and not spent.tokens]
    scale = max(1.0, fmean(uncounted) / max(fmean(counted), 1)) if counted and uncounted else 1.0
    filled = [
        phase.replace(usage={model: _fill_in_missing_tokens(model, phase, scale) for model in phase.usage})
        for phase in phases
    ]
    return sum_cost_metrics(filled, list(price_usage(filled, prices)))


def _fill_in_missing_tokens(model: str, phase: PhaseOutcome, scale: float) -> tuple[Tokens | None, ...]:
    known = [tokens for tokens in phase.usage[model] if tokens]
    known = known or [tokens for requests in phase.usage.values() for tokens in requests if tokens]
    mean = Tokens(*(round(scale * fmean(counts)) for counts in zip(*known, strict=True))) if known else None
    return tuple(tokens or mean for tokens in phase.usage[model])


def _sum_if_all_known(values: Iterable[float | None]) -> float | None:
    total: float = 0
    for value in values:
        if value is None:
            return None
        total += value
    return round(total, 12)
