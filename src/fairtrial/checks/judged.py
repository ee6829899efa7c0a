"""Decides a task's `judge` checks from the judge's verdicts."""

from collections.abc import Sequence

from fairtrial.checks.evaluate import DecidedCheck
from fairtrial.grading.grader import Work
from fairtrial.judge.ask import JudgeRunner
from fairtrial.judge.view import Blinding, JudgeView, build_judge_view, quote_citation
from fairtrial.model.experiment import Check, Task
from fairtrial.model.outcome import CheckOutcome, JudgeReason
from fairtrial.trees.blobs import BlobStore

_QUOTES = 3


def build_checks_view(task: Task, work: Work, blinding: Blinding, blobs: BlobStore) -> JudgeView:
    """Return what the judge is shown of a piece of work when it is asked about checks."""
    return build_judge_view(task, work.before, work.after, blinding, blobs, work.activity)


def ask_about_checks(runner: JudgeRunner, view: JudgeView) -> dict[str, DecidedCheck]:
    """Ask the judge about all of its task's `judge` checks, and return each by name with the lines that it cited."""
    checks = runner.task.checks_of_kind("judge")
    reasons, decided = runner.answer_checks(checks, view), {}
    for check in checks:
        outcome = combine_verdicts(check, reasons)
        cited = choose_deciding_reason(check, outcome).citations[:_QUOTES]
        decided[check.name] = DecidedCheck(outcome, [quote_citation(view, citation) for citation in cited])
    return decided


def combine_verdicts(check: Check, reasons: Sequence[JudgeReason]) -> CheckOutcome:
    """Return a check's outcome, which is a pass if more than half of the judge's repeats gave what it expects."""
    own = tuple(reason for reason in reasons if reason.about == check.name)
    return CheckOutcome(passed=2 * sum(_is_as_expected(check, reason) for reason in own) > len(own), reasons=own)


def choose_deciding_reason(check: Check, outcome: CheckOutcome) -> JudgeReason:
    """Return the first of the judge's reasons that agrees with the check's outcome."""
    return next(reason for reason in outcome.reasons if _is_as_expected(check, reason) == outcome.passed)


def _is_as_expected(check: Check, reason: JudgeReason) -> bool:
    return reason.given == ("pass" if check.expect else "fail")  # "partial" shows neither
