"""Detects a model that changes behind its name, and arms that should differ in model but get the same one.

These cases stop the run with the fault `wrong-model`:
- The agent's main conversation never asks for the declared model. The remedy is to declare one that the agent does not
  replace.
- A name's model changes on a seat, or a seat gains an alias to another model once scores exist. The remedy is to name
  the first model in the seat's `models`, or to change `model` and amend.
- One model serves two arms that declare different ones. The remedy is to fix the names, or to set `design.a_a`.
"""

import threading
from collections import defaultdict
from collections.abc import Iterator

from fairtrial.core.faults import Fault, FaultKind
from fairtrial.core.usage import ModelNames
from fairtrial.gateway.model_names import is_requested_model, is_same_model_name, resolve_seat_alias
from fairtrial.model.declared_models import declare_different_models, find_declared_model, routes_between_models
from fairtrial.model.experiment import Phase, Seat
from fairtrial.model.outcome import TrialOutcome
from fairtrial.model.schedule import plan_trials
from fairtrial.record.history import History


class ModelPins:
    """Remembers which model served each requested name, in the trials that count and so far in this run."""

    def __init__(self, history: History) -> None:
        self._experiment = history.registration.experiment
        early = sum(not amendment.after_data for _, amendment in history.amendments)
        self._seats_before_data = history.registrations[early][1].experiment.seats  # the last before any score
        self._served: dict[str, dict[str, str]] = defaultdict(dict)  # requested -> seat -> served
        self._by_phase: dict[str, dict[str, str]] = defaultdict(dict)  # phase -> arm -> served
        self._lock = threading.Lock()
        if self._experiment.seats:
            for trial in plan_trials(self._experiment):
                for attempt in history.counted_attempts(trial.id):
                    if attempt.outcome:
                        self._remember_models(trial.arm, attempt.outcome, attempt.seats)
        self._pinned_earlier = set(self._served)

    def check_and_pin(self, arm: str, outcome: TrialOutcome, seats: dict[str, str]) -> Fault | None:
        """Return a fault if the wrong model served an attempt. Otherwise remember the models that served it."""
        with self._lock:
            for seat, names in self._models_by_seat(outcome, seats):
                if problem := self._describe_model_change(seat, names):
                    return Fault(kind=FaultKind.WRONG_MODEL, detail=problem, seat=seat)
            for phase, served in self._models_by_phase(arm, outcome):
                if problem := self._describe_shared_model(arm, phase, served):
                    return Fault(kind=FaultKind.WRONG_MODEL, detail=problem)
            self._remember_models(arm, outcome, seats)
        return None

    def _remember_models(self, arm: str, outcome: TrialOutcome, seats: dict[str, str]) -> None:
        for seat, names in self._models_by_seat(outcome, seats):
            self._served[names.requested].setdefault(seat, names.served)
        for phase, served in self._models_by_phase(arm, outcome):
            self._by_phase[phase.name].setdefault(arm, served)

    def _models_by_seat(self, outcome: TrialOutcome, seats: dict[str, str]) -> Iterator[tuple[str, ModelNames]]:
        for phase in outcome.phases:
            yield from ((phase.seat or "", names) for names in phase.models)
        if self._experiment.judge:
            seat = seats.get(self._experiment.judge.phase.name, "")
            yield from ((seat, names) for names in outcome.judge_usage().models)

    def _models_by_phase(self, arm: str, outcome: TrialOutcome) -> Iterator[tuple[Phase, str]]:
        """Yield each phase of the arm with the model that served it, unless its agent picks one for each task."""
        planned = {phase.name: phase for phase in self._experiment.arm(arm).phases}
        for done in outcome.phases:
            phase = planned.get(done.name)
            if phase and not routes_between_models(phase) and (names := find_declared_model(phase, done.models)):
                yield phase, names.served

    def _describe_model_change(self, seat: str, names: ModelNames) -> str | None:
        requested, served, pinned = names.requested, names.served, self._served[names.requested]
        if seat in pinned:
            earlier = [pinned[seat]]
        elif requested in self._pinned_earlier and self._has_new_alias(seat, requested):
            earlier = [] if is_requested_model(requested, served) else list(pinned.values())
        else:
            earlier = []
        if not earlier or any(is_same_model_name(before, served) for before in earlier):
            return None
        return (
            f"{requested} was answered by {earlier[0]} until now, and then by {served}. To go on with the first, make "
            "the seat's `models` ask for it. To start again with the second, change the arm's `model` and amend"
        )

    def _has_new_alias(self, seat: str, requested: str) -> bool:
        now, before = (seats.get(seat, Seat()).models for seats in (self._experiment.seats, self._seats_before_data))
        return resolve_seat_alias(requested, now) != resolve_seat_alias(requested, before)

    def _describe_shared_model(self, arm: str, phase: Phase, served: str) -> str | None:
        if self._experiment.design.a_a:
            return None
        for other, theirs in self._by_phase[phase.name].items():
            rival = next(each for each in self._experiment.arm(other).phases if each.name == phase.name)
            is_same = is_same_model_name(served, theirs) and is_requested_model(served, theirs)
            if is_same and declare_different_models(phase, rival):
                return (
                    f"the arms {other} and {arm} are meant to differ in model, but {served} answered both. Fix their "
                    "`model` or the seat's `models` or, if one model is intended, set a_a = true under [design]"
                )
        return None
