"""Completes Harbor tasks: from the registration where their files are unchanged, and otherwise in a sandbox."""

from collections.abc import Sequence
from pathlib import Path

from fairtrial.core.errors import BadInput, CheckFailed
from fairtrial.core.text import format_count
from fairtrial.harbor.load__1_harbor import _reuse_registered_task, format_exclusion_hint
from fairtrial.harbor.prepare__1_harbor_start import _make_reference_solution, _make_starting_tree
from fairtrial.host.host import Host
from fairtrial.model.experiment import Experiment, Task
from fairtrial.model.registration import TaskCalibration
from fairtrial.record.folder__1_record import Record
from fairtrial.sandbox.base import Sandbox
from fairtrial.trees.blobs import BlobStore


def reuse_registered_harbor_tasks(experiment: Experiment, folder: Path) -> Experiment:
    """Neither a build nor solve.sh need give the same bytes twice, so what was frozen stands."""
    if not any(task.harbor for task in experiment.tasks) or not (folder / "ledger.jsonl").exists():
        return experiment
    record = Record(folder)
    if not record.is_frozen or (frozen := record.history.registration.experiment).sandbox != experiment.sandbox:
        return experiment
    earlier = {task.name: task for task in frozen.tasks}
    return experiment.replace(
        tasks=tuple(_reuse_registered_task(task, earlier.get(task.name)) for task in experiment.tasks)
    )


def check_sandbox_supports_harbor(sandbox: Sandbox, tasks: Sequence[Task]) -> None:
    if sandbox.has_images:
        return
    harbor = {task.folder: task.harbor.needs_engine for task in tasks if task.harbor}
    if harbor and not sandbox.isolated:
        raise BadInput("A Harbor task names paths such as /app and /tests, so it needs a sandbox other than none.")
    if refused := {folder: why for folder, why in harbor.items() if why}:
        raise BadInput(
            f"The sandbox is {sandbox.name}, and it takes a container to run {format_count(len(refused), 'Harbor task')}:\n"
            + "".join(f"  {folder}: {why}\n" for folder, why in refused.items())
            + 'Install Podman or Docker, and set sandbox = "auto", "podman" or "docker".\n'
            + format_exclusion_hint(list(refused))
        )


def prepare_harbor_task(task: Task, blobs: BlobStore, host: Host) -> Task:
    if task.harbor and task.harbor.pending:
        task = _make_starting_tree(task, blobs, host)
    return _make_reference_solution(task, blobs, host) if task.is_pending else task


def prepare_harbor_tasks(
    experiment: Experiment, blobs: BlobStore, host: Host
) -> tuple[Experiment, dict[str, TaskCalibration]]:
    """Also gives the failed calibration of each task that stays pending, so that one hides no other."""
    tasks, failed = [], {}
    for task in experiment.tasks:
        try:
            if task.is_pending:
                host.say(f"Making the starting tree and the reference of {task.name}.")
                task = prepare_harbor_task(task, blobs, host)
        except (BadInput, CheckFailed) as error:
            failed[task.name] = TaskCalibration(problems=(f"{task.name}: {error}",))
        tasks.append(task)
    return experiment.replace(tasks=tuple(tasks)), failed


def add_exclusion_hint(found: dict[str, TaskCalibration], tasks: Sequence[Task]) -> dict[str, TaskCalibration]:
    """Somebody else's task is more often left out than fixed."""
    refused = [task for task in tasks if task.harbor and found[task.name].problems]
    if not refused:
        return found
    last, remedy = found[refused[-1].name], format_exclusion_hint([task.folder for task in refused])
    return found | {refused[-1].name: last.replace(problems=(*last.problems[:-1], f"{last.problems[-1]}\n  {remedy}"))}
