"""Checks that a drafted task works: runs its tests with and without the fix, sorts them, and calibrates it."""

import re
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from itertools import islice

from fairtrial.config.inputs import InputReader
from fairtrial.config.schema import TaskFile
from fairtrial.config.tasks import load_task
from fairtrial.core.errors import BadInput
from fairtrial.core.globs import name_matches
from fairtrial.grading.calibration import RUNS_PER_TREE, calibrate_suite, save_cached_calibration
from fairtrial.grading.environment_checks import find_answer_on_host
from fairtrial.grading.grader import Grader, SuiteRun, Work
from fairtrial.grading.results import PASSED
from fairtrial.host.host import Host
from fairtrial.mining import diagnosis
from fairtrial.mining.partial_fixes import generate_partial_fixes
from fairtrial.mining.project_checks import choose_checks
from fairtrial.mining.results import CommitRejectedError, SuiteNotStartedError, SuiteTimedOutError, SuiteUnrunnableError
from fairtrial.mining.state import make_task_name
from fairtrial.mining.task_folder import MinedLayers, StatusByTest, TaskDraft, assign_tests_to_layers, find_flaky_tests
from fairtrial.mining.toolchains.recipe import HELPERS_FOLDER
from fairtrial.model.experiment import Task
from fairtrial.trees.tree import Tree, TreeEntry, apply_changes, store_tree

_MAX_PARTIAL_FIXES = 3
_MAX_CALIBRATIONS = 3
# The freeze runs each tree once more, which makes as many runs as any other task has.
_RUNS_IF_STEADY = RUNS_PER_TREE - 1
# A suite in which one test flickers is likely to have others that were lucky so far.
_MORE_RUNS_IF_FLAKY = 3


class AnswerIsInstalledError(SuiteNotStartedError):
    """Rejects a commit whose fix a trial could read in an installed release, until that is uninstalled.

    Copies inside a toolchain are not searched.
    """

    is_final = False


class FailsWithFixError(CommitRejectedError):
    """Rejects a commit whose tests fail even with its fix. What is installed may be why, so a later run tries again."""

    is_final = False


class MissingDependencyError(FailsWithFixError):
    """Rejects a commit whose tests could not import something, which another recipe may install."""


class _SuiteRuns:
    """Every run of a draft's suite so far, by the tree that it ran on, with no test left out."""

    def __init__(self, grader: Grader) -> None:
        self.grader = grader
        self._runs: list[tuple[Tree, SuiteRun]] = []

    def add(self, tree: Tree, run: SuiteRun) -> None:
        self._runs.append((tree, run))

    def list_runs(self, tree: Tree | None) -> list[SuiteRun]:
        return [run for delivered, run in self._runs if delivered == tree]

    def list_statuses(self, tree: Tree | None) -> list[StatusByTest]:
        return [run.results.tests for run in self.list_runs(tree)]


class _ReusingGrader(Grader):
    """A grader that gives calibration the runs which were already made, and only then makes new ones."""

    def __init__(self, task: Task, runs: _SuiteRuns) -> None:
        super().__init__(task, runs.grader.blobs, runs.grader.host)
        self._runs, self._lock = runs, threading.Lock()
        trees = [self.repo, *(self.reference_tree(reference.name) for reference in task.references)]
        self._earlier = [(tree, runs.list_runs(tree)) for tree in trees]

    def run_work(self, work: Work) -> SuiteRun:
        with self._lock:
            earlier = next(runs for tree, runs in self._earlier if tree == work.after)
            run = earlier.pop(0) if earlier else None
        if run is None:
            self._runs.add(work.after, run := self._runs.grader.run_work(work))
        tests = {
            test: status for test, status in run.results.tests.items() if not name_matches(self.suite.ignore, test)
        }
        return replace(run, results=replace(run.results, tests=tests, duplicates=run.results.duplicates & tests.keys()))


class DraftValidator:
    """Runs a drafted task's tests to assign their layers, find a naive reference and calibrate the task."""

    def __init__(
        self, draft: TaskDraft, get_host: Callable[[Task], Host], pool: Executor, step: Callable[[str], None]
    ) -> None:
        self._draft, self._pool, self._blobs, self._step = draft, pool, draft.change.blobs, step
        self.task = self._load_task()
        self._host = get_host(self.task)
        self._runs = _SuiteRuns(Grader(self.task, self._blobs, self._host))

    def validate(self, check_rules: Mapping[str, str] | None) -> None:
        """Complete the draft as a task that passes calibration, or raise CommitRejectedError or SetupFailed.

        With `check_rules`, the task also gets the project's checks.
        """
        grader = self._runs.grader
        if problem := find_answer_on_host(grader):
            raise AnswerIsInstalledError(f"its fix is on this machine: {problem}")
        if self.task.environment.setup:
            self._step("installing its dependencies")
        self._host.prepare_environment(self.task)
        self._step("running its tests with the fix")
        fixed = self._run_with_fix(grader)
        # Without the fix a test may never end, and that should not cost the whole time limit.
        quick_grader = self._make_grader(timeout=min(grader.suite.timeout, 60 + 10 * fixed.process.seconds))
        self._step("running its tests without the fix")
        unfixed = self._run_suite(quick_grader, grader.repo)
        if unfixed.process.timed_out:
            raise SuiteTimedOutError("its tests hang without the fix", self._read_output(unfixed))
        self._runs.add(grader.repo, unfixed)
        with_fix, without_fix = fixed.results.tests, unfixed.results.tests
        old = self._find_old_passing_tests(quick_grader) if with_fix.keys() - without_fix.keys() else set()
        layers = assign_tests_to_layers([with_fix], [without_fix], old, fixed.results.duplicates)
        if not layers.primary:
            raise self._explain_why_nothing_is_fixed(fixed)
        self._step("looking for a part of the fix that fails")
        naive = self._find_naive_reference(quick_grader, layers) if layers.base else None
        self._step("calibrating")
        layers = self._calibrate(old, naive)
        if check_rules is not None:
            draft = self._draft
            found = self._pool.submit(choose_checks, grader, draft.change, draft.recipe, check_rules, self._step)
            draft.write_task_toml(layers, *found.result())

    def _run_with_fix(self, grader: Grader) -> SuiteRun:
        run = self._run_suite(grader, solved := grader.reference_tree("careful"))
        output = self._read_output(run)
        if run.process.timed_out:
            raise SuiteUnrunnableError("its tests time out. Raise suite.timeout with --task-defaults", output)
        if PASSED not in run.results.tests.values():
            reason = diagnosis.add_error_line("none of its tests passes, even with the fix", output)
            raise SuiteUnrunnableError(reason, output)
        self._runs.add(solved, run)
        return run

    def _explain_why_nothing_is_fixed(self, fixed: SuiteRun) -> CommitRejectedError:
        output = self._read_output(fixed)
        reason = diagnosis.explain_why_nothing_is_fixed(fixed, output)
        if re.search(self._draft.recipe.missing_dependency, output):
            return MissingDependencyError(reason, output)
        return (FailsWithFixError if diagnosis.has_failures(fixed, output) else CommitRejectedError)(reason, output)

    def _calibrate(self, old: set[str], naive: Tree | None) -> MinedLayers:
        """Calibrate the task, and try again without flaky tests or a naive reference that fails calibration."""
        count = _RUNS_IF_STEADY
        for _ in range(_MAX_CALIBRATIONS):
            layers = self._sort_tests(old, naive)
            if not layers.primary:
                raise CommitRejectedError("the only tests that it fixes are flaky")
            self._draft.write_task_toml(layers)
            self._draft.write_reference("naive", naive)
            grader = _ReusingGrader(self._load_task(), self._runs)
            calibration, cached, _ = calibrate_suite(grader, self._pool, runs=count)
            problems = [problem.removeprefix(f"{grader.task.name}: ") for problem in calibration.problems]
            if self._sort_tests(old, naive) != layers:
                problems = problems or ["its tests keep changing between runs"]
                count += _MORE_RUNS_IF_FLAKY
            elif cached:
                save_cached_calibration(grader, cached)
                return layers
            elif naive and all(problem.startswith("the naive") for problem in problems):
                naive = None
            else:
                break
        first, _, output = problems[0].partition("\n")
        timed_out = any(run.process.timed_out for run in self._runs.list_runs(grader.reference_tree("careful")))
        raise (SuiteTimedOutError if timed_out else CommitRejectedError)(f"it failed calibration: {first}", output)

    def _sort_tests(self, old: set[str], naive: Tree | None) -> MinedLayers:
        """Sort the tests into layers by all the runs so far. One that flickers or shares its ID is left out."""
        runs, solved = self._runs, self._runs.grader.reference_tree("careful")
        unusable = find_flaky_tests(runs.list_statuses(naive)) | runs.list_runs(solved)[0].results.duplicates
        return assign_tests_to_layers(runs.list_statuses(solved), runs.list_statuses(runs.grader.repo), old, unusable)

    def _find_old_passing_tests(self, grader: Grader) -> set[str]:
        """Return the tests that pass in the parent's own test files, and that the commit did not rewrite."""
        self._step("running its old tests")
        change, hidden = self._draft.change, self._draft.hidden_tests
        # pytest would stop at a missing file, whereas an empty one is not valid Go.
        empty = TreeEntry("file", self._blobs.put(b""))
        old_files = {path: change.before.get(path, empty if path.endswith(".py") else None) for path in hidden}
        for name, data in self._draft.recipe.extra_files_before.items():
            old_files[f"{HELPERS_FOLDER}/{name}"] = TreeEntry("file", self._blobs.put(data))
        tests = store_tree(apply_changes(grader.tests, old_files), self._blobs)
        run = self._run_suite(self._make_grader(tests=tests, timeout=grader.suite.timeout), grader.repo)
        rewritten = set()
        for path in change.changed_tests:
            before, after = change.read_definitions(path, old=True), change.read_definitions(path)
            rewritten |= {name for name in before if before[name] != after.get(name)}
        passed = (test for test, status in run.results.tests.items() if status == PASSED)
        return {test for test in passed if test.partition("[")[0].rpartition("::")[2] not in rewritten}

    def _find_naive_reference(self, grader: Grader, layers: MinedLayers) -> Tree | None:
        """Return a partial fix that passes the base tests and fails a primary one, or None."""
        candidates = generate_partial_fixes(grader.repo, self._draft.change.solved_tree, self._blobs)
        for candidate in islice(candidates, _MAX_PARTIAL_FIXES):
            run = self._run_suite(grader, candidate)
            passed = {test for test, status in run.results.tests.items() if status == PASSED}
            if layers.base <= passed and not layers.primary <= passed and not run.process.timed_out:
                self._runs.add(candidate, run)
                return candidate
        return None

    def _make_grader(self, **suite: object) -> Grader:
        """Return a grader for the task, with these fields of its suite replaced."""
        assert self.task.suite
        return Grader(self.task.replace(suite=self.task.suite.replace(**suite)), self._blobs, self._host)

    def _run_suite(self, grader: Grader, tree: Tree) -> SuiteRun:
        return self._pool.submit(grader.run, tree).result()

    def _read_output(self, run: SuiteRun) -> str:
        return self._host.scrub(run.process.stdout + run.process.stderr).decode(errors="replace")

    def _load_task(self) -> Task:
        folder = self._draft.folder
        try:
            task = load_task(folder, TaskFile(), InputReader(folder.parent, self._blobs))
            return task.replace(name=make_task_name(self._draft.commit))
        except BadInput as error:
            raise SuiteUnrunnableError("its task does not load", str(error)) from None
