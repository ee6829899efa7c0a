"""Launches trials in order, a number at a time, in as many passes as the seats' quota calls for."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from itertools import groupby

from fairtrial.core import limits
from fairtrial.core.disk__1_disk import is_disk_full_error
from fairtrial.core.run_control import Progress, StopSignal
from fairtrial.core.text import format_count, join_names
from fairtrial.core.units import format_duration
from fairtrial.model.outcome__2_outcome import TrialOutcome
from fairtrial.model.schedule import PlannedTrial
from fairtrial.record.entries import AttemptPurpose
from fairtrial.runner.budget import Budget
from fairtrial.runner.retries import RetryingRunner
from fairtrial.runner.seats import SeatPool

_RunningTrials = dict[Future[TrialOutcome | None], PlannedTrial]

_CORES = os.cpu_count() or 1
# Trials that start together also end together, and then queue for the cores again. Spacing them out breaks that up.
_SECONDS_BETWEEN_LAUNCHES = 0.08 / _CORES


@dataclass(frozen=True)
class LaunchFilter:
    """Asked just before each launch, since a look may have been taken meanwhile."""

    is_needed: Callable[[PlannedTrial], bool] = lambda _: True
    may_launch: Callable[[PlannedTrial], bool] = lambda _: True


_LAUNCH_ALL = LaunchFilter()


@dataclass(frozen=True)
class Scheduler:
    attempts: RetryingRunner
    seats: SeatPool
    budget: Budget
    control: StopSignal
    progress: Progress
    jobs: Callable[[], int]  # a cluster's workers come and go
    waits_for_quota: bool

    def run_trials(
        self, slots: Sequence[PlannedTrial], purpose: AttemptPurpose, gate: LaunchFilter = _LAUNCH_ALL
    ) -> Iterator[tuple[PlannedTrial, TrialOutcome]]:
        """Yields each trial as it is graded or given up."""
        while slots and not self.control.halted.is_set():
            settled, deferred = set(), False
            for slot, outcome in self._run_one_pass(slots, purpose, gate):
                deferred |= outcome is None
                if outcome:
                    settled.add(slot.id)
                    yield slot, outcome
            slots = [slot for slot in slots if slot.id not in settled and gate.is_needed(slot)]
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
            self.control.halt(expired or f"no seat has quota left ({names}). With --wait, a run sleeps until one has")
        self.seats.restore_due_seats()

    def _run_one_pass(
        self, slots: Sequence[PlannedTrial], purpose: AttemptPurpose, gate: LaunchFilter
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
                    self.control.cancel("the driver failed")
                else:  # the trials under way are paid for, and each ledgers its own end
                    self.control.halt("the driver failed")
                    if under_way := sum(not future.done() for future in running):
                        self.progress.say(
                            f"Stopping on an error, once {format_count(under_way, 'running trial')} can end."
                        )
                raise

    def _has_free_job(self, running: _RunningTrials) -> bool:
        return len(running) < min(self.jobs(), limits.JOBS)

    def _has_next(
        self,
        blocks: deque[list[PlannedTrial]],
        admitted: deque[PlannedTrial],
        running: _RunningTrials,
        gate: LaunchFilter,
    ) -> bool:
        while not self.control.halted.is_set():
            if admitted:
                if gate.is_needed(admitted[0]):
                    return True
                self.budget.release(admitted.popleft(), None)
                continue
            if not blocks:
                break
            block = list(filter(gate.is_needed, blocks[0]))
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
