"""Grades each delivered tree again. Nothing of the record runs but its suites, and those in a sandbox."""

import os
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from fairtrial.api.session import Session
from fairtrial.api.verifying.audit import Audit, differences
from fairtrial.api.verifying.files import Files
from fairtrial.api.verifying.numbers import grade_differences
from fairtrial.core import limits
from fairtrial.core.errors import BadInput, CheckFailed
from fairtrial.core.faults import Faulted, FaultKind
from fairtrial.core.globs import matching_paths
from fairtrial.core.outcome import Grade
from fairtrial.core.text import count, listed, one_line
from fairtrial.design.model import Task
from fairtrial.environments.bench import Host
from fairtrial.grading.delivered import UNSTEADY, Graded, grade_delivered, is_same, with_retries
from fairtrial.grading.health import check_reference
from fairtrial.grading.suite import Grader
from fairtrial.record.contents import blob_path, replay_trees, replays
from fairtrial.record.history import History
from fairtrial.record.plausible import cpu_limit
from fairtrial.sandbox.base import NotBuilt
from fairtrial.sandbox.choose import candidates, check_sandbox_name
from fairtrial.trees import tree as trees
from fairtrial.trees.stock import Stock

_LONGEST_SUITE = 3600.0
_GLOB_SECONDS = 60.0


class _Work(NamedTuple):
    task: Task
    start: str
    delivered: str
    grade: Grade
    packages: str | None


def bench_for_replay(session: Session, sandbox: str, history: History, files: Files, may_build: bool) -> Host:
    """The default prefers the sandbox that the trials ran in, but the record's word never turns isolation off."""
    check_sandbox_name(sandbox, "--sandbox")
    try:
        bench = _own_bench(session, history) if sandbox == "auto" else None
        bench = bench or session.bench_for(sandbox, (), history.registration.experiment.tasks)
    except BadInput as error:
        why = str(error).partition("\nTo go on without isolation")[0]
        raise BadInput(f"{why}\nA replay runs the record's code. Only if you trust it, add: --sandbox none") from None
    bench.stock, bench.may_build = Stock(session.scratch / "replayed", files), may_build
    return bench


def _own_bench(session: Session, history: History) -> Host | None:
    for name, _ in Counter(attempt.sandbox for *_, attempt in replays(history)).most_common():
        if name in (kind.name for kind in candidates("auto")):
            with suppress(BadInput):
                return session.bench_for(name, (), history.registration.experiment.tasks)
            session.progress.say(f"The trials ran in {name}, which cannot be used here. Trying another sandbox.")
    return None


def replay(history: History, files: Files, bench: Host, session: Session, audit: Audit) -> None:
    registration, wanted, lacking = history.registration, {}, []

    @cache
    def whole(name: str) -> bool:
        return name in files and all(blob in files for blob in trees.blobs_of(name, files))

    for task_name, arm, attempt in replays(history):
        assert attempt.outcome and attempt.outcome.grade
        delivered, start = attempt.outcome.delivered or "", registration.starts[task_name][arm]
        with audit.checking(f"The replay of {attempt.trial}"):
            packages = attempt.outcome.packages
            if all(map(whole, [delivered, *filter(None, [packages]), *replay_trees(registration, task_name, arm)])):
                task = _vetted(registration.experiment.task(task_name), start, delivered, packages, files)
                wanted[attempt.trial] = _Work(task, start, delivered, attempt.outcome.grade, packages)
            else:
                lacking.append(attempt.trial)
    if lacking:
        why = f"withheld ({listed(audit.withheld)}) or missing" if audit.withheld else "missing or changed"
        audit.problem(f"Cannot replay {count(len(lacking), 'trial')} ({listed(lacking)}): files needed are {why}.")

    _prepare({task.name: task for task, *_ in wanted.values()}.values(), bench)
    _grade_all(wanted, history, files, bench, session, audit)


def _grade_all(
    wanted: dict[str, _Work], history: History, files: Files, bench: Host, session: Session, audit: Audit
) -> None:
    registration = history.registration
    unwell: dict[str, Faulted] = {}  # by task

    def once(trial: str) -> Graded:
        task, start, delivered, stored, packages = wanted[trial]
        grader, key = Grader(task, files, bench), registration.calibrations[task.name].key
        found = grade_delivered(grader, key, trees.load(start, files), delivered, packages)
        if not is_same(stored, found.grade):  # the record is blamed only by a grader that works
            check_reference(grader, key)
        return found

    def grade(trial: str) -> Grade | None:
        task = wanted[trial].task.name
        if bench.should_stop() or task in unwell:
            return None
        with audit.checking(f"The replay of {trial}"):
            try:
                return with_retries(lambda: once(trial)).grade
            except Faulted as error:
                if error.fault.kind not in (FaultKind.GRADER, FaultKind.DAMAGED_CACHE):
                    raise
                unwell[task] = error
        return None

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        for done, (trial, found) in enumerate(zip(wanted, pool.map(grade, wanted), strict=True), 1):
            session.progress.count("trials", done, len(wanted))
            if found:
                _compare(trial, wanted[trial].grade, found, history, audit)
    if bench.should_stop():
        raise Faulted(FaultKind.INTERRUPTED)
    for name, error in sorted(unwell.items()):
        if not audit.problems:  # this says nothing against the record, so the replay is merely unfinished
            raise Faulted(error.fault.kind, one_line(error.fault.detail, 600))
        audit.problem(f"Cannot replay the trials of {name}: {error.fault.detail}")


def _prepare(tasks: Iterable[Task], bench: Host) -> None:
    for task in tasks:
        try:
            bench.prepare(task.as_graded())
        except NotBuilt as error:
            raise BadInput(
                f"{error} Building runs the record's own commands with your network. If you trust it, add: --build"
            ) from None


def _compare(trial: str, stored: Grade, found: Grade, history: History, audit: Audit) -> None:
    decision = history.registration.experiment.decision
    audit.checked["trials replayed"] += 1
    if UNSTEADY in found.flags:
        audit.note(f"The replay gave {trial} two different grades. The one from the run that finished was compared.")
    for difference in grade_differences(stored, found, metrics=False):
        audit.problem(f"The score of {trial} is not what a replay gives: {difference}.")
    # A suite's other numbers, such as a latency, need not repeat. One that decides the verdict must.
    for name in stored.metrics.keys() | found.metrics.keys():
        for difference in differences({name: stored.metrics.get(name)}, {name: found.metrics.get(name)}):
            if name == decision.metric or name in decision.guards:
                audit.problem(f"A deciding metric of {trial} is not what a replay gives: {difference}.")
            else:
                audit.note(f"The suite's metric {name}, which decides nothing, came out differently in the replay.")


def _vetted(task: Task, start: str, delivered: str, packages: str | None, files: Files) -> Task:
    if task.suite is None:
        raise CheckFailed("its task has no suite.")
    # A sandbox's arguments are separated by NULs.
    if "\0" in "".join([*task.env, *task.env.values(), *(task.suite.command or "")]):
        raise CheckFailed("its suite's command or variables hold a NUL.")
    tree = trees.apply(trees.load(start, files), trees.load_changes(delivered, files))
    others = [trees.load(name, files) for name in (task.repo, task.suite.tests, packages) if name]
    correct = [reference.changes for reference in task.references if reference.kind == "correct"]
    for each in (tree, *others, *(trees.load(changes, files) for changes in correct[:1])):
        size = sum(files.sizes.get(blob_path(entry.blob), 0) for entry in each.values())
        if len(each) > limits.TREE_FILES + limits.DELIVERED_FILES or size > limits.INPUT_BYTES + limits.DELIVERED_BYTES:
            raise CheckFailed("a tree is larger than any that fairtrial keeps.")
    with cpu_limit(_GLOB_SECONDS, "Matching suite.protect"):  # here, since a thread cannot be interrupted
        matching_paths(task.suite.protect, {*tree, *others[0], *(others[-1] if packages else ())})
    return task.but(suite=task.suite.but(timeout=min(task.suite.timeout, _LONGEST_SUITE)))
