"""Finds what would make a commit's task unfair or trivial, before any of its tests is run.

The flags were measured on 36 drafts: the usable commits at ranks 11 to 14 of the twelve repositories in docs/mining.md,
which has the counts. A model read each beside its tests and fix, with long diffs cut short, and labelled it before it
saw any flag. The rules had not been tuned on those commits, and no agent tried them. The flags tend to miss:

- a vague message of ordinary length, or one whose tests check more cases than it mentions
- a message that explains the fix in prose, or explains the cause so well that the fix is plain
- tests that read existing private state, or expect text from templates and translations
- a terse message in a language that is not read, such as Haskell or Lua

Six of the eight fair drafts that were flagged had short messages that a capable reader could work from. The flags are
set before any suite runs, so they also count new tests that pass without the fix. Of each repository's top 14
candidates, between 3 and 12 were passed over or gave no draft, which is 88 of 168 in all.
"""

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
