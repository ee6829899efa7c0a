"""Checks that a drafted task works: runs its tests with and without the fix, sorts them, and calibrates it."""

import difflib
import re
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from itertools import islice
from typing import NamedTuple

from fairtrial.config.inputs import InputReader
from fairtrial.config.schema import TaskFile
from fairtrial.config.tasks import load_task
from fairtrial.core.errors import BadInput
from fairtrial.core.text import output_tail
from fairtrial.grading.calibration import calibrate_suite, save_cached_calibration
from fairtrial.grading.grader import Grader, SuiteRun, Work
from fairtrial.grading.results import PASSED
from fairtrial.host.host import Host
from fairtrial.leakcheck.edits import detect_language, parse_python
from fairtrial.mining.results import CommitRejectedError, SuiteUnrunnableError
from fairtrial.mining.state import make_task_name
from fairtrial.mining.task_folder import MinedLayers, StatusByTest, TaskDraft, assign_tests_to_layers, find_flaky_tests
from fairtrial.model.experiment import Task
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import Tree, TreeEntry, apply_changes, changed_files, store_tree

_MAX_PARTIAL_FIXES = 3
_MAX_CALIBRATIONS = 3
_MAX_FILE_BYTES = 512 * 1024
_MAX_HUNKS = 40
_LINE_WITHOUT_LOGIC = re.compile(r"""\s*(?:$|#|//|/?\*|import\b|from\s+\S+\s+import\b|[\w.]*\s*["'][^"']*["'],?\s*$)""")


class MissingDependencyError(CommitRejectedError):
    """Rejects a commit whose tests could not import something, which another recipe may install."""


class _RecordingGrader(Grader):
    """A grader that keeps each run's test results, so that tests which were flaky in calibration can be left out."""

    def __init__(self, task: Task, blobs: BlobStore, host: Host) -> None:
        super().__init__(task, blobs, host)
        self.recorded_runs: list[tuple[Tree, StatusByTest]] = []

    def run_work(self, work: Work) -> SuiteRun:
        run = super().run_work(work)
        self.recorded_runs.append((work.after, run.results.tests))
        return run

    def get_runs_of(self, tree: Tree | None) -> list[StatusByTest]:
        return [tests for delivered, tests in self.recorded_runs if delivered == tree]


class DraftValidator:
    """Runs a drafted task's tests to assign their layers, find a naive reference and calibrate the task."""

    def __init__(self, draft: TaskDraft, get_host: Callable[[Task], Host], pool: Executor) -> None:
        self._draft, self._pool, self._blobs = draft, pool, draft.change.blobs
        self.task = self._load_task()
        self._host = get_host(self.task)

    def validate(self) -> None:
        """Complete the draft as a task that passes calibration, or raise CommitRejectedError or SetupFailed."""
        grader = Grader(self.task, self._blobs, self._host)
        self._host.prepare_environment(self.task)
        solved = grader.reference_tree("careful")
        fixed = self._run_suite(grader, solved)
        if fixed.process.timed_out:
            raise CommitRejectedError("its tests time out. Raise suite.timeout with --task-defaults")
        if PASSED not in fixed.results.tests.values():
            output = output_tail(fixed.process.stdout, fixed.process.stderr, lines=12)
            raise SuiteUnrunnableError("none of its tests passes, even with the fix", output)
        # Without the fix a test may never end, and that should not cost the whole time limit.
        quick_grader = self._make_grader(timeout=min(grader.suite.timeout, 60 + 10 * fixed.process.seconds))
        unfixed = self._run_suite(quick_grader, grader.repo)
        if unfixed.process.timed_out:
            raise CommitRejectedError("its tests hang without the fix")
        with_fix, without_fix = fixed.results.tests, unfixed.results.tests
        old = self._find_old_passing_tests(quick_grader) if with_fix.keys() - without_fix.keys() else set()
        layers = assign_tests_to_layers([with_fix], [without_fix], old, ())
        if not layers.primary:
            reason = "no test goes from failing to passing"
            output = (fixed.process.stdout + fixed.process.stderr).decode("latin-1")
            if re.search(self._draft.recipe.missing_dependency, output):
                raise MissingDependencyError(reason)
            raise CommitRejectedError(reason)
        naive = self._find_naive_reference(quick_grader, solved, layers) if layers.base else None
        self._calibrate([with_fix], [without_fix], old, naive)

    def _calibrate(
        self, fixed: list[StatusByTest], unfixed: list[StatusByTest], old: set[str], naive: Tree | None
    ) -> None:
        """Calibrate the task, and try again without flaky tests or a naive reference that fails calibration."""
        flaky: set[str] = set()
        for _ in range(_MAX_CALIBRATIONS):
            layers = assign_tests_to_layers(fixed, unfixed, old, flaky)
            if not layers.primary:
                raise CommitRejectedError("the only tests that it fixes are flaky")
            self._draft.write_task_toml(layers)
            self._draft.write_reference("naive", naive)
            grader = _RecordingGrader(self._load_task(), self._blobs, self._host)
            calibration, cached, _ = calibrate_suite(grader, self._pool)
            problems = [problem.removeprefix(f"{grader.task.name}: ") for problem in calibration.problems]
            fixed = fixed + grader.get_runs_of(grader.reference_tree("careful"))
            unfixed = unfixed + grader.get_runs_of(grader.repo)
            if naive:
                # The tests that are already left out were not reported to calibration.
                kept = layers.primary | layers.base
                flaky |= find_flaky_tests(grader.get_runs_of(grader.reference_tree("naive"))) & kept
            if assign_tests_to_layers(fixed, unfixed, old, flaky) != layers:
                problems = problems or ["its tests keep changing between runs"]
            elif cached:
                return save_cached_calibration(grader, cached)
            elif naive and all(problem.startswith("the naive") for problem in problems):
                naive = None
            else:
                break
        first, _, output = problems[0].partition("\n")
        raise CommitRejectedError(f"it failed calibration: {first}", output)

    def _find_old_passing_tests(self, grader: Grader) -> set[str]:
        """Return the tests that pass in the parent's own test files, and that the commit did not rewrite."""
        change, hidden = self._draft.change, self._draft.hidden_tests
        # pytest would stop at a missing file, whereas an empty one is not valid Go.
        empty = TreeEntry("file", self._blobs.put(b""))
        old_files = {path: change.before.get(path, empty if path.endswith(".py") else None) for path in hidden}
        tests = store_tree(apply_changes(grader.tests, old_files), self._blobs)
        run = self._run_suite(self._make_grader(tests=tests, timeout=grader.suite.timeout), grader.repo)
        rewritten = set()
        for path in change.changed_tests:
            before, after = change.read_definitions(path, old=True), change.read_definitions(path)
            rewritten |= {name for name in before if before[name] != after.get(name)}
        passed = (test for test, status in run.results.tests.items() if status == PASSED)
        return {test for test in passed if test.partition("::")[2].partition("[")[0] not in rewritten}

    def _find_naive_reference(self, grader: Grader, solved: Tree, layers: MinedLayers) -> Tree | None:
        """Return a partial fix that passes the base tests and fails a primary one, or None."""
        for candidate in islice(generate_partial_fixes(grader.repo, solved, self._blobs), _MAX_PARTIAL_FIXES):
            run = self._run_suite(grader, candidate)
            passed = {test for test, status in run.results.tests.items() if status == PASSED}
            if layers.base <= passed and not layers.primary <= passed and not run.process.timed_out:
                return candidate
        return None

    def _make_grader(self, **suite: object) -> Grader:
        """Return a grader for the task, with these fields of its suite replaced."""
        assert self.task.suite
        return Grader(self.task.replace(suite=self.task.suite.replace(**suite)), self._blobs, self._host)

    def _run_suite(self, grader: Grader, tree: Tree) -> SuiteRun:
        return self._pool.submit(grader.run, tree).result()

    def _load_task(self) -> Task:
        folder = self._draft.folder
        try:
            task = load_task(folder, TaskFile(), InputReader(folder.parent, self._blobs))
            return task.replace(name=make_task_name(self._draft.commit))
        except BadInput as error:
            raise SuiteUnrunnableError("its task does not load", str(error)) from None


class _FixHunk(NamedTuple):
    path: str
    start: int  # the lines that it replaces
    end: int
    lines: list[str]
    weight: int  # how many lines of code it touches


def generate_partial_fixes(repo: Tree, solved: Tree, blobs: BlobStore) -> Iterator[Tree]:
    """Yield trees with only part of a fix applied, as candidates for a task's naive reference.

    First comes the fix less one hunk, the smallest first, as that is the likeliest oversight. Then the fix less one
    file, and then single hunks.
    """
    before = {path: _read_lines(repo, path, blobs) for path in changed_files(repo, solved) if detect_language(path)}
    hunks = [
        hunk
        for path, old in before.items()
        if old is not None and (new := _read_lines(solved, path, blobs)) is not None
        for hunk in _find_hunks(path, old, new)
    ]
    active = sorted((hunk for hunk in hunks if hunk.weight), key=lambda hunk: hunk.weight)[:_MAX_HUNKS]
    files = [[hunk for hunk in active if hunk.path == path] for path in dict.fromkeys(h.path for h in active)]
    omissions = [[hunk] for hunk in active] + files
    omissions += [[other for other in active if other is not hunk] for hunk in reversed(active)]
    seen = set()
    for left_out in omissions:
        key = frozenset(hunk[:3] for hunk in left_out)
        if key in seen or not 0 < len(left_out) < len(active):
            continue
        seen.add(key)
        changes: dict[str, TreeEntry | None] = {}
        for path in {hunk.path for hunk in left_out}:
            old = before[path] or []
            text = _apply_hunks(old, [hunk for hunk in hunks if hunk.path == path and hunk not in left_out])
            if not _has_valid_syntax(path, text, "".join(old)):
                break
            entry = repo.get(path) or solved[path]
            data = text.encode(errors="surrogateescape")
            changes[path] = entry._replace(blob=blobs.put(data)) if text or path in repo else None
        else:
            yield apply_changes(solved, changes)


def _read_lines(tree: Tree, path: str, blobs: BlobStore) -> list[str] | None:
    """Return a file's lines: none if it is absent, and None if it is too large or not a regular file."""
    if path not in tree:
        return []
    if tree[path].kind not in ("file", "exec") or blobs.path(tree[path].blob).stat().st_size > _MAX_FILE_BYTES:
        return None
    return blobs.read(tree[path].blob).decode(errors="surrogateescape").splitlines(keepends=True)


def _find_hunks(path: str, old: list[str], new: list[str]) -> Iterator[_FixHunk]:
    for tag, start, end, first, last in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if tag != "equal":
            weight = sum(not _LINE_WITHOUT_LOGIC.match(line) for line in (*old[start:end], *new[first:last]))
            yield _FixHunk(path, start, end, new[first:last], weight)


def _apply_hunks(old: list[str], hunks: list[_FixHunk]) -> str:
    lines = list(old)
    for hunk in reversed(hunks):
        lines[hunk.start : hunk.end] = hunk.lines
    return "".join(lines)


def _has_valid_syntax(path: str, text: str, original: str) -> bool:
    """Return whether Python text parses, or other text balances its brackets as the original did."""
    if path.endswith(".py"):
        return parse_python(text) is not None
    brackets = ("{", "}"), ("(", ")")
    return all(text.count(a) - text.count(b) == original.count(a) - original.count(b) for a, b in brackets)
