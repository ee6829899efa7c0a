"""List prices, frozen with the design, and what a request costs at them."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from fairtrial.core.usage import Tokens
from fairtrial.core.values import Value
from fairtrial.gateway.model_names import is_requested_model, is_same_model_name
from fairtrial.model.experiment import TokenRates

PriceTiers = tuple[tuple[int, TokenRates], ...]


class ModelPrice(Value):
    """One model's list price, with a pattern for the names that it applies to."""

    model: str
    pattern: str  # matches the start of each lower-case name that the model goes by
    tiers: PriceTiers  # a request with more input than a tier's number pays its rates on all


class RequestCost(NamedTuple):
    """What one request cost in dollars: as billed, and as if there were no prompt cache."""

    billed: float
    cache_neutral: float  # as if there were no cache, so that running second saves nothing


class PriceList:
    """Finds a model's price, among the user's [prices] and then the list prices, and computes a request's cost.

    `requested_as` gives the name that was requested for each name that answered. It may grow later.
    """

    def __init__(
        self,
        prices: Sequence[ModelPrice],
        overrides: Mapping[str, TokenRates],
        requested_as: Mapping[str, str] | None = None,
    ) -> None:
        self._prices, self._requested_as = prices, {} if requested_as is None else requested_as
        self._overrides = {name.lower(): rates for name, rates in overrides.items()}
        self._cached_find = lru_cache(maxsize=1024)(self._find_tiers)

    def find_tiers(self, model: str) -> PriceTiers | None:
        """Return a model's rates for each size of input, or None if it has no price."""
        return self._cached_find(model, self._requested_as.get(model))

    def uses_requested_price(self, model: str) -> bool:
        """Return whether `model` has no price of its own, and takes that of the name that was requested."""
        return self._find_tiers(model, None) is None and self.find_tiers(model) is not None

    def cost(self, model: str, tokens: Tokens | None) -> RequestCost | None:
        """Return what a request with these tokens costs, or None if either the price or the tokens are unknown."""
        if tokens is not None and not any(tokens):
            return RequestCost(0.0, 0.0)
        tiers = self.find_tiers(model)
        if tiers is None or tokens is None:
            return None
        sent = tokens.input + tokens.cache_read + tokens.cache_write
        rates = next((rates for start, rates in reversed(tiers) if sent > start), tiers[0][1])
        read = rates.input if rates.cache_read is None else rates.cache_read
        write = rates.input if rates.cache_write is None else rates.cache_write
        long_write = write if rates.cache_write_1h is None else rates.cache_write_1h
        output = tokens.output * rates.output
        billed = tokens.input * rates.input + tokens.cache_read * read + output
        billed += (tokens.cache_write - tokens.cache_write_1h) * write + tokens.cache_write_1h * long_write
        return RequestCost(billed / 1e6, (sent * rates.input + output) / 1e6)

    def _find_tiers(self, model: str, requested: str | None) -> PriceTiers | None:
        if requested is None:
            return self._find_override(model) or self._find_list_price(model)
        if not is_requested_model(requested, model):  # a seat's alias, which may be only a deployment's name
            return self._find_tiers(model, None) or self._find_tiers(requested, None)
        found = self._find_override(model) or self._find_override(requested) or self._find_list_price(model)
        # The list price of a name that moves from model to model may be that of an older one.
        return found or (self._find_list_price(requested) if is_same_model_name(requested, model) else None)

    def _find_override(self, model: str) -> PriceTiers | None:
        names = model_name_variants(model)
        for name in (*names, *(re.sub(r"-(\d{8}|\d{4}-\d\d-\d\d|latest)$", "", name) for name in names)):
            if name in self._overrides:
                return ((0, self._overrides[name]),)
        return None

    def _find_list_price(self, model: str) -> PriceTiers | None:
        names = model_name_variants(model)
        return next((price.tiers for name in names for price in self._prices if re.match(price.pattern, name)), None)


def model_name_variants(model: str) -> tuple[str, ...]:
    """Return a model's name in lower case, with and without a provider's prefix such as "openai/"."""
    return tuple(dict.fromkeys((model.lower()[:200], model.lower()[:200].rpartition("/")[2])))
