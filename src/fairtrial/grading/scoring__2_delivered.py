"""Grades retained work. A trial, a regrade and a replay all come through here."""

from collections.abc import Callable
from typing import NamedTuple

from fairtrial.core.faults import FAULT_ACTIONS, FaultAction, FaultError
from fairtrial.grading.grader import Grader, SuiteRun
from fairtrial.grading.results import ABSENT
from fairtrial.grading.scoring import score_run
from fairtrial.grading.scoring__1_health import check_reference_passes, check_reference_passes_once
from fairtrial.model.outcome__2_outcome import Grade
from fairtrial.model.registration import ScoringKey
from fairtrial.sandbox.base import LIMIT_FLAGS
from fairtrial.trees import tree as trees

UNSTEADY_GRADE_FLAG = "unsteady-grade"
_INCOMPLETE_RUN_FLAGS = {"suite-timeout", "no-result", "bad-result", *LIMIT_FLAGS.values()}
_SIGKILL_EXIT_CODES = (-9, 128 + 9)  # as by a kernel that is short of memory
_MAX_GRADING_TRIES = 3


class GradeWithFiles(NamedTuple):
    grade: Grade
    files: dict[str, bytes]  # the suite's raw output, by its name in the attempt's folder


def grade_stored_changes(
    grader: Grader, key: ScoringKey, start: trees.Tree, delivered: str, packages: str | None = None
) -> GradeWithFiles:
    """Grade the stored change set `delivered`, with the stored `packages` that its agent installed."""
    tree = trees.apply_changes(start, trees.load_changes(delivered, grader.blobs))
    return grade_tree(grader, key, tree, trees.load_tree(packages, grader.blobs) if packages else {})


def grade_tree(grader: Grader, key: ScoringKey, tree: trees.Tree, packages: trees.Tree) -> GradeWithFiles:
    """Grade one tree. Raise Faulted if the grader is at fault.

    A run that ends with a report counts at once. One that does not may be the machine's doing, so the reference is
    checked and the tree is graded once more.
    """
    first = grader.run(tree, packages)
    grade = score_run(key, first)
    if _is_complete_run(key, first, grade):
        check_reference_passes_once(grader, key)  # after the run, which may have had to build the dependencies again
        return GradeWithFiles(grade, _output_files(first))
    check_reference_passes(grader, key)
    second = grader.run(tree, packages)
    again = score_run(key, second)
    if second.process.timed_out:
        check_reference_passes(grader, key)  # a busy machine may have had a quiet moment for the first check
    if _is_complete_run(key, second, again):
        first, second, grade, again = second, first, again, grade
    if is_same_grade(grade, again):
        return GradeWithFiles(grade, _output_files(first))
    # The ending keeps the other run's reports from being read as the ones behind the score.
    other = {f"suite.other-run.{n[6:].removesuffix('.txt')}.txt": data for n, data in _output_files(second).items()}
    return GradeWithFiles(flag_as_unsteady(grade), _output_files(first) | other)


def is_same_grade(one: Grade, other: Grade) -> bool:
    """Whether two grades agree on every score and test. A suite's other numbers, such as a latency, need not."""
    return one.layers == other.layers and one.missed.keys() == other.missed.keys()


def flag_as_unsteady(grade: Grade) -> Grade:
    return grade.replace(flags=tuple(dict.fromkeys([*grade.flags, UNSTEADY_GRADE_FLAG])))


def grade_with_retries(grade: Callable[[], GradeWithFiles]) -> GradeWithFiles:
    """Call `grade` again after a fault. This is for a regrade or a replay, which have no driver to do it."""
    for _ in range(_MAX_GRADING_TRIES - 1):
        try:
            return grade()
        except FaultError as error:
            if FAULT_ACTIONS[error.fault.kind] is not FaultAction.RETRY:
                raise
    return grade()


def _is_complete_run(key: ScoringKey, run: SuiteRun, grade: Grade) -> bool:
    if all(value == 1 for value in grade.scores().values()):
        return True
    ran_no_test = key.tests and all(grade.missed.get(test) == ABSENT for test in key.test_ids())
    return not (
        ran_no_test or run.process.exit_code in _SIGKILL_EXIT_CODES or _INCOMPLETE_RUN_FLAGS.intersection(grade.flags)
    )


def _output_files(run: SuiteRun) -> dict[str, bytes]:
    files = {f"suite.{name.replace('/', '.')[-200:]}": data for name, data in run.results.raw.items()}
    files |= {"suite.stdout.txt": run.process.stdout, "suite.stderr.txt": run.process.stderr}
    return {name: data for name, data in files.items() if data}
