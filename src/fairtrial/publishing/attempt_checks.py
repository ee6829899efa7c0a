"""One attempt's stored numbers, computed again from what they were made from.

A stored judgement against the judge's own answers.

Stored code measures against the delivered trees.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from fairtrial.core import limits
from fairtrial.core.files import read_untrusted_file
from fairtrial.core.metrics import CODE_MEASURES, JUDGE, parse_metrics
from fairtrial.core.scratch import temporary_subfolder
from fairtrial.core.secrets import Scrubber
from fairtrial.core.usage import RecordedRequest, Tokens
from fairtrial.execution.meter import UsageMeter
from fairtrial.grading.code_measures import measure_changed_code
from fairtrial.grading.grader import SuiteRun
from fairtrial.grading.results import read_suite_results
from fairtrial.grading.scoring import score_run
from fairtrial.judge.answers import InvalidAnswerError, combine_repeats, parse_answer
from fairtrial.judge.ask import answer_file_name
from fairtrial.judge.calibration import find_ranking_problems, judge_calibration_fingerprint
from fairtrial.judge.view import make_blinding
from fairtrial.model.experiment import Arm, Judge, Suite
from fairtrial.model.outcome import Grade, PhaseOutcome, TrialOutcome
from fairtrial.model.registration import Registration, ScoringKey
from fairtrial.model.schedule import plan_trials
from fairtrial.publishing.file_checks import RecordFiles
from fairtrial.publishing.verification import Verification, describe_differences
from fairtrial.record.history import History
from fairtrial.sandbox.base import ProcessResult
from fairtrial.trees import tree
from fairtrial.trial.attempt import trial_metrics
from fairtrial.trial.audit import AuditChecklist, audit_trial

ReportFiles = dict[str, bytes | None]  # None for a file that is absent or changed


def read_report_files(files: RecordFiles, folder: str, named: dict[str, str], prefix: str) -> ReportFiles:
    """The reports among `named`, by their names less `prefix`."""
    return {
        name.removeprefix(prefix): read_untrusted_file(files.folder / folder / name, limits.SUITE_REPORT_BYTES)
        if files.hashes.get(f"{folder}/{name}") == blob
        else None
        for name, blob in named.items()
        if name.startswith(prefix) and name.endswith((".xml", "metrics.json"))
    }


def grade_numbers(grade: Grade) -> dict[str, Any]:
    layers = {layer: f"{passed} of {total}" for layer, (passed, total) in grade.layers.items()}
    return grade.metrics | layers


def grade_differences(stored: Grade, found: Grade, *, metrics: bool = True) -> list[str]:
    def of(grade: Grade) -> dict[str, Any]:
        tests = {f"the test {test}": grade.missed.get(test, "passed") for test in stored.missed | found.missed}
        return grade_numbers(grade if metrics else grade.replace(metrics={})) | tests

    return describe_differences(of(stored), of(found))


def check_grade(
    who: str, grade: Grade, suite: Suite, key: ScoringKey, reports: ReportFiles, scratch: Path, result: Verification
) -> None:
    if None in reports.values():
        result.unchecked["grades whose suite output is withheld or damaged"] += 1
        return
    with temporary_subfolder(scratch) as folder:
        for number, (name, data) in enumerate(reports.items()):
            if name == "metrics.json" or name.endswith(".xml"):
                (folder / (name if name == "metrics.json" else f"{number}.xml")).write_bytes(data or b"")
        readings = [read_suite_results(folder, suite.ignore, as_first_released=old) for old in (False, True)]
    timed_out = "suite-timeout" in grade.flags
    if timed_out:
        result.add_note(f"{who} scored nothing because its suite timed out, which only --replay can check.")
    process = ProcessResult(0, timed_out, 0.0, b"", b"", False)
    found, released = (score_run(key, SuiteRun(results, process, False, not suite.command)) for results in readings)
    if grade_differences(grade, found) and not grade_differences(grade, released):
        result.add_note(
            f"{who} was scored by an earlier release, which misread its suite's output. A regrade mends that."
        )
        found = released
    for difference in grade_differences(grade, found):
        result.add_problem(f"The score of {who} is not what its suite's output gives: {difference}.")
    result.checked["grades"] += 1


def check_metrics(who: str, outcome: TrialOutcome, arm: Arm, result: Verification) -> None:
    modelless = tuple(p.name for p in arm.phases if not (p.agent or p.seats) and arm.network == "model")
    found = (
        trial_metrics(outcome.phases, outcome.grade, outcome.judgement)
        | audit_trial(AuditChecklist(modelless=modelless), outcome.phases)[1]
    )
    found |= {name: value for name, value in outcome.code.items() if name in CODE_MEASURES}
    for difference in describe_differences(outcome.metrics, found):
        result.add_problem(f"A metric of {who} is not what its grade and phases give: {difference}.")
    result.checked["metrics"] += len(outcome.metrics)


def check_reported_metrics(who: str, phase: PhaseOutcome, reports: ReportFiles, result: Verification) -> None:
    data = reports.get("metrics.json", b"{}")
    if data is None:
        result.unchecked["metrics files that are withheld or damaged"] += 1
    elif "bad-metrics" not in phase.flags or phase.reported:
        said = parse_metrics(data)
        said = {k: v for k, v in said.items() if k in phase.reported or "reserved-metric" not in phase.flags}
        for difference in describe_differences(phase.reported, said):
            result.add_problem(f"A metric of {who} is not what phase {phase.name} reported: {difference}.")


def check_tokens(who: str, phase: PhaseOutcome, requests: Sequence[RecordedRequest], result: Verification) -> None:
    meter, seen = UsageMeter(phase.name, "", lambda _: True, Scrubber()), False
    for request in requests:
        meter.add_request(request)
        seen |= request.source == "gateway"
    if not seen and list(phase.usage.values()) == [(None,)]:
        return  # the agent called its provider itself, and did not say what it used
    result.checked["requests of graded trials"] += meter.request_count
    stored, counted, abandoned = (_count_requests(usage) for usage in (phase.usage, meter.counted, meter.abandoned))
    # An abandoned answer is either left out or unknown. Which, has depended on the release and on its neighbours.
    if not counted <= stored <= counted + abandoned or (abandoned and not stored):
        result.add_problem(f"The tokens of {who}, phase {phase.name}, are not those of its usage lines.")
    if not {(names.requested, names.served) for names in phase.models} <= {(r.requested, r.model) for r in requests}:
        result.add_problem(f"The models of {who}, phase {phase.name}, are not those of its usage lines.")


def _count_requests(usage: Mapping[str, Sequence[Tokens | None]]) -> Counter[tuple[str, Tokens | None]]:
    return Counter((model, tokens) for model, used in usage.items() for tokens in used)


def check_judge_calibration(registration: Registration, where: str, result: Verification) -> None:
    experiment = registration.experiment
    for task in experiment.tasks if experiment.judge else ():
        scored = registration.calibrations[task.name].judge
        rows = [(row.name, row.kind) for row in scored.rows] if scored else None
        expected = [(reference.name, reference.kind) for reference in task.references]
        if scored is None or rows != expected or scored.basis != judge_calibration_fingerprint(experiment, task):
            result.add_problem(f"{where}: this judge was not calibrated on the references of {task.name}.")
        elif any(find_ranking_problems(task, scored.rows, experiment.decision)):
            result.add_problem(
                f"{where}: the judge failed its calibration on {task.name}, and was frozen all the same."
            )


def check_judgement(
    who: str,
    outcome: TrialOutcome,
    judge: Judge | None,
    requests: Sequence[RecordedRequest],
    files: RecordFiles,
    folder: str,
    result: Verification,
) -> None:
    stored = outcome.judgement
    if stored is None or judge is None:
        if stored or judge:
            result.add_problem(f"{who} has a judgement and no judge, or a judge and no judgement.")
        return
    repeats = range(1, judge.repeats + 1)
    items = [*judge.rubric.dimensions, *judge.rubric.requirements]
    if sorted((r.repeat, r.about) for r in stored.reasons) != sorted((n, item) for n in repeats for item in items):
        result.add_problem(f"The judgement of {who} does not score each part of the rubric once in each repeat.")
        return
    found = combine_repeats(judge.rubric, stored.reasons, stored.architecture).replace(
        usage=stored.usage, models=stored.models
    )
    for difference in describe_differences(dict(stored), dict(found)):
        result.add_problem(f"The judgement of {who} is not what its repeats give: {difference}.")
    phase = PhaseOutcome(name=JUDGE, exit_code=0, seconds=0, changes=judge.start, changed=0, usage=stored.usage)
    check_tokens(who, phase.replace(models=stored.models), requests, result)
    for repeat in repeats:
        path, blob = f"{folder}/{answer_file_name(repeat)}", outcome.files.get(answer_file_name(repeat))
        if blob and files.hashes.get(path) != blob:
            result.unchecked["judge's answers that are withheld or damaged"] += 1
            continue
        data = read_untrusted_file(files.folder / path, limits.LEDGER_LINE_BYTES) if blob else None
        try:
            answer = parse_answer((data or b"").decode(errors="replace"), judge.rubric, repeat, None)
        except InvalidAnswerError as error:
            result.add_problem(f"The judge's answer {repeat} on {who} is not sound: {error}.")
            continue
        said = {reason.about: (reason.given, reason.text) for reason in answer.reasons}
        kept = {reason.about: (reason.given, reason.text) for reason in stored.reasons if reason.repeat == repeat}
        for difference in describe_differences(kept, said):
            result.add_problem(f"The judgement of {who} is not what the judge's answer {repeat} says: {difference}.")
        result.checked["judge's answers"] += 1


def deciding_code_measures(history: History) -> set[str]:
    decision = history.registration.experiment.decision
    return {decision.metric, *decision.guards}.intersection(CODE_MEASURES)


def check_code_measures(history: History, files: RecordFiles, names: Collection[str], result: Verification) -> None:
    """It parses every trial's work, so it is done only for the measures that decide, or in a replay."""
    if not names:
        return
    registrations, deciding = {r.fingerprint(): r for _, r in history.registrations}, deciding_code_measures(history)
    for trial in plan_trials(history.registration.experiment):
        attempt = history.graded_attempt(trial.id)
        if not (attempt and (outcome := attempt.outcome) and outcome.delivered and (outcome.code or deciding)):
            continue
        with result.catch_errors(f"The code measures of {trial.id}"):
            then = registrations[attempt.registration_fingerprint]
            start = tree.load_tree(then.starts[trial.task][trial.arm], files)
            prepared = tree.apply_changes(start, tree.load_changes(outcome.prepared, files) if outcome.prepared else {})
            delivered = tree.apply_changes(start, tree.load_changes(outcome.delivered, files))
            if not all(entry.blob in files for entry in delivered.values() if entry.blob):
                result.unchecked["code measures whose source is withheld or damaged"] += 1
                continue
            hidden = make_blinding(then.experiment, then.experiment.task(trial.task), files).hidden
            found = measure_changed_code(prepared, delivered, hidden, files)
            for name in names:
                for difference in describe_differences({name: outcome.code.get(name)}, {name: found[name]}):
                    if name in deciding:
                        result.add_problem(f"A deciding metric of {trial.id} is not what its code gives: {difference}.")
                    else:
                        result.add_note(
                            f"The measure {name}, which decides nothing, came out differently in the replay."
                        )
            result.checked["trials' code measures"] += 1
