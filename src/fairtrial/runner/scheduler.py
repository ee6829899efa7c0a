"""Decides which trial to launch next, given the free jobs, the budget, the seats' quota and the looks so far."""

import os
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from fairtrial.analysis.ablation import assess_sections
from fairtrial.analysis.from_record import build_table
from fairtrial.analysis.phrases import name_arm
from fairtrial.analysis.result import Comparison, Trial
from fairtrial.analysis.table import Table
from fairtrial.analysis.verdicts import compare_arms, mark_unneeded_trials
from fairtrial.core import limits
from fairtrial.core.errors import is_disk_full_error
from fairtrial.core.run_control import Progress, StopKind, StopReason, StopSignal
from fairtrial.core.text import format_count, format_duration, join_names
from fairtrial.model.outcome import TrialOutcome
from fairtrial.model.schedule import PlannedTrial
from fairtrial.record.entries import AttemptPurpose, LookEntry
from fairtrial.record.folder import RecordWriter
from fairtrial.runner.budget import Budget
from fairtrial.runner.executor import Executor
from fairtrial.runner.retries import RetryingRunner
from fairtrial.runner.seats import SeatPool
from fairtrial.runner.tracker import RunTracker

_DRIVER_FAILED = StopReason(StopKind.ERROR, "the driver failed")
_CORES = os.cpu_count() or 1
# Trials that start together also end together, and then queue for the cores again. Spacing them out breaks that up.
_SECONDS_BETWEEN_LAUNCHES = 0.08 / _CORES


class PendingTrials:
    """The trials that a run still needs. The scheduler consults it before each launch."""

    def __init__(self, trials: Sequence[PlannedTrial]) -> None:
        self.needed = {trial.id for trial in trials}

    def select_needed(self, trials: Sequence[PlannedTrial]) -> list[PlannedTrial]:
        """Return those of `trials` that are still needed, in order."""
        return [trial for trial in trials if trial.id in self.needed]

    def may_launch(self, trial: PlannedTrial) -> bool:
        """Return whether a needed trial may start now, rather than after a look."""
        return True

    def mark_graded(self, trial: PlannedTrial) -> None:
        """Take a graded trial off the needed ones."""
        self.needed.discard(trial.id)


@dataclass(frozen=True)
class Scheduler:
    """Launches trials in order, several at a time, and goes round again for those that found no seat with quota."""

    runner: RetryingRunner
    executor: Executor
    seats: SeatPool
    budget: Budget
    stop: StopSignal
    progress: Progress
    tracker: RunTracker
    waits_for_quota: bool

    def run_trials(
        self, trials: Sequence[PlannedTrial], purpose: AttemptPurpose, pending: PendingTrials
    ) -> Iterator[tuple[PlannedTrial, TrialOutcome]]:
        """Run the trials, and yield each with its outcome as soon as it is graded or given up."""
        while trials and not self.stop.halted.is_set():
            finished, deferred = set(), False
            for trial, outcome in self._run_one_pass(trials, purpose, pending):
                if outcome is None:
                    deferred = True
                else:
                    finished.add(trial.id)
                    yield trial, outcome
            trials = [trial for trial in pending.select_needed(trials) if trial.id not in finished]
            if not deferred:
                return  # whatever is left waits for a look, which waits for a trial that was given up
            if trials and not self.stop.halted.is_set():
                self._wait_for_quota(made_progress=bool(finished))

    def _wait_for_quota(self, made_progress: bool) -> None:
        seconds, names = self.seats.seconds_until_quota(), join_names(self.seats.out_of_quota)
        expired = self.seats.describe_expired_logins()
        if self.waits_for_quota:
            why = f"Waiting, because {expired}" if expired else f"No quota on {names}"
            self.progress.say(f"{why}. Looking again in {format_duration(seconds)}.")
            self.tracker.note_run_wait(f"for {'a new login' if expired else 'quota'} on {names}", seconds)
            self.stop.halted.wait(seconds)
        elif seconds or not made_progress:
            text = expired or f"no seat has quota left ({names}). With --wait, a run sleeps until one has"
            self.stop.halt(StopReason(StopKind.NO_QUOTA, text))
        self.seats.restore_due_seats()

    def _run_one_pass(
        self, trials: Sequence[PlannedTrial], purpose: AttemptPurpose, pending: PendingTrials
    ) -> Iterator[tuple[PlannedTrial, TrialOutcome | None]]:
        """Try each trial once. The outcome is None for one that found no seat, or that the run's halt held back."""
        blocks = deque(list(block) for _, block in groupby(trials, lambda trial: trial.block))
        ready: deque[PlannedTrial] = deque()  # their cost is reserved
        running: dict[Future[TrialOutcome | None], PlannedTrial] = {}
        launched = 0.0
        with ThreadPoolExecutor(limits.JOBS) as pool:
            try:
                while True:
                    while len(running) < min(self.executor.max_submitted(), limits.JOBS):
                        trial = self._take_next_trial(blocks, ready, pending, is_idle=not running)
                        if trial is None:
                            break
                        if len(running) > _CORES:
                            time.sleep(max(launched + _SECONDS_BETWEEN_LAUNCHES - time.monotonic(), 0))
                        running[pool.submit(self.runner.run_with_retries, trial, purpose)] = trial
                        launched = time.monotonic()
                    if not running:
                        return
                    for future in wait(running, timeout=0.5, return_when=FIRST_COMPLETED).done:
                        trial = running.pop(future)
                        self.budget.release(trial, future.result())
                        yield trial, future.result()
            except BaseException as error:
                if isinstance(error, KeyboardInterrupt | SystemExit) or is_disk_full_error(error):
                    self.stop.cancel(_DRIVER_FAILED)
                else:  # the trials under way are paid for, and each records its own end
                    self.stop.halt(_DRIVER_FAILED)
                    if under_way := sum(not future.done() for future in running):
                        counted = format_count(under_way, "running trial")
                        self.progress.say(f"Stopping on an error, once {counted} can end.")
                raise

    def _take_next_trial(
        self, blocks: deque[list[PlannedTrial]], ready: deque[PlannedTrial], pending: PendingTrials, is_idle: bool
    ) -> PlannedTrial | None:
        """Take a trial from `ready`, refilling that from `blocks` as the looks and the budget allow."""
        while (ready or blocks) and not self.stop.halted.is_set():
            if ready:
                trial = ready.popleft()
                if trial.id in pending.needed:
                    return trial
                self.budget.release(trial, None)
                continue
            block = pending.select_needed(blocks[0])
            if block and not pending.may_launch(block[0]):
                break
            if block and (reason := self.budget.reserve_block(block)):
                if is_idle:
                    self.stop.halt(reason)
                break
            if is_idle:
                self.runner.check_seats(block)
            blocks.popleft()
            ready.extend(block)
        return None


class LookTracker(PendingTrials):
    """Takes each look as soon as its trials are graded, and drops the trials that a verdict makes needless."""

    def __init__(self, record: RecordWriter, stop: StopSignal, progress: Progress) -> None:
        self._record, self._stop, self._progress = record, stop, progress
        self._taken: dict[str, int] = {}  # test -> how many looks
        self._take_due_looks()

    def may_launch(self, trial: PlannedTrial) -> bool:
        """Allow no trial beyond the look after the next one, since trials past an early stop waste money."""
        return self._look_sizes[trial.id] <= self._largest_size

    def mark_graded(self, trial: PlannedTrial) -> None:
        super().mark_graded(trial)
        awaited = [trials for trials in self._awaited if trial.id in trials]
        for trials in awaited:
            trials.remove(trial.id)
        if not all(awaited):
            self._take_due_looks()

    def _take_due_looks(self) -> None:
        table = build_table(self._record.history)
        comparisons = compare_arms(table)
        table, sizes = mark_unneeded_trials(table, comparisons), [look[0] for look in table.rule.looks]
        self._look_sizes = {trial.id: table.smallest_look_size(trial) for trial in table.trials}
        self.needed = {trial.id for trial in table.trials if trial.status in ("pending", "faulted")}
        tests = _list_sequential_tests(table, comparisons)
        undecided = [test for test in tests if not test.is_settled]
        self._awaited: list[set[str]] = []  # for each undecided test, the trials that its next look waits for
        for test in undecided:
            in_look = {trial.id for trial in test.trials if table.smallest_look_size(trial) <= sizes[test.looks]}
            self._awaited.append(in_look & self.needed)
        next_size = min((sizes[test.looks] for test in undecided), default=0)
        self._largest_size = next((size for size in sizes if size > next_size), sizes[-1])
        if not all(self._awaited):
            halt_for_unknown_metric(self._stop, [table.rule.metric, *table.rule.guards])
        for name, number, is_settled, _ in tests:
            if number > self._taken.get(name, number):  # those found at the start were taken by an earlier run
                self._record.append(LookEntry(arm=name, number=number, ends=is_settled))
                if is_settled and number < len(sizes):
                    self._progress.say(f"Look {number} of {len(sizes)} settles the verdict on {name_arm(name)}.")
            self._taken[name] = number


class _SequentialTest(NamedTuple):
    """What is looked at as a whole: one arm against the control, or all the sections of an ablated file."""

    name: str
    looks: int  # taken so far
    is_settled: bool
    trials: Sequence[Trial]


def _list_sequential_tests(table: Table, comparisons: Sequence[Comparison]) -> list[_SequentialTest]:
    if table.registration and (ablation := table.registration.experiment.ablation):
        state = assess_sections(table)
        return [_SequentialTest(ablation.file, state.looks, state.is_settled, table.trials)]
    return [
        _SequentialTest(c.arm, len(c.looks), c.verdict != "incomplete", table.comparison_trials(c.arm))
        for c in comparisons
    ]


def halt_for_unknown_metric(stop: StopSignal, metrics: Sequence[str]) -> None:
    """Halt a run whose next look or halving has all of its trials, and lacks a value of one of `metrics`."""
    text = (
        f"a graded trial has no value for {join_names(metrics)}, so no verdict can be reached. Do as the finding "
        "`unknown-metric` says, or decide on another metric, and log that with `fairtrial amend`"
    )
    stop.halt(StopReason(StopKind.UNKNOWN_METRIC, text))
