"""Writes the order for each attempt."""

from functools import cache

from fairtrial.core.outcome import TrialOutcome
from fairtrial.design.blinding import blind_for
from fairtrial.design.model import Phase
from fairtrial.design.schedule import Slot
from fairtrial.record.record import Record
from fairtrial.running.seats import Seated
from fairtrial.trial.audit import Watch, watch_for
from fairtrial.trial.order import TrialOrder


class Orders:
    def __init__(self, record: Record) -> None:
        self._record, self._registration = record, record.history.registration
        self._experiment = self._registration.experiment
        self._tasks = {task.name: task for task in self._experiment.tasks}
        keys = [calibration.key for calibration in self._registration.calibrations.values()]
        self._reserved = tuple(sorted({name for key in keys for name in (*key.layers, *key.metrics)}))
        self._watch = cache(self._watch_for)
        self._blind = cache(lambda task: blind_for(self._experiment, self._tasks[task], record.blobs))

    def finished_phases(self, slot: Slot) -> TrialOutcome | None:
        """The attempt to go on from, so that a finished phase is never bought twice."""
        attempts = self._record.history.counted(slot.id)
        if not attempts or attempts[-1].graded:
            return None
        # A rehearsal is never set aside, so one from before an amendment could be of another arm.
        usable = [a for a in attempts if slot.block >= 0 or a.basis == self._record.history.basis]
        for attempt in reversed(usable):
            if attempt.graded:
                break
            if attempt.outcome and attempt.outcome.phases:
                return attempt.outcome.but(files={}, fault=None)
        return None

    def for_trial(self, slot: Slot, seated: Seated) -> TrialOrder:
        experiment = self._experiment
        return TrialOrder(
            arm=experiment.arm(slot.arm),
            task=self._tasks[slot.task],
            start=self._registration.starts[slot.task][slot.arm],
            key=self._registration.calibrations[slot.task].key,
            seed=slot.seed,
            watch=self._watch(slot.task, slot.arm),
            backoff=experiment.limits.backoff,
            tools=experiment.tools,
            seats={seat: experiment.seats[seat] for seat in seated.values()},
            seated=seated,
            agents=self._registration.agents,
            reserved=self._reserved,
            resume=self.finished_phases(slot),
            judge=experiment.judge,
            blind=self._blind(slot.task),
        )

    def for_check(self, slot: Slot, phase: Phase, seat: str) -> TrialOrder:
        """Return the trial's spec, marked so that only the seat of `phase` is checked."""
        return self.for_trial(slot, {phase.name: seat}).but(check_only=phase, resume=None)

    def _watch_for(self, task: str, arm: str) -> Watch:
        starts = self._registration.starts[task]
        return watch_for(self._experiment, self._tasks[task], self._experiment.arm(arm), starts, self._record.blobs)
