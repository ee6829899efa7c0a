"""Says which trials of a record are graded, pending, faulted or unneeded.

Only a verdict makes a trial unneeded, and verdicts take NumPy and SciPy. They are loaded only if the ledger leaves the
answer open, so that `fairtrial status` is quick.
"""

from collections.abc import Sequence
from typing import NamedTuple

from fairtrial.model.schedule import plan_trials
from fairtrial.record.entries import StoredVerdict
from fairtrial.record.history import History, TrialStatus


class TrialStates(NamedTuple):
    """The state of each trial by its ID, and how many more are to come once a selection has chosen their arms."""

    by_id: dict[str, TrialStatus]
    unlisted: int = 0


def read_trial_states(history: History, verdicts: Sequence[StoredVerdict] = ()) -> TrialStates:
    """Return the state of each planned trial. `verdicts` are those that a run logged, if nothing has happened since."""
    experiment = history.registration.experiment
    if not experiment.design.select:
        states = {trial.id: history.trial_status(trial.id) for trial in plan_trials(experiment)}
        is_graded = {state == "graded" for state in states.values()}
        is_settled = {stored.verdict != "incomplete" for stored in verdicts}
        # With fixed stopping, or a single look, a verdict rests on every trial of its arms.
        if len(is_graded) == 1 or len(history.registration.looks) <= 1 or is_settled == {False}:
            return TrialStates(states)
        if is_settled == {True}:
            return TrialStates({name: "graded" if state == "graded" else "unneeded" for name, state in states.items()})
    return compute_trial_states(history)


def compute_trial_states(history: History) -> TrialStates:
    """Return the state of each planned trial, from the verdicts as they now stand."""
    from fairtrial.analysis.from_record import build_table
    from fairtrial.analysis.verdicts import compare_arms, mark_unneeded_trials

    table = build_table(history)
    states = {trial.id: trial.status for trial in mark_unneeded_trials(table, compare_arms(table)).all_trials}
    # Of the trials after the halving under way, the table lists only the control's.
    return TrialStates(states, history.count_trials_after_halving() - len(table.trials) if history.is_selecting else 0)
