"""Checks that a suite passes correct work and fails naive work and no work, every time. Caches a pass for a day.

Given one task's folder, `calibrate` uses the [task_defaults] of any experiment around it, and asks no judge.

`mine` runs each suite twice with the fix and twice without, and more often if a test is flaky. `freeze`, `run` and
`amend` reuse those runs and add only a third. Any change to the environment or the task, other than its name or
instruction, ends the reuse. `fairtrial calibrate` always makes all three runs.
"""

import os
import platform
import re
import sys
import time
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from fairtrial.core.cache import ensure_cache_folder
from fairtrial.core.files import write_atomically
from fairtrial.core.globs import name_matches
from fairtrial.core.hashing import digest_json
from fairtrial.core.metrics import PRIMARY, is_built_in
from fairtrial.core.text import join_names, output_tail, shorten_to_line
from fairtrial.core.values import StoredFinding, Value
from fairtrial.core.version import code_hash
from fairtrial.grading.environment_checks import find_environment_problems, find_environment_warnings
from fairtrial.grading.grader import Grader, SuiteRun, list_pytest_files
from fairtrial.grading.results import PASSED, SKIPPED
from fairtrial.grading.scoring import make_scoring_key, mark_reference_passed, score_run
from fairtrial.host.dependencies import SetupFailed
from fairtrial.leakcheck.instructions import InstructionChecker
from fairtrial.model.outcome import Grade
from fairtrial.model.registration import UNTOUCHED_TREE_NAME, CalibrationRow, ScoringKey, TaskCalibration

_MAX_CACHE_AGE_SECONDS = 24 * 3600
RUNS_PER_TREE = 3
# The fields of a task on which no run of its suite depends.
_NOT_THE_SUITES = ("name", "folder", "instruction", "checks", "origin")
_DUPLICATE_ID_HINT = "Give each test its own ID. If the runner tried a failed test again, make that test steady."
_SKIPPED_TEST_HINT = (
    " A skipped test earns nothing, so list it in suite.ignore if it cannot run here. With your own pytest command, one"
    " skipped subtest counts as a skip of its whole test."
)
_TreeKind = Literal["correct", "naive", "untouched"]
_PRINTED_EXPECTED_VALUE = re.compile(r"^E\s+(?:AssertionError: )?(assert .+ == .+|.+ != .+)$", re.MULTILINE)


class CachedCalibration(Value):
    """A summary of a passed calibration. It is never frozen: it only has to agree with a new run of each tree."""

    results: str  # a digest of the key, and of what each tree passed and missed
    printed_answer: str | None = None


def save_cached_calibration(grader: Grader, cached: CachedCalibration) -> None:
    """Cache a calibration that `mine` passed, so that a freeze need not repeat every run. Delete expired ones."""
    with suppress(OSError):  # it only saves time
        (path := _cache_path(grader)).parent.mkdir(exist_ok=True)
        write_atomically(path, cached.model_dump_json().encode())
        for old in filter(_is_expired, list(path.parent.iterdir())):
            old.unlink()


def _load_cached_calibration(grader: Grader) -> CachedCalibration | None:
    """Return the cached calibration of this task on this machine, or None if there is no fresh one."""
    with suppress(OSError, ValueError):
        if not _is_expired(path := _cache_path(grader)):
            return CachedCalibration.model_validate_json(path.read_bytes())
    return None


def _delete_cached_calibration(grader: Grader) -> None:
    """Remove this task's calibration from the cache, if it is there."""
    with suppress(OSError):
        _cache_path(grader).unlink()


def _is_expired(path: Path) -> bool:
    return abs(time.time() - path.stat().st_mtime) > _MAX_CACHE_AGE_SECONDS


def _cache_path(grader: Grader) -> Path:
    env = grader.host.prepare_environment(grader.task)
    task = {key: value for key, value in grader.task.to_json().items() if key not in _NOT_THE_SUITES}
    # The Python's folder is named for its packages, which include pytest.
    sandbox = [env.sandbox.name, env.sandbox.version, env.sandbox.python.folder.name, env.build_id]
    programs = {name: [str(path), path.stat().st_mtime_ns] for name, path in env.programs.items()}
    machine = [sys.version, *os.uname(), *platform.libc_ver(), os.cpu_count(), os.getuid()]
    return ensure_cache_folder() / "proofs" / f"{digest_json([task, sandbox, programs, machine, code_hash()])}.json"


class SuiteCalibrationResult(NamedTuple):
    """A task's calibration, what may be cached of it, and whether a cached one was reused."""

    calibration: TaskCalibration
    cached: CachedCalibration | None = None  # if it passed
    reused: bool = False


def calibrate_suite(
    grader: Grader, pool: Executor, *, reuse: bool = False, runs: int = RUNS_PER_TREE
) -> SuiteCalibrationResult:
    """Calibrate a task's suite by running it `runs` times on each reference and on the untouched tree.

    With `reuse`, one run of each tree is enough if it agrees with a cached calibration.
    """
    try:
        build = grader.host.prepare_environment(grader.task).build_id
    except SetupFailed as error:
        return SuiteCalibrationResult(TaskCalibration(problems=(str(error),)))
    if problems := tuple(f"{grader.task.name}: {problem}" for problem in find_environment_problems(grader)):
        return SuiteCalibrationResult(TaskCalibration(problems=problems))
    found, cached, reused = _run_calibration(grader, pool, _load_cached_calibration(grader) if reuse else None, runs)
    if found.problems:
        _delete_cached_calibration(grader)  # or a suite that was seen to be flaky could pass on one lucky run
    else:
        mark_reference_passed(grader)
    warnings = (*found.warnings, *find_environment_warnings(grader))
    return SuiteCalibrationResult(found.replace(build=build, warnings=warnings), cached, reused)


def recheck_frozen_key(grader: Grader, key: ScoringKey) -> list[str]:
    """Return the problems that stop a frozen key from telling the reference from no work, on rebuilt dependencies."""
    problems = list(find_environment_problems(grader))
    if not problems:
        name = next(reference.name for reference in grader.task.references if reference.kind == "correct")
        solved, untouched = grader.run_reference(name), grader.run(grader.repo)
        if solved.process.timed_out:  # the machine may have been busy
            solved = grader.run_reference(name)
        problems += find_reference_problems(grader, key, name, solved)
        unexpected = _find_unexpected_results(grader, key, "untouched", [untouched])
        problems += [f"{UNTOUCHED_TREE_NAME} {problem}" for problem in unexpected]
    if not problems:
        mark_reference_passed(grader)
    return [f"{grader.task.name}: {problem}" for problem in problems]


def _run_calibration(
    grader: Grader, pool: Executor, earlier: CachedCalibration | None, total: int
) -> SuiteCalibrationResult:
    kinds: dict[str, _TreeKind] = {reference.name: reference.kind for reference in grader.task.references}
    candidates = {name: partial(grader.run_reference, name) for name in kinds}
    candidates[UNTOUCHED_TREE_NAME] = partial(grader.run, grader.repo)
    kinds[UNTOUCHED_TREE_NAME] = "untouched"
    runs: dict[str, list[SuiteRun]] = {name: [] for name in candidates}

    def run_each(times: int) -> None:
        pending = [(name, pool.submit(run)) for name, run in candidates.items() for _ in range(times)]
        for name, future in pending:
            runs[name].append(future.result())

    run_each(1 if earlier else total)
    correct = next(name for name, kind in kinds.items() if kind == "correct")
    key = make_scoring_key(grader.suite, runs[correct][0].results)
    first = {name: score_run(key, found[0]) for name, found in runs.items()}
    results = digest_json([key.to_json(), {name: [g.layers, sorted(g.missed)] for name, g in first.items()}])
    if earlier and earlier.results != results:
        earlier = None
        _delete_cached_calibration(grader)
        run_each(total - 1)  # the run that disagreed still counts, as the suite may be flaky
    grades = {name: [score_run(key, run) for run in found] for name, found in runs.items()}
    problems = list(find_key_problems(grader, key, correct, runs[correct][0]))
    if not problems:
        for name, kind in kinds.items():
            label = name if kind == "untouched" else f"the {kind} reference '{name}'"
            found = list(_find_flaky_results(grades[name])) or _find_unexpected_results(grader, key, kind, runs[name])
            problems += [f"{label} {problem}" for problem in found]
    rows = tuple(CalibrationRow(name=n, kind=kind, layers=grades[n][0].layers) for n, kind in kinds.items())
    if problems:
        named = tuple(f"{grader.task.name}: {problem}" for problem in problems)
        return SuiteCalibrationResult(TaskCalibration(key=key, rows=rows, problems=named))
    cached = earlier or CachedCalibration(results=results, printed_answer=_find_printed_answer(grader))
    warnings = tuple(_find_warnings(grader, key, runs[correct][0], cached.printed_answer))
    return SuiteCalibrationResult(TaskCalibration(key=key, rows=rows, warnings=warnings), cached, earlier is not None)


def find_key_problems(grader: Grader, key: ScoringKey, name: str, run: SuiteRun) -> Iterator[str]:
    """Yield each reason why this run of a correct reference cannot serve as the scoring key."""
    results, on = run.results, f"on the correct reference '{name}'"
    if run.process.timed_out:
        yield f"the suite timed out {on}. Raise suite.timeout in task.toml."
        return
    if limit := run.process.exceeded:
        yield f"the suite passed the limit on {limit} {on}. Raise `{limit}` in task.toml."
        return
    yield from (f"{on}, {problem}." for problem in results.unreadable)
    if not results.tests and not results.metrics:
        yield (
            f"the suite reported no test {on}. Name test files test_*.py, or have suite.command write "
            f"JUnit XML (*.xml) or metrics.json into $FAIRTRIAL_RESULTS.{_quote_suite_output(run)}"
        )
        return
    if repeated := sorted(results.duplicates):
        yield f"{on}, the suite reported {join_names(repeated)} more than once. {_DUPLICATE_ID_HINT}"
    failed = [test for test, status in results.tests.items() if status != PASSED]
    for layer in dict.fromkeys([*grader.suite.layers, PRIMARY]):
        if layer not in key.layers:
            yield (
                f"the layer '{layer}' holds no test {on}. Fix [layers] in task.toml: the suite reported "
                f"{join_names([*results.tests, *results.metrics], 3)}.{_quote_suite_output(run) if failed else ''}"
            )
    for layer in set(key.scores) & set(key.tests):
        yield f"the layer '{layer}' is given both by tests and by metrics.json. Keep one."
    for metric in filter(is_built_in, key.metrics):
        yield f"metrics.json gives '{metric}', which fairtrial measures itself. Rename it."


def find_reference_problems(grader: Grader, key: ScoringKey, name: str, run: SuiteRun) -> list[str]:
    """Return a problem if this run of a correct reference failed any test or score."""
    found = _find_unexpected_results(grader, key, "correct", [run])
    return [f"the correct reference '{name}' {problem}" for problem in found]


def _find_unexpected_results(grader: Grader, key: ScoringKey, kind: _TreeKind, runs: list[SuiteRun]) -> list[str]:
    """Describe each way in which a tree's runs differ from what its kind should pass and fail."""
    grade = score_run(key, runs[0])

    def missed(layers: list[str]) -> list[str]:
        tests = [test for layer in layers for test in key.tests.get(layer, ()) if test in grade.missed]
        scores = [layer for layer in layers if layer in key.scores and grade.scores()[layer] < 1]
        return [f"{test} ({grade.missed[test]})" for test in dict.fromkeys(tests)] + scores

    if kind == "correct":
        reported = {test: status for run in runs for test, status in run.results.tests.items()}
        unscored = [t for t, status in reported.items() if status != PASSED and t not in grade.missed]
        if failed := missed(key.layers) + unscored:
            hint = _SKIPPED_TEST_HINT if SKIPPED in reported.values() else ""
            return [f"fails {join_names(failed)}. Fix the reference or the test.{hint}{_quote_suite_output(runs[0])}"]
        if extra := sorted(reported.keys() - runs[0].results.tests.keys()):
            return [f"reports {join_names(extra)} in only some runs. Give every test a fixed ID."]
        return []
    problems = []
    if not missed([PRIMARY]):
        tests = join_names(key.tests.get(PRIMARY, ("metrics.json",)), 3)
        problems.append(f"passes all of primary ({tests}). Add a test that only a correct solution passes.")
    if kind == "naive" and (failed := missed([layer for layer in key.layers if layer != PRIMARY])):
        problems.append(f"fails {join_names(failed)}, outside primary. A naive solution must pass the other layers.")
    if kind == "untouched" and grader.suite.start_fails is not None:
        problems += _find_start_fails_problems(grader.suite.start_fails, key, grade)
    return problems


def _find_start_fails_problems(patterns: tuple[str, ...], key: ScoringKey, grade: Grade) -> Iterator[str]:
    ids = key.test_ids()
    expected = {test for test in ids if name_matches(patterns, test)}
    if unmatched := [p for p in patterns if not any(name_matches([p], test) for test in ids)]:
        yield f"cannot fail {join_names(unmatched)}, which suite.start_fails names: no test has that ID."
    if passed := sorted(expected - grade.missed.keys()):
        yield f"passes {join_names(passed)}, which suite.start_fails says that it must fail."
    if failed := sorted(grade.missed.keys() - expected):
        yield f"also fails {join_names(failed)}. Give the task a tree that fails only suite.start_fails."


def _find_flaky_results(grades: list[Grade]) -> Iterator[str]:
    missed = [set(grade.missed) for grade in grades]
    unsteady = sorted(set.union(*missed) - set.intersection(*missed))
    unsteady = unsteady or [name for name in grades[0].layers if len({g.layers[name] for g in grades}) > 1]
    if unsteady:
        names = join_names(unsteady)
        yield f"flickers: {names} changed between {len(grades)} runs. Make the test steady, or remove it."


def _quote_suite_output(run: SuiteRun) -> str:
    lines = output_tail(run.process.stdout, run.process.stderr, lines=1000).split("\n")
    lines = [line for line in lines if "canary" not in line and "on purpose" not in line][-12:]
    return "".join(f"\n    | {line}" for line in lines if line)


def _find_warnings(grader: Grader, key: ScoringKey, run: SuiteRun, printed: str | None) -> Iterator[StoredFinding]:
    """Warn of a task that is weakly checked, too easy or unfair. `printed` is from `_find_printed_answer`."""
    task = grader.task.name
    if all(reference.kind == "correct" for reference in grader.task.references):
        yield StoredFinding(
            code="no-naive-reference",
            message=f"{task} has no naive reference, so nothing shows that its suite can tell good work "
            "from plausible work. Add references/naive/.",
        )
    if unscored := sorted(run.results.tests.keys() - set(key.test_ids())):
        yield StoredFinding(
            code="unscored-tests",
            message=f"{task}: {join_names(unscored, 3)} is in no layer, and so counts for nothing. Fix [layers].",
        )
    if printed:
        yield StoredFinding(
            code="answer-in-output",
            message=f"{task}: a visible test fails on the starting tree and prints the expected value "
            f"({shorten_to_line(printed, 80)}), which may make the fix easy for every arm.",
        )
    instruction = grader.blobs.read(grader.task.instruction).decode()
    yield from InstructionChecker(grader.task, grader.blobs).find_warnings(instruction)


def _find_printed_answer(grader: Grader) -> str | None:
    """Return the expected value that a visible test prints when it fails on the starting tree, if any."""
    if grader.task.origin:  # a mined task's visible tests were written before anybody knew of its fix
        return None
    visible = list_pytest_files(grader.repo)
    if grader.suite.overlay and grader.suite.command:  # a part of a project's own suite, the whole of which may be long
        visible = [path for path in visible if grader.tests.get(path, grader.repo[path]) != grader.repo[path]]
    if not visible:
        return None
    found = _PRINTED_EXPECTED_VALUE.search(grader.run_visible_tests(visible).stdout.decode(errors="replace"))
    return found[1] if found else None
