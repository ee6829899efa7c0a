"""Attempts one trial until it is graded or out of attempts. Only a fault earns another attempt, never a score.

A trial that used up `limits.attempts` is `faulted`, and the next run tries it again. A trial's first ten `paused`
faults cost no attempt. Each seat is checked before a run first uses it, except for a `command`.
"""

import threading
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache, partial

from fairtrial.core.faults import FAULT_ACTIONS, Fault, FaultAction, FaultKind
from fairtrial.core.hashing import digest_json
from fairtrial.core.run_control import Progress, StopKind, StopReason
from fairtrial.core.text import format_duration
from fairtrial.judge.view import make_blinding
from fairtrial.model.experiment import Phase
from fairtrial.model.outcome import TrialOutcome
from fairtrial.model.schedule import PlannedTrial, slugify
from fairtrial.record.entries import AttemptPurpose
from fairtrial.record.folder import Record
from fairtrial.runner.recorder import AttemptRecorder
from fairtrial.runner.seats import SeatPool, SeatsByPhase
from fairtrial.trial.audit import AuditChecklist, add_sections_to_checklist, build_checklist
from fairtrial.trial.spec import AblatedFile, TrialSpec

# Finding these is what a rehearsal is for, so there they are not tried again.
BROKEN_ARM_FAULTS = (FaultKind.SETUP, FaultKind.NO_ANSWER)
_AMEND_ADVICE = '. Log a change outside [seats] with `fairtrial amend --reason "..."`'
_FAULT_REMEDIES = {
    FaultKind.REVOKED_KEY: ". Replace that seat's key or login, or take the seat out of `seats`",
    FaultKind.WRONG_ADDRESS: ". No model has ever answered there. Check that its server is up, and its `base_url` (or "
    "the variable that stands for it, such as ANTHROPIC_BASE_URL)" + _AMEND_ADVICE,
    FaultKind.WRONG_MODEL: _AMEND_ADVICE,
    FaultKind.INTERNAL_ERROR: ". This is a bug in fairtrial, so please report it",
    FaultKind.BAD_CHECK: '. Mend the check, and log that with `fairtrial regrade --reason "..."`',
    FaultKind.DISK_FULL: ". Free some space",
}
_MAX_BACKOFF_SECONDS = 3600.0
_MAX_FREE_REPEATS = 10  # of one trial; past this, a machine that keeps being suspended uses up its attempts
_MAX_GIVE_UPS_IN_A_ROW = 10  # past this it is an outage, and the rest of the queue would only burn its attempts


class RetryingRunner:
    """Runs a trial on checked seats, and after a fault retries it, changes its seat or halts the run."""

    def __init__(self, recorder: AttemptRecorder, seats: SeatPool, progress: Progress) -> None:
        self._experiment = recorder.record.history.registration.experiment
        self._recorder, self._specs, self._seats = recorder, SpecBuilder(recorder.record), seats
        self._budget, self._stop, self._progress = recorder.budget, recorder.stop, progress
        self._tasks_with_judged_checks = {task.name for task in self._experiment.tasks if task.checks_of_kind("judge")}
        self._tracker = recorder.tracker
        self._give_ups = 0
        self._checked: set[str] = set()
        self._check_locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def run_with_retries(self, trial: PlannedTrial, purpose: AttemptPurpose) -> TrialOutcome | None:
        """Return the trial's graded outcome, or the one at which it was given up, or None if it is still to run."""
        with self._tracker.track(trial.id):
            return self._attempt_until_done(trial, purpose)

    def _attempt_until_done(self, trial: PlannedTrial, purpose: AttemptPurpose) -> TrialOutcome | None:
        used = repeats = 0
        while not self._stop.halted.is_set():
            final = self._final_faults(purpose, used + 1, repeats)
            on_wait = partial(self._tracker.note_wait, trial.id)
            with self._seats.acquire(trial, self._remaining_phases(trial), on_wait) as seats:
                if seats is None:
                    return None
                if not self._is_ready_to_start(trial, seats):
                    continue
                outcome = self._recorder.run_attempt(trial.id, purpose, self._specs.build(trial, seats), final)
                if outcome.fault is None:
                    self._give_ups = 0
                    return outcome
                # Still holding the seat, so that no waiting trial takes it before it is known to be out of quota.
                if self._stop_run_or_skip_seat(outcome.fault):
                    continue
            if FAULT_ACTIONS[outcome.fault.kind] is FaultAction.REPEAT and repeats < _MAX_FREE_REPEATS:
                repeats += 1
                self._report_fault(trial, outcome.fault, "trying again")
                continue
            if outcome.fault.kind in final:
                self._give_up(trial, outcome.fault)
                return outcome
            used += 1
            self._back_off(trial, outcome.fault, used)
        return None

    def check_seats(self, block: Sequence[PlannedTrial]) -> None:
        """Check the seats of every arm of a block, so that no arm spends before another is found unable to."""
        if not self._experiment.seats:
            return
        for trial in block:
            with self._seats.acquire(trial, self._remaining_phases(trial)) as seats:
                self._check_assigned_seats(trial, seats or {})

    def _remaining_phases(self, trial: PlannedTrial) -> tuple[Phase, ...]:
        earlier, judge = self._specs.find_resume_point(trial), self._experiment.judge
        phases = self._experiment.arm(trial.arm).phases
        if earlier:
            phases = () if earlier.delivered else phases[len(earlier.phases) :]
        is_judged = self._experiment.rubric_judge or trial.task in self._tasks_with_judged_checks
        return (*phases, judge.phase) if judge and is_judged else phases

    def _final_faults(self, purpose: AttemptPurpose, number: int, repeats: int) -> Collection[FaultKind]:
        """Return the kinds of fault at which the trial is given up, if attempt `number` meets one."""
        if number < self._experiment.limits.attempts:
            return BROKEN_ARM_FAULTS if purpose == "rehearsal" else ()
        actions = [FaultAction.WAIT, FaultAction.RETRY]
        if repeats >= _MAX_FREE_REPEATS:
            actions.append(FaultAction.REPEAT)
        return [kind for kind, action in FAULT_ACTIONS.items() if action in actions]

    def _check_assigned_seats(self, trial: PlannedTrial, seats: SeatsByPhase) -> None:
        for phase in self._remaining_phases(trial):
            if phase.agent and phase.name in seats and not self._budget.is_spent:
                self._check_seat(trial, phase, seats[phase.name])

    def _is_ready_to_start(self, trial: PlannedTrial, seats: SeatsByPhase) -> bool:
        self._check_assigned_seats(trial, seats)
        if seats and (reason := self._budget.reason_to_stop()):
            self._stop.halt(reason)
        return not self._stop.halted.is_set() and not any(map(self._seats.is_out_of_quota, seats.values()))

    def _check_seat(self, trial: PlannedTrial, phase: Phase, seat: str) -> None:
        """Send one real request through the seat, since a seat can be signed in and yet have no quota."""
        name = f"check.{slugify(seat)}.{digest_json([phase.agent, phase.agent_version, phase.model])[:8]}"
        if name not in self._checked:
            self._tracker.note_wait(trial.id, f"for the check of the seat {seat}")
        with self._check_locks[name]:
            if name in self._checked or self._stop.halted.is_set() or self._seats.is_out_of_quota(seat):
                return
            spec = self._specs.build(trial, {phase.name: seat}).replace(check_only=phase, resume=None)
            with self._tracker.track(name):
                fault = self._recorder.run_attempt(name, "check", spec).fault
            # Any other fault may be passing, or the arm's: the trial itself will show which.
            if fault is None or not self._stop_run_or_skip_seat(fault):
                self._checked.add(name)

    def _stop_run_or_skip_seat(self, fault: Fault) -> bool:
        """Halt the run or take the seat out of use, if the fault calls for either. Return whether it does."""
        action, seat = FAULT_ACTIONS[fault.kind], fault.seat or ""
        expired = fault.detail if fault.kind is FaultKind.EXPIRED_LOGIN else ""
        if action is FaultAction.STOP:
            reason = self._budget.reason_to_stop() if fault.kind is FaultKind.BUDGET else None
            text = f"it met the fault {fault}{_FAULT_REMEDIES.get(fault.kind, '')}"
            self._stop.halt(reason or StopReason(StopKind.FAULT, text))
        elif action is FaultAction.MOVE and self._seats.mark_out_of_quota(seat, fault.retry_after, expired):
            self._checked = {name for name in self._checked if not name.startswith(f"check.{slugify(seat)}.")}
            state = "has an expired login" if expired else "is out of quota"
            self._progress.say(f"The seat {fault.seat} {state} ({fault.detail}). Skipping it.")
        return action in (FaultAction.STOP, FaultAction.MOVE)

    def _back_off(self, trial: PlannedTrial, fault: Fault, used: int) -> None:
        backoff = self._experiment.limits.backoff
        wait = min(max(backoff * 2 ** min(used - 1, 20), fault.retry_after or 0), max(_MAX_BACKOFF_SECONDS, backoff))
        self._report_fault(trial, fault, f"trying again in {format_duration(wait)}")
        if FAULT_ACTIONS[fault.kind] is FaultAction.WAIT and fault.seat:
            self._seats.pause(fault.seat, wait)
        self._tracker.note_backoff(trial.id, fault.kind, wait)
        self._stop.halted.wait(wait)

    def _give_up(self, trial: PlannedTrial, fault: Fault) -> None:
        self._report_fault(trial, fault, "the next run tries it again")
        self._give_ups += 1
        if self._give_ups >= _MAX_GIVE_UPS_IN_A_ROW:
            text = f"{self._give_ups} trials in a row ran out of attempts, the last with {fault}"
            self._stop.halt(StopReason(StopKind.FAULT, text))

    def _report_fault(self, trial: PlannedTrial, fault: Fault, what_next: str) -> None:
        self._progress.say(f"{trial.id} met the fault {fault}. It is not scored; {what_next}.")


class SpecBuilder:
    """Builds the spec for a trial's next attempt from the registration and the attempts so far."""

    def __init__(self, record: Record) -> None:
        self._record, self._registration = record, record.history.registration
        self._experiment = self._registration.experiment
        self._tasks = {task.name: task for task in self._experiment.tasks}
        keys = [calibration.key for calibration in self._registration.calibrations.values()]
        self._reserved = tuple(sorted({name for key in keys for name in (*key.layers, *key.metrics)}))
        self._checklist = cache(self._build_checklist)
        self._blind = cache(lambda task: make_blinding(self._experiment, self._tasks[task], record.blobs))

    def find_resume_point(self, trial: PlannedTrial) -> TrialOutcome | None:
        """Return the phases that an earlier attempt finished, if any, so that none is paid for twice."""
        history = self._record.history
        attempts = history.counted_attempts(trial.id)
        if not attempts or attempts[-1].is_graded:
            return None
        if trial.block < 0:  # a rehearsal is never set aside, so one from before an amendment could be of another arm
            attempts = [a for a in attempts if a.registration_fingerprint == history.registration_fingerprint]
        for attempt in reversed(attempts):
            if attempt.is_graded:
                break
            if attempt.outcome and attempt.outcome.phases:
                return attempt.outcome.replace(files={}, fault=None)
        return None

    def build(self, trial: PlannedTrial, seats: SeatsByPhase) -> TrialSpec:
        experiment, task, checklist = self._experiment, self._tasks[trial.task], self._checklist(trial.task, trial.arm)
        return TrialSpec(
            arm=experiment.arm(trial.arm),
            task=task,
            start=self._registration.starts[trial.task][trial.arm],
            key=self._registration.calibrations[trial.task].key,
            seed=trial.seed,
            checklist=add_sections_to_checklist(checklist, experiment, task, trial.sections, self._record.blobs),
            backoff=experiment.limits.backoff,
            tools=experiment.tools,
            seats={seat: experiment.seats[seat] for seat in seats.values()},
            seat_by_phase=seats,
            agents=self._registration.agents,
            reserved_metrics=self._reserved,
            resume=self.find_resume_point(trial),
            judge=experiment.judge,
            blind=self._blind(trial.task),
            may_end_early=experiment.may_end_early(task),
            ablated=self._build_ablated_file(trial),
        )

    def _build_ablated_file(self, trial: PlannedTrial) -> AblatedFile | None:
        if (ablation := self._experiment.ablation) is None:
            return None
        text = ablation.assemble(trial.sections, self._record.blobs)
        return AblatedFile(text=text, paths=ablation.paths, skill=ablation.skill)

    def _build_checklist(self, task: str, arm: str) -> AuditChecklist:
        experiment, starts = self._experiment, self._registration.starts[task]
        return build_checklist(experiment, self._tasks[task], experiment.arm(arm), starts, self._record.blobs)
