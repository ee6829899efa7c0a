"""What attempts have cost, counting every request: discarded attempts, rehearsals and seat checks too."""

from collections.abc import Iterable
from dataclasses import dataclass

from fairtrial.core.usage import Tokens
from fairtrial.model.prices import PriceList
from fairtrial.record.history import SpentRequest

_BYTES_PER_TOKEN = 3  # on the low side, so that an estimate errs high


@dataclass
class SpendTotal:
    known: float = 0.0
    estimated: float = 0.0  # for requests whose tokens are unknown; only the budget counts it
    requests: int = 0
    unknown: int = 0  # whole answers with no price or no token count
    cut_short: int = 0  # answers that broke off before their token count

    @property
    def usd(self) -> float | None:
        return None if self.unknown else self.known

    def add(self, spent: SpentRequest, prices: PriceList) -> None:
        self.requests += 1
        for model, tokens in spent.others:
            if cost := prices.cost(model, tokens):
                self.known += cost.billed
            else:
                self.unknown += 1
        if cost := prices.cost(spent.model, spent.tokens):
            self.known += cost.billed
            return
        if spent.ok:
            self.unknown += 1
        else:
            self.cut_short += 1
        if counted := prices.cost(spent.model, spent.partial):
            self.known += counted.billed
        by_size = spent.size // _BYTES_PER_TOKEN + 1
        unseen = Tokens(input=0 if counted else by_size, output=min(by_size, 4096))
        if guess := prices.cost(spent.model, unseen):
            self.estimated += guess.billed


def total_spend(requests: Iterable[SpentRequest], prices: PriceList) -> SpendTotal:
    spend = SpendTotal()
    for spent in requests:
        spend.add(spent, prices)
    return spend
