"""Computes an attempt's stored grade, metrics, tokens, judgement and code measures again, for `verify`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from fairtrial.checks.evaluate import decide_by_reading
from fairtrial.checks.grade import add_checks_to_grade, load_work, reuse_verdicts
from fairtrial.core import limits
from fairtrial.core.disk import temporary_subfolder
from fairtrial.core.files import read_untrusted_file
from fairtrial.core.metrics import CODE_MEASURES, JUDGE, parse_metrics
from fairtrial.core.secrets import Scrubber
from fairtrial.core.usage import RecordedRequest, Tokens
from fairtrial.execution.result import UsageMeter
from fairtrial.grading.code_measures import measure_changed_code
from fairtrial.grading.grader import SuiteRun
from fairtrial.grading.results import read_suite_results
from fairtrial.grading.scoring import score_run
from fairtrial.judge.ask import (
    CHECKS_LABEL,
    InvalidAnswerError,
    answer_file_name,
    checks_as_rubric,
    combine_repeats,
    parse_answer,
)
from fairtrial.judge.view import make_blinding
from fairtrial.model.experiment import CHECK_ID_PREFIX, Arm, Judge, Rubric, Task
from fairtrial.model.outcome import Grade, JudgeReason, JudgeUsage, PhaseOutcome, TrialOutcome
from fairtrial.model.registration import ScoringKey
from fairtrial.model.schedule import plan_trials
from fairtrial.publishing.file_checks import RecordFiles
from fairtrial.publishing.verification import Verification, describe_differences
from fairtrial.record.contents import attempt_path, changes_needed_for_replay, find_latest_evidence, replayable_attempts
from fairtrial.record.history import History
from fairtrial.record.plausibility import cpu_limit
from fairtrial.sandbox.base import ProcessResult
from fairtrial.trees import tree
from fairtrial.trial.attempt import trial_metrics
from fairtrial.trial.audit import audit_trial
from fairtrial.trial.audit.checklist import build_metrics_checklist

Reports = dict[str, bytes | None]  # None for a file that is absent or changed
_CHECKS_SECONDS = 600.0


class AttemptChecker:
    """Computes one attempt's stored numbers again from its evidence, and reports those that differ."""

    def __init__(self, trial: str, attempt: int, files: RecordFiles, result: Verification) -> None:
        self._who, self._folder = f"{trial}, attempt {attempt}", attempt_path(trial, attempt)
        self._files, self._result = files, result

    def check_grade(self, grade: Grade | None, task: Task, key: ScoringKey, reports: Reports, scratch: Path) -> None:
        """Score the suite's retained `reports` again, and compare that with `grade`."""
        who, result, suite = self._who, self._result, task.suite
        if grade is None or not task.is_graded:
            if grade or task.is_graded:
                result.add_problem(f"{who} has a grade and no suite, or a suite and no grade.")
            return
        if grade.checks.keys() != {check.name for check in task.checks}:
            result.add_problem(f"{who} does not have one outcome for each check of its task.")
            return
        if suite is None:
            for difference in grade_differences(
                grade, add_checks_to_grade(Grade(layers={}), task.checks, grade.checks)
            ):
                result.add_problem(f"The score of {who} is not what its checks give: {difference}.")
            result.checked["grades"] += 1
            return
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
        found, by_first_release = (
            add_checks_to_grade(
                score_run(key, SuiteRun(read, process, False, not suite.command)), task.checks, grade.checks
            )
            for read in readings
        )
        if grade_differences(grade, found) and not grade_differences(grade, by_first_release):
            why = "was scored by an earlier release, which misread its suite's output"
            result.add_note(f"{who} {why}. A regrade mends that.")
            found = by_first_release
        for difference in grade_differences(grade, found):
            result.add_problem(f"The score of {who} is not what its suite's output gives: {difference}.")
        result.checked["grades"] += 1

    def check_metrics(self, outcome: TrialOutcome, arm: Arm) -> None:
        """Compare the attempt's metrics with those that its grade, judgement and phases give."""
        found = trial_metrics(outcome.phases, outcome.grade, outcome.judgement)
        found |= audit_trial(build_metrics_checklist(arm), outcome.phases)[1]
        found |= {name: value for name, value in outcome.code.items() if name in CODE_MEASURES}
        self._result.compare(outcome.metrics, found, f"A metric of {self._who} is not what its grade and phases give")
        self._result.checked["metrics"] += len(outcome.metrics)

    def check_reported_metrics(self, phase: PhaseOutcome, reports: Reports) -> None:
        """Compare the metrics that a phase reported with its retained metrics.json."""
        data = reports.get("metrics.json", b"{}")
        if data is None:
            self._result.unchecked["metrics files that are withheld or damaged"] += 1
        elif "bad-metrics" not in phase.flags or phase.reported:
            found = parse_metrics(data)
            found = {k: v for k, v in found.items() if k in phase.reported or "reserved-metric" not in phase.flags}
            problem = f"A metric of {self._who} is not what phase {phase.name} reported"
            self._result.compare(phase.reported, found, problem)

    def check_tokens(self, name: str, stored: PhaseOutcome | JudgeUsage, requests: Sequence[RecordedRequest]) -> None:
        """Compare the tokens and models that are stored for the phase `name` with the ledger's usage lines."""
        meter = UsageMeter(name, "", lambda _: True, Scrubber())
        for request in requests:
            meter.add_request(request)
        if all(request.source != "gateway" for request in requests) and list(stored.usage.values()) == [(None,)]:
            return  # the agent called its provider itself, and did not say what it used
        self._result.checked["requests of graded trials"] += meter.request_count
        claimed, counted, abandoned = (_count_requests(u) for u in (stored.usage, meter.counted, meter.abandoned))
        # An abandoned answer is either left out or unknown. Which, has depended on the release and on its neighbours.
        if not counted <= claimed <= counted + abandoned or (abandoned and not claimed):
            self._result.add_problem(f"The tokens of {self._who}, phase {name}, are not those of its usage lines.")
        if not {(m.requested, m.served) for m in stored.models} <= {(r.requested, r.model) for r in requests}:
            self._result.add_problem(f"The models of {self._who}, phase {name}, are not those of its usage lines.")

    def check_judgement(self, outcome: TrialOutcome, judge: Judge | None, requests: Sequence[RecordedRequest]) -> None:
        """Compare a stored judgement with its own repeats, its usage lines and the judge's retained answers."""
        who, result, stored = self._who, self._result, outcome.judgement
        if stored or outcome.check_judging or requests:
            self.check_tokens(JUDGE, outcome.judge_usage(), requests)
        if stored is None or judge is None:
            if stored or judge:
                result.add_problem(f"{who} has a judgement and no judge, or a judge and no judgement.")
            return
        repeats, items = range(1, judge.repeats + 1), [*judge.rubric.dimensions, *judge.rubric.requirements]
        if sorted((r.repeat, r.about) for r in stored.reasons) != sorted(product(repeats, items)):
            result.add_problem(f"The judgement of {who} does not score each part of the rubric once in each repeat.")
            return
        combined = combine_repeats(judge.rubric, stored.reasons, stored.architecture)
        combined = combined.replace(usage=stored.usage, models=stored.models)
        result.compare(dict(stored), dict(combined), f"The judgement of {who} is not what its repeats give")
        self._check_answers(JUDGE, judge.rubric, judge.repeats, stored.reasons, outcome.files)

    def check_judged_checks(self, grade: Grade, task: Task, judge: Judge | None, evidence: Mapping[str, str]) -> None:
        """Compare the outcomes of `judge` checks with their stored verdicts and the judge's retained answers."""
        if not (checks := task.checks_of_kind("judge")) or judge is None:
            return
        stored = {check.name: grade.checks[check.name] for check in checks}
        found = {name: decided.outcome for name, decided in reuse_verdicts(task, grade).items()}
        self._result.compare(stored, found, f"A judged check of {self._who} is not what its verdicts give")
        reasons = [reason for outcome in stored.values() for reason in outcome.reasons]
        if sorted((r.repeat, r.about) for r in reasons) != sorted(product(range(1, judge.repeats + 1), stored)):
            self._result.add_problem(f"The judged checks of {self._who} do not have one verdict in each repeat.")
            return
        self._check_answers(CHECKS_LABEL, checks_as_rubric(checks), judge.repeats, reasons, evidence)

    def _check_answers(
        self, label: str, rubric: Rubric, repeats: int, reasons: Sequence[JudgeReason], evidence: Mapping[str, str]
    ) -> None:
        who, result = self._who, self._result
        for repeat in range(1, repeats + 1):
            name = find_latest_evidence(evidence, answer_file_name(repeat, label))
            path = f"{self._folder}/{name}"
            if name and self._files.hashes.get(path) != evidence[name]:
                result.unchecked["judge's answers that are withheld or damaged"] += 1
                continue
            data = read_untrusted_file(self._files.folder / path, limits.LEDGER_LINE_BYTES) if name else None
            try:
                answer = parse_answer((data or b"").decode(errors="replace"), rubric, repeat, None)
            except InvalidAnswerError as error:
                result.add_problem(f"The judge's answer {repeat} on {who} is not sound: {error}.")
                continue
            found = {reason.about: (reason.given, reason.text) for reason in answer.reasons}
            kept = {reason.about: (reason.given, reason.text) for reason in reasons if reason.repeat == repeat}
            result.compare(kept, found, f"The judgement of {who} is not what the judge's answer {repeat} says")
            result.checked["judge's answers"] += 1

    def read_reports(self, evidence: dict[str, str], prefix: str) -> Reports:
        """Read the XML and metrics files among `evidence` whose names begin with `prefix`, by the rest of the name."""
        reports: Reports = {}
        for name, blob in evidence.items():
            if name.startswith(prefix) and name.endswith((".xml", "metrics.json")):
                path, data = f"{self._folder}/{name}", None
                if self._files.hashes.get(path) == blob:
                    data = read_untrusted_file(self._files.folder / path, limits.SUITE_REPORT_BYTES)
                reports[name.removeprefix(prefix)] = data
        return reports


def grade_differences(stored: Grade, found: Grade, *, metrics: bool = True) -> list[str]:
    """Describe each score, test result and (with `metrics`) other number in which two grades differ."""

    def flatten(grade: Grade) -> dict[str, Any]:
        layers = {layer: f"{passed} of {total}" for layer, (passed, total) in grade.layers.items()}
        tests = {f"the test {test}": grade.missed.get(test, "passed") for test in stored.missed | found.missed}
        tests |= {f"the test {CHECK_ID_PREFIX}{n}": "passed" if c.passed else "failed" for n, c in grade.checks.items()}
        return (grade.metrics if metrics else {}) | layers | tests

    return describe_differences(flatten(stored), flatten(found))


def _count_requests(usage: Mapping[str, Sequence[Tokens | None]]) -> Counter[tuple[str, Tokens | None]]:
    return Counter((model, tokens) for model, used in usage.items() for tokens in used)


def check_read_checks(history: History, files: RecordFiles, result: Verification) -> None:
    """Decide again each counted check that only reads the stored work and activity, and so runs nothing."""
    registration = history.registration
    for task_name, arm, attempt in replayable_attempts(history):
        outcome, task = attempt.outcome, registration.experiment.task(task_name)
        checks = [check for check in task.checks if check.kind not in ("command", "judge")]
        if not (checks and outcome and outcome.grade):
            continue
        with result.catch_errors(f"The checks of {attempt.trial}"), cpu_limit(_CHECKS_SECONDS, "Matching their globs"):
            start = registration.starts[task_name][arm]
            needed = [start, *changes_needed_for_replay(outcome, with_activity=True)]
            if not all(blob in files for each in needed for blob in tree.referenced_blobs(each, files)):
                result.unchecked["checks whose reply or source is withheld or damaged"] += len(checks)
                continue
            work = load_work(tree.load_tree(start, files), outcome, files)
            stored = {check.id: outcome.grade.checks[check.name].passed for check in checks}
            found = {check.id: decide_by_reading(check, work, files).outcome.passed for check in checks}
            result.compare(stored, found, f"Whether {attempt.trial} passed is not what its stored work gives")
            result.checked["checks"] += len(checks)


def check_code_measures(history: History, files: RecordFiles, result: Verification, *, deciding: bool) -> None:
    """Measure each trial's code again, and compare either the measures that decide the verdict or the others."""
    # It parses every trial's work, so the others are checked only in a replay.
    decision = history.registration.experiment.decision
    decided_on = {decision.metric, *decision.guards}.intersection(CODE_MEASURES)
    names = decided_on if deciding else set(CODE_MEASURES) - decided_on
    if not names:
        return
    registrations = {registration.fingerprint(): registration for _, registration in history.registrations}
    for trial in plan_trials(history.registration.experiment):
        attempt = history.graded_attempt(trial.id)
        if not (attempt and (outcome := attempt.outcome) and outcome.delivered and (outcome.code or decided_on)):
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
                if deciding:
                    problem = f"A deciding metric of {trial.id} is not what its code gives"
                    result.compare({name: outcome.code.get(name)}, {name: found[name]}, problem)
                elif outcome.code.get(name) != found[name]:
                    result.add_note(f"The measure {name}, which decides nothing, came out differently in the replay.")
            result.checked["trials' code measures"] += 1
