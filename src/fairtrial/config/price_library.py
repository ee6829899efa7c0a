"""Takes today's list prices from the genai-prices library, which holds them offline."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from genai_prices import types
from genai_prices.data_snapshot import get_snapshot

from fairtrial.model.experiment import TokenRates
from fairtrial.model.prices import ModelPrice, PriceTiers, model_name_variants

_MODEL_VENDORS = ("anthropic", "openai", "google", "deepseek")
# Claude Code's default models, which the library does not have yet. These are the list prices by which Claude Code
# 2.1.358 itself reckons their cost. The library's come first once it has them.
_NEWER_CLAUDE_MODELS = {
    "claude-sonnet-5-6": TokenRates(input=2, output=10, cache_read=0.1, cache_write=2.5, cache_write_1h=4),
    "claude-opus-5-6": TokenRates(input=4, output=20, cache_read=0.2, cache_write=5, cache_write_1h=8),
}


def look_up_prices(models: Sequence[str], addresses: Sequence[str]) -> Iterator[ModelPrice]:
    """Yield the list prices of `models`, and of their vendors' other models, which agents use for side requests."""
    snapshot, now = get_snapshot(), datetime.now(UTC)
    found: list[types.ModelInfo] = []
    providers = [p for p in snapshot.providers if any(re.match(p.api_pattern, address) for address in addresses)]
    for name in (name for model in models for name in model_name_variants(model)):
        found += filter(None, (provider.find_model(name) for provider in providers))
        with suppress(LookupError):
            provider, model = snapshot.find_provider_model(name, None, None, None)
            found.append(model)
            providers.append(provider)
    found += [model for provider in providers if provider.id in _MODEL_VENDORS for model in provider.models]
    for model in {id(model): model for model in found}.values():
        if tiers := _highest_price_today(model, now):
            yield ModelPrice(model=model.id, pattern=_model_name_regex(model.match), tiers=tiers)
    if any(provider.id == "anthropic" for provider in providers) or any("claude" in name for name in models):
        for name, rates in _NEWER_CLAUDE_MODELS.items():
            if all(model.id != name for model in found):
                yield ModelPrice(model=name, pattern=rf"{name}(-\d{{8}}|\[1m\])?$", tiers=((0, rates),))


def _highest_price_today(model: types.ModelInfo, today: datetime) -> PriceTiers:
    """Return the day's highest price, so that neither the hour of the freeze nor that of a trial changes a cost."""
    moments = [today]
    if isinstance(model.prices, list):
        moments = [today.replace(hour=hour, minute=minute) for hour in range(24) for minute in (0, 30)]
    known = filter(None, (_convert_tiers(model.get_prices(moment)) for moment in moments))
    return max(known, key=lambda tiers: tiers[0][1].input + tiers[0][1].output, default=())


def _convert_tiers(price: types.ModelPrice) -> PriceTiers:
    parts = {name: vars(price).get(f"{name}_mtok") for name in TokenRates.model_fields}
    if parts["input"] is None or parts["output"] is None:
        return ()
    starts = {0, *(tier.start for part in parts.values() for tier in getattr(part, "tiers", ()))}
    rates = {start: {name: _rate_at_tier(part, start) for name, part in parts.items()} for start in sorted(starts)}
    return tuple((start, TokenRates.model_validate(found)) for start, found in rates.items())


def _rate_at_tier(part: Any, start: int) -> float | None:
    if isinstance(part, types.TieredPrices):
        part = next((tier.price for tier in reversed(part.tiers) if tier.start <= start), part.base)
    return None if part is None else float(part)


def _model_name_regex(clause: Any) -> str:
    """Turn the library's rule for a model's names into a regular expression, which needs no library to apply."""
    match clause:
        case types.ClauseOr():
            return "|".join(map(_model_name_regex, clause.or_))
        case types.ClauseAnd():
            return "".join(f"(?={_model_name_regex(part)})" for part in clause.and_)
        case types.ClauseEquals():
            return re.escape(clause.equals.lower()) + "$"
        case types.ClauseStartsWith():
            return re.escape(clause.starts_with.lower())
        case types.ClauseEndsWith():
            return f".*{re.escape(clause.ends_with.lower())}$"
        case types.ClauseContains():
            return f".*{re.escape(clause.contains.lower())}"
    return f".*?(?:{clause.regex})"
