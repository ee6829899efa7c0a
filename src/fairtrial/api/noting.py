"""`note`: a reader's remark on a judged score."""

from fairtrial.api.reporting import publish
from fairtrial.api.session import Place, open_session
from fairtrial.core.errors import BadInput, suggest
from fairtrial.core.secret_scan import Scan, refuse_secrets
from fairtrial.record import entries
from fairtrial.trial.readiness import take_secrets

_MOST_CHARACTERS = 2000


def add_note(place: Place, trial: str, text: str, about: str | None = None) -> entries.Note:
    if not 0 < len(text.strip()) <= _MOST_CHARACTERS:
        raise BadInput(f"--text must have from 1 to {_MOST_CHARACTERS:,} characters.")
    with open_session(place) as session, session.write_record(must_exist=True) as record:
        history = record.history
        graded = filter(None, map(history.graded, history.attempts))
        judged = {a.trial: (a.number, a.outcome.judgement) for a in graded if a.outcome and a.outcome.judgement}
        judged = {name: found for name, found in judged.items() if history.attempts[name][0].purpose == "trial"}
        if trial not in judged:
            raise BadInput(f"No trial named '{trial}' has a model-judged score. {suggest(trial, judged)}")
        number, judgement = judged[trial]
        if about is not None and about not in (known := [*judgement.dimensions, *judgement.requirements]):
            raise BadInput(f"--about {about} is not in the rubric. {suggest(about, known)}")
        take_secrets(session.experiment, session.host, required=False)
        text = session.host.scrub(text.strip().encode(errors="replace")).decode()
        refuse_secrets(text, Scan.CODE, "--text", "Leave it out.")
        record.append(note := entries.Note(trial=trial, attempt=number, text=text, about=about))
        publish(record)
    return note
