"""Checks that a grader still passes its reference, so that the machine's trouble is a fault and never a score."""

from fairtrial.core.faults import FaultError, FaultKind
from fairtrial.core.text import join_names, output_tail
from fairtrial.grading.grader import Grader
from fairtrial.grading.scoring import score_run
from fairtrial.model.registration import ScoringKey
from fairtrial.trees import tree as trees


def check_reference_passes_once(grader: Grader, key: ScoringKey) -> None:
    """Check the reference, unless this process has already seen it pass on this build of the task's environment."""
    name = _task_build_id(grader)
    with grader.host.named_lock(name):
        if name not in grader.host.checked_suites:
            check_reference_passes(grader, key)


def mark_reference_passed(grader: Grader) -> None:
    """Note that the reference has just passed."""
    grader.host.checked_suites.add(_task_build_id(grader))


def check_reference_passes(grader: Grader, key: ScoringKey) -> None:
    """Grade the first correct reference now. Raise Faulted unless it earns full marks."""
    reference = next(each for each in grader.task.references if each.kind == "correct")
    if not all(blob in grader.blobs for blob in trees.referenced_blobs(reference.changes, grader.blobs)):
        return  # an export may withhold it
    name = _task_build_id(grader)
    run = grader.run(grader.reference_tree(reference.name))
    grade = score_run(key, run)
    if all(value == 1 for value in grade.scores().values()):
        grader.host.checked_suites.add(name)
        return
    grader.host.checked_suites.discard(name)
    ready = grader.host.prepare_environment(grader.task.with_grading_image())
    if damage := ready.find_damage(thorough=True):
        raise FaultError(FaultKind.DAMAGED_CACHE, damage)
    if ready.dependencies and not ready.dependencies.has_saved_inventory and grader.host.may_build:
        ready.dependencies.discard()  # nothing else can tell whether they are damaged
    what = join_names([*grade.flags] or [*grade.missed] or [layer for layer, n in grade.scores().items() if n < 1], 3)
    said = output_tail(run.process.stdout, run.process.stderr, lines=1)
    raise FaultError(
        FaultKind.GRADER,
        f"the reference of {grader.task.name} no longer passes its suite: {what}{f', after: {said}' if said else ''}. "
        "If this lasts, see why with: fairtrial calibrate",
    )


def _task_build_id(grader: Grader) -> str:
    return grader.task.fingerprint() + grader.host.prepare_environment(grader.task.with_grading_image()).build_id
