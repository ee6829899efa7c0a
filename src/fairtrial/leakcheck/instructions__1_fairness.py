"""Calibration's warnings: signs that a task is too easy, or asks for what it never said."""

import re
from collections.abc import Iterator

from fairtrial.core.text import join_names, shorten_to_line
from fairtrial.core.values import StoredFinding
from fairtrial.grading.grader import Grader, list_pytest_files
from fairtrial.grading.results__1_results import SuiteResults
from fairtrial.leakcheck.edits import FileEdit, contains_whole_word, find_names_missing_from_tree, list_source_edits
from fairtrial.leakcheck.instructions import FixLeakDetector
from fairtrial.leakcheck.required_names__1_names import find_required_names
from fairtrial.model.experiment import Task
from fairtrial.model.registration import ScoringKey
from fairtrial.trees import tree as trees
from fairtrial.trees.blobs import BlobStore

_PRINTED_EXPECTED_VALUE = re.compile(r"^E\s+(?:AssertionError: )?(assert .+ == .+|.+ != .+)$", re.MULTILINE)


def _find_suite_warnings(
    grader: Grader, key: ScoringKey, results: SuiteResults, printed: str | None
) -> Iterator[StoredFinding]:
    """`printed` is from `printed_answer`."""
    task = grader.task.name
    if all(reference.kind == "correct" for reference in grader.task.references):
        yield StoredFinding(
            code="no-naive-reference",
            message=f"{task} has no naive reference, so nothing shows that its suite can tell good work "
            "from plausible work. Add references/naive/.",
        )
    if unscored := sorted(results.tests.keys() - set(key.test_ids())):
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
    yield from InstructionChecker(grader.task, grader.blobs).find_warnings(
        grader.blobs.read(grader.task.instruction).decode()
    )


def _find_printed_answer(grader: Grader) -> str | None:
    visible = list_pytest_files(grader.repo)
    if grader.suite.overlay and grader.suite.command:  # a part of a project's own suite, the whole of which may be long
        visible = [path for path in visible if grader.tests.get(path, grader.repo[path]) != grader.repo[path]]
    if not visible:
        return None
    found = _PRINTED_EXPECTED_VALUE.search(grader.run_visible_tests(visible).stdout.decode(errors="replace"))
    return found[1] if found else None


class InstructionChecker:
    """Holds an instruction against a task's correct references and its suite."""

    def __init__(self, task: Task, blobs: BlobStore) -> None:
        self._name, self._blobs = task.name, blobs
        self.repo = trees.load_tree(task.repo, blobs)
        suite = trees.load_tree(task.suite.tests, blobs) if task.suite and task.suite.tests else {}
        self.suite = {path: entry for path, entry in suite.items() if not path.startswith(".")}  # those only run it
        self.tests = list_source_edits(self.repo if task.suite and task.suite.overlay else {}, self.suite, blobs)
        correct = (reference.changes for reference in task.references if reference.kind == "correct")
        self.solved_trees = [trees.apply_changes(self.repo, trees.load_changes(changes, blobs)) for changes in correct]
        self.fixes: list[list[FileEdit]] = [list_source_edits(self.repo, solved, blobs) for solved in self.solved_trees]

    def find_warnings(self, instruction: str) -> Iterator[StoredFinding]:
        if names := self.find_unstated_names(instruction):
            yield StoredFinding(
                code="unstated-name",
                message=f"{self._name}: the suite needs {join_names([shorten_to_line(name, 80) for name in names])}, which "
                "neither the instruction nor the tree holds, so valid work could fail. Put it in instruction.md.",
            )
        if leak := self.find_leak(instruction):
            yield StoredFinding(
                code="instruction-leaks",
                message=f"{self._name}: the instruction repeats part of a reference's change ({shorten_to_line(leak, 80)}), "
                "which may make the task easy for every arm. In instruction.md, say what is wanted and not how.",
            )

    def find_unstated_names(self, instruction: str) -> list[str]:
        """What every correct reference supplies and the suite uses, but the agent is never shown."""
        each = [
            {
                need.name
                for need in find_required_names(fix, self.tests, solved)
                if need.kind not in ("signature", "error")
            }
            for fix, solved in zip(self.fixes, self.solved_trees, strict=True)
        ]
        said = " ".join(instruction.replace("\\", "").split())
        wanted = [
            name for name in set.intersection(*each or [set()]) if not contains_whole_word(said, " ".join(name.split()))
        ]
        return sorted(
            find_names_missing_from_tree(
                wanted, self.repo, self._blobs, [edit.path for fix in self.fixes for edit in fix]
            )
        )

    def find_leak(self, instruction: str) -> str | None:
        return next(filter(None, (FixLeakDetector(fix, self.tests).find_leak(instruction) for fix in self.fixes)), None)
