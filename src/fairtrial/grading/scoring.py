"""Freezes a key from a correct solution's run, and scores other runs against it.

Checks that a grader still passes its reference, so that the machine's trouble is a fault and never a score.

Grades retained work. A trial, a regrade and a replay all come through here.
"""

from collections.abc import Callable
from typing import NamedTuple

from fairtrial.core.faults import FAULT_ACTIONS, FaultAction, FaultError, FaultKind
from fairtrial.core.globs import name_matches
from fairtrial.core.metrics import PRIMARY
from fairtrial.core.text import join_names, output_tail
from fairtrial.grading.grader import Grader, SuiteRun
from fairtrial.grading.results import ABSENT, PASSED, SuiteResults
from fairtrial.model.experiment import Suite
from fairtrial.model.outcome import Grade
from fairtrial.model.registration import ScoringKey
from fairtrial.sandbox.base import LIMIT_FLAGS
from fairtrial.trees.tree import Tree, apply_changes, load_changes, load_tree, referenced_blobs

_STANDARD_LAYERS = (PRIMARY, "base", "robustness")


def make_answer_key(suite: Suite, results: SuiteResults) -> ScoringKey:
    ids = sorted(results.tests)
    tests = {layer: tuple(t for t in ids if name_matches(globs, t)) for layer, globs in suite.layers.items()}
    if PRIMARY not in tests and PRIMARY not in results.metrics:
        taken = {test for layer in tests.values() for test in layer}
        tests[PRIMARY] = tuple(test for test in ids if test not in taken)
    tests = {layer: found for layer, found in tests.items() if found}
    scores = tuple(sorted(name for name in results.metrics if name in (*_STANDARD_LAYERS, *suite.layers)))
    shared = {test: results.times_reported[test] for test in ids if results.times_reported[test] > 1}
    return ScoringKey(
        tests=tests, scores=scores, metrics=tuple(sorted(set(results.metrics) - set(scores))), shared=shared
    )


def score_run(key: ScoringKey, run: SuiteRun) -> Grade:
    results, flags = run.results, []
    # A real run that passes every test goes on to the canary, so a perfect report without it is not pytest's.
    perfect = bool(key.tests) and all(results.tests.get(test) == PASSED for test in key.test_ids())
    forged = run.used_default_command and (results.canary == PASSED or (perfect and results.canary is None))
    if forged or run.process.timed_out:
        results = SuiteResults()
        flags.append("tampered" if forged else "suite-timeout")
    elif not results.tests and not results.metrics:
        flags.append("no-result")
    status = {test: results.tests.get(test, ABSENT) for test in key.test_ids()}
    for test, expected in key.shared.items():
        if status.get(test) == PASSED and results.times_reported[test] < expected:
            status[test] = ABSENT
    if not results.flaky.isdisjoint(status):
        flags.append("flaky-test")
    layers: dict[str, tuple[int | float, int]] = {
        layer: (sum(status[test] == PASSED for test in tests), len(tests)) for layer, tests in key.tests.items()
    }
    for layer in key.scores:
        value = results.metrics.get(layer, 0.0)
        if not 0 <= value <= 1:
            value = 0.0
            flags.append("bad-result")
        layers[layer] = (int(value) if value.is_integer() else value, 1)
    flags += ["bad-result"] * bool(results.unreadable) + ["runner-config"] * run.runner_restored
    flags += ["start-failed"] * bool(run.process.start_problem) + ["output-cut"] * run.process.truncated
    flags += [flag for key, flag in LIMIT_FLAGS.items() if run.process.exceeded == key]
    return Grade(
        layers=dict(sorted(layers.items())),
        missed={test: found for test, found in status.items() if found != PASSED},
        metrics={name: results.metrics.get(name) for name in key.metrics},
        flags=tuple(dict.fromkeys(flags)),
    )


def check_reference_passes_once(grader: Grader, key: ScoringKey) -> None:
    """Check the reference, unless this process has already seen it pass on this build of the task's environment."""
    name = _task_build_id(grader)
    with grader.host.named_lock(name):
        if name not in grader.host.checked_suites:
            check_reference_passes(grader, key)


def mark_reference_passed(grader: Grader) -> None:
    """Note that the reference has just passed."""
    grader.host.checked_suites.add(_task_build_id(grader))


def check_reference_passes(grader: Grader, key: ScoringKey) -> None:
    """Grade the first correct reference now. Raise Faulted unless it earns full marks."""
    reference = next(each for each in grader.task.references if each.kind == "correct")
    if not all(blob in grader.blobs for blob in referenced_blobs(reference.changes, grader.blobs)):
        return  # an export may withhold it
    name = _task_build_id(grader)
    run = grader.run(grader.reference_tree(reference.name))
    grade = score_run(key, run)
    if all(value == 1 for value in grade.scores().values()):
        grader.host.checked_suites.add(name)
        return
    grader.host.checked_suites.discard(name)
    ready = grader.host.prepare_environment(grader.task.with_grading_image())
    if damage := ready.find_damage(thorough=True):
        raise FaultError(FaultKind.DAMAGED_CACHE, damage)
    if ready.dependencies and not ready.dependencies.has_saved_inventory and grader.host.may_build:
        ready.dependencies.discard()  # nothing else can tell whether they are damaged
    what = join_names([*grade.flags] or [*grade.missed] or [layer for layer, n in grade.scores().items() if n < 1], 3)
    said = output_tail(run.process.stdout, run.process.stderr, lines=1)
    raise FaultError(
        FaultKind.GRADER,
        f"the reference of {grader.task.name} no longer passes its suite: {what}{f', after: {said}' if said else ''}. "
        "If this lasts, see why with: fairtrial calibrate",
    )


def _task_build_id(grader: Grader) -> str:
    return grader.task.fingerprint() + grader.host.prepare_environment(grader.task.with_grading_image()).build_id


UNSTEADY_GRADE_FLAG = "unsteady-grade"
_INCOMPLETE_RUN_FLAGS = {"suite-timeout", "no-result", "bad-result", *LIMIT_FLAGS.values()}
_SIGKILL_EXIT_CODES = (-9, 128 + 9)  # as by a kernel that is short of memory
_MAX_GRADING_TRIES = 3


class GradeWithFiles(NamedTuple):
    grade: Grade
    files: dict[str, bytes]  # the suite's raw output, by its name in the attempt's folder


def grade_stored_changes(
    grader: Grader, key: ScoringKey, start: Tree, delivered: str, packages: str | None = None
) -> GradeWithFiles:
    """Grade the stored change set `delivered`, with the stored `packages` that its agent installed."""
    tree = apply_changes(start, load_changes(delivered, grader.blobs))
    return grade_tree(grader, key, tree, load_tree(packages, grader.blobs) if packages else {})


def grade_tree(grader: Grader, key: ScoringKey, tree: Tree, packages: Tree) -> GradeWithFiles:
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
