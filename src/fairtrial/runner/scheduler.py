"""Launches trials in order, a number at a time, in as many passes as the seats' quota calls for.

Takes each look as soon as all its trials are graded, and says which trials are still worth launching.
"""

import os
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from itertools import groupby

from fairtrial.analysis.from_record import build_table
from fairtrial.analysis.verdicts import compare_arms, mark_unneeded_trials
from fairtrial.core import limits
from fairtrial.core.errors import is_disk_full_error
from fairtrial.core.run_control import Progress, StopKind, StopReason, StopSignal
from fairtrial.core.text import format_count, join_names
from fairtrial.core.units import format_duration
from fairtrial.model.outcome import TrialOutcome
from fairtrial.model.schedule import PlannedTrial
from fairtrial.record import entries
from fairtrial.record.entries import AttemptPurpose
from fairtrial.record.folder import RecordWriter
from fairtrial.runner.budget import Budget
from fairtrial.runner.executor import Executor
from fairtrial.runner.retries import RetryingRunner
from fairtrial.runner.seats import SeatPool

_RunningTrials = dict[Future[TrialOutcome | None], PlannedTrial]

_DRIVER_FAILED = StopReason(StopKind.ERROR, "the driver failed")
_CORES = os.cpu_count() or 1
# Trials that start together also end together, and then queue for the cores again. Spacing them out breaks that up.
_SECONDS_BETWEEN_LAUNCHES = 0.08 / _CORES


class PendingTrials:
    """Says which trials are still needed. It is asked before each launch, since a look may have been taken."""

    def __init__(self, slots: Sequence[PlannedTrial]) -> None:
        self.needed = {slot.id for slot in slots}

    def select(self, slots: Sequence[PlannedTrial]) -> list[PlannedTrial]:
        return [slot for slot in slots if slot.id in self.needed]

    def may_launch(self, slot: PlannedTrial) -> bool:
        return True

    def mark_graded(self, slot: PlannedTrial) -> None:
        self.needed.discard(slot.id)


@dataclass(frozen=True)
class Scheduler:
    attempts: RetryingRunner
    seats: SeatPool
    budget: Budget
    control: StopSignal
    progress: Progress
    executor: Executor
    waits_for_quota: bool

    def run_trials(
        self, slots: Sequence[PlannedTrial], purpose: AttemptPurpose, gate: PendingTrials
    ) -> Iterator[tuple[PlannedTrial, TrialOutcome]]:
        """Yields each trial as it is graded or given up."""
        while slots and not self.control.halted.is_set():
            settled, deferred = set(), False
            for slot, outcome in self._run_one_pass(slots, purpose, gate):
                deferred |= outcome is None
                if outcome:
                    settled.add(slot.id)
                    yield slot, outcome
            slots = [slot for slot in gate.select(slots) if slot.id not in settled]
            if not deferred:
                return  # whatever is left waits for a look, which waits for a trial that was given up
            if slots and not self.control.halted.is_set():
                self._wait_for_quota(made_progress=bool(settled))

    def _wait_for_quota(self, made_progress: bool) -> None:
        seconds, names = self.seats.seconds_until_quota(), join_names(self.seats.out_of_quota)
        expired = self.seats.describe_expired_logins()
        if self.waits_for_quota:
            why = f"Waiting, because {expired}" if expired else f"No quota on {names}"
            self.progress.say(f"{why}. Looking again in {format_duration(seconds)}.")
            self.control.halted.wait(seconds)
        elif seconds or not made_progress:
            text = expired or f"no seat has quota left ({names}). With --wait, a run sleeps until one has"
            self.control.halt(StopReason(StopKind.NO_QUOTA, text))
        self.seats.restore_due_seats()

    def _run_one_pass(
        self, slots: Sequence[PlannedTrial], purpose: AttemptPurpose, gate: PendingTrials
    ) -> Iterator[tuple[PlannedTrial, TrialOutcome | None]]:
        blocks = deque(list(block) for _, block in groupby(slots, lambda slot: slot.block))
        admitted: deque[PlannedTrial] = deque()
        running: _RunningTrials = {}
        launched = 0.0
        with ThreadPoolExecutor(limits.JOBS) as pool:
            try:
                while True:
                    while self._has_free_job(running) and self._has_next(blocks, admitted, running, gate):
                        if len(running) > _CORES:
                            time.sleep(max(launched + _SECONDS_BETWEEN_LAUNCHES - time.monotonic(), 0))
                        slot = admitted.popleft()
                        running[pool.submit(self.attempts.run_with_retries, slot, purpose)] = slot
                        launched = time.monotonic()
                    if not running:
                        return
                    for future in wait(running, timeout=0.5, return_when=FIRST_COMPLETED).done:
                        slot = running.pop(future)
                        self.budget.release(slot, future.result())
                        yield slot, future.result()
            except BaseException as error:
                if isinstance(error, KeyboardInterrupt | SystemExit) or is_disk_full_error(error):
                    self.control.cancel(_DRIVER_FAILED)
                else:  # the trials under way are paid for, and each ledgers its own end
                    self.control.halt(_DRIVER_FAILED)
                    if under_way := sum(not future.done() for future in running):
                        self.progress.say(
                            f"Stopping on an error, once {format_count(under_way, 'running trial')} can end."
                        )
                raise

    def _has_free_job(self, running: _RunningTrials) -> bool:
        return len(running) < min(self.executor.jobs(), limits.JOBS)

    def _has_next(
        self,
        blocks: deque[list[PlannedTrial]],
        admitted: deque[PlannedTrial],
        running: _RunningTrials,
        gate: PendingTrials,
    ) -> bool:
        while not self.control.halted.is_set():
            if admitted:
                if admitted[0].id in gate.needed:
                    return True
                self.budget.release(admitted.popleft(), None)
                continue
            if not blocks:
                break
            block = gate.select(blocks[0])
            if block and not gate.may_launch(block[0]):
                break
            if block and (refusal := self.budget.reserve_block(block)):
                if not running:
                    self.control.halt(refusal)
                break
            if not running:
                self.attempts.check_seats(block)
            blocks.popleft()
            admitted.extend(block)
        return False


class LookTracker(PendingTrials):
    def __init__(self, record: RecordWriter, control: StopSignal, progress: Progress) -> None:
        self._record, self._control, self._progress = record, control, progress
        self._taken: dict[str, int] = {}
        self._take_due_looks()

    def may_launch(self, slot: PlannedTrial) -> bool:
        """No further than the look after the pending one, since trials past a stop cost money."""
        return self._stages[slot.id] <= self._horizon

    def mark_graded(self, slot: PlannedTrial) -> None:
        super().mark_graded(slot)
        awaited = [trials for trials in self._awaited if slot.id in trials]
        for trials in awaited:
            trials.remove(slot.id)
        if not all(awaited):
            self._take_due_looks()

    def _take_due_looks(self) -> None:
        table = build_table(self._record.history)
        comparisons = compare_arms(table)
        table, sizes = mark_unneeded_trials(table, comparisons), [look[0] for look in table.rule.looks]
        self._stages = {trial.id: table.smallest_look_size(trial) for trial in table.trials}
        self.needed = {trial.id for trial in table.trials if trial.status in ("pending", "faulted")}
        undecided = [comparison for comparison in comparisons if comparison.verdict == "incomplete"]
        pending = {comparison.arm: sizes[len(comparison.looks)] for comparison in undecided}
        self._awaited = [
            {
                trial.id
                for trial in table.comparison_trials(arm)
                if trial.id in self.needed and table.smallest_look_size(trial) <= size
            }
            for arm, size in pending.items()
        ]
        self._horizon = next((size for size in sizes if size > min(pending.values(), default=0)), sizes[-1])
        if not all(self._awaited):
            metrics = join_names([table.rule.metric, *table.rule.guards])
            text = (
                f"a graded trial has no value for {metrics}, so no verdict can be reached. Do as the finding "
                "`unknown-metric` says, or decide on another metric, and log that with `fairtrial amend`"
            )
            self._control.halt(StopReason(StopKind.UNKNOWN_METRIC, text))
        for comparison in comparisons if self._taken else ():
            if len(comparison.looks) > self._taken[comparison.arm]:
                ends = comparison.verdict != "incomplete"
                self._record.append(entries.LookEntry(arm=comparison.arm, number=len(comparison.looks), ends=ends))
                if comparison.stopped_early:
                    self._progress.say(f"Look {len(comparison.looks)} of {len(sizes)} settles {comparison.arm}.")
        self._taken = {comparison.arm: len(comparison.looks) for comparison in comparisons}
