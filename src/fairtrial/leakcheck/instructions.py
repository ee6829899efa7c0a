"""Checks a task's instruction: that it does not give the fix away, and that it says what the tests need."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from fairtrial.core.text import join_names, shorten_to_line
from fairtrial.core.values import StoredFinding
from fairtrial.leakcheck import edits, gaps
from fairtrial.leakcheck.edits import FileEdit, contains_whole_word
from fairtrial.leakcheck.exact_outputs import find_unstated_outputs
from fairtrial.leakcheck.fix_leaks import IMPLEMENTATION_WORDING, FixLeakDetector
from fairtrial.leakcheck.required_names import RequiredName, find_required_names
from fairtrial.leakcheck.words import find_meaningful_words as find_meaningful_words
from fairtrial.model.experiment import Task
from fairtrial.trees import tree
from fairtrial.trees.blobs import BlobStore

_INLINE_TESTS_FOLDER = ".fairtrial/inline/"  # where a mined suite keeps the tests of each Rust source file
_SAY_WHAT = "In instruction.md, say what is wanted and not how."


class Flaw(NamedTuple):
    """One way in which an instruction makes its task unfair or trivial."""

    code: str
    problem: str  # a clause in lower case
    remedy: str

    def to_finding(self, task: str) -> StoredFinding:
        """Return the warning on the task of this name."""
        return StoredFinding(code=self.code, message=f"{task}: {self.problem}. {self.remedy}")


class InstructionChecker:
    """Compares an instruction with a task's correct references and hidden tests, for leaks and for gaps."""

    def __init__(self, task: Task, blobs: BlobStore) -> None:
        self._name, self._blobs = task.name, blobs
        self.repo = tree.load_tree(task.repo, blobs)
        files = tree.load_tree(task.suite.tests, blobs) if task.suite and task.suite.tests else {}
        suite = {path.removeprefix(_INLINE_TESTS_FOLDER): entry for path, entry in files.items()}
        self.suite = {path: entry for path, entry in suite.items() if not path.startswith(".")}  # dotfiles only run it
        is_overlay = bool(task.suite and task.suite.overlay)
        self._old_tests = self.repo if is_overlay else {}
        self.tests = edits.list_test_edits(self._old_tests, self.suite, blobs)
        # A mined reference holds its commit's tests too. Whatever the suite is laid over is no part of the fix.
        hidden = {path: self.repo.get(path) for path in files if is_overlay and not edits.holds_inline_tests(path)}
        correct = (tree.load_changes(each.changes, blobs) for each in task.references if each.kind == "correct")
        self.solved_trees = [tree.apply_changes(self.repo, {**changes, **hidden}) for changes in correct]
        self.fixes = [edits.list_fix_edits(self.repo, solved, blobs) for solved in self.solved_trees]

    def find_warnings(self, instruction: str) -> Iterator[StoredFinding]:
        """Warn if the instruction omits a name that the tests need, or repeats part of a fix."""
        return (flaw.to_finding(self._name) for flaw in self.find_flaws(instruction))

    def find_flaws(self, instruction: str) -> Iterator[Flaw]:
        """Yield the flaws that are looked for in every task, mined or not."""
        if names := self.find_unstated_names(instruction):
            problem = f"the suite needs {_list(names)}, which neither the instruction nor the tree holds"
            yield Flaw("unstated-name", f"{problem}, so valid work could fail", "Put it in instruction.md.")
        if leak := self.find_leak(instruction):
            problem = f"the instruction repeats part of a reference's change ({shorten_to_line(leak, 80)})"
            yield Flaw("instruction-leaks", f"{problem}, which may make the task easy for every arm", _SAY_WHAT)

    def find_mined_flaws(self, instruction: str) -> Iterator[Flaw]:
        """Yield the further flaws of an instruction that was made from a commit. Each must hold for every fix."""
        if not self.find_leak(instruction):
            yield from self._find_stated_method(instruction)
        by_fix = [list(self._find_gaps(instruction, *pair)) for pair in zip(self.fixes, self._required, strict=True)]
        for flaw in by_fix[0] if by_fix else []:
            if all(any(other.code == flaw.code for other in flaws) for flaws in by_fix):
                yield flaw

    def find_unstated_names(self, instruction: str) -> list[str]:
        """Return the names that the tests need from every correct fix, but neither instruction nor tree shows."""
        by_fix = [{each.name for each in names if each.kind not in ("signature", "error")} for names in self._required]
        common = set.intersection(*by_fix) if by_fix else set()
        stated = " ".join(instruction.replace("\\", "").split())
        unstated = [name for name in common if not contains_whole_word(stated, " ".join(name.split()))]
        changed = [edit.path for fix in self.fixes for edit in fix]
        return sorted(edits.find_names_not_in_tree(unstated, self.repo, self._blobs, changed))

    def find_leak(self, instruction: str) -> str | None:
        """Return the first part of any correct fix that the instruction gives away, or None."""
        return next(filter(None, (detector.find_leak(instruction) for detector in self._detectors)), None)

    @cached_property
    def _detectors(self) -> list[FixLeakDetector]:
        return [FixLeakDetector(fix, self.tests) for fix in self.fixes]

    @cached_property
    def _required(self) -> list[list[RequiredName]]:
        pairs = zip(self.fixes, self.solved_trees, strict=True)
        return [find_required_names(fix, self.tests, solved) for fix, solved in pairs]

    def _find_stated_method(self, instruction: str) -> Iterator[Flaw]:
        subject = re.sub(r"^(?:Fix|In) [^:]*: ", "", instruction.partition("\n")[0])
        if IMPLEMENTATION_WORDING.search(subject):
            yield Flaw("instruction-leaks", "the instruction opens with how to do it", _SAY_WHAT)
        elif line := next(filter(None, (each.find_described_line(instruction) for each in self._detectors)), None):
            yield Flaw("instruction-leaks", f"the instruction states the fix ({shorten_to_line(line, 80)})", _SAY_WHAT)

    def _find_gaps(self, instruction: str, fix: list[FileEdit], required: list[RequiredName]) -> Iterator[Flaw]:
        others = {path: entry for path, entry in self.suite.items() if not edits.detect_language(path)}
        data = edits.list_edits(self._old_tests, others, self._blobs)
        if outputs := list(find_unstated_outputs(instruction, fix, self.tests, data)):
            problem = f"the tests expect exactly {_list(outputs)}, which the instruction does not give"
            yield Flaw("exact-output", problem, "Put it in instruction.md, or loosen the test.")
        if names := gaps.find_private_names(instruction, required):
            problem = f"the tests use the real fix's private {_list(names)}, so another design would fail"
            yield Flaw(
                "private-interface", problem, "Ask for it in the first part of instruction.md, or drop the test."
            )
        texts = {each.name for each in required if each.kind == "text"}
        new_texts = edits.find_names_not_in_tree(texts, self.repo, self._blobs)
        unsaid = gaps.find_unexplained_names(instruction, required, new_texts)
        unsaid += gaps.find_unmentioned_keys(instruction, fix, self.tests)
        if unsaid := unsaid or gaps.find_unmentioned_cases(instruction, self.tests):
            problem = f"the tests check {_list(unsaid)}, of which the instruction says nothing"
            yield Flaw("unstated-behaviour", problem, "Describe it in instruction.md, or drop the test.")
        if gaps.is_too_short(instruction, fix, self.tests):
            remedy = "Add to instruction.md, or have a model do so with: fairtrial mine --redraft MODEL"
            yield Flaw("terse-instruction", "the instruction may be too short to say what the tests expect", remedy)


def check_mined_instruction(task: str, instruction: str, checker: InstructionChecker) -> Iterator[StoredFinding]:
    """Warn if an instruction made from a commit says how to do the task, or says too little for its tests."""
    return (flaw.to_finding(task) for flaw in checker.find_mined_flaws(instruction))


def _list(texts: list[str]) -> str:
    return join_names([shorten_to_line(text, 80) for text in dict.fromkeys(texts)])
