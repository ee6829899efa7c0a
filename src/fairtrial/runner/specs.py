"""Writes the order for each attempt."""

from functools import cache

from fairtrial.judge.view import make_blinding
from fairtrial.model.experiment import Phase
from fairtrial.model.outcome import TrialOutcome
from fairtrial.model.schedule import PlannedTrial
from fairtrial.record.folder import Record
from fairtrial.runner.seats import SeatsByPhase
from fairtrial.trial.audit import AuditChecklist, build_checklist
from fairtrial.trial.spec import TrialSpec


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
