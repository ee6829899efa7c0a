"""What a person should look at before a task is used."""

from fairtrial.core.values import Finding
from fairtrial.design.model import Task
from fairtrial.trees.blobs import Blobs


def review(task: Task, blobs: Blobs) -> tuple[Finding, ...]:
    return ()
