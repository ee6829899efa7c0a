"""Findings on what happened in single trials: flags, treatments that were missed or unused, faults and outliers."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import median

from fairtrial.analysis.findings import describe_flagged, describe_trial_counts
from fairtrial.analysis.result import Comparison, Finding, Trial
from fairtrial.analysis.table import Table
from fairtrial.core.faults import FaultKind
from fairtrial.core.metrics import PRIMARY
from fairtrial.core.text import format_count, join_names
from fairtrial.model.experiment import Task
from fairtrial.model.outcome import ENDED_EARLY_FLAG, PhaseAudit

_MIN_UPTAKE = 0.8
_OPERATOR_FAULTS = (FaultKind.INTERRUPTED, FaultKind.BUDGET, FaultKind.PAUSED)
_OUTLIER_TIMES_ITS_PAIR = 3
_OUTLIER_TIMES_USUAL_RATIO = 2
# metric -> its unit, and the smallest gap worth a reader's time
_OUTLIER_METRICS = {
    "conversations": ("conversations", 5),
    "turns": ("turns", 20),
    "tool_calls": ("tool calls", 30),
    "cost_usd": ("dollars", 0.5),
}
_FLAG_MEANINGS = {
    "timeout": "ran out of time in a phase, and were graded as they stood",
    "exit": "had a phase end in failure, and were graded as they stood",
    "missing-product": "had a phase that did not produce what it should, and were graded as they stood",
    "no-change": "changed nothing, and missed full marks",
    "suite-timeout": "hung the suite, and scored 0",
    "no-result": "ended the suite before it reported, and scored 0",
    "bad-result": "left the suite with a report or a score that could not be used, which earned nothing",
    "bad-metrics": "reported metrics that could not be read",
    "reserved-metric": "reported a metric under a name that is not theirs, which was dropped",
    "runner-config": "changed or added files that could take over the test runner, and were graded without that",
    "unsteady-grade": "got two different grades for the same work, of which the last complete one counts",
    "flaky-test": "had a test both fail and pass in one run of the suite",
    "tampered": "changed a protected test or interfered with the grader",
    "left-out": "delivered something that the record could not keep, and were graded without it",
    "dependencies-left-out": "installed or changed packages that the suite did not get (see their left-out.txt)",
    "cost-at-least": "ended during an answer whose tokens are unknown, so their cost is a lower bound",
    "start-failed": "left work with which the task's services did not start, and went on without them",
    "out-of-memory": "had a process killed for passing the task's limit on memory, in a phase or in the suite",
    "out-of-disk": "passed the task's limit on disk, in a phase or in the suite, and lost their largest files",
    "too-many-processes": "passed the task's limit on processes, in a phase or in the suite",
    "scrubbed": "wrote a secret into their work, and were graded with it replaced",
}


def find_flagged_trials(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    """Warn of each flag that bears on the scores, and say which arms it fell on."""
    totals = Counter(trial.arm for trial in table.graded)
    arms = [arm for arm in table.arms if totals[arm]]
    flagged = [trial for trial in table.graded if trial.flags]
    for flag, meaning in _FLAG_MEANINGS.items():
        if hits := Counter(trial.arm for trial in flagged if _has_flag_that_matters(table, trial, flag)):
            if table.sections:
                which, affected = f"{hits.total()} of {totals.total()}", ""
            else:
                which = join_names([f"{hits[arm]} of {arm}'s {totals[arm]}" for arm in arms if hits[arm]])
                affected = _describe_affected_arms(arms, hits)
            yield Finding(code=flag, message=f"Some trials {meaning}: {which}.{affected} They are all counted.")


def _has_flag_that_matters(table: Table, trial: Trial, flag: str) -> bool:
    if flag == "no-change" and trial.metrics.get(PRIMARY) in (None, 1):  # it cost no marks
        return False
    return table.is_sign_of_trouble(trial, flag)


def _describe_affected_arms(arms: list[str], hits: Counter[str]) -> str:
    if len(arms) < 2:
        return ""
    if len(hits) == 1:
        return " This fell on one arm only, so it may account for a difference between the arms."
    if spared := [arm for arm in arms if not hits[arm]]:
        return f" This fell on some arms, and not on {join_names(spared)}."
    return " This fell on every arm."


def find_trials_ended_early(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    """Warn that the costs of trials which were ended once their skill had loaded are not those of the whole work."""
    if not (which := describe_flagged(table, ENDED_EARLY_FLAG)):
        return
    message = (
        f"To save money, the agent was ended once it had loaded the skill in {which}. Their time, tokens and cost, "
        "and so the means of those, are what was spent and not what the work would have taken."
    )
    layers = {layer for trial in table.graded for layer in trial.passed}
    if cut_short := [m for m in (table.rule.metric, *table.rule.guards) if m not in layers and m != "uptake"]:
        message += f" The decision was amended to rest on {join_names(cut_short)}, so confirm it in a new experiment."
    elif table.sections:
        message += " So the sections' costs leave out the tasks that test only triggering."
    elif comparisons and table.tasks_that_end_early.issuperset(table.tasks):
        message += " So the arms' costs are not compared."
    elif comparisons:
        message += " So the arms' costs are compared only on the tasks that test more than triggering."
    yield Finding(code=ENDED_EARLY_FLAG, message=message)


def find_questions_without_work(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    """Warn of trials in which the agent asked a question, and changed nothing."""
    if which := describe_flagged(table, "question"):
        yield Finding(
            code="questions",
            message=f"A phase ended on a question, with nothing changed, in {which}. They are graded as they "
            "stand. Give every arm the same `reply`, so that asking is not scored as failing.",
        )


def find_reaching_for_answers(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    """Warn of trials in which the agent may have looked for the answers."""
    if which := describe_flagged(table, "reached"):
        signs = _in_brackets(sign for audit in _audits_of_flagged(table, "reached") for sign in audit.reached)
        yield Finding(
            code="reached",
            message=f"The agent may have gone looking for the answers in {which}{signs}. They are all counted. "
            "Read the transcripts of the trials flagged `reached` before trusting their scores.",
        )


def find_contaminated_trials(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    """Warn of trials that had another arm's treatment."""
    if which := describe_flagged(table, "contaminated"):
        names = _in_brackets(name for audit in _audits_of_flagged(table, "contaminated") for name in audit.foreign)
        what, effect = "Another arm's treatment", "the arms differ by less than the design says"
        if table.sections:
            what, effect = "A section that was left out", "its effect looks smaller than it is"
        yield Finding(
            code="contaminated",
            message=f"{what} reached the model in {which}{names}. They are all counted, so {effect}. "
            "Check the tasks' trees and images, setup, mounts and tools/.",
        )


def find_undelivered_treatments(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    """Warn of trials whose treatment never reached the model."""
    if which := describe_flagged(table, "undelivered"):
        audits = _audits_of_flagged(table, "undelivered")
        failures = _in_brackets(f"{name} {how}" for audit in audits for name, how in audit.undelivered.items())
        yield Finding(
            code="undelivered",
            message=f"The treatment did not arrive in {which}{failures}. They are all counted, so a tie may mean only "
            "that the model never had it.",
        )


def _audits_of_flagged(table: Table, flag: str) -> list[PhaseAudit]:
    return [
        phase.audit
        for outcome in table.run_facts.outcomes.values()
        if flag in outcome.flags
        for phase in outcome.phases
    ]


def _in_brackets(details: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(details))
    return f" ({join_names(distinct)})" if distinct else ""


def find_idle_methods(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    """Warn of methods that were set up, and never acted."""
    counts: dict[str, dict[str, int]] = defaultdict(lambda: dict.fromkeys(table.arms, 0))
    for trial in table.graded:
        if "idle-method" in trial.flags:
            for method in _name_idle_methods(table, trial):
                counts[method][trial.arm] += 1
    if counts:
        idle = " ".join(f"{m} never acted in {describe_trial_counts(table, counts[m])}." for m in sorted(counts))
        message = f"{idle} They are all counted, so their scores show what was done without it."
        yield Finding(code="idle-method", message=message)


def _name_idle_methods(table: Table, trial: Trial) -> list[str]:
    outcome = table.run_facts.outcomes.get(trial.id)
    phases = [phase.audit.acted for phase in outcome.phases] if outcome else []
    idle_once = {method for acted in phases for method, did_act in acted.items() if did_act is False}
    return [f"The method {name}" for name in idle_once if not any(acted.get(name) for acted in phases)] or ["A method"]


def find_low_uptake(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    """Warn of arms whose treatment was on offer, and often went unused."""
    if not any("uptake" in trial.metrics for trial in table.graded):
        return
    tasks = [name for name in table.tasks if _should_use_treatment(table.registered_tasks.get(name))]
    groups = {arm: [arm] for arm in _list_arms_with_treatment(table)}
    if table.sections:
        groups = {"The agent": list(table.arms)}
    for name, arms in groups.items():
        uses = [value for arm in arms for task in tasks for value in table.raw_values(arm, task, "uptake")]
        if uses and sum(uses) / len(uses) < _MIN_UPTAKE:
            yield Finding(
                code="low-uptake",
                message=f"{name} used its treatment in {sum(uses):g} of {format_count(len(uses), 'trial')}. They are "
                "all counted, so the result is the effect of offering it, which may be less than that of using it.",
            )


def _should_use_treatment(task: Task | None) -> bool:
    """Return False for a task that forbids a skill, or that measures only whether one is loaded."""
    if task is None:
        return True
    return not task.tests_only_triggering and all(check.expect for check in task.checks_of_kind("skill"))


def _list_arms_with_treatment(table: Table) -> list[str]:
    """Return the arms that have something to use. One that is measured only for comparison is expected to score 0."""
    if table.registration is None:
        return table.treatment_arms
    experiment = table.registration.experiment
    control = experiment.arm(table.rule.control)
    # A rule under [defaults] falls on the control too.
    shared = any(arm.uptake == control.uptake for arm in experiment.arms if arm is not control)
    return [
        arm.name
        for arm in experiment.arms
        if arm.skills or arm.mcp or arm.plugins or (arm.uptake and (arm is not control or not shared))
    ]


def find_uneven_faults(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    """Warn of an arm that met many more faults than another, since its retries may have hidden its own failures."""
    if table.sections:  # coins fill its two arms
        return
    faults = Counter(dict.fromkeys(table.arms, 0))
    for trial in table.trials:
        faults[trial.arm] += sum(kind not in _OPERATOR_FAULTS for kind in table.run_facts.faults.get(trial.id, ()))
    # A variant that survives a halving runs more trials than one that is dropped, and so meets more faults.
    sizes = Counter(t.arm for t in table.trials if t.attempts) if table.is_of_selection else Counter(table.arms)
    ranked = sorted(sizes, key=lambda arm: -faults[arm] / sizes[arm])
    if not ranked:
        return
    most_arm, least_arm = ranked[0], ranked[-1]
    most, least = faults[most_arm], faults[least_arm]
    ours, theirs = sizes[most_arm], sizes[least_arm]
    # This allows for the gap that chance leaves between two counts with one rate.
    is_beyond_chance = (most * theirs - least * ours) ** 2 >= 3 * (most + least) * ours * theirs
    if most >= 3 and most * theirs >= 2 * least * ours and is_beyond_chance:
        yield Finding(
            code="uneven-faults",
            message=f"{most_arm} met {most} faults and {least_arm} met {least}. If the arm causes them, for "
            "instance by using more of its quota, then its graded trials are the lucky ones.",
        )


def find_outliers(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    """Warn of trials that did far more than their pair in the same block, and more than their arm usually does."""

    def list_whole_trials(arm: str) -> list[Trial]:
        return [trial for trial in table.graded_trials_of(arm) if ENDED_EARLY_FLAG not in trial.flags]

    controls = {(trial.task, trial.repeat): trial for trial in list_whole_trials(table.rule.control)}
    sentences: dict[str, str] = {}
    metrics = [metric for metric in _OUTLIER_METRICS if any(metric in trial.metrics for trial in controls.values())]
    for arm in table.treatment_arms:
        trials = list_whole_trials(arm)
        pairs = [(trial, controls[key]) for trial in trials if (key := (trial.task, trial.repeat)) in controls]
        for metric in metrics:
            for side in (pairs, [(control, trial) for trial, control in pairs]):
                for trial_id, sentence in _describe_outliers(side, metric):
                    sentences.setdefault(trial_id, sentence)
    if sentences:
        yield Finding(
            code="outlier",
            message=f"Some trials did far more than their pair: {join_names(list(sentences.values()))}. They are all "
            "counted. Their transcripts may show a loop or a burst of subagents.",
        )


def _describe_outliers(pairs: list[tuple[Trial, Trial]], metric: str) -> Iterator[tuple[str, str]]:
    """Yield the ID and a description of each first trial of a pair that is an outlier on the metric."""
    unit, gap = _OUTLIER_METRICS[metric]
    values = ((trial, pair, trial.metrics.get(metric), pair.metrics.get(metric)) for trial, pair in pairs)
    known = [(trial, pair, ours, theirs) for trial, pair, ours, theirs in values if ours is not None and theirs]
    ratios = [ours / theirs for _, _, ours, theirs in known]
    # An arm that always does more is an effect, which the means show.
    usual = 1.0
    if len(ratios) > 1:
        usual = min(ratios) if len(ratios) == 2 else median(ratios)
    for trial, pair, ours, theirs in known:
        if ours - theirs >= gap and ours / theirs >= max(_OUTLIER_TIMES_ITS_PAIR, _OUTLIER_TIMES_USUAL_RATIO * usual):
            yield trial.id, f"{trial.id} ({round(ours, 2):g} {unit} against {round(theirs, 2):g} in {pair.id})"
