"""A stored judgement against the judge's own answers."""

from collections.abc import Sequence

from fairtrial.core import limits
from fairtrial.core.files import read_untrusted_file
from fairtrial.core.metrics import JUDGE
from fairtrial.core.usage import RecordedRequest
from fairtrial.judge.answers import InvalidAnswerError, parse_answer
from fairtrial.judge.answers__1_combine import combine_repeats
from fairtrial.judge.ask import answer_file_name
from fairtrial.judge.calibration import judge_calibration_fingerprint
from fairtrial.judge.calibration__1_ranking import find_ranking_problems
from fairtrial.model.experiment import Judge
from fairtrial.model.outcome__2_outcome import PhaseOutcome, TrialOutcome
from fairtrial.model.registration__1_registration import Registration
from fairtrial.publishing.attempt_checks import check_tokens
from fairtrial.publishing.file_checks import RecordFiles
from fairtrial.publishing.verification import Verification, describe_differences


def check_judge_calibration(registration: Registration, where: str, audit: Verification) -> None:
    experiment = registration.experiment
    for task in experiment.tasks if experiment.judge else ():
        scored = registration.calibrations[task.name].judge
        rows = [(row.name, row.kind) for row in scored.rows] if scored else None
        due = [(reference.name, reference.kind) for reference in task.references]
        if scored is None or rows != due or scored.basis != judge_calibration_fingerprint(experiment, task):
            audit.add_problem(f"{where}: this judge was not calibrated on the references of {task.name}.")
        elif any(find_ranking_problems(task, scored.rows, experiment.decision)):
            audit.add_problem(f"{where}: the judge failed its calibration on {task.name}, and was frozen all the same.")


def check_judgement(
    who: str,
    outcome: TrialOutcome,
    judge: Judge | None,
    requests: Sequence[RecordedRequest],
    files: RecordFiles,
    folder: str,
    audit: Verification,
) -> None:
    stored = outcome.judgement
    if stored is None or judge is None:
        if stored or judge:
            audit.add_problem(f"{who} has a judgement and no judge, or a judge and no judgement.")
        return
    repeats = range(1, judge.repeats + 1)
    items = [*judge.rubric.dimensions, *judge.rubric.requirements]
    if sorted((r.repeat, r.about) for r in stored.reasons) != sorted((n, item) for n in repeats for item in items):
        audit.add_problem(f"The judgement of {who} does not score each part of the rubric once in each repeat.")
        return
    found = combine_repeats(judge.rubric, stored.reasons, stored.architecture).replace(
        usage=stored.usage, models=stored.models
    )
    for difference in describe_differences(dict(stored), dict(found)):
        audit.add_problem(f"The judgement of {who} is not what its repeats give: {difference}.")
    phase = PhaseOutcome(name=JUDGE, exit_code=0, seconds=0, changes=judge.start, changed=0, usage=stored.usage)
    check_tokens(who, phase.replace(models=stored.models), requests, audit)
    for repeat in repeats:
        path, blob = f"{folder}/{answer_file_name(repeat)}", outcome.files.get(answer_file_name(repeat))
        if blob and files.hashes.get(path) != blob:
            audit.unchecked["judge's answers that are withheld or damaged"] += 1
            continue
        data = read_untrusted_file(files.folder / path, limits.LEDGER_LINE_BYTES) if blob else None
        try:
            answer = parse_answer((data or b"").decode(errors="replace"), judge.rubric, repeat, None)
        except InvalidAnswerError as error:
            audit.add_problem(f"The judge's answer {repeat} on {who} is not sound: {error}.")
            continue
        said = {reason.about: (reason.given, reason.text) for reason in answer.reasons}
        kept = {reason.about: (reason.given, reason.text) for reason in stored.reasons if reason.repeat == repeat}
        for difference in describe_differences(kept, said):
            audit.add_problem(f"The judgement of {who} is not what the judge's answer {repeat} says: {difference}.")
        audit.checked["judge's answers"] += 1
