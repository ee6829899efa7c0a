"""A trial's judgement beside what its tests say of the same requirements."""

from fairtrial.analysis.result import Judged, Note, Reason
from fairtrial.core.globs import name_matches
from fairtrial.model.registration__1_registration import Registration
from fairtrial.record.history import Attempt


def _read_judged_scores(attempt: Attempt, task: str, registration: Registration) -> Judged | None:
    judge, outcome = registration.experiment.judge, attempt.outcome
    if judge is None or outcome is None or (judgement := outcome.judgement) is None:
        return None
    tested, ids = {}, registration.calibrations[task].key.test_ids()
    for name, requirement in judge.rubric.requirements.items():
        if outcome.grade and (tests := [test for test in ids if name_matches(requirement.tests, test)]):
            tested[name] = "pass" if outcome.grade.missed.keys().isdisjoint(tests) else "fail"
    return Judged(
        dimensions=dict(judgement.dimensions),
        requirements=dict(judgement.requirements),
        tested=tested,
        disagrees=tuple(n for n, mark in tested.items() if {mark, judgement.requirements.get(n)} == {"pass", "fail"}),
        agreement=judgement.agreement,
        architecture=judgement.architecture,
        reasons=tuple(
            Reason(
                repeat=reason.repeat,
                about=reason.about,
                given=reason.given,
                text=reason.text,
                citations=tuple(f"{cited.path}:{cited.first}-{cited.last}" for cited in reason.citations),
            )
            for reason in judgement.reasons
        ),
        notes=tuple(Note(time=time, text=note.text, about=note.about) for time, note in attempt.notes),
    )
