"""Stored code measures against the delivered trees."""

from collections.abc import Collection

from fairtrial.core.metrics import CODE_MEASURES
from fairtrial.grading.code_measures import measure_changed_code
from fairtrial.judge.view import make_blinding
from fairtrial.model.schedule import plan_trials
from fairtrial.publishing.file_checks import RecordFiles
from fairtrial.publishing.verification import Verification, describe_differences
from fairtrial.record.history import History
from fairtrial.trees import tree as trees


def deciding_code_measures(history: History) -> set[str]:
    decision = history.registration.experiment.decision
    return {decision.metric, *decision.guards}.intersection(CODE_MEASURES)


def check_code_measures(history: History, files: RecordFiles, names: Collection[str], audit: Verification) -> None:
    """It parses every trial's work, so it is done only for the measures that decide, or in a replay."""
    if not names:
        return
    registrations, deciding = {r.fingerprint(): r for _, r in history.registrations}, deciding_code_measures(history)
    for slot in plan_trials(history.registration.experiment):
        attempt = history.graded_attempt(slot.id)
        if not (attempt and (outcome := attempt.outcome) and outcome.delivered and (outcome.code or deciding)):
            continue
        with audit.catch_errors(f"The code measures of {slot.id}"):
            then = registrations[attempt.registration_fingerprint]
            start = trees.load_tree(then.starts[slot.task][slot.arm], files)
            prepared = trees.apply_changes(
                start, trees.load_changes(outcome.prepared, files) if outcome.prepared else {}
            )
            delivered = trees.apply_changes(start, trees.load_changes(outcome.delivered, files))
            if not all(entry.blob in files for entry in delivered.values() if entry.blob):
                audit.unchecked["code measures whose source is withheld or damaged"] += 1
                continue
            hidden = make_blinding(then.experiment, then.experiment.task(slot.task), files).hidden
            found = measure_changed_code(prepared, delivered, hidden, files)
            for name in names:
                for difference in describe_differences({name: outcome.code.get(name)}, {name: found[name]}):
                    if name in deciding:
                        audit.add_problem(f"A deciding metric of {slot.id} is not what its code gives: {difference}.")
                    else:
                        audit.add_note(
                            f"The measure {name}, which decides nothing, came out differently in the replay."
                        )
            audit.checked["trials' code measures"] += 1
