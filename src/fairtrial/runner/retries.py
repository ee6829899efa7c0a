"""Tries one trial until it is graded or out of attempts. Only a fault earns another try, never a score."""

import threading
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache

from fairtrial.core.faults import FAULT_ACTIONS, Fault, FaultAction, FaultKind
from fairtrial.core.hashing import digest_json
from fairtrial.core.run_control import Progress, StopKind, StopReason, StopSignal
from fairtrial.core.units import format_duration
from fairtrial.judge.view import make_blinding
from fairtrial.model.experiment import Phase
from fairtrial.model.outcome import TrialOutcome
from fairtrial.model.schedule import PlannedTrial, slugify
from fairtrial.record.entries import AttemptPurpose
from fairtrial.record.folder import Record
from fairtrial.runner.budget import Budget
from fairtrial.runner.recorder import AttemptRecorder
from fairtrial.runner.seats import SeatPool, SeatsByPhase
from fairtrial.trial.audit import AuditChecklist, build_checklist
from fairtrial.trial.spec import TrialSpec

# Finding these is what a rehearsal is for, so there they are not tried again.
BROKEN_ARM_FAULTS = (FaultKind.SETUP, FaultKind.NO_ANSWER)
_AMEND_ADVICE = '. Log a change outside [seats] with `fairtrial amend --reason "..."`'
_FAULT_REMEDIES = {
    FaultKind.REVOKED_KEY: ". Replace that seat's key or login, or take the seat out of `seats`",
    FaultKind.WRONG_ADDRESS: ". No model has ever answered there. Check that its server is up, and its `base_url` (or "
    "the variable that stands for it, such as ANTHROPIC_BASE_URL)" + _AMEND_ADVICE,
    FaultKind.WRONG_MODEL: _AMEND_ADVICE,
    FaultKind.INTERNAL_ERROR: ". This is a bug in fairtrial, so please report it",
    FaultKind.DISK_FULL: ". Free some space",
}
_MAX_BACKOFF_SECONDS = 3600.0
_MAX_FREE_REPEATS = 10  # of one trial; past this, a machine that keeps being suspended uses up its attempts
_MAX_GIVE_UPS_IN_A_ROW = 10  # past this it is an outage, and the rest of the queue would only burn its attempts


class RetryingRunner:
    def __init__(
        self,
        record: Record,
        journal: AttemptRecorder,
        seats: SeatPool,
        budget: Budget,
        control: StopSignal,
        progress: Progress,
    ) -> None:
        self._experiment = record.history.registration.experiment
        self._journal, self._orders, self._seats = journal, TrialSpecBuilder(record), seats
        self._budget, self._control, self._progress = budget, control, progress
        self._give_ups = 0
        self._checked: set[str] = set()
        self._check_locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def run_with_retries(self, slot: PlannedTrial, purpose: AttemptPurpose) -> TrialOutcome | None:
        """A graded outcome, or the fault at which it gave up. None if it is still to be run."""
        used = repeats = 0
        while not self._control.halted.is_set():
            final = self._final_faults(purpose, used + 1, repeats)
            with self._seats.acquire(slot, self._remaining_phases(slot)) as seated:
                if seated is None:
                    return None
                if not self._ready(slot, seated):
                    continue
                outcome = self._journal.run_attempt(slot.id, purpose, self._orders.for_trial(slot, seated), final)
                if outcome.fault is None:
                    self._give_ups = 0
                    return outcome
                # Still holding the seat, so that no waiting trial takes it before it is known to be spent.
                if self._stop_run_or_skip_seat(outcome.fault):
                    continue
            if FAULT_ACTIONS[outcome.fault.kind] is FaultAction.REPEAT and repeats < _MAX_FREE_REPEATS:
                repeats += 1
                self._progress.say(f"{slot.id} met the fault {outcome.fault}. It is not scored; trying again.")
                continue
            if outcome.fault.kind in final:
                self._give_up(slot, outcome.fault)
                return outcome
            used += 1
            self._back_off(slot, outcome.fault, used)
        return None

    def check_seats(self, block: Sequence[PlannedTrial]) -> None:
        """Check the seats of every arm of a block, so that no arm spends before another is found unable to."""
        if not self._experiment.seats:
            return
        for slot in block:
            with self._seats.acquire(slot, self._remaining_phases(slot)) as seated:
                self._check_assigned_seats(slot, seated or {})

    def _remaining_phases(self, slot: PlannedTrial) -> tuple[Phase, ...]:
        earlier = self._orders.find_resume_point(slot)
        judging = (self._experiment.judge.phase,) if self._experiment.judge else ()
        if earlier and earlier.delivered:
            return judging
        return (*self._experiment.arm(slot.arm).phases[len(earlier.phases) if earlier else 0 :], *judging)

    def _final_faults(self, purpose: AttemptPurpose, number: int, repeats: int) -> Collection[FaultKind]:
        """Return the kinds of fault at which the trial is given up, if attempt `number` meets one."""
        if number < self._experiment.limits.attempts:
            return BROKEN_ARM_FAULTS if purpose == "rehearsal" else ()
        actions = [FaultAction.WAIT, FaultAction.RETRY]
        if repeats >= _MAX_FREE_REPEATS:
            actions.append(FaultAction.REPEAT)
        return [kind for kind, action in FAULT_ACTIONS.items() if action in actions]

    def _check_assigned_seats(self, slot: PlannedTrial, seated: SeatsByPhase) -> None:
        for phase in self._remaining_phases(slot):
            if phase.agent and phase.name in seated and not self._budget.is_spent:
                self._check_seat(slot, phase, seated[phase.name])

    def _ready(self, slot: PlannedTrial, seated: SeatsByPhase) -> bool:
        self._check_assigned_seats(slot, seated)
        if seated and (refusal := self._budget.reason_to_stop()):
            self._control.halt(refusal)
        return not self._control.halted.is_set() and not any(map(self._seats.is_out_of_quota, seated.values()))

    def _check_seat(self, slot: PlannedTrial, phase: Phase, seat: str) -> None:
        """A seat can be signed in and yet have no quota, and only a real request shows it."""
        name = f"check.{slugify(seat)}.{digest_json([phase.agent, phase.agent_version, phase.model])[:8]}"
        with self._check_locks[name]:
            if name in self._checked or self._control.halted.is_set() or self._seats.is_out_of_quota(seat):
                return
            fault = self._journal.run_attempt(name, "check", self._orders.for_seat_check(slot, phase, seat)).fault
            # Any other fault may be passing, or the arm's: the trial itself will show which.
            if fault is None or not self._stop_run_or_skip_seat(fault):
                self._checked.add(name)

    def _stop_run_or_skip_seat(self, fault: Fault) -> bool:
        action, expired = FAULT_ACTIONS[fault.kind], fault.detail if fault.kind is FaultKind.EXPIRED_LOGIN else ""
        if action is FaultAction.STOP:
            reason = self._budget.reason_to_stop() if fault.kind is FaultKind.BUDGET else None
            text = f"it met the fault {fault}{_FAULT_REMEDIES.get(fault.kind, '')}"
            self._control.halt(reason or StopReason(StopKind.FAULT, text))
        elif action is FaultAction.MOVE and self._seats.mark_out_of_quota(fault.seat or "", fault.retry_after, expired):
            self._checked = {
                name for name in self._checked if not name.startswith(f"check.{slugify(fault.seat or '')}.")
            }
            state = "has an expired login" if expired else "is out of quota"
            self._progress.say(f"The seat {fault.seat} {state} ({fault.detail}). Skipping it.")
        return action in (FaultAction.STOP, FaultAction.MOVE)

    def _back_off(self, slot: PlannedTrial, fault: Fault, used: int) -> None:
        backoff = self._experiment.limits.backoff
        wait = min(max(backoff * 2 ** min(used - 1, 20), fault.retry_after or 0), max(_MAX_BACKOFF_SECONDS, backoff))
        self._progress.say(
            f"{slot.id} met the fault {fault}. It is not scored; trying again in {format_duration(wait)}."
        )
        if FAULT_ACTIONS[fault.kind] is FaultAction.WAIT and fault.seat:
            self._seats.pause(fault.seat, wait)
        self._control.halted.wait(wait)

    def _give_up(self, slot: PlannedTrial, fault: Fault) -> None:
        self._progress.say(f"{slot.id} met the fault {fault}. It is not scored; the next run tries it again.")
        self._give_ups += 1
        if self._give_ups >= _MAX_GIVE_UPS_IN_A_ROW:
            text = f"{self._give_ups} trials in a row ran out of attempts, the last with {fault}"
            self._control.halt(StopReason(StopKind.FAULT, text))


class TrialSpecBuilder:
    def __init__(self, record: Record) -> None:
        self._record, self._registration = record, record.history.registration
        self._experiment = self._registration.experiment
        self._tasks = {task.name: task for task in self._experiment.tasks}
        keys = [calibration.key for calibration in self._registration.calibrations.values()]
        self._reserved = tuple(sorted({name for key in keys for name in (*key.layers, *key.metrics)}))
        self._watch = cache(self._watch_for)
        self._blind = cache(lambda task: make_blinding(self._experiment, self._tasks[task], record.blobs))

    def find_resume_point(self, slot: PlannedTrial) -> TrialOutcome | None:
        """The attempt to go on from, so that a finished phase is never bought twice."""
        attempts = self._record.history.counted_attempts(slot.id)
        if not attempts or attempts[-1].is_graded:
            return None
        # A rehearsal is never set aside, so one from before an amendment could be of another arm.
        usable = [
            a
            for a in attempts
            if slot.block >= 0 or a.registration_fingerprint == self._record.history.registration_fingerprint
        ]
        for attempt in reversed(usable):
            if attempt.is_graded:
                break
            if attempt.outcome and attempt.outcome.phases:
                return attempt.outcome.replace(files={}, fault=None)
        return None

    def for_trial(self, slot: PlannedTrial, seated: SeatsByPhase) -> TrialSpec:
        experiment = self._experiment
        return TrialSpec(
            arm=experiment.arm(slot.arm),
            task=self._tasks[slot.task],
            start=self._registration.starts[slot.task][slot.arm],
            key=self._registration.calibrations[slot.task].key,
            seed=slot.seed,
            checklist=self._watch(slot.task, slot.arm),
            backoff=experiment.limits.backoff,
            tools=experiment.tools,
            seats={seat: experiment.seats[seat] for seat in seated.values()},
            seat_by_phase=seated,
            agents=self._registration.agents,
            reserved_metrics=self._reserved,
            resume=self.find_resume_point(slot),
            judge=experiment.judge,
            blind=self._blind(slot.task),
        )

    def for_seat_check(self, slot: PlannedTrial, phase: Phase, seat: str) -> TrialSpec:
        """Return the trial's spec, marked so that only the seat of `phase` is checked."""
        return self.for_trial(slot, {phase.name: seat}).replace(check_only=phase, resume=None)

    def _watch_for(self, task: str, arm: str) -> AuditChecklist:
        starts = self._registration.starts[task]
        return build_checklist(
            self._experiment, self._tasks[task], self._experiment.arm(arm), starts, self._record.blobs
        )
