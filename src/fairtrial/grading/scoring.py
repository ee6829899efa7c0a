"""Turns runs of a hidden suite into a grade.

The reference solution is checked too, so that a broken machine gives a fault and never a low score.
"""

from collections.abc import Callable
from typing import NamedTuple

from fairtrial.core.faults import FAULT_ACTIONS, FaultAction, FaultError, FaultKind
from fairtrial.core.globs import name_matches
from fairtrial.core.metrics import PRIMARY
from fairtrial.core.text import join_names, output_tail
from fairtrial.grading.grader import Grader, SuiteRun, Work
from fairtrial.grading.results import ABSENT, PASSED, SuiteResults
from fairtrial.model.experiment import Suite
from fairtrial.model.outcome import Grade
from fairtrial.model.registration import ScoringKey
from fairtrial.sandbox.base import LIMIT_FLAGS
from fairtrial.trees.tree import referenced_blobs

_STANDARD_LAYERS = (PRIMARY, "base", "robustness")
UNSTEADY_GRADE_FLAG = "unsteady-grade"
_INCOMPLETE_RUN_FLAGS = {"suite-timeout", "no-result", "bad-result", *LIMIT_FLAGS.values()}
SIGKILL_EXIT_CODES = (-9, 128 + 9)  # as by a kernel that is short of memory
_MAX_GRADING_TRIES = 3


class GradeWithFiles(NamedTuple):
    """A grade, with the suite's reports and output to keep as evidence."""

    grade: Grade
    files: dict[str, bytes]  # the suite's raw output, by its name in the attempt's folder


def make_scoring_key(suite: Suite, results: SuiteResults) -> ScoringKey:
    """Build the scoring key, which lists the tests and metrics of each layer, from a correct solution's results."""
    ids = sorted(results.tests)
    tests = {layer: tuple(t for t in ids if name_matches(globs, t)) for layer, globs in suite.layers.items()}
    if PRIMARY not in tests and PRIMARY not in results.metrics:
        taken = {test for layer in tests.values() for test in layer}
        tests[PRIMARY] = tuple(test for test in ids if test not in taken)
    tests = {layer: found for layer, found in tests.items() if found}
    scores = tuple(sorted(name for name in results.metrics if name in (*_STANDARD_LAYERS, *suite.layers)))
    shared = {test: results.times_reported[test] for test in ids if results.times_reported[test] > 1}
    metrics = tuple(sorted(set(results.metrics) - set(scores)))
    return ScoringKey(tests=tests, scores=scores, metrics=metrics, shared=shared)


def score_run(key: ScoringKey, run: SuiteRun) -> Grade:
    """Grade one run of a suite against the scoring key, and flag anything wrong with the run.

    A test of the key that is skipped, expected to fail or absent counts as a failure. An unreadable report or a score
    out of range earns nothing.
    """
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
    conditions = {
        "bad-result": results.unreadable,
        "runner-config": run.runner_restored,
        "start-failed": run.process.start_problem,
        "output-cut": run.process.truncated,
    }
    flags += [flag for flag, applies in conditions.items() if applies]
    flags += [flag for limit, flag in LIMIT_FLAGS.items() if run.process.exceeded == limit]
    return Grade(
        layers=dict(sorted(layers.items())),
        missed={test: found for test, found in status.items() if found != PASSED},
        metrics={name: results.metrics.get(name) for name in key.metrics},
        flags=tuple(dict.fromkeys(flags)),
    )


def check_reference_passes_once(grader: Grader, key: ScoringKey, *, repair: bool = True) -> None:
    """Check that the reference passes its suite, unless it already has in this process on this environment.

    With `repair`, the environment is first built again if it is damaged.
    """
    name = _task_build_id(grader, repair=repair)
    with grader.host.named_lock(name):
        if name not in grader.host.checked_suites:
            check_reference_passes(grader, key)


def mark_reference_passed(grader: Grader) -> None:
    """Note that the task's reference solution has just passed, so that this process need not check it again."""
    grader.host.checked_suites.add(_task_build_id(grader))


def check_reference_passes(grader: Grader, key: ScoringKey) -> None:
    """Grade the first correct reference solution now, and raise FaultError unless it earns full marks."""
    if grader.task.suite is None:
        return
    reference = next(each for each in grader.task.references if each.kind == "correct")
    needed = [*referenced_blobs(reference.changes, grader.blobs), *filter(None, [reference.reply])]
    if not all(blob in grader.blobs for blob in needed):
        return  # an export may withhold it
    name = _task_build_id(grader)
    run = grader.run_reference(reference.name)
    grade = score_run(key, run)
    if all(value == 1 for value in grade.scores().values()):
        grader.host.checked_suites.add(name)
        return
    grader.host.checked_suites.discard(name)
    environment = grader.host.prepare_environment(grader.task.with_grading_image())
    if damage := environment.find_damage(thorough=True):
        raise FaultError(FaultKind.DAMAGED_CACHE, damage)
    if environment.dependencies and not environment.dependencies.has_saved_inventory and grader.host.may_build:
        environment.dependencies.discard()  # nothing else can tell whether they are damaged
    what = join_names([*grade.flags] or [*grade.missed] or [layer for layer, n in grade.scores().items() if n < 1], 3)
    output = output_tail(run.process.stdout, run.process.stderr, lines=1)
    after = f", after: {output}" if output else ""
    problem = f"the reference of {grader.task.name} no longer passes its suite: {what}{after}."
    raise FaultError(FaultKind.GRADER, f"{problem} If this lasts, see why with: fairtrial calibrate")


def _task_build_id(grader: Grader, *, repair: bool = True) -> str:
    environment = grader.host.prepare_environment(grader.task.with_grading_image(), repair=repair)
    return grader.task.fingerprint() + environment.build_id


def grade_by_suite(grader: Grader, key: ScoringKey, work: Work) -> GradeWithFiles:
    """Grade one piece of work by the task's suite. Raise FaultError if the grader is at fault.

    A run that ends with a report counts at once. One that does not may be the machine's doing, so the reference is
    checked and the tree is graded once more.

    So work that hangs costs two timeouts. If the two grades differ, the other run's output is kept as
    `suite.other-run.*`. After a fault, the next attempt grades the same work without running the agent.
    """
    first = grader.run_work(work)
    grade = score_run(key, first)
    if _is_complete_run(key, first, grade):
        # After the run, which may have had to build the dependencies again.
        check_reference_passes_once(grader, key, repair=False)
        return GradeWithFiles(grade, _output_files(first))
    check_reference_passes(grader, key)
    second = grader.run_work(work)
    again = score_run(key, second)
    if second.process.timed_out:
        check_reference_passes(grader, key)  # a busy machine may have had a quiet moment for the first check
    if _is_complete_run(key, second, again):
        first, second, grade, again = second, first, again, grade
    if is_same_grade(grade, again):
        return GradeWithFiles(grade, _output_files(first))
    # The .txt suffix keeps the other run's reports from being read as the ones behind the score.
    other = {f"suite.other-run.{n[6:].removesuffix('.txt')}.txt": data for n, data in _output_files(second).items()}
    return GradeWithFiles(flag_as_unsteady(grade), _output_files(first) | other)


def is_same_grade(one: Grade, other: Grade) -> bool:
    """Return whether two grades agree on every score and test. Other numbers, such as a latency, may differ."""
    checks = [{name: check.passed for name, check in grade.checks.items()} for grade in (one, other)]
    return one.layers == other.layers and one.missed.keys() == other.missed.keys() and checks[0] == checks[1]


def flag_as_unsteady(grade: Grade) -> Grade:
    """Return the grade with the flag that says that grading the same work again gave another result."""
    return grade.replace(flags=tuple(dict.fromkeys([*grade.flags, UNSTEADY_GRADE_FLAG])))


def grade_with_retries(grade: Callable[[], GradeWithFiles]) -> GradeWithFiles:
    """Call `grade`, and again after a fault that may pass. A regrade or a replay has no scheduler to retry it.

    `grade`, `regrade` and `verify --replay` exit 3 after three faults.
    """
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
    was_killed = run.process.exit_code in SIGKILL_EXIT_CODES
    return not (ran_no_test or was_killed or _INCOMPLETE_RUN_FLAGS.intersection(grade.flags))


def _output_files(run: SuiteRun) -> dict[str, bytes]:
    files = {f"suite.{name.replace('/', '.')[-200:]}": data for name, data in run.results.raw.items()}
    files |= {"suite.stdout.txt": run.process.stdout, "suite.stderr.txt": run.process.stderr}
    return {name: data for name, data in files.items() if data}
