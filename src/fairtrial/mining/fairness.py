"""Finds what would make a commit's task unfair or trivial, before any of its tests is run."""

from fairtrial.core.values import StoredFinding
from fairtrial.leakcheck.instructions import InstructionChecker
from fairtrial.mining.change import CommitChange
from fairtrial.model.experiment import Reference, Suite, Task
from fairtrial.trees.tree import diff_trees, store_tree


def find_unfairness(instruction: str, change: CommitChange) -> list[StoredFinding]:
    """Return each reason to pass over the task. A message goes on from "it is unfair: ", in lower case."""
    checker = InstructionChecker(_outline_task(instruction, change), change.blobs)
    flaws = [*checker.find_flaws(instruction), *checker.find_mined_flaws(instruction)]
    return [StoredFinding(code=flaw.code, message=flaw.problem) for flaw in flaws]


def _outline_task(instruction: str, change: CommitChange) -> Task:
    """Return as much of the commit's task as the checks read, so that they say the same of the written task."""
    blobs = change.blobs
    fix = store_tree(diff_trees(change.before, change.after), blobs)
    return Task(
        name="commit",
        folder="commit",
        instruction=blobs.put(instruction.encode()),
        repo=store_tree(change.before, blobs),
        suite=Suite(timeout=1, tests=store_tree(change.changed_test_files, blobs), overlay=True),
        references=(Reference(name="careful", kind="correct", changes=fix),),
    )
