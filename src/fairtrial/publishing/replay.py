"""Grades each delivered tree again. Nothing of the record runs but its suites, and those in a sandbox.

A replay exits 1 if files are withheld or missing. It exits 3 if a suite fails its own reference on this machine, since
that says nothing against the record. Suites run under the record's limits on disk, processes and memory. They run in
the trials' own kind of sandbox if that isolates and can start, and otherwise in the one that "auto" chooses.
"""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from fairtrial.checks.grade import grade_work, load_work, reuse_verdicts
from fairtrial.core import limits
from fairtrial.core.errors import BadInput, CheckFailed
from fairtrial.core.faults import FaultError, FaultKind
from fairtrial.core.globs import matching_paths
from fairtrial.core.text import format_count, join_names, shorten_to_line
from fairtrial.grading import scoring
from fairtrial.grading.grader import Grader
from fairtrial.host.host import Host
from fairtrial.model.activity import needs_activity
from fairtrial.model.experiment import Suite, Task
from fairtrial.model.outcome import Grade, TrialOutcome
from fairtrial.publishing.attempt_checks import grade_differences
from fairtrial.publishing.file_checks import RecordFiles
from fairtrial.publishing.verification import Verification
from fairtrial.record.contents import blob_path, changes_needed_for_replay, replayable_attempts, trees_needed_for_replay
from fairtrial.record.history import History
from fairtrial.record.plausibility import cpu_limit
from fairtrial.sandbox.base import NotBuiltError
from fairtrial.sandbox.registry import check_sandbox_name, list_candidate_kinds
from fairtrial.trees.checkout import TreeCache
from fairtrial.trees.tree import apply_changes, load_changes, load_tree, referenced_blobs
from fairtrial.workflows.project import Project

_MAX_SUITE_SECONDS = 3600.0
_GLOB_SECONDS = 60.0


class _Job(NamedTuple):
    task: Task
    start: str
    outcome: TrialOutcome
    grade: Grade


def host_for_replay(project: Project, sandbox: str, history: History, files: RecordFiles, may_build: bool) -> Host:
    """Return a host for grading a record's trials again, in the sandbox that the user named."""
    # "auto" prefers the sandbox that the trials ran in, but the record's word never turns isolation off.
    check_sandbox_name(sandbox, "--sandbox")
    try:
        host = _host_with_original_sandbox(project, history) if sandbox == "auto" else None
        host = host or project.create_host(sandbox, (), history.registration.experiment.tasks)
    except BadInput as error:
        why = str(error).partition("\nTo go on without isolation")[0]
        raise BadInput(f"{why}\nA replay runs the record's code. Only if you trust it, add: --sandbox none") from None
    host.tree_cache, host.may_build = TreeCache(project.scratch / "replayed", files), may_build
    return host


def _host_with_original_sandbox(project: Project, history: History) -> Host | None:
    for name, _ in Counter(attempt.sandbox for *_, attempt in replayable_attempts(history)).most_common():
        if name in (kind.name for kind in list_candidate_kinds("auto")):
            with suppress(BadInput):
                return project.create_host(name, (), history.registration.experiment.tasks)
            project.progress.say(f"The trials ran in {name}, which cannot be used here. Trying another sandbox.")
    return None


def replay_trials(history: History, files: RecordFiles, host: Host, project: Project, result: Verification) -> None:
    """Grade each counted trial's work again, and report every score that differs from the stored one."""
    registration, jobs, lacking = history.registration, {}, []

    @cache
    def is_complete(name: str) -> bool:
        return name in files and all(blob in files for blob in referenced_blobs(name, files))

    @cache
    def reads_activity(task: str) -> bool:
        return needs_activity(registration.experiment.task(task), files)

    for task_name, arm, attempt in replayable_attempts(history):
        assert attempt.outcome and attempt.outcome.grade
        outcome, start = attempt.outcome, registration.starts[task_name][arm]
        with result.catch_errors(f"The replay of {attempt.trial}"):
            needed = changes_needed_for_replay(outcome, with_activity=reads_activity(task_name))
            if all(map(is_complete, [*needed, *trees_needed_for_replay(registration, task_name, arm)])):
                task = _check_safe_to_replay(registration.experiment.task(task_name), start, outcome, files)
                if outcome.activity and not is_complete(outcome.activity):  # withheld, and nothing reads it
                    outcome = outcome.replace(activity=None)
                jobs[attempt.trial] = _Job(task, start, outcome, attempt.outcome.grade)
            else:
                lacking.append(attempt.trial)
    if lacking:
        why = f"withheld ({join_names(result.withheld)}) or missing" if result.withheld else "missing or changed"
        count = format_count(len(lacking), "trial")
        result.add_problem(f"Cannot replay {count} ({join_names(lacking)}): files needed are {why}.")
    try:
        for task in {job.task.name: job.task for job in jobs.values()}.values():
            host.prepare_environment(task.with_grading_image())
    except NotBuiltError as error:
        why = "Building runs the record's own commands with your network."
        raise BadInput(f"{error} {why} If you trust it, add: --build") from None
    _grade_all(jobs, history, files, host, project, result)


def _grade_all(
    jobs: dict[str, _Job], history: History, files: RecordFiles, host: Host, project: Project, result: Verification
) -> None:
    broken_graders: dict[str, FaultError] = {}  # by task

    def grade_once(trial: str) -> scoring.GradeWithFiles:
        task, start, outcome, stored = jobs[trial]
        grader, key = Grader(task, files, host), history.registration.calibrations[task.name].key
        work = load_work(load_tree(start, files), outcome, files)
        found = grade_work(grader, key, work, lambda: reuse_verdicts(task, stored))
        if not scoring.is_same_grade(stored, found.grade):  # the record is blamed only by a grader that works
            scoring.check_reference_passes(grader, key)
        return found

    def grade(trial: str) -> Grade | None:
        task = jobs[trial].task.name
        if host.should_stop() or task in broken_graders:
            return None
        with result.catch_errors(f"The replay of {trial}"):
            try:
                return scoring.grade_with_retries(lambda: grade_once(trial)).grade
            except FaultError as error:
                if error.fault.kind not in (FaultKind.GRADER, FaultKind.DAMAGED_CACHE):
                    raise
                broken_graders[task] = error
        return None

    with ThreadPoolExecutor(limits.SUITE_JOBS) as pool:
        for done, (trial, found) in enumerate(zip(jobs, pool.map(grade, jobs), strict=True), 1):
            project.progress.count("trials", done, len(jobs))
            if found:
                _compare_grades(trial, jobs[trial].grade, found, history, result)
    if host.should_stop():
        raise FaultError(FaultKind.INTERRUPTED)
    for name, error in sorted(broken_graders.items()):
        if not result.problems:  # this says nothing against the record, so the replay is merely unfinished
            raise FaultError(error.fault.kind, shorten_to_line(error.fault.detail, 600))
        result.add_problem(f"Cannot replay the trials of {name}: {error.fault.detail}")


def _compare_grades(trial: str, stored: Grade, found: Grade, history: History, result: Verification) -> None:
    decision = history.registration.experiment.decision
    result.checked["trials replayed"] += 1
    if any(check.reasons for check in stored.checks.values()):
        result.add_note("A replay does not ask the judge again. Its checks count as its retained answers have them.")
    if scoring.UNSTEADY_GRADE_FLAG in found.flags:
        compared = "The one from the run that finished was compared."
        result.add_note(f"The replay gave {trial} two different grades. {compared}")
    for difference in grade_differences(stored, found, metrics=False):
        result.add_problem(f"The score of {trial} is not what a replay gives: {difference}.")
    # A suite's other numbers, such as a latency, need not repeat. One that decides the verdict must.
    for name in stored.metrics.keys() | found.metrics.keys():
        before, now = {name: stored.metrics.get(name)}, {name: found.metrics.get(name)}
        if name == decision.metric or name in decision.guards:
            result.compare(before, now, f"A deciding metric of {trial} is not what a replay gives")
        elif before != now:
            result.add_note(f"The suite's metric {name}, which decides nothing, came out differently in the replay.")


def _check_safe_to_replay(task: Task, start: str, outcome: TrialOutcome, files: RecordFiles) -> Task:
    """Return the task with its timeouts capped. Raise CheckFailed if its trees or command are unsafe."""
    if not task.is_graded:
        raise CheckFailed("its task has no suite.")
    suite, delivered, packages = task.suite or Suite(timeout=0), outcome.delivered or "", outcome.packages
    commands = [word for check in task.checks_of_kind("command") for word in check.value]
    # A sandbox's arguments are separated by NULs.
    if "\0" in "".join([*task.env, *task.env.values(), *(suite.command or ""), *commands]):
        raise CheckFailed("its suite's command or variables hold a NUL.")
    tree = apply_changes(load_tree(start, files), load_changes(delivered, files))
    others = [load_tree(name, files) for name in (task.repo, suite.tests, packages) if name]
    correct = [reference.changes for reference in task.references if reference.kind == "correct"]
    for each in (tree, *others, *(load_tree(changes, files) for changes in correct[:1])):
        size = sum(files.sizes.get(blob_path(entry.blob), 0) for entry in each.values())
        if len(each) > limits.TREE_FILES + limits.DELIVERED_FILES or size > limits.INPUT_BYTES + limits.DELIVERED_BYTES:
            raise CheckFailed("a tree is larger than any that fairtrial keeps.")
    with cpu_limit(_GLOB_SECONDS, "Matching suite.protect"):  # here, since a thread cannot be interrupted
        matching_paths(suite.protect, {*tree, *others[0], *(others[-1] if packages else ())})
        for check in task.checks_of_kind("added", "changed"):
            matching_paths(check.files if check.kind == "added" else check.value, {*tree, *others[0]})
    checks = (c.replace(timeout=min(c.timeout, _MAX_SUITE_SECONDS)) if c.timeout else c for c in task.checks)
    capped = task.suite and suite.replace(timeout=min(suite.timeout, _MAX_SUITE_SECONDS))
    return task.replace(suite=capped, checks=tuple(checks))
