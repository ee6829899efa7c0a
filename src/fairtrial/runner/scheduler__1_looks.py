"""Takes each look as soon as all its trials are graded, and says which trials are still worth launching."""

from fairtrial.analysis.from_record import build_table
from fairtrial.analysis.verdicts import compare_arms, mark_unneeded_trials
from fairtrial.core.run_control import Progress, StopSignal
from fairtrial.core.text import join_names
from fairtrial.model.schedule import PlannedTrial
from fairtrial.record import entries
from fairtrial.record.folder__1_record import RecordWriter


class LookTracker:
    def __init__(self, record: RecordWriter, control: StopSignal, progress: Progress) -> None:
        self._record, self._control, self._progress = record, control, progress
        self._taken: dict[str, int] = {}
        self._take_due_looks()

    def may_launch(self, slot: PlannedTrial) -> bool:
        """No further than the look after the pending one, since trials past a stop cost money."""
        return self._stages[slot.id] <= self._horizon

    def mark_graded(self, slot: PlannedTrial) -> None:
        self.needed.discard(slot.id)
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
            self._control.halt(
                f"a graded trial has no value for {metrics}, so no verdict can be reached. Do as the finding "
                "`unknown-metric` says, or decide on another metric, and log that with `fairtrial amend`"
            )
        for comparison in comparisons if self._taken else ():
            if len(comparison.looks) > self._taken[comparison.arm]:
                ends = comparison.verdict != "incomplete"
                self._record.append(entries.LookEntry(arm=comparison.arm, number=len(comparison.looks), ends=ends))
                if comparison.stopped_early:
                    self._progress.say(f"Look {len(comparison.looks)} of {len(sizes)} settles {comparison.arm}.")
        self._taken = {comparison.arm: len(comparison.looks) for comparison in comparisons}
