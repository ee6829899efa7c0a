"""Makes one commit into a task: runs its tests before and after the fix, sorts them, and calibrates the result."""

import re
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from itertools import islice

from fairtrial.authoring.instructions import naive_candidates
from fairtrial.authoring.mining.definitions import definitions
from fairtrial.authoring.mining.layers import Layers, Run, flickering, sort_tests
from fairtrial.authoring.mining.outcome import Rejected, Unrunnable
from fairtrial.authoring.mining.state import task_name
from fairtrial.authoring.mining.writing import Draft
from fairtrial.core.errors import BadInput
from fairtrial.core.text import last_words
from fairtrial.design.model import Task
from fairtrial.design.schema import TaskFile
from fairtrial.design.sources import Sources
from fairtrial.design.tasks import load_task
from fairtrial.environments.bench import Host
from fairtrial.grading.calibrate import prove_task
from fairtrial.grading.proofs import keep_proof
from fairtrial.grading.results import PASSED
from fairtrial.grading.suite import Grader, SuiteRun
from fairtrial.trees import tree as trees
from fairtrial.trees.blobs import Blobs

NAIVE_TRIES = 3
_CALIBRATIONS = 3


class Lacking(Rejected):
    """Another recipe may supply what the tests could not find."""


class _Watched(Grader):
    """Keeps what calibration saw, so that a test that flickers can be left out."""

    def __init__(self, task: Task, blobs: Blobs, bench: Host) -> None:
        super().__init__(task, blobs, bench)
        self.seen: list[tuple[trees.Tree, Run]] = []

    def run(self, delivered: trees.Tree, packages: trees.Tree | None = None) -> SuiteRun:
        run = super().run(delivered, packages)
        self.seen.append((delivered, run.results.tests))
        return run

    def runs_of(self, tree: trees.Tree | None) -> list[Run]:
        return [tests for delivered, tests in self.seen if delivered == tree]


class Proof:
    def __init__(self, draft: Draft, bench_for: Callable[[Task], Host], pool: Executor) -> None:
        self._draft, self._pool, self._blobs = draft, pool, draft.change.blobs
        self.task = self._load()
        self._bench = bench_for(self.task)

    def prove(self) -> None:
        """Leaves the draft as a task that has passed calibration, or raises Rejected or SetupFailed."""
        grader = Grader(self.task, self._blobs, self._bench)
        self._bench.prepare(self.task)
        solved = grader.reference("careful")
        fixed = self._run(grader, solved)
        if fixed.ending.timed_out:
            raise Rejected("its tests time out. Raise suite.timeout with --task-defaults")
        if PASSED not in fixed.results.tests.values():
            raise Unrunnable("none of its tests passes, even with the fix", _output(fixed))
        # Without the fix a test may never end, and that should not cost the whole time limit.
        hurried = self._with(timeout=min(grader.suite.timeout, 60 + 10 * fixed.ending.seconds))
        unfixed = self._run(hurried, grader.repo)
        if unfixed.ending.timed_out:
            raise Rejected("its tests hang without the fix")
        old = self._old_tests(hurried) if fixed.results.tests.keys() - unfixed.results.tests.keys() else set()
        layers = sort_tests([fixed.results.tests], [unfixed.results.tests], old, ())
        if not layers.primary:
            lacking = re.search(
                self._draft.recipe.lacking, (fixed.ending.stdout + fixed.ending.stderr).decode("latin-1")
            )
            raise (Lacking if lacking else Rejected)("no test goes from failing to passing")
        self._calibrate([fixed.results.tests], [unfixed.results.tests], old, self._naive(hurried, solved, layers))

    def _calibrate(self, fixed: list[Run], unfixed: list[Run], old: set[str], naive: trees.Tree | None) -> None:
        unsteady: set[str] = set()
        for _ in range(_CALIBRATIONS):
            layers = sort_tests(fixed, unfixed, old, unsteady)
            if not layers.primary:
                raise Rejected("the only tests that it fixes are flaky")
            self._draft.write_keys(layers)
            self._draft.write_reference("naive", naive)
            grader = _Watched(self._load(), self._blobs, self._bench)
            calibration, proof, _ = prove_task(grader, self._pool)
            problems = [problem.removeprefix(f"{grader.task.name}: ") for problem in calibration.problems]
            # The tests that are already left out were not reported to calibration.
            kept = layers.primary | layers.base
            fixed, unfixed = fixed + grader.runs_of(grader.reference("careful")), unfixed + grader.runs_of(grader.repo)
            unsteady |= flickering(grader.runs_of(grader.reference("naive"))) & kept if naive else set()
            if sort_tests(fixed, unfixed, old, unsteady) != layers:
                problems = problems or ["its tests keep changing between runs"]
            elif proof:
                return keep_proof(grader, proof)
            elif naive and all(problem.startswith("the naive") for problem in problems):
                naive = None
            else:
                break
        first, _, output = problems[0].partition("\n")
        raise Rejected(f"it failed calibration: {first}", output)

    def _old_tests(self, grader: Grader) -> set[str]:
        """The tests that pass as the parent has them, and that the commit did not rewrite."""
        change, draft = self._draft.change, self._draft
        gone = [path for path in draft.hidden if path not in change.before]
        # pytest would stop at a missing file, whereas an empty one is not valid Go.
        empty = trees.Entry("file", self._blobs.put(b""))
        changes = {path: change.before[path] for path in draft.hidden if path in change.before}
        tests = trees.apply(grader.tests, changes | {path: empty if path.endswith(".py") else None for path in gone})
        run = self._run(self._with(tests=trees.store(tests, self._blobs), timeout=grader.suite.timeout), grader.repo)
        rewritten = set()
        for path in change.tests:
            before, after = definitions(change.text(path, old=True)), definitions(change.text(path))
            rewritten |= {name for name in before if before[name] != after.get(name)}
        passed = (test for test, status in run.results.tests.items() if status == PASSED)
        return {test for test in passed if test.partition("::")[2].partition("[")[0] not in rewritten}

    def _naive(self, grader: Grader, solved: trees.Tree, layers: Layers) -> trees.Tree | None:
        for candidate in islice(naive_candidates(grader.repo, solved, self._blobs), NAIVE_TRIES if layers.base else 0):
            run = self._run(grader, candidate)
            if _passes(run, [*layers.base]) and not _passes(run, [*layers.primary]) and not run.ending.timed_out:
                return candidate
        return None

    def _with(self, **suite: object) -> Grader:
        assert self.task.suite
        return Grader(self.task.but(suite=self.task.suite.but(**suite)), self._blobs, self._bench)

    def _run(self, grader: Grader, tree: trees.Tree) -> SuiteRun:
        return self._pool.submit(grader.run, tree).result()

    def _load(self) -> Task:
        folder = self._draft.folder
        try:
            task = load_task(folder, TaskFile(), Sources(folder.parent, self._blobs))
            return task.but(name=task_name(self._draft.commit))
        except BadInput as error:
            raise Unrunnable("its task does not load", str(error)) from None


def _passes(run: SuiteRun, tests: Sequence[str]) -> bool:
    return all(run.results.tests.get(test) == PASSED for test in tests)


def _output(run: SuiteRun) -> str:
    return last_words(run.ending.stdout, run.ending.stderr, lines=12)
