"""`regrade`: grades retained work again after a suite was fixed, in every arm, as one amendment."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from fairtrial.analysis.from_record import table_of
from fairtrial.analysis.verdicts import standings
from fairtrial.api.registering import check_reason, document_for, registration_for
from fairtrial.api.session import Session
from fairtrial.core.disk import needing_room
from fairtrial.core.errors import CheckFailed
from fairtrial.core.text import listed
from fairtrial.design.model import Experiment, Task
from fairtrial.design.schedule import Slot, pilot_blocks, schedule
from fairtrial.grading.delivered import UNSTEADY, Graded, as_unsteady, grade_delivered, is_same, with_retries
from fairtrial.grading.health import check_reference
from fairtrial.grading.suite import Grader
from fairtrial.record import entries
from fairtrial.record.amendments import changed_inputs
from fairtrial.record.ledger import Line
from fairtrial.record.record import Record, Writer
from fairtrial.record.registration import Registration


def regrade(session: Session, record: Writer, reason: str) -> entries.Amendment:
    """Nothing is logged until every trial is graded, so that arms are never scored by different suites."""
    history, reason = record.history, check_reason(session, reason)
    old = history.registration
    changed = changed_inputs(old.experiment, session.experiment, session.blobs)
    if beyond := list(_beyond_suites(old.experiment, session.experiment)):
        raise CheckFailed(
            f"regrade is for a change to suites and references alone, but {listed(beyond)} changed too "
            f"({listed(changed)}). Put that back, regrade, and then log it with `fairtrial amend`."
        )
    last = history.amendments[-1][1] if history.amendments else None
    if last and last.regraded is not None and last.reason == reason and not changed:
        # It is the same command again, as after a crash that came just after its line.
        session.progress.say("That regrade is already logged. To grade everything once more, give another reason.")
        return last
    new = registration_for(session, old)
    tasks = {task.name for task in new.experiment.tasks if task.suite}
    tasks = {name for name in tasks if old.task_basis(name) != new.task_basis(name)} or tasks
    slots = [
        s
        for s in (*schedule(new.experiment), *pilot_blocks(new.experiment))
        if s.task in tasks and history.graded(s.id)
    ]
    amendment = entries.Amendment(
        reason=reason,
        changed=tuple(changed),
        after_data=history.has_data(),
        regraded=len(slots),
        before=standings(table_of(history)),
    )
    with needing_room(session.scratch):
        grades = tuple(_grade_all(session, record, new, slots))
    entry = entries.Regrade(registration=new, document=history.document, amendment=amendment, grades=grades)
    preview = Record(record.folder).history
    preview.add(Line(record.ledger.length + 1, "", entry))
    amendment = amendment.but(after=standings(table_of(preview)))
    document = document_for(session, new, [*(earlier for _, earlier in history.amendments), amendment])
    record.register(entry.but(amendment=amendment, document=document), session.blobs)
    return amendment


def _beyond_suites(old: Experiment, new: Experiment) -> Iterator[str]:
    def seen_by_agents(task: Task) -> Task:
        return task.but(suite=None, references=(), folder="")

    new = new.but(design=new.design.but(seed=old.design.seed)) if new.design.seed is None else new
    for key in ("arms", "design", "decision", "metrics", "tools", "sandbox", "simulated", "prices"):
        if getattr(old, key) != getattr(new, key):
            yield key
    if old.judge_basis() != new.judge_basis():
        yield "the judge or its rubric"
    if list(map(seen_by_agents, old.tasks)) != list(map(seen_by_agents, new.tasks)):
        yield "an instruction, a starting tree, what a task runs in, or the set of tasks"
    elif any(before.suite and not after.suite for before, after in zip(old.tasks, new.tasks, strict=True)):
        yield "whether a task has a suite"


def _grade_all(session: Session, record: Writer, new: Registration, slots: list[Slot]) -> Iterator[entries.Regraded]:
    prefix, host = f"regrade{len(record.history.amendments) + 1}.", session.host
    old = record.history.registration
    same_suite = {name for name in {slot.task for slot in slots} if old.task_basis(name) == new.task_basis(name)}

    def grade(slot: Slot) -> entries.Regraded:
        attempt = record.history.graded(slot.id)
        assert attempt and attempt.outcome and attempt.outcome.delivered
        earlier, delivered, packages = attempt.outcome.grade, attempt.outcome.delivered, attempt.outcome.packages
        grader = Grader(new.experiment.task(slot.task), session.blobs, session.host)
        start, key = host.stock.tree(new.starts[slot.task][slot.arm]), new.calibrations[slot.task].key

        def once() -> Graded:
            found = grade_delivered(grader, key, start, delivered, packages)
            if earlier is None or slot.task not in same_suite:
                return found
            if not is_same(earlier, found.grade):
                check_reference(grader, key)
            elif UNSTEADY not in earlier.flags:
                return found
            return found._replace(grade=as_unsteady(found.grade))

        found = with_retries(once)
        files = {
            host.scrub.text(prefix + name): session.blobs.put(host.scrub(data)) for name, data in found.files.items()
        }
        return entries.Regraded(trial=slot.id, attempt=attempt.number, grade=found.grade, files=files)

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        for done, regraded in enumerate(pool.map(grade, slots), 1):
            session.progress.count("trials", done, len(slots))
            yield regraded
