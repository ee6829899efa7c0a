"""`regrade`: grades retained work again after a suite was fixed, in every arm, as one amendment."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from fairtrial.analysis.from_record import build_table, current_verdicts
from fairtrial.core.disk import fail_if_disk_fills
from fairtrial.core.errors import CheckFailed
from fairtrial.core.text import join_names
from fairtrial.grading.grader import Grader
from fairtrial.grading.scoring import (
    UNSTEADY_GRADE_FLAG,
    GradeWithFiles,
    check_reference_passes,
    flag_as_unsteady,
    grade_stored_changes,
    grade_with_retries,
    is_same_grade,
)
from fairtrial.model.experiment import Experiment, Task
from fairtrial.model.registration import Registration
from fairtrial.model.schedule import PlannedTrial, plan_pilot, plan_trials
from fairtrial.record import entries
from fairtrial.record.amendments import changed_inputs
from fairtrial.record.folder import Record, RecordWriter
from fairtrial.record.ledger import LedgerLine
from fairtrial.workflows.freeze import build_registration, clean_reason, store_preregistration_document
from fairtrial.workflows.project import Project


def regrade(project: Project, record: RecordWriter, reason: str) -> entries.AmendmentDetails:
    """Nothing is logged until every trial is graded, so that arms are never scored by different suites."""
    history, reason = record.history, clean_reason(project, reason)
    old = history.registration
    changed = changed_inputs(old.experiment, project.experiment, project.blobs)
    if beyond := list(_changes_beyond_suites(old.experiment, project.experiment)):
        raise CheckFailed(
            f"regrade is for a change to suites and references alone, but {join_names(beyond)} changed too "
            f"({join_names(changed)}). Put that back, regrade, and then log it with `fairtrial amend`."
        )
    last = history.amendments[-1][1] if history.amendments else None
    if last and last.regraded is not None and last.reason == reason and not changed:
        # It is the same command again, as after a crash that came just after its line.
        project.progress.say("That regrade is already logged. To grade everything once more, give another reason.")
        return last
    new = build_registration(project, old)
    tasks = {task.name for task in new.experiment.tasks if task.suite}
    tasks = {name for name in tasks if old.task_fingerprint(name) != new.task_fingerprint(name)} or tasks
    slots = [
        s
        for s in (*plan_trials(new.experiment), *plan_pilot(new.experiment))
        if s.task in tasks and history.graded_attempt(s.id)
    ]
    amendment = entries.AmendmentDetails(
        reason=reason,
        changed=tuple(changed),
        after_data=history.has_graded_trial(),
        regraded=len(slots),
        before=current_verdicts(build_table(history)),
    )
    with fail_if_disk_fills(project.scratch):
        grades = tuple(_grade_all(project, record, new, slots))
    entry = entries.RegradeEntry(registration=new, document=history.document, amendment=amendment, grades=grades)
    preview = Record(record.folder).history
    preview.add(LedgerLine(record.ledger.length + 1, "", entry))
    amendment = amendment.replace(after=current_verdicts(build_table(preview)))
    document = store_preregistration_document(
        project, new, [*(earlier for _, earlier in history.amendments), amendment]
    )
    record.register(entry.replace(amendment=amendment, document=document), project.blobs)
    return amendment


def _changes_beyond_suites(old: Experiment, new: Experiment) -> Iterator[str]:
    def seen_by_agents(task: Task) -> Task:
        return task.replace(suite=None, references=(), folder="")

    new = new.replace(design=new.design.replace(seed=old.design.seed)) if new.design.seed is None else new
    for key in ("arms", "design", "decision", "metrics", "tools", "sandbox", "simulated", "prices"):
        if getattr(old, key) != getattr(new, key):
            yield key
    if old.judge_fingerprint() != new.judge_fingerprint():
        yield "the judge or its rubric"
    if list(map(seen_by_agents, old.tasks)) != list(map(seen_by_agents, new.tasks)):
        yield "an instruction, a starting tree, what a task runs in, or the set of tasks"
    elif any(before.suite and not after.suite for before, after in zip(old.tasks, new.tasks, strict=True)):
        yield "whether a task has a suite"


def _grade_all(
    project: Project, record: RecordWriter, new: Registration, slots: list[PlannedTrial]
) -> Iterator[entries.RegradedAttempt]:
    prefix, host = f"regrade{len(record.history.amendments) + 1}.", project.host
    old = record.history.registration
    same_suite = {
        name for name in {slot.task for slot in slots} if old.task_fingerprint(name) == new.task_fingerprint(name)
    }

    def grade(slot: PlannedTrial) -> entries.RegradedAttempt:
        attempt = record.history.graded_attempt(slot.id)
        assert attempt and attempt.outcome and attempt.outcome.delivered
        earlier, delivered, packages = attempt.outcome.grade, attempt.outcome.delivered, attempt.outcome.packages
        grader = Grader(new.experiment.task(slot.task), project.blobs, project.host)
        start, key = host.tree_cache.tree(new.starts[slot.task][slot.arm]), new.calibrations[slot.task].key

        def once() -> GradeWithFiles:
            found = grade_stored_changes(grader, key, start, delivered, packages)
            if earlier is None or slot.task not in same_suite:
                return found
            if not is_same_grade(earlier, found.grade):
                check_reference_passes(grader, key)
            elif UNSTEADY_GRADE_FLAG not in earlier.flags:
                return found
            return found._replace(grade=flag_as_unsteady(found.grade))

        found = grade_with_retries(once)
        files = {
            host.scrub.scrub_text(prefix + name): project.blobs.put(host.scrub(data))
            for name, data in found.files.items()
        }
        return entries.RegradedAttempt(trial=slot.id, attempt=attempt.number, grade=found.grade, files=files)

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        for done, regraded in enumerate(pool.map(grade, slots), 1):
            project.progress.count("trials", done, len(slots))
            yield regraded
