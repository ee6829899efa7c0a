"""The seat audit, and what the whole experiment has spent."""

from collections import Counter
from collections.abc import Iterator

from fairtrial.analysis.result import SeatAudit, Spend
from fairtrial.analysis.table import Table
from fairtrial.record.history import History
from fairtrial.record.history__1_spend import total_spend


def audit_seats(table: Table, history: History) -> Iterator[SeatAudit]:
    attempts, prices = history.all_attempts(), history.price_list()
    faults = [attempt.outcome.fault for attempt in attempts if attempt.outcome and attempt.outcome.fault]
    every = history.all_requests()
    for seat in sorted(
        {seat for attempt in attempts for seat in attempt.seats.values()} | {s.seat for s in every if s.seat}
    ):
        requests = [spent for spent in every if spent.seat == seat]
        yield SeatAudit(
            name=seat,
            trials=dict(Counter(trial.arm for trial in table.graded if seat in trial.seats.values())),
            requests=len(requests),
            failed_tries=dict(Counter(kind.value for spent in requests for kind in spent.failures)),
            faults=dict(Counter(fault.kind.value for fault in faults if fault.seat == seat)),
            spend_usd=total_spend(requests, prices).usd,
        )


def summarise_spend(history: History) -> Spend:
    whole = total_spend(history.all_requests(), history.price_list())
    # With no gateway, or in a record with graded trials and no request, what was spent is not known.
    metered = whole.requests > 0 or (bool(history.registration.experiment.seats) and not history.has_graded_trial())
    return Spend(
        usd=whole.usd if metered else None,
        known_usd=whole.known,
        requests=whole.requests,
        unpriced_requests=whole.unknown + whole.cut_short,
    )
