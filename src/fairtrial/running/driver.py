"""Rehearses, then works through the schedule."""

import platform
from collections.abc import Callable
from dataclasses import dataclass

from fairtrial.analysis.from_record import table_of
from fairtrial.analysis.verdicts import standings
from fairtrial.core.disk import Watch
from fairtrial.core.errors import BadInput, CheckFailed
from fairtrial.core.text import count
from fairtrial.core.version import VERSION
from fairtrial.design.schedule import Slot, pilot_blocks, rehearsal_block, schedule
from fairtrial.environments.bench import Host
from fairtrial.record import entries
from fairtrial.record.record import Writer
from fairtrial.running.attempts import Attempts
from fairtrial.running.budget import Budget
from fairtrial.running.control import Control, Progress
from fairtrial.running.executor import Executor
from fairtrial.running.journal import Journal, close_lost
from fairtrial.running.looks import Looks
from fairtrial.running.orders import Orders
from fairtrial.running.queue import Gate, Queue
from fairtrial.running.rehearsal import rehearsal_problems
from fairtrial.running.seats import Seats


@dataclass(frozen=True)
class Options:
    """What one run may choose, none of which can change a verdict."""

    jobs: int | None = None
    trials: int | None = None
    budget: float | None = None
    wait: bool = False
    cluster: str | None = None
    pilot: bool = False


def finish_killed_run(record: Writer) -> None:
    """For a record that needs no more trials, though its driver did not live to say so."""
    close_lost(record)
    marks = (line.entry for line in reversed(record.history.events))
    if isinstance(next((mark for mark in marks if isinstance(mark, entries.Run | entries.Stop)), None), entries.Run):
        record.append(entries.Stop(reason="", standings=standings(table_of(record.history))))


class Driver:
    def __init__(
        self,
        record: Writer,
        host: Host,
        executor: Executor,
        control: Control,
        progress: Progress,
        options: Options,
        watch: Watch,
    ) -> None:
        self._record, self._host, self._control, self._progress = record, host, control, progress
        self._history, self._executor, self._options = record.history, executor, options
        self._experiment = experiment = record.history.registration.experiment
        self._budget_usd = experiment.limits.budget_usd if options.budget is None else options.budget
        self._budget = budget = Budget(record.history, self._budget_usd)
        self._seats = Seats(experiment.seats, experiment.limits.backoff, control.halted)
        # A cluster's trials do their work on other disks.
        spoiled = (lambda: None) if executor.is_cluster else watch.spoiled
        self._journal = Journal(record, executor, budget, host.scratch, control.cancelled, spoiled, host.scrub)
        attempts = Attempts(experiment, self._journal, Orders(record), self._seats, budget, control, progress)
        self._queue = Queue(attempts, self._seats, budget, control, progress, executor.jobs, options.wait)

    def run(self) -> None:
        """Run until every trial is settled, or something stops it."""
        close_lost(self._record)
        with self._executor.open() as rebuilt, self._record.reserving(self._control.halt):
            self._run(rebuilt)

    def _run(self, rebuilt: tuple[str, ...]) -> None:
        sandbox = self._host.sandbox
        machine = {"fairtrial": VERSION, "python": platform.python_version(), "sandbox": sandbox.version}
        machine |= {"system": platform.system(), "machine": platform.machine()}
        run = entries.Run(sandbox=sandbox.name, jobs=self._executor.jobs(), host=machine, budget_usd=self._budget_usd)
        self._record.append(run.but(rebuilt=rebuilt, cluster=self._executor.is_cluster, cost_rules=entries.COST_RULES))
        self._remember_seats()
        if self._options.pilot:
            self._pilot()
        else:
            if self._experiment.limits.rehearsal:
                self._rehearse()
            self._work_through()
        self._record.append(entries.Stop(reason=self._control.reason, standings=standings(table_of(self._history))))
        if self._control.reason and (missing := self._budget.missing_input()):
            raise BadInput(f"Stopped because {missing}")  # resuming would not help

    def _remember_seats(self) -> None:
        judging = [self._experiment.judge.phase] if self._experiment.judge else []
        for slot in schedule(self._experiment) if self._experiment.seats else ():
            if attempt := self._history.graded(slot.id):
                for phase in (*self._experiment.arm(slot.arm).phases, *judging):
                    if phase.name in attempt.seats:
                        self._seats.remember(slot, phase, attempt.seats[phase.name])

    def _rehearse(self) -> None:
        basis = self._history.registration.arm_basis
        slots = [s for s in rehearsal_block(self._experiment) if basis(s.arm) not in self._history.rehearsed]
        if not slots:
            return
        self._progress.say(f"Rehearsing {count(len(slots), 'arm')} on {slots[0].task}. This is not data.")
        passed, problems, faults = [], list[str](), []
        for slot, outcome in self._queue.settle(slots, "rehearsal"):
            evidence = self._record.evidence(slot.id, len(self._history.attempts[slot.id]))
            if found := list(rehearsal_problems(slot.arm, outcome, evidence)):
                problems += found
            elif outcome.fault:
                faults.append(f"the rehearsal of {slot.arm} met the fault {outcome.fault}")
            else:
                passed.append(basis(slot.arm))
        self._record.append(entries.Rehearsal(passed=tuple(passed), problems=tuple(problems)))
        if problems:
            self._record.append(entries.Stop(reason="the rehearsal failed"))
            raise CheckFailed(
                "The rehearsal failed, so no trial was started.\n"
                + "".join(f"  {problem}\n" for problem in problems)
                + f"The evidence is in {self._record.folder / 'trials'}/rehearsal.*. "
                'Fix the arm, log the fix with `fairtrial amend --reason "..."`, and run again.'
            )
        if faults:
            self._control.halt(faults[0])

    def _pilot(self) -> None:
        planned = pilot_blocks(self._experiment)
        needed = {slot.id for slot in planned if self._history.status(slot.id) != "graded"}
        self._work(
            planned, "pilot", Gate(lambda slot: slot.id in needed), lambda: needed, lambda slot: needed.remove(slot.id)
        )

    def _work_through(self) -> None:
        looks = Looks(self._record, self._control, self._progress)
        gate = Gate(lambda slot: slot.id in looks.needed, looks.may_launch)
        self._work(schedule(self._experiment), "trial", gate, lambda: looks.needed, looks.graded)

    def _work(
        self,
        planned: list[Slot],
        purpose: entries.Purpose,
        gate: Gate,
        needed: Callable[[], set[str]],
        graded: Callable[[Slot], None],
    ) -> None:
        most, faults = self._options.trials, []
        done = sum(self._history.status(slot.id) == "graded" for slot in planned)
        if not self._control.halted.is_set():
            self._progress.count("trials", done, done + len(needed()))
        for slot, outcome in self._queue.settle(list(filter(gate.is_needed, planned))[:most], purpose, gate):
            if outcome.fault:
                faults.append(outcome.fault)
            else:
                done += 1
                graded(slot)
                self._progress.count("trials", done, done + len(needed()))
        if not needed():
            return
        if faults:
            self._control.halt(f"{count(len(faults), 'trial')} ran out of attempts, the last with {faults[-1]}")
        self._control.halt(f"it was asked to pause after {count(most or 0, 'trial')}")
