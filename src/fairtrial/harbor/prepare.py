"""Makes a Harbor task's starting tree and reference, or reuses the frozen ones, and calibrates the task."""

from collections.abc import Sequence
from concurrent.futures import Executor
from pathlib import Path

from fairtrial.core import limits
from fairtrial.core.errors import BadInput, CheckFailed
from fairtrial.core.metrics import PRIMARY
from fairtrial.core.secrets import Scrubber
from fairtrial.core.text import decode_text_file, format_count, output_tail
from fairtrial.grading.calibration import calibrate_suite
from fairtrial.grading.grader import Grader
from fairtrial.harbor.dockerfile import parse_dockerfile
from fairtrial.harbor.load import check_workdir, format_exclusion_hint, with_starting_tree
from fairtrial.harbor.verifier import mount_scripts
from fairtrial.host.host import Host
from fairtrial.model.experiment import Experiment, Task
from fairtrial.model.registration import TaskCalibration
from fairtrial.record.folder import Record
from fairtrial.sandbox.base import ProcessResult, Sandbox
from fairtrial.trees import tree
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.scan import KEEP_EVERYTHING, Snapshotter, read_folder

_COPY_TREE = '[ ! -e "$1" ] || { cp -RP --preserve=mode "$1/." . 2>/dev/null || cp -RP "$1/." .; } && chmod -R u+rwX .'


def reuse_registered_harbor_tasks(experiment: Experiment, folder: Path) -> Experiment:
    """Give each unchanged Harbor task the starting tree and reference that were frozen in the record at `folder`."""
    # Neither a build nor solve.sh need give the same bytes twice.
    if not any(task.harbor for task in experiment.tasks) or not (folder / "ledger.jsonl").exists():
        return experiment
    record = Record(folder)
    if not record.is_frozen or (frozen := record.history.registration.experiment).sandbox != experiment.sandbox:
        return experiment
    earlier = {task.name: task for task in frozen.tasks}
    tasks = tuple(_reuse_registered_task(task, earlier.get(task.name)) for task in experiment.tasks)
    return experiment.replace(tasks=tasks)


def _reuse_registered_task(task: Task, registered: Task | None) -> Task:
    """Return a pending task with whatever was made for the registered one from the same files."""
    if not (task.harbor and registered and registered.harbor):
        return task
    if (task.environment.image, task.harbor.workdir) != (registered.environment.image, registered.harbor.workdir):
        return task
    task = with_starting_tree(task, registered.repo, registered.environment.workdir)
    same = task.env == registered.env and task.references[0].solution == registered.references[0].solution
    return task.replace(references=registered.references) if same else task


def check_sandbox_supports_harbor(sandbox: Sandbox, tasks: Sequence[Task]) -> None:
    """Raise BadInput if a Harbor task needs isolation or a container that this sandbox does not give."""
    if sandbox.has_images:
        return
    harbor = {task.folder: task.harbor.needs_engine for task in tasks if task.harbor}
    if harbor and not sandbox.isolated:
        raise BadInput("A Harbor task names paths such as /app and /tests, so it needs a sandbox other than none.")
    if refused := {folder: why for folder, why in harbor.items() if why}:
        count = format_count(len(refused), "Harbor task")
        raise BadInput(
            f"The sandbox is {sandbox.name}, and it takes a container to run {count}:\n"
            + "".join(f"  {folder}: {why}\n" for folder, why in refused.items())
            + 'Install Podman or Docker, and set sandbox = "auto", "podman" or "docker".\n'
            + format_exclusion_hint(list(refused))
        )


def prepare_harbor_task(task: Task, blobs: BlobStore, host: Host) -> Task:
    """Return the task with its starting tree and its reference solution made, if either is still pending."""
    if task.harbor and task.harbor.pending:
        task = _make_starting_tree(task, blobs, host)
    return _make_reference_solution(task, blobs, host) if task.needs_harbor_build else task


def prepare_harbor_tasks(
    experiment: Experiment, blobs: BlobStore, host: Host
) -> tuple[Experiment, dict[str, TaskCalibration]]:
    """Prepare every pending Harbor task. Also return a failed calibration for each that cannot be prepared."""
    tasks, failed = [], {}
    for task in experiment.tasks:
        try:
            if task.needs_harbor_build:
                host.say(f"Making the starting tree and the reference of {task.name}.")
                task = prepare_harbor_task(task, blobs, host)
        except (BadInput, CheckFailed) as error:
            failed[task.name] = TaskCalibration(problems=(f"{task.name}: {error}",))
        tasks.append(task)
    return experiment.replace(tasks=tuple(tasks)), failed


def _make_starting_tree(task: Task, blobs: BlobStore, host: Host) -> Task:
    image = task.environment.image
    assert task.harbor and image
    if not host.sandbox.has_images:
        assert image.context and task.harbor.workdir
        context, workdir = tree.load_tree(image.context, blobs), task.harbor.workdir
        dockerfile = parse_dockerfile(decode_text_file(blobs.read(context["Dockerfile"].blob), "Dockerfile"), context)
        return with_starting_tree(task, tree.store_tree(dockerfile.files_under(workdir), blobs), workdir)
    with host.open_session(task) as session:  # while the task is pending, its tree lies elsewhere and covers nothing
        workdir = task.harbor.workdir or check_workdir(session.sandbox.image_workdir)
        process = session.run(["/bin/sh", "-c", _COPY_TREE, "sh", workdir], timeout=limits.SETUP_SECONDS, env={})
        if process.exit_code != 0:
            raise CheckFailed(f"{workdir} cannot be copied from its image.{_quote_output(process)}")
        # The tree covers the image's folder, so its node_modules or .venv would otherwise be lost.
        files = read_folder(session.tree, blobs, keep=KEEP_EVERYTHING)
        return with_starting_tree(task, tree.store_tree(files, blobs), workdir)


def _make_reference_solution(task: Task, blobs: BlobStore, host: Host) -> Task:
    """Run solve.sh where an agent would work, and store its changes as the task's reference."""
    (reference,), start = task.references, tree.load_tree(task.repo, blobs)
    solution = reference.solution
    assert solution
    with host.open_session(task) as session:
        host.checkout_start(session, task, task.repo)
        snapshots = Snapshotter(session.tree, start, blobs, Scrubber(), session.lower_layers(session.tree))
        mount_scripts(session, solution.folder, "solution", blobs)
        if solution.network:
            session.mount_certificates(host.environ)
        env = task.env | solution.env
        process = session.run("/solution/solve.sh", timeout=solution.timeout, env=env, network=solution.network)
        changes = tree.diff_trees(start, snapshots.take_snapshot())
    # Harbor grades whatever a failing script leaves, and so do we.
    if process.timed_out or (process.exit_code != 0 and not changes):
        how = "timed out" if process.timed_out else f"exited {process.exit_code} and changed nothing"
        raise CheckFailed(f"solution/solve.sh {how}.{_quote_output(process)}")
    return task.replace(references=(reference.replace(changes=tree.store_tree(changes, blobs), pending=False),))


def _quote_output(process: ProcessResult) -> str:
    """Return the last lines of a process's output, indented to follow an error message."""
    return "".join(f"\n    | {line}" for line in output_tail(process.stdout, process.stderr).splitlines())


def calibrate_harbor_task(grader: Grader, pool: Executor) -> TaskCalibration:
    """Check that a Harbor task's reference earns the full reward, and then calibrate its suite as any other."""
    try:
        problem = find_reward_problem(grader)
    except BadInput as error:  # an image that does not build must not hide the other tasks' problems
        problem = str(error)
    if problem:
        return TaskCalibration(problems=(f"{grader.task.name}: {problem}",))
    found = calibrate_suite(grader, pool).calibration
    remedy = ("Add references/naive/.", "A Harbor task has no place for one.")
    return found.replace(warnings=tuple(each.replace(message=each.message.replace(*remedy)) for each in found.warnings))


def find_reward_problem(grader: Grader) -> str:
    """Run a Harbor task's tests on its reference. Return why it misses the full reward, or "" if it earns it."""
    run, workdir = grader.run(grader.reference_tree("oracle")), grader.task.environment.workdir
    reward = run.results.metrics.get(PRIMARY)
    if run.process.timed_out:
        return f"tests/test.sh timed out on the reference.{_quote_output(run.process)}"
    if run.results.unreadable:
        return f"on the reference, {run.results.unreadable[0]}.{_quote_output(run.process)}"
    if reward == 1:
        return ""
    if reward is not None and not 0 <= reward <= 1:
        return f"its reference earns the reward {reward:g}, and a score must be from 0 to 1."
    earned = "no reward" if reward is None else f"the reward {reward:g}"
    causes = [f"Its result probably lies outside the working directory ({workdir}), in .git or in a running process."]
    if run.runner_restored:
        causes.append("Or it needs its change to a test runner's configuration, which grading undoes.")
    if grader.suite.verifier and grader.suite.verifier.image:
        if image := grader.host.prepare_environment(grader.task.with_grading_image()).sandbox.image_id:
            causes.append(
                "Or test.sh needs the network each time, and grading has none. If the network was down when its "
                f"downloads were made, remove the image {image.removeprefix('sha256:')[:12]} and try again."
            )
        else:
            causes.append('Or test.sh lacks what it downloads, which takes sandbox = "podman" or "docker".')
    return f"its reference earns {earned} on the rebuilt tree. {' '.join(causes)}{_quote_output(run.process)}"


def add_exclusion_hint(found: dict[str, TaskCalibration], tasks: Sequence[Task]) -> dict[str, TaskCalibration]:
    """Add to the last failed Harbor calibration a hint on how to leave all the failed Harbor tasks out."""
    refused = [task for task in tasks if task.harbor and found[task.name].problems]
    if not refused:
        return found
    last, remedy = found[refused[-1].name], format_exclusion_hint([task.folder for task in refused])
    return found | {refused[-1].name: last.replace(problems=(*last.problems[:-1], f"{last.problems[-1]}\n  {remedy}"))}
