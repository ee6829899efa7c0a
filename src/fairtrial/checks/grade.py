"""Grades a piece of work by its task's suite and checks. Trials, regrades and replays all come through here."""

import json
from collections.abc import Callable, Mapping, Sequence

from fairtrial.checks.evaluate import DecidedCheck, decide_check
from fairtrial.checks.judge_verdicts import combine_verdicts
from fairtrial.grading.grader import Grader, Work
from fairtrial.grading.results import FAILED
from fairtrial.grading.scoring import GradeWithFiles, grade_by_suite
from fairtrial.model.activity import load_activity
from fairtrial.model.experiment import Check, Task
from fairtrial.model.outcome import CheckOutcome, Grade, TrialOutcome
from fairtrial.model.registration import ScoringKey
from fairtrial.record.contents import CHECK_QUOTES_FILE, JUDGE_QUOTES_FILE
from fairtrial.trees import tree
from fairtrial.trees.blobs import BlobStore


def load_work(start: tree.Tree, outcome: TrialOutcome, blobs: BlobStore) -> Work:
    """Rebuild a trial's work from its starting tree and what its outcome has stored."""
    before, after = (
        tree.apply_changes(start, tree.load_changes(changes, blobs) if changes else {})
        for changes in (outcome.prepared, outcome.delivered)
    )
    packages = tree.load_tree(outcome.packages, blobs) if outcome.packages else {}
    return Work(before, after, packages, load_activity(outcome.activity, blobs))


def grade_work(
    grader: Grader, key: ScoringKey, work: Work, get_judged: Callable[[], Mapping[str, DecidedCheck]]
) -> GradeWithFiles:
    """Grade work by its suite and its checks. `get_judged` gives the `judge` checks, and is called last as it costs."""
    task = grader.task
    grade, files = grade_by_suite(grader, key, work) if task.suite else (Grade(layers={}), {})
    decided = {check.name: decide_check(check, work, grader) for check in task.checks if check.kind != "judge"}
    judged = get_judged() if task.checks_of_kind("judge") else {}
    for name, checks in ((CHECK_QUOTES_FILE, decided), (JUDGE_QUOTES_FILE, judged)):
        quotes = {check: found.quotes for check, found in checks.items() if found.quotes is not None}
        if quotes:
            files[name] = json.dumps(quotes, indent=1, ensure_ascii=False).encode(errors="replace")
    outcomes = {name: found.outcome for name, found in {**decided, **judged}.items()}
    return GradeWithFiles(add_checks_to_grade(grade, task.checks, outcomes), files)


def add_checks_to_grade(grade: Grade, checks: Sequence[Check], outcomes: Mapping[str, CheckOutcome]) -> Grade:
    """Return a suite's grade with each check counted as one more test of its layers."""
    layers, missed = dict(grade.layers), dict(grade.missed)
    for check in checks:
        passed = outcomes[check.name].passed
        for layer in check.layers:
            count, total = layers.get(layer, (0, 0))
            layers[layer] = (count + passed, total + 1)
            if not passed:
                missed[check.id] = FAILED
    kept = {check.name: outcomes[check.name] for check in checks}
    return grade.replace(layers=dict(sorted(layers.items())), missed=missed, checks=kept)


def reuse_verdicts(task: Task, grade: Grade) -> dict[str, DecidedCheck]:
    """Return a task's `judge` checks as the verdicts in an earlier grade decide them, with no new quotes."""
    checks = task.checks_of_kind("judge")
    return {each.name: DecidedCheck(combine_verdicts(each, grade.checks[each.name].reasons), None) for each in checks}
