"""What a person should look at before a mined task is used."""

from collections.abc import Iterator

from fairtrial.core.values import StoredFinding
from fairtrial.leakcheck.instructions__1_fairness import InstructionChecker
from fairtrial.mining.commit_message import _subject_describes_implementation
from fairtrial.mining.instruction import find_meaningful_words
from fairtrial.mining.instruction__1_interface import INTERFACE_HEADING
from fairtrial.model.experiment import Task
from fairtrial.trees.blobs import BlobStore

_MIN_INSTRUCTION_WORDS = 5
_FIX_LINES_PER_WORD = 2


def review_instruction(task: Task, blobs: BlobStore) -> tuple[StoredFinding, ...]:
    """Calibration's doubts about an instruction, and those that only suit a commit message."""
    instruction, fairness = blobs.read(task.instruction).decode(), InstructionChecker(task, blobs)
    return (*fairness.find_warnings(instruction), *check_mined_instruction(task.name, instruction, fairness))


def check_mined_instruction(task: str, instruction: str, fairness: InstructionChecker) -> Iterator[StoredFinding]:
    """Yield the doubts that only suit an instruction from a commit message, which calibration does not raise."""
    if _subject_describes_implementation(instruction.partition("\n")[0]) and not fairness.find_leak(instruction):
        message = f"{task}: the instruction opens with how to do it. In instruction.md, say what is wanted."
        yield StoredFinding(code="instruction-leaks", message=message)
    lines = min((sum(len(set(edit.added_bare_code.split("\n"))) for edit in fix) for fix in fairness.fixes), default=0)
    if _count_descriptive_words(instruction) < min(max(_MIN_INSTRUCTION_WORDS, lines / _FIX_LINES_PER_WORD), 20):
        message = (
            f"{task}: the instruction may be too short to say what the tests expect. "
            "Add to instruction.md, or have a model do so with: fairtrial mine --redraft MODEL"
        )
        yield StoredFinding(code="terse-instruction", message=message)


def _count_descriptive_words(instruction: str) -> int:
    """A signature says what to call a thing, and only the words after it what that does."""
    wanted, _, needed = instruction.partition(INTERFACE_HEADING)
    described = [line.partition("`. ")[2] for line in needed.split("\n")]
    return len(find_meaningful_words(" ".join([wanted, *described])))
