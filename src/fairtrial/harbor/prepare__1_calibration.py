"""Calibrates a Harbor task, checking first that it can be graded on a rebuilt tree with no network."""

from collections.abc import Sequence
from concurrent.futures import Executor

from fairtrial.core.errors import BadInput
from fairtrial.core.metrics import PRIMARY
from fairtrial.grading.calibration import calibrate_suite
from fairtrial.grading.grader import Grader
from fairtrial.harbor.load import format_exclusion_hint
from fairtrial.harbor.prepare import quote_output
from fairtrial.model.experiment import Task
from fairtrial.model.registration import TaskCalibration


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
        return f"tests/test.sh timed out on the reference.{quote_output(run.process)}"
    if run.results.unreadable:
        return f"on the reference, {run.results.unreadable[0]}.{quote_output(run.process)}"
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
    return f"its reference earns {earned} on the rebuilt tree. {' '.join(causes)}{quote_output(run.process)}"


def add_exclusion_hint(found: dict[str, TaskCalibration], tasks: Sequence[Task]) -> dict[str, TaskCalibration]:
    """Add to the last failed Harbor calibration a hint on how to leave all the failed Harbor tasks out."""
    refused = [task for task in tasks if task.harbor and found[task.name].problems]
    if not refused:
        return found
    last, remedy = found[refused[-1].name], format_exclusion_hint([task.folder for task in refused])
    return found | {refused[-1].name: last.replace(problems=(*last.problems[:-1], f"{last.problems[-1]}\n  {remedy}"))}
