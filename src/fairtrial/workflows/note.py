"""Implements `fairtrial note`, which logs a reader's remark on a model-judged score."""

from fairtrial.core.errors import BadInput, suggest_spelling
from fairtrial.record import entries
from fairtrial.workflows.project import ExperimentPaths, open_project
from fairtrial.workflows.report import write_result_page

_MAX_NOTE_CHARACTERS = 2000


def add_note(paths: ExperimentPaths, trial: str, text: str, about: str | None = None) -> entries.NoteEntry:
    """Append a reader's remark on a judged trial to the ledger, and draw the report again."""
    if not 0 < len(text.strip()) <= _MAX_NOTE_CHARACTERS:
        raise BadInput(f"--text must have from 1 to {_MAX_NOTE_CHARACTERS:,} characters.")
    with open_project(paths) as project, project.open_writer(must_exist=True) as record:
        history = record.history
        graded = filter(None, map(history.graded_attempt, history.attempts))
        judged = {a.trial: (a.number, a.outcome.judgement) for a in graded if a.outcome and a.outcome.judgement}
        judged = {name: found for name, found in judged.items() if history.attempts[name][0].purpose == "trial"}
        if trial not in judged:
            raise BadInput(f"No trial named '{trial}' has a model-judged score. {suggest_spelling(trial, judged)}")
        number, judgement = judged[trial]
        if about is not None and about not in (known := [*judgement.dimensions, *judgement.requirements]):
            raise BadInput(f"--about {about} is not in the rubric. {suggest_spelling(about, known)}")
        text = project.scrub_user_text(text.strip(), "--text")
        record.append(note := entries.NoteEntry(trial=trial, attempt=number, text=text, about=about))
        write_result_page(record)
    return note
