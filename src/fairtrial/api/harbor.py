"""Completes Harbor tasks: from the registration where their files are unchanged, and otherwise in a sandbox."""

from collections.abc import Sequence
from pathlib import Path

from fairtrial.core.errors import BadInput, CheckFailed
from fairtrial.core.text import count
from fairtrial.design.calibration import TaskCalibration
from fairtrial.design.harbor import how_to_leave_out, with_registered
from fairtrial.design.model import Experiment, Task
from fairtrial.environments.bench import Host
from fairtrial.grading.harbor_start import make_reference, make_start
from fairtrial.record.record import Record
from fairtrial.sandbox.base import Sandbox
from fairtrial.trees.blobs import Blobs


def as_registered(experiment: Experiment, folder: Path) -> Experiment:
    """Neither a build nor solve.sh need give the same bytes twice, so what was frozen stands."""
    if not any(task.harbor for task in experiment.tasks) or not (folder / "ledger.jsonl").exists():
        return experiment
    record = Record(folder)
    if not record.frozen or (frozen := record.history.registration.experiment).sandbox != experiment.sandbox:
        return experiment
    earlier = {task.name: task for task in frozen.tasks}
    return experiment.but(tasks=tuple(with_registered(task, earlier.get(task.name)) for task in experiment.tasks))


def check_sandbox(sandbox: Sandbox, tasks: Sequence[Task]) -> None:
    if sandbox.has_images:
        return
    harbor = {task.folder: task.harbor.needs_engine for task in tasks if task.harbor}
    if harbor and not sandbox.isolated:
        raise BadInput("A Harbor task names paths such as /app and /tests, so it needs a sandbox other than none.")
    if refused := {folder: why for folder, why in harbor.items() if why}:
        raise BadInput(
            f"The sandbox is {sandbox.name}, and it takes a container to run {count(len(refused), 'Harbor task')}:\n"
            + "".join(f"  {folder}: {why}\n" for folder, why in refused.items())
            + 'Install Podman or Docker, and set sandbox = "auto", "podman" or "docker".\n'
            + how_to_leave_out(list(refused))
        )


def complete(task: Task, blobs: Blobs, bench: Host) -> Task:
    if task.harbor and task.harbor.pending:
        task = make_start(task, blobs, bench)
    return make_reference(task, blobs, bench) if task.is_pending else task


def complete_all(experiment: Experiment, blobs: Blobs, bench: Host) -> tuple[Experiment, dict[str, TaskCalibration]]:
    """Also gives the failed calibration of each task that stays pending, so that one hides no other."""
    tasks, failed = [], {}
    for task in experiment.tasks:
        try:
            if task.is_pending:
                bench.say(f"Making the starting tree and the reference of {task.name}.")
                task = complete(task, blobs, bench)
        except (BadInput, CheckFailed) as error:
            failed[task.name] = TaskCalibration(problems=(f"{task.name}: {error}",))
        tasks.append(task)
    return experiment.but(tasks=tuple(tasks)), failed


def with_remedy(found: dict[str, TaskCalibration], tasks: Sequence[Task]) -> dict[str, TaskCalibration]:
    """Somebody else's task is more often left out than fixed."""
    refused = [task for task in tasks if task.harbor and found[task.name].problems]
    if not refused:
        return found
    last, remedy = found[refused[-1].name], how_to_leave_out([task.folder for task in refused])
    return found | {refused[-1].name: last.but(problems=(*last.problems[:-1], f"{last.problems[-1]}\n  {remedy}"))}
