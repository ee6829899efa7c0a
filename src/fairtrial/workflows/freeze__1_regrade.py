"""Implements `fairtrial regrade`, which grades retained work again after a suite was fixed."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from fairtrial.analysis.from_record import build_table, current_verdicts
from fairtrial.core.disk import fail_if_disk_fills
from fairtrial.core.errors import CheckFailed
from fairtrial.core.text import join_names
from fairtrial.grading import scoring
from fairtrial.grading.grader import Grader
from fairtrial.model.experiment import Experiment, Task
from fairtrial.model.registration import Registration
from fairtrial.model.schedule import PlannedTrial, plan_pilot, plan_trials
from fairtrial.record import entries
from fairtrial.record.amendments import changed_inputs
from fairtrial.record.folder import Record, RecordWriter
from fairtrial.record.ledger import LedgerLine
from fairtrial.workflows.freeze import build_registration, clean_reason, store_preregistration
from fairtrial.workflows.project import Project


def regrade(project: Project, record: RecordWriter, reason: str) -> entries.AmendmentDetails:
    """Grade every arm's stored work by the changed suites, and log that as one amendment.

    Nothing is logged until every trial is graded, so that arms are never scored by different suites.
    """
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
    planned = (*plan_trials(new.experiment), *plan_pilot(new.experiment))
    trials = [trial for trial in planned if trial.task in tasks and history.graded_attempt(trial.id)]
    amendment = entries.AmendmentDetails(
        reason=reason,
        changed=tuple(changed),
        after_data=history.has_graded_trial(),
        regraded=len(trials),
        before=current_verdicts(build_table(history)),
    )
    with fail_if_disk_fills(project.scratch):
        grades = tuple(_grade_all(project, record, new, trials))
    entry = entries.RegradeEntry(registration=new, document=history.document, amendment=amendment, grades=grades)
    preview = Record(record.folder).history
    preview.add(LedgerLine(record.ledger.length + 1, "", entry))
    amendment = amendment.replace(after=current_verdicts(build_table(preview)))
    document = store_preregistration(project, new, history, amendment)
    record.register(entry.replace(amendment=amendment, document=document), project.blobs)
    return amendment


def _changes_beyond_suites(old: Experiment, new: Experiment) -> Iterator[str]:
    """Yield the name of each changed part of the design that a regrade cannot cover."""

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
    project: Project, record: RecordWriter, new: Registration, trials: list[PlannedTrial]
) -> Iterator[entries.RegradedAttempt]:
    prefix, host = f"regrade{len(record.history.amendments) + 1}.", project.host
    old = record.history.registration

    def grade(trial: PlannedTrial) -> entries.RegradedAttempt:
        attempt = record.history.graded_attempt(trial.id)
        assert attempt and attempt.outcome and attempt.outcome.delivered
        earlier, delivered, packages = attempt.outcome.grade, attempt.outcome.delivered, attempt.outcome.packages
        grader = Grader(new.experiment.task(trial.task), project.blobs, project.host)
        start, key = host.tree_cache.tree(new.starts[trial.task][trial.arm]), new.calibrations[trial.task].key

        def once() -> scoring.GradeWithFiles:
            found = scoring.grade_stored_changes(grader, key, start, delivered, packages)
            if earlier is None or old.task_fingerprint(trial.task) != new.task_fingerprint(trial.task):
                return found
            if not scoring.is_same_grade(earlier, found.grade):
                scoring.check_reference_passes(grader, key)
            elif scoring.UNSTEADY_GRADE_FLAG not in earlier.flags:
                return found
            return found._replace(grade=scoring.flag_as_unsteady(found.grade))

        found = scoring.grade_with_retries(once)
        files = {
            host.scrub.scrub_text(prefix + name): project.blobs.put(host.scrub(data))
            for name, data in found.files.items()
        }
        return entries.RegradedAttempt(trial=trial.id, attempt=attempt.number, grade=found.grade, files=files)

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        for done, regraded in enumerate(pool.map(grade, trials), 1):
            project.progress.count("trials", done, len(trials))
            yield regraded
