"""Keeps a run within its budget: a block starts only if its expected cost fits, and overspending is cut off.

A block's expected cost is the mean cost of its arms so far. A request with no token count is charged by its size. If
there is a budget or a decision on cost, a model with no price stops the run. A decision on cost also stops it if a
seat's first three answers all lack a count.
"""

import json
import threading
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from fairtrial.core.errors import BadInput
from fairtrial.core.metrics import TOKEN_METRICS
from fairtrial.core.run_control import StopKind, StopReason
from fairtrial.core.text import join_names
from fairtrial.gateway.model_names import is_short_name, resolve_seat_alias
from fairtrial.model.experiment import Experiment
from fairtrial.model.outcome import TrialOutcome
from fairtrial.model.prices import PriceList
from fairtrial.model.schedule import PlannedTrial, plan_pilot, plan_rehearsal, plan_trials
from fairtrial.record.history import History, SpendTotal, SpentRequest, total_spend

_RAISE_BUDGET = "Raise limits.budget_usd or --budget"
_MAX_ANSWERS_WITHOUT_USAGE = 3  # a seat whose first answers all lack usage will not begin to report it


def require_model_prices(experiment: Experiment, prices: PriceList, why: str = "There is a budget") -> None:
    """Raise BadInput unless every model that the experiment names has a price. `why` begins the message."""
    phases = [phase for arm in experiment.arms_and_judge for phase in arm.phases if phase.seats]
    if not phases:
        raise BadInput(f"{why}, but no arm has a model, so no cost is known. Give the arms a seat, or remove it.")
    unpriced = set()
    for phase in phases:
        # What an agent makes of a short name, or of none, shows at its seat check.
        if phase.agent and (phase.model is None or is_short_name(phase.model)):
            continue
        if phase.model is None:
            raise BadInput(f"{why}, but an arm names no model, so no price is known. Give it a model.")
        if prices.find_tiers(phase.model) is None:
            sent = {resolve_seat_alias(phase.model, experiment.seats[seat].models) for seat in phase.seats}
            unpriced |= {name for name in sent if prices.find_tiers(name) is None}
    if unpriced:
        reason = _missing_prices(why, sorted(unpriced))
        raise BadInput(f"{reason}. {reason.advice}")


def _missing_prices(why: str, models: Sequence[str]) -> StopReason:
    advice = (
        "Add these lines to experiment.toml, with the provider's dollars for a million tokens in place of each ?, "
        "and run again. Leave out a cache price that it does not have."
    )
    for model in models:
        advice += f"\n\n[prices.{json.dumps(model)}]\ninput = ?\noutput = ?\ncache_read = ?\ncache_write = ?"
    return StopReason(StopKind.UNKNOWN_COST, f"{why}, but no price is known for {join_names(models)}", advice)


class Budget:
    """Tracks what a record has spent, and what its running trials are expected to spend, against a dollar limit."""

    def __init__(self, history: History, limit: float | None) -> None:
        self.limit, self._prices = limit, history.price_list()
        requests = history.all_requests()
        self._spend = total_spend(requests, self._prices)
        self._lock = threading.Lock()
        self._costs: dict[str, list[float]] = defaultdict(list)  # of each arm's finished trials
        self._reserved: dict[str, float] = {}  # trial -> what it will probably still spend
        experiment = history.registration.experiment
        self._decision, self._judge_phase = experiment.decision, experiment.judge and experiment.judge.phase.name
        self._unpriced: list[str] = []
        self._without_usage: Counter[str] = Counter()  # by seat
        self._with_usage = {spent.seat for spent in requests if spent.ok and spent.tokens}
        if limit is not None:
            for trial in (*plan_rehearsal(experiment), *plan_pilot(experiment), *plan_trials(experiment)):
                if graded := [attempt for attempt in history.counted_attempts(trial.id) if attempt.is_graded]:
                    self.release(trial, graded[-1].outcome)

    @property
    def spend(self) -> SpendTotal:
        """A copy of the record's total spend so far."""
        with self._lock:
            return replace(self._spend)

    @property
    def is_spent(self) -> bool:
        """Whether spending has reached the limit."""
        return self.limit is not None and self._spent_usd() >= self.limit

    def reason_to_stop(self) -> StopReason | None:
        """Return why nothing more may be spent: a cost that the run needs is unknown, or the limit is reached."""
        if self._unpriced:
            why = "the decision is on cost" if self.limit is None else "there is a budget"
            return _missing_prices(why, self._unpriced)
        for seat, answers in list(self._without_usage.items()):
            if answers >= _MAX_ANSWERS_WITHOUT_USAGE and seat not in self._with_usage:
                why = f"none of the {answers} answers on the seat {seat} had a token count"
                advice = "Use a provider that gives one, or take the cost out of [decision] and amend."
                return StopReason(StopKind.UNKNOWN_COST, f"the decision is on cost, but {why}", advice)
        if self.is_spent:
            text = f"the budget of ${self.limit:g} is spent (${self._spent_usd():.4g}). {_RAISE_BUDGET}"
            return StopReason(StopKind.BUDGET, text)
        return None

    def charge(self, trial: str, phase: str, spent: SpentRequest) -> None:
        """Add a request's cost to the total, and take it off what is reserved for its trial."""
        with self._lock:
            before = self._spent_usd()
            self._spend.add(spent, self._prices)
            if trial in self._reserved:
                self._reserved[trial] = max(0.0, self._reserved[trial] - (self._spent_usd() - before))
            if spent.ok:
                self._note_unknown_cost(spent, is_arms_cost=phase != self._judge_phase)

    def _note_unknown_cost(self, spent: SpentRequest, is_arms_cost: bool) -> None:
        if self.limit is not None or (is_arms_cost and self._decision.has_metric_ending_in("cost_usd")):
            for model in (spent.model, *dict(spent.others)):
                if self._prices.find_tiers(model) is None and model not in self._unpriced:
                    self._unpriced.append(model)
        if spent.tokens:
            self._with_usage.add(spent.seat)
        elif is_arms_cost and self._decision.has_metric_ending_in("cost_usd", *TOKEN_METRICS):
            self._without_usage[spent.seat] += 1

    def reserve_block(self, block: Sequence[PlannedTrial]) -> StopReason | None:
        """Reserve the block's expected cost. Return None, or why it does not fit (which may change as trials end)."""
        if self.limit is None:
            return None
        with self._lock:
            expected = {trial.id: fmean(self._costs[trial.arm] or [0]) for trial in block}
            left = self.limit - self._spent_usd() - sum(self._reserved.values())
            if self._reserved and not all(self._costs[trial.arm] for trial in block):
                return StopReason(StopKind.BUDGET, "the cost of a block is not known yet")
            if sum(expected.values()) > left:
                text = (
                    f"the next block would cost about ${sum(expected.values()):.4g}, and ${max(left, 0):.4g} of the "
                    f"budget of ${self.limit:g} is left. {_RAISE_BUDGET}"
                )
                return self.reason_to_stop() or StopReason(StopKind.BUDGET, text)
            self._reserved |= expected
        return None

    def release(self, trial: PlannedTrial, outcome: TrialOutcome | None) -> None:
        """Free what is reserved for a trial and, if it was graded, learn from it what its arm costs."""
        with self._lock:
            self._reserved.pop(trial.id, None)
            if outcome and outcome.fault is None:
                usages = [*(phase.usage for phase in outcome.phases), outcome.judge_usage().usage]
                used = [(model, t) for usage in usages for model, found in usage.items() for t in found]
                costs = (self._prices.cost(model, tokens) for model, tokens in used)
                self._costs[trial.arm].append(sum(cost.billed for cost in costs if cost))

    def _spent_usd(self) -> float:
        return self._spend.known + self._spend.estimated
