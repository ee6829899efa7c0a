"""Tries each task's checks on its references and on doing nothing, and says where that shows them to be weak.

A check is not tried on a reference that lacks what it reads, such as commits.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from fairtrial.agents.installed import InstalledAgent
from fairtrial.checks.evaluate import can_observe, decide_check, search_with_time_limit
from fairtrial.checks.judged import ask_about_checks, build_checks_view
from fairtrial.config.checks import REGEX_KINDS, describe_check_key
from fairtrial.core.errors import BadInput
from fairtrial.core.faults import FaultError, FaultKind
from fairtrial.core.hashing import digest_json
from fairtrial.core.metrics import PRIMARY
from fairtrial.core.text import format_count, join_names
from fairtrial.core.values import StoredFinding
from fairtrial.grading.grader import Grader, Work, load_reference_work
from fairtrial.host.host import Host
from fairtrial.judge.calibration import judge_calibration_fingerprint
from fairtrial.judge.outside_trials import StandaloneJudge, count_judge_jobs
from fairtrial.judge.view import make_blinding
from fairtrial.model.experiment import Check, Experiment, Task
from fairtrial.model.registration import UNTOUCHED_TREE_NAME, CalibrationRow, JudgedCheckCalibration, TaskCalibration
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import load_tree

_UNCALIBRATED_CODE, _NOTHING_PASSES_CODE, _REFERENCE_FAILS_CODE = (
    "uncalibrated-checks",
    "nothing-passes",
    "reference-fails-check",
)
_ORDINARY_TEXT = "here is one long and ordinary sentence of the kind that any reply or any commit message may hold"


def refuse_endless_patterns(task: Task) -> None:
    """Raise BadInput for a pattern that backtracks without end even on a line or two, before a trial is paid for."""
    for check in task.checks_of_kind(*REGEX_KINDS):
        pattern = str(check.value)
        # Such a pattern stalls on a run of what it repeats, followed by something that it does not expect.
        letters = dict.fromkeys([*"a1 ", *re.findall(r"\w", pattern)[:40]])
        try:
            search_with_time_limit(check, pattern, [f"{_ORDINARY_TEXT}\0", *(letter * 40 + "\0" for letter in letters)])
        except FaultError:
            raise BadInput(
                f"{describe_check_key(check, task)} backtracks without end on some short texts, as a repeat inside a "
                "repeat does, such as (\\w+\\s?)*. Write it with one repeat, such as [\\w\\s]*."
            ) from None


def add_check_calibration(grader: Grader, suite: TaskCalibration) -> TaskCalibration:
    """Add to a suite's calibration the task's checks, and what those that need no judge make of each reference."""
    task = grader.task
    layers = dict.fromkeys(layer for check in task.checks for layer in check.layers)
    by_layer = {layer: tuple(check.id for check in task.checks if layer in check.layers) for layer in layers}
    problems = [
        f"{task.name}: the layer '{layer}' is given both by metrics.json and by checks. Give the checks another layer."
        for layer in layers
        if layer in suite.key.scores
    ]
    if same := [check.id for check in task.checks if check.id in suite.key.test_ids()]:
        problems.append(f"{task.name}: the suite has a test with the ID {same[0]}, as a check does. Rename the check.")
    passed = {}
    for name, work in _list_known_work(task, grader.blobs).items():
        checks = [check for check in task.checks if check.kind != "judge" and can_observe(check, work.activity)]
        passed[name] = {check.name: decide_check(check, work, grader).outcome.passed for check in checks}
    rows = [CalibrationRow(name=each.name, kind=each.kind, layers={}) for each in task.references]
    rows.append(CalibrationRow(name=UNTOUCHED_TREE_NAME, kind="untouched", layers={}))
    key = suite.key.replace(checks=by_layer)
    return suite.replace(key=key, rows=suite.rows or tuple(rows), checks=passed, problems=(*suite.problems, *problems))


def _list_known_work(task: Task, blobs: BlobStore) -> dict[str, Work]:
    repo = load_tree(task.repo, blobs)
    references = {reference.name: load_reference_work(reference, repo, blobs) for reference in task.references}
    return references | {UNTOUCHED_TREE_NAME: Work(repo, repo)}


def add_judged_check_calibration(
    host: Host,
    experiment: Experiment,
    calibrations: Mapping[str, TaskCalibration],
    earlier: Mapping[str, TaskCalibration],
    agents: Mapping[str, InstalledAgent],
) -> dict[str, TaskCalibration]:
    """Add what the judge makes of each task's `judge` checks, reusing the answers in `earlier` that still hold."""

    def calibrate(task: Task) -> TaskCalibration:
        calibration, known = calibrations[task.name], earlier[task.name].judged_checks if task.name in earlier else None
        if known and known.basis == judged_checks_fingerprint(experiment, task):
            return calibration.replace(judged_checks=known)
        try:
            return calibration.replace(judged_checks=_ask_about_known_work(host, experiment, task, agents))
        except FaultError as error:
            fault = error.fault.replace(detail=host.scrub.scrub_text(error.fault.detail))
            if fault.kind is not FaultKind.NO_JUDGEMENT:
                raise FaultError(**dict(fault)) from None
            problem = f"{task.name}: {fault.detail}. Change the judge or its model."
            return calibration.replace(problems=(*calibration.problems, problem))

    found, tasks = dict(calibrations), [task for task in experiment.tasks if task.checks_of_kind("judge")]
    if tasks:
        host.say(f"Trying the judge on the checks of {format_count(len(tasks), 'task')}.")
        # One first, so that a judge that cannot answer is not paid to show it on every task.
        found[tasks[0].name] = calibrate(tasks[0])
        if not found[tasks[0].name].problems:
            with ThreadPoolExecutor(count_judge_jobs(experiment)) as pool:
                found |= zip((task.name for task in tasks[1:]), pool.map(calibrate, tasks[1:]), strict=True)
    return found


def judged_checks_fingerprint(experiment: Experiment, task: Task) -> str:
    """Hash all that the judge's answers on a task's known work depend on."""
    checks = [check.to_json() for check in task.checks_of_kind("judge")]
    return digest_json([judge_calibration_fingerprint(experiment, task), checks])


def _ask_about_known_work(
    host: Host, experiment: Experiment, task: Task, agents: Mapping[str, InstalledAgent]
) -> JudgedCheckCalibration:
    blobs, judge = host.tree_cache.blobs, StandaloneJudge(host, experiment, task, agents)
    blinding = make_blinding(experiment, task, blobs)

    def ask(work: Work) -> dict[str, bool]:
        view = build_checks_view(task, work, blinding, blobs)
        decided = judge.ask(lambda runner: ask_about_checks(runner, view))
        return {name: found.outcome.passed for name, found in decided.items()}

    # A sentence may be about the reply, so beside a suite a reference that has none would fail it unfairly.
    known = _list_known_work(task, blobs).items()
    passed = {name: ask(work) for name, work in known if work.activity.reply is not None or not task.suite}
    basis = judged_checks_fingerprint(experiment, task)
    return JudgedCheckCalibration(basis=basis, passed=passed, requests=tuple(judge.requests))


def assess_checks(experiment: Experiment, calibrations: Mapping[str, TaskCalibration]) -> dict[str, TaskCalibration]:
    """Add the problems and warnings that follow from the checks tried so far, in place of any earlier warnings."""
    found = assess_each_task(experiment.tasks, experiment.decision.metric, calibrations)
    first = next((task.name for task in experiment.tasks if task.checks), None)
    if first and all(_is_passed_by_nothing(task, found[task.name]) for task in experiment.tasks):
        problem = (
            "Doing nothing, with no reply and no change, earns full marks on every task, so an arm that does no "
            "work would look the best. Add a check that only good work passes."
        )
        warnings = _drop_check_warnings(found[first].warnings)  # they would only say it again
        found[first] = found[first].replace(problems=(*found[first].problems, problem), warnings=warnings)
    return found


def assess_each_task(
    tasks: Sequence[Task], metric: str, calibrations: Mapping[str, TaskCalibration]
) -> dict[str, TaskCalibration]:
    """Add the problems and warnings of checks that hold whatever other tasks there are. `metric` is what decides."""
    found, checked = dict(calibrations), [task for task in tasks if task.checks]
    for task in checked:
        calibration = found[task.name]
        problems = (f"{task.name}: {problem}" for problem in _find_reference_problems(task, calibration))
        warnings = _drop_check_warnings(calibration.warnings)
        found[task.name] = calibration.replace(problems=(*calibration.problems, *problems), warnings=warnings)
    if checked:  # what is said of all the tasks goes with the first
        first = found[checked[0].name]
        found[checked[0].name] = first.replace(warnings=(*first.warnings, *_find_warnings(metric, checked, found)))
    return found


def _drop_check_warnings(warnings: Sequence[StoredFinding]) -> tuple[StoredFinding, ...]:
    codes = (_UNCALIBRATED_CODE, _NOTHING_PASSES_CODE, _REFERENCE_FAILS_CODE)
    return tuple(warning for warning in warnings if warning.code not in codes)


def _checks_in(task: Task, layer: str) -> list[Check]:
    return [check for check in task.checks if layer in check.layers]


def _passes_all(checks: list[Check], passed: Mapping[str, bool]) -> bool:
    return bool(checks) and all(passed.get(check.name) for check in checks)


def _is_passed_by_nothing(task: Task, calibration: TaskCalibration) -> bool:
    """Return whether doing nothing earns full marks. A suite's own calibration has shown that there it does not."""
    checks = _checks_in(task, PRIMARY) or [check for check in task.checks if check.layers]
    return not task.suite and _passes_all(checks, calibration.passed_checks(UNTOUCHED_TREE_NAME))


def _find_reference_problems(task: Task, calibration: TaskCalibration) -> Iterator[str]:
    primary = _checks_in(task, PRIMARY)
    for reference in task.references:
        passed, name = calibration.passed_checks(reference.name), reference.name
        failed = [check for check in primary if passed.get(check.name) is False]
        if reference.kind == "correct" and failed:
            may_lack_reply = not reference.reply and any(check.kind in ("judge", "command") for check in failed)
            hint = f" If a check is about the reply, add references/{name}.reply.md." if may_lack_reply else ""
            ids = join_names([check.id for check in failed])
            yield f"the correct reference '{name}' fails {ids}. Fix the reference or the check.{hint}"
        elif reference.kind == "naive" and not task.suite and _passes_all(primary, passed):
            yield f"the naive reference '{name}' passes all of primary. Add a check that only correct work passes."


def _find_warnings(
    metric: str, tasks: list[Task], calibrations: Mapping[str, TaskCalibration]
) -> Iterator[StoredFinding]:
    def is_uncalibrated(task: Task) -> bool:
        correct = [calibrations[task.name].passed_checks(r.name) for r in task.references if r.kind == "correct"]
        return not (any(correct) or task.tests_only_triggering)  # no reference can load a skill

    if names := [task.name for task in tasks if is_uncalibrated(task)]:
        yield StoredFinding(
            code=_UNCALIBRATED_CODE,
            message=f"No correct reference has passed the checks of {join_names(names)}, so nothing shows that good "
            "work does. Read a few trials, or add a good reply as references/careful.reply.md.",
        )
    failing = [
        f"{check.name} on {task.name}"
        for task in tasks
        for reference in task.references
        for check in task.checks
        if reference.kind == "correct"
        and PRIMARY not in check.layers  # there it is a problem
        and calibrations[task.name].passed_checks(reference.name).get(check.name) is False
    ]
    if failing:
        yield StoredFinding(
            code=_REFERENCE_FAILS_CODE,
            message=f"A correct reference fails {join_names(list(dict.fromkeys(failing)))}, outside primary. Make sure "
            "that the check asks for what you mean.",
        )
    # That a prompt should not load a skill is meant to be passed by doing nothing.
    idle = [
        task.name
        for task in tasks
        if not task.tests_only_triggering
        and metric not in (*calibrations[task.name].key.tests, *calibrations[task.name].key.scores)
        and _passes_all(_checks_in(task, metric), calibrations[task.name].passed_checks(UNTOUCHED_TREE_NAME))
    ]
    if idle:
        yield StoredFinding(
            code=_NOTHING_PASSES_CODE,
            message=f"On {join_names(idle)}, doing nothing earns full marks on {metric}, so an arm that does less work "
            "can look better. Add a check that only good work passes, or a guard on a layer that has one.",
        )
