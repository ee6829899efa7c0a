"""Decides a task's `judge` checks from the judge's verdicts."""

from fairtrial.checks.evaluate import DecidedCheck
from fairtrial.checks.judge_verdicts import choose_deciding_reason, combine_verdicts
from fairtrial.grading.grader import Work
from fairtrial.judge.ask import JudgeRunner
from fairtrial.judge.view import Blinding, JudgeView, build_judge_view, quote_citation
from fairtrial.model.experiment import Task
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
