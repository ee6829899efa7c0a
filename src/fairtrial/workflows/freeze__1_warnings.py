"""The warnings that need the content of an experiment's files. `plan` shows them, and `freeze` records them."""

import os
from collections.abc import Iterator

from fairtrial.core.values import StoredFinding
from fairtrial.leakcheck.instructions__1_fairness import InstructionChecker
from fairtrial.leakcheck.treatment_leaks import find_treatment_leaks
from fairtrial.leakcheck.wording import check_mined_instruction
from fairtrial.model.experiment import Experiment, Task
from fairtrial.trees.blobs import BlobStore
from fairtrial.trial.audit.warnings import treatment_warnings


def input_warnings(experiment: Experiment, blobs: BlobStore) -> Iterator[StoredFinding]:
    """Yield the doubts about the arms' treatments and the mined tasks' instructions."""
    yield from treatment_warnings(experiment, blobs)
    yield from find_treatment_leaks(experiment, blobs)
    for task in experiment.tasks:
        if _is_mined(task, experiment, blobs):
            yield from check_mined_instruction(
                task.name, blobs.read(task.instruction).decode(), InstructionChecker(task, blobs)
            )


def _is_mined(task: Task, experiment: Experiment, blobs: BlobStore) -> bool:
    """A short instruction that a person wrote for the task is their choice. One from a commit message is not."""
    keys = experiment.inputs.get(os.path.normpath(f"{task.folder}/task.toml"))
    return keys is not None and b"# Mined from commit " in blobs.read(keys)
