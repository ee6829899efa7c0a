"""One attempt's stored numbers, computed again from what they were made from."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fairtrial.core import limits
from fairtrial.core.files import read_untrusted_file
from fairtrial.core.metrics import CODE_MEASURES, parse_metrics
from fairtrial.core.scratch import temporary_subfolder
from fairtrial.core.secrets import Scrubber
from fairtrial.core.usage import RecordedRequest, Tokens
from fairtrial.execution.meter import UsageMeter
from fairtrial.grading.grader import SuiteRun
from fairtrial.grading.results__1_results import read_suite_results
from fairtrial.grading.scoring import score_run
from fairtrial.model.experiment import Arm, Suite
from fairtrial.model.outcome__2_outcome import Grade, PhaseOutcome, TrialOutcome
from fairtrial.model.registration import ScoringKey
from fairtrial.publishing.file_checks import RecordFiles
from fairtrial.publishing.verification import Verification, describe_differences
from fairtrial.sandbox.base import ProcessResult
from fairtrial.trial.attempt__1_measures import trial_metrics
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
    who: str, grade: Grade, suite: Suite, key: ScoringKey, reports: ReportFiles, scratch: Path, audit: Verification
) -> None:
    if None in reports.values():
        audit.unchecked["grades whose suite output is withheld or damaged"] += 1
        return
    with temporary_subfolder(scratch) as folder:
        for number, (name, data) in enumerate(reports.items()):
            if name == "metrics.json" or name.endswith(".xml"):
                (folder / (name if name == "metrics.json" else f"{number}.xml")).write_bytes(data or b"")
        readings = [read_suite_results(folder, suite.ignore, as_first_released=old) for old in (False, True)]
    timed_out = "suite-timeout" in grade.flags
    if timed_out:
        audit.add_note(f"{who} scored nothing because its suite timed out, which only --replay can check.")
    ending = ProcessResult(0, timed_out, 0.0, b"", b"", False)
    found, released = (score_run(key, SuiteRun(results, ending, False, not suite.command)) for results in readings)
    if grade_differences(grade, found) and not grade_differences(grade, released):
        audit.add_note(
            f"{who} was scored by an earlier release, which misread its suite's output. A regrade mends that."
        )
        found = released
    for difference in grade_differences(grade, found):
        audit.add_problem(f"The score of {who} is not what its suite's output gives: {difference}.")
    audit.checked["grades"] += 1


def check_metrics(who: str, outcome: TrialOutcome, arm: Arm, audit: Verification) -> None:
    modelless = tuple(p.name for p in arm.phases if not (p.agent or p.seats) and arm.network == "model")
    found = (
        trial_metrics(outcome.phases, outcome.grade, outcome.judgement)
        | audit_trial(AuditChecklist(modelless=modelless), outcome.phases)[1]
    )
    found |= {name: value for name, value in outcome.code.items() if name in CODE_MEASURES}
    for difference in describe_differences(outcome.metrics, found):
        audit.add_problem(f"A metric of {who} is not what its grade and phases give: {difference}.")
    audit.checked["metrics"] += len(outcome.metrics)


def check_reported_metrics(who: str, phase: PhaseOutcome, reports: ReportFiles, audit: Verification) -> None:
    data = reports.get("metrics.json", b"{}")
    if data is None:
        audit.unchecked["metrics files that are withheld or damaged"] += 1
    elif "bad-metrics" not in phase.flags or phase.reported:
        said = parse_metrics(data)
        said = {k: v for k, v in said.items() if k in phase.reported or "reserved-metric" not in phase.flags}
        for difference in describe_differences(phase.reported, said):
            audit.add_problem(f"A metric of {who} is not what phase {phase.name} reported: {difference}.")


def check_tokens(who: str, phase: PhaseOutcome, requests: Sequence[RecordedRequest], audit: Verification) -> None:
    meter, seen = UsageMeter(phase.name, "", lambda _: True, Scrubber()), False
    for request in requests:
        meter.add_request(request)
        seen |= request.source == "gateway"
    if not seen and list(phase.usage.values()) == [(None,)]:
        return  # the agent called its provider itself, and did not say what it used
    audit.checked["requests of graded trials"] += meter.request_count
    stored, counted, abandoned = (_count_requests(usage) for usage in (phase.usage, meter.counted, meter.abandoned))
    # An abandoned answer is either left out or unknown. Which, has depended on the release and on its neighbours.
    if not counted <= stored <= counted + abandoned or (abandoned and not stored):
        audit.add_problem(f"The tokens of {who}, phase {phase.name}, are not those of its usage lines.")
    if not {(names.requested, names.served) for names in phase.models} <= {(r.requested, r.model) for r in requests}:
        audit.add_problem(f"The models of {who}, phase {phase.name}, are not those of its usage lines.")


def _count_requests(usage: Mapping[str, Sequence[Tokens | None]]) -> Counter[tuple[str, Tokens | None]]:
    return Counter((model, tokens) for model, used in usage.items() for tokens in used)
