"""Findings on whether the test suites and the model judge can be trusted."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from statistics import fmean

from fairtrial.analysis.result import Comparison, Finding, Trial
from fairtrial.analysis.table import Table
from fairtrial.analysis.task_kinds import has_reference_reply
from fairtrial.core.faults import FaultKind
from fairtrial.core.metrics import JUDGE, PRIMARY
from fairtrial.core.text import format_count, join_names
from fairtrial.model.experiment import Task
from fairtrial.model.outcome import Grade

_HIGH_JUDGE_SCORE, _MIN_JUDGE_AGREEMENT = 0.8, 0.6


def find_judge_problems(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    """Warn where the model judge disagrees with the tests or with itself, or saw only part of the work."""
    if table.registration and table.registration.experiment.judge:
        from fairtrial.config.validation import judge_warnings

        # An earlier release did not freeze these warnings.
        frozen = {warning.code for warning in table.registration.warnings}
        for warning in judge_warnings(table.registration.experiment):
            if warning.code not in frozen:
                yield Finding(code=warning.code, message=warning.message)
    judged = [(trial, trial.judged) for trial in table.graded if trial.judged]
    if disputed := [trial.id for trial, scores in judged if scores.disagrees or _is_praised_though_broken(trial)]:
        marks = Counter((scores.requirements[name], name) for _, scores in judged for name in scores.disagrees)
        parts = []
        for mark, by_judge, by_tests in (("pass", "passed", "failed"), ("fail", "failed", "passed")):
            if names := [name for (given, name), _ in marks.most_common() if given == mark]:
                parts.append(f"it {by_judge} {join_names(names)} where the tests {by_tests}")
        if broken := sum(_is_praised_though_broken(trial) for trial, _ in judged):
            trials = format_count(broken, "trial")
            parts.append(f"it gave {_HIGH_JUDGE_SCORE:g} or more to {trials} that passed nothing of a layer")
        yield Finding(
            code="judge-disagrees",
            message=f"The model-judged scores and the tests disagree in {format_count(len(disputed), 'trial')} "
            f"({join_names(disputed, 3)}): {'; '.join(parts)}. The tests ran the code, and the judge only read it.",
        )
    agreements = [scores.agreement for _, scores in judged if scores.agreement is not None]
    if agreements and fmean(agreements) < _MIN_JUDGE_AGREEMENT:
        yield Finding(
            code="judge-unsteady",
            message=f"Asked again about the same work, the judge gave the same model-judged score only "
            f"{fmean(agreements):.0%} of the time. Sharpen the rubric, or raise judge.repeats.",
        )
    yield from _check_agreement_on_checks(table)
    if cut := [trial.id for trial in table.graded if "judge-cut" in trial.flags]:
        message = f"The work of {join_names(cut, 3)} was too large to show whole, so only a part was model-judged."
        yield Finding(code="judge-cut", message=message)


def _check_agreement_on_checks(table: Table) -> Iterator[Finding]:
    """Warn of `judge` checks on which the judge's repeated answers about one trial often differ."""
    agreed: dict[str, list[bool]] = defaultdict(list)
    for outcome in table.run_facts.outcomes.values():
        for name, check in (outcome.grade.checks if outcome.grade else {}).items():
            agreed[name] += [one.given == other.given for one, other in combinations(check.reasons, 2)]
    if names := [name for name, pairs in agreed.items() if pairs and fmean(pairs) < _MIN_JUDGE_AGREEMENT]:
        yield Finding(
            code="judge-unsteady",
            message=f"Asked again about the same work, the judge gave the same answer under {_MIN_JUDGE_AGREEMENT:.0%} "
            f"of the time on {join_names(names)}. Reword each as one fact that can be quoted, or raise judge.repeats.",
        )


def _is_praised_though_broken(trial: Trial) -> bool:
    broken = any(trial.passed[layer][0] == 0 for layer in (PRIMARY, "base") if layer in trial.passed)
    return broken and (trial.metrics.get(JUDGE) or 0) >= _HIGH_JUDGE_SCORE


def find_unsteady_grader(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    """Warn of signs that a suite does not always give the same work the same grade."""
    if table.registration is None:
        return
    sentences = []
    if failed := [t.task for t in table.trials for kind in table.run_facts.faults[t.id] if kind is FaultKind.GRADER]:
        sentences.append(
            f"The reference of {join_names(sorted(set(failed)))} failed its own suite "
            f"{format_count(len(failed), 'time')} during the run. Nothing was scored then. To check the other grades, "
            "run: fairtrial verify --replay."
        )
    if pairs := _list_same_work_with_two_grades(table, table.registration.starts):
        sentences.append(
            f"The very same work got different grades ({join_names(pairs, 3)}). So some of the difference between the "
            "arms may be the suite's noise. Make the suite steady, then run: fairtrial regrade"
        )
    if sentences:
        yield Finding(code="unsteady-grader", message=" ".join(sentences))


def _list_same_work_with_two_grades(table: Table, starts: dict[str, dict[str, str]]) -> list[str]:
    """Return "A against B", naming two trials, for each delivered tree that has more than one grade."""
    grades: dict[tuple[str | None, ...], dict[object, str]] = defaultdict(dict)  # work -> grade -> its first trial
    for trial in table.graded:
        outcome, task = table.run_facts.outcomes[trial.id], table.registered_tasks[trial.task]
        if (grade := outcome.grade) is None:
            continue
        work = (trial.task, starts[trial.task][trial.arm], outcome.delivered, outcome.packages)
        # Two replies are different work, even with the same files, to whatever may read them.
        said = outcome.activity if has_reference_reply(task) else None
        grades["suite", *work, said].setdefault(_subtract_checks(grade, task), trial.id)
        commands = {check.name for check in task.checks_of_kind("command")}
        passed = frozenset(check.name for check in trial.checks if check.name in commands and check.passed)
        grades["commands", *work, outcome.activity].setdefault(passed, trial.id)
    pairs = (" against ".join(list(trials.values())[:2]) for trials in grades.values() if len(trials) > 1)
    return list(dict.fromkeys(pairs))


def _subtract_checks(grade: Grade, task: Task) -> frozenset[tuple[str, float]]:
    """Return how many tests of each layer passed, without the task's checks."""
    passed = {layer: count for layer, (count, _) in grade.layers.items()}
    for check in task.checks:
        for layer in check.layers:
            if layer in passed and check.name in grade.checks:
                passed[layer] -= grade.checks[check.name].passed
    return frozenset(passed.items())
