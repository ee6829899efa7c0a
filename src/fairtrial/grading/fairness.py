"""Calibration's warnings: signs that a task is too easy, or asks for what it never said."""

import re
from collections.abc import Iterator

from fairtrial.core.text import listed, one_line
from fairtrial.core.values import Finding
from fairtrial.design.calibration import Key
from fairtrial.design.model import Task
from fairtrial.grading.leaks import Secrets
from fairtrial.grading.names import needs
from fairtrial.grading.reading.fix import Edit, absent, edits, holds
from fairtrial.grading.results import Results
from fairtrial.grading.suite import Grader, test_files
from fairtrial.trees import tree as trees
from fairtrial.trees.blobs import Blobs

_PRINTS_EXPECTED = re.compile(r"^E\s+(?:AssertionError: )?(assert .+ == .+|.+ != .+)$", re.MULTILINE)


def warnings_for(grader: Grader, key: Key, results: Results, printed: str | None) -> Iterator[Finding]:
    """`printed` is from `printed_answer`."""
    task = grader.task.name
    if all(reference.kind == "correct" for reference in grader.task.references):
        yield Finding(
            code="no-naive-reference",
            message=f"{task} has no naive reference, so nothing shows that its suite can tell good work "
            "from plausible work. Add references/naive/.",
        )
    if unscored := sorted(results.tests.keys() - set(key.test_ids())):
        yield Finding(
            code="unscored-tests",
            message=f"{task}: {listed(unscored, 3)} is in no layer, and so counts for nothing. Fix [layers].",
        )
    if printed:
        yield Finding(
            code="answer-in-output",
            message=f"{task}: a visible test fails on the starting tree and prints the expected value "
            f"({one_line(printed, 80)}), which may make the fix easy for every arm.",
        )
    yield from Fairness(grader.task, grader.blobs).warnings(grader.blobs.read(grader.task.instruction).decode())


def printed_answer(grader: Grader) -> str | None:
    visible = test_files(grader.repo)
    if grader.suite.overlay and grader.suite.command:  # a part of a project's own suite, the whole of which may be long
        visible = [path for path in visible if grader.tests.get(path, grader.repo[path]) != grader.repo[path]]
    if not visible:
        return None
    found = _PRINTS_EXPECTED.search(grader.run_visible(visible).stdout.decode(errors="replace"))
    return found[1] if found else None


class Fairness:
    """Holds an instruction against a task's correct references and its suite."""

    def __init__(self, task: Task, blobs: Blobs) -> None:
        self._name, self._blobs = task.name, blobs
        self.repo = trees.load(task.repo, blobs)
        suite = trees.load(task.suite.tests, blobs) if task.suite and task.suite.tests else {}
        self.suite = {path: entry for path, entry in suite.items() if not path.startswith(".")}  # those only run it
        self.tests = edits(self.repo if task.suite and task.suite.overlay else {}, self.suite, blobs)
        correct = (reference.changes for reference in task.references if reference.kind == "correct")
        self.solved = [trees.apply(self.repo, trees.load_changes(changes, blobs)) for changes in correct]
        self.fixes: list[list[Edit]] = [edits(self.repo, solved, blobs) for solved in self.solved]

    def warnings(self, instruction: str) -> Iterator[Finding]:
        if names := self.unstated(instruction):
            yield Finding(
                code="unstated-name",
                message=f"{self._name}: the suite needs {listed([one_line(name, 80) for name in names])}, which "
                "neither the instruction nor the tree holds, so valid work could fail. Put it in instruction.md.",
            )
        if leak := self.leak(instruction):
            yield Finding(
                code="instruction-leaks",
                message=f"{self._name}: the instruction repeats part of a reference's change ({one_line(leak, 80)}), "
                "which may make the task easy for every arm. In instruction.md, say what is wanted and not how.",
            )

    def unstated(self, instruction: str) -> list[str]:
        """What every correct reference supplies and the suite uses, but the agent is never shown."""
        each = [
            {need.name for need in needs(fix, self.tests, solved) if need.kind not in ("signature", "error")}
            for fix, solved in zip(self.fixes, self.solved, strict=True)
        ]
        said = " ".join(instruction.replace("\\", "").split())
        wanted = [name for name in set.intersection(*each or [set()]) if not holds(said, " ".join(name.split()))]
        return sorted(absent(wanted, self.repo, self._blobs, [edit.path for fix in self.fixes for edit in fix]))

    def leak(self, instruction: str) -> str | None:
        return next(filter(None, (Secrets(fix, self.tests).given_away_by(instruction) for fix in self.fixes)), None)
