"""Takes the halvings of a best-of-k selection as they fall due, and writes each to the ledger."""

from fairtrial.analysis.from_record import build_table, compute_due_halving
from fairtrial.core.run_control import Progress, StopSignal
from fairtrial.core.text import join_names
from fairtrial.model.schedule import PlannedTrial
from fairtrial.record.folder import RecordWriter
from fairtrial.runner.scheduler import halt_for_unknown_metric


def take_due_halvings(record: RecordWriter, stop: StopSignal, progress: Progress) -> list[PlannedTrial]:
    """Log each halving whose trials are all graded, and return the trials that the next one waits for.

    There are none once an arm is chosen, or if a value is unknown, which halts the run.
    """
    history = record.history
    while history.is_selecting:
        if waiting := [trial for trial in history.allocated_trials() if not history.graded_attempt(trial.id)]:
            return waiting
        halving = compute_due_halving(build_table(history))
        if halving is None:
            halt_for_unknown_metric(stop, [history.registration.experiment.decision.metric])
            break
        record.append(halving)
        dropped = [arm for arm in halving.means if arm not in halving.kept]
        progress.say(f"Halving {halving.number} keeps {join_names(halving.kept)}, and drops {join_names(dropped)}.")
    return []
