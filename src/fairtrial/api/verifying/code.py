"""Stored code measures against the delivered trees."""

from collections.abc import Collection

from fairtrial.api.verifying.audit import Audit, differences
from fairtrial.api.verifying.files import Files
from fairtrial.core.metrics import CODE_MEASURES
from fairtrial.design.blinding import blind_for
from fairtrial.design.schedule import schedule
from fairtrial.grading.code_measures import code_measures
from fairtrial.record.history import History
from fairtrial.trees import tree as trees


def deciding_measures(history: History) -> set[str]:
    decision = history.registration.experiment.decision
    return {decision.metric, *decision.guards}.intersection(CODE_MEASURES)


def check_code(history: History, files: Files, names: Collection[str], audit: Audit) -> None:
    """It parses every trial's work, so it is done only for the measures that decide, or in a replay."""
    if not names:
        return
    registrations, deciding = {r.fingerprint(): r for _, r in history.registrations}, deciding_measures(history)
    for slot in schedule(history.registration.experiment):
        attempt = history.graded(slot.id)
        if not (attempt and (outcome := attempt.outcome) and outcome.delivered and (outcome.code or deciding)):
            continue
        with audit.checking(f"The code measures of {slot.id}"):
            then = registrations[attempt.basis]
            start = trees.load(then.starts[slot.task][slot.arm], files)
            prepared = trees.apply(start, trees.load_changes(outcome.prepared, files) if outcome.prepared else {})
            delivered = trees.apply(start, trees.load_changes(outcome.delivered, files))
            if not all(entry.blob in files for entry in delivered.values() if entry.blob):
                audit.unchecked["code measures whose source is withheld or damaged"] += 1
                continue
            hidden = blind_for(then.experiment, then.experiment.task(slot.task), files).hidden
            found = code_measures(prepared, delivered, hidden, files)
            for name in names:
                for difference in differences({name: outcome.code.get(name)}, {name: found[name]}):
                    if name in deciding:
                        audit.problem(f"A deciding metric of {slot.id} is not what its code gives: {difference}.")
                    else:
                        audit.note(f"The measure {name}, which decides nothing, came out differently in the replay.")
            audit.checked["trials' code measures"] += 1
