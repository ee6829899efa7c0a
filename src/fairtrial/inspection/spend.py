"""Counts what a tried trial spends, writes it to the experiment's ledger, and holds it to the budget."""

from collections.abc import Iterator

from fairtrial.core.text import format_count, join_names
from fairtrial.model.outcome import MeteredRequest
from fairtrial.record import entries
from fairtrial.record.folder import RecordWriter
from fairtrial.record.history import History, SpendTotal, SpentRequest, total_spend
from fairtrial.report.wording import format_dollars


class TrySpend:
    """The spend of one `try`. `draft` is its own history, and `record` is the experiment's, if there is one."""

    def __init__(self, draft: History, record: RecordWriter | None, budget: float | None) -> None:
        self._record, self._budget, self._prices = record, budget, draft.price_list()
        self._total, self._earlier = SpendTotal(), SpendTotal()
        self._unpriced: dict[str, None] = {}
        if record:
            self._earlier = total_spend(record.history.all_requests(), record.history.price_list())

    def add(self, usage: MeteredRequest) -> None:
        """Count a request, and ledger it at once, so that not even kill -9 loses it."""
        spent = SpentRequest.from_request(usage.seat, usage.request)
        self._total.add(spent, self._prices)
        if spent.ok:
            models = (spent.model, *usage.request.others)
            self._unpriced |= dict.fromkeys(model for model in models if self._prices.find_tiers(model) is None)
        if self._record:
            cost = total_spend([spent], self._prices)
            usd = None if cost.cut_short else cost.usd
            self._record.append(entries.TryUsageEntry(seat=usage.seat, request=usage.request, usd=usd))

    def reason_to_stop(self) -> str:
        """Return why nothing more may be spent, with the remedy, or "" if the trial may go on."""
        if self._budget is None:
            return ""
        if self._unpriced:
            models = join_names(list(self._unpriced))
            return f"There is a budget, but no price is known for {models}. Add it under [prices] in experiment.toml."
        if (spent := sum(each.known + each.estimated for each in (self._earlier, self._total))) >= self._budget:
            return f"The budget of ${self._budget:g} is spent (${spent:.4g}). Raise limits.budget_usd."
        return ""

    def describe(self) -> Iterator[str]:
        """Yield sentences on what the trial cost, and on where that is written down."""
        total, requests = self._total, format_count(self._total.requests, "request")
        if not total.requests:
            yield "No request to a model was seen."
            return
        if unknown := total.unknown + total.cut_short:
            amount = f"at least {format_dollars(total.known)}" if total.known else "an unknown amount"
            yield f"Spent {amount} on {requests}. The cost of {unknown:,} of them is unknown."
        else:
            yield f"Spent {format_dollars(total.known)} at list prices, on {requests}."
        if self._record:
            yield "That is in the ledger, and counts towards the record's spend and budget."
        else:
            yield "There was no record, so that is in no ledger."
